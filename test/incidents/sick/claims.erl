-module(claims).
-export([start/0, expect/0, log/2]).

expect() ->
    #{tag => slow_log_handler,
      cause => "A log handler posts each event to a slow collector in the caller's process, so logging takes 700 ms.",
      source => "https://github.com/getsentry/sentry-elixir/issues/848",
      culprit => ["claims:log", "claims:post_event", "error_reporter"],
      kind => ["wait", "block", "stuck", "slow", "synchronous", "logger", "logging", "handler"]}.

start() ->
    logger:set_handler_config(default, level, notice),
    ok = logger:set_module_level(?MODULE, info),
    ok = logger:add_handler(error_reporter, ?MODULE, #{level => info}),
    web:route(80, fun assess/1).

assess(Claim) ->
    {ok, _} = pool:query(db_pool, 1),
    logger:info("claim ~b assessed", [Claim], #{mfa => {?MODULE, assess, 1}}),
    {accepted, Claim}.

log(#{meta := #{mfa := {?MODULE, _, _}}} = Event, _) -> {ok, _} = post_event(Event), ok;
log(_, _) -> ok.

post_event(_) ->
    Socket = backend:connect(),
    try backend:call(Socket, {work, 700}) after gen_tcp:close(Socket) end.
