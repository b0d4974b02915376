%% A `logger` handler for the triggers on `{log, Level}` and for `events => [log]`, while any trace has one.
%%
%% It runs in the process that logs, so a trace gets that process, its request and the very moment.
-module(ferrotrace_log).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([listen/1, log/2]).

%% For the levels that traces wait for. With none, the handler is removed.
-spec listen([logger:level()]) -> ok.
listen([]) ->
    _ = logger:remove_handler(?MODULE),
    ok;
listen(Levels) ->
    {_, Mildest} = lists:max([{ferrotrace_triggers:severity(Level), Level} || Level <- Levels]),
    _ = logger:add_handler(?MODULE, ?MODULE, #{level => Mildest}),
    _ = logger:set_handler_config(?MODULE, level, Mildest),
    ok.

%% Ferrotrace's own warnings are passed over, as a trigger's action can cause one.
-spec log(logger:log_event(), logger:handler_config()) -> ok.
log(#{meta := #{application := ferrotrace}}, _) ->
    ok;
log(#{level := Level, msg := Message, meta := Meta}, _) ->
    Logger = maps:get(pid, Meta, self()),
    Label = case seq_trace:get_token(label) of {label, Known} -> Known; _ -> none end,
    ferrotrace_tracer:log(ferrotrace_triggers:severity(Level), Logger, #{level => Level, msg => Message}, Label).
