defmodule Ferrotrace.LogsTest do
  use ExUnit.Case
  import ExUnit.CaptureIO

  defmodule Account do
    use GenServer

    def init(state), do: {:ok, state}
    def handle_cast(:divide, state), do: {:noreply, 1 / state.balance}
    def handle_cast(:fetch, state), do: {:noreply, Map.fetch!(state, :limit)}
  end

  defp crash(how) do
    {:ok, pid} = GenServer.start(Account, %{owner: "ann", balance: 0, password: "hunter2"})
    monitor = Process.monitor(pid)
    GenServer.cast(pid, how)
    assert_receive {:DOWN, ^monitor, _, _, _}, 20_000
  end

  @tag :capture_log
  @tag :tmp_dir
  test "crashes that Elixir translates lose their secrets and stay apart", %{tmp_dir: folder} do
    path = Path.join(folder, "run.ftr")
    trace = Ferrotrace.start!([], events: [:log], file: path, budget: :infinity)
    Enum.each([:divide, :fetch], &crash/1)
    Ferrotrace.stop!(trace)

    printed = capture_io(fn -> Ferrotrace.print!(path, width: 100_000) end)
    assert printed =~ "ann"
    refute printed =~ "hunter2"
    refute File.read!(path) =~ "hunter2"

    report = capture_io(fn -> Ferrotrace.report!(path) end)
    assert report =~ "with ArithmeticError"
    assert report =~ "KeyError"
  end
end
