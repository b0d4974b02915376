-module(donations).
-export([start/0, expect/0]).

expect() ->
    #{tag => slow_call_holding_pool,
      cause => "One route calls a slow card service while it holds a pooled connection, so other routes wait for one.",
      source => "https://github.com/Ayushh-Sharmaa/NexaSphere/issues/418",
      culprit => ["donations:charge_card", "donations:give"],
      kind => ["wait", "block", "queue", "mailbox", "bottleneck", "stuck", "behind", "pool", "hold", "held", "slow"]}.

start() -> web:clients(14, 20, fun(Donor) -> {ok, _} = give(Donor) end).

give(Donor) ->
    Connection = pool:checkout(db_pool),
    try
        {ok, _} = pool:execute(Connection, 1),
        {charged, _} = charge_card(Donor),
        pool:execute(Connection, 1)
    after
        pool:checkin(db_pool)
    end.

charge_card(Donor) ->
    Socket = backend:connect(),
    {ok, _} = backend:call(Socket, {work, 600}),
    gen_tcp:close(Socket),
    {charged, Donor}.
