# Records the trace that check.py exports: ten requests, and a function with an awkward name.
[folder] = System.argv()
Code.prepend_path(folder)
:shop.start()

trace =
  Ferrotrace.start!(":shop, :ft_stacks",
    file: Path.join(folder, "run.ftr"),
    call_tree: true,
    events: [:send, :receive, :running, :gc, :procs],
    procs: [self(), :pricer, :audit],
    children: true,
    sample_memory: 10,
    budget: :infinity
  )

:shop.serve(Enum.to_list(1..10))
:ft_stacks.main(:odd_name)
Ferrotrace.mark(:done)
Ferrotrace.stop!(trace)

# And one of CPU samples and process samples.
:ft_sick.plant()
Ferrotrace.profile!(1500, file: Path.join(folder, "sampled.ftr"), print: false)
