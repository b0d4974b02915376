defmodule Mix.Tasks.Profile.Ferrotrace do
  @shortdoc "Profiles the given file or expression with Ferrotrace"

  @moduledoc """
  Profiles the given file or expression, and the processes that it spawns.

      mix profile.ferrotrace -e "MyApp.work()"
      mix profile.ferrotrace script.exs arg1 arg2
      mix profile.ferrotrace -e "MyApp.work()" --output work.ftr

  The application is started, and the code runs once to warm up before it is profiled.

  ## Options

    * `--eval`, `-e` - the code to profile
    * `--spec` - the functions to trace, such as `"MyApp.*"`. All, by default
    * `--by` - a row for each `function`, `module` or `process`
    * `--callers` - a row for each caller of this function
    * `--sort` - by `own`, `running`, `waiting`, `total`, `calls` or `max`
    * `--limit` - how many rows, 20 by default
    * `--output`, `-o` - keeps the trace in this file, for `mix ferrotrace flame` and the like
    * `--no-warmup` - runs the code only once

  `--require`, `--parallel`, `--no-compile`, `--no-deps-check`, `--no-archives-check`,
  `--no-elixir-version-check` and `--no-start` are as for `mix run`.
  """
  use Mix.Task

  @own [spec: :string, by: :string, callers: :string, sort: :string, limit: :integer]
  @of_run [
    parallel: :boolean,
    require: :keep,
    eval: :keep,
    config: :keep,
    compile: :boolean,
    deps_check: :boolean,
    start: :boolean,
    archives_check: :boolean,
    elixir_version_check: :boolean
  ]

  @impl true
  def run(arguments) do
    {options, rest} =
      OptionParser.parse_head!(arguments,
        aliases: [r: :require, p: :parallel, e: :eval, c: :config, o: :output],
        strict: [output: :string, warmup: :boolean] ++ @own ++ @of_run
      )

    if rest == [] and options[:eval] == nil do
      Mix.raise(~S[Name the code to profile, as in: mix profile.ferrotrace -e "MyApp.work()"])
    end

    Mix.Task.reenable("profile.ferrotrace")
    from_file = &profile(File.read!(&1), &1, options)
    Mix.Tasks.Run.run(arguments, options, rest, &profile(&1, "nofile", options), from_file)
  end

  # Compiled first, so that the profile is of the code and not of its evaluator.
  defp profile(code, file, options) do
    body = code |> Code.string_to_quoted!(file: file) |> define_modules(file)
    module = Module.concat(Ferrotrace.Profiled, "Code#{System.unique_integer([:positive])}")
    Module.create(module, quote(do: def(run, do: unquote(body))), file: file, line: 1)
    if Keyword.get(options, :warmup, true), do: module.run()

    case Ferrotrace.profile(&module.run/0, Enum.flat_map(options, &option/1)) do
      {:ok, _} -> :ok
      {:error, reason} -> Mix.raise(Ferrotrace.format_error(reason))
    end
  end

  # Inside another module, those of the script would get its name in front of theirs. Directives are
  # needed on both sides.
  defp define_modules({:__block__, meta, forms}, file) do
    is = fn form, kinds -> is_tuple(form) and tuple_size(form) == 3 and elem(form, 0) in kinds end
    definitions = [:defmodule, :defprotocol, :defimpl]
    first = Enum.filter(forms, &is.(&1, [:alias, :import, :require | definitions]))
    Code.eval_quoted({:__block__, meta, first}, [], file: file)
    {:__block__, meta, Enum.reject(forms, &is.(&1, definitions))}
  end

  defp define_modules(form, file), do: define_modules({:__block__, [], [form]}, file)

  defp option({:output, path}), do: [file: path, overwrite: true]
  defp option({key, name}) when key in [:by, :sort], do: [{key, String.to_atom(name)}]
  defp option({key, _} = option), do: if(Keyword.has_key?(@own, key), do: [option], else: [])
end
