-module(photos).
-export([start/0, expect/0]).

expect() ->
    #{tag => well_big_binaries,
      cause => "No fault: a table holds 150 MB of whole images, and requests make large copies that end with them.",
      healthy => true,
      tolerate => []}.

start() ->
    ets:new(photo_cache, [named_table, public]),
    [ets:insert(photo_cache, {Id, binary:copy(<<Id:64>>, 64000)}) || Id <- lists:seq(0, 299)],
    garbage_collect(),
    web:route(40, fun(N) -> byte_size(stamp(N)) end).

stamp(N) ->
    Stamped = iolist_to_binary([<<N:64>>, ets:lookup_element(photo_cache, N rem 300, 2)]),
    {ok, _} = pool:query(db_pool, 2),
    Stamped.
