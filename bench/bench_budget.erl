%% What the default options do to a busy node.
-module(bench_budget).

-export([run/0, rare/1]).

-spec run() -> ok.
run() ->
    io:format("~nA busy node under the default budget, over its untraced time for the same work~n"),
    logger:set_primary_config(level, error),
    bench_load:compile(),
    Broad = with_load(fun bench_load:compile/0, fun(Counter) ->
        bench:rounds(6, [{untraced, fun() -> pace(Counter, 2000) end}, {traced, fun() -> everything(Counter) end}])
    end),
    bench:row("compiling, three seconds after start(\"all\")", bench:ratio(traced, untraced, Broad), {at_most, 1.15}),
    Onset = with_load(fun bench_load:compile/0, fun(Counter) ->
        bench:rounds(6, [{untraced, fun() -> pace(Counter, 3000) end}, {traced, fun() -> onset(Counter) end}])
    end),
    bench:row("compiling, over the first three seconds of it", bench:ratio(traced, untraced, Onset), {at_most, 1.15}),
    Lost = with_load(fun bench_load:compile/0, fun(_) -> element(2, narrow(fun() -> timer:sleep(3000) end)) end),
    bench:row("events of one rare function lost on that node", Lost, {at_most, 0}),
    Traced = fun() -> {Took, 0} = narrow(fun ping_pong/0), Took end,
    Narrow = bench:rounds(62, [{untraced, fun() -> element(1, calling_rare(fun ping_pong/0)) end}, {traced, Traced}]),
    PingPong = bench:ratio(traced, untraced, Narrow),
    bench:row("message ping-pong beside a trace of that function", PingPong, {at_most, 1.05}).

%% Keeps every scheduler busy with Work while Fun runs.
-spec with_load(fun(() -> term()), fun((counters:counters_ref()) -> Result)) -> Result.
with_load(Work, Fun) ->
    Counter = counters:new(1, []),
    Loop = fun Loop() -> Work(), counters:add(Counter, 1, 1), Loop() end,
    Workers = [spawn(Loop) || _ <- lists:seq(1, erlang:system_info(schedulers_online))],
    try Fun(Counter) after [exit(Worker, kill) || Worker <- Workers] end.

%% The nanoseconds for each piece of work.
-spec pace(counters:counters_ref(), pos_integer()) -> float().
pace(Counter, Ms) ->
    Before = counters:get(Counter, 1),
    bench:timed(fun() -> timer:sleep(Ms) end) / max(1, counters:get(Counter, 1) - Before).

%% The pace from the moment that the start is asked for.
-spec onset(counters:counters_ref()) -> float().
onset(Counter) ->
    Starter = spawn_opt(fun() -> ferrotrace:start("all") end, [{priority, high}]),
    Pace = pace(Counter, 3000),
    ok = ferrotrace:stop_all(),
    exit(Starter, kill),
    Pace.

-spec everything(counters:counters_ref()) -> float().
everything(Counter) ->
    Began = erlang:monotonic_time(millisecond),
    {ok, Trace} = ferrotrace:start("all"),
    Setup = erlang:monotonic_time(millisecond) - Began,
    timer:sleep(3000),
    Pace = pace(Counter, 2000),
    {ok, #{reason := Reason, muted := Muted, functions := Functions}} = ferrotrace:stop(Trace),
    Note = "    (~b functions set in ~b ms; ~b functions or modules muted; ~w)~n",
    io:format(Note, [Functions, Setup, length(Muted), Reason]),
    Pace.

%% What Fun gives, and how many of the rare calls made meanwhile were not recorded.
-spec narrow(fun(() -> Result)) -> {Result, integer()}.
narrow(Fun) ->
    {ok, Trace} = ferrotrace:start("bench_budget:rare/1"),
    {Result, Calls} = calling_rare(Fun),
    {ok, #{events := Events, reason := stopped}} = ferrotrace:stop(Trace),
    {Result, Calls - Events}.

-spec calling_rare(fun(() -> Result)) -> {Result, non_neg_integer()}.
calling_rare(Fun) ->
    Loop = fun Loop(Calls) -> ?MODULE:rare(Calls), receive stop -> exit(Calls) after 10 -> Loop(Calls + 1) end end,
    {Caller, Monitor} = spawn_monitor(fun() -> Loop(1) end),
    Result = Fun(),
    Caller ! stop,
    receive {'DOWN', Monitor, _, _, Calls} -> {Result, Calls} end.

-spec rare(term()) -> ok.
rare(_) ->
    ok.

-spec ping_pong() -> integer().
ping_pong() ->
    Pong = spawn(fun Pong() -> receive {From, N} -> From ! N, N =:= 0 orelse Pong() end end),
    Ping = fun Ping(N) -> Pong ! {self(), N}, receive N -> N =:= 0 orelse Ping(N - 1) end end,
    Pinger = spawn(fun() -> receive go -> Ping(100000) end end),
    bench:timed(fun() -> bench_load:finish([Pinger]) end).
