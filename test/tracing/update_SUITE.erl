%% Changing a trace while it runs.
-module(update_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

all() -> ft:cases(?MODULE).

%% Each event's tag, with the function if it is a call.
happenings(Source) ->
    [case Event of {_, _, call, {_, Name, _}, _} -> Name; _ -> element(3, Event) end
        || Event <- ft_record:events(Source)].

call_both() ->
    ft_subject:id(1),
    ft_subject:pair(1, 2).

t_the_spec_changes_and_the_ring_and_file_go_on(Config) ->
    Path = ft:path("run.ftr", Config),
    ft_peer:run(fun() ->
        {ok, Trace} = ferrotrace:start("ft_subject:id", #{ring => 1 bsl 20, file => Path, name => changing}),
        call_both(),
        ok = ferrotrace:update(changing, #{spec => "ft_subject:pair -> return, ft_subject:nothing"}),
        call_both(),
        ?assertMatch({ok, #{events := 3, functions := 2}}, ferrotrace:stop(Trace)),
        [begin
            ?assertEqual([id, pair, return_from], happenings(Source)),
            ?assertMatch([#{changes := #{spec := "ft_subject:pair" ++ _}}], ft_record:records(updated, Source))
        end || Source <- [Trace, Path]],
        ft_record:assert_clean()
    end).

%% It starts with meta patterns, which need no flags, and goes to flags and back.
t_processes_and_events_change(_) ->
    ft_peer:run(fun() ->
        Serve = fun Serve() -> receive {From, Tag} -> ft_subject:id(Tag), From ! served, Serve() end end,
        [A, B] = [spawn_link(Serve) || _ <- [a, b]],
        {ok, Trace} = ferrotrace:start("ft_subject:id"),
        Step = fun(Changes) ->
            ok = ferrotrace:update(Trace, Changes),
            Before = length(ft_record:events(Trace)),
            [begin Pid ! {self(), Name}, receive served -> ok end end || {Pid, Name} <- [{A, a}, {B, b}]],
            ft:delivered(),
            Names = #{A => a, B => b},
            [{map_get(element(2, Event), Names), element(3, Event)}
                || Event <- lists:nthtail(Before, ft_record:events(Trace))]
        end,
        ?assertEqual([{a, call}, {b, call}], Step(#{})),
        ?assertEqual([{a, call}], Step(#{procs => [A]})),
        ?assertEqual([{a, call}, {a, send}], Step(#{events => [send]})),
        ?assertEqual([{b, call}, {b, send}], Step(#{procs => [B]})),
        ?assertEqual([{b, send}], Step(#{spec => []})),
        ?assertEqual([{a, call}, {b, call}], Step(#{spec => "ft_subject:id", procs => all, events => []})),
        ?assertMatch({ok, #{options := #{procs := all, events := []}}}, ferrotrace:stop(Trace)),
        ft_record:assert_clean()
    end).

t_children_keep_being_followed_when_the_events_change(_) ->
    ft_peer:run(fun() ->
        Self = self(),
        Child = fun() -> receive go -> ft_subject:id(child), Self ! done end end,
        Parent = ft:idle(fun() -> Self ! {child, spawn(Child)} end),
        {ok, Trace} = ferrotrace:start("ft_subject:id", #{procs => [Parent], children => true}),
        ft:go(Parent),
        ok = ferrotrace:update(Trace, #{events => [send]}),
        receive {child, Pid} -> ft:go(Pid) end,
        ferrotrace:stop(Trace),
        ?assertEqual([id, send], happenings(Trace))
    end).

t_old_and_new_processes_keep_the_events_that_stay(_) ->
    ft_peer:run(fun() ->
        [begin
            Work = fun() -> self() ! hello, exit(normal) end,
            Older = ft:idle(Work),
            {ok, Trace} = ferrotrace:start([], #{procs => Procs, events => [send, procs]}),
            Old = ft:idle(Work),
            ok = ferrotrace:update(Trace, #{events => [procs]}),
            Named = #{Older => older, Old => old, ft:idle(Work) => new},
            ft:go(maps:keys(Named)),
            ferrotrace:stop(Trace),
            Seen = [{map_get(Pid, Named), Tag} || Event <- ft_record:events(Trace), Pid <- [element(2, Event)],
                Tag <- [element(3, Event)], is_map_key(Pid, Named), Tag =/= spawned],
            ?assertEqual([{Name, exit} || Name <- Expected], lists:sort(Seen), Procs)
        end || {Procs, Expected} <- [{all, [new, old, older]}, {new, [new, old]}, {existing, [older]}]]
    end).

%% The times between which the calls of `ft_subject:count/2` have a hole.
holes(Trace) ->
    Calls = [{N, Time} || {trace_ts, _, call, {ft_subject, id, [N]}, Time} <- ft_record:events(Trace)],
    [{From, To} || {{N, From}, {Next, To}} <- lists:zip(lists:droplast(Calls), tl(Calls)), Next =/= N + 1].

while_counting(Updates) ->
    Count = fun Count(N) -> ft_subject:count(N, N + 9), receive after 1 -> Count(N + 10) end end,
    {ok, Trace} = ferrotrace:start("ft_subject:id", #{budget => infinity}),
    Counter = spawn(fun() -> Count(1) end),
    [begin
        #{events := Before} = ferrotrace:info(Trace),
        ft:until(fun() -> map_get(events, ferrotrace:info(Trace)) > Before end),
        ok = ferrotrace:update(Trace, Changes(Counter))
    end || Changes <- Updates, _ <- lists:seq(1, 2)],
    exit(Counter, kill),
    {ok, _} = ferrotrace:stop(Trace),
    Trace.

t_a_function_in_both_specs_loses_no_event(_) ->
    ft_peer:run(fun() ->
        Specs = ["ft_subject", "ft_subject:id, queue", "ft_subject, -ft_subject:count", "ft_subject:id -> return"],
        ?assertEqual([], holes(while_counting([fun(_) -> #{spec => Spec} end || Spec <- Specs])))
    end).

t_a_change_of_processes_says_where_events_may_be_missing(_) ->
    ft_peer:run(fun() ->
        Trace = while_counting([fun(Counter) -> #{procs => [Counter]} end, fun(_) -> #{procs => all} end]),
        {ok, Updates, _} = ferrotrace:fold(
            fun({ferrotrace, updated, #{since := Since}, Time}, Acc) -> [{Since, Time} | Acc]; (_, Acc) -> Acc end,
            [], Trace),
        ?assertEqual(4, length(Updates)),
        IsExplained = fun({From, To}) ->
            lists:any(fun({Since, Until}) -> Since < To andalso From < Until end, Updates)
        end,
        ?assertEqual([], [Hole || Hole <- holes(Trace), not IsExplained(Hole)])
    end).

t_a_refused_update_changes_nothing(_) ->
    ft_peer:run(fun() ->
        {ok, Trace} = ferrotrace:start("ft_subject:id", #{procs => [self()]}),
        {#{options := Options}, Settings} = {ferrotrace:info(Trace), ft_record:settings()},
        Good = #{spec => "ft_subject:pair", events => [send], max_time => 1},
        [?assertMatch({error, Reason} when element(1, Reason) =:= Kind, ferrotrace:update(Trace, maps:merge(Good, Bad)))
            || {Kind, Bad} <- [
                {no_match, #{spec => "ft_subject:pair, ft_subject:nonesuch"}},
                {bad_spec, #{spec => "ft_subject:("}},
                {no_process, #{procs => [nobody]}},
                {bad_option, #{budget => -1}},
                {unknown_option, #{ring => 65536}}
            ]],
        ?assertEqual(Settings, ft_record:settings()),
        call_both(),
        ?assertMatch({ok, #{reason := stopped, options := Options}}, ferrotrace:stop(Trace)),
        ?assertEqual({[id], []}, {happenings(Trace), ft_record:records(updated, Trace)}),
        ?assertEqual({error, {ended, stopped}}, ferrotrace:update(Trace, #{})),
        ?assertEqual({error, {unknown_trace, nothing}}, ferrotrace:update(nothing, #{}))
    end).

t_max_time_changes(_) ->
    {ok, Trace} = ferrotrace:start("ft_subject:id", #{max_time => 600000}),
    ok = ferrotrace:update(Trace, [{max_time, 1}]),
    ?assertMatch(#{reason := max_time}, ft_record:ended(Trace)).

t_a_recorder_from_open_takes_only_max_time(_) ->
    {ok, Trace} = ferrotrace:open(#{}),
    ?assertEqual({error, {not_for_open, spec}}, ferrotrace:update(Trace, #{spec => "ft_subject"})),
    ?assertEqual({error, {not_for_open, events}}, ferrotrace:update(Trace, #{events => [send]})),
    ok = ferrotrace:update(Trace, #{max_time => 1}),
    ?assertMatch(#{reason := max_time}, ft_record:ended(Trace)).
