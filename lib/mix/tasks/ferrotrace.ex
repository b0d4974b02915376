defmodule Mix.Tasks.Ferrotrace do
  @shortdoc "Reads Ferrotrace's trace files"

  @moduledoc """
  Runs the `ferrotrace` command, which is built with Cargo on first use.

      mix ferrotrace info run.ftr
      mix ferrotrace print run.ftr --syntax elixir --slower-than 20ms
      mix ferrotrace --help
  """
  use Mix.Task

  @script Path.expand("../../../scripts/build-native", __DIR__)

  @impl true
  def run(arguments) do
    target = Path.join(Mix.Project.build_path(), "ferrotrace_cargo")
    folder = Path.join(target, "bin")

    # What the build says goes to stderr, so that the command's output can be piped.
    with 0 <- execute("/bin/sh", ["-c", ~S(sh "$@" >&2), "sh", @script, "cli", folder, target]),
         0 <- execute(Path.join(folder, "ferrotrace"), arguments) do
      :ok
    else
      status -> exit({:shutdown, status})
    end
  end

  # The program gets the terminal itself, for its colours and progress.
  defp execute(program, arguments) do
    port = Port.open({:spawn_executable, program}, [:nouse_stdio, :exit_status, args: arguments])

    receive do
      {^port, {:exit_status, status}} -> status
    end
  end
end
