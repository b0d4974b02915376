%% Recording to a file, against the VM's floor and against OTP's own tracers.
%%
%% A run is timed until its tracer has written or received everything. OTP's tracers are given
%% `monotonic_timestamp`, as a recording has times too.
-module(bench_record).

-export([run/0, once/4]).

-define(STEPS, 100000).
-define(ROUNDS, 21).

-type tracer() :: untraced | empty_c | erl_tracer | dbg_file | {recorder, map()}.
-type load() :: {bench_load:work(), Flags :: [atom()], MatchSpec :: list()}.

-spec run() -> ok.
run() ->
    io:format("~nRecording to a file, over the floor (detail => null). The floor is in ns a step.~n"),
    Columns = ["", "floor", "untraced", "discard", "empty C", "ours", "erl_tracer", "dbg file"],
    io:format("  ~-30s ~6s ~9s ~8s ~8s ~6s ~11s ~9s~n", Columns),
    Call = {call, bench_load:argument()},
    Minimal = {Call, [call, arity], []},
    Loads = [
        {"call, minimal", minimal, Minimal},
        {"call, 14-node argument", full, {Call, [call], []}},
        {"call and return", full, {Call, [call], [{'_', [], [{return_trace}]}]}},
        {"send", full, {send, [send], []}}
    ],
    [MinimalRounds, FullRounds | _] = [table_row(Load, Count) || Count <- [1, 2], Load <- Loads],
    io:nl(),
    bench:row("minimal over the floor", bench:ratio(ours, floor, MinimalRounds), {at_most, 1.25}),
    bench:row("dbg's file port over minimal", bench:ratio(dbg_file, ours, MinimalRounds), {at_least, 3}),
    bench:row("full over the floor", bench:ratio(ours, floor, FullRounds), {at_most, 2.0}),
    bench:row("dbg's file port over full", bench:ratio(dbg_file, ours, FullRounds), {at_least, 2.5}),
    Pair = fun(Count, Over, Under) -> bench:ratio(over, under, bench:rounds(Count, [{over, Over}, {under, Under}])) end,
    Run = fun(Tracer, Count, Steps) -> fun() -> once(Tracer, Minimal, Count, Steps) / (Count * Steps) end end,
    {Null, Ours} = {{recorder, #{detail => null}}, to_file(minimal)},
    Floors = bench:spread_rounds(200, [{null, Run(Null, 1, ?STEPS)}, {empty_c, Run(empty_c, 1, ?STEPS)}]),
    bench:row("the floor over an empty C tracer", bench:ratio(null, empty_c, Floors), {at_most, 1.03}),
    Many = fun(Tracer) -> Pair(42, Run(Tracer, 1000, 400), Run(Tracer, 2, 200000)) end,
    bench:row("an event among 1000 processes over one among 2", Many(Ours)),
    bench:row("the same with an empty C tracer", Many(empty_c)),
    bench:row("an event in a run ten times as long", Pair(14, Run(Ours, 1, 10 * ?STEPS), Run(Ours, 1, ?STEPS))),
    bench:row("dbg's file over ours in size, tracing the compiler", size_ratio(), {at_least, 12}).

-spec to_file(minimal | full) -> tracer().
to_file(Detail) ->
    {recorder, #{detail => Detail, file => bench:scratch("bench.ftr"), overwrite => true}}.

-spec table_row({string(), minimal | full, load()}, pos_integer()) -> bench:rounds().
table_row({Label, Detail, Load}, Count) ->
    Tracers = [
        {floor, {recorder, #{detail => null}}},
        {untraced, untraced},
        {discard, {recorder, #{detail => null, suspended => true}}},
        {empty_c, empty_c},
        {ours, to_file(Detail)},
        {erl_tracer, erl_tracer},
        {dbg_file, dbg_file}
    ],
    Variants = [{Name, fun() -> once(Tracer, Load, Count, ?STEPS) end} || {Name, Tracer} <- Tracers],
    Rounds = bench:rounds(?ROUNDS, Variants),
    io:format("  ~-30s ~6b ~9.2f ~8.2f ~8.2f ~6.2f ~11.2f ~9.2f~n", [
        io_lib:format("~s, ~b", [Label, Count]),
        round(bench:median([Floor || #{floor := Floor} <- Rounds]) / ?STEPS)
        | [bench:ratio(Name, floor, Rounds) || {Name, _} <- tl(Tracers)]
    ]),
    Rounds.

%% The nanoseconds that one run takes.
-spec once(tracer(), load(), pos_integer(), pos_integer()) -> integer().
once(Tracer, {Work, Flags, MatchSpec}, Count, Steps) ->
    Workers = bench_load:workers(Count, Work, Steps),
    erlang:trace_pattern({bench_load, step, 1}, Tracer =/= untraced andalso MatchSpec, [local]),
    Finish = attach(Tracer, Workers, Flags),
    Took = bench:timed(fun() -> bench_load:finish(Workers), Finish() end),
    erlang:trace_pattern({bench_load, step, 1}, false, [local]),
    Took.

%% Gives what ends the tracing.
-spec attach(tracer(), [pid()], [atom()]) -> fun(() -> term()).
attach(untraced, _, _) ->
    fun() -> ok end;
attach(empty_c, Workers, Flags) ->
    trace(Workers, {bench_empty, 0}, Flags, fun() -> ok end);
attach(erl_tracer, Workers, Flags) ->
    Sink = bench_load:sink(),
    trace(Workers, {erl_tracer, Sink}, [monotonic_timestamp | Flags], fun() -> bench_load:drain(Sink) end);
attach(dbg_file, Workers, Flags) ->
    _ = file:delete(bench:scratch("bench.dbg")),
    Port = (dbg:trace_port(file, bench:scratch("bench.dbg")))(),
    trace(Workers, {erl_tracer, Port}, [monotonic_timestamp | Flags], fun() ->
        Ref = erlang:trace_delivered(all),
        receive {trace_delivered, all, Ref} -> port_close(Port) end
    end);
attach({recorder, Options}, Workers, Flags) ->
    _ = file:delete(bench:scratch("bench.ftr")),
    {ok, Trace} = ferrotrace:open(Options),
    trace(Workers, ferrotrace:tracer(Trace), Flags, fun() -> {ok, #{dropped := 0}} = ferrotrace:stop(Trace) end).

-spec trace([pid()], {module(), term()}, [atom()], Finish) -> Finish.
trace(Workers, {Module, State}, Flags, Finish) ->
    _ = [erlang:trace(Worker, true, [{tracer, Module, State} | Flags]) || Worker <- Workers],
    Finish.

-spec size_ratio() -> float().
size_ratio() ->
    bench_load:compile(),
    erlang:trace_pattern({'_', '_', '_'}, true, [local]),
    [Theirs, Ours] = [
        begin
            Worker = spawn(fun() -> receive go -> bench_load:compile() end end),
            Finish = attach(Tracer, [Worker], [call, arity, return_to]),
            bench_load:finish([Worker]),
            Finish(),
            filelib:file_size(bench:scratch(File))
        end
     || {Tracer, File} <- [{dbg_file, "bench.dbg"}, {to_file(full), "bench.ftr"}]
    ],
    erlang:trace_pattern({'_', '_', '_'}, false, [local]),
    ok = file:delete(bench:scratch("bench.dbg")),
    Theirs / Ours.
