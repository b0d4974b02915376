-module(reservations).
-export([start/0, expect/0]).

expect() ->
    #{tag => mnesia_lock_contention,
      cause => "Every Mnesia transaction locks a whole table and makes a query inside, so the rest wait and restart.",
      source => "https://github.com/rabbitmq/rabbitmq-server/issues/1513",
      culprit => ["reservations:book", "reservations:take_seat", "seat_map"],
      kind => ["wait", "block", "queue", "mailbox", "bottleneck", "stuck", "behind",
               "lock", "contention", "sleep", "restart"]}.

start() ->
    ok = application:set_env(mnesia, schema_location, ram),
    ok = mnesia:start(),
    {atomic, ok} = mnesia:create_table(seat_map, [{attributes, [seat, customer]}]),
    web:clients(25, 20, fun(N) -> ok = book(N) end).

book(Customer) ->
    {atomic, booked} = mnesia:transaction(fun() -> take_seat(Customer) end),
    ok.

take_seat(Customer) ->
    mnesia:write_lock_table(seat_map),
    {ok, _} = pool:query(db_pool, 30),
    ok = mnesia:write({seat_map, Customer rem 500, Customer}),
    booked.
