-module(watchlists).
-export([start/0, expect/0]).

expect() ->
    #{tag => bag_with_one_key,
      cause => "A duplicate bag has 500,000 rows under one key, and each delete compares with all of them.",
      source => "https://github.com/emqx/emqx/issues/427",
      culprit => ["item_watchers", "watchlists:unwatch"],
      kind => ["cpu", "hot", "busy", "scan", "bag", "linear", "contention"]}.

start() ->
    ets:new(item_watchers, [duplicate_bag, named_table, public]),
    [watch(User) || User <- lists:seq(1, 500000)],
    web:clients(6, 10, fun(N) -> ok = watch(-N), ok = unwatch(-N) end).

watch(User) ->
    true = ets:insert(item_watchers, {bestseller, User}),
    ok.

unwatch(User) ->
    true = ets:delete_object(item_watchers, {bestseller, User}),
    ok.
