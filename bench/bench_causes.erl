%% What the evidence of `sample_processes` costs a node during `ferrotrace profile`, and what it finds on a big one.
-module(bench_causes).

-export([run/0]).

-define(ROUNDS, 3).
-define(SECONDS, 10).
-define(MILLION, 1000000).

-spec run() -> ok.
run() ->
    io:format("~nKinds, waits and levels in a profile of 10 s, in percent of one core beyond the same without them~n"),
    Config = ft_cluster:start([{priv_dir, filename:dirname(bench:scratch("x"))}]),
    Flags = [{arguments, ["+P", "2000000" | bench:no_busy_waiting()]} | Config],
    On = fun(Plant, Measure) ->
        bench_reach:with_node(Flags, fun(Peer, Pid) -> ft_peer:call(Peer, Plant), Measure(Peer, Pid) end)
    end,
    Cost = fun(Label, Most) -> fun(_, Pid) -> bench:row(Label, cost(Pid), {at_most, Most}) end end,
    try
        On(fun() -> ft_illness:idle(10000) end, Cost("10,000 idle processes", 2)),
        On(fun() -> ft_illness:callers(10000) end, Cost("10,000 processes that each make a call every second", 2)),
        On(fun() -> ft_illness:idle(?MILLION) end, fun(Peer, Pid) ->
            (Cost("a million idle processes", 10))(Peer, Pid),
            longest_hold("there", Peer, Pid),
            finds("a leak of 50 processes a second among them", fun ft_illness:process_leak/0, "leak", Peer, Pid),
            finds("a growing mailbox among them", fun ft_illness:growing_mailbox/0, "mailbox of", Peer, Pid)
        end),
        On(fun ft_illness:many_monitors/0, fun(Peer, Pid) -> longest_hold("with 500,000 monitors", Peer, Pid) end)
    after
        ft_cluster:stop(Config)
    end.

-spec command(OsPid :: string(), [string()]) -> binary().
command(Pid, Arguments) ->
    Time = ["--max-time", integer_to_list(?SECONDS) ++ "s", "-o", bench:scratch("causes.ftr"), "--overwrite"],
    element(2, {0, _} = ft_record:cli(Arguments ++ ["--os-pid", Pid | Time])).

-spec cost(OsPid :: string()) -> float().
cost(Pid) ->
    Percent = fun(Arguments) ->
        fun() ->
            Before = bench_reach:cpu_seconds(Pid),
            _ = command(Pid, Arguments),
            100 * (bench_reach:cpu_seconds(Pid) - Before) / ?SECONDS
        end
    end,
    Without = ["record", "--sample-cpu", "--sample-memory", "1s", "--events", "log"],
    Rounds = bench:rounds(?ROUNDS, [{with, Percent(["profile"])}, {without, Percent(Without)}]),
    bench:median([With - Rest || #{with := With, without := Rest} <- Rounds]).

%% As the VM's own monitor has it, which goes by the wall clock.
-spec longest_hold(string(), Peer :: pid(), OsPid :: string()) -> ok.
longest_hold(Where, Peer, Pid) ->
    Monitor = ft_peer:call(Peer, fun() ->
        Inbox = spawn(ft_sick, blocked, []),
        _ = erlang:system_monitor(Inbox, [{long_schedule, 2}]),
        Inbox
    end),
    _ = command(Pid, ["profile"]),
    {messages, Reports} = peer:call(Peer, erlang, process_info, [Monitor, messages]),
    _ = peer:call(Peer, erlang, system_monitor, [undefined]),
    Longest = lists:max([0 | [Ms || {monitor, _, long_schedule, Info} <- Reports, {timeout, Ms} <- Info]]),
    bench:row("ms for which a scheduler was held " ++ Where, Longest, {at_most, 20}).

-spec finds(string(), Plant :: fun(() -> term()), Words :: string(), Peer :: pid(), OsPid :: string()) -> ok.
finds(Label, Plant, Words, Peer, Pid) ->
    ft_peer:call(Peer, Plant),
    IsFound = re:run(command(Pid, ["profile"]), ["\n[12]\\. [^\n]*", Words]) =/= nomatch,
    bench:row(Label ++ " is found", if IsFound -> 1; true -> 0 end, {at_least, 1}).
