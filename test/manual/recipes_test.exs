defmodule RecipesTest do
  # Runs each recipe of docs/recipes.md in a VM of its own, as a reader would.
  use ExUnit.Case

  @moduletag :tmp_dir

  defp run(number, folder) do
    recipes = Regex.scan(~r/```elixir\n(.*?)```/s, File.read!("docs/recipes.md"))
    [_, code] = Enum.at(recipes, number)
    ebin = Application.app_dir(:ferrotrace, "ebin")
    arguments = ["-pa", ebin, "-r", Path.expand("examples/shop.exs"), "-e", code]
    System.cmd("elixir", arguments, cd: folder, stderr_to_stdout: true)
  end

  test "the slow request", %{tmp_dir: folder} do
    assert {output, 0} = run(0, folder)
    assert output =~ "Process.sleep/1"
    assert output =~ "Shop.request(500) -> {:ok, :ok}"
  end

  test "the crashing worker", %{tmp_dir: folder} do
    assert run(1, folder) == {"{:divisor, 0}\n:report\n", 0}
  end

  test "the killed node", %{tmp_dir: folder} do
    assert {_, 137} = run(2, folder)
    last = folder |> Path.join("ring.ftr") |> Ferrotrace.stream() |> Enum.at(-1)
    assert {:trace_ts, _, :call, {Shop, :cache, [20, 20_000_000]}, _} = last
  end
end
