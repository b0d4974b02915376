%% Works out the pattern of each function that a plan selects, and keeps that right as code is loaded.
-module(ferrotrace_code).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([resolve/1, patterns/2, split_entries/2, on_load/1, count/1, watchers/2]).
-export([scan/1, reload/2]).

-export_type([t/0, scan/0]).

%% How many modules one scan looks at, so that its cost does not grow with the node.
-define(MODULES_IN_A_SCAN, 150).

-type conflict() :: too_many_patterns | different_shows.
-type if_conflict() :: fun((mfa(), conflict()) -> false).
-type watchers() :: [{ferrotrace_match_spec:watcher(), [ferrotrace_select:t()]}].
%% Times are monotonic nanoseconds, from which on calls to those modules may have been missed.
-type scan() :: #{
    %% Modules that are new, or have other code now.
    loaded := [{module(), Since :: integer()}],
    gone := [module()],
    %% Modules that were looked at and have the same code. Loading that again clears patterns too.
    same := [module()],
    since := integer()
}.

-record(code, {
    rules :: [ferrotrace_select:t()],
    watchers :: watchers(),
    call_tree :: boolean(),
    is_following :: boolean(),
    %% The match spec of every function, where that holds for any module and nothing is ever muted.
    on_load :: ferrotrace_vm:setting(),
    %% As `erlang:loaded/0` gave them, so that one comparison shows that none came or went.
    loaded = [] :: [module()],
    %% For each module that a rule is about: its MD5, its patterns when nothing is held back, and how
    %% many of its functions the trace's own rules select.
    md5s = #{} :: #{module() => binary()},
    patterns = #{} :: ferrotrace_patterns:by_module(),
    counts = #{} :: #{module() => non_neg_integer()},
    %% Scans go through those modules in rounds. These are still to come in this round.
    unscanned = [] :: [module()],
    scanned_at :: integer(),
    round_began :: integer(),
    last_round_began :: integer()
}).

-opaque t() :: #code{}.

%% Loads code and works the patterns out. Throws if the spec cannot be traced.
-spec resolve(ferrotrace_plan:t()) -> t().
resolve(#{watchers := Watchers, options := #{call_tree := CallTree}} = Plan) ->
    Now = erlang:monotonic_time(nanosecond),
    Empty = #code{
        rules = ferrotrace_select:resolve(ferrotrace_plan:function_rules(Plan)),
        watchers = [{Watcher, resolve_watcher(Watcher)} || Watcher <- Watchers],
        is_following = ferrotrace_plan:is_following(Plan),
        call_tree = CallTree,
        on_load = everywhere(ferrotrace_plan:function_rules(Plan), Plan),
        scanned_at = Now,
        round_began = Now,
        last_round_began = Now
    },
    Loaded = erlang:loaded(),
    work_out(ferrotrace_select:traceable(Loaded), fun refuse/2, Empty#code{loaded = Loaded}).

%% A node that has no `telemetry` has none of its events, and that is no mistake.
-spec resolve_watcher(ferrotrace_match_spec:watcher()) -> [ferrotrace_select:t()].
resolve_watcher(#{rules := Rules} = Watcher) ->
    case ferrotrace_match_spec:role(Watcher) of
        telemetry -> ferrotrace_select:resolve_leniently(Rules);
        _ -> ferrotrace_select:resolve(Rules)
    end.

-spec refuse(mfa(), conflict()) -> no_return().
refuse(MFA, too_many_patterns) ->
    throw({bad_spec, MFA, "too many triggers have patterns on this function; join them with a guard"});
refuse(MFA, different_shows) ->
    throw({bad_spec, MFA, "two rules show different values of this function; show them all in one rule"}).

-spec everywhere([ferrotrace_rule:t()], ferrotrace_plan:t()) -> ferrotrace_vm:setting().
everywhere([#{source := Source} = Rule], #{watchers := [], options := #{call_tree := true, budget := infinity}}) ->
    case ferrotrace_rule:new(Source, #{modules => any}) of
        Rule -> ferrotrace_match_spec:build(ferrotrace_match_spec:of_rules([Rule]), true);
        _ -> false
    end;
everywhere(_, _) ->
    false.

%% `IfConflict` gives the setting of a function whose rules cannot be put together.
-spec work_out([module()], if_conflict(), t()) -> t().
work_out(Modules, IfConflict, Code) ->
    WorkOut = fun(Module, Known) ->
        case about(Module, Known) of
            {[], []} -> Known;
            {Rules, Watchers} -> work_out_module(Module, Rules, Watchers, IfConflict, Known)
        end
    end,
    lists:foldl(WorkOut, Code, Modules).

%% The rules and the watchers that are about the module.
-spec about(module(), t()) -> {[ferrotrace_select:t()], watchers()}.
about(Module, #code{rules = Rules, watchers = Watchers}) ->
    Narrowed = [{Watcher, ferrotrace_select:covers(All, Module)} || {Watcher, All} <- Watchers],
    {ferrotrace_select:covers(Rules, Module), [Entry || {_, [_ | _]} = Entry <- Narrowed]}.

-spec work_out_module(module(), [ferrotrace_select:t()], watchers(), if_conflict(), t()) -> t().
work_out_module(Module, Rules, Watchers, IfConflict, #code{md5s = Md5s, patterns = All, counts = Counts} = Code) ->
    Md5 = md5(Module),
    Add = fun({Name, Arity} = Function, {Patterns, Count}) ->
        Applying = ferrotrace_select:applying(Rules, Name, Arity),
        Setting =
            try
                ferrotrace_match_spec:build(parties(Function, Applying, Watchers, Code), Code#code.call_tree)
            catch
                throw:Conflict -> IfConflict({Module, Name, Arity}, Conflict)
            end,
        IsCounted = Applying =/= [] orelse is_entry(Function, Watchers),
        {put_setting(Function, Setting, Patterns), if IsCounted -> Count + 1; true -> Count end}
    end,
    {Patterns, Count} = lists:foldl(Add, {#{}, 0}, ferrotrace_select:functions(Module)),
    Code#code{
        md5s = Md5s#{Module => Md5},
        patterns = put_module(Module, Patterns, All),
        counts = Counts#{Module => Count}
    }.

%% Everyone who is interested in a function: the trace's own rules, and each watcher.
-spec parties({atom(), arity()}, [ferrotrace_rule:t()], watchers(), t()) -> [ferrotrace_match_spec:party()].
parties({Name, Arity} = Function, Applying, Watchers, #code{is_following = IsFollowing}) ->
    Watching = [
        Party
     || {Watcher, Rules} <- Watchers,
        Party <- ferrotrace_match_spec:watching(Watcher, ferrotrace_select:applying(Rules, Name, Arity))
    ],
    Own = ferrotrace_match_spec:of_rules(Applying),
    case {IsFollowing, is_entry(Function, Watchers)} of
        {false, _} -> Own ++ Watching;
        {true, true} -> Watching;
        {true, false} -> lists:map(fun ferrotrace_match_spec:inside_requests/1, Own) ++ Watching
    end.

%% The watchers are those about the function's module.
-spec is_entry({atom(), arity()}, watchers()) -> boolean().
is_entry({Name, Arity}, Watchers) ->
    Selects = fun({Watcher, Rules}) ->
        ferrotrace_match_spec:role(Watcher) =:= entry andalso ferrotrace_select:applying(Rules, Name, Arity) =/= []
    end,
    lists:any(Selects, Watchers).

%% The patterns of the entry functions, and all the others.
-spec split_entries(ferrotrace_patterns:by_module(), t()) ->
    {ferrotrace_patterns:by_module(), ferrotrace_patterns:by_module()}.
split_entries(All, #code{is_following = false}) ->
    {#{}, All};
split_entries(All, Code) ->
    Split = fun(Module, Patterns, {Entries, Others}) ->
        {_, Watchers} = about(Module, Code),
        Own = maps:filter(fun(Function, _) -> is_entry(Function, Watchers) end, Patterns),
        {put_module(Module, Own, Entries), put_module(Module, maps:without(maps:keys(Own), Patterns), Others)}
    end,
    maps:fold(Split, {#{}, #{}}, All).

-spec put_setting({atom(), arity()}, ferrotrace_vm:setting(), ferrotrace_patterns:by_function()) ->
    ferrotrace_patterns:by_function().
put_setting(Function, false, Patterns) -> maps:remove(Function, Patterns);
put_setting(Function, MatchSpec, Patterns) -> Patterns#{Function => MatchSpec}.

-spec put_module(module(), ferrotrace_patterns:by_function(), ferrotrace_patterns:by_module()) ->
    ferrotrace_patterns:by_module().
put_module(Module, Patterns, All) when map_size(Patterns) =:= 0 -> maps:remove(Module, All);
put_module(Module, Patterns, All) -> All#{Module => Patterns}.

-spec md5(module()) -> binary().
md5(Module) ->
    try erlang:get_module_info(Module, md5) catch error:badarg -> <<>> end.

%% The patterns, less what is held back. A muted module keeps the functions that triggers watch. A
%% muted function does not.
-spec patterns(t(), [ferrotrace_target:mute()]) -> ferrotrace_patterns:by_module().
patterns(#code{patterns = Full} = Code, Mutes) ->
    ByModule = maps:groups_from_list(fun muted_module/1, Mutes),
    Lighten = fun(Module, Patterns, All) ->
        put_module(Module, lighten(Module, Patterns, map_get(Module, ByModule), Code), All)
    end,
    maps:fold(Lighten, Full, maps:with(maps:keys(ByModule), Full)).

-spec muted_module(ferrotrace_target:mute()) -> module() | [].
muted_module({Module, _, _}) -> Module;
muted_module({results, {Module, _, _}}) -> Module;
muted_module(_) -> [].

-spec lighten(module(), ferrotrace_patterns:by_function(), [ferrotrace_target:mute()], t()) ->
    ferrotrace_patterns:by_function().
lighten(Module, Patterns, Mutes, #code{call_tree = CallTree} = Code) ->
    Unmuted = maps:without([{Name, Arity} || {_, Name, Arity} <- Mutes], Patterns),
    Frameless = [{Name, Arity} || {results, {_, Name, Arity}} <- Mutes],
    {AllRules, Watchers} = about(Module, Code),
    {Rules, Changing} =
        case lists:member({Module, '_', '_'}, Mutes) of
            true -> {[], Unmuted};
            false -> {AllRules, maps:with(Frameless, Unmuted)}
        end,
    Rebuild = fun({Name, Arity} = Function, _, Rebuilt) ->
        Parties = parties(Function, ferrotrace_select:applying(Rules, Name, Arity), Watchers, Code),
        Kept =
            case lists:member(Function, Frameless) of
                true -> lists:map(fun ferrotrace_match_spec:without_frames/1, Parties);
                false -> Parties
            end,
        put_setting(Function, ferrotrace_match_spec:build(Kept, CallTree), Rebuilt)
    end,
    case {Rules, Watchers} of
        {[], []} -> #{};
        _ -> maps:fold(Rebuild, Unmuted, Changing)
    end.

-spec on_load(t()) -> ferrotrace_vm:setting().
on_load(#code{on_load = OnLoad}) ->
    OnLoad.

%% How many functions the trace's own rules select, with its entry functions.
-spec count(t()) -> non_neg_integer().
count(#code{counts = Counts}) ->
    lists:sum(maps:values(Counts)).

%% The triggers that need the function, and `within` if that does.
-spec watchers(mfa(), t()) -> [ferrotrace_match_spec:watcher()].
watchers({Module, Name, Arity}, Code) ->
    {_, Watchers} = about(Module, Code),
    [Watcher || {Watcher, Rules} <- Watchers, ferrotrace_select:applying(Rules, Name, Arity) =/= []].

%% Looks for modules that came or went, and at the code of the next few that are known.
-spec scan(t()) -> {scan(), t()}.
scan(#code{unscanned = [], md5s = Md5s, round_began = Began} = Code) when map_size(Md5s) > 0 ->
    Now = erlang:monotonic_time(nanosecond),
    scan(Code#code{unscanned = maps:keys(Md5s), round_began = Now, last_round_began = Began});
scan(#code{loaded = Before, md5s = Md5s, unscanned = Unscanned, scanned_at = ScannedAt} = Code) ->
    {Now, Loaded} = {erlang:monotonic_time(nanosecond), erlang:loaded()},
    {Came, Gone} =
        case Loaded of
            Before -> {[], []};
            _ -> {ferrotrace_select:traceable(Loaded -- Before), Before -- Loaded}
        end,
    {Batch, Later} = lists:split(min(?MODULES_IN_A_SCAN, length(Unscanned)), Unscanned),
    Known = [Module || Module <- (Batch -- Gone) -- Came, is_map_key(Module, Md5s)],
    {Same, Changed} = lists:partition(fun(Module) -> map_get(Module, Md5s) =:= md5(Module) end, Known),
    Since = Code#code.last_round_began,
    Fresh = [{Module, ScannedAt} || Module <- Came] ++ [{Module, Since} || Module <- Changed],
    Scan = #{loaded => Fresh, gone => Gone, same => Same, since => Since},
    {Scan, Code#code{loaded = Loaded, unscanned = Later, scanned_at = Now}}.

%% Works these modules out anew. One that is no longer loaded is forgotten.
-spec reload([module()], t()) -> t().
reload(Modules, #code{md5s = Md5s, patterns = Patterns} = Code) ->
    Without = Code#code{md5s = maps:without(Modules, Md5s), patterns = maps:without(Modules, Patterns)},
    work_out(lists:filter(fun erlang:module_loaded/1, Modules), fun(_, _) -> false end, Without).
