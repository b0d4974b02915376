%% What a trace is to do. Its options, spec and triggers are parsed here, once, before anything is set.
-module(ferrotrace_plan).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/3, parse_changes/2, update/2]).
-export([function_rules/1, recorded_classes/1, trigger_classes/1, seen_classes/1, has_frames/1]).
-export([wants_signal/1, log_levels/2, records_log/1, is_following/1, pulse/1]).

-export_type([t/0, changes/0, filters/0]).

-define(IMPLIED_MS, 1000).
%% A scheduler has room for the CPU samples of a slow pulse up to this rate.
-define(MAX_FRUGAL_HERTZ, 150).

-type t() :: #{
    %% Whether the trace sets the VM up itself. One that `open` made does not.
    managed := boolean(),
    %% Whether it has set anything there. One that only samples has not, until an update makes it.
    uses_vm := boolean(),
    %% The process that starts it. The fun of `run` has another, where that is the subscriber.
    caller := pid(),
    %% The spec as the user gave it, and its rules.
    spec := ferrotrace:spec(),
    rules := [ferrotrace_rule:t()],
    triggers := [ferrotrace_triggers:t()],
    watchers := [ferrotrace_match_spec:watcher()],
    %% The limit of `calls` or `follow`: the recorder's where each event is a line, and else the printer's.
    limit := {recorder | printer, ferrotrace:limit()} | none,
    options := ferrotrace_options:t(),
    %% Such a trace also shares one bound with the others that have it.
    has_default_budget := boolean(),
    %% What to add to this node's wall time, to get that of the node that started the trace.
    skew := integer()
}.
%% What `update` was given, checked and parsed.
-type changes() :: #{options := ferrotrace_options:t(), spec => ferrotrace:spec(), rules => [ferrotrace_rule:t()]}.
%% Classes of events, each with the match spec that filters it, or `true`.
-type filters() :: #{ferrotrace_class:t() => true | [tuple()]}.

-spec new(ferrotrace_options:mode(), ferrotrace:spec(), ferrotrace:options()) -> {ok, t()} | ferrotrace:error().
new(Mode, Spec, Given) ->
    try
        Options = value(ferrotrace_options:check(Mode, Given)),
        Triggers = ferrotrace_triggers:parse_all(Mode, Options),
        check_triggers(Triggers, Options),
        Watchers =
            ferrotrace_triggers:watchers(Triggers, Options) ++ ferrotrace_follow:entry_watchers(Options) ++
                ferrotrace_follow:telemetry_watchers(Options),
        {ok, note_use_of_vm(#{
            managed => Mode =/= open,
            uses_vm => false,
            caller => self(),
            spec => Spec,
            rules => parse_spec(Spec, Options),
            triggers => Triggers,
            watchers => Watchers,
            limit => limit(Mode, Options),
            options => lists:foldl(fun with_needs_of/2, Options, Triggers),
            has_default_budget => not is_map_key(budget, ferrotrace_options:as_map(Given)),
            skew => 0
        })}
    catch
        throw:Reason -> {error, Reason}
    end.

-spec value({ok, Value} | ferrotrace:error()) -> Value.
value({ok, Value}) -> Value;
value({error, Reason}) -> throw(Reason).

-spec check_triggers([ferrotrace_triggers:t()], ferrotrace_options:t()) -> ok.
check_triggers(Triggers, Options) ->
    case [On || is_map_key(follow, Options), #{on := On} = T <- Triggers, ferrotrace_triggers:classes(T) =:= [send]] of
        [] -> ok;
        [On | _] -> throw({bad_trigger, On, "a trace that follows requests needs the send flag for itself"})
    end.

-spec parse_spec(ferrotrace:spec(), ferrotrace_options:t()) -> [ferrotrace_rule:t()].
parse_spec(Spec, Options) ->
    Rules = value(ferrotrace_spec:parse(Spec, maps:get(syntax, Options, erlang))),
    IsSecret = ferrotrace_secrets:test(map_get(redact, Options)),
    [ferrotrace_rule:redact(Rule, IsSecret) || Rule <- Rules].

-spec limit(ferrotrace_options:mode(), ferrotrace_options:t()) -> {recorder | printer, ferrotrace:limit()} | none.
limit({calls, Limit}, #{print := _, only := _}) -> {printer, Limit};
limit({calls, Limit}, #{print := _, tree := true}) -> {printer, Limit};
limit({calls, Limit}, _) -> {recorder, Limit};
limit({follow, Count}, #{print := _, tree := true}) -> {printer, Count};
limit(_, _) -> none.

%% A snapshot needs a ring, and a threshold needs samples.
-spec with_needs_of(ferrotrace_triggers:t(), ferrotrace_options:t()) -> ferrotrace_options:t().
with_needs_of(#{on := On} = Trigger, Options) ->
    Sampling =
        case On of
            {mailbox, _} -> maps:merge(#{sample_processes => ?IMPLIED_MS}, Options);
            {memory, _} -> maps:merge(#{sample_memory => ?IMPLIED_MS}, Options);
            _ -> Options
        end,
    case ferrotrace_triggers:snapshot_paths(Trigger) of
        [] -> Sampling;
        _ -> ferrotrace_options:with_ring(Sampling)
    end.

%% Checks the changes for a trace that has these options. Only a managed trace has `procs`.
-spec parse_changes(ferrotrace:options(), ferrotrace_options:t()) -> {ok, changes()} | ferrotrace:error().
parse_changes(Given, Options) ->
    Mode = case Options of #{procs := _} -> start; #{} -> open end,
    try
        All = ferrotrace_options:as_map(Given),
        Changes = #{options => ferrotrace_options:check_changes(Mode, maps:remove(spec, All))},
        case All of
            #{procs := Procs} when is_map_key(follow, Options), Procs =/= all ->
                {error, {conflicting_options, procs, follow}};
            #{spec := _} when Mode =:= open -> {error, {not_for_open, spec}};
            #{spec := Spec} -> {ok, Changes#{spec => Spec, rules => parse_spec(Spec, Options)}};
            #{} -> {ok, Changes}
        end
    catch
        throw:Reason -> {error, Reason}
    end.

-spec update(t(), changes()) -> t().
update(#{options := Old, watchers := Watchers, has_default_budget := HadDefault} = Plan, #{options := New} = Changes) ->
    Options = maps:merge(Old, New),
    Updated = Plan#{
        has_default_budget := HadDefault andalso not is_map_key(budget, New),
        watchers := (Watchers -- ferrotrace_follow:telemetry_watchers(Old)) ++
            ferrotrace_follow:telemetry_watchers(Options)
    },
    note_use_of_vm(maps:merge(Updated, Changes#{options := Options})).

-spec note_use_of_vm(t()) -> t().
note_use_of_vm(#{uses_vm := HasUsed, rules := Rules, watchers := Watchers} = Plan) ->
    Uses = Rules =/= [] orelse Watchers =/= [] orelse seen_classes(Plan) =/= [] orelse is_following(Plan),
    Plan#{uses_vm := HasUsed orelse Uses}.

%% The milliseconds between two rounds of a trace's housekeeping. Waking for that is most of what a trace that only
%% samples costs an idle node, so with a `sample_budget` it comes less often. A ring file has to be kept up to date.
-spec pulse(t()) -> pos_integer().
pulse(#{options := #{sample_cpu := Hertz}}) when is_integer(Hertz), Hertz > ?MAX_FRUGAL_HERTZ ->
    100;
pulse(#{uses_vm := false, options := #{sample_budget := Percent} = Options}) when is_number(Percent) ->
    case {is_map_key(ring_file, Options), maps:with([stream, print, subscriber], Options) =/= #{}} of
        {true, _} -> 100;
        {false, true} -> 500;
        {false, false} -> 1000
    end;
pulse(#{}) ->
    100.

-spec is_following(t()) -> boolean().
is_following(#{options := Options}) ->
    is_map_key(follow, Options).

%% The rules about functions. `only` and `follow` need the end of each call.
-spec function_rules(t()) -> [ferrotrace_rule:t()].
function_rules(#{rules := Rules, options := Options}) ->
    OfFunctions = [Rule || Rule <- Rules, not ferrotrace_rule:is_about_messages(Rule)],
    case is_map_key(only, Options) orelse is_map_key(follow, Options) of
        true -> lists:map(fun ferrotrace_rule:timed/1, OfFunctions);
        false -> OfFunctions
    end.

%% The classes that come through process flags.
-spec recorded_classes(t()) -> filters().
recorded_classes(#{rules := Rules, options := Options} = Plan) ->
    FromSpec = lists:foldl(fun add_message_rule/2, #{}, lists:filter(fun ferrotrace_rule:is_about_messages/1, Rules)),
    Asked = maps:merge(FromSpec, maps:from_keys(maps:get(events, Options, []), true)),
    maps:with(flagged_classes(Plan), Asked).

%% A trace that follows requests has their messages already, and needs the `send` flag for itself.
-spec flagged_classes(t()) -> [ferrotrace_class:t()].
flagged_classes(Plan) ->
    case is_following(Plan) of
        true -> ferrotrace_class:all() -- [send, 'receive'];
        false -> ferrotrace_class:all()
    end.

-spec add_message_rule(ferrotrace_rule:t(), filters()) -> filters().
add_message_rule(#{modules := Class, negated := true}, Classes) ->
    maps:remove(Class, Classes);
add_message_rule(#{modules := Class, clauses := Clauses}, Classes) ->
    case {maps:get(Class, Classes, []), Clauses} of
        {Earlier, [{Head, _, _} | _]} when is_list(Earlier), Head =/= '_' -> Classes#{Class => Earlier ++ Clauses};
        {Earlier, [{_, [_ | _], _} | _]} when is_list(Earlier) -> Classes#{Class => Earlier ++ Clauses};
        _ -> Classes#{Class => true}
    end.

%% The classes that the VM is asked for because a trigger has to see them.
-spec trigger_classes(t()) -> [ferrotrace_class:t()].
trigger_classes(#{managed := false}) -> [];
trigger_classes(#{triggers := Triggers}) -> lists:usort(lists:flatmap(fun ferrotrace_triggers:classes/1, Triggers)).

%% All the classes that the VM is asked for.
-spec seen_classes(t()) -> [ferrotrace_class:t()].
seen_classes(Plan) ->
    lists:usort(maps:keys(recorded_classes(Plan)) ++ trigger_classes(Plan)).

%% Whether any traced call can open a return frame.
-spec has_frames(t()) -> boolean().
has_frames(#{watchers := Watchers} = Plan) ->
    IsTimed = fun(#{return := Return, duration := Duration}) -> Return orelse Duration end,
    lists:any(IsTimed, function_rules(Plan)) orelse lists:any(fun ferrotrace_match_spec:opens_frame/1, Watchers).

-spec wants_signal(t()) -> boolean().
wants_signal(#{triggers := Triggers}) ->
    lists:any(fun(#{on := On}) -> On =:= sigusr2 end, Triggers).

-spec log_levels(t(), IsMuted :: boolean()) -> [logger:level()].
log_levels(#{triggers := Triggers} = Plan, IsMuted) ->
    [warning || records_log(Plan), not IsMuted] ++ [Level || #{on := {log, Level}} <- Triggers].

-spec records_log(t()) -> boolean().
records_log(#{options := Options}) ->
    lists:member(log, maps:get(events, Options, [])).
