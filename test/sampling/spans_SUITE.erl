%% `spans`: what is counted of telemetry's events, and what is made of it. The events are as their libraries emit them.
-module(spans_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-import(ft_telemetry, [route/4, query/3, job/3, live_event/2, span/3]).
-import(leaks_SUITE, [assert_has/2]).

-define(MS, 1000000).

all() -> ft:cases(?MODULE).

init_per_testcase(_, Config) ->
    ft_service:load_telemetry(),
    ft_cluster:start(Config).

end_per_testcase(_, Config) ->
    ferrotrace:stop_all(),
    ft_cluster:stop(Config).

start(Name, Options, Config) ->
    Path = ft:path(Name, Config),
    {ok, Trace} = ferrotrace:start([], maps:merge(#{spans => true, file => Path}, Options)),
    fun() -> {ok, _} = ferrotrace:stop(Trace), Path end.

counted(Work, Config) ->
    counted("spans.ftr", Work, Config).

counted(Name, Work, Config) ->
    Stop = start(Name, #{}, Config),
    Work(),
    Stop().

json(Arguments) ->
    {0, Text} = ft_record:cli(Arguments ++ ["--json", "--syntax", "elixir"]),
    hd(ft_json:decode(Text)).

rows(Path) ->
    map_get(rows, json(["spans", Path])).

counts(Path) ->
    [{Kind, Name, Calls, Errors} || #{kind := Kind, name := Name, calls := Calls, errors := Errors} <- rows(Path)].

findings(Path) ->
    [{Kind, Text} || #{kind := Kind, text := Text} <- map_get(findings, json(["report", Path]))].

times(Count, Fun) ->
    lists:foreach(Fun, lists:seq(1, Count)).

t_routes_are_named_by_their_patterns_and_have_percentiles(Config) ->
    Path = counted(fun() -> times(1000, fun(N) -> route("/users/:id", N, 200, N * ?MS) end) end, Config),
    [#{p50_ns := Median, p99_ns := Slow} = Row] = rows(Path),
    ?assertMatch(#{kind := <<"http">>, name := <<"GET /users/:id">>, calls := 1000, errors := 0}, Row),
    ?assertMatch(#{total_ns := 500500 * ?MS, max_ns := 1000 * ?MS}, Row),
    ?assert(abs(Median / (500 * ?MS) - 1) < 0.07 andalso abs(Slow / (990 * ?MS) - 1) < 0.07),
    Shell = ft_record:output(fun(Device) -> ok = ferrotrace:spans(Path, #{print => Device}) end),
    ?assertEqual(ft_record:text(["spans", Path]), Shell).

t_each_library_has_its_row(Config) ->
    Finch = fun(Result) -> span([finch, request], 2, #{request => #{host => <<"pay.test">>}, result => Result}) end,
    Work = fun() ->
        Raised = [#{plug_status => 400}, #{plug_status => not_found}, #{plug_status => bad_gateway}, badarith,
            #{'__struct__' => 'Elixir.Phoenix.ActionClauseError'}],
        [route("/a", 1, End, 3000) || End <- [200, 404, 503 | [{raised, Reason} || Reason <- Raised]]],
        span([plug, router_dispatch], 9000, #{conn => #{method => <<"PUT">>, status => 204}, route => <<"/b/*_path">>}),
        [query(<<"SELECT 1 FROM t WHERE id = $1">>, Result, {400, 100}) || Result <- [{ok, rows}, {error, closed}]],
        [job(<<"Shop.Mailer">>, State, 100) || State <- [success, snoozed, discard, failure]],
        live_event(<<"save">>, 50),
        [Finch(Result) || Result <- [{ok, #{status => 200}}, {ok, #{status => 502}}, {error, timeout}]],
        span([shop, 'größe'], 1, #{}),
        execute([shop, start], #{duration => 1}, #{}),
        execute([shop, stop], #{count => 1}, #{})
    end,
    Path = counted(Work, Config),
    ?assertEqual([
        {<<"http">>, <<"GET /a">>, 8, 3},
        {<<"http">>, <<"PUT /b/*_path">>, 1, 0},
        {<<"query">>, <<"SELECT ? FROM t WHERE id = $1">>, 2, 1},
        {<<"job">>, <<"Shop.Mailer">>, 4, 2},
        {<<"live_view">>, <<"ShopWeb.CartLive handle_event save">>, 1, 0},
        {<<"http">>, <<"call to pay.test">>, 3, 2},
        {<<"span">>, <<"shop.größe"/utf8>>, 1, 0}
    ], counts(Path)),
    ?assertMatch([#{queued_ns := 200}], [Row || #{kind := <<"query">>} = Row <- rows(Path)]).

t_events_of_any_shape_do_no_harm(Config) ->
    Odd = [none, [], [stop | x], <<1:3>>, "stop", {stop}, #{}, 1.5, -1, 1 bsl 70, [1, stop], lists:duplicate(99, stop)],
    Work = fun() ->
        [execute(Name, Times, Data) || Name <- Odd, Times <- [#{duration => 1} | Odd], Data <- Odd],
        [
            execute(Name, #{duration => 1, total_time => 1, queue_time => Any}, maps:from_keys(Keys, Any))
         || Name <- [[phoenix, router_dispatch, exception], [oban, job, stop], [finch, request, stop], [a, query]],
            Keys <- [[conn, route, reason, result, request, job, query, error]],
            Any <- Odd
        ]
    end,
    ?assertEqual([12, 12, 12], [Calls || {<<"span">>, _, Calls, _} <- counts(counted(Work, Config))]).

t_names_hold_no_values_and_are_bounded(Config) ->
    Work = fun() ->
        query(<<"UPDATE users SET pin = 'hunter2' WHERE id IN (4711, 4712)">>, {error, <<"hunter2">>}, {?MS, 0}),
        route("/reset/:token", "hunter2", {raised, {badmatch, <<"hunter2">>}}, ?MS),
        times(5000, fun(N) -> live_event(binary:copy(integer_to_binary(N), 1000), N) end)
    end,
    Path = counted(Work, Config),
    ?assertEqual(nomatch, re:run(io_lib:format("~p", [ft_record:records(spans, Path)]), "hunter2|4711,")),
    Events = [Calls || {<<"live_view">>, _, Calls, _} <- counts(Path)],
    ?assertEqual({5000, true}, {lists:sum(Events), length(Events) < 1000}).

t_a_failing_job_and_a_slow_event_are_findings_and_healthy_spans_are_none(Config) ->
    Healthy = fun(N) ->
        route("/", N, if N =:= 1 -> 500; true -> 200 end, 20 * ?MS),
        job(<<"Shop.Export">>, success, 9000 * ?MS),
        query(<<"INSERT INTO t">>, {error, taken}, {?MS, 0})
    end,
    ?assertEqual([], findings(counted("healthy.ftr", fun() -> times(100, Healthy) end, Config))),
    Sick = fun(N) ->
        Healthy(N),
        job(<<"Shop.Webhook">>, if N rem 2 =:= 0 -> failure; true -> success end, ?MS),
        live_event(<<"recalculate">>, 400 * ?MS)
    end,
    [{<<"crash">>, Job}, {<<"slow_span">>, Event}] = findings(counted(fun() -> times(100, Sick) end, Config)),
    ?assertEqual(<<"Shop.Webhook failed in 50 of 100 jobs (50%), the last with RuntimeError">>, Job),
    assert_has(["ShopWeb.CartLive handle_event recalculate takes"], Event).

t_diff_tells_a_slower_route_from_the_noise(Config) ->
    Work = fun(Factor) ->
        Both = fun(N) -> route("/a", N, 200, Factor * N * ?MS), route("/b", N, 200, (N + Factor) * ?MS) end,
        fun() -> times(200, Both) end
    end,
    Files = [counted(Name, Work(Factor), Config) || {Name, Factor} <- [{"before.ftr", 1}, {"after.ftr", 3}]],
    ?assertMatch(#{spans := [#{name := <<"GET /a">>, noise := false}, #{name := <<"GET /b">>, noise := true}]},
        json(["diff" | Files])),
    assert_has(["Spans: 1 of 2 changed"], hd(ft_record:text(["diff" | Files]))).

t_it_counts_beside_other_traces_and_leaves_nothing(Config) ->
    Emit = fun() -> times(10, fun(N) -> route("/", N, 200, N) end) end,
    First = start("first.ftr", #{}, Config),
    Emit(),
    Follower = start("follow.ftr", #{spans => false, follow => "ft_service:request/2", events => [telemetry]}, Config),
    Emit(),
    Second = start("second.ftr", #{}, Config),
    Emit(),
    ?assertMatch([{_, _, 30, 0}], counts(First())),
    Emit(),
    ?assertMatch([{_, _, 20, 0}], counts(Second())),
    Follower(),
    ?assertEqual({undefined, {all, false}}, {whereis(ferrotrace_tap), erlang:trace_info({telemetry, execute, 3}, all)}),
    ft_record:assert_clean().

t_another_tools_pattern_is_left_alone(Config) ->
    erlang:trace_pattern({telemetry, execute, 3}, true, [meta]),
    Path = counted(fun() -> route("/", 1, 200, 1) end, Config),
    ?assertEqual({meta, self()}, erlang:trace_info({telemetry, execute, 3}, meta)),
    case {ft:otp() >= 27, json(["spans", Path])} of
        {true, Json} -> ?assertMatch(#{rows := [_], notes := []}, Json);
        {false, #{notes := [Note]}} -> assert_has(["some spans were not counted"], Note)
    end.

t_profile_and_spans_show_those_of_a_node_with_no_flag(Config) ->
    Peer = ft_cluster:node(shop, bare, Config),
    ft_peer:call(Peer, fun() ->
        ft_service:load_telemetry(),
        spawn(ft_work, loop, [fun() -> route("/cart", 1, 200, 300 * ?MS), timer:sleep(5) end])
    end),
    Run = fun(Command) ->
        Arguments = [Command, "--node", atom_to_list(ft_cluster:name(shop)), "--max-time", "1s"],
        Env = [{"FERROTRACE_COOKIE", ft_cluster:cookie()} | ft_cluster:env(Config)],
        element(2, {0, _} = ft_record:cli(Arguments, Env))
    end,
    assert_has(["requests a second, p99 ", "GET /cart takes", "http  GET /cart"], Run("profile")),
    assert_has(["requests a second, p99 ", "http  GET /cart"], Run("spans")).

execute(Name, Measurements, Metadata) ->
    apply(telemetry, execute, [Name, Measurements, Metadata]).
