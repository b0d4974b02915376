%% Analysis: against fprof on OTP's compiler, on a long trace, and the cost of sampling memory.
-module(bench_profile).

-export([record/1, peak_of/1, run/0]).

-spec run() -> ok.
run() ->
    io:format("~nAnalysis~n"),
    bench_load:compile(),
    against_fprof(),
    long_traces(),
    sampling().

-spec against_fprof() -> ok.
against_fprof() ->
    [Ours, Theirs] = [bench:scratch(Name) || Name <- ["profile.ftr", "fprof.trace"]],
    Record = fun() -> {ok, _, #{dropped := 0}} = ferrotrace:run(fun bench_load:compile/0, all, as_fprof(Ours)) end,
    Analyse = fun() -> {ok, [_ | _], _} = ferrotrace:analyze(Ours) end,
    Apply = fun() -> fprof:apply(fun bench_load:compile/0, [], [{file, Theirs}]) end,
    Profile = fun() -> quietly(fun() -> ok = fprof:profile(file, Theirs), fprof:stop() end) end,
    _ = {Record(), Apply()},
    Steps = [{record, Record}, {analyse, Analyse}, {apply, Apply}, {profile, Profile}],
    Rounds = bench:rounds(12, [{Name, fun() -> bench:timed(Step) end} || {Name, Step} <- Steps]),
    Whole = [
        Round#{ours => R + A, fprof => T + P}
     || #{record := R, analyse := A, apply := T, profile := P} = Round <- Rounds
    ],
    bench:row("fprof:profile over analyze", bench:ratio(profile, analyse, Rounds), {at_least, 90}),
    bench:row("fprof:apply and profile, over run and analyze", bench:ratio(fprof, ours, Whole), {at_least, 5}),
    lists:foreach(fun file:delete/1, [Ours, Theirs]).

-spec as_fprof(file:filename()) -> map().
as_fprof(Path) ->
    #{file => Path, overwrite => true, call_tree => true, detail => minimal, events => [running, gc, procs]}.

-spec quietly(fun(() -> term())) -> term().
quietly(Fun) ->
    {{ok, Null}, Leader} = {file:open("/dev/null", [write]), group_leader()},
    group_leader(Null, self()),
    try Fun() after group_leader(Leader, self()), file:close(Null) end.

-spec long_traces() -> ok.
long_traces() ->
    [Short, Long] = [record(Millions) || Millions <- [20, 200]],
    Top = fun(Path) -> fun() -> bench:timed(fun() -> put(peak, max(get(peak), peak_of(["top", Path]))) end) end end,
    put(peak, 0),
    Rounds = bench:rounds(4, [{short, Top(Short)}, {long, Top(Long)}]),
    bench:row("top on 200 million events over top on 20 million", bench:ratio(long, short, Rounds), {at_most, 12}),
    bench:row("its peak memory, in MB", get(peak) / 1000, {at_most, 200}),
    lists:foreach(fun file:delete/1, [Short, Long]).

-spec record(pos_integer()) -> file:filename().
record(Millions) ->
    Path = bench:scratch(integer_to_list(Millions) ++ ".ftr"),
    Compile = fun Compile() ->
        bench_load:compile(),
        map_get(reason, ferrotrace:info(long)) =:= running andalso Compile()
    end,
    Limits = #{name => long, max_events => Millions * 1000000, max_bytes => infinity},
    {ok, _, #{reason := max_events}} = ferrotrace:run(Compile, all, maps:merge(as_fprof(Path), Limits)),
    Path.

%% The most kilobytes that the command had resident, as Linux tells.
-spec peak_of(Arguments :: [string()]) -> non_neg_integer().
peak_of(Arguments) ->
    Port = open_port({spawn_executable, os:getenv("FERROTRACE_CLI")}, [{args, Arguments}, exit_status]),
    {os_pid, Pid} = erlang:port_info(Port, os_pid),
    peak(Port, "/proc/" ++ integer_to_list(Pid) ++ "/status", 0).

-spec peak(port(), file:filename(), non_neg_integer()) -> non_neg_integer().
peak(Port, Status, Peak) ->
    receive
        {Port, {exit_status, Code}} -> 0 = Code, Peak;
        {Port, {data, _}} -> peak(Port, Status, Peak)
    after 20 ->
        Read = [Kb || {ok, Text} <- [file:read_file(Status)],
            {match, [Kb]} <- [re:run(Text, "VmHWM:\\s*(\\d+)", [{capture, [1], list}])]],
        peak(Port, Status, lists:max([Peak | lists:map(fun list_to_integer/1, Read)]))
    end.

%% The CPU time of the whole OS process in two idle seconds, less that without sampling.
-spec sampling() -> ok.
sampling() ->
    Processes = [spawn(fun() -> receive stop -> ok end end) || _ <- lists:seq(1, 100000)],
    Tables = [ets:new(bench, []) || _ <- lists:seq(1, 5000)],
    _ = [ets:insert(Table, [{N, binary:copy(<<N>>, 100)} || N <- lists:seq(1, 100)]) || Table <- Tables],
    Idle = fun(Options) ->
        fun() ->
            {ok, Trace} = ferrotrace:start([], Options),
            Busy = bench:cpu_time(fun() -> timer:sleep(2050) end),
            {ok, _} = ferrotrace:stop(Trace),
            Busy / 2.05e7
        end
    end,
    Rounds = bench:rounds(3, [{off, Idle(#{})} | [{Ms, Idle(#{sample_memory => Ms})} || Ms <- [1000, 100]]]),
    _ = [
        bench:row(io_lib:format("% of a core for a sample every ~b ms: 100,000 processes, 5,000 tables", [Ms]),
            bench:median([map_get(Ms, Round) - map_get(off, Round) || Round <- Rounds]))
     || Ms <- [1000, 100]
    ],
    lists:foreach(fun ets:delete/1, Tables),
    lists:foreach(fun(Pid) -> Pid ! stop end, Processes).
