%% Estimates the CPU that a trace takes, and chooses what to mute when that is too much.
%%
%% A trace earns its share of the schedulers' time, and can save up one second of it for a burst.
-module(ferrotrace_budget).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/2, tick/2, restart/2, choose/5]).

-export_type([t/0]).

-define(SECOND, 1000000000).
-define(GRACE, (2 * ?SECOND)).
%% Up to this many single functions are muted before whole modules are.
-define(FEW, 10).
%% Each takes milliseconds, and the time allowed is checked between rounds.
-define(MODULES_AT_A_TIME, 30).

-record(budget, {
    share :: float(),
    costs :: ferrotrace_calibration:costs(),
    %% The nanoseconds that it may still spend.
    credit :: number(),
    %% The last look: its time, and the recorder's counts.
    time :: integer(),
    stats :: ferrotrace_recorder:stats(),
    %% The callbacks counted when the recorder's heat was last taken.
    heat_from :: non_neg_integer(),
    heat_time :: integer(),
    over_since :: integer() | undefined
}).

-opaque t() :: #budget{}.
-type heat() :: [{mfa() | ferrotrace_class:t(), Share :: float()}].

-spec new(ferrotrace_plan:t(), ferrotrace_recorder:t()) -> t() | none.
new(#{options := #{budget := infinity}}, _) ->
    none;
new(#{options := #{budget := Percent}}, Recorder) ->
    {Share, Costs} = {Percent / 100, ferrotrace_calibration:costs()},
    Stats = ferrotrace_recorder:stats(Recorder),
    Empty = #budget{share = Share, costs = Costs, credit = 0, time = 0, stats = Stats, heat_from = 0, heat_time = 0},
    (restart(Recorder, Empty))#budget{credit = Share * cores() * ?SECOND}.

%% Measures afresh from now: what came before is dealt with.
-spec restart(ferrotrace_recorder:t(), t()) -> t().
restart(Recorder, Budget) ->
    {_, #budget{heat_time = Now} = Cooled} = take_heat(Recorder, Budget),
    Cooled#budget{time = Now, stats = ferrotrace_recorder:stats(Recorder), credit = 0}.

-spec cores() -> pos_integer().
cores() ->
    lists:min([erlang:system_info(Limit) || Limit <- [schedulers_online, logical_processors_available]]).

%% `Excess` is the part of the present cost that has to go.
-spec tick(ferrotrace_recorder:t(), t()) -> {ok, t()} | {over, Excess :: float(), heat(), t()} | hopeless.
tick(Recorder, #budget{share = Share, credit = Credit, time = Then, over_since = OverSince} = Budget) ->
    {Now, Stats} = {erlang:monotonic_time(nanosecond), ferrotrace_recorder:stats(Recorder)},
    Capacity = cores() * max(1, Now - Then),
    Cost = cost(Stats, Budget),
    Left = min(Share * cores() * ?SECOND, Credit + Share * Capacity - Cost),
    Next = Budget#budget{credit = Left, time = Now, stats = Stats},
    if
        Left >= 0, Now - Budget#budget.heat_time > ?SECOND ->
            {ok, element(2, take_heat(Recorder, Next#budget{over_since = undefined}))};
        Left >= 0 ->
            {ok, Next#budget{over_since = if Cost =< Share * Capacity -> undefined; true -> OverSince end}};
        is_integer(OverSince), Now - OverSince > ?GRACE ->
            hopeless;
        true ->
            %% What is left will run more often once the rest is out of its way, so aim lower.
            Load = min(0.9, Cost / Capacity),
            Excess = 1 - 0.7 * Share * (1 - Load) / Load,
            {Heat, Cooled} = take_heat(Recorder, Next),
            {over, Excess, Heat, Cooled#budget{over_since = if is_integer(OverSince) -> OverSince; true -> Now end}}
    end.

-spec cost(ferrotrace_recorder:stats(), t()) -> float().
cost(Stats, #budget{stats = Earlier, costs = #{callback := Callback, event := Event, byte := Byte}}) ->
    Since = fun(Key) -> map_get(Key, Stats) - map_get(Key, Earlier) end,
    Callback * Since(callbacks) + Event * (Since(accepted) + Since(refused)) + Byte * Since(raw_bytes).

%% Each function's and event class's share of the callbacks, the hottest first.
-spec take_heat(ferrotrace_recorder:t(), t()) -> {heat(), t()}.
take_heat(Recorder, #budget{heat_from = From} = Budget) ->
    Counts = ferrotrace_recorder:take_heat(Recorder),
    #{callbacks := Callbacks} = ferrotrace_recorder:stats(Recorder),
    Weights =
        [{MFA, 2 * Calls} || {{_, _, _} = MFA, Calls} <- Counts] ++
            [{Class, lists:sum([Count || {Tag, Count} <- Counts, is_atom(Tag), lists:member(Tag, Tags)])}
                || Class <- ferrotrace_class:all(), Tags <- [ferrotrace_class:tags(Class)]],
    Total = lists:max([1, Callbacks - From, total(Weights)]),
    {hottest_first([{What, Weight / Total} || {What, Weight} <- Weights]),
        Budget#budget{heat_from = Callbacks, heat_time = erlang:monotonic_time(nanosecond)}}.

-spec total([{term(), number()}]) -> number().
total(Heat) ->
    lists:sum([Share || {_, Share} <- Heat]).

-spec hottest_first([{What, number()}]) -> [{What, number()}].
hottest_first(Heat) ->
    lists:reverse(lists:keysort(2, Heat)).

%% What to mute next: functions or modules, then argument filters, event classes, and last what
%% triggers watch. A group is passed over while the cost plainly lies elsewhere.
-spec choose(float(), heat(), ferrotrace_patterns:by_module(), fun((mfa()) -> boolean()), [ferrotrace_class:t()]) ->
    [ferrotrace_target:mute()].
choose(Excess, Heat, Patterns, IsWatched, Classes) ->
    Functions = [Entry || {{M, F, A}, _} = Entry <- Heat, is_map_key({F, A}, maps:get(M, Patterns, #{}))],
    Filtered = [
        {M, F, A}
     || {M, Some} <- maps:to_list(Patterns), {{F, A}, MatchSpec} <- maps:to_list(Some),
        ferrotrace_match_spec:is_filter(MatchSpec)
    ],
    {Watched, Own} = lists:partition(fun({MFA, _}) -> IsWatched(MFA) end, Functions),
    {WatchedFilters, Filters} = lists:partition(IsWatched, Filtered),
    Events = [Entry || {Class, _} = Entry <- Heat, lists:member(Class, Classes)],
    Matters = fun(Group) -> Group =/= [] andalso total(Group) >= Excess / 3 end,
    Unexplained = 1 - total(Heat) >= Excess / 3,
    Choices = [
        {Matters(Own), functions_or_modules(Excess, Own)},
        {Unexplained andalso Filters =/= [], Filters},
        {Matters(Events), enough(Excess, Events)},
        {Unexplained andalso Events =/= [] andalso not Matters(Watched), enough(0, Events)},
        {Matters(Watched), enough(Excess, Watched)},
        {true, WatchedFilters}
    ],
    element(2, lists:keyfind(true, 1, Choices)).

-spec functions_or_modules(float(), heat()) -> [ferrotrace_target:mute()].
functions_or_modules(Excess, Heat) ->
    case enough(Excess, Heat) of
        Few when length(Few) =< ?FEW ->
            Few;
        _ ->
            ByModule = maps:groups_from_list(fun({{Module, _, _}, _}) -> {Module, '_', '_'} end, Heat),
            Modules = hottest_first([{Module, total(Own)} || {Module, Own} <- maps:to_list(ByModule)]),
            lists:sublist(enough(Excess, Modules), ?MODULES_AT_A_TIME)
    end.

%% The hottest that together make up the excess, and at least one. If all of them do not, the long
%% cold tail is spared.
-spec enough(number(), [{What, number()}]) -> [What].
enough(Excess, Heat) ->
    take(min(Excess, 0.999 * total(Heat)), Heat).

-spec take(number(), [{What, number()}]) -> [What].
take(Excess, [{What, Share} | Heat]) when Share < Excess -> [What | take(Excess - Share, Heat)];
take(_, [{What, _} | _]) -> [What];
take(_, []) -> [].
