%% Keeps a trace's patterns right as code is loaded and reloaded, and as functions are muted.
-module(ferrotrace_code).
-include("ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([prepare/1, set/2, poll/2, mute/2, drop_frames/2, count/1, is_watched/2, is_traced/2, filtered/1]).

-export_type([t/0, muted/0]).

%% Up to this many modules get a witness, which costs a change to the VM each.
-define(WITNESSES, 20).
%% Roughly how many patterns one poll looks at.
-define(PROBES, 300).

-type muted() :: mfa() | {module(), '_', '_'}.
-type watchers() :: [{ferrotrace_match_spec:watcher(), [ferrotrace_select:t()]}].

-record(code, {
    vm :: ferrotrace_vm:t() | undefined,
    rules :: [ferrotrace_select:t()],
    watchers :: watchers(),
    call_tree :: boolean(),
    %% The match spec of every function, where that holds for any module and nothing is ever muted.
    on_load :: ferrotrace_match_spec:t() | false,
    %% A muted module keeps the functions that triggers watch. A muted function does not.
    muted = #{} :: #{muted() => []},
    frameless = #{} :: #{mfa() => []},
    %% As `erlang:loaded/0` gave them, so that one comparison shows that none came or went.
    loaded = [] :: [module()],
    %% The MD5 of each module that a rule is about.
    known = #{} :: #{module() => binary()},
    patterns = #{} :: #{module() => ferrotrace_vm:patterns()},
    %% How many functions of each module the trace's own rules select.
    counts = #{} :: #{module() => non_neg_integer()}
}).

-opaque t() :: #code{}.

%% Loads code and works the patterns out. Throws if the spec cannot be traced.
-spec prepare(ferrotrace_plan:t()) -> t().
prepare(#{rules := Rules, watchers := Watchers, options := #{call_tree := CallTree}} = Plan) ->
    Empty = #code{
        on_load = everywhere(Plan),
        rules = ferrotrace_select:resolve(Rules),
        watchers = [{Watcher, ferrotrace_select:resolve(Own)} || #{rules := Own} = Watcher <- Watchers],
        call_tree = CallTree
    },
    Loaded = erlang:loaded(),
    #code{patterns = Patterns} = Code = work_out(ferrotrace_select:traceable(Loaded), Empty#code{loaded = Loaded}),
    case ferrotrace_vm:taken_functions([{M, F, A} || {M, Own} <- maps:to_list(Patterns), {F, A} <- maps:keys(Own)]) of
        [] -> Code;
        Taken -> throw({already_traced, lists:sort(Taken)})
    end.

-spec everywhere(ferrotrace_plan:t()) -> ferrotrace_match_spec:t() | false.
everywhere(#{rules := [#{source := Source} = Rule], watchers := [], options := Options}) when
    map_get(call_tree, Options), map_get(budget, Options) =:= infinity
->
    Rule =:= ferrotrace_spec:rule(Source, #{modules => any})
        andalso ferrotrace_match_spec:build([ferrotrace_match_spec:own([Rule])], true);
everywhere(_) ->
    false.

-spec set(t(), ferrotrace_vm:t()) -> t().
set(#code{patterns = Patterns, on_load = OnLoad} = Code, Vm) ->
    Set = apply_to_vm(maps:keys(Patterns), Code#code{vm = Vm}),
    Set#code{on_load = OnLoad =/= false andalso ferrotrace_vm:set_on_load(Vm, OnLoad) andalso OnLoad}.

-spec apply_to_vm([module()], t()) -> t().
apply_to_vm(Modules, #code{vm = Vm, patterns = Patterns} = Code) ->
    ferrotrace_vm:set_functions(Vm, maps:from_list([{Module, maps:get(Module, Patterns, #{})} || Module <- Modules])),
    Set = ferrotrace_vm:functions(Vm),
    _ = [ferrotrace_vm:set_witness(Vm, Module) || map_size(Set) =< ?WITNESSES, Module <- maps:keys(Set)],
    Code#code{patterns = Set}.

-spec work_out([module()], t()) -> t().
work_out(Modules, Code) ->
    lists:foldl(fun work_out_module/2, Code, Modules).

-spec work_out_module(module(), t()) -> t().
work_out_module(Module, Code) ->
    Rules = ferrotrace_select:covers(Code#code.rules, Module),
    Watchers = [
        {Watcher, Own}
     || {Watcher, All} <- Code#code.watchers, [_ | _] = Own <- [ferrotrace_select:covers(All, Module)]
    ],
    case {Rules, Watchers} of
        {[], []} -> Code;
        _ -> work_out_covered(Module, Rules, Watchers, Code)
    end.

-spec work_out_covered(module(), [ferrotrace_select:t()], watchers(), t()) -> t().
work_out_covered(Module, Rules, Watchers, #code{known = Known, patterns = Patterns, counts = Counts} = Code) ->
    Md5 = md5(Module),
    Selected = [
        {{Name, Arity}, ferrotrace_select:applying(Rules, Name, Arity)}
     || {Name, Arity} <- ferrotrace_select:functions(Module)
    ],
    Own = maps:from_list([
        {Function, MatchSpec}
     || {{Name, Arity} = Function, Applying} <- Selected,
        MatchSpec <- [match_spec({Module, Name, Arity}, Applying, Watchers, Code)], MatchSpec =/= false
    ]),
    Code#code{
        known = Known#{Module => Md5},
        patterns = if map_size(Own) > 0 -> Patterns#{Module => Own}; true -> maps:remove(Module, Patterns) end,
        counts = Counts#{Module => length([Function || {Function, [_ | _]} <- Selected])}
    }.

-spec md5(module()) -> binary().
md5(Module) ->
    try erlang:get_module_info(Module, md5) catch error:badarg -> <<>> end.

-spec match_spec(mfa(), [ferrotrace_spec:rule()], watchers(), t()) -> ferrotrace_match_spec:t() | false.
match_spec(MFA, _, _, #code{muted = Muted}) when is_map_key(MFA, Muted) ->
    false;
match_spec({Module, Name, Arity} = MFA, Applying, Watchers, #code{muted = Muted, frameless = Frameless} = Code) ->
    Parties =
        [ferrotrace_match_spec:own(Applying) || not is_map_key({Module, '_', '_'}, Muted)] ++
            [
                ferrotrace_match_spec:watching(Watcher, ferrotrace_select:applying(Rules, Name, Arity))
             || {Watcher, Rules} <- Watchers
            ],
    Kept =
        case Frameless of
            #{MFA := _} -> lists:map(fun ferrotrace_match_spec:without_frames/1, Parties);
            #{} -> Parties
        end,
    try
        ferrotrace_match_spec:build(Kept, Code#code.call_tree)
    catch
        throw:too_many_patterns when Code#code.vm =:= undefined ->
            throw({bad_spec, MFA, "too many triggers have patterns on this function; join them with a guard"});
        throw:too_many_patterns ->
            false
    end.

%% Picks up the modules that are new or were reloaded, and gives those that it traces late. A lost
%% pattern means a reload, unless a witness says that another tool took it.
-spec poll(t(), MayBeReload :: boolean()) -> {ok, [module()], t()} | cleared.
poll(#code{vm = Vm, loaded = Before, known = Known, patterns = Patterns} = Code, MayBeReload) ->
    Loaded = erlang:loaded(),
    {Came, Gone} = if Loaded =:= Before -> {[], []}; true -> {Loaded -- Before, Before -- Loaded} end,
    Probes = max(1, ?PROBES div max(1, map_size(Patterns))),
    IsSet = fun(Module) ->
        Sample = lists:sublist(maps:keys(maps:get(Module, Patterns, #{})), Probes),
        lists:all(fun({Name, Arity}) -> ferrotrace_vm:is_set(Vm, {Module, Name, Arity}) end, Sample)
    end,
    IsSame = fun(Module) -> map_get(Module, Known) =:= md5(Module) end,
    {Same, Changed} = lists:partition(IsSame, maps:keys(Known) -- Gone),
    New = lists:uniq(Changed ++ ferrotrace_select:traceable(Came)),
    %% Reloading clears the patterns even when the code is the same.
    Lost = [Module || Module <- Same, not IsSet(Module)],
    WasTaken = fun(Module) -> not MayBeReload orelse ferrotrace_vm:has_witness(Module) end,
    case {lists:any(WasTaken, Lost), New ++ Lost, Gone} of
        {true, _, _} ->
            cleared;
        {false, [], []} ->
            {ok, [], Code#code{loaded = Loaded}};
        {false, Fresh, _} ->
            _ = [ferrotrace_vm:forget(Vm, Module) || Module <- Gone ++ Fresh, not IsSet(Module)],
            Remaining =
                Code#code{loaded = Loaded, known = maps:without(Gone, Known), patterns = maps:without(Gone, Patterns)},
            #code{patterns = Now} = Updated = apply_to_vm(Fresh, work_out(Fresh, Remaining)),
            {ok, [Module || Module <- Fresh, Code#code.on_load =:= false, is_map_key(Module, Now)], Updated}
    end.

-spec mute([muted()], t()) -> t().
mute(Targets, #code{muted = Muted} = Code) ->
    redo(Targets, Code#code{muted = maps:merge(Muted, maps:from_keys(Targets, []))}).

%% `false` if they were dropped before.
-spec drop_frames(mfa(), t()) -> t() | false.
drop_frames(MFA, #code{frameless = Frameless} = Code) ->
    not is_map_key(MFA, Frameless) andalso redo([MFA], Code#code{frameless = Frameless#{MFA => []}}).

-spec redo([muted()], t()) -> t().
redo(Targets, Code) ->
    Modules = lists:usort([Module || {Module, _, _} <- Targets]),
    apply_to_vm(Modules, work_out(Modules, Code)).

%% The functions that the trace's own rules select, and the patterns that are still set.
-spec count(t()) -> {Selected :: non_neg_integer(), Set :: non_neg_integer()}.
count(#code{counts = Counts, patterns = Patterns}) ->
    {lists:sum(maps:values(Counts)), lists:sum(lists:map(fun erlang:map_size/1, maps:values(Patterns)))}.

-spec is_traced(mfa(), t()) -> boolean().
is_traced({Module, Name, Arity}, #code{patterns = Patterns}) ->
    is_map_key({Name, Arity}, maps:get(Module, Patterns, #{})).

%% Whether a trigger or `within` needs the function.
-spec is_watched(mfa(), t()) -> boolean().
is_watched({Module, Name, Arity}, #code{watchers = Watchers}) ->
    Applies = fun({_, Rules}) ->
        ferrotrace_select:applying(ferrotrace_select:covers(Rules, Module), Name, Arity) =/= []
    end,
    lists:any(Applies, Watchers).

%% The functions that can cost time and give no event.
-spec filtered(t()) -> [mfa()].
filtered(#code{patterns = Patterns}) ->
    [
        {Module, Name, Arity}
     || {Module, Own} <- maps:to_list(Patterns), {{Name, Arity}, MatchSpec} <- maps:to_list(Own),
        ferrotrace_match_spec:is_filter(MatchSpec)
    ].
