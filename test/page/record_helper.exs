# Writes the traces and the page that page.cjs looks at, into the folder that is given.
[folder] = System.argv()

defmodule Staged do
  # All that could end an element, an attribute or the script.
  @nasty :"<b>&amp;\"'</script><script>window.broken=1</script>"

  def run(first, second), do: {early(first), Process.sleep(100), unquote(@nasty)(second)}
  def early(ms), do: {leaf(ms)}
  def unquote(@nasty)(ms), do: {leaf(ms)}
  def leaf(ms), do: Process.sleep(ms)
  def crash, do: exit({@nasty, "</pre><img src=x>"})
end

work = fn second ->
  Staged.run(50, second)
  {_, monitor} = spawn_monitor(&Staged.crash/0)
  receive do: ({:DOWN, ^monitor, _, _, _} -> :ok)
end

for {name, second} <- [before: 10, after: 50] do
  Ferrotrace.run!(fn -> work.(second) end, "Staged -> duration",
    file: Path.join(folder, "#{name}.ftr"),
    overwrite: true,
    events: [:procs],
    sample_processes: 20,
    sample_memory: 20,
    triggers: [%{on: :abnormal_exit, do: :stack}]
  )
end

page = [file: Path.join(folder, "report.html"), overwrite: true, print: false]
Ferrotrace.report!(Path.join(folder, "after.ftr"), page)
