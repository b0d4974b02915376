defmodule Ferrotrace do
  @moduledoc """
  Traces a live node, within limits that make it safe to do so.

      Ferrotrace.calls("MyApp.Repo.get/2 -> return", 10)

  A spec is a string of rules, a module, a capture such as `&Map.get/2`, or a list of these.
  Options are a keyword list. Each function that can fail gives `{:error, reason}`, and has a `!`
  twin that raises `Ferrotrace.Error`.

      iex> {:ok, 3, summary} = Ferrotrace.run(fn -> Enum.sum([1, 2]) end, &Enum.sum/1)
      iex> {summary.events, summary.dropped}
      {1, 0}

      iex> Ferrotrace.start("Enum.smu/1")
      {:error, {:no_match, "Enum.smu/1"}}

  To keep a trace running for as long as a supervisor does:

      children = [{Ferrotrace, spec: "MyApp.Orders.place/2 -> return", ring: 16_000_000, name: :orders}]
  """

  import Ferrotrace.Call

  @type trace :: :ferrotrace.trace()
  @typedoc "A trace, or its `:name`."
  @type trace_ref :: :ferrotrace.trace_ref()
  @type spec :: :ferrotrace.spec()
  @type limit :: :ferrotrace.limit()
  @typedoc "`t::ferrotrace.option/0` names them all, and `start/2` explains them."
  @type options :: [:ferrotrace.option()] | map()
  @type summary :: :ferrotrace.summary()
  @typedoc "A path, a list of paths, or a trace with a ring."
  @type source :: :ferrotrace.source()
  @type event :: :ferrotrace.event()
  @type error :: {:error, term()}
  @typedoc "A flag for `:erlang.trace/3`."
  @type tracer_flag :: {:tracer, :ferrotrace_tracer, term()}

  @doc """
  Prints the events that `spec` selects, for at most 15 seconds.

  `limit` is a number of events, or `{count, ms}`, which ends the trace above that rate.
  """
  @spec calls(spec(), limit(), options()) :: {:ok, trace()} | error()
  def calls(spec, limit, options \\ []), do: :ferrotrace.calls(spec, limit, in_elixir(options))

  @doc "As `calls/3`, but raises."
  @spec calls!(spec(), limit(), options()) :: trace()
  def calls!(spec, limit, options \\ []), do: ok!(calls(spec, limit, options))

  @doc """
  Counts the calls that `spec` selects, and prints a table of them every `:interval`, for at most 15 seconds.

      Ferrotrace.stats("MyWeb.Endpoint.call(%{request_path: path}, _) -> show(path), duration")
  """
  @spec stats(spec(), options()) :: {:ok, trace()} | error()
  def stats(spec, options \\ []), do: :ferrotrace.stats(spec, in_elixir(options))

  @doc "As `stats/2`, but raises."
  @spec stats!(spec(), options()) :: trace()
  def stats!(spec, options \\ []), do: ok!(stats(spec, options))

  @doc """
  Follows the next `count` calls that `entry` selects through every process, and prints a tree for
  each. It runs for at most 15 seconds.

      Ferrotrace.follow("MyWeb.Endpoint.call/2", 3, only: {:slower_than, 100})

  The options are those of `start/2`, and `:spec`, whose calls inside a request are shown too.
  """
  @spec follow(spec(), pos_integer(), options()) :: {:ok, trace()} | error()
  def follow(entry, count, options \\ []),
    do: :ferrotrace.follow(entry, count, in_elixir(options))

  @doc "As `follow/3`, but raises."
  @spec follow!(spec(), pos_integer(), options()) :: trace()
  def follow!(entry, count, options \\ []), do: ok!(follow(entry, count, options))

  @doc """
  Records the events that `spec` selects. With no destination, it keeps a 16 MiB ring.

  Times are milliseconds, and sizes are bytes.

  ## Where the events go

    * `:file` is a path, with `:overwrite`, and `:rotate`, which is `{bytes, files}`.
    * `:ring` is the memory that keeps the latest events. `:ring_file` mirrors them in a file.
    * `:subscriber` is a pid that gets them as messages.
    * `:print` is `true` or a device. `:syntax`, `:tree`, `:only`, `:width`, `:fields`, `:strings`
      and `:inspect` are as for `print/2`.

  ## What is recorded

    * `:procs` is `:all`, `:new`, `:existing`, or a list of pids and names. `:children` adds what
      they spawn.
    * `:events` is any of `:send`, `:receive`, `:procs`, `:running`, `:gc`, `:ports`, `:telemetry`
      and `:log`. `:telemetry_keys` names more of `:telemetry`'s metadata.
    * `:call_tree` records enough to rebuild stacks.
    * `:detail` is `:full`, `:minimal`, `:count`, `:null`, or `:stats`, which are written every
      `:interval`.
    * `:sample_cpu` is `true` or a rate. `:sample_processes` and `:sample_memory` are intervals.
    * `:spans` counts the spans of `:telemetry`, such as routes, queries and jobs.
    * `:sample_budget` is the percent of one core that samples of processes and memory may take.
    * `:push` sends CPU profiles to Pyroscope. It has `:url`, `:service`, `:labels`, `:headers` and
      `:interval`.
    * `:follow` is a spec whose calls begin requests, at most `:follow_rate` a second and
      `:max_requests` in all.
    * `:within` is a spec, outside whose calls nothing is recorded.
    * `:triggers` is a list of `[on: condition, do: action]`. With `:suspended`, recording waits
      for one.
    * `:redact` says which values are never recorded: the usual secrets with `:common`, which is
      the default, those and more with `{:common, keys}`, or only those under a list of keys.

  ## Limits

    * `:budget` is the percent of the node's CPU that the trace may take, 5 by default.
    * `:max_events`, `:max_time` and `:max_bytes` end the trace. `:max_rate` drops events above so
      many a second.
    * `:max_term_bytes` cuts an event's terms, and `:buffer` is the memory for events on their way.
    * `:owner` is a pid with which the trace ends, or `:none`. `:name` is an atom that stands for
      the trace.
  """
  @spec start(spec(), options()) :: {:ok, trace()} | error()
  def start(spec, options \\ []), do: :ferrotrace.start(spec, in_elixir(options))

  @doc "As `start/2`, but raises."
  @spec start!(spec(), options()) :: trace()
  def start!(spec, options \\ []), do: ok!(start(spec, options))

  @doc "Starts a recorder that sets nothing in the VM. See `tracer_flag/1`."
  @spec open(options()) :: {:ok, trace()} | error()
  def open(options \\ []), do: :ferrotrace.open(in_elixir(options))

  @doc "As `open/1`, but raises."
  @spec open!(options()) :: trace()
  def open!(options \\ []), do: ok!(open(options))

  @doc "The tracer module and state that lead to a trace's recorder."
  @spec tracer(trace_ref()) :: {:ferrotrace_tracer, term()} | error()
  defdelegate tracer(trace), to: :ferrotrace

  @doc """
  The flag that makes `:erlang.trace/3` send its events to a pid or port, or record them in a trace.

      iex> pid = spawn(fn -> receive do: (:stop -> :ok) end)
      iex> :erlang.trace(pid, true, [:receive, Ferrotrace.tracer_flag(self())])
      iex> send(pid, :stop)
      iex> receive do: ({:trace, ^pid, :receive, message} -> message)
      :stop
  """
  @spec tracer_flag(pid() | port() | trace_ref()) :: tracer_flag()
  def tracer_flag(receiver \\ self())

  def tracer_flag(receiver) when is_pid(receiver) or is_port(receiver) do
    {:tracer, :ferrotrace_tracer, receiver}
  end

  def tracer_flag(trace), do: Tuple.insert_at(ok!(tracer(trace)), 0, :tracer)

  @doc "Traces `fun` and the processes that it spawns. What it raises is raised again afterwards."
  @spec run((() -> result), spec(), options()) :: {:ok, result, summary()} | error()
        when result: var
  def run(fun, spec, options \\ []), do: :ferrotrace.run(fun, spec, in_elixir(options))

  @doc "As `run/3`, but raises, and gives `{result, summary}`."
  @spec run!((() -> result), spec(), options()) :: {result, summary()} when result: var
  def run!(fun, spec, options \\ []), do: ok!(run(fun, spec, options))

  @doc """
  Runs `fun` as `run/3` does, and gives its events, for a test to assert on. Unless it also
  writes a `:file`, it redacts nothing by default.

      iex> {:ok, 3, events} = Ferrotrace.capture(fn -> Enum.sum([1, 2]) end, &Enum.sum/1)
      iex> for {:trace_ts, _pid, :call, call, _time} <- events, do: call
      [{Enum, :sum, [[1, 2]]}]
  """
  @spec capture((() -> result), spec(), options()) :: {:ok, result, [event()]} | error()
        when result: var
  def capture(fun, spec, options \\ []), do: :ferrotrace.capture(fun, spec, in_elixir(options))

  @doc "As `capture/3`, but raises, and gives `{result, events}`."
  @spec capture!((() -> result), spec(), options()) :: {result, [event()]} when result: var
  def capture!(fun, spec, options \\ []), do: ok!(capture(fun, spec, options))

  @doc """
  Prints what the node does for the next so many milliseconds, from samples of its CPU and its
  processes. The options are those of `start/2` and `top/2`, and `:spec`, which is none by default.

  With a fun, runs that, and prints where it and the processes that it spawns spent their time. The
  options are those of `run/3` and `top/2`, and `:spec`, which is every function by default.
  """
  @spec profile(pos_integer(), options()) :: {:ok, summary()} | error()
  @spec profile((() -> result), options()) :: {:ok, result} | error() when result: var
  def profile(ms_or_fun, options \\ []), do: :ferrotrace.profile(ms_or_fun, in_elixir(options))

  @doc "As `profile/2`, but raises, and gives the summary or the fun's result."
  @spec profile!(pos_integer(), options()) :: summary()
  @spec profile!((() -> result), options()) :: result when result: var
  def profile!(ms_or_fun, options \\ []), do: ok!(profile(ms_or_fun, options))

  @doc """
  Changes a running trace. Its ring and files go on, and after an error it is as it was.

  `changes` has any of `:spec`, `:procs`, `:events`, `:budget` and `:max_time`, which counts from now.

      iex> trace = Ferrotrace.start!(&Enum.min/1, procs: [self()])
      iex> Enum.min([1, 2])
      iex> Ferrotrace.update(trace, spec: &Enum.max/1)
      :ok
      iex> {Enum.min([3, 4]), Enum.max([5, 6])}
      iex> Ferrotrace.stop!(trace)
      iex> for {:trace_ts, _pid, :call, call, _time} <- Ferrotrace.stream(trace), do: call
      [{Enum, :min, [[1, 2]]}, {Enum, :max, [[5, 6]]}]
  """
  @spec update(trace_ref(), options()) :: :ok | error()
  defdelegate update(trace, changes), to: :ferrotrace

  @doc "As `update/2`, but raises."
  @spec update!(trace_ref(), options()) :: :ok
  def update!(trace, changes), do: ok!(update(trace, changes))

  @doc "Ends a trace, and returns once all is written."
  @spec stop(trace_ref()) :: {:ok, summary()} | error()
  defdelegate stop(trace), to: :ferrotrace

  @doc "As `stop/1`, but raises."
  @spec stop!(trace_ref()) :: summary()
  def stop!(trace), do: ok!(stop(trace))

  @doc "Ends every trace of Ferrotrace's, and nobody else's."
  @spec stop_all() :: :ok
  defdelegate stop_all(), to: :ferrotrace

  @doc "The summary so far."
  @spec info(trace_ref()) :: summary() | error()
  defdelegate info(trace), to: :ferrotrace

  @doc "As `info/1`, but raises."
  @spec info!(trace_ref()) :: summary()
  def info!(trace), do: ok!(info(trace))

  @doc "The running traces, oldest first."
  @spec list() :: [trace()]
  defdelegate list(), to: :ferrotrace

  @doc "Closes the gate: events are neither recorded nor counted. Triggers still see them."
  @spec suspend(trace_ref()) :: :ok | error()
  defdelegate suspend(trace), to: :ferrotrace

  @doc "As `suspend/1`, but raises."
  @spec suspend!(trace_ref()) :: :ok
  def suspend!(trace), do: ok!(suspend(trace))

  @doc "Opens the gate."
  @spec resume(trace_ref()) :: :ok | error()
  defdelegate resume(trace), to: :ferrotrace

  @doc "As `resume/1`, but raises."
  @spec resume!(trace_ref()) :: :ok
  def resume!(trace), do: ok!(resume(trace))

  @doc "Writes the ring as an ordinary trace file, while recording goes on."
  @spec snapshot(trace_ref(), :ferrotrace.path()) :: {:ok, summary()} | error()
  defdelegate snapshot(trace, path), to: :ferrotrace

  @doc "As `snapshot/2`, but raises."
  @spec snapshot!(trace_ref(), :ferrotrace.path()) :: summary()
  def snapshot!(trace, path), do: ok!(snapshot(trace, path))

  @doc "Puts a note of the program's own in every running trace. Nearly free when there is none."
  @spec mark(term()) :: :ok
  defdelegate mark(term), to: :ferrotrace

  @doc "Folds over the events of files or a ring, in time order. `fun` takes an event and `acc`."
  @spec fold((event(), acc -> acc), acc, source()) ::
          {:ok, acc, :ferrotrace.read_info()} | error()
        when acc: var
  defdelegate fold(fun, acc, source), to: :ferrotrace

  @doc "As `fold/3`, but raises, and gives `{acc, info}`."
  @spec fold!((event(), acc -> acc), acc, source()) :: {acc, :ferrotrace.read_info()}
        when acc: var
  def fold!(fun, acc, source), do: ok!(fold(fun, acc, source))

  @doc """
  The events of files or a ring, read as they are needed.

  A damaged file gives what is readable; `fold/3` also tells whether that was all.

      iex> trace = Ferrotrace.start!("Enum.max/1 -> return", procs: [self()])
      iex> Enum.max([1, 2])
      iex> Ferrotrace.stop!(trace)
      iex> for {:trace_ts, _pid, :return_from, _mfa, value, _time} <- Ferrotrace.stream(trace), do: value
      [2]
  """
  @spec stream(source()) :: Enumerable.t()
  def stream(source) do
    Stream.resource(
      fn -> {:more, ok!(:ferrotrace_read.open(source, :plain))} end,
      fn
        {:more, reader} ->
          %{next: next, items: events} = ok!(:ferrotrace_reader.next(reader))
          {events, {next, reader}}

        finished ->
          {:halt, finished}
      end,
      fn {_, reader} -> :ferrotrace_reader.close(reader) end
    )
  end

  @doc """
  The requests that a trace has followed, with their hops, in the order in which they began.

      iex> {:ok, agent} = Agent.start_link(fn -> 7 end)
      iex> trace = Ferrotrace.start!([], follow: "Agent.get/3")
      iex> Agent.get(agent, & &1)
      iex> Ferrotrace.stop!(trace)
      iex> {:ok, [request], _info} = Ferrotrace.requests(trace)
      iex> for hop <- request.hops, do: {hop.kind, hop.to == agent}
      [call: true, reply: false]
  """
  @spec requests(source()) :: {:ok, [:ferrotrace.request()], :ferrotrace.read_info()} | error()
  defdelegate requests(source), to: :ferrotrace

  @doc "As `requests/1`, but raises, and gives `{requests, info}`."
  @spec requests!(source()) :: {[:ferrotrace.request()], :ferrotrace.read_info()}
  def requests!(source), do: ok!(requests(source))

  @doc """
  Prints files or a ring.

    * `:print` is a device, and `:syntax` is `:elixir` or `:erlang`.
    * `:tree` draws each call or request with all that it did.
    * `:only` is `{:slower_than, ms}` or `:exceptions`.
    * `:match` and `:exclude` are regular expressions, and `:last` is a number of lines or trees.
    * `:width` is about how many characters a line's terms get.
    * `:fields` names those to show of a struct or record, as in `[{Plug.Conn, [:host, :status]}]`.
    * `:inspect` has options for `inspect/2`. `strings: false` writes no list as a charlist.
  """
  @spec print(source(), options()) :: :ok | error()
  def print(source, options \\ []), do: :ferrotrace.print(source, in_elixir(options))

  @doc "As `print/2`, but raises."
  @spec print!(source(), options()) :: :ok
  def print!(source, options \\ []), do: ok!(print(source, options))

  @doc """
  A row for each function of files or a ring, with its calls and times, the most own time first.

      iex> trace = Ferrotrace.start!("Process.sleep/1 -> return", procs: [self()])
      iex> Process.sleep(5)
      iex> Ferrotrace.stop!(trace)
      iex> {:ok, [row], _info} = Ferrotrace.analyze(trace)
      iex> {row.mfa, row.calls, row.total_ns > 5_000_000}
      {{Process, :sleep, 1}, 1, true}
  """
  @spec analyze(source()) :: {:ok, [:ferrotrace.row()], :ferrotrace.read_info()} | error()
  defdelegate analyze(source), to: :ferrotrace

  @doc "As `analyze/1`, but raises, and gives `{rows, info}`."
  @spec analyze!(source()) :: {[:ferrotrace.row()], :ferrotrace.read_info()}
  def analyze!(source), do: ok!(analyze(source))

  @doc """
  Prints where the time went, or with `:waiting` where processes waited.

  The other options are `:by`, `:callers`, `:sort`, `:limit`, `:samples`, `:print` and `:syntax`.
  """
  @spec top(source(), options()) :: :ok | error()
  def top(source, options \\ []), do: :ferrotrace.top(source, in_elixir(options))

  @doc "As `top/2`, but raises."
  @spec top!(source(), options()) :: :ok
  def top!(source, options \\ []), do: ok!(top(source, options))

  @doc "Prints what grew, and who holds it. The options are `:limit`, `:interval`, `:print` and `:syntax`."
  @spec memory(source(), options()) :: :ok | error()
  def memory(source, options \\ []), do: :ferrotrace.memory(source, in_elixir(options))

  @doc "As `memory/2`, but raises."
  @spec memory!(source(), options()) :: :ok
  def memory!(source, options \\ []), do: ok!(memory(source, options))

  @doc """
  Prints the processes that lead in the samples of `:sample_processes`.

  The options are `:sort` (`:mailbox`, `:memory` or `:reductions`), `:limit`, `:print` and `:syntax`.
  """
  @spec processes(source(), options()) :: :ok | error()
  def processes(source, options \\ []), do: :ferrotrace.processes(source, in_elixir(options))

  @doc "As `processes/2`, but raises."
  @spec processes!(source(), options()) :: :ok
  def processes!(source, options \\ []), do: ok!(processes(source, options))

  @doc """
  Prints the routes, queries, jobs and other spans that `spans: true` has counted, the most time
  first.

  The options are `:limit`, `:print` and `:syntax`.
  """
  @spec spans(source(), options()) :: :ok | error()
  def spans(source, options \\ []), do: :ferrotrace.spans(source, in_elixir(options))

  @doc "As `spans/2`, but raises."
  @spec spans!(source(), options()) :: :ok
  def spans!(source, options \\ []), do: ok!(spans(source, options))

  @doc """
  Prints every process of this node, grouped by its stack and with whom it waits for, the biggest
  group first.

  The options are `:limit`, which is a number of groups, `:print` and `:syntax`.
  """
  @spec dump(options()) :: :ok | error()
  def dump(options \\ []), do: :ferrotrace.dump(in_elixir(options))

  @doc "As `dump/1`, but raises."
  @spec dump!(options()) :: :ok
  def dump!(options \\ []), do: ok!(dump(options))

  @doc """
  Writes the folded stacks of a flame graph to a file, as speedscope and `flamegraph.pl` read them.

  The options are `:samples`, `:waiting`, `:running`, `:overwrite`, `:syntax`, and `:print`, for
  notes on what is missing.
  """
  @spec stacks(source(), :ferrotrace.path(), options()) :: :ok | error()
  def stacks(source, path, options \\ []),
    do: :ferrotrace.stacks(source, path, in_elixir(options))

  @doc "As `stacks/3`, but raises."
  @spec stacks!(source(), :ferrotrace.path(), options()) :: :ok
  def stacks!(source, path, options \\ []), do: ok!(stacks(source, path, options))

  @doc """
  Prints what is wrong in files or a ring. With `:file`, it also writes a page to share, which opens
  offline.

  The other options are `:overwrite`, `:redact`, which is `:common` by default, `:print` and `:syntax`.
  """
  @spec report(source(), options()) :: :ok | error()
  def report(source, options \\ []), do: :ferrotrace.report(source, in_elixir(options))

  @doc "As `report/2`, but raises."
  @spec report!(source(), options()) :: :ok
  def report!(source, options \\ []), do: ok!(report(source, options))

  @doc """
  One sentence on a reason: what is wrong, and the fix.

      iex> Ferrotrace.format_error({:unknown_option, :rign})
      "There is no option rign; did you mean ring?"
  """
  @spec format_error(term()) :: String.t()
  def format_error(reason) do
    term = &inspect(&1, limit: 20, printable_limit: 200)

    List.to_string(
      :ferrotrace_error.format(reason, %{term: term, code: &respell/1, arrow: ~c": "})
    )
  end

  # From a piece of Erlang that has only atoms, variables and brackets.
  defp respell(code) do
    code
    |> String.replace(~r/'?\b([a-z]\w*)'?/, ":\\1")
    |> String.replace(~r/\b[A-Z]\w*/, &String.downcase/1)
  end

  @doc """
  A child that keeps a trace running. It takes `{spec, options}`, or options with `:spec` among them.

  The child exits when its trace ends. After a limit or `stop/1` that is normal, and it is not
  started again. After a fault, such as a write error, it is.
  """
  @spec child_spec({spec(), keyword()} | keyword()) :: Supervisor.child_spec()
  def child_spec({spec, options}) when is_list(options) do
    %{
      id: {__MODULE__, options[:name] || spec},
      start: {Ferrotrace.Owner, :start_link, [spec, options]},
      restart: :transient,
      shutdown: 6_000
    }
  end

  def child_spec(options) when is_list(options), do: child_spec(Keyword.pop(options, :spec, []))
end
