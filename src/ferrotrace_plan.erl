%% What a trace is to do, worked out from its spec and options before anything is set.
-module(ferrotrace_plan).
-include("ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/4, claims/1, wants_signal/1, classes/0, seen_classes/1, unselected/1, has_frames/1]).

-export_type([t/0, class/0]).

-type class() :: send | 'receive' | procs | running | gc | ports.
-type t() :: #{
    %% Whether the trace sets the VM up itself.
    managed := boolean(),
    spec := ferrotrace:spec(),
    %% The rules about functions.
    rules := [ferrotrace_spec:rule()],
    watchers := [ferrotrace_match_spec:watcher()],
    triggers := [ferrotrace_triggers:t()],
    %% The classes that are recorded, with the filter on each.
    classes := #{class() => true | [tuple()]},
    %% The limit of `calls`: the recorder's where each event is a line, and else the printer's.
    limit := {recorder | printer, ferrotrace:limit()} | none,
    options := ferrotrace_options:t(),
    %% What to add to this node's wall time, to get that of the node that started the trace.
    skew := integer(),
    %% For the budget.
    costs => ferrotrace_calibration:costs()
}.

-spec new(ferrotrace_options:mode(), ferrotrace:spec(), [ferrotrace_spec:rule()], ferrotrace_options:t()) -> t().
new(Mode, Spec, Rules, Options) ->
    {Messages, Functions} = lists:partition(fun ferrotrace_spec:is_message_rule/1, Rules),
    Listed = maps:from_keys(maps:get(events, Options, []), true),
    Triggers = lists:map(fun ferrotrace_triggers:parse/1, map_get(triggers, Options)),
    Counter =
        case Options of
            #{print := _, only := _} -> printer;
            #{print := _, tree := true} -> printer;
            #{} -> recorder
        end,
    #{
        managed => Mode =/= open,
        spec => Spec,
        rules => [Rule#{return := Return orelse is_map_key(only, Options)} || #{return := Return} = Rule <- Functions],
        watchers => ferrotrace_triggers:watchers(Triggers, Options),
        triggers => Triggers,
        classes => maps:merge(lists:foldl(fun add_message_rule/2, #{}, Messages), Listed),
        limit => case Mode of {calls, Limit} -> {Counter, Limit}; _ -> none end,
        options => Options,
        skew => 0
    }.

-spec add_message_rule(ferrotrace_spec:rule(), #{class() => true | [tuple()]}) -> #{class() => true | [tuple()]}.
add_message_rule(#{modules := Class, negated := true}, Classes) ->
    maps:remove(Class, Classes);
add_message_rule(#{modules := Class, clauses := Clauses}, Classes) ->
    case {maps:get(Class, Classes, []), Clauses} of
        {Earlier, [{Head, _, _} | _]} when is_list(Earlier), Head =/= '_' -> Classes#{Class => Earlier ++ Clauses};
        {Earlier, [{_, [_ | _], _} | _]} when is_list(Earlier) -> Classes#{Class => Earlier ++ Clauses};
        _ -> Classes#{Class => true}
    end.

%% What only one trace at a time can have.
-spec claims(t()) -> [{name, atom()} | vm | gc].
claims(#{managed := Managed, options := Options} = Plan) ->
    [{name, Name} || #{name := Name} <- [Options]] ++
        [vm || Managed, not ferrotrace_vm:has_sessions()] ++
        [gc || lists:member(gc, seen_classes(Plan))].

-spec wants_signal(t()) -> boolean().
wants_signal(#{triggers := Triggers}) ->
    lists:any(fun(#{on := On}) -> On =:= sigusr2 end, Triggers).

-spec classes() -> [{class(), Tags :: [atom()]}].
classes() ->
    [
        {send, [send, send_to_non_existing_process]},
        {'receive', ['receive']},
        {procs, [spawn, spawned, exit, link, unlink, getting_linked, getting_unlinked, register, unregister]},
        {running, [in, out]},
        {gc, [gc_minor_start, gc_minor_end, gc_major_start, gc_major_end, gc_max_heap_size]},
        {ports, [open, closed]}
    ].

%% The classes that the VM is asked for: those to record, and those for the triggers.
-spec seen_classes(t()) -> [class()].
seen_classes(#{managed := false}) ->
    [];
seen_classes(#{classes := Classes, triggers := Triggers}) ->
    lists:usort(maps:keys(Classes) ++ ferrotrace_triggers:flags(Triggers)).

%% The tags that only the triggers see.
-spec unselected(t()) -> [atom()].
unselected(#{classes := Classes} = Plan) ->
    Unrecorded = seen_classes(Plan) -- maps:keys(Classes),
    [Tag || {Class, Tags} <- classes(), lists:member(Class, Unrecorded), Tag <- Tags].

%% Whether any traced call can open a return frame.
-spec has_frames(t()) -> boolean().
has_frames(#{rules := Rules, watchers := Watchers}) ->
    lists:any(fun(#{return := Return}) -> Return end, Rules) orelse
        lists:any(fun ferrotrace_match_spec:opens_frame/1, Watchers).
