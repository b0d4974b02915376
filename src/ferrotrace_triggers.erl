%% Checks triggers, and says what each needs of the VM and of the recorder.
-module(ferrotrace_triggers).
-include("ferrotrace_doc.hrl").
?MODULEDOC(false).
-include("ferrotrace_bits.hrl").

-export([check/2, parse/1, watchers/2, takes_stack_at_once/1, flags/1, settings/1]).

-export_type([t/0, action/0]).

-type action() :: stack | stop | {snapshot, ferrotrace:path()} | fun((map()) -> term()).
-type t() :: #{
    on := term(),
    rules := [ferrotrace_spec:rule()],
    gates := [atom()],
    actions := [action()],
    skip := non_neg_integer(),
    times := pos_integer() | infinity,
    cooldown := non_neg_integer(),
    delay := non_neg_integer()
}.

-define(GATES, [suspend, resume, toggle, suspend_this, resume_this]).
-define(IS_MS(Ms), (is_number(Ms) andalso Ms >= 0 andalso Ms < 1 bsl 40)).

%% Throws what is wrong with the `triggers` and `within` options. True if a trigger takes snapshots.
-spec check(ferrotrace_options:mode(), ferrotrace_options:t()) -> boolean().
check(Mode, #{triggers := Triggers} = Options) ->
    _ = [function_rules(Within) || #{within := Within} <- [Options]],
    lists:append([check_use(Mode, Trigger, parse(Trigger), Options) || Trigger <- Triggers]) =/= [].

-spec check_use(ferrotrace_options:mode(), term(), t(), ferrotrace_options:t()) -> Snapshots :: [true].
check_use(open, _, #{rules := [_ | _]}, _) ->
    throw({not_for_open, triggers});
check_use(_, Trigger, _, #{detail := null}) ->
    throw({bad_trigger, Trigger, "detail => null looks at no event"});
check_use(_, _, #{actions := Actions, times := Times}, #{overwrite := Overwrite}) ->
    [check_snapshot(Path, Times > 1 andalso not Overwrite) || {snapshot, Path} <- Actions].

%% Now, and not when the fault strikes.
-spec check_snapshot(ferrotrace:path(), NeedsNames :: boolean()) -> true.
check_snapshot(Path, NeedsNames) ->
    Varies = ferrotrace_path:is_numbered(Path) orelse string:find(Path, "%t") =/= nomatch,
    NeedsNames andalso not Varies andalso throw({needs_sequence, Path}),
    filelib:is_dir(filename:dirname(ferrotrace_path:expand(Path, 0))) orelse throw({file, Path, enoent}).

-spec parse(term()) -> t().
parse(Trigger) ->
    Refuse = fun(Why) -> throw({bad_trigger, Trigger, Why}) end,
    Given = try if is_map(Trigger) -> Trigger; true -> maps:from_list(Trigger) end catch error:badarg -> #{} end,
    is_map_key(on, Given) andalso is_map_key(do, Given) orelse Refuse("it has to be a map with 'on' and 'do'"),
    #{on := On, do := Do} = Given,
    map_size(maps:without([on, do, skip, times, cooldown, delay], Given)) =:= 0
        orelse Refuse("its keys are on, do, skip, times, cooldown and delay"),
    is_condition(On) orelse Refuse(
        "'on' takes {call | return | exception, Spec}, {exception, Spec, Class}, {slow, Spec, Ms}, "
        "abnormal_exit, {long_gc, Ms}, {event, Tag}, {mark, Term} or sigusr2"
    ),
    All = case Do of [_ | _] when length(Do) > 0 -> Do; _ -> [Do] end,
    {Gates, Actions} = lists:partition(fun(Action) -> lists:member(Action, ?GATES) end, All),
    lists:all(fun is_action/1, Actions) orelse Refuse(
        "'do' takes suspend, resume, toggle, suspend_this, resume_this, stack, {snapshot, Path}, stop, "
        "a fun of one argument, or a list of these"
    ),
    Defaults = #{skip => 0, times => if Actions =:= [] -> infinity; true -> 1 end, cooldown => 0, delay => 0},
    case maps:merge(Defaults, maps:remove(do, Given)) of
        #{skip := Skip, times := Times, cooldown := Cooldown, delay := Delay} = Numbers when
            is_integer(Skip), Skip >= 0, Skip < 1 bsl 60, ?IS_MS(Cooldown), is_integer(Delay), ?IS_MS(Delay),
            Times =:= infinity orelse (is_integer(Times) andalso Times > 0 andalso Times < 1 bsl 60)
        ->
            Numbers#{rules => rules(On), gates => Gates, actions => Actions};
        _ ->
            Refuse("skip, cooldown and delay take integers from 0, and times one from 1 or infinity")
    end.

-spec is_condition(term()) -> boolean().
is_condition({Kind, _}) when Kind =:= call; Kind =:= return; Kind =:= exception; Kind =:= mark -> true;
is_condition({exception, _, Class}) -> lists:member(Class, [error, exit, throw]);
is_condition({slow, _, Ms}) -> ?IS_MS(Ms);
is_condition({long_gc, Ms}) -> ?IS_MS(Ms);
is_condition({event, Tag}) -> lists:keymember(Tag, 1, tags());
is_condition(On) -> On =:= abnormal_exit orelse On =:= sigusr2.

-spec is_action(term()) -> boolean().
is_action({snapshot, Path}) -> ferrotrace_path:is_path(Path);
is_action(Action) -> Action =:= stack orelse Action =:= stop orelse is_function(Action, 1).

-spec rules(term()) -> [ferrotrace_spec:rule()].
rules(On) ->
    case lists:member(name(On), [call, return, exception, slow]) of
        true -> function_rules(element(2, On));
        false -> []
    end.

-spec function_rules(term()) -> [ferrotrace_spec:rule()].
function_rules(Spec) ->
    case ferrotrace_spec:parse(Spec) of
        {ok, Rules} ->
            Rules =/= [] andalso not lists:any(fun ferrotrace_spec:is_message_rule/1, Rules)
                orelse throw({bad_spec, Spec, "here the spec has to name functions; for messages use {event, Tag}"}),
            Rules;
        {error, Reason} ->
            throw(Reason)
    end.

-spec name(term()) -> atom().
name(On) when is_tuple(On) -> element(1, On);
name(On) -> On.

%% Each tag, and the event classes that bring it. Calls come from the trace's own spec.
-spec tags() -> [{atom(), [atom()]}].
tags() ->
    [{Tag, [Class]} || {Class, Tags} <- ferrotrace_plan:classes(), Tag <- Tags] ++
        [{Tag, []} || Tag <- [call, return_to, return_from, exception_from]].

%% The functions that triggers and `within` watch, with the bits that a matching call carries.
-spec watchers([t()], ferrotrace_options:t()) -> [ferrotrace_match_spec:watcher()].
watchers(Triggers, Options) ->
    Numbered = lists:enumerate(Triggers),
    [#{rules => function_rules(Spec), bits => ?WITHIN bor ?FRAME, stack => false} || #{within := Spec} <- [Options]] ++
        [#{
            rules => Rules,
            bits => (1 bsl (Number - 1)) bor if element(1, On) =:= call -> 0; true -> ?FRAME end,
            stack => takes_stack_at_once(Trigger)
        } || {Number, #{on := On, rules := [_ | _] = Rules} = Trigger} <- Numbered].

%% A call's match spec can take the stack at the very moment.
-spec takes_stack_at_once(t()) -> boolean().
takes_stack_at_once(#{on := On, actions := Actions}) ->
    name(On) =:= call andalso lists:member(stack, Actions).

%% The event classes that the triggers have to see.
-spec flags([t()]) -> [atom()].
flags(Triggers) ->
    lists:usort(lists:append([
        case On of
            abnormal_exit -> [procs];
            {long_gc, _} -> [gc];
            {event, Tag} -> element(2, lists:keyfind(Tag, 1, tags()));
            _ -> []
        end
     || #{on := On} <- Triggers
    ])).

-spec settings(t()) -> map().
settings(Trigger) ->
    #{on := On, gates := Gates, actions := Actions, skip := Skip, times := Times, cooldown := Cooldown} = Trigger,
    Nanoseconds = fun(Ms) -> round(Ms * 1000000) end,
    #{
        name => name(On),
        on => case On of
            {exception, _} -> any_exception;
            {exception, _, Class} -> {exception, Class};
            {slow, _, Ms} -> {slow, Nanoseconds(Ms)};
            {long_gc, Ms} -> {long_gc, Nanoseconds(Ms)};
            {Kind, _} when Kind =:= call; Kind =:= return -> Kind;
            sigusr2 -> signal;
            _ -> On
        end,
        gates => Gates,
        notifies => Actions =/= [],
        stack => takes_stack_at_once(Trigger),
        skip => Skip,
        times => if Times =:= infinity -> nil; true -> Times end,
        cooldown => Nanoseconds(Cooldown)
    }.
