%% The last work of a trace's process, once the VM is cleared: it waits for the recorder, the trigger
%% actions and the live readers, and makes the final summary.
-module(ferrotrace_ending).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([finish/3]).

-export_type([parts/0]).

%% How long a trace waits for its destinations if someone is waiting for it, and if not.
-define(STOP_MS, 3500).
-define(LINGER_MS, 30000).

-type parts() :: #{
    recording := ferrotrace_recording:t(),
    %% The latest that were read, in case the library has been replaced since.
    stats := ferrotrace_recorder:stats(),
    readers := [ferrotrace_live:t()],
    actions := ferrotrace_actions:t()
}.

%% The recorder keeps the first reason that it is given, which may be one of its own.
-spec finish(Reason :: atom(), awaited | by_itself, parts()) -> ferrotrace:summary().
finish(Reason, How, #{recording := Recording, readers := Readers} = Parts) ->
    #{recorder := Recorder, sources := Sources} = Recording,
    erlang:send_after(case How of awaited -> ?STOP_MS; by_itself -> ?LINGER_MS end, self(), deadline),
    ferrotrace_sources:stop(Sources),
    ferrotrace_recorder:finish(Recorder, Reason),
    ferrotrace_live:wind_down(Readers),
    Outcome = await(recorder, Parts),
    Stats =
        case {ferrotrace_recorder:stats(Recorder), Outcome} of
            {#{reason := unloaded, accepted := 0}, _} -> (map_get(stats, Parts))#{reason := unloaded};
            {Latest, finished} -> Latest;
            {Latest, stuck} -> Latest#{reason := {write_error, etimedout}}
        end,
    Summary = ferrotrace_summary:final(Recording, Stats, ferrotrace_live:delivered(Readers)),
    ferrotrace_live:close(Readers, Summary),
    Summary.

%% Waits for the recorder, and then for the actions and the readers. The outcome is the recorder's.
-spec await(recorder | others, parts()) -> finished | stuck.
await(Whom, #{readers := Readers, actions := Actions} = Parts) ->
    AreIdle = ferrotrace_actions:hurry(Actions) andalso lists:all(fun ferrotrace_live:is_drained/1, Readers),
    case Whom of
        others when AreIdle -> finished;
        _ -> await_message(Whom, Parts)
    end.

-spec await_message(recorder | others, parts()) -> finished | stuck.
await_message(Whom, #{recording := Recording, actions := Actions} = Parts) ->
    receive
        {ferrotrace_recorder, finished} ->
            await(others, Parts);
        {ferrotrace_recorder, {fired, Number, Tracee, Time}} ->
            await(Whom, Parts#{actions := ferrotrace_actions:fire(Number, Tracee, Time, Recording, Actions)});
        {'EXIT', Pid, _} ->
            await(Whom, Parts#{actions := ferrotrace_actions:exited(Pid, Actions)});
        deadline when Whom =:= recorder ->
            stuck;
        deadline ->
            finished;
        Message when element(1, Message) =:= stop; element(1, Message) =:= owner_down ->
            erlang:send_after(?STOP_MS, self(), deadline),
            await(Whom, Parts);
        _ ->
            await(Whom, Parts)
    end.
