defmodule FerrotraceTest do
  use ExUnit.Case
  import ExUnit.CaptureIO

  doctest Ferrotrace

  defmodule Subject do
    def id(term), do: term
    def date_to_string(_, _, _), do: Process.sleep(:infinity)
  end

  defmodule Unruly do
    defstruct [:way, hidden: "secret"]
  end

  defimpl Inspect, for: Unruly do
    def inspect(%{way: :recurses} = struct, options), do: Inspect.Algebra.to_doc(struct, options)
    def inspect(%{way: :loops} = struct, options), do: __MODULE__.inspect(struct, options)
    def inspect(%{way: :sleeps}, _), do: Process.sleep(:infinity)
    def inspect(%{way: :grows}, _), do: Enum.to_list(1..1_000_000_000)
    def inspect(%{way: :raises}, _), do: raise("no")
    def inspect(%{way: :throws}, _), do: throw(:no)
    def inspect(%{way: :kills}, _), do: Process.exit(self(), :kill)
    def inspect(%{way: :floods}, _), do: String.duplicate("flood", 100_000)
    def inspect(%{way: :spawns}, _), do: inspect(spawn_link(Process, :sleep, [:infinity]))
    def inspect(%{way: {:tells, pid}}, _), do: send(pid, :asked) && Process.sleep(:infinity)
  end

  defp printed(terms, options \\ []) do
    capture_io(fn ->
      trace = Ferrotrace.calls!(&Subject.id/1, 100, options)
      Enum.each(terms, &Subject.id/1)
      Ferrotrace.stop!(trace)
    end)
    |> then(&Regex.scan(~r/FerrotraceTest\.Subject\.id\((.*)\)$/m, &1, capture: :all_but_first))
    |> List.flatten()
  end

  test "mix profile.ferrotrace compiles the code, and prints its table" do
    code = "Enum.each(1..3, fn _ -> Process.sleep(1) end)"

    arguments = [
      "-e",
      code,
      "--spec",
      "Process.sleep/1, Enum.each/2",
      "--sort",
      "calls",
      "--limit",
      "1"
    ]

    output =
      capture_io(fn ->
        Mix.Tasks.Profile.Ferrotrace.run(["--no-compile", "--no-start" | arguments])
      end)

    assert output =~ ~r/function\n +3 .* Process.sleep\/1\n/
  end

  test "terms print as inspect has them, Inspect implementations included" do
    terms = [%{a: "né"}, [b: {1, nil}], ~D[2026-01-31], MapSet.new([1]), &Map.get/2]
    assert printed(terms) == Enum.map(terms, &inspect/1)
  end

  test "an Inspect implementation that raises on a cut term does no harm" do
    assert printed([~D[2026-01-31], :next], redact: [:year]) == ["%Date{…}", ":next"]
  end

  test "an Inspect implementation that never returns holds nothing up" do
    date = %{~D[2026-01-31] | calendar: Subject}
    assert printed([date, :next]) == ["%Date{…}", ":next"]
  end

  test "a huge field leaves a struct its name and its other fields" do
    uri = %URI{authority: Enum.to_list(1..50_000), scheme: "https"}
    assert [line] = printed([uri], width: 4000)
    assert line =~ ~r/^%URI\{.*"https"/
  end

  test "a pattern for messages is Elixir's, unless it is plainly Erlang's" do
    work = fn -> Enum.each([{Subject, 1}, {:other, 2}, {"text", 3}], &send(self(), &1)) end

    for spec <- [
          "send({FerrotraceTest.Subject, _})",
          "send({_, n}) when n == 2",
          ~S[send({"text", _})],
          "send({'other', _})"
        ] do
      assert {_, %{events: 1}} = Ferrotrace.run!(work, spec)
    end
  end

  test "huge terms print short, and control characters never raw" do
    huge = [
      String.duplicate("ab", 50_000),
      <<0::800_000>>,
      Enum.to_list(1..50_000),
      Map.new(1..5000, &{&1, 0})
    ]

    assert [text, bytes, list, map, control] = printed(huge ++ [:"\e[2J\u202E"])
    assert text =~ ~r/^"abab.*" <> …100000 bytes$/u
    assert bytes =~ ~r/^<<0, 0, .*…100000 bytes>>$/u
    assert list =~ ~r/^\[1, 2, .*…\]$/u
    assert map =~ ~r/^%\{\d+ => 0, /
    assert Enum.all?([text, bytes, list, map], &(String.length(&1) < 250))
    refute control =~ "\e" or control =~ "\u202E"
  end

  test "the ! twins raise with the reason and its sentence" do
    error =
      assert_raise Ferrotrace.Error, ~r/did you mean Enum\?/, fn ->
        Ferrotrace.start!("Emun.map")
      end

    assert error.reason == {:no_match, "Emun.map"}

    assert_raise Ferrotrace.Error, ~r/no such file/, fn ->
      Enum.to_list(Ferrotrace.stream("nowhere.ftr"))
    end

    assert_raise Ferrotrace.Error, fn -> Ferrotrace.info!(:unknown) end
  end

  test "errors spell terms and options as Elixir does" do
    assert Ferrotrace.format_error(Ferrotrace.start(Subject, procs: [No.Such])) =~ " is No.Such;"
    assert Ferrotrace.format_error({:file, "a.ftr", :eexist}) =~ "pass overwrite: true."
  end

  test "a module is a spec, and run! gives the result" do
    assert {1, %{events: 1}} = Ferrotrace.run!(fn -> Subject.id(1) end, Subject)
  end

  @tag :tmp_dir
  test "a supervised trace lasts as long as its supervisor", %{tmp_dir: folder} do
    path = Path.join(folder, "run.ftr")
    start_supervised!({Ferrotrace, spec: &Subject.id/1, file: path, name: :supervised})
    Enum.each(1..3000, &Subject.id/1)
    stop_supervised!({Ferrotrace, :supervised})

    assert %{reason: :stopped, files: [^path]} = Ferrotrace.info!(:supervised)
    assert {3000, %{complete: true}} = Ferrotrace.fold!(fn _, count -> count + 1 end, 0, path)

    assert [{:trace_ts, _, :call, {Subject, :id, [1]}, _}] =
             path |> Ferrotrace.stream() |> Enum.take(1)
  end

  @tag :capture_log
  @tag :linux
  test "a supervised child exits with its trace, and abnormally only after a fault" do
    Process.flag(:trap_exit, true)

    start = fn options ->
      %{start: {module, function, arguments}} = Ferrotrace.child_spec({&Subject.id/1, options})
      {:ok, child} = apply(module, function, arguments)
      child
    end

    limited = start.(max_time: 1)
    assert_receive {:EXIT, ^limited, :normal}, 20_000
    stopped = start.(name: :child)
    Ferrotrace.stop!(:child)
    assert_receive {:EXIT, ^stopped, :normal}, 20_000
    failed = start.(file: "/dev/full", overwrite: true)
    assert_receive {:EXIT, ^failed, %{reason: {:ended, {:write_error, :enospc}}}}, 20_000
  end

  test "no implementation of Inspect can hang, crash or multiply the printer" do
    printed([~D[2026-01-31]])
    before = Process.list()

    for way <- [:recurses, :loops, :sleeps, :grows, :raises, :throws, :kills, :floods, :spawns] do
      assert [line, ":next"] = printed([%Unruly{way: way}, :next])
      assert String.length(line) < 500 and not (line =~ "secret")
    end

    for pid <- Process.list() -- before do
      monitor = Process.monitor(pid)
      assert_receive {:DOWN, ^monitor, _, _, _}, 20_000
    end
  end

  test "an implementation of Inspect that keeps hanging is not asked any more" do
    assert length(printed(List.duplicate(%Unruly{way: {:tells, self()}}, 50))) == 50
    assert Process.info(self(), :messages) == {:messages, [:asked, :asked, :asked]}
  end

  test "a recorder takes the flags that its user sets" do
    trace = Ferrotrace.open!()
    :erlang.trace(self(), true, [:send, Ferrotrace.tracer_flag(trace)])
    send(self(), :hello)
    :erlang.trace(self(), false, [:send])
    Ferrotrace.stop!(trace)
    assert capture_io(fn -> Ferrotrace.print!(trace) end) =~ "send #{inspect(self())} :hello"
  end

  test "Cargo and the application have one version number" do
    assert File.read!("Cargo.toml") =~ ~s(\nversion = "#{Application.spec(:ferrotrace, :vsn)}"\n)
  end
end
