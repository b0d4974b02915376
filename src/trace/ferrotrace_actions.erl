%% Carries out what a trigger does beyond its gates, in a process for each firing.
-module(ferrotrace_actions).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/3, fire/5, exited/2, hurry/1]).

-export_type([t/0]).

%% Firings beyond this many at once are skipped, so that a storm cannot fill the process table.
-define(MAX_WORKERS, 256).

-record(actions, {
    trace :: ferrotrace:trace(),
    triggers :: tuple(),
    %% Ends the trace.
    stop :: fun(() -> ok),
    workers = #{} :: #{pid() => []},
    warned = false :: boolean()
}).

-opaque t() :: #actions{}.

-spec new(ferrotrace:trace(), ferrotrace_plan:t(), Stop :: fun(() -> ok)) -> t().
new(Trace, #{triggers := Triggers}, Stop) ->
    #actions{trace = Trace, triggers = list_to_tuple(Triggers), stop = Stop}.

-spec fire(pos_integer(), pid() | port() | undefined, integer(), ferrotrace_recording:t(), t()) -> t().
fire(_, _, _, _, #actions{workers = Workers, warned = true} = Actions) when map_size(Workers) >= ?MAX_WORKERS ->
    Actions;
fire(_, _, _, _, #actions{workers = Workers} = Actions) when map_size(Workers) >= ?MAX_WORKERS ->
    ferrotrace_own:warn("skips trigger actions while ~b are under way. Give the trigger a cooldown.", [?MAX_WORKERS]),
    Actions#actions{warned = true};
fire(Number, Tracee, Time, Recording, #actions{trace = Trace, triggers = Triggers, workers = Workers} = Actions) ->
    #{on := On, actions := All, delay := Delay} = Trigger = element(Number, Triggers),
    Hit = #{trace => Trace, trigger => Number, on => On, pid => Tracee, time => Time},
    Context = {Actions#actions.stop, Recording},
    Work = fun() ->
        {Stacks, Later} = lists:partition(fun(Action) -> Action =:= stack end, All),
        case Stacks =:= [] orelse ferrotrace_triggers:takes_stack_at_once(Trigger) of
            true -> ok;
            false -> note_stack(Tracee, Recording)
        end,
        receive hurry -> ok after Delay -> ok end,
        lists:foldl(fun(Action, Known) -> act(Action, Known, Context) end, Hit, Later)
    end,
    Actions#actions{workers = Workers#{ferrotrace_own:spawn(Work, [link, {priority, high}]) => []}}.

-spec exited(pid(), t()) -> t().
exited(Pid, #actions{workers = Workers} = Actions) ->
    Actions#actions{workers = maps:remove(Pid, Workers)}.

%% The trace has ended, so there is nothing more to wait for. True if no action is under way.
-spec hurry(t()) -> boolean().
hurry(#actions{workers = Workers}) ->
    lists:foreach(fun(Worker) -> Worker ! hurry end, maps:keys(Workers)),
    map_size(Workers) =:= 0.

-spec note_stack(pid() | port() | undefined, ferrotrace_recording:t()) -> ok.
note_stack(Pid, #{recorder := Recorder}) when is_pid(Pid) ->
    case process_info(Pid, current_stacktrace) of
        {_, Stack} -> ferrotrace_recorder:note(Recorder, stack, Pid, #{pid => Pid, stack => Stack});
        undefined -> ok
    end;
note_stack(_, _) ->
    ok.

%% Gives what the next action is to know of the hit.
-spec act(ferrotrace_triggers:action(), map(), {Stop :: fun(() -> ok), ferrotrace_recording:t()}) -> map().
act(stop, Hit, {Stop, _}) ->
    Stop(),
    Hit;
act({snapshot, Path}, #{trigger := Number} = Hit, {_, Recording}) ->
    case ferrotrace_snapshot:take(Recording, Path) of
        {ok, #{files := [File]}} ->
            Hit#{file => File};
        {error, Reason} ->
            ferrotrace_own:warn("wrote no snapshot for trigger ~b. ~ts", [Number, ferrotrace_error:format(Reason)]),
            Hit
    end;
act(Fun, #{trigger := Number} = Hit, _) ->
    Call = fun() ->
        try
            Fun(Hit)
        catch
            Class:Reason:Stack ->
                ferrotrace_own:warn("goes on tracing, but the fun of trigger ~b failed:~n~ts", [
                    Number, erl_error:format_exception(Class, Reason, Stack)
                ])
        end
    end,
    Monitor = monitor(process, ferrotrace_own:spawn(Call, [])),
    %% A fun may run on after the trace, and may itself be waiting for the trace to stop.
    receive
        {'DOWN', Monitor, _, _, _} -> Hit;
        hurry -> self() ! hurry, Hit
    end.
