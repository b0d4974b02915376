# Writes the traces and the page that page.cjs looks at, into the folder that is given.
[folder] = System.argv()

defmodule Staged do
  # All that could end an element, an attribute or the script.
  @nasty :"<b>&amp;\"'</script><script>window.broken=1</script>"

  def run(first, second), do: {early(first), Process.sleep(100), unquote(@nasty)(second)}
  def early(ms), do: {leaf(ms)}
  def unquote(@nasty)(ms), do: {leaf(ms)}
  def leaf(ms), do: Process.sleep(ms)
  def crash, do: exit({@nasty, "</pre><img src=x>", Enum.to_list(1..100)})
  def wait, do: receive(do: (:never -> :ok))
  def both(ms), do: {steady(1), grown(ms)}
  def steady(ms), do: Process.sleep(ms)
  def grown(ms), do: Process.sleep(ms)
end

work = fn second ->
  Staged.run(50, second)
  {_, monitor} = spawn_monitor(&Staged.crash/0)
  receive do: ({:DOWN, ^monitor, _, _, _} -> :ok)
end

path = &Path.join(folder, &1)
page = &Ferrotrace.report!(&1, file: path.(&2), overwrite: true, print: false)

Ferrotrace.run!(fn -> work.(50) end, "Staged -> duration",
  file: path.("report.ftr"),
  overwrite: true,
  events: [:procs],
  sample_processes: 20,
  sample_memory: 20,
  triggers: [%{on: :abnormal_exit, do: :stack}]
)

page.(path.("report.ftr"), "report.html")

# What is steady is too small a part to count as a change, however a busy machine disturbs it.
for {name, ms} <- [before: 100, after: 3000] do
  options = [file: path.("#{name}.ftr"), overwrite: true]
  Ferrotrace.run!(fn -> Staged.both(ms) end, "Staged -> duration", options)
end

{:ok, server} = Agent.start(fn -> nil end, name: :staged_server)
for _ <- 1..20, do: spawn(fn -> {Agent.get(server, fn _ -> {Staged.wait()} end, :infinity)} end)
trace = Ferrotrace.start!([], sample_processes: 100)
Process.sleep(2000)
Ferrotrace.stop!(trace)
page.(trace, "waiting.html")
