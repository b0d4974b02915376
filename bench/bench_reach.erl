%% `ferrotrace profile` against nodes that are hard to get into, and what the whole command costs a big one.
-module(bench_reach).

-export([run/0, with_node/2, cpu_seconds/1]).

-define(HOT, "ft_sick:hot/1").
-define(CROWD, 100000).

-type config() :: [{atom(), term()}].

-spec run() -> ok.
run() ->
    io:format("~nReaching a node: seconds in all for a profile of 3 s, and whether its first finding is right~n"),
    Config = ft_cluster:start([{priv_dir, filename:dirname(bench:scratch("x"))}]),
    Flags = [{arguments, ["+P", "2000000" | bench:no_busy_waiting()]} | Config],
    try
        lists:foreach(fun(Case) -> with_node(Flags, fun(Peer, Pid) -> answer(Case, Peer, Pid) end) end, cases()),
        with_node(Flags, fun cost/2),
        with_node(Flags, fun longest_wait/2),
        with_node(Flags, fun(Peer, Pid) -> atoms("that loads OTP's modules as it needs them", [], Peer, Pid) end),
        with_node(Flags, fun(Peer, Pid) -> atoms("that has them, as a release does", [kernel, stdlib], Peer, Pid) end)
    after
        ft_cluster:stop(Config)
    end.

-spec cases() -> [{Label :: string(), Plant :: fun(() -> term()), Finding :: string(), Seconds :: pos_integer()}].
cases() ->
    Crowded = fun() -> ft_illness:idle(1000000), ft_illness:growing_mailbox() end,
    Stuck = fun(Server) -> fun() -> ft_illness:hot(), ft_illness:suspend(Server) end end,
    [
        {"2,000 busy processes", fun() -> ft_illness:busy(2000) end, ?HOT, 9},
        {"a spinner of high priority", fun ft_illness:high_priority_spinner/0, ?HOT, 9},
        {"a million idle processes and a growing mailbox", Crowded, "mailbox of .*ft_sick:blocked", 9},
        {"a heap of 2 GB", fun() -> ft_illness:big_heap(2 bsl 30), ft_illness:hot() end, ?HOT, 9}
    ] ++ [
        {lists:concat([Server, " suspended"]), Stuck(Server), ?HOT, 9}
     || Server <- [logger, code_server, application_controller, file_server_2]
    ] ++ [{"20,000 busy processes", fun() -> ft_illness:busy(20000) end, ?HOT, 30}].

%% The node has had a connection before, and so has OTP's code for those.
-spec with_node(config(), fun((Peer :: pid(), OsPid :: string()) -> term())) -> term().
with_node(Config, Fun) ->
    Peer = ft_cluster:node(a, bare, Config),
    Pid = ft_peer:call(Peer, fun() -> _ = ft_sick:hot(1), os:getpid() end),
    {0, _} = ft_record:cli(["status", "--os-pid", Pid]),
    try Fun(Peer, Pid) after ft_cluster:signal("KILL", Pid), ft_cluster:await_gone(a, Config) end.

-spec profile(string()) -> {Status :: integer(), binary()}.
profile(Pid) ->
    ft_record:cli(["profile", "--os-pid", Pid, "--max-time", "3s"]).

-spec answer({string(), fun(() -> term()), string(), pos_integer()}, pid(), string()) -> ok.
answer({Label, Plant, Finding, Most}, Peer, Pid) ->
    %% The node may be too busy to say that the fault is there, so the process that plants it does.
    Path = bench:scratch("planted"),
    _ = file:delete(Path),
    peer:cast(Peer, erlang, apply, [fun() -> plant(Plant, Path) end, []]),
    true = ft:until(fun() -> filelib:is_file(Path) end),
    {Microseconds, {_, Text}} = timer:tc(fun() -> profile(Pid) end),
    case re:run(Text, ["\n1\\. .*", Finding]) of
        {match, _} -> bench:row(Label, Microseconds / 1.0e6, {at_most, Most});
        nomatch -> io:format("  ~s: WRONG, after ~.1f s~n~ts", [Label, Microseconds / 1.0e6, Text])
    end.

-spec plant(fun(() -> term()), file:filename()) -> term().
plant(Plant, Path) ->
    process_flag(priority, max),
    _ = Plant(),
    prim_file:write_file(Path, <<>>).

-spec cost(pid(), string()) -> ok.
cost(Peer, Pid) ->
    ft_peer:call(Peer, fun() -> ft_illness:idle(?CROWD) end),
    Before = cpu_seconds(Pid),
    {0, _} = profile(Pid),
    bench:row("seconds of a node's CPU for the first profile, with 100,000 processes", cpu_seconds(Pid) - Before,
        {at_most, 1.5}).

%% Of all its threads, also those that have ended. Linux counts them in hundredths of a second.
-spec cpu_seconds(string()) -> float().
cpu_seconds(Pid) ->
    {ok, Status} = file:read_file("/proc/" ++ Pid ++ "/stat"),
    [User, System] = lists:sublist(string:lexemes(Status, " "), 14, 2),
    (binary_to_integer(User) + binary_to_integer(System)) / 100.

%% The control is the same stretch with no command, as this machine has stalls of its own.
-spec longest_wait(pid(), string()) -> ok.
longest_wait(Peer, Pid) ->
    ft_peer:call(Peer, fun() ->
        ft_illness:idle(?CROWD),
        persistent_term:put(?MODULE, atomics:new(1, [])),
        [spawn_opt(fun tick/0, [{scheduler, Id}]) || Id <- lists:seq(1, erlang:system_info(schedulers_online))]
    end),
    Take = fun() -> ft_peer:call(Peer, fun() -> atomics:exchange(persistent_term:get(?MODULE), 1, 0) / 1000 end) end,
    _ = Take(),
    timer:sleep(4000),
    Control = Take(),
    {0, _} = profile(Pid),
    bench:row("ms of the longest wait of a process there", Take(), {at_most, 20}),
    bench:row("the same with no command", Control).

-spec tick() -> no_return().
tick() ->
    {Longest, Start} = {persistent_term:get(?MODULE), erlang:monotonic_time(microsecond)},
    receive after 1 -> ok end,
    Late = erlang:monotonic_time(microsecond) - Start - 1000,
    _ = Late > atomics:get(Longest, 1) andalso atomics:put(Longest, 1, Late),
    tick().

-spec atoms(string(), Loaded :: [atom()], pid(), string()) -> ok.
atoms(Kind, Applications, Peer, Pid) ->
    Load = fun(Name) -> code:ensure_modules_loaded(element(2, application:get_key(Name, modules))) end,
    ft_peer:call(Peer, fun() -> lists:foreach(Load, Applications) end),
    Count = fun() -> peer:call(Peer, erlang, system_info, [atom_count]) end,
    Added = fun() -> Before = Count(), {0, _} = profile(Pid), Count() - Before end,
    bench:row("atoms added to a node " ++ Kind, Added(), {at_most, 800}),
    bench:row("the same for a second profile", Added(), {at_most, 0}).
