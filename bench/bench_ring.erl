%% The flight recorder: its ring, its triggers, and a service that leaves it on.
-module(bench_ring).

-export([run/0, handle/2, never/1]).

-define(STEPS, 100000).
%% Ten requests every millisecond.
-define(BURST, 10).
-define(BURSTS, 500).

-spec run() -> ok.
run() ->
    io:format("~nThe flight recorder~n"),
    Load = {{call, bench_load:argument()}, [call], []},
    Once = fun(Options) -> fun() -> bench_record:once({recorder, Options}, Load, 1, ?STEPS) end end,
    Variants = [{ring, Once(#{ring => 16 bsl 20})}, {file, Once(#{file => bench:scratch("bench.ftr")})}],
    Destinations = bench:rounds(122, Variants),
    bench:row("recording to the ring over recording to a file", bench:ratio(ring, file, Destinations), {at_most, 1.0}),
    Triggers = bench:rounds(122, [{none, fun() -> triggered([]) end}, {ten, fun() -> triggered(ten_triggers()) end}]),
    bench:row("other events beside ten triggers that do not fire", bench:ratio(ten, none, Triggers), {at_most, 1.05}),
    Spins = spins_in(100000),
    always_on("a pool of workers", fun() -> pooled(Spins) end),
    always_on("a process a request", fun() -> spawned(Spins) end).

-spec always_on(string(), fun(() -> ok)) -> ok.
always_on(Shape, Service) ->
    Off = fun() -> bench:cpu_time(Service) end,
    Recorded = fun() ->
        Trigger = #{on => abnormal_exit, do => {snapshot, bench:scratch("crash.ftr")}},
        {ok, Trace} = ferrotrace:start("bench_ring:handle/2", #{triggers => [Trigger]}),
        Cost = Off(),
        {ok, #{events := ?BURST * ?BURSTS, muted := [], reason := stopped}} = ferrotrace:stop(Trace),
        Cost
    end,
    Floor = fun() ->
        erlang:trace_pattern({?MODULE, handle, 2}, true, [local]),
        erlang:trace(processes, true, [call, procs, {tracer, bench_empty, 0}]),
        Cost = Off(),
        erlang:trace(processes, false, [all]),
        erlang:trace_pattern({?MODULE, handle, 2}, false, [local]),
        Cost
    end,
    Rounds = bench:rounds(75, [{off, Off}, {on, Recorded}, {floor, Floor}]),
    bench:row(["CPU with an always-on ring, over without: ", Shape], bench:ratio(on, off, Rounds), {at_most, 1.02}),
    bench:row("the same with an empty C tracer and the same flags", bench:ratio(floor, off, Rounds)).

-spec ten_triggers() -> [map()].
ten_triggers() ->
    Never = "bench_ring:never/1",
    Conditions = [{call, Never}, {call, "bench_ring:never(1)"}, {return, Never},
        {exception, Never}, {exception, Never, throw},
        {slow, Never, 100}, abnormal_exit, {event, link}, {mark, never}, {mark, {not_this, either}}],
    [#{on => On, do => stop} || On <- Conditions].

-spec triggered([map()]) -> integer().
triggered(Triggers) ->
    Workers = bench_load:workers(1, {call, x}, ?STEPS),
    {ok, Trace} = ferrotrace:start("bench_load:step/1", #{procs => Workers, budget => infinity, triggers => Triggers}),
    Took = bench:timed(fun() -> bench_load:finish(Workers) end),
    {ok, #{events := ?STEPS}} = ferrotrace:stop(Trace),
    Took.

-spec spawned(pos_integer()) -> ok.
spawned(Spins) ->
    paced(fun(_) -> spawn_monitor(?MODULE, handle, [bench_load:argument(), Spins]) end).

-spec pooled(pos_integer()) -> ok.
pooled(Spins) ->
    Caller = self(),
    Work = fun Work() -> receive Request -> Caller ! {answer, ?MODULE:handle(Request, Spins)}, Work() end end,
    Workers = list_to_tuple([spawn(Work) || _ <- lists:seq(1, ?BURST)]),
    paced(fun(Number) -> element(Number, Workers) ! bench_load:argument() end),
    %% A normal ending, which fires no trigger.
    lists:foreach(fun(Worker) -> exit(Worker, shutdown) end, tuple_to_list(Workers)).

%% Makes the requests, and waits for each one's answer or end.
-spec paced(fun((1..?BURST) -> term())) -> ok.
paced(Request) ->
    Start = erlang:monotonic_time(millisecond),
    Requests = [
        begin
            erlang:send_after(Start + Burst, self(), burst, [{abs, true}]),
            receive burst -> lists:map(Request, lists:seq(1, ?BURST)) end
        end
     || Burst <- lists:seq(1, ?BURSTS)
    ],
    lists:foreach(fun(_) -> receive {answer, _} -> ok; {'DOWN', _, _, _, normal} -> ok end end, lists:append(Requests)).

-spec handle(term(), non_neg_integer()) -> integer().
handle(_Request, Spins) ->
    spin(Spins, 1).

-spec spin(non_neg_integer(), integer()) -> integer().
spin(0, Hash) -> Hash;
spin(Spins, Hash) -> spin(Spins - 1, (Hash * 31 + Spins) rem 1000003).

-spec spins_in(Nanoseconds :: pos_integer()) -> pos_integer().
spins_in(Nanoseconds) ->
    Nanoseconds * 100000 div lists:min([bench:timed(fun() -> spin(100000, 1) end) || _ <- lists:seq(1, 20)]).

-spec never(term()) -> ok.
never(_) ->
    ok.
