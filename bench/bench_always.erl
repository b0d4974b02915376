%% What a node pays for the recipe that is always on, and for the live view.
-module(bench_always).

-export([run/0]).

%% The first samples and the first push load code.
-define(SETTLING_MS, 17000).
-define(ROUNDS, 15).
-define(MEASURED_MS, 30000).

%% Its server lasts as long as the calling process.
-spec recipe() -> map().
recipe() ->
    {Url, _} = ft_pyroscope:start(http, [200]),
    ft_pyroscope:recipe(Url, bench:scratch("on.ftr")).

-spec run() -> ok.
run() ->
    io:format("~nThe recipe for production, on a service of a hundred servers~n"),
    service(recipe()),
    io:format("~nThe live view, in percent of one core that the node's OS process takes in all~n"),
    Config = ft_cluster:start([{priv_dir, filename:dirname(bench:scratch("x"))}]),
    try
        bench_reach:with_node([{arguments, bench:no_busy_waiting()} | Config], fun live/2)
    after
        ft_cluster:stop(Config)
    end.

%% A round is too short to have a push in it, so only the own clocks count those.
-spec service(map()) -> ok.
service(Options) ->
    {Ratios, {All, Handler, Drain, Idle, IdleDrain}} = bench:in_peer(bench:no_busy_waiting(), fun() ->
        Serve = bench_sample:service(),
        Untraced = fun() -> bench:cpu_time(fun() -> Serve(2000) end) end,
        Traced = fun() -> while_on(Options, 300, Untraced) end,
        Rounds = bench:rounds(?ROUNDS, [{untraced, Untraced}, {control, Untraced}, {traced, Traced}]),
        {Rounds, while_on(Options, ?SETTLING_MS, fun() -> own_clocks(Serve) end)}
    end),
    bench:row("the service's CPU time over untraced", bench:ratio(traced, untraced, Ratios), {at_most, 1.01}),
    bench:row("the same for an untraced control", bench:ratio(control, untraced, Ratios)),
    bench:row("the service's CPU time, in percent of one core", All / ?MEASURED_MS / 10000),
    bench:row("our signal handler, in percent of the service's CPU time", 100 * Handler / All),
    bench:row("our thread", 100 * Drain / All),
    bench:row("our processes, as what the idle node's other threads take", 100 * (Idle - IdleDrain) / All),
    bench:row("the three together", 100 * (Handler + Drain + Idle - IdleDrain) / All, {at_most, 1}),
    bench:row("percent of one core that the idle node takes in all", Idle / ?MEASURED_MS / 10000, {at_most, 0.2}).

-spec while_on(map(), SettlingMs :: pos_integer(), fun(() -> Result)) -> Result.
while_on(Options, SettlingMs, Fun) ->
    {ok, Trace} = ferrotrace:start([], Options),
    %% The first samples have the libraries' symbols read.
    ft_work:spin(30000000),
    timer:sleep(SettlingMs),
    try Fun() after ferrotrace:stop(Trace) end.

%% Nanoseconds of the whole VM and of each part of ours, with the service at work and then idle.
-spec own_clocks(fun((pos_integer()) -> ok)) -> {integer(), integer(), integer(), integer(), integer()}.
own_clocks(Serve) ->
    {Handler, Drain} = {ferrotrace_tracer:cpu_handler_time(), ft_record:drain_time()},
    All = bench:cpu_time(fun() -> Serve(?MEASURED_MS) end),
    {LaterHandler, LaterDrain} = {ferrotrace_tracer:cpu_handler_time(), ft_record:drain_time()},
    Idle = bench:cpu_time(fun() -> timer:sleep(?MEASURED_MS) end),
    {All, LaterHandler - Handler, LaterDrain - Drain, Idle, ft_record:drain_time() - LaterDrain}.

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
