%% Chooses what to mute when a trace is over its budget: as little as will do, and last what triggers need.
-module(ferrotrace_choice).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([choose/2, hottest_modules/1]).

-export_type([candidates/0]).

%% Up to this many single functions are muted before whole modules are.
-define(FEW, 10).
%% Each takes milliseconds, and by the end of so many the heat is out of date.
-define(MODULES_AT_A_TIME, 30).

%% What is traced, and not muted yet.
-type candidates() :: #{
    patterns := ferrotrace_patterns:by_module(),
    classes := [ferrotrace_class:t() | call | seq_trace],
    is_needed := fun((ferrotrace_target:mute()) -> boolean()),
    %% Whether the VM has had just these for all of the time that was measured.
    is_settled := boolean()
}.
-type heat() :: [{ferrotrace_target:mute(), Part :: float()}].

-spec choose(ferrotrace_budget:overrun(), candidates()) -> [ferrotrace_target:mute()].
choose(#{excess := Whole, heat := AllHeat, refused := Refused, scheduling := Scheduling}, Candidates) ->
    #{classes := Classes, is_needed := IsNeeded, is_settled := IsSettled} = Candidates,
    %% The rest of the heat is of what is on its way out.
    {Heat, Leaving} = lists:partition(fun({What, _}) -> is_candidate(What, Candidates) end, AllHeat),
    Excess = Whole - total(Leaving),
    %% While that is most of the heat, the rest has too few samples to tell the warm from the cold.
    AreLeavingFew = total(Leaving) < 0.5,
    {Needed, Spare} = lists:partition(fun({What, _}) -> IsNeeded(What) end, Heat),
    {Functions, Events} = lists:partition(fun({What, _}) -> is_tuple(What) end, Spare),
    IfHot = fun(Group, Pick) ->
        case total(Group) >= Excess / 3 of
            true -> Pick(Excess, Group);
            false -> []
        end
    end,
    %% Callbacks that give no event do not say which filter or flag they are for. So all suspects go, and
    %% only when no earlier mute can still make a difference.
    IsClear = IsSettled andalso total(Leaving) < Whole / 4,
    Suspects = fun(Part, All) ->
        case IsClear andalso Part >= Excess / 3 of
            true -> lists:partition(fun(What) -> What =:= call orelse IsNeeded(What) end, All());
            false -> {[], []}
        end
    end,
    {NeededFilters, SpareFilters} = Suspects(Refused, fun() -> filtered(Candidates) end),
    {LastFlags, SpareFlags} = Suspects(Scheduling, fun() -> Classes end),
    InOrder = [
        IfHot(Functions, fun functions_or_modules/2),
        IfHot(Events, fun enough/2),
        SpareFilters,
        SpareFlags,
        IfHot(Needed, fun enough/2),
        NeededFilters,
        LastFlags,
        hottest(Excess, Heat, IsClear)
    ],
    case lists:dropwhile(fun(Choice) -> Choice =:= [] end, InOrder) of
        [First | _] when Excess > 0, AreLeavingFew -> First;
        _ -> []
    end.

%% The modules of the functions, the hottest first.
-spec hottest_modules(heat()) -> [module()].
hottest_modules(Heat) ->
    [Module || {{Module, _, _}, _} <- by_module([Entry || {{_, _, _}, _} = Entry <- Heat])].

-spec by_module(heat()) -> heat().
by_module(Heat) ->
    Grouped = maps:groups_from_list(fun({{Module, _, _}, _}) -> {Module, '_', '_'} end, Heat),
    lists:reverse(lists:keysort(2, [{Module, total(Own)} || {Module, Own} <- maps:to_list(Grouped)])).

%% For a cost that is spread so evenly that no one kind of thing stands out.
-spec hottest(float(), heat(), IsClear :: boolean()) -> [ferrotrace_target:mute()].
hottest(Excess, [{What, Part} | _], true) when Part >= Excess / 10 -> [What];
hottest(_, _, _) -> [].

-spec is_candidate(ferrotrace_target:mute(), candidates()) -> boolean().
is_candidate({Module, Name, Arity}, #{patterns := Patterns}) ->
    is_map_key({Name, Arity}, maps:get(Module, Patterns, #{}));
is_candidate(Class, #{classes := Classes}) ->
    lists:member(Class, Classes).

%% The functions whose patterns can refuse a call.
-spec filtered(candidates()) -> [mfa()].
filtered(#{patterns := Patterns}) ->
    [
        {Module, Name, Arity}
     || {Module, Functions} <- maps:to_list(Patterns),
        {{Name, Arity}, MatchSpec} <- maps:to_list(Functions),
        ferrotrace_match_spec:is_filter(MatchSpec)
    ].

-spec functions_or_modules(float(), heat()) -> [ferrotrace_target:mute()].
functions_or_modules(Excess, Heat) ->
    case enough(Excess, Heat) of
        Few when length(Few) =< ?FEW -> Few;
        _ -> lists:sublist(enough(Excess, by_module(Heat)), ?MODULES_AT_A_TIME)
    end.

%% The hottest that together make up the excess. If all of them do not, the cold tail is spared.
-spec enough(float(), heat()) -> [ferrotrace_target:mute()].
enough(Excess, Heat) ->
    take(min(Excess, 0.95 * total(Heat)), Heat).

-spec take(float(), heat()) -> [ferrotrace_target:mute()].
take(Excess, [{What, Part} | Heat]) when Part < Excess -> [What | take(Excess - Part, Heat)];
take(_, [{What, _} | _]) -> [What];
take(_, []) -> [].

-spec total(heat()) -> number().
total(Heat) ->
    lists:sum([Part || {_, Part} <- Heat]).
