defmodule Mix.Tasks.Compile.FerrotraceNif do
  @moduledoc false
  use Mix.Task.Compiler

  @script Path.expand("scripts/build-native", __DIR__)

  @impl true
  def run(_args) do
    priv = Path.join(Mix.Project.app_path(), "priv")
    target = Path.join(Mix.Project.build_path(), "ferrotrace_cargo")

    # rebar3 makes a `priv` in the checkout. Mix would copy that into a plain folder, over a library
    # that a running node has mapped. A link it just points elsewhere.
    unless File.exists?(priv) do
      File.rm(priv)
      File.mkdir_p!(priv <> ".built")
      File.ln_s!("priv.built", priv)
    end

    case System.cmd("sh", [@script, "nif", priv, target], into: IO.stream()) do
      {_, 0} -> {:noop, []}
      {_, _} -> Mix.raise("Ferrotrace's native library did not build; the reason is above")
    end
  end
end

defmodule Ferrotrace.MixProject do
  use Mix.Project

  {:ok, [{:application, :ferrotrace, app}]} =
    :file.consult(Path.expand("src/ferrotrace.app.src", __DIR__))

  @app app

  def project do
    [
      app: :ferrotrace,
      version: to_string(@app[:vsn]),
      description: to_string(@app[:description]),
      elixir: "~> 1.14",
      compilers: [:ferrotrace_nif | Mix.compilers()],
      # The tests bring implementations of Inspect.
      consolidate_protocols: Mix.env() != :test,
      erlc_options: [:debug_info],
      package: [
        links: %{},
        files: Enum.map(@app[:files], &to_string/1),
        licenses: Enum.map(@app[:licenses], &to_string/1),
        build_tools: Enum.map(@app[:build_tools], &to_string/1)
      ],
      name: "Ferrotrace",
      docs: [
        main: "readme",
        extras: ["README.md", "CHANGELOG.md" | Path.wildcard("docs/*.md")],
        assets: %{"docs" => "docs"}
      ],
      deps: []
    ]
  end

  def application, do: Keyword.take(@app, [:mod, :registered, :env])
end
