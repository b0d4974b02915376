%% How true the samples from outside are, and what taking them costs a busy node.
-module(bench_outside).

-export([run/0]).

-define(ROUNDS, 15).
-define(WORK_MS, 1000).

-spec run() -> ok.
run() ->
    io:format("~nFrom outside:"),
    bench_sample:truth(fun outside/2),
    io:format("~nA node that has work for its one scheduler, read from outside on another core~n"),
    cost(["+S", "1"]),
    io:format("~nThe same with a scheduler on every core, so that the command takes its time from them~n"),
    cost([]).

-spec outside(pos_integer(), fun(() -> Result)) -> {Result, [map()]}.
outside(Hertz, Work) ->
    Path = bench:scratch("outside.ftr"),
    Flags = ["--sample-cpu", integer_to_list(Hertz), "--max-time", "1h", "--overwrite", "-o", Path],
    {Port, Pid} = ft_outside:start(ft_outside:arguments("profile", os:getpid()) ++ Flags, []),
    receive {Port, {data, _Notice}} -> timer:sleep(100) end,
    Result = Work(),
    _ = ft_cluster:signal("INT", Pid),
    {0, _} = ft_outside:finish(Port),
    {Result, bench_sample:samples(Path)}.

%% A thousand idle processes stand beside the busy ones.
-spec cost(Flags :: [string()]) -> ok.
cost(Flags) ->
    Rounds = bench:in_peer(Flags, fun() ->
        ft_illness:idle(1000),
        Servers = [ft_work:start() || _ <- lists:seq(1, 4 * erlang:system_info(schedulers_online))],
        %% The first stretch does not count. In it the VM spreads its load, and the command reads the VM's symbols.
        Plain = fun() -> _ = requests(Servers), 1 / requests(Servers) end,
        Read = fun() -> element(1, outside(99, Plain)) end,
        bench:rounds(?ROUNDS, [{plain, Plain}, {control, Plain}, {read, Read}])
    end),
    bench:row("the time of a request over that with no command", bench:ratio(read, plain, Rounds), {at_most, 1.02}),
    bench:row("the same for a control with no command", bench:ratio(control, plain, Rounds)).

%% How many they serve in a fixed time.
-spec requests([pid()]) -> non_neg_integer().
requests(Servers) ->
    Until = erlang:monotonic_time(millisecond) + ?WORK_MS,
    Ask = fun Ask(Server, Count) ->
        ft_work:request(Server, [loops, bifs, tables, maps, nif]),
        case erlang:monotonic_time(millisecond) < Until of true -> Ask(Server, Count + 1); false -> exit(Count) end
    end,
    Clients = [spawn_monitor(fun() -> Ask(Server, 1) end) || Server <- Servers],
    lists:sum([receive {'DOWN', Monitor, _, _, Count} -> Count end || {_, Monitor} <- Clients]).
