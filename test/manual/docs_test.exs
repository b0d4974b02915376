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

  for page <- ~w(tracing operations profiles), language <- ~w(erlang elixir) do
    test "the #{language} of #{page}", %{tmp_dir: folder} do
      run(unquote(page), unquote(language), folder)
    end
  end

  test "the commands that read a file", %{tmp_dir: folder} do
    run("tracing", "erlang", folder)

    for line <- commands("profiles") ++ commands("secrets"),
        do: assert({_, 0} = cli(line, folder))
  end

  test "the commands for nodes get as far as connecting", %{tmp_dir: folder} do
    for line <- commands("operations") do
      # With no --node, a command would go to a VM that is not this test's.
      assert line =~ "--node"
      assert {output, 1} = cli(line, folder, [{"PATH", "/none"}, {"FERROTRACE_COOKIE", "x"}])
      assert output =~ "no erl on PATH"
    end
  end

  test "the command's page is its help" do
    assert {page, 0} = System.cmd("sh", ~w(scripts/cli-reference _build/bin/ferrotrace))
    assert page == File.read!("docs/cli.md"), "docs/cli.md is out of date; run `make docs`"
  end

  test "every public function has its text for h/1" do
    # Erlang's modules carry their docs from OTP 27 on.
    erlang = if System.otp_release() >= "27", do: [:ferrotrace, :ferrotrace_cluster], else: []

    for module <- [Ferrotrace, Ferrotrace.Cluster | erlang] do
      assert {:docs_v1, _, _, _, %{"en" => _}, _, [_ | _] = entries} = Code.fetch_docs(module)

      assert {module,
              for({{:function, name, arity}, _, _, :none, _} <- entries, do: {name, arity})} ==
               {module, []}
    end
  end

  defp anchors(path) do
    for [title] <- Regex.scan(~r/^#+ (.*)/m, File.read!(path), capture: :all_but_first) do
      title |> String.downcase() |> String.replace(~r/[^\w -]/, "") |> String.replace(" ", "-")
    end
  end

  test "every link leads to a file, and to a heading in it" do
    for page <- ["README.md", "CHANGELOG.md" | Path.wildcard("docs/*.md")],
        [link, file | anchor] <- Regex.scan(~r/\]\(([\w.\/-]*)(?:#([\w-]+))?\)/, File.read!(page)) do
      path = if file == "", do: page, else: Path.join(Path.dirname(page), file)
      assert File.exists?(path), "#{page} has #{link}"
      assert anchor == [] or hd(anchor) in anchors(path), "#{page} has #{link}"
    end
  end
end
