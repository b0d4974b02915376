%% Checks triggers, and says what each needs of the VM and of the recorder.
-module(ferrotrace_triggers).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).
-include("../ferrotrace_bits.hrl").

-export([parse_all/2, snapshot_paths/1, watchers/2, bit/1, takes_stack_at_once/1, classes/1, settings/1]).
-export([severity/1]).

-export_type([t/0, action/0]).

-type action() :: stack | stop | {snapshot, ferrotrace:path()} | fun((map()) -> term()).
-type t() :: #{
    on := term(),
    rules := [ferrotrace_rule:t()],
    %% For `{exit, Pattern}`.
    reasons := ferrotrace_matcher:t(),
    gates := [atom()],
    actions := [action()],
    skip := non_neg_integer(),
    times := pos_integer() | infinity,
    cooldown := non_neg_integer(),
    delay := non_neg_integer()
}.

-define(GATES, [suspend, resume, toggle, suspend_this, resume_this]).
-define(LOG_LEVELS, [emergency, alert, critical, error, warning, notice, info, debug]).
%% The longest that `receive` can wait.
-define(MAX_DELAY, 16#FFFFFFFF).
-define(IS_MS(Ms), (is_number(Ms) andalso Ms >= 0 andalso Ms < 1 bsl 40)).

%% Throws what is wrong with the `triggers` option.
-spec parse_all(ferrotrace_options:mode(), ferrotrace_options:t()) -> [t()].
parse_all(Mode, #{triggers := Triggers} = Options) ->
    [check_use(Mode, Given, parse(Given, maps:get(syntax, Options, erlang)), Options) || Given <- Triggers].

-spec check_use(ferrotrace_options:mode(), term(), t(), ferrotrace_options:t()) -> t().
check_use(open, _, #{rules := [_ | _]}, _) ->
    throw({not_for_open, triggers});
check_use(_, Given, _, #{detail := null}) ->
    refuse(Given, "detail => null looks at no event");
check_use(_, _, #{times := Times} = Trigger, #{overwrite := Overwrite}) ->
    NeedsNames = Times > 1 andalso not Overwrite,
    lists:foreach(fun(Path) -> check_snapshot(Path, NeedsNames) end, snapshot_paths(Trigger)),
    Trigger.

-spec snapshot_paths(t()) -> [ferrotrace:path()].
snapshot_paths(#{actions := Actions}) ->
    [Path || {snapshot, Path} <- Actions].

%% A path that cannot be used is refused now, and not when the fault strikes.
-spec check_snapshot(ferrotrace:path(), NeedsNames :: boolean()) -> ok.
check_snapshot(Path, NeedsNames) ->
    Varies = ferrotrace_path:is_numbered(Path) orelse string:find(Path, "%t") =/= nomatch,
    HasFolder = filelib:is_dir(filename:dirname(ferrotrace_path:expand(Path, 0))),
    if
        NeedsNames, not Varies -> throw({needs_sequence, Path});
        not HasFolder -> throw({file, Path, enoent});
        true -> ok
    end.

-spec parse(term(), erlang | elixir) -> t().
parse(Trigger, Syntax) ->
    #{on := On, do := Do} = Given = as_map(Trigger),
    All = case Do of [_ | _] when length(Do) > 0 -> Do; _ -> [Do] end,
    {Gates, Actions} = lists:partition(fun(Action) -> lists:member(Action, ?GATES) end, All),
    Defaults = #{skip => 0, times => if Actions =:= [] -> infinity; true -> 1 end, cooldown => 0, delay => 0},
    Parsed = maps:merge(Defaults, maps:remove(do, Given)),
    Checks = [
        {map_size(maps:without([on | maps:keys(Defaults)], Parsed)) =:= 0,
            "its keys are on, do, skip, times, cooldown and delay"},
        {is_condition(On),
            "'on' takes `{call | return | exception, Spec}`, `{exception, Spec, Class}`, `{slow, Spec, Ms}`, "
            "`abnormal_exit`, `{exit, Pattern}`, `{long_gc, Ms}`, `{mailbox, Length}`, `{memory, Bytes}`, "
            "`{log, Level}`, `{event, Tag}`, `{mark, Term}` or `sigusr2`"},
        {lists:all(fun is_action/1, Actions),
            "'do' takes `suspend`, `resume`, `toggle`, `suspend_this`, `resume_this`, `stack`, `{snapshot, Path}`, "
            "`stop`, a fun of one argument, or a list of these"},
        {has_valid_numbers(Parsed), "skip, cooldown and delay take integers from 0, and times one from 1 or infinity"},
        {map_get(delay, Parsed) =< ?MAX_DELAY, "delay can be at most 4294967295 ms, which is 49 days"}
    ],
    case lists:keyfind(false, 1, Checks) of
        {false, Why} -> refuse(Trigger, Why);
        false -> Parsed#{rules => rules(On), reasons => reasons(On, Syntax), gates => Gates, actions => Actions}
    end.

-spec as_map(term()) -> map().
as_map(Trigger) ->
    case try ferrotrace_options:as_map(Trigger) catch throw:_ -> #{} end of
        #{on := _, do := _} = Given -> Given;
        #{} -> refuse(Trigger, "it has to be a map with 'on' and 'do'")
    end.

-spec refuse(term(), string()) -> no_return().
refuse(Trigger, Why) ->
    throw({bad_trigger, Trigger, Why}).

-spec has_valid_numbers(map()) -> boolean().
has_valid_numbers(#{skip := Skip, times := Times, cooldown := Cooldown, delay := Delay}) ->
    IsCount = fun(Count, Least) -> is_integer(Count) andalso Count >= Least andalso Count < 1 bsl 60 end,
    IsCount(Skip, 0) andalso (Times =:= infinity orelse IsCount(Times, 1)) andalso ?IS_MS(Cooldown)
        andalso is_integer(Delay) andalso ?IS_MS(Delay).

-spec is_condition(term()) -> boolean().
is_condition({Kind, _}) when Kind =:= call; Kind =:= return; Kind =:= exception; Kind =:= mark -> true;
is_condition({exception, _, Class}) -> lists:member(Class, [error, exit, throw]);
is_condition({slow, _, Ms}) -> ?IS_MS(Ms);
is_condition({long_gc, Ms}) -> ?IS_MS(Ms);
is_condition({Kind, Limit}) when Kind =:= mailbox; Kind =:= memory -> is_integer(Limit) andalso Limit > 0;
is_condition({log, Level}) -> lists:member(Level, ?LOG_LEVELS);
is_condition({exit, Pattern}) -> is_binary(Pattern) orelse is_list(Pattern);
is_condition({event, Tag}) -> ferrotrace_class:of_tag(Tag) =/= unknown;
is_condition(On) -> On =:= abnormal_exit orelse On =:= sigusr2.

-spec is_action(term()) -> boolean().
is_action({snapshot, Path}) -> ferrotrace_path:is_path(Path);
is_action(Action) -> Action =:= stack orelse Action =:= stop orelse is_function(Action, 1).

-spec rules(term()) -> [ferrotrace_rule:t()].
rules(On) ->
    case lists:member(name(On), [call, return, exception, slow]) of
        true -> ferrotrace_spec:function_rules(element(2, On));
        false -> []
    end.

-spec reasons(term(), erlang | elixir) -> ferrotrace_matcher:t().
reasons({exit, Pattern}, Syntax) -> ferrotrace_matcher:new(Pattern, Syntax);
reasons(_, _) -> [].

%% As the recorder takes a level: the worse, the lower.
-spec severity(logger:level()) -> 0..7.
severity(Level) ->
    length(lists:takewhile(fun(Worse) -> Worse =/= Level end, ?LOG_LEVELS)).

-spec name(term()) -> atom().
name(On) when is_tuple(On) -> element(1, On);
name(On) -> On.

%% The functions that triggers and `within` watch, with the bits that a matching call carries.
%% Throws what is wrong with `within`.
-spec watchers([t()], ferrotrace_options:t()) -> [ferrotrace_match_spec:watcher()].
watchers(Triggers, #{within := Spec} = Options) ->
    Within = #{rules => ferrotrace_spec:function_rules(Spec), bits => ?WITHIN bor ?FRAME, stack => false},
    [Within | watchers(Triggers, maps:remove(within, Options))];
watchers(Triggers, #{}) ->
    [watcher(Number, Trigger) || {Number, #{rules := [_ | _]} = Trigger} <- lists:enumerate(Triggers)].

-spec watcher(pos_integer(), t()) -> ferrotrace_match_spec:watcher().
watcher(Number, #{on := On, rules := Rules} = Trigger) ->
    Frame = case name(On) of call -> 0; _ -> ?FRAME end,
    #{rules => Rules, bits => bit(Number) bor Frame, stack => takes_stack_at_once(Trigger)}.

%% What stands for the trigger with this number among a watcher's bits.
-spec bit(pos_integer()) -> pos_integer().
bit(Number) ->
    1 bsl (Number - 1).

%% A call's match spec can take the stack at the very moment.
-spec takes_stack_at_once(t()) -> boolean().
takes_stack_at_once(#{on := On, actions := Actions}) ->
    name(On) =:= call andalso lists:member(stack, Actions).

%% The classes of events that the trigger has to see.
-spec classes(t()) -> [ferrotrace_class:t()].
classes(#{on := abnormal_exit}) ->
    [procs];
classes(#{on := {exit, _}}) ->
    [procs];
classes(#{on := {long_gc, _}}) ->
    [gc];
classes(#{on := {event, Tag}}) ->
    case ferrotrace_class:of_tag(Tag) of
        {ok, Class} -> [Class];
        calls -> []
    end;
classes(#{}) ->
    [].

%% The trigger as the recorder takes it.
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
            {Kind, _} when Kind =:= mailbox; Kind =:= memory -> threshold;
            {log, Level} -> {log, severity(Level)};
            {exit, _} -> {exit, map_get(reasons, Trigger)};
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
