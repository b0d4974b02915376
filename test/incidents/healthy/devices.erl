-module(devices).
-export([start/0, expect/0, watch/2]).

expect() ->
    #{tag => well_sleepers,
      cause => "No fault: 2,000 periodic workers sleep for 2 to 20 s between short checks.",
      healthy => true,
      tolerate => []}.

start() ->
    ets:new(device_status, [named_table, public]),
    ets:insert(device_status, [{Id, 0} || Id <- lists:seq(1, 2000)]),
    [proc_lib:spawn(?MODULE, watch, [Id, rand:uniform(period(Id))]) || Id <- lists:seq(1, 2000)],
    web:route(30, fun(N) -> [_] = ets:lookup(device_status, N rem 2000 + 1) end).

watch(Id, Pause) ->
    timer:sleep(Pause),
    check(Id),
    watch(Id, period(Id)).

period(Id) -> 2000 * (1 + Id rem 10).

check(Id) ->
    Id rem 8 =:= 0 andalso pool:query(db_pool, 1),
    ets:update_counter(device_status, Id, 1).
