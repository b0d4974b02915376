defmodule DocsTest do
  # Runs the examples of the manual, a page and a language to a VM, beside examples/shop.erl.
  use ExUnit.Case

  @moduletag :tmp_dir

  defp blocks(page, language) do
    pattern = ~r/```#{language}\n(.*?)```/s

    for [code] <- Regex.scan(pattern, File.read!("docs/#{page}.md"), capture: :all_but_first),
        not String.starts_with?(code, ["1>", "[{ferrotrace", "config "]),
        do: code
  end

  defp run(page, language, folder) do
    script = Path.expand("test/support/examples_helper.exs")
    shop = Path.expand("examples/shop.erl")
    arguments = ["-pa", Application.app_dir(:ferrotrace, "ebin"), script, shop, language]
    assert [_ | _] = code = blocks(page, language)
    assert {_, 0} = System.cmd("elixir", arguments ++ code, cd: folder, stderr_to_stdout: true)
  end

  defp commands(page) do
    for block <- blocks(page, "sh"), "ferrotrace " <> line <- String.split(block, "\n"), do: line
  end

  defp cli(line, folder, env \\ []) do
    program = Path.expand("_build/bin/ferrotrace")
    System.cmd(program, OptionParser.split(line), cd: folder, env: env, stderr_to_stdout: true)
  end

  setup_all do
    {_, 0} = System.cmd("sh", ~w(scripts/build-native cli _build/bin target))
    :ok
  end

  for page <- ~w(shell operations profiling statistics following report),
      language <- ~w(erlang elixir) do
    test "the #{language} of #{page}", %{tmp_dir: folder} do
      run(unquote(page), unquote(language), folder)
    end
  end

  test "the erlang of sampling", %{tmp_dir: folder} do
    run("sampling", "erlang", folder)
  end

  test "the commands that read a file", %{tmp_dir: folder} do
    run("profiling", "erlang", folder)
    for line <- commands("profiling") ++ commands("cli"), do: assert({_, 0} = cli(line, folder))
  end

  test "the commands for nodes get as far as connecting", %{tmp_dir: folder} do
    # With no --node, a command would go to a VM that is not this test's.
    for line <- Enum.flat_map(~w(guide operations sampling causes following live production), &commands/1),
        line =~ "--node" do
      assert {output, 1} = cli(line, folder, [{"PATH", "/none"}, {"FERROTRACE_COOKIE", "x"}])
      assert output =~ "no erl on PATH"
    end
  end
end
