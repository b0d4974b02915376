%% Figures and words that are not to be made up by measuring, or by what was not measured.
-module(truth_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-import(leaks_SUITE, [assert_has/2]).

all() -> ft:cases(?MODULE).

%% A file of what `profile` records on a node, after the fun has run there.
profiled(Milliseconds, Prepare, Config) ->
    Path = ft:path("profile.ftr", Config),
    ft_peer:run(fun() ->
        Prepare(),
        {ok, _} = ferrotrace:profile(Milliseconds, #{file => Path, print => false})
    end),
    Path.

report(Path) ->
    lists:join("\n", ft_record:text(["report", Path])).

crowd(Count) ->
    lists:foreach(fun(_) -> spawn(ft_sick, blocked, []) end, lists:seq(1, Count)).

t_our_own_heaps_are_no_finding(Config) ->
    Path = profiled(5000, fun() -> crowd(23000) end, Config),
    Bytes = [Processes || #{processes := Processes} <- ft_record:records(memory, Path)],
    ?assert(lists:max(Bytes) - lists:min(Bytes) < 3000000, Bytes),
    assert_has(["Nothing stands out"], report(Path)).

%% The node itself has a process to run now and then.
t_our_own_processes_are_not_in_the_run_queue(Config) ->
    Path = profiled(3000, fun() -> ok end, Config),
    Lengths = [Length || #{run_queues := #{normal := Length}} <- ft_record:records(processes, Path)],
    ?assert(lists:sum(Lengths) < length(Lengths) / 2, Lengths).

t_the_closing_sample_does_not_say_how_busy_so_short_a_time_was(_) ->
    {ok, Trace} = ferrotrace:start([], #{sample_processes => 600000}),
    {ok, _} = ferrotrace:stop(Trace),
    ?assertEqual([false, false], [is_map_key(busy, Sample) || Sample <- ft_record:records(processes, Trace)]).

t_a_flooded_process_that_is_stuck_in_a_receive_waits(Config) ->
    Flood = fun() ->
        register(stuck, spawn(ft_sick, blocked, [])),
        spawn(ft_work, loop, [fun() -> stuck ! line, ft_sick:hot(500) end])
    end,
    Path = profiled(2000, Flood, Config),
    assert_has(["stuck, waits in ft_sick:blocked/0"], ft_record:text(["processes", Path])),
    ?assertEqual(nomatch, string:find(report(Path), "runs in ft_sick:blocked/0")).

t_a_module_that_was_compiled_again_lends_no_fields_to_the_loaded_one(Config) ->
    Path = ft:path("run.ftr", Config),
    Compile = fun(Fields) ->
        Source = ["-record(account, {", Fields, "}). new(Id) -> #account{id = Id, balance = 0}. f(A) -> A."],
        ft:compile(filename:dirname(Path), ft_bank, Source, [debug_info])
    end,
    ft_peer:run(fun() ->
        Compile("id, balance"),
        true = code:add_patha(filename:dirname(Path)),
        Account = ft_bank:new(7),
        Compile("balance, id"),
        {ok, _, _} = ferrotrace:run(fun() -> ft_bank:f(Account) end, "ft_bank:f", #{file => Path}),
        {error, Reason} = ferrotrace:start("ft_bank:f(#account{id = 7})"),
        assert_has(["compiled again since it was loaded"], ferrotrace:format_error(Reason))
    end),
    assert_has(["ft_bank:f({account,7,0})"], leaks_SUITE:printed(Path)).

%% Calls are counted for a small part of the time, and the test counts all of them.
t_statistics_go_on_under_a_mute_and_give_the_rate_of_the_counted_time(Config) ->
    Path = ft:path("stats.ftr", Config),
    ft_peer:run(["-kernel", "logger_level", "error"], fun() ->
        spawn_link(ft_subject, repeat, [-1, x]),
        Options = #{file => Path, detail => stats, budget => 1, max_time => 3000},
        {ok, Trace} = ferrotrace:start("ft_subject:id", Options),
        ?assertMatch(#{reason := max_time, muted := [{ft_subject, id, 1}]}, ft_record:ended(Trace))
    end),
    {0, Json} = ft_record:cli(["stats", "--json", Path]),
    Number = fun(Key) ->
        {match, [Digits]} = re:run(Json, ["\"", Key, "\": ?(\\d+)"], [{capture, [1], list}]),
        list_to_integer(Digits)
    end,
    ?assert(Number("counted_ns") < 2000000000, Json),
    ?assertEqual(1.0, round(100 * Number("rate") / (Number("calls") * 1.0e9 / Number("counted_ns"))) / 100),
    assert_has(["muted"], ft_record:text(["stats", Path])).

t_a_stalled_file_loses_no_record_of_a_mute(Config) ->
    [Pipe, Copy] = [ft:path(Name, Config) || Name <- ["pipe", "copy.ftr"]],
    "" = os:cmd("mkfifo " ++ Pipe),
    ft_peer:run(["-kernel", "logger_level", "error"], fun() ->
        {ok, Unread} = file:open(Pipe, [read, write, raw]),
        Options = #{file => Pipe, overwrite => true, ring => 1 bsl 20, buffer => 1 bsl 20, budget => infinity},
        {ok, Trace} = ferrotrace:start("ft_subject:id, ft_subject:pair", Options),
        [ft_subject:id(rand:bytes(1000)) || _ <- lists:seq(1, 10000)],
        ok = ferrotrace:update(Trace, #{budget => 1}),
        Flood = spawn(ft_subject, repeat, [-1, x]),
        ft_spike:await_muted(Trace),
        exit(Flood, kill),
        Reader = open_port({spawn, "cat " ++ Pipe ++ " > " ++ Copy}, [exit_status]),
        ft:until(fun() -> filelib:file_size(Copy) > 0 end),
        {ok, _} = ferrotrace:stop(Trace),
        file:close(Unread),
        receive {Reader, {exit_status, 0}} -> ok end,
        ?assert(ft_record:gaps(Copy) > 0),
        ?assertMatch([#{functions := [{ft_subject, id, 1}]} | _], ft_record:records(muted, Copy))
    end).

t_a_report_on_an_empty_file_is_an_error(Config) ->
    Path = ft:path("empty.ftr", Config),
    ok = file:write_file(Path, <<>>),
    {Status, Text} = ft_record:cli(["report", Path]),
    ?assertEqual({1, nomatch}, {Status, string:find(Text, "Nothing stands out")}),
    ?assertEqual({error, empty_trace}, ferrotrace:report(Path, #{print => false})).

t_a_report_says_how_many_processes_were_not_looked_at(Config) ->
    Text = report(profiled(1000, fun() -> crowd(200000) end, Config)),
    ?assertMatch({match, _}, re:run(Text, "of (the )?200,?0\\d\\d processes", [unicode]), Text).
