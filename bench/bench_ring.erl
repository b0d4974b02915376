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
    Destinations = bench:rounds(61, Variants),
    bench:row("recording to the ring over recording to a file", bench:ratio(ring, file, Destinations), {at_most, 1.0}),
    Triggers = bench:rounds(61, [{none, fun() -> triggered([]) end}, {ten, fun() -> triggered(ten_triggers()) end}]),
    bench:row("other events beside ten triggers that do not fire", bench:ratio(ten, none, Triggers), {at_most, 1.05}),
    Spins = spins_in(100000),
    Recorded = fun() ->
        Trigger = #{on => abnormal_exit, do => {snapshot, bench:scratch("crash.ftr")}},
        {ok, Trace} = ferrotrace:start("bench_ring:handle/2", #{triggers => [Trigger]}),
        Cost = serve(Spins),
        {ok, #{events := ?BURST * ?BURSTS, muted := [], reason := stopped}} = ferrotrace:stop(Trace),
        Cost
    end,
    Floor = fun() ->
        erlang:trace_pattern({?MODULE, handle, 2}, true, [local]),
        erlang:trace(processes, true, [call, procs, {tracer, bench_empty, 0}]),
        Cost = serve(Spins),
        erlang:trace(processes, false, [all]),
        erlang:trace_pattern({?MODULE, handle, 2}, false, [local]),
        Cost
    end,
    Service = bench:rounds(61, [{off, fun() -> serve(Spins) end}, {on, Recorded}, {floor, Floor}]),
    bench:row("CPU of a service with an always-on ring, over without", bench:ratio(on, off, Service), {at_most, 1.02}),
    bench:row("the same with an empty C tracer and the same flags", bench:ratio(floor, off, Service)).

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

%% The CPU time of the whole OS process, in milliseconds, with a process for each request.
-spec serve(pos_integer()) -> non_neg_integer().
serve(Spins) ->
    {Before, _} = statistics(runtime),
    Start = erlang:monotonic_time(millisecond),
    Requests = [
        begin
            erlang:send_after(Start + Burst, self(), burst, [{abs, true}]),
            receive burst -> ok end,
            [spawn_monitor(?MODULE, handle, [bench_load:argument(), Spins]) || _ <- lists:seq(1, ?BURST)]
        end
     || Burst <- lists:seq(1, ?BURSTS)
    ],
    _ = [receive {'DOWN', _, _, _, normal} -> ok end || _ <- lists:append(Requests)],
    element(1, statistics(runtime)) - Before.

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
