-module(bookings).
-export([start/0, expect/0]).

expect() ->
    #{tag => mnesia_contention,
      cause => "Every Mnesia transaction locks a whole table and queries the database inside, so the others restart.",
      source => "https://github.com/rabbitmq/rabbitmq-server/issues/1513",
      culprit => ["bookings:reserve", "bookings:take_seat", "seat_map"],
      kind => ["lock", "contention", "contend", "transaction", "wait", "block", "queue", "bottleneck", "behind"]}.

start() ->
    application:load(mnesia),
    application:set_env(mnesia, schema_location, ram),
    ok = mnesia:start(),
    {atomic, ok} = mnesia:create_table(seat_map, [{ram_copies, [node()]}, {attributes, [seat, guest]}]),
    web:clients(60, 20, fun(Guest) -> {atomic, _} = reserve(Guest) end).

reserve(Guest) ->
    {atomic, _} = mnesia:transaction(fun() -> {booked, take_seat(Guest)} end).

take_seat(Guest) ->
    Seat = erlang:phash2(Guest, 500),
    mnesia:write_lock_table(seat_map),
    {ok, _} = pool:query(db_pool, 10),
    ok = mnesia:write({seat_map, Seat, Guest}),
    Seat.
