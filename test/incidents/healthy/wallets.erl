-module(wallets).
-export([start/0, expect/0]).

expect() ->
    #{tag => well_locks,
      cause => "No fault: many short Mnesia transactions and global locks, each on a key of its own.",
      healthy => true,
      tolerate => []}.

start() ->
    ok = application:set_env(mnesia, schema_location, ram),
    ok = mnesia:start(),
    {atomic, ok} = mnesia:create_table(wallet, [{attributes, [id, balance]}]),
    [mnesia:dirty_write({wallet, Id, 0}) || Id <- lists:seq(0, 4999)],
    web:route(200, fun(N) -> {atomic, ok} = top_up(N rem 5000) end).

top_up(Id) ->
    global:trans({{wallet, Id}, self()}, fun() -> mnesia:transaction(fun() -> add(Id, 10) end) end, [node()]).

add(Id, Amount) ->
    [{wallet, Id, Balance}] = mnesia:read(wallet, Id, write),
    mnesia:write({wallet, Id, Balance + Amount}).
