%% A plan, resolved against this node: the functions and processes that it stands for just now.
%%
%% From that and from what is held back follows all that the VM is to have, which
%% `ferrotrace_settings` then brings about.
-module(ferrotrace_target).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([prepare/4, adopt/2, wanted/2, patterns/2, matched/1, classes/1, is_needed/2, deaf_triggers/2]).
-export([can_return/3, scan/2, follow_names/2, is_missing_a_name/1]).

-export_type([t/0, mute/0, wanted/0]).

%% How many patterns one scan looks at, and how many of the processes that `procs` lists.
-define(PATTERN_PROBES, 150).
-define(PROCESS_PROBES, 100).

%% Something that is held back: a function, a module, a function's results, or a class of events. With
%% `call` it is the flags through which processes give their calls, and with `seq_trace` all following.
-type mute() :: mfa() | {module(), '_', '_'} | {results, mfa()} | ferrotrace_class:t() | call | seq_trace.
-type wanted() :: #{
    kind := ferrotrace_vm:kind(),
    patterns := ferrotrace_patterns:by_module(),
    entries := ferrotrace_patterns:by_module(),
    is_following := boolean(),
    on_load := ferrotrace_vm:setting(),
    filters := ferrotrace_plan:filters(),
    population := ferrotrace_flags:population(),
    flags := [atom()]
}.

-record(target, {
    plan :: ferrotrace_plan:t(),
    code :: ferrotrace_code:t(),
    procs :: ferrotrace_procs:t()
}).

-opaque t() :: #target{}.

%% Loads code and sets nothing. Throws the reason if the plan cannot be traced. It can take seconds,
%% and any process may run it. `Hidden` are those that are not traced in any case.
-spec prepare(ferrotrace_plan:t(), Current :: t() | undefined, Hidden :: [pid() | port()], ferrotrace_vm:t()) -> t().
prepare(#{options := Options} = Plan, Current, Hidden, Vm) ->
    Procs =
        case has_same_procs(Plan, Current) of
            true -> Current#target.procs;
            false -> ferrotrace_procs:resolve(Options)
        end,
    _ = [ferrotrace_procs:resolve(Entries) || Current =:= undefined, #{entry_procs := Entries} <- [Options]],
    check_flags(flags(Plan, []), Procs, Hidden, Vm),
    refuse_if_taken(ferrotrace_vm:taken(Vm, {messages, ferrotrace_plan:recorded_classes(Plan)})),
    Code = ferrotrace_code:resolve(Plan),
    {Entries, Others} = ferrotrace_code:split_entries(ferrotrace_code:patterns(Code, []), Code),
    check_functions(Others, Vm),
    %% No update changes what is followed.
    case Current =:= undefined andalso ferrotrace_plan:is_following(Plan) of
        true -> check_following(Entries, Vm);
        false -> ok
    end,
    #target{plan = Plan, code = Code, procs = Procs}.

-spec check_functions(ferrotrace_patterns:by_module(), ferrotrace_vm:t()) -> ok.
check_functions(Patterns, Vm) ->
    Functions = [{Module, Name, Arity} || {Module, Some} <- maps:to_list(Patterns), {Name, Arity} <- maps:keys(Some)],
    refuse_if_taken(lists:sort(ferrotrace_vm:taken(Vm, {functions, Functions}))).

%% Any process can turn out to call an entry function, which sets a flag on it.
-spec check_following(ferrotrace_patterns:by_module(), ferrotrace_vm:t()) -> ok.
check_following(Entries, Vm) ->
    case ferrotrace_tokens:taken() of
        [] -> check_functions(Entries, Vm);
        [Taken | _] -> throw({already_traced, Taken})
    end,
    refuse_if_taken(ferrotrace_vm:taken(Vm, {flags, [new_processes, existing_processes]})),
    refuse_if_taken(ferrotrace_vm:taken(Vm, {messages, #{send => ferrotrace_follow:send_filter()}})).

-spec has_same_procs(ferrotrace_plan:t(), t() | undefined) -> boolean().
has_same_procs(#{options := #{procs := Procs}}, #target{plan = #{options := #{procs := Procs}}}) -> true;
has_same_procs(_, _) -> false.

-spec check_flags([atom()], ferrotrace_procs:t(), [pid() | port()], ferrotrace_vm:t()) -> ok.
check_flags([], _, _, _) ->
    ok;
check_flags(Flags, Procs, Hidden, Vm) ->
    Tracees = ferrotrace_procs:tracees(Procs),
    PortGroups = maps:with(Tracees, #{new_processes => new_ports, existing_processes => existing_ports}),
    Ports = case lists:member(ports, Flags) of true -> maps:values(PortGroups); false -> [] end,
    refuse_if_taken(ferrotrace_vm:taken(Vm, {flags, Tracees ++ Ports}) -- Hidden),
    case shared_gc(Flags, Procs, Vm) of
        [] -> ok;
        Shared -> throw({already_traced, {gc, Shared}})
    end.

-spec shared_gc([atom()], ferrotrace_procs:t(), ferrotrace_vm:t()) -> [ferrotrace_vm:who()].
shared_gc(Flags, Procs, Vm) ->
    case lists:member(garbage_collection, Flags) of
        true -> ferrotrace_procs:shared_gc(Procs, Vm);
        false -> []
    end.

-spec refuse_if_taken([term()]) -> ok.
refuse_if_taken([]) -> ok;
refuse_if_taken(Taken) -> throw({already_traced, Taken}).

%% Makes a prepared target the trace's. Call it in the trace's process, which then hears of the
%% deaths of named processes.
-spec adopt(t(), Current :: t() | undefined) -> t().
adopt(#target{plan = Plan, procs = Procs} = Prepared, Current) ->
    case has_same_procs(Plan, Current) of
        true ->
            Prepared#target{procs = Current#target.procs};
        false ->
            ferrotrace_procs:monitor_names(Procs),
            Prepared
    end.

-spec wanted(t(), [mute()]) -> wanted().
wanted(#target{plan = Plan, code = Code, procs = Procs} = Target, Mutes) ->
    {Entries, Others} = ferrotrace_code:split_entries(patterns(Target, Mutes), Code),
    #{
        kind => kind(Plan),
        patterns => Others,
        entries => Entries,
        is_following => ferrotrace_plan:is_following(Plan) andalso not lists:member(seq_trace, Mutes),
        on_load => ferrotrace_code:on_load(Code),
        filters => ferrotrace_plan:recorded_classes(Plan),
        population => ferrotrace_procs:population(Procs),
        flags => flags(Plan, Mutes)
    }.

%% Those of the entry functions are among them.
-spec patterns(t(), [mute()]) -> ferrotrace_patterns:by_module().
patterns(#target{code = Code}, Mutes) ->
    ferrotrace_code:patterns(Code, Mutes).

%% Meta patterns hold for every process, and cannot give `return_to`.
-spec kind(ferrotrace_plan:t()) -> ferrotrace_vm:kind().
kind(#{options := #{procs := all, call_tree := false}}) -> meta;
kind(#{}) -> local.

-spec flags(ferrotrace_plan:t(), [mute()]) -> [atom()].
flags(Plan, Mutes) ->
    Flags = fun
        (call) -> call_flags(Plan);
        (Class) -> [ferrotrace_class:flag(Class)]
    end,
    lists:flatmap(Flags, flagged_classes(Plan) -- Mutes).

%% All that can be muted beside functions.
-spec classes(t()) -> [ferrotrace_class:t() | call | seq_trace].
classes(#target{plan = Plan}) ->
    flagged_classes(Plan) ++ [seq_trace || ferrotrace_plan:is_following(Plan)].

-spec flagged_classes(ferrotrace_plan:t()) -> [ferrotrace_class:t() | call].
flagged_classes(Plan) ->
    case call_flags(Plan) of
        [] -> ferrotrace_plan:seen_classes(Plan);
        _ -> ferrotrace_plan:seen_classes(Plan) ++ [call]
    end.

-spec call_flags(ferrotrace_plan:t()) -> [atom()].
call_flags(#{watchers := Watchers, options := #{call_tree := CallTree, detail := Detail}} = Plan) ->
    case {kind(Plan), ferrotrace_plan:function_rules(Plan), Watchers} of
        {meta, _, _} -> [];
        {local, [], []} -> [];
        {local, _, _} -> [Flag || {Flag, true} <- [{call, true}, {return_to, CallTree}, {arity, Detail =/= full}]]
    end.

%% How many functions the spec selects, and how many processes there were at first.
-spec matched(t()) -> #{functions := non_neg_integer(), processes := non_neg_integer()}.
matched(#target{code = Code, procs = Procs}) ->
    #{functions => ferrotrace_code:count(Code), processes => ferrotrace_procs:count(Procs)}.

%% Whether a trigger, `within` or `follow` would miss what this holds back.
-spec is_needed(mute(), t()) -> boolean().
is_needed(seq_trace, _) ->
    true;
is_needed(Mute, #target{plan = Plan} = Target) ->
    lists:member(Mute, ferrotrace_plan:trigger_classes(Plan)) orelse deafened(Mute, Target) =/= [].

%% The watchers that miss calls or results through a mute. A muted module keeps what they watch.
-spec deafened(mute(), t()) -> [ferrotrace_match_spec:watcher()].
deafened(call, #target{plan = #{watchers := Watchers}}) ->
    Watchers;
deafened({_, _, Arity} = MFA, #target{code = Code}) when is_integer(Arity) ->
    ferrotrace_code:watchers(MFA, Code);
deafened({results, MFA}, #target{code = Code}) ->
    lists:filter(fun ferrotrace_match_spec:opens_frame/1, ferrotrace_code:watchers(MFA, Code));
deafened(_, _) ->
    [].

%% The numbers of the triggers that can miss their event while these are muted.
-spec deaf_triggers([mute()], t()) -> [pos_integer()].
deaf_triggers(Mutes, #target{plan = #{triggers := Triggers}} = Target) ->
    Deafened = [Bits || Mute <- Mutes, #{bits := Bits} <- deafened(Mute, Target)],
    MissesCalls = lists:any(fun(Mute) -> is_tuple(Mute) orelse Mute =:= call end, Mutes),
    IsDeaf = fun({Number, Trigger}) ->
        case {Trigger, ferrotrace_triggers:classes(Trigger)} of
            {_, [Class]} -> lists:member(Class, Mutes);
            {#{on := {event, _}}, []} -> MissesCalls;
            _ -> lists:any(fun(Bits) -> Bits band ferrotrace_triggers:bit(Number) =/= 0 end, Deafened)
        end
    end,
    [Number || {Number, _} <- lists:filter(IsDeaf, lists:enumerate(Triggers))].

%% False while another tool, which began during the mute, has what cannot be shared.
-spec can_return(mute(), t(), ferrotrace_vm:t()) -> boolean().
can_return(gc, #target{procs = Procs}, Vm) -> ferrotrace_procs:shared_gc(Procs, Vm) =:= [];
can_return(seq_trace, _, _) -> ferrotrace_tokens:taken() =:= [];
can_return(_, _, _) -> true.

%% Picks up the modules that were loaded or removed, and gives them with the time since which calls
%% may have been missed. `cleared` if another tool has taken our settings away.
-spec scan(t(), ferrotrace_settings:t()) -> {ok, [{module(), Since :: integer()}], t()} | cleared.
scan(#target{code = Code, procs = Procs} = Target, Settings) ->
    {#{loaded := Loaded, gone := Gone, same := Same, since := Since}, Scanned} = ferrotrace_code:scan(Code),
    Lost = ferrotrace_settings:find_lost(Same, max(1, ?PATTERN_PROBES div max(1, length(Same))), Settings),
    Vm = ferrotrace_settings:vm(Settings),
    Pids = lists:sublist(ferrotrace_procs:given_pids(Procs), ?PROCESS_PROBES),
    WasCleared = fun(Module) -> ferrotrace_vm:was_cleared(Vm, Module) end,
    case ferrotrace_settings:is_intact(Pids, Settings) andalso not lists:any(WasCleared, Lost) of
        true ->
            Changed = Loaded ++ [{Module, Since} || Module <- Lost ++ Gone],
            {ok, Changed, Target#target{code = ferrotrace_code:reload([Module || {Module, _} <- Changed], Scanned)}};
        false ->
            cleared
    end.

%% Looks the names in `procs` up again.
-spec follow_names(t(), ferrotrace_vm:t()) -> t().
follow_names(#target{plan = Plan, procs = Procs} = Target, Vm) ->
    IsSafe = fun(Successors) -> shared_gc(flags(Plan, []), Successors, Vm) =:= [] end,
    Target#target{procs = ferrotrace_procs:follow(IsSafe, Procs)}.

-spec is_missing_a_name(t()) -> boolean().
is_missing_a_name(#target{procs = Procs}) ->
    ferrotrace_procs:is_missing_any(Procs).
