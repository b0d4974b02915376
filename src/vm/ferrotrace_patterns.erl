%% Brings the VM's patterns on functions in line with those that are wanted, one change at a time.
%%
%% A change takes milliseconds on a busy node, whether it is for one function or for all. So where it
%% may, this sets a whole module, or every module, with one wildcard and then puts the exceptions right.
-module(ferrotrace_patterns).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/1, want/4, hurry/2, step/1, pending/1, find_lost/3, forget/2]).

-export_type([t/0, by_function/0, by_module/0, tolerance/0]).

%% From this many modules on, one wildcard for all of them is considered.
-define(MANY_MODULES, 40).
%% Up to this many modules are watched for reloads, which can cost a change each.
-define(WATCHED_MODULES, 20).

-type by_function() :: #{{atom(), arity()} => ferrotrace_match_spec:t()}.
-type by_module() :: #{module() => by_function()}.
%% What a wildcard may get wrong until the exceptions are put right: nothing, or anything.
-type tolerance() :: none | any.

-record(patterns, {
    vm :: ferrotrace_vm:t(),
    %% What the VM has. All of it is of one kind.
    kind = meta :: ferrotrace_vm:kind(),
    set = #{} :: by_module(),
    wanted_kind = meta :: ferrotrace_vm:kind(),
    wanted = #{} :: by_module(),
    tolerance = none :: tolerance(),
    %% The modules that may differ, in the order to change them.
    queue = [] :: [module()],
    %% Whether a wildcard for all modules is still to be considered for this queue.
    is_fresh = false :: boolean()
}).

-opaque t() :: #patterns{}.

-spec new(ferrotrace_vm:t()) -> t().
new(Vm) ->
    #patterns{vm = Vm}.

%% Changes nothing in the VM yet.
-spec want(ferrotrace_vm:kind(), by_module(), tolerance(), t()) -> t().
want(Kind, Wanted, Tolerance, Patterns) ->
    plan_changes(Patterns#patterns{wanted_kind = Kind, wanted = Wanted, tolerance = Tolerance}).

%% A function with patterns of both kinds would give each event twice. So all those of the old kind
%% are cleared before any of the new kind is set.
-spec goal(t()) -> by_module().
goal(#patterns{kind = Kind, wanted_kind = Kind, wanted = Wanted}) -> Wanted;
goal(#patterns{}) -> #{}.

-spec plan_changes(t()) -> t().
plan_changes(#patterns{set = Set, kind = Old, wanted_kind = New} = Patterns) when map_size(Set) =:= 0, Old =/= New ->
    plan_changes(Patterns#patterns{kind = New});
plan_changes(#patterns{set = Set} = Patterns) ->
    Goal = goal(Patterns),
    Differing = [Module || Module <- maps:keys(maps:merge(Set, Goal)), in(Module, Set) =/= in(Module, Goal)],
    Patterns#patterns{queue = Differing, is_fresh = true}.

%% Moves these modules to the front of the queue, in this order.
-spec hurry([module()], t()) -> t().
hurry(Modules, #patterns{queue = Queue} = Patterns) ->
    Later = Queue -- Modules,
    Patterns#patterns{queue = (Modules -- (Modules -- Queue)) ++ Later}.

-spec in(module(), by_module()) -> by_function().
in(Module, All) ->
    maps:get(Module, All, #{}).

%% How many modules are still to be changed.
-spec pending(t()) -> non_neg_integer().
pending(#patterns{queue = Queue}) ->
    length(Queue).

%% Makes at most one change in the VM.
-spec step(t()) -> {more, t()} | done.
step(#patterns{queue = [], kind = Kind, wanted_kind = Kind}) ->
    done;
step(#patterns{queue = []} = Patterns) ->
    {more, plan_changes(Patterns#patterns{set = #{}})};
step(#patterns{is_fresh = true, queue = Queue, set = Set, tolerance = Tolerance} = Patterns) when
    length(Queue) > ?MANY_MODULES
->
    %% Weighing it up takes a look at every function, which a trace that is muting has no time for.
    case (Tolerance =:= any andalso map_size(Set) =:= 0) orelse map_size(goal(Patterns)) =:= 0 of
        true -> {more, (set_everywhere_if_better(Patterns))#patterns{is_fresh = false}};
        false -> {more, Patterns#patterns{is_fresh = false}}
    end;
step(#patterns{queue = [Module | Rest], set = Set, vm = Vm, kind = Kind} = Patterns) ->
    case next_change(Module, Patterns) of
        {Pattern, Setting} ->
            ferrotrace_vm:set_functions(Vm, Pattern, Kind, Setting),
            {more, Patterns#patterns{set = note_change(Pattern, Setting, Set), is_fresh = false}};
        none ->
            watch(Module, Patterns),
            {more, Patterns#patterns{queue = Rest, is_fresh = false}}
    end.

-spec watch(module(), t()) -> term().
watch(Module, #patterns{vm = Vm, set = Set, wanted = Wanted}) when
    is_map_key(Module, Set), map_size(Wanted) =< ?WATCHED_MODULES
->
    ferrotrace_vm:watch_module(Vm, Module);
watch(_, _) ->
    ok.

-spec note_change(ferrotrace_vm:pattern(), ferrotrace_vm:setting(), by_module()) -> by_module().
note_change({Module, '_', '_'}, Setting, Set) ->
    store(Module, uniform(Module, Setting), Set);
note_change({Module, Name, Arity}, false, Set) ->
    store(Module, maps:remove({Name, Arity}, in(Module, Set)), Set);
note_change({Module, Name, Arity}, MatchSpec, Set) ->
    store(Module, (in(Module, Set))#{{Name, Arity} => MatchSpec}, Set).

-spec store(module(), by_function(), by_module()) -> by_module().
store(Module, Functions, Set) when map_size(Functions) =:= 0 -> maps:remove(Module, Set);
store(Module, Functions, Set) -> Set#{Module => Functions}.

%% What a wildcard leaves in a module.
-spec uniform(module(), ferrotrace_vm:setting()) -> by_function().
uniform(_, false) -> #{};
uniform(Module, MatchSpec) -> maps:from_keys(ferrotrace_select:functions(Module), MatchSpec).

%% Functions that another tool has taken meanwhile are left alone.
-spec next_change(module(), t()) -> {ferrotrace_vm:pattern(), ferrotrace_vm:setting()} | none.
next_change(Module, #patterns{vm = Vm, kind = Kind, set = Set, tolerance = Tolerance} = Patterns) ->
    {Old, New} = {in(Module, Set), in(Module, goal(Patterns))},
    Foreign = if Old =:= New -> []; true -> ferrotrace_vm:foreign_functions(Vm, Module, Kind) end,
    Functions = ferrotrace_select:functions(Module) -- Foreign,
    Changing = [Function || Function <- Functions, setting(Function, Old) =/= setting(Function, New)],
    {Count, Commonest} = commonest([setting(Function, New) || Function <- Functions]),
    IsWildcardBetter = Foreign =:= [] andalso 1 + length(Functions) - Count < length(Changing),
    case Changing of
        [] ->
            none;
        [{Name, Arity} = Function | _] ->
            case IsWildcardBetter andalso is_allowed(Commonest, Functions, Old, New, Tolerance) of
                true -> {{Module, '_', '_'}, Commonest};
                false -> {{Module, Name, Arity}, setting(Function, New)}
            end
    end.

-spec setting({atom(), arity()}, by_function()) -> ferrotrace_vm:setting().
setting(Function, Functions) ->
    maps:get(Function, Functions, false).

%% With no tolerance, a wildcard has to leave each function as it was or as it is wanted.
-spec is_allowed(ferrotrace_vm:setting(), [{atom(), arity()}], by_function(), by_function(), tolerance()) -> boolean().
is_allowed(_, _, _, _, any) ->
    true;
is_allowed(Wildcard, Functions, Old, New, none) ->
    lists:all(fun(Function) -> lists:member(Wildcard, [setting(Function, Old), setting(Function, New)]) end, Functions).

-spec commonest([Value]) -> {non_neg_integer(), Value | false}.
commonest(Values) ->
    Count = fun(Value, Counts) -> maps:update_with(Value, fun(Sum) -> Sum + 1 end, 1, Counts) end,
    lists:max([{0, false} | [{Sum, Value} || {Value, Sum} <- maps:to_list(lists:foldl(Count, #{}, Values))]]).

-spec set_everywhere_if_better(t()) -> t().
set_everywhere_if_better(#patterns{vm = Vm, kind = Kind, queue = Queue} = Patterns) ->
    {Goal, Loaded} = {goal(Patterns), erlang:loaded()},
    {Count, Commonest} = commonest(lists:flatmap(fun(Module) -> uniform_setting(Module, Goal) end, Loaded)),
    IsBetter = length(Loaded) - Count < length(Queue),
    IsShared = fun(Module) -> ferrotrace_vm:foreign_functions(Vm, Module, Kind) =/= [] end,
    case IsBetter andalso not lists:any(IsShared, Loaded) of
        true ->
            ferrotrace_vm:set_functions(Vm, {'_', '_', '_'}, Kind, Commonest),
            %% A module may have been loaded in between.
            Note = fun(Module, Set) -> note_change({Module, '_', '_'}, Commonest, Set) end,
            plan_changes(Patterns#patterns{set = lists:foldl(Note, #{}, erlang:loaded())});
        false ->
            Patterns
    end.

%% The one setting that all of the module's functions are to have, if there is one.
-spec uniform_setting(module(), by_module()) -> [ferrotrace_vm:setting()].
uniform_setting(Module, Goal) when is_map_key(Module, Goal) ->
    Functions = map_get(Module, Goal),
    case {lists:usort(maps:values(Functions)), length(ferrotrace_select:functions(Module))} of
        {[MatchSpec], Count} when Count =:= map_size(Functions) -> [MatchSpec];
        _ -> []
    end;
uniform_setting(_, _) ->
    [false].

%% Those of the modules that have lost a pattern. It looks at up to `Probes` functions of each.
-spec find_lost([module()], pos_integer(), t()) -> [module()].
find_lost(Modules, Probes, #patterns{vm = Vm, kind = Kind, set = Set}) ->
    IsWhole = fun(Module) -> are_set(Vm, Kind, Module, maps:next(maps:iterator(in(Module, Set))), Probes) end,
    [Module || Module <- Modules, not IsWhole(Module)].

-spec are_set(ferrotrace_vm:t(), ferrotrace_vm:kind(), module(), tuple() | none, non_neg_integer()) -> boolean().
are_set(Vm, Kind, Module, {{Name, Arity}, _, Rest}, Probes) when Probes > 0 ->
    ferrotrace_vm:is_set(Vm, {Module, Name, Arity}, Kind) andalso
        are_set(Vm, Kind, Module, maps:next(Rest), Probes - 1);
are_set(_, _, _, _, _) ->
    true.

%% These modules were loaded anew, which leaves them no pattern but that for all new code.
-spec forget([{module(), ferrotrace_vm:setting()}], t()) -> t().
forget(Modules, #patterns{set = Set} = Patterns) ->
    Note = fun({Module, Setting}, Known) -> note_change({Module, '_', '_'}, Setting, Known) end,
    Patterns#patterns{set = lists:foldl(Note, Set, Modules)}.
