-module(payments).
-export([start/0, expect/0]).

expect() ->
    #{tag => checkout_held_over_call,
      cause => "A transaction keeps its pooled connection while it calls a slow card service, so the pool runs dry.",
      source => "https://github.com/prebid/salesagent/issues/2052",
      culprit => ["payments:charge", "payments:authorise"],
      kind => ["wait", "block", "queue", "mailbox", "bottleneck", "stuck", "behind", "pool", "hold", "held", "slow"]}.

start() -> web:clients(14, 50, fun(_) -> {ok, _} = charge() end).

charge() ->
    Connection = pool:checkout(db_pool),
    try
        {ok, _} = pool:execute(Connection, 1),
        ok = authorise(),
        pool:execute(Connection, 1)
    after
        pool:checkin(db_pool)
    end.

authorise() ->
    Socket = backend:connect(),
    {ok, _} = backend:call(Socket, {work, 600 + rand:uniform(400)}),
    gen_tcp:close(Socket).
