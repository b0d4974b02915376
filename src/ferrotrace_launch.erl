%% From what a user gives to a running trace. It runs in the caller.
-module(ferrotrace_launch).
-include("ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([start/4, held/4]).

%% `Skew` is as in ferrotrace_plan:t().
-spec start(ferrotrace_options:mode(), ferrotrace:spec(), ferrotrace:options(), Skew :: integer()) ->
    {ok, ferrotrace:trace()} | ferrotrace:error().
start(Mode, Spec, Options, Skew) ->
    case held(Mode, Spec, Options, Skew) of
        {ok, Trace, Recorder} ->
            ferrotrace_recorder:hold(Recorder, false),
            {ok, Trace};
        {error, _} = Error ->
            Error
    end.

%% The trace is set up but held, so that it does not record its own start.
-spec held(ferrotrace_options:mode(), ferrotrace:spec(), ferrotrace:options(), Skew :: integer()) ->
    {ok, ferrotrace:trace(), ferrotrace_recorder:t()} | ferrotrace:error().
held(Mode, Spec, Options, Skew) ->
    case ferrotrace_options:check(Mode, Options) of
        {ok, Checked} ->
            case ferrotrace_spec:parse(Spec, maps:get(syntax, Checked, erlang)) of
                {ok, Rules} ->
                    Plan = ferrotrace_plan:new(Mode, Spec, Rules, Checked),
                    ferrotrace_server:start(Plan#{skew := Skew});
                {error, _} = Error ->
                    Error
            end;
        {error, _} = Error ->
            Error
    end.
