%% Runs a fun under a trace of its own.
-module(ferrotrace_run).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([run/3, capture/3, with_file/2]).

-type launch() ::
    fun((pid()) -> {ok, ferrotrace:trace(), ferrotrace_recorder:t()} | ferrotrace:error()).
-type outcome() :: {ok, term()} | {error | exit | throw, term(), erlang:stacktrace()}.

%% The fun runs in the caller, unless that is the subscriber, which is never traced.
-spec run(fun(() -> Result), ferrotrace:spec(), ferrotrace:options()) ->
    {ok, Result, ferrotrace:summary()} | ferrotrace:error().
run(Fun, Spec, Options) ->
    Caller = self(),
    Launch = fun(Runner) -> ferrotrace_launch:start_held({run, Runner}, Spec, Options, 0) end,
    Pairs = if is_map(Options) -> maps:to_list(Options); true -> Options end,
    case is_list(Pairs) andalso lists:member({subscriber, Caller}, Pairs) of
        false -> traced(Launch(Caller), fun(Recorder) -> attempt(Fun, Recorder) end);
        true -> elsewhere(Fun, Launch)
    end.

%% A file has room for all events, which a ring may not have. With no `file` nothing is kept, so nothing
%% is redacted.
-spec capture(fun(() -> Result), ferrotrace:spec(), ferrotrace:options()) ->
    {ok, Result, [ferrotrace:event()]} | ferrotrace:error().
capture(Fun, Spec, Options) ->
    try ferrotrace_options:as_map(Options) of
        Given ->
            Defaults = maps:from_list([{redact, []} || not is_map_key(file, Given)]),
            with_file(maps:merge(Defaults, Given), fun(WithFile) -> with_events(run(Fun, Spec, WithFile)) end)
    catch
        throw:Reason -> {error, Reason}
    end.

-spec with_events({ok, Result, ferrotrace:summary()} | ferrotrace:error()) ->
    {ok, Result, [ferrotrace:event()]} | ferrotrace:error().
with_events({ok, Result, #{files := Files}}) ->
    case ferrotrace_read:fold(fun(Event, Earlier) -> [Event | Earlier] end, [], Files) of
        {ok, Events, _} -> {ok, Result, lists:reverse(Events)};
        {error, _} = Error -> Error
    end;
with_events({error, _} = Error) ->
    Error.

%% Gives the options a temporary file for as long as the fun runs, if they have none.
-spec with_file(map(), fun((map()) -> Result)) -> Result.
with_file(#{file := _} = Options, Fun) ->
    Fun(Options);
with_file(Options, Fun) ->
    Path = ferrotrace_disk:temporary(".ftr"),
    try Fun(Options#{file => ferrotrace_path:literal(Path)}) after file:delete(Path) end.

-spec elsewhere(fun(() -> Result), launch()) -> {ok, Result, ferrotrace:summary()} | ferrotrace:error().
elsewhere(Fun, Launch) ->
    Caller = self(),
    {Runner, Monitor} = spawn_monitor(fun() ->
        Waiting = monitor(process, Caller),
        receive
            {go, Recorder} -> exit({Caller, attempt(Fun, Recorder)});
            {'DOWN', Waiting, _, _, _} -> ok
        end
    end),
    try
        traced(Launch(Runner), fun(Recorder) ->
            Runner ! {go, Recorder},
            receive
                {'DOWN', Monitor, _, _, {Caller, Outcome}} -> Outcome;
                {'DOWN', Monitor, _, _, Reason} -> {exit, Reason, []}
            end
        end)
    after
        demonitor(Monitor, [flush]),
        exit(Runner, kill)
    end.

-spec traced(
    {ok, ferrotrace:trace(), ferrotrace_recorder:t()} | ferrotrace:error(),
    fun((ferrotrace_recorder:t()) -> outcome())
) -> {ok, term(), ferrotrace:summary()} | ferrotrace:error().
traced({ok, Trace, Recorder}, Attempt) ->
    Outcome = Attempt(Recorder),
    case {Outcome, ferrotrace_registry:stop(Trace)} of
        {{ok, Result}, {ok, Summary}} -> {ok, Result, Summary};
        {{ok, _}, {error, _} = Error} -> Error;
        {{Class, Reason, Stack}, _} -> erlang:raise(Class, Reason, Stack)
    end;
traced({error, _} = Error, _) ->
    Error.

-spec attempt(fun(() -> term()), ferrotrace_recorder:t()) -> outcome().
attempt(Fun, Recorder) ->
    ferrotrace_recorder:hold(Recorder, false),
    try
        {ok, Fun()}
    catch
        Class:Reason:Stack -> {Class, Reason, Stack}
    after
        ferrotrace_recorder:hold(Recorder, true)
    end.
