-module(catalogs).
-export([start/0, expect/0, init/1, handle_call/3, handle_cast/2]).

expect() ->
    #{tag => ets_table_leak,
      cause => "A server makes a new ETS table at each reconnection and never deletes the old one.",
      source => "https://github.com/elixir-ecto/myxql/pull/120",
      culprit => ["supplier_link", "prepared_queries", "catalogs:new_cache"],
      kind => ["leak", "grow", "grew", "accumulat", "pile", "never", "more tables", "more ets", "many tables"]}.

start() ->
    {ok, _} = gen_server:start({local, supplier_link}, ?MODULE, [], []),
    web:route(100, fun(Supplier) -> ok = gen_server:call(supplier_link, {reconnect, Supplier}) end).

init([]) -> {ok, lists:last([new_cache(N) || N <- lists:seq(1, 15000)])}.

handle_call({reconnect, Supplier}, _, _) -> {reply, ok, new_cache(Supplier)}.

handle_cast(_, Cache) -> {noreply, Cache}.

new_cache(Supplier) ->
    Cache = ets:new(prepared_queries, []),
    ets:insert(Cache, [{Id, Supplier, <<"select price from offers where id = ?">>} || Id <- lists:seq(1, 5)]),
    Cache.
