%% From what a user gives to a trace that is started or updated. It runs in the caller.
-module(ferrotrace_launch).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([ensure_started/0, start/4, start_held/4, follow/3, update/3]).

-spec ensure_started() -> ok | ferrotrace:error().
ensure_started() ->
    Started =
        case ferrotrace_registry:is_running() of
            true -> {ok, []};
            false -> application:ensure_all_started(ferrotrace)
        end,
    case Started of
        {ok, _} -> ferrotrace_tracer:loaded();
        {error, Reason} -> {error, {not_started, Reason}}
    end.

%% `Skew` is as in ferrotrace_plan:t().
-spec start(ferrotrace_options:mode(), ferrotrace:spec(), ferrotrace:options(), Skew :: integer()) ->
    {ok, ferrotrace:trace()} | ferrotrace:error().
start(Mode, Spec, Options, Skew) ->
    case start_held(Mode, Spec, Options, Skew) of
        {ok, Trace, Recorder} ->
            ferrotrace_recorder:hold(Recorder, false),
            {ok, Trace};
        {error, _} = Error ->
            Error
    end.

-spec follow(Entry :: ferrotrace:spec(), Count :: term(), ferrotrace:options()) ->
    {ok, ferrotrace:trace()} | ferrotrace:error().
follow(Entry, Count, Options) ->
    try ferrotrace_options:as_map(Options) of
        Given -> start({follow, Count}, maps:get(spec, Given, []), maps:remove(spec, Given#{follow => Entry}), 0)
    catch
        throw:Reason -> {error, Reason}
    end.

%% The trace is set up but held, so that it does not record its own start.
-spec start_held(ferrotrace_options:mode(), ferrotrace:spec(), ferrotrace:options(), Skew :: integer()) ->
    {ok, ferrotrace:trace(), ferrotrace_recorder:t()} | ferrotrace:error().
start_held(Mode, Spec, Options, Skew) ->
    case ferrotrace_plan:new(Mode, Spec, Options) of
        {ok, #{options := Checked} = Plan} ->
            case ensure_started() of
                ok -> without_secrets(ferrotrace_registry:start(Plan#{skew := Skew}), Checked);
                {error, _} = Error -> Error
            end;
        {error, _} = Error ->
            case ferrotrace_options:check(Mode, Options) of
                {ok, Checked} -> without_secrets(Error, Checked);
                {error, _} -> Error
            end
    end.

-spec without_secrets(Result, ferrotrace_options:t()) -> Result.
without_secrets({error, Reason}, #{redact := Redact}) -> {error, ferrotrace_secrets:hide_in_error(Reason, Redact)};
without_secrets(Result, _) -> Result.

-spec update(ferrotrace:trace_ref(), ferrotrace:options(), ferrotrace_trace:update_mode()) -> ok | ferrotrace:error().
update(Trace, Given, Mode) ->
    case ferrotrace_registry:lookup(Trace) of
        {running, #{options := Options}} ->
            case ferrotrace_plan:parse_changes(Given, Options) of
                {ok, Changes} -> without_secrets(ferrotrace_registry:update(Trace, Changes, Mode), Options);
                {error, _} = Error -> without_secrets(Error, Options)
            end;
        {ended, #{reason := Reason}, _} ->
            {error, {ended, Reason}};
        {error, _} = Error ->
            Error
    end.
