%% A figure is true or absent: what the views say where events are missing, or are easily misread.
-module(figures_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-define(MS, 1000000).
-define(MiB, (1 bsl 20)).

all() -> ft:cases(?MODULE).

%% Each function's row by its name, and what else `analyze/1` says.
analyze(Path) ->
    {ok, Rows, Info} = ferrotrace:analyze(Path),
    {maps:from_list([{Name, Row} || #{mfa := {_, Name, _}} = Row <- Rows]), Info}.

output(Arguments) ->
    unicode:characters_to_binary(lists:join("\n", ft_record:text(Arguments))).

assert_has(Pattern, Text) ->
    ?assertMatch({match, _}, re:run(Text, Pattern, [multiline, unicode]), Text).

%% The sum of the integers under a key, in a command's JSON.
json_sum(Key, Arguments) ->
    {match, All} = re:run(output(Arguments ++ ["--json"]), [$", Key, "\": ?(\\d+)"], [global, {capture, [1], list}]),
    lists:sum([list_to_integer(Number) || [Number] <- All]).

%% The times of the first and the last event, and of the first record of each kind.
times(Path) ->
    Add = fun
        ({ferrotrace, Kind, _, Time}, Acc) -> maps:merge(#{Kind => Time}, Acc);
        (Event, Acc) -> Time = element(tuple_size(Event), Event), maps:merge(#{first => Time}, Acc#{last => Time})
    end,
    element(2, {ok, _, _} = ferrotrace:fold(Add, #{}, Path)).

rally(Partner) ->
    Partner ! self(),
    receive Next -> rally(Next) end.

%%% Mutes

t_without_running_events_the_state_is_unknown(Config) ->
    Path = ft:path("run.ftr", Config),
    Sleepers = 100,
    ft_peer:run(["+S", "2", "-kernel", "logger_level", "none"], fun() ->
        Idle = [ft:idle(fun() -> ft_subject:sleep(50) end) || _ <- lists:seq(1, Sleepers)],
        {ok, Trace} = ferrotrace:start("ft_subject:sleep -> return", #{file => Path, events => [running]}),
        Player = spawn(fun() -> rally(spawn_link(fun() -> receive First -> rally(First) end end)) end),
        ft:until(fun() -> lists:member(running, map_get(muted_now, ferrotrace:info(Trace))) end),
        exit(Player, kill),
        ft:go(Idle),
        {ok, _} = ferrotrace:stop(Trace)
    end),
    {#{sleep := Sleep}, _} = analyze(Path),
    #{calls := Sleepers, own_ns := Own, own_run_ns := Run, own_wait_ns := Wait, own_unknown_ns := Unknown} = Sleep,
    ?assert(Own =:= Run + Wait + Unknown andalso Wait + Unknown >= Sleepers * 49 * ?MS andalso Unknown > 0, Sleep),
    #{first := First, last := Last} = times(Path),
    %% Each normal scheduler has a dirty CPU one beside it.
    ?assert(json_sum("run_ns", ["top", "--by", "process", Path]) =< 4 * (Last - First)),
    [assert_has("running +waiting +unknown +total", output(["top", "--by", By, Path]))
        || By <- ["function", "process"]],
    assert_has("^ft_subject:sleep/1;\\[unknown state\\] ", output(["export", "--to", "folded", "-o", "-", Path])),
    assert_has("sleep\\(50\\) -> 50 .* unknown state", output(["print", "--tree", "--only", "*:sleep", Path])).

t_a_muted_functions_time_is_not_its_callers(Config) ->
    Path = ft:path("run.ftr", Config),
    ft_peer:run(["-kernel", "logger_level", "none"], fun() ->
        Worker = ft:idle(fun() -> ft_subject:around(fun() -> ft_subject:loop(0) end) end),
        Options = #{file => Path, call_tree => true, procs => [Worker], detail => minimal},
        {ok, Trace} = ferrotrace:start("ft_subject:around, ft_subject:id", Options),
        Worker ! go,
        ft:until(fun() -> map_get(muted_now, ferrotrace:info(Trace)) =:= [{ft_subject, id, 1}] end),
        Worker ! stop,
        ft:await(Worker),
        {ok, _} = ferrotrace:stop(Trace)
    end),
    {#{around := Around, id := Id}, #{unattributed_ns := Unattributed}} = analyze(Path),
    #{first := First, muted := Muted, last := Last} = times(Path),
    ?assertEqual({Muted - First, Last - Muted, Last - First},
        {map_get(own_ns, Around) + map_get(own_ns, Id), Unattributed, map_get(total_ns, Around)}),
    Shell = ft_record:output(fun(Device) -> ok = ferrotrace:top(Path, #{print => Device}) end),
    ?assertEqual(ft_record:text(["top", Path]), Shell),
    assert_has("s +[\\d.]+ [ -]+\\[unknown\\]\n.* of own time, .*s unknown$", lists:join("\n", Shell)),
    assert_has("^ft_subject:around/1;\\[unknown\\] ", output(["export", "--to", "folded", "-o", "-", Path])),
    assert_has("^fn=\\(\\d+\\) \\[unknown\\]", output(["export", "--to", "callgrind", "-o", "-", Path])).

%%% Time that is no function's

naps() ->
    {ft_subject:sleep(3)}.

nap_and_throw() ->
    {lists:map(fun(_) -> {ft_subject:sleep(3), ft_subject:fail(throw)} end, [1])}.

%% No figure may be more than the calls took by the process's own clock.
t_within_has_no_time_between_its_calls(Config) ->
    Timed = fun(Name) ->
        Start = erlang:monotonic_time(nanosecond),
        try ?MODULE:Name() catch throw:up -> ok end,
        Took = erlang:monotonic_time(nanosecond) - Start,
        timer:sleep(20),
        Took
    end,
    [begin
        Path = ft:path("run.ftr", Config),
        Options = #{file => Path, call_tree => true, events => [running], within => {?MODULE, Name, 0}},
        {ok, Took, _} = ferrotrace:run(fun() -> lists:sum([Timed(Name) || _ <- [1, 2, 3]]) end, Spec, Options),
        {Rows, #{notes := []}} = analyze(Path),
        ?assertMatch(#{sleep := #{calls := 3, total_ns := Naps}} when Naps >= 9 * ?MS, Rows),
        ?assert(lists:sum([Own || #{own_ns := Own} <- maps:values(Rows)]) =< Took, {Spec, Rows}),
        ?assert(json_sum("run_ns", ["top", "--by", "process", Path]) =< Took)
    end || {Name, Spec} <- [
        {naps, "figures_SUITE:naps, ft_subject"},
        {naps, "figures_SUITE:naps -> return, ft_subject"},
        {naps, "ft_subject"},
        {nap_and_throw, "figures_SUITE:nap_and_throw, ft_subject"}
    ]].

t_dirty_io_is_waiting_and_dirty_cpu_is_running(Config) ->
    [Io, Cpu] = [begin
        Path = ft:path("run.ftr", Config),
        Work = fun() -> ft_subject:around(fun() -> erts_debug:Kind(wait, 50) end) end,
        {ok, _, _} = ferrotrace:run(Work, ft_subject, #{file => Path, call_tree => true, events => [running]}),
        {#{around := Row}, #{notes := []}} = analyze(Path),
        Row
    end || Kind <- [dirty_io, dirty_cpu]],
    ?assertMatch(#{wait_ns := Wait} when Wait >= 49 * ?MS, Io),
    ?assertMatch(#{run_ns := Run} when Run >= 49 * ?MS, Cpu).

t_callgrind_since_gives_a_call_that_was_open_its_own_time(Config) ->
    Path = ft:path("run.ftr", Config),
    Work = fun() -> ft_subject:around(fun() -> ft_subject:sleep(60) end) end,
    {ok, _, _} = ferrotrace:run(Work, ft_subject, #{file => Path, call_tree => true}),
    Since = lists:concat(["--since=", json_sum("offset_ns", ["print", "--only", "*:sleep", "--event", "call", Path])
        + 10 * ?MS, "ns"]),
    Graph = output(["export", "--to", "callgrind", "-o", "-", Since, Path]),
    {match, Calls} = re:run(Graph, "^calls=(\\d+) 0\n0 (\\d+)", [global, multiline, {capture, all_but_first, list}]),
    ?assertEqual(["1", "1"], [Count || [Count, _] <- Calls]),
    ?assertEqual(json_sum("total_ns", ["top", Since, Path]), lists:sum([list_to_integer(Ns) || [_, Ns] <- Calls])).

t_profile_says_when_spawned_processes_outlive_the_fun(_) ->
    Profile = fun(Fun, Options) ->
        lists:last(ft_record:output(fun(Device) ->
            {ok, _} = ferrotrace:profile(Fun, Options#{print => Device, spec => ft_subject})
        end))
    end,
    Spawn = fun() -> put(children, [spawn(ft_subject, wait, []) || _ <- [1, 2]]) end,
    Stop = fun() -> [begin Child ! stop, ft:await(Child) end || Child <- get(children)] end,
    [begin
        ?assertMatch("note: 2 spawned processes outlived the fun" ++ _, Profile(Spawn, Options)),
        Stop()
    end || Options <- [#{}, #{events => []}]],
    ?assertMatch("2 calls, 1 function" ++ _, Profile(fun() -> Spawn(), Stop() end, #{})).

%%% Memory

%% A process that keeps what the fun gives, once it is told to.
holder(Name, Fun) ->
    Caller = self(),
    Holder = ft:idle(fun() ->
        put(kept, Fun()),
        garbage_collect(),
        Caller ! {holds, self()},
        ft_subject:wait()
    end),
    register(Name, Holder).

fill(Name) ->
    Name ! go,
    receive {holds, _} -> ok end.

memory(Options, Before, Work, Config) ->
    Path = ft:path("memory.ftr", Config),
    ft_peer:run(fun() ->
        Before(),
        {ok, Trace} = ferrotrace:start([], Options#{file => Path, sample_memory => 60000, budget => infinity}),
        Work(),
        {ok, _} = ferrotrace:stop(Trace)
    end),
    Path.

t_slices_of_binaries_are_never_more_than_the_node_has(Config) ->
    Slices = fun() ->
        garbage_collect(),
        Whole = binary:copy(<<0>>, 8 * ?MiB),
        Queue = self(),
        spawn(fun() -> [Queue ! binary:part(Whole, N * 1000, 1000) || N <- lists:seq(1, 20)] end),
        [receive Slice -> Slice end || _ <- lists:seq(1, 20)]
    end,
    Path = memory(#{events => [gc], procs => [queue]}, fun() -> holder(queue, Slices) end, fun() -> fill(queue) end,
        Config),
    Json = output(["memory", "--json", Path]),
    Last = fun(Start) ->
        {match, [Bytes]} = re:run(Json, ["(?s)", Start, ".*?\"last\": (\\d+)"], [{capture, [1], list}]),
        list_to_integer(Bytes)
    end,
    Held = Last("queue\",.*?\"binaries\""),
    ?assert(Held =< Last("\"name\": \"binary\","), Json),
    %% Before OTP 27 the VM counts a slice that came in a message by its own size, and not by the whole.
    Expected =
        case ft:otp() >= 27 of
            true -> "grew most\n *\\+[78].\\dMiB  process .* queue: .*, at most \\+[78].\\dMiB in binaries";
            false -> "\\+[78].\\dMiB  not explained"
        end,
    assert_has(Expected, output(["memory", Path])).

t_a_blocked_mailbox_and_a_server_that_has_stopped_growing_are_named(Config) ->
    Before = fun() ->
        holder(steady, fun() -> lists:seq(1, 1000000) end),
        fill(steady),
        register(blocked, spawn(ft_subject, wait, [])),
        [holder(list_to_atom([$a + N]), fun() -> lists:seq(1, 5000) end) || N <- lists:seq(1, 12)]
    end,
    Work = fun() ->
        Terms = lists:seq(1, 10000),
        [blocked ! Terms || _ <- lists:seq(1, 100)],
        [fill(list_to_atom([$a + N])) || N <- lists:seq(1, 12)]
    end,
    Report = output(["memory", memory(#{sample_processes => 60000}, Before, Work, Config)]),
    assert_has("grew most\n *\\+1\\d.\\dMiB  process .* blocked: .*, 100 messages in its mailbox$", Report),
    assert_has("holds most\n(.+\n)*.*MiB  process .* steady$", Report).

t_growth_that_nothing_explains_comes_before_those_that_grew_a_little(Config) ->
    Before = fun() ->
        register(blocked, spawn(ft_subject, wait, [])),
        holder(bystander, fun() -> garbage_collect(), lists:seq(1, 5000) end)
    end,
    Work = fun() ->
        ft:go(ft:idle(fun() -> [blocked ! binary:copy(<<0>>, ?MiB) || _ <- lists:seq(1, 55)] end)),
        fill(bystander)
    end,
    [Collected, Sampled] = [output(["memory", memory(Options, Before, Work, Config)])
        || Options <- [#{events => [gc], procs => [bystander]}, #{sample_processes => 60000}]],
    assert_has("grew most\n *\\+5\\d.\\dMiB  not explained .*sample_processes.*\n.* bystander", Collected),
    assert_has("grew most\n *\\+5\\d.\\dMiB  not explained", Sampled),
    assert_has("process .* blocked: 55 messages in its mailbox, whose binaries come on top", Sampled).
