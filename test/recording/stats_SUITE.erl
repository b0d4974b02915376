%% Choosing what a call records, with `show`, `duration` and `sum`, and `detail => stats`.
-module(stats_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-define(CUT, {'$ferrotrace_cut', term, <<>>, unknown}).
-define(REDACTED, {'$ferrotrace_cut', redacted, <<>>, unknown}).

all() -> ft:cases(?MODULE).

%% What is traced. It takes some time that depends on the size, and raises for one in ten.
serve(_Kind, Size) when Size rem 10 =:= 0 -> throw(Size);
serve(Kind, Size) -> {Kind, length(lists:seq(1, Size))}.

nest(0) -> 0;
nest(Depth) -> 1 + nest(Depth - 1).

%% The events of the work, without their process and time.
events(Spec, Options, Work) ->
    {ok, Trace} = ferrotrace:start(Spec, Options),
    Work(),
    {ok, _} = ferrotrace:stop(Trace),
    [list_to_tuple(lists:droplast(tl(tl(tuple_to_list(Event))))) || Event <- ft_record:events(Trace)].

shown(Spec, Options, Arguments) ->
    [Values || {call, _, #{shown := Values}} <- events(Spec, Options, fun() -> apply(ft_subject, pair, Arguments) end)].

t_show_records_values_in_place_of_the_arguments(_) ->
    Conn = #{method => <<"GET">>, path => <<"/a">>, body => lists:seq(1, 9999)},
    ?assertEqual([{call, {ft_subject, pair, 2}, #{shown => [<<"GET">>, 7]}}],
        events("ft_subject:pair(#{method := M}, N) -> show(M, N)", #{}, fun() -> ft_subject:pair(Conn, 7) end)),
    [?assertEqual({Spec, [Values]}, {Spec, shown(Spec, Options, [Conn, 7])}) || {Spec, Values} <- [
        {":ft_subject.pair(%{method: m, path: p}, _) -> show(m, p)", [<<"GET">>, <<"/a">>]},
        {":ft_subject.pair(conn, n) when n > 1 -> show(conn.path, {:twice, n * 2})", [<<"/a">>, {twice, 14}]},
        {"ft_subject:pair(C, N) when N < 0; N > 5 ->\r\n show( map_size(C) , true ) ", [3, true]},
        {"ft_subject:pair -> show(self())", [self()]},
        {"ft_subject:pair(_, N) -> show(N), ft_subject:pair(#{path := _}, 7)", [7]}
    ], Options <- [#{}, #{detail => minimal, procs => [self()]}]].

t_show_goes_with_the_caller_the_stack_and_triggers(_) ->
    Work = fun() -> [ft_subject:pair(1, 2)] end,
    Trigger = #{on => {call, "ft_subject:pair(1, _)"}, do => resume},
    ?assertMatch([{call, {ft_subject, pair, 2}, #{shown := [2], caller := {?MODULE, _, 0}, stack := _}} | _],
        events("ft_subject:pair(_, N) -> show(N), stack", #{call_tree => true, triggers => [Trigger]}, Work)).

t_a_variable_under_a_redacted_key_shows_as_redacted(_) ->
    Arguments = [#{user => ann, login => #{pin => {1, 2}}}, [{<<"pin">>, 3}]],
    [?assertEqual([Values], shown(Spec, #{redact => [pin]}, Arguments)) || {Spec, Values} <- [
        {"ft_subject:pair(#{user := U, login := #{pin := {A, _}}}, _) -> show(U, A, A + 1)",
            [ann, ?REDACTED, ?REDACTED]},
        {"ft_subject:pair(#{login := L}, [{<<\"pin\">>, P}]) -> show(L, P)", [#{pin => ?REDACTED}, ?REDACTED]},
        {":ft_subject.pair(m, _) -> show(m.login.pin, m.user)", [?REDACTED, ann]}
    ]].

t_duration_cuts_the_result_unless_return_wants_it(_) ->
    Work = fun() -> ?MODULE:serve(a, 1), try ?MODULE:serve(b, 10) catch throw:_ -> ok end end,
    Ends = fun(Spec) -> [Value || {Tag, _, Value} <- events(Spec, #{}, Work), Tag =/= call] end,
    ?assertEqual([?CUT, {throw, ?CUT}], Ends("stats_SUITE:serve -> duration")),
    ?assertEqual([{a, 1}, {throw, ?CUT}], Ends("stats_SUITE:serve -> duration, stats_SUITE:serve(a, _) -> return")),
    ?assertEqual([{a, 1}], Ends("stats_SUITE:serve(_, N) -> show(N), stats_SUITE:serve(a, _) -> return")).

t_actions_are_told_from_rules_and_checked(_) ->
    Parsed = fun(Spec) -> [{Modules, Duration} || #{modules := {name, Modules}, duration := Duration}
        <- element(2, ferrotrace_spec:parse(Spec))] end,
    ?assertEqual([{<<"a">>, true}], Parsed("a -> stack, duration")),
    ?assertEqual([{<<"a">>, false}, {<<"duration">>, false}, {<<"show">>, false}, {<<"sum">>, false}],
        Parsed("a -> stack, duration:f -> stack, show -> stack, sum:f(1)")),
    [?assertMatch({Spec, {error, {bad_spec, _, _}}}, {Spec, ferrotrace:start(Spec)}) || Spec <- [
        "ft_subject:pair(A, _) -> show(B)", "ft_subject:pair(A, B) -> sum(A, B)", "ft_subject:pair(A, _) -> show(A",
        "ft_subject:pair(A, _) -> show(A), show(A)", "ft_subject:pair -> show(silent(true))", "send(M) -> show(M)",
        "ft_subject:pair(A, _) -> show(A), ft_subject:pair(_, B) -> show(B)"
    ]].

t_shown_values_print_in_lines_trees_and_json(Config) ->
    Path = ft:path("shown.ftr", Config),
    Spec = "stats_SUITE:serve(Kind, _) -> show(Kind, 1), duration",
    {ok, _, _} = ferrotrace:run(fun() -> [?MODULE:serve("get", 3)] end, Spec, #{file => Path, call_tree => true}),
    Printed = fun(Options) -> ft_record:output(fun(To) -> ok = ferrotrace:print(Path, Options#{print => To}) end) end,
    ?assertMatch(["stats_SUITE:serve/2 (\"get\", 1)  from stats_SUITE:" ++ _ | _], Printed(#{})),
    ?assertMatch(["stats_SUITE:serve/2 (\"get\", 1) -> " ++ _], Printed(#{only => {slower_than, 0}})),
    Has = fun(Flags, Text) -> ?assertNotEqual(nomatch, string:find(ft_record:text(["print", Path | Flags]), Text)) end,
    Has(["--tree"], "stats_SUITE:serve/2 (\"get\", 1)"),
    Has(["--json"], "\"shown\":[\"\\\"get\\\"\",\"1\"]").

-define(SERVE, "stats_SUITE:serve(Kind, Size) -> show(Kind), sum(Size), duration").

load(Calls) ->
    Work = fun(Worker) ->
        Serve = fun(N) ->
            try ?MODULE:serve(element(1 + N rem 3, {get, <<"put">>, {N rem 2, 1.5}}), N * Worker) catch _ -> 0 end
        end,
        fun() -> lists:foreach(Serve, lists:seq(1, Calls)) end
    end,
    ft:go([ft:idle(Work(Worker)) || Worker <- [1, 2, 3, 7]]).

%% Each key's calls in a full recording, as their sizes and how they ended.
recorded(Trace) ->
    Pair = fun
        ({trace_ts, Pid, call, {_, _, [Kind, Size]}, _}, {Open, Done}) -> {Open#{Pid => {Kind, Size}}, Done};
        ({trace_ts, Pid, Tag, _, _, _}, {Open, Done}) -> {Open, [{map_get(Pid, Open), Tag} | Done]}
    end,
    {_, Calls} = lists:foldl(Pair, {#{}, []}, ft_record:events(Trace)),
    maps:groups_from_list(fun({{Kind, _}, _}) -> [Kind] end, fun({{_, Size}, Tag}) -> {Size, Tag} end, Calls).

t_statistics_equal_those_of_a_full_recording(Config) ->
    Path = ft:path("stats.ftr", Config),
    {ok, Counting} = ferrotrace:start(?SERVE, #{detail => stats, interval => 10, file => Path, budget => infinity}),
    load(2000),
    {ok, #{stats := Rows, dropped := 0, untracked := 0}} = ferrotrace:stop(Counting),
    {ok, Full} = ferrotrace:start("stats_SUITE:serve -> return", #{budget => infinity}),
    load(2000),
    {ok, _} = ferrotrace:stop(Full),
    Figures = fun(_, Calls) ->
        {length(Calls), lists:sum([Size || {Size, _} <- Calls]), length([1 || {_, exception_from} <- Calls])}
    end,
    Expected = maps:map(Figures, recorded(Full)),
    ?assertEqual(4, map_size(Expected)),
    ?assertEqual(Expected, maps:from_list([{Key, {Calls, Sum, Raised}}
        || #{mfa := {?MODULE, serve, 2}, key := Key, calls := Calls, sum := Sum, exceptions := Raised} <- Rows])),
    Written = [Row || #{rows := Some} <- ft_record:records(stats, Path), Row <- Some],
    ?assertEqual({[], 8000, 8000}, {ft_record:events(Path), lists:sum([Calls || #{calls := Calls} <- Written]),
        lists:sum([Count || #{histogram := Buckets} <- Written, {_, Count} <- Buckets])}),
    ?assertMatch(["8000 calls in " ++ _, "calls" ++ _, _, _, _, _], ft_record:text(["stats", Path])),
    ?assertNotEqual(nomatch, string:find(ft_record:text(["stats", Path, "--histogram", "-n", "1"]), "#####")).

%% Each call's true duration lies between two that the caller measures, whatever the machine does.
t_percentiles_are_within_seven_percent(_) ->
    {ok, Trace} = ferrotrace:start("stats_SUITE:timed -> duration", #{detail => stats, budget => infinity}),
    Around = fun(Microseconds) ->
        Before = erlang:monotonic_time(nanosecond),
        Inner = ?MODULE:timed(1000 * Microseconds),
        {Inner, erlang:monotonic_time(nanosecond) - Before}
    end,
    {Inner, Outer} = lists:unzip(lists:map(Around, lists:seq(20, 2000, 20))),
    {ok, #{stats := [Row]}} = ferrotrace:stop(Trace),
    [begin
        [Least, Most] = [lists:nth(Rank, lists:sort(Times)) || Times <- [Inner, Outer]],
        ?assertMatch(Ns when Ns >= 0.93 * Least andalso Ns =< 1.07 * Most, map_get(Key, Row), {Key, Least, Most})
    end || {Key, Rank} <- [{p50_ns, 50}, {p90_ns, 90}, {p99_ns, 99}, {max_ns, 100}]].

timed(Nanoseconds) ->
    Start = erlang:monotonic_time(nanosecond),
    Spin = fun Spin() ->
        case erlang:monotonic_time(nanosecond) - Start of Took when Took >= Nanoseconds -> Took; _ -> Spin() end
    end,
    Spin().

stats(Spec, Options, Work) ->
    {ok, Trace} = ferrotrace:start(Spec, Options#{detail => stats, budget => infinity}),
    Work(),
    {ok, #{stats := Rows}} = ferrotrace:stop(Trace),
    {Rows, Trace}.

t_a_million_keys_lose_no_count(_) ->
    Work = fun() -> ft_subject:pair(a, b), lists:foreach(fun ft_subject:id/1, lists:seq(1, 1000000)) end,
    {Rows, _} = stats("ft_subject:id(N) -> show(N), sum(N), ft_subject:pair", #{}, Work),
    ?assertMatch([#{mfa := {ft_subject, id, 1}, key := other} | _], Rows),
    ?assert(length(Rows) =< 2048),
    ?assertEqual({1000001, 500000500000},
        {lists:sum([Calls || #{calls := Calls} <- Rows]), lists:sum([Sum || #{sum := Sum} <- Rows])}),
    ?assertEqual([#{mfa => {ft_subject, pair, 2}, key => [], calls => 1, sum => 0}],
        [Row || #{key := []} = Row <- Rows]).

t_any_term_can_be_a_key(_) ->
    rand:seed(exsss, 16),
    Small = lists:usort(fun(A, B) -> term_to_binary(A) =< term_to_binary(B) end,
        [Term || N <- lists:seq(1, 600), Term <- [ft_terms:random(N rem 3)], erlang:external_size(Term) < 90]),
    Long = [binary:copy(<<"a">>, 999), lists:seq(1, 999), erlang:make_tuple(999, 1),
        maps:from_keys(lists:seq(1, 999), 1)],
    Work = fun() -> lists:foreach(fun ft_subject:id/1, Small ++ Long ++ Small) end,
    {Rows, Trace} = stats("ft_subject:id(Term) -> show(Term)", #{}, Work),
    ?assertEqual([], Small -- [Key || #{key := [Key], calls := 2} <- Rows]),
    ?assertEqual([binary, list, map, tuple],
        lists:sort([Type || #{key := [{'$ferrotrace_cut', Type, _, _}], calls := 1} <- Rows])),
    Written = [Key || #{rows := Some} <- ft_record:records(stats, Trace), #{key := Key} <- Some],
    ?assertEqual([], [Key || #{key := Key} <- Rows] -- Written).

t_recursion_floats_and_the_gate(_) ->
    {[#{calls := 501}], Nested} = stats("stats_SUITE:nest -> duration", #{}, fun() -> ?MODULE:nest(500) end),
    ?assertEqual(501, lists:sum([Count
        || #{rows := Rows} <- ft_record:records(stats, Nested), #{histogram := All} <- Rows, {_, Count} <- All])),
    Work = fun() ->
        lists:foreach(fun ft_subject:id/1, [1, -3, 0.5, text]),
        ferrotrace:suspend(sums),
        ft_subject:id(100)
    end,
    ?assertMatch({[#{calls := 4, sum := -1.5}], _}, stats("ft_subject:id(N) -> sum(N)", #{name => sums}, Work)).

t_a_sum_beyond_64_bits_goes_on_as_a_float(_) ->
    Work = fun() -> [ft_subject:id(1 bsl 62) || _ <- lists:seq(1, 8)] end,
    {[#{sum := Sum}], _} = stats("ft_subject:id(N) -> sum(N)", #{}, Work),
    ?assertEqual(float(1 bsl 65), Sum).

%% No module of the tests is loaded there, which would bring the atoms of a row with it.
t_a_fresh_node_gives_its_rows(_) ->
    Peer = ft_peer:start([]),
    Call = fun(Module, Function, Arguments) -> peer:call(Peer, Module, Function, Arguments, 60000) end,
    {ok, Trace} = Call(ferrotrace, start, ["queue:new -> duration", #{detail => stats, owner => none}]),
    Call(queue, new, []),
    Stopped = Call(ferrotrace, stop, [Trace]),
    ft_peer:stop(Peer),
    ?assertMatch({ok, #{stats := [#{mfa := {queue, new, 0}, p90_ns := _}]}}, Stopped).

t_a_trace_that_ends_by_itself_writes_its_last_calls(_) ->
    {ok, Trace} = ferrotrace:start("ft_subject:id", #{detail => stats, max_events => 5, interval => 600000}),
    ft_subject:count(1, 9),
    ?assertMatch(#{reason := max_events, stats := [#{calls := 5}]}, ft_record:ended(Trace)),
    ?assertMatch([#{rows := [#{calls := 5}]}], ft_record:records(stats, Trace)).

t_stats_prints_a_sorted_table(_) ->
    Lines = ft_record:output(fun(To) ->
        {ok, Trace} = ferrotrace:stats(?SERVE, #{print => To, interval => 600000}),
        [?MODULE:serve(Kind, 2) || Kind <- [rare, often, often]],
        {ok, #{options := #{max_time := 15000}}} = ferrotrace:stop(Trace)
    end),
    ?assertMatch([_, ["ferrotrace:", "3", "calls", "in", _],
        ["calls", "calls/s", "sum", "raised", "p50", "p90", "p99", "max", "function"],
        ["2", _, "4", "0", _, _, _, _, "stats_SUITE:serve/2", "(often)"],
        ["1", _, "2", "0", _, _, _, _, "stats_SUITE:serve/2", "(rare)"] | _],
        [string:lexemes(Line, " ") || Line <- Lines]).
