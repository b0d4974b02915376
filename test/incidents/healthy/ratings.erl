-module(ratings).
-export([start/0, expect/0, sweeper/0]).

expect() ->
    #{tag => well_expiring_table,
      cause => "No fault: every request adds a row to a table, and a sweeper takes out those over two seconds old.",
      healthy => true,
      tolerate => []}.

start() ->
    ets:new(recent_votes, [named_table, public, {write_concurrency, true}]),
    register(vote_sweeper, proc_lib:spawn(?MODULE, sweeper, [])),
    web:route(600, fun(N) -> ets:insert(recent_votes, {N, now_ms(), lists:seq(1, 60)}) end).

sweeper() ->
    timer:sleep(1300),
    ets:select_delete(recent_votes, [{{'_', '$1', '_'}, [{'<', '$1', now_ms() - 2000}], [true]}]),
    sweeper().

now_ms() -> erlang:monotonic_time(millisecond).
