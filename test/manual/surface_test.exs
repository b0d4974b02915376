defmodule SurfaceTest do
  # What programs are written against. Add to these lists, and never take away.
  # json_SUITE does the same for the JSON of the command.
  use ExUnit.Case

  defp exports(module) do
    for {name, arity} <- module.module_info(:exports),
        name not in [:module_info, :__info__],
        do: "#{name}/#{arity}"
  end

  defp assert_same(found, pinned), do: assert(Enum.sort(Enum.uniq(found)) == Enum.sort(pinned))

  defp cli(arguments),
    do: elem({_, 0} = System.cmd(Path.expand("_build/bin/ferrotrace"), arguments), 0)

  defp scan(text, pattern), do: List.flatten(Regex.scan(pattern, text, capture: :all_but_first))

  setup_all do
    {_, 0} = System.cmd("sh", ~w(scripts/build-native cli _build/bin target))
    :ok
  end

  test "functions" do
    shared =
      ~w(calls/2 calls/3 start/1 start/2 open/1 run/3 profile/1 profile/2 stop/1 info/1 suspend/1
      resume/1 snapshot/2 fold/3 analyze/1 print/1 print/2 top/1 top/2 update/2 stats/1 stats/2
      follow/2 follow/3 requests/1 capture/2 capture/3 memory/1 memory/2 processes/1 processes/2
      stacks/2 stacks/3 report/1 report/2 dump/0 dump/1 spans/1 spans/2)

    plain = ~w(tracer/1 stop_all/0 list/0 mark/1 format_error/1)
    twins = fn names -> names ++ Enum.map(names, &String.replace(&1, "/", "!/")) end
    cluster = ~w(start/2 start/3 update/2 snapshot/2 stop/2)
    elixir = ~w(stream/1 child_spec/1 tracer_flag/0 tracer_flag/1)
    assert_same(exports(:ferrotrace), shared ++ plain)
    assert_same(exports(Ferrotrace), twins.(shared ++ ~w(open/0 run/2)) ++ plain ++ elixir)
    assert_same(exports(:ferrotrace_cluster), cluster)
    assert_same(exports(Ferrotrace.Cluster), twins.(cluster))
  end

  test "every other module is marked private" do
    public = ~w(ferrotrace ferrotrace_cluster ferrotrace_tracer error cluster profile.ferrotrace)

    for path <- Path.wildcard("{src,lib}/**/*.{erl,ex}"),
        Path.rootname(Path.basename(path)) not in public do
      assert File.read!(path) =~ ~r/\?MODULEDOC\(false\)|@moduledoc false/, path
    end
  end

  test "options and their defaults, summaries and rows" do
    assert_same(
      :ferrotrace_options.known(:start),
      ~w(file overwrite rotate ring ring_file print syntax tree
      only width subscriber detail max_term_bytes redact buffer procs children events call_tree sample_memory
      suspended max_events max_time max_bytes max_rate budget owner name triggers within sample_processes
      sample_cpu interval follow follow_rate max_requests telemetry_keys fields strings inspect spans
      sample_budget push)a
    )

    assert_same(
      :ferrotrace_options.known(:top),
      ~w(print syntax by callers sort limit samples waiting)a
    )

    for {view, options} <- [
          print: ~w(print syntax tree only width fields strings inspect match exclude last)a,
          report: ~w(print syntax file overwrite redact)a,
          memory: ~w(print syntax limit interval)a,
          processes: ~w(print syntax limit sort)a,
          dump: ~w(print syntax limit)a,
          spans: ~w(print syntax limit)a,
          stacks: ~w(print syntax overwrite samples waiting running)a
        ],
        do: assert_same(:ferrotrace_options.known(view), options)

    {:ok, trace} = :ferrotrace.start("Enum.sum/1")
    Enum.sum([])
    {:ok, summary} = :ferrotrace.stop(trace)

    assert summary.options == %{
             ring: 16_777_216,
             overwrite: false,
             detail: :full,
             max_term_bytes: 4096,
             redact: :common,
             buffer: 33_554_432,
             procs: :all,
             children: false,
             events: [],
             call_tree: false,
             suspended: false,
             max_events: :infinity,
             max_time: :infinity,
             max_bytes: 1_073_741_824,
             max_rate: :infinity,
             budget: 5,
             owner: Process.group_leader(),
             triggers: []
           }

    assert_same(
      Map.keys(summary),
      ~w(events dropped overwritten bytes files functions processes muted
      muted_events muted_now deaf_triggers counts untracked ring_seconds options reason)a
    )

    {:ok, [row], info} = :ferrotrace.analyze(trace)

    assert_same(
      Map.keys(info),
      ~w(events dropped complete problems traces notes unattributed_ns)a
    )

    assert_same(
      Map.keys(row),
      ~w(mfa calls own_ns own_run_ns own_wait_ns own_gc_ns total_ns run_ns wait_ns gc_ns
      p50_ns p90_ns p99_ns max_ns unfinished muted own_unknown_ns unknown_ns unattributed_ns)a
    )
  end

  test "every error that has a sentence is in the reference" do
    documented = File.read!("docs/reference.md")

    for reason <-
          scan(File.read!("src/output/ferrotrace_error.erl"), ~r/^text\(\{?(\w+)/m) --
            ~w(choose_trace choose_trace name_trace name_trace no_name silent) do
      assert documented =~ ~r/`\{?#{reason}\b/
    end
  end

  test "the command's flags" do
    reading = ~w(json strict pid since until syntax)
    nodes = ~w(node os-pid address cookie cookie-file timeout json)

    recording =
      nodes ++
        ~w(overwrite load no-load call-tree events procs children detail redact ring syntax sample-memory
        sample-processes sample-cpu interval max-time max-events max-bytes max-rate max-term-bytes budget
        follow-entry follow-rate max-requests telemetry-keys redact-common no-redact name within trigger
        suspended ring-file buffer spans sample-budget)

    for {command, flags} <- [
          info: ~w(json strict),
          print:
            reading ++
              ~w(tree follow width only event match exclude slower-than around-trigger last fields no-strings),
          top:
            ~w(strict pid since until syntax by callers sort limit samples waiting outside load no-load window
            max-time redact redact-common no-redact) ++ nodes,
          flame:
            reading ++
              ~w(output running samples waiting by-process redact redact-common no-redact),
          processes: reading ++ ~w(sort limit),
          profile:
            nodes ++
              ~w(max-time output overwrite load no-load sample-cpu limit syntax redact redact-common no-redact check
              outside push service label header interval),
          memory: reading ++ ~w(output interval limit),
          export:
            reading ++
              ~w(output running samples waiting by-process to every-event redact redact-common no-redact only event match exclude),
          stats:
            nodes ++
              ~w(sort limit histogram syntax since until interval max-time output overwrite load no-load procs redact budget
            redact-common no-redact),
          follow:
            nodes ++
              ~w(count slower-than exceptions spec output overwrite load no-load max-time follow-rate telemetry-keys
            sample-cpu redact redact-common no-redact budget syntax width fields no-strings procs children),
          report: ~w(json strict since until syntax output redact redact-common no-redact check),
          dump:
            nodes ++
              ~w(load no-load limit syntax since until redact redact-common no-redact outside),
          spans:
            nodes ++
              ~w(load no-load limit syntax since until redact redact-common no-redact max-time),
          diff: ~w(json per output limit syntax),
          status: nodes,
          unload: nodes,
          snapshot: nodes ++ ~w(output overwrite),
          record:
            recording ++ ~w(output print tree slower-than exceptions width fields no-strings),
          start: recording ++ ~w(snapshot-on file rotate),
          update: nodes ++ ~w(events procs max-time budget),
          stop: nodes ++ ~w(output)
        ] do
      assert_same(scan(cli(["#{command}", "-h"]), ~r/^ +(?:-\w, )?--([a-z-]+)/m), ["help" | flags])
    end
  end
end
