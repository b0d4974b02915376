defmodule Mix.Tasks.Ferrotrace do
  @shortdoc "Records running nodes, and reads Ferrotrace's trace files"

  @moduledoc """
  Runs the `ferrotrace` command, which is built with Cargo on first use.

      mix ferrotrace info run.ftr
      mix ferrotrace print run.ftr --syntax elixir --slower-than 20ms
      mix ferrotrace --help

  The first Ctrl-C opens the VM's break menu. The second stops the command.
  """
  use Mix.Task

  @script Path.expand("../../../scripts/build-native", __DIR__)
  # A port's program does not get the terminal's Ctrl-C. So it is interrupted when the VM goes, which
  # closes descriptor 3.
  @watch ~S[(read -r _ <&3; kill -INT $$) >/dev/null 2>&1 4>&- & exec "$@"]

  @impl true
  def run(arguments) do
    target = Path.join(Mix.Project.build_path(), "ferrotrace_cargo")
    folder = Path.join(target, "bin")
    program = Path.join(folder, "ferrotrace")

    {arguments, env} = take_cookie(arguments, [])

    # What the build says goes to stderr, so that the command's output can be piped.
    with 0 <-
           execute("/bin/sh", ["-c", ~S(sh "$@" >&2), "sh", @script, "cli", folder, target], []),
         0 <- execute("/bin/sh", ["-c", @watch, "sh", program | arguments], env) do
      :ok
    else
      status -> exit({:shutdown, status})
    end
  end

  # Arguments show in the process list.
  defp take_cookie(["--cookie", cookie | rest], front),
    do: {Enum.reverse(front, rest), [{~c"FERROTRACE_COOKIE", to_charlist(cookie)}]}

  defp take_cookie(["--cookie=" <> cookie | rest], front),
    do: take_cookie(["--cookie", cookie | rest], front)

  defp take_cookie([other | rest], front), do: take_cookie(rest, [other | front])
  defp take_cookie([], front), do: {Enum.reverse(front), []}

  # The program gets the terminal itself, for its colours and progress.
  defp execute(program, arguments, env) do
    port =
      Port.open({:spawn_executable, program}, [
        :nouse_stdio,
        :exit_status,
        args: arguments,
        env: env
      ])

    receive do
      {^port, {:exit_status, status}} -> status
    end
  end
end
