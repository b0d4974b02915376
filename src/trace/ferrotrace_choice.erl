%% Chooses what to mute when a trace is over its budget: as little as will do, and last what triggers need.
-module(ferrotrace_choice).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([choose/2]).

-export_type([candidates/0]).

%% Up to this many single functions are muted before whole modules are.
-define(FEW, 10).
%% Each takes milliseconds, and by the end of so many the heat is out of date.
-define(MODULES_AT_A_TIME, 30).

%% What is traced, and not muted yet.
-type candidates() :: #{
    patterns := ferrotrace_patterns:by_module(),
    classes := [ferrotrace_class:t() | call],
    is_needed := fun((ferrotrace_target:mute()) -> boolean()),
    %% Whether the VM has had just these for all of the time that was measured.
    is_settled := boolean()
}.
-type heat() :: [{ferrotrace_target:mute(), Part :: float()}].

-spec choose(ferrotrace_budget:overrun(), candidates()) -> [ferrotrace_target:mute()].
choose(#{excess := Whole, heat := AllHeat, silent := Silent}, Candidates) ->
    #{classes := Classes, is_needed := IsNeeded, is_settled := IsSettled} = Candidates,
    %% The rest of the heat is of what is on its way out.
    {Heat, Leaving} = lists:partition(fun({What, _}) -> is_candidate(What, Candidates) end, AllHeat),
    Excess = Whole - total(Leaving),
    {Needed, Spare} = lists:partition(fun({What, _}) -> IsNeeded(What) end, Heat),
    {Functions, Events} = lists:partition(fun({What, _}) -> is_tuple(What) end, Spare),
    IfHot = fun(Group, Pick) ->
        case total(Group) >= Excess / 3 of
            true -> Pick(Excess, Group);
            false -> []
        end
    end,
    %% Nothing says where silent callbacks come from, so one whole kind of suspects goes at a time.
    Suspects =
        case IsSettled andalso Silent >= Excess / 3 of
            true -> [filtered(Candidates), Classes -- [call]];
            false -> [[], []]
        end,
    [{NeededFilters, SpareFilters}, {NeededClasses, SpareClasses}] = [lists:partition(IsNeeded, S) || S <- Suspects],
    CallFlags = [call || IsSettled, Silent >= Excess / 3, lists:member(call, Classes)],
    InOrder = [
        IfHot(Functions, fun functions_or_modules/2),
        IfHot(Events, fun enough/2),
        SpareFilters,
        SpareClasses,
        IfHot(Needed, fun enough/2),
        NeededFilters,
        NeededClasses ++ CallFlags,
        [What || IsSettled, {What, _} <- lists:sublist(Spare ++ Needed, 1)]
    ],
    case lists:dropwhile(fun(Choice) -> Choice =:= [] end, InOrder) of
        [First | _] when Excess > 0 -> First;
        _ -> []
    end.

-spec is_candidate(mfa() | ferrotrace_class:t(), candidates()) -> boolean().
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
        Few when length(Few) =< ?FEW ->
            Few;
        _ ->
            ByModule = maps:groups_from_list(fun({{Module, _, _}, _}) -> {Module, '_', '_'} end, Heat),
            Modules = lists:keysort(2, [{Module, total(Own)} || {Module, Own} <- maps:to_list(ByModule)]),
            lists:sublist(enough(Excess, lists:reverse(Modules)), ?MODULES_AT_A_TIME)
    end.

%% The hottest that together make up the excess. If all of them do not, the cold tail is spared.
-spec enough(float(), heat()) -> [ferrotrace_target:mute()].
enough(Excess, Heat) ->
    take(min(Excess, 0.99 * total(Heat)), Heat).

-spec take(float(), heat()) -> [ferrotrace_target:mute()].
take(Excess, [{What, Part} | Heat]) when Part < Excess -> [What | take(Excess - Part, Heat)];
take(_, [{What, _} | _]) -> [What];
take(_, []) -> [].

-spec total(heat()) -> number().
total(Heat) ->
    lists:sum([Part || {_, Part} <- Heat]).
