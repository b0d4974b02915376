-module(captchas).
-export([start/0, expect/0, init/1, handle_info/2]).

expect() ->
    #{tag => well_ttl_table,
      cause => "No fault: every request adds a row to a table, and a sweep each 2 s deletes those older than 20 s.",
      healthy => true,
      tolerate => []}.

-define(TTL_MS, 20000).

start() ->
    {ok, _} = gen_server:start({local, challenge_sweeper}, ?MODULE, [], []),
    web:route(500, fun(N) -> issue(N, now_ms()) end).

issue(Id, At) -> ets:insert(challenges, {Id, At + ?TTL_MS, lists:seq(Id, Id + 30)}).

init([]) ->
    ets:new(challenges, [named_table, public, {write_concurrency, true}]),
    Now = now_ms(),
    [issue(-N, Now - N * 2) || N <- lists:seq(1, ?TTL_MS div 2)],
    erlang:send_after(2000, self(), sweep),
    {ok, 0}.

handle_info(sweep, Swept) ->
    erlang:send_after(2000, self(), sweep),
    {noreply, Swept + ets:select_delete(challenges, [{{'_', '$1', '_'}, [{'<', '$1', now_ms()}], [true]}])}.

now_ms() -> erlang:monotonic_time(millisecond).
