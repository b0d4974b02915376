%% What the budget chooses to mute, and for how long. Nothing here touches the VM.
-module(choice_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

all() -> ft:cases(?MODULE).

-define(HOT, {m, hot, 0}).
-define(WARM, {m, warm, 0}).
-define(WATCHED, {m, watched, 0}).
-define(FILTERED, {m, filtered, 1}).
-define(WATCHED_FILTER, {m, watched, 1}).

candidates(Muted) ->
    Filter = [{[1], [], []}],
    All = #{?HOT => [], ?WARM => [], ?WATCHED => [], ?FILTERED => Filter, ?WATCHED_FILTER => Filter},
    Left = maps:to_list(maps:without(Muted, All)),
    #{
        patterns => #{m => maps:from_list([{{Name, Arity}, MatchSpec} || {{m, Name, Arity}, MatchSpec} <- Left])},
        classes => [send, procs, call] -- Muted,
        is_needed => fun(What) -> lists:member(What, [?WATCHED, ?WATCHED_FILTER, procs, call]) end,
        is_settled => true
    }.

choose(Excess, Heat, Silent, Candidates) ->
    ferrotrace_choice:choose(maps:merge(#{excess => Excess, heat => Heat, refused => 0, scheduling => 0}, Silent),
        Candidates).

t_no_more_is_muted_than_has_to_go(_) ->
    Heat = [{?HOT, 0.7}, {?WARM, 0.3}],
    ?assertEqual([?HOT], choose(0.6, Heat, #{}, candidates([]))),
    ?assertEqual([?HOT, ?WARM], choose(0.8, Heat, #{}, candidates([]))).

t_a_cold_function_is_not_muted_for_a_hot_class(_) ->
    ?assertEqual([send], choose(0.5, [{send, 0.99}, {?WARM, 0.01}], #{}, candidates([]))).

t_what_a_trigger_needs_goes_last(_) ->
    ?assertEqual([?WARM], choose(0.9, [{?WATCHED, 0.6}, {?WARM, 0.4}], #{}, candidates([]))),
    ?assertEqual([send], choose(0.9, [{procs, 0.6}, {send, 0.4}], #{}, candidates([]))),
    ?assertEqual([?WATCHED], choose(0.9, [{?WATCHED, 1.0}], #{}, candidates([?WARM]))).

t_callbacks_that_give_no_event_take_filters_or_flags(_) ->
    Rounds = fun Rounds(Silent, Muted) ->
        case choose(0.9, [], Silent, candidates(Muted)) of
            [] -> [];
            Chosen -> [Chosen | Rounds(Silent, Muted ++ Chosen)]
        end
    end,
    ?assertEqual([[?FILTERED], [?WATCHED_FILTER]], Rounds(#{refused => 1.0}, [])),
    ?assertEqual([[send], [procs, call]], Rounds(#{scheduling => 1.0}, [])).

t_a_mute_that_is_under_way_is_waited_for(_) ->
    Changing = (candidates([?HOT]))#{is_settled := false},
    ?assertEqual([], choose(0.6, [{?HOT, 0.7}, {?WARM, 0.3}], #{}, Changing)),
    ?assertEqual([], choose(0.9, [], #{scheduling => 1.0}, Changing)),
    ?assertEqual([], choose(0.99, [{?HOT, 0.9}], #{scheduling => 0.1}, candidates([?HOT]))).

t_no_cold_function_is_picked_from_among_those_that_are_leaving(_) ->
    Changing = (candidates([?HOT]))#{is_settled := false},
    ?assertEqual([], choose(0.99, [{?HOT, 0.95}, {?WARM, 0.05}], #{}, Changing)),
    ?assertEqual([?WARM], choose(0.9, [{?WARM, 0.7}, {?HOT, 0.3}], #{}, Changing)).

t_many_hot_functions_are_muted_by_module(_) ->
    Functions = maps:from_keys([{f, Arity} || Arity <- lists:seq(1, 20)], []),
    Heat = [{{Module, f, Arity}, Part} || {Module, Part} <- [{hot, 0.04}, {cool, 0.01}], Arity <- lists:seq(1, 20)],
    Candidates = (candidates([]))#{patterns := #{hot => Functions, cool => Functions}},
    ?assertEqual([{hot, '_', '_'}], choose(0.7, Heat, #{}, Candidates)).

%% The lengths of a function's mutes, if it is hot again so many milliseconds after each.
lengths(Calms) ->
    Round = fun(Calm, {Now, Mutes}) ->
        Muted = ferrotrace_mutes:add([?HOT], Now, Mutes),
        [{?HOT, Overdue}] = ferrotrace_mutes:overdue(Now + 1000, Muted),
        Length = 1000 - Overdue,
        {[?HOT], Lifted} = ferrotrace_mutes:lift([?HOT], Now + Length, Muted),
        ?assertEqual({[], [?HOT]}, {ferrotrace_mutes:active(Lifted), ferrotrace_mutes:ever(Lifted)}),
        {Length, {Now + Length + Calm, Lifted}}
    end,
    element(1, lists:mapfoldl(Round, {0, ferrotrace_mutes:new()}, Calms)).

t_a_lasting_load_backs_off_and_a_calm_forgives(_) ->
    ?assertEqual([2000, 4000, 8000, 16000, 30000, 30000, 2000], lengths([0, 0, 0, 0, 0, 60000, 0])).

t_mutes_are_lifted_a_few_at_a_time(_) ->
    All = [{m, f, Arity} || Arity <- lists:seq(1, 30)],
    Rounds = fun Rounds(Now, Mutes) ->
        case ferrotrace_mutes:lift([Mute || {Mute, _} <- ferrotrace_mutes:overdue(Now, Mutes)], Now, Mutes) of
            {[], _} -> [];
            {Lifted, Left} -> [length(Lifted) | Rounds(Now + 1000, Left)]
        end
    end,
    ?assertEqual([4, 8, 16, 2], Rounds(2000, ferrotrace_mutes:add(All, 0, ferrotrace_mutes:new()))).
