%% What an idle node pays for the recipe that is always on, and a big one for the live view.
%% bench_sample has what a busy service pays.
-module(bench_always).

-export([run/0, recipe/0]).

%% The first samples and the first push load code.
-define(SETTLING_MS, 17000).
-define(MEASURED_MS, 30000).

%% As docs/production.md has it, with a server that lasts as long as the calling process.
-spec recipe() -> map().
recipe() ->
    {Url, _} = ft_pyroscope:start(http, [200]),
    #{
        ring => 16 bsl 20, events => [log], spans => true, sample_processes => 5000, sample_memory => 10000,
        sample_budget => 0.1, push => #{url => Url, service => bench}, overwrite => true,
        triggers => [#{on => {mailbox, 10000}, do => {snapshot, bench:scratch("always.ftr")}}]
    }.

-spec run() -> ok.
run() ->
    io:format("~nPercent of one core that the node's OS process takes in all, with no busy waiting~n"),
    Options = recipe(),
    Idle = fun() ->
        {ok, _} = ferrotrace:start([], Options),
        timer:sleep(?SETTLING_MS),
        bench:cpu_time(fun() -> timer:sleep(?MEASURED_MS) end) / (?MEASURED_MS * 10000)
    end,
    bench:row("an idle node with the recipe", bench:in_peer(bench:no_busy_waiting(), Idle), {at_most, 0.2}),
    Config = ft_cluster:start([{priv_dir, filename:dirname(bench:scratch("x"))}]),
    try
        bench_reach:with_node([{arguments, bench:no_busy_waiting()} | Config], fun live/2)
    after
        ft_cluster:stop(Config)
    end.

-spec live(Peer :: pid(), OsPid :: string()) -> ok.
live(Peer, Pid) ->
    ft_peer:call(Peer, fun() -> ft_illness:idle(10000) end),
    {Port, Own} = ft_outside:start(["top", "--os-pid", Pid, "--max-time", "1h"], []),
    receive {Port, {data, _FirstTables}} -> ok end,
    Before = bench_reach:cpu_seconds(Pid),
    timer:sleep(?MEASURED_MS),
    Percent = (bench_reach:cpu_seconds(Pid) - Before) / ?MEASURED_MS * 100000,
    _ = ft_cluster:signal("INT", Own),
    {0, _} = ft_outside:finish(Port),
    bench:row("10,000 idle processes under the live view", Percent, {at_most, 2}).
