%% Following requests through their processes.
-module(follow_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({stacks, [t_cpu_samples_are_in_the_tree]}).

-import(ft_cluster, [name/1, node/3]).
-import(ft_peer, [call/2]).

-define(MS, 1000000).

all() -> ft:cases(?MODULE).

init_per_testcase(_, Config) ->
    [{servers, ft_service:start()} | ft_cluster:start(Config)].

end_per_testcase(_, Config) ->
    ferrotrace:stop_all(),
    [begin exit(Server, kill), ft:await(Server) end || Server <- proplists:get_value(servers, Config)],
    ft_cluster:stop(Config).

%% Follows the requests that Work makes.
followed(Spec, Options, Work, Config) ->
    Path = ft:path("requests.ftr", Config),
    Defaults = #{file => Path, follow => "ft_service:request(Id, _) -> show(Id)", follow_rate => infinity},
    {ok, Trace} = ferrotrace:start(Spec, maps:merge(Defaults#{budget => infinity}, Options)),
    Work(),
    [sys:get_state(Server) || Server <- [pricer, audit]],
    {ok, _} = ferrotrace:stop(Trace),
    Path.

%% Makes a request in a process of its own.
request(Id, Steps) ->
    {_, Monitor} = spawn_monitor(fun() -> ft_service:request(Id, Steps) end),
    receive {'DOWN', Monitor, _, _, _} -> ok end.

requests(Source) ->
    element(2, {ok, _, _} = ferrotrace:requests(Source)).

%% Each hop's kind and content.
hops(#{hops := Hops}) ->
    Content = fun
        (call, {_, _, Request}) -> Request;
        (Kind, {_, Content}) when Kind =:= reply; Kind =:= cast -> Content;
        (send, Message) -> Message
    end,
    [{Kind, Content(Kind, Message)} || #{kind := Kind, message := Message} <- Hops].

%% The lines of `print --tree`, which the shell has to agree with.
tree(Path) ->
    Lines = ft_record:text(["print", "--tree", Path]),
    Shell = ft_record:output(fun(Device) -> ok = ferrotrace:print(Path, #{tree => true, print => Device}) end),
    ?assertEqual(Lines, Shell),
    unicode:characters_to_binary(lists:join("\n", Lines)).

%% Without the rows of a process's own time, which depend on when the node has looked. Every fork is drawn alike.
steps(Path) ->
    Replace = fun({From, To}, Text) -> re:replace(Text, From, To, [global, unicode, {return, binary}]) end,
    Own = "\n.*([├└] (own time|running|sleeping|waiting)|    from ).*",
    lists:foldl(Replace, tree(Path), [{Own, ""}, {"└", "├"}, {"│", " "}]).

assert_has(Pattern, Text) ->
    ?assertMatch({match, _}, re:run(Text, Pattern, [multiline, unicode]), Text).

%%% Which hops are a request's

t_among_many_requests_the_chosen_one_has_just_its_own_hops(Config) ->
    Load = [ft_service:load(500, [{call, pricer}, {cast, audit}]) || _ <- lists:seq(1, 4)],
    Stray = fun() -> Caller = self(), erlang:send_after(1, Caller, unrelated), ft_service:take(unrelated) end,
    Steps = [{call, pricer}, {sleep, 20}, Stray, {workers, 2, [{call, pricer}]}, {cast, audit}, {sleep, 20}],
    Options = #{follow => "ft_service:request(chosen, _)"},
    Path = followed([], Options, fun() -> request(chosen, Steps), timer:sleep(50) end, Config),
    [exit(Pid, kill) || Pid <- Load],
    [#{processes := [_ | Others], entry := {ft_service, request, 2}} = Request] = requests(Path),
    Workers = Others -- proplists:get_value(servers, Config),
    Priced = [{call, {price, chosen}}, {reply, {priced, chosen}}],
    Expected = Priced ++ Priced ++ Priced ++ [{cast, {log, chosen}} | [{send, {worked, chosen, W}} || W <- Workers]],
    ?assertEqual({4, lists:sort(Expected)}, {length(Others), lists:sort(hops(Request))}),
    ?assertNot(is_map_key(cut, Request)).

t_a_process_that_has_taken_another_processs_message_is_still_followed(Config) ->
    Sender = spawn(fun() -> ft:until(fun() -> whereis(entry) =/= undefined end), entry ! unrelated end),
    Steps = [fun() -> register(entry, self()) end, {take, unrelated}, {call, pricer}],
    [Request] = requests(followed([], #{}, fun() -> request(1, Steps), ft:await(Sender) end, Config)),
    ?assertEqual([{call, {price, 1}}, {reply, {priced, 1}}], hops(Request)).

%% The VM multiplies a token's serial number at each spawn, until it wraps around.
t_every_one_of_many_workers_in_a_row_is_followed(Config) ->
    Steps = lists:duplicate(100, {workers, 2, [{call, pricer}]}),
    [#{hops := Hops, processes := Processes}] = requests(followed([], #{}, fun() -> request(1, Steps) end, Config)),
    ?assertEqual({202, 600}, {length(Processes), length([Ns || #{queued_ns := Ns} <- Hops, is_integer(Ns)])}).

t_the_requests_of_one_connection_are_told_apart(Config) ->
    Connection = fun() ->
        [begin ft_service:request(Id, [{call, pricer}]), gen_server:call(pricer, {price, between}) end
            || Id <- [1, skipped, 2]]
    end,
    Options = #{follow => "ft_service:request(Id, _) when is_integer(Id) -> show(Id)"},
    Requests = requests(followed([], Options, fun() -> ft:await(spawn(Connection)) end, Config)),
    ?assertEqual([{[Id], [{call, {price, Id}}, {reply, {priced, Id}}]} || Id <- [1, 2]],
        [{Shown, hops(Request)} || #{shown := Shown} = Request <- Requests]).

%% The server is held until both messages are in its mailbox, so that all of the work is in the way.
t_a_wait_behind_a_busy_server_is_that_hops_queueing(Config) ->
    Work = fun() ->
        Server = whereis(pricer),
        erlang:suspend_process(Server),
        gen_server:cast(Server, {run, other, [{sleep, 80}]}),
        Client = spawn(fun() -> ft_service:request(1, [{call, audit}, {call, pricer}]) end),
        ft:until(fun() -> process_info(Server, message_queue_len) =:= {message_queue_len, 2} end),
        erlang:resume_process(Server),
        ft:await(Client)
    end,
    Path = followed([], #{}, Work, Config),
    [#{duration_ns := Duration, hops := [_, _, #{queued_ns := Queued}, _] = Hops}] = requests(Path),
    ?assert(Queued >= 80 * ?MS, Queued),
    ?assert(lists:sum([Ns || #{queued_ns := Ns} <- Hops]) =< Duration, Hops),
    assert_has("ms\\*└ call pricer {price,1} -> {priced,1} +queued [\\d.]+m?s$", tree(Path)).

t_a_request_crosses_to_a_node_that_lacks_its_entry_function(Config) ->
    Folder = ft:path("traces", Config),
    [Front, Back] = [node(Name, Kind, Config) || {Name, Kind} <- [{front, with}, {back, {later, 2}}]],
    Far = {pricer, name(back)},
    call(Back, fun ft_service:start/0),
    Files = call(Front, fun() ->
        {ok, entry, Code} = compile:forms(ft_service:entry_forms()),
        {module, _} = code:load_binary(entry, "", Code),
        ft_service:request(warm, [{call, Far}]),
        [ft_service:load(1000, [{call, Far}]) || _ <- [1, 2]],
        Options = #{follow => "entry:call/1", load => true, owner => self(), budget => infinity},
        {ok, Cluster} = ferrotrace_cluster:start([node(), name(back)], [], Options),
        ft:await(spawn(fun() -> entry:call([{call, Far, [{call, audit}]}, {call, Far}]) end)),
        {ok, Results} = ferrotrace_cluster:stop(Cluster, Folder),
        [File || {ok, #{files := [File]}} <- maps:values(Results)]
    end),
    [#{processes := Processes} = Request] = requests(Files),
    ?assertEqual([name(front), name(back), name(back)], lists:map(fun erlang:node/1, Processes)),
    {Price, Priced} = {{call, {price, chosen}}, {reply, {priced, chosen}}},
    ?assertEqual([{call, {run, chosen, [{call, audit}]}}, Price, Priced, Priced, Price, Priced], hops(Request)),
    ft_cluster:await_idle(Back).

%%% Trees

t_a_tree_folds_repeats_and_marks_the_path_that_set_the_duration(Config) ->
    Steps = [{lines, 150}, {workers, 3, [{call, pricer, [{sleep, 40}]}]}, {cast, audit, [{take, go}, {lines, 1}]}],
    Path = followed("ft_service:line", #{}, fun() -> request(1, Steps), audit ! go, ft_service:line(0) end, Config),
    assert_has(
        "\\A.*s ft_service:request/2 \\(1\\).*\n"
        ".*├ 150 × ft_service:line/1 .*\n"
        ".*s\\*├ 3 × spawn .*\n"
        ".*s\\*  ├ 3 × call pricer .*queued up to .*\n"
        " +├ cast audit .*\\z",
        steps(Path)).

t_work_that_outlasts_the_reply_is_shown_as_such(Config) ->
    Steps = [{cast, audit, [{sleep, 200}, {call, pricer}]}],
    Tree = steps(followed([], #{}, fun() -> request(1, Steps) end, Config)),
    assert_has("├ cast audit .*outlasts the reply by .*\n.*├ call pricer .*after the reply", Tree).

t_cpu_samples_are_in_the_tree(Config) ->
    Steps = [fun() -> ft_work:spin(300000000) end],
    Path = followed([], #{sample_cpu => 1000}, fun() -> request(1, Steps) end, Config),
    assert_has("\\d+ × cpu sample in ft_work:", tree(Path)).

t_telemetry_and_warnings_are_in_the_tree_without_their_secrets(Config) ->
    ft_service:load_telemetry(),
    Conn = #{method => <<"GET">>, request_path => <<"/quote/5">>, status => 200, body => <<"unwanted">>},
    Query = fun() ->
        telemetry:execute([shop, repo, query], #{total_time => 1000},
            #{query => <<"SELECT 1">>, params => [<<"unwanted">>]})
    end,
    Steps = [
        Query, Query,
        fun() -> telemetry:execute([shop, sale], #{}, #{tenant => #{id => 7, api_key => <<"unwanted">>}}) end,
        fun() -> logger:warning("low on ~p", [#{stock => 3, password => <<"unwanted">>}], #{domain => [unprinted]}) end,
        fun() -> logger:notice("unwanted", #{domain => [unprinted]}) end,
        fun() -> telemetry:execute([phoenix, endpoint, stop], #{duration => 5}, #{conn => Conn}) end
    ],
    Options = #{events => [telemetry, log], telemetry_keys => [tenant]},
    Path = followed([], Options, fun() -> Query(), request(1, Steps), Query() end, Config),
    assert_has(
        "\\A.*s GET /quote/5 -> 200 .*\n.*├ 2 × query SELECT 1.*\n"
        ".*├ shop.sale .*id => 7.*\n.*├ warning: low on .*<redacted>.*\\z",
        steps(Path)),
    ?assertEqual(nomatch, string:find(ft_record:text(["print", "--width", "0", Path]), "unwanted")).

t_every_export_takes_a_followed_request(Config) ->
    Path = followed("ft_service:line", #{}, fun() -> request(1, [{call, pricer, [{lines, 1}]}]) end, Config),
    [begin
        {0, Output} = ft_record:cli(["export", "--to", Format, "-o", "-", Path]),
        ?assertNotEqual(nomatch, binary:match(Output, Text), Format)
    end || {Format, Text} <- [{"perfetto", <<"call pricer">>}, {"dbg", <<"seq_trace">>}, {"mermaid", <<"run">>}]].

%%% Limits

t_no_more_requests_begin_than_the_rate_allows(Config) ->
    Start = erlang:monotonic_time(millisecond),
    Path = followed([], #{follow_rate => 3}, fun() -> [request(Id, []) || Id <- lists:seq(1, 500)] end, Config),
    Seconds = 1 + (erlang:monotonic_time(millisecond) - Start) div 1000,
    ?assertMatch(Count when Count >= 3 andalso Count =< 3 * Seconds, length(requests(Path))).

t_a_request_is_bounded_in_hops_and_in_events(Config) ->
    Work = fun() -> request(1, lists:duplicate(3000, {call, pricer})), request(2, [{lines, 30000}]) end,
    Path = followed("ft_service:line", #{}, Work, Config),
    ?assertMatch([#{cut := hops, hops := Hops}, #{cut := events}] when length(Hops) =:= 5000, requests(Path)),
    ?assertEqual(20000, length([Call || {trace_ts, _, call, {_, line, _}, _} = Call <- ft_record:events(Path)])).

t_follow_prints_so_many_requests_and_leaves_nothing_behind(_) ->
    Connection = ft_service:load(200, [{call, pricer}]),
    Lines = ft_record:output(fun(Device) ->
        {ok, Trace} = ferrotrace:follow("ft_service:request/2", 2, #{print => Device, budget => infinity}),
        ?assertMatch(#{reason := max_events}, ft_record:ended(Trace)),
        {ok, _} = ferrotrace:stop(Trace)
    end),
    ft_record:assert_clean(),
    exit(Connection, kill),
    ?assertEqual(2, length([Line || Line <- Lines, string:find(Line, "└ call pricer") =/= nomatch]), Lines).

t_another_tools_tracer_or_control_word_is_refused_and_kept(_) ->
    Follow = fun() -> ferrotrace:start([], #{follow => "ft_service:request/2"}) end,
    false = seq_trace:set_system_tracer(self()),
    ?assertEqual({error, {already_traced, {seq_trace, self()}}}, Follow()),
    ?assertEqual(self(), seq_trace:set_system_tracer(false)),
    erlang:system_flag(trace_control_word, 7),
    ?assertEqual({error, {already_traced, {trace_control_word, 7}}}, Follow()),
    ?assertEqual(7, erlang:system_flag(trace_control_word, 0)),
    ft_record:assert_clean().

t_a_killed_trace_leaves_nothing_behind(_) ->
    {ok, Trace} = ferrotrace:start([], #{follow => "ft_service:request/2"}),
    Waiting = spawn(fun() -> ft_service:request(1, [{take, never}]) end),
    ft:until(fun() -> process_info(Waiting, status) =:= {status, waiting} end),
    [exit(Pid, kill) || {Pid, Running} <- maps:to_list(element(2, sys:get_state(ferrotrace_server))),
        element(2, Running) =:= Trace],
    ?assertMatch(#{reason := crashed}, ft_record:ended(Trace)),
    ft_record:assert_clean(),
    exit(Waiting, kill).

%% Unloading the library at that moment does the same. Here a module that the start needs is emptied.
t_a_crash_halfway_through_the_start_leaves_nothing_behind(_) ->
    ft_peer:run(["-kernel", "logger_level", "none"], fun() ->
        {ok, Module, Empty} = compile:forms([{attribute, 1, module, ferrotrace_quota}]),
        {module, _} = code:load_binary(Module, "", Empty),
        {ok, Trace} = ferrotrace:start([], #{follow => "ft_service:request/2"}),
        ?assertMatch(#{reason := crashed}, ft_record:ended(Trace)),
        ft_record:assert_clean()
    end).

t_following_goes_on_after_an_update_and_a_reload(Config) ->
    Work = fun() ->
        ok = ferrotrace:update(named, #{spec => "ft_service:line"}),
        request(1, [{lines, 1}]),
        true = code:soft_purge(ft_service),
        {module, _} = code:load_file(ft_service),
        ft:until(fun() -> request(2, [{lines, 1}]), length(requests(named)) > 1 end)
    end,
    ?assertMatch([#{shown := [1]}, #{shown := [2]} | _],
        requests(followed([], #{name => named, ring => 1 bsl 20}, Work, Config))).

%%% The command

t_the_command_shows_the_slow_request_of_a_bare_node(Config) ->
    Peer = node(a, bare, Config),
    call(Peer, fun() ->
        ft_service:start(),
        ft_service:load(5, [{call, audit}]),
        ft_service:load(1, [{call, pricer, [{sleep, 600}]}])
    end),
    Arguments = ["follow", "--node", "a@127.0.0.1", "--load", "ft_service:request/2", "-n", "1",
        "--slower-than", "500ms"],
    {0, Text} = command_SUITE:cli(Arguments, Config),
    ?assertMatch({match, [_]}, re:run(Text, "ft_service:request\\(.*\n.*\\*└ call ", [global, unicode]), Text),
    {0, Json} = command_SUITE:cli(Arguments ++ ["--json"], Config),
    [assert_has([$", Key, "\":"], Json) || Key <- string:lexemes("requests entry shown time duration_ns cut processes "
        "hops kind from to message offset_ns queued_ns tree text count critical outlasts_reply children", " ")],
    ft_cluster:await_idle(Peer).

%% The VM aborts if it is told there to remove its seq_trace tracer, or if that is removed meanwhile.
t_a_trace_can_end_while_a_dirty_scheduler_sends(_) ->
    ft_peer:run(fun() ->
        Sink = spawn(ft_work, loop, [fun() -> receive _ -> ok end end]),
        {ok, Trace} = ferrotrace:start([], #{follow => "ft_dirty:flood", max_events => 50}),
        ft:await(spawn(ft_dirty, flood, [Sink])),
        ?assertMatch(#{reason := max_events}, ft_record:ended(Trace))
    end).

t_procs_and_children_say_where_requests_begin(Config) ->
    Serve = fun Serve() -> receive {Id, Test} -> ft_service:request(Id, [{call, pricer}]), Test ! Id, Serve() end end,
    Test = self(),
    Chosen = spawn(fun() -> Test ! spawn_link(Serve), Serve() end),
    {Child, Other} = {receive Pid when is_pid(Pid) -> Pid end, spawn(Serve)},
    Asked = [{chosen, Chosen}, {child, Child}, {other, Other}],
    Work = fun() -> [begin To ! {Id, Test}, ft_service:take(Id) end || {Id, To} <- Asked] end,
    Followed = fun(Options) ->
        Requests = requests(followed([], Options#{overwrite => true}, Work, Config)),
        lists:sort([{Id, length(Hops)} || #{shown := [Id], hops := Hops} <- Requests])
    end,
    ?assertEqual([{chosen, 2}], Followed(#{procs => [Chosen]})),
    ?assertEqual([{child, 2}, {chosen, 2}], Followed(#{procs => [Chosen], children => true})),
    ?assertEqual({error, {no_process, nobody}}, ferrotrace:follow("ft_subject:id", 1, #{procs => [nobody]})),
    [exit(Process, kill) || Process <- [Chosen, Other]].
