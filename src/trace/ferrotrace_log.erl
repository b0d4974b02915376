%% A `logger` handler that hits the triggers on `{log, Level}`, for as long as any waits.
%%
%% It runs in the process that logs, so the trigger's record has that process and the very moment.
-module(ferrotrace_log).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([listen/1, log/2]).

%% For the levels that triggers wait for. With none, the handler is removed.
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
    ferrotrace_tracer:log(ferrotrace_triggers:severity(Level), Logger, #{level => Level, msg => Message}).
