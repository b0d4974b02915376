%% What scripts/test-real runs: the commands with --load, against a busy broker with planted faults.
-module(ft_rabbit_trial).
-include_lib("stdlib/include/assert.hrl").

-export([main/1]).

-define(QUEUE, "rabbit_amqqueue_process:handle_cast/2").
-define(ENTRY, "rabbit_reader:process_frame/3").
-define(ROUNDS, 5).
-define(WINDOW_MS, 4000).
%% A trace that records terms first reads the definitions of the broker's records, a slice at a time.
-define(SETTLE_MS, 60000).

main([What]) ->
    logger:set_primary_config(level, error),
    Programs = ft_rabbit:start(),
    Status =
        try
            Sent = counters:new(1, []),
            ft_rabbit:load(Sent),
            case What of
                "answers" -> answers();
                "costs" -> costs(Sent);
                "hour" -> ft_rabbit_hour:run(Sent)
            end,
            0
        catch
            Class:Reason:Stack -> io:format("~tp~n", [{Class, Reason, Stack}]), 1
        end,
    logger:set_primary_config(level, none),
    process_flag(trap_exit, true),
    ft_rabbit:stop(Programs),
    halt(Status).

cli(Arguments) ->
    {0, Text} = ft_record:cli(Arguments, ft_rabbit:env()),
    Text.

on_broker([Command | Arguments]) ->
    cli([Command, "--node", atom_to_list(ft_rabbit:name()) | Arguments]).

check(Label, Pattern, Text) ->
    ?assertMatch({match, _}, re:run(Text, Pattern, [unicode, dotall]), Text),
    io:format("ok: ~s~n", [Label]).

answers() ->
    check("a healthy broker has no finding", "Nothing stands out",
        on_broker(["profile", "--load", "--max-time", "4s"])),
    check("stats counts and times the queue's work", "p99.*" ?QUEUE,
        on_broker(["stats", "--load", "--max-time", "1s", ?QUEUE " -> duration"])),
    check("follow goes from the reader through the channel to the queue", "cast rabbit_channel.*cast rabbit_amqqueue",
        on_broker(["follow", "--load", "-n", "30", "--follow-rate", "50", ?ENTRY])),
    stuck_queue(),
    killed_queue(),
    assert_clean().

%% Flow control stops the publisher, so the mailbox neither grows nor is very long.
stuck_queue() ->
    Queue = ft_rabbit:queue(),
    ok = ft_rabbit:call(sys, suspend, [Queue]),
    Text = on_broker(["profile", "--load", "--max-time", "3s"]),
    ok = ft_rabbit:call(sys, resume, [Queue]),
    Finding = "\n1. The mailbox of <[^\n]* rabbit_amqqueue_process[^\n]*\n +It is stuck, and is held by sys:suspend",
    check("a queue that is stuck is the first finding", Finding, Text).

killed_queue() ->
    on_broker(["start", "--load", "--name", "night", "--events", "procs", "--snapshot-on", "abnormal_exit", ?QUEUE]),
    Status = fun(Pattern) -> ft:until(fun() -> re:run(on_broker(["status"]), Pattern) =/= nomatch end) end,
    Status("\n +1 +\\d{4,} "),
    ft_rabbit:call(erlang, exit, [ft_rabbit:queue(), kill]),
    Status("1 snapshot"),
    on_broker(["stop", "-o", "fetched"]),
    [Snapshot, _Ring] = filelib:wildcard("fetched/*.ftr"),
    check("a recorder has the moments before a crash, with field names", "#delivery{mandatory = .* exit killed",
        cli(["print", "--around-trigger=200", Snapshot])),
    check("its report names the crash", "^1. <[^\n]* exited with killed", cli(["report", Snapshot, "-o", "page.html"])).

assert_clean() ->
    on_broker(["unload"]),
    IsOurs = fun(Name) -> string:find(Name, "ferrotrace") =/= nomatch end,
    Pid = ft_rabbit:call(os, getpid, []),
    Threads = [element(2, file:read_file(Path)) || Path <- filelib:wildcard("/proc/" ++ Pid ++ "/task/*/comm")],
    Atoms = ft_rabbit:call(erlang, loaded, []) ++ ft_rabbit:call(erlang, registered, []),
    Names = Threads ++ lists:map(fun atom_to_list/1, Atoms) ++ filelib:wildcard("tmp/*"),
    ?assertEqual([], lists:filter(IsOurs, Names)),
    ?assertEqual([legacy], [Name || {Name, _} <- ft_rabbit:call(trace, session_info, [all])]),
    ?assertEqual({false, 0},
        {ft_rabbit:call(seq_trace, get_system_tracer, []), ft_rabbit:call(erlang, system_info, [trace_control_word])}),
    io:format("ok: the broker is left with no module, process, thread, file or trace setting~n").

%%% Costs

%% Each is a recorder with the options of that command, so that loading and fetching are outside the window.
costs(Sent) ->
    Follow = ["--follow-entry", ?ENTRY],
    Variants = [
        {"nothing, as a control", none, 0},
        {"profile", ["--sample-cpu", "--sample-processes", "1s", "--sample-memory", "1s", "--events", "log"], 0},
        {"stats", ["--detail", "stats", ?QUEUE " -> duration"], 0},
        {"follow, at first", Follow, 0},
        {"follow, after a minute", Follow, ?SETTLE_MS},
        {"a recorder of the queue, at first", [?QUEUE], 0},
        {"the same, after a minute", [?QUEUE], ?SETTLE_MS}
    ],
    Measure = fun({_, Flags, Wait}) ->
        With = cost_with(Flags, Wait, Sent),
        {cost(Sent), With}
    end,
    Rounds = [lists:map(Measure, Variants) || _ <- lists:seq(1, ?ROUNDS)],
    io:format("The broker's CPU time for each message: without, in microseconds; with, over without; its range~n"),
    [print_cost(Name, [lists:nth(Number, Round) || Round <- Rounds])
        || {Number, {Name, _, _}} <- lists:enumerate(Variants)].

print_cost(Name, Pairs) ->
    Median = fun(Values) -> lists:nth((?ROUNDS + 1) div 2, lists:sort(Values)) end,
    Ratios = [With / Without || {Without, With} <- Pairs],
    io:format("  ~-34s ~6.1f ~6.2f  ~.2f to ~.2f~n",
        [Name, Median([Without || {Without, _} <- Pairs]), Median(Ratios), lists:min(Ratios), lists:max(Ratios)]).

cost_with(none, _, Sent) ->
    cost(Sent);
cost_with(Flags, Wait, Sent) ->
    on_broker(["start", "--load", "--name", "cost" | Flags]),
    timer:sleep(Wait),
    Cost = cost(Sent),
    on_broker(["stop", "-o", "fetched"]),
    Cost.

cost(Sent) ->
    Pattern = "/proc/" ++ ft_rabbit:call(os, getpid, []) ++ "/task/*/schedstat",
    Read = fun() ->
        Times = [element(1, string:to_integer(Text)) || Path <- filelib:wildcard(Pattern),
            {ok, Text} <- [file:read_file(Path)]],
        {lists:sum(Times), counters:get(Sent, 1)}
    end,
    {CpuBefore, SentBefore} = Read(),
    timer:sleep(?WINDOW_MS),
    {Cpu, SentAfter} = Read(),
    (Cpu - CpuBefore) / 1000 / (SentAfter - SentBefore).
