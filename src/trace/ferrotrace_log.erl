%% A primary filter of `logger`, for the triggers on `{log, Level}` and for `events => [log]`, while any trace
%% has one. It passes every event on as it is.
%%
%% It runs in the process that logs, so a trace gets that process, its request and the very moment. It is no
%% handler because Elixir has a filter that turns OTP's reports into text, in which secrets have lost their
%% keys. Ours stands just before that one, and otherwise last.
-module(ferrotrace_log).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([listen/1, filter/2]).

-define(ELIXIR_FILTER, logger_translator).
-define(NO_FILTER, ferrotrace).
-define(PATIENCE_MS, 500).

-type filter() :: {logger:filter_id(), logger:filter()}.
-type config() :: {Mildest :: 0..7, ShowsSasl :: boolean()}.

%% For the levels that traces wait for. With none, the filter is removed.
%%
%% Only the logger's server can change a filter. If that is stuck, a process with this module's name goes on
%% waiting for it, until the next call.
-spec listen([logger:level()]) -> ok.
listen(Levels) ->
    WasWaiting = stop_waiting(whereis(?MODULE)),
    #{filters := Filters} = logger:get_primary_config(),
    case Levels of
        [] ->
            Remove = fun() -> logger:remove_primary_filter(?MODULE) end,
            IsSet = WasWaiting orelse lists:keymember(?MODULE, 1, Filters),
            _ = IsSet andalso ferrotrace_own:within(?PATIENCE_MS, Remove),
            ok;
        _ ->
            await(ferrotrace_own:spawn_or_run(fun() -> set_filter(Levels) end))
    end.

-spec await(pid() | done) -> ok.
await(done) ->
    ok;
await(Helper) ->
    _ = try register(?MODULE, Helper) catch error:badarg -> has_ended end,
    Monitor = monitor(process, Helper),
    receive {'DOWN', Monitor, _, _, _} -> ok after ?PATIENCE_MS -> demonitor(Monitor, [flush]), ok end.

-spec stop_waiting(pid() | port() | undefined) -> boolean().
stop_waiting(Helper) when is_pid(Helper) ->
    Monitor = monitor(process, Helper),
    exit(Helper, kill),
    receive {'DOWN', Monitor, _, _, _} -> true end;
stop_waiting(_) ->
    false.

%% The filters are read only once the server has answered, so that a change which waited in its queue is kept.
-spec set_filter([logger:level(), ...]) -> ok.
set_filter(Levels) ->
    %% The filter calls this in the program's processes, which must not have to load it.
    _ = seq_trace:get_token(label),
    _ = logger:remove_primary_filter(?NO_FILTER),
    #{filters := Filters} = logger:get_primary_config(),
    {Before, After} = lists:splitwith(fun({Id, _}) -> Id =/= ?ELIXIR_FILTER end, lists:keydelete(?MODULE, 1, Filters)),
    Config = {lists:max(lists:map(fun ferrotrace_triggers:severity/1, Levels)), shows_sasl(After)},
    _ = logger:set_primary_config(filters, Before ++ [{?MODULE, {fun ?MODULE:filter/2, Config}} | After]),
    ok.

%% Elixir's filter also drops the reports of `proc_lib` and of supervisors, unless it is told otherwise.
-spec shows_sasl([filter()]) -> boolean().
shows_sasl([{?ELIXIR_FILTER, {_, #{sasl := false}}} | _]) -> false;
shows_sasl(_) -> true.

%% Ferrotrace's own warnings are passed over, as a trigger's action can cause one.
-spec filter(logger:log_event(), config()) -> ignore.
filter(#{meta := #{application := ferrotrace}}, _) ->
    ignore;
filter(#{meta := #{domain := [otp, sasl | _]}}, {_, false}) ->
    ignore;
filter(#{level := Level, msg := Message, meta := Meta}, {Mildest, _}) ->
    case ferrotrace_triggers:severity(Level) of
        Severity when Severity =< Mildest ->
            Label = case seq_trace:get_token(label) of {label, Known} -> Known; _ -> none end,
            ferrotrace_tracer:log(Severity, maps:get(pid, Meta, self()), #{level => Level, msg => Message}, Label),
            ignore;
        _ ->
            ignore
    end.
