-module(coupons).
-export([start/0, expect/0]).

expect() ->
    #{tag => dets_busy,
      cause => "Requests write and read a dets bag with thousands of rows to a key, and queue for its one process.",
      culprit => ["redemptions", "coupons:redeem"],
      kind => ["wait", "block", "queue", "mailbox", "bottleneck", "stuck", "behind", "busy", "serial"]}.

start() ->
    {ok, _} = dets:open_file(redemptions, [{type, bag}, {file, "redemptions" ++ os:getpid() ++ ".dets"}]),
    ok = dets:insert(redemptions, [{Code, Customer} || Code <- lists:seq(0, 7), Customer <- lists:seq(1, 3000)]),
    ok = dets:sync(redemptions),
    %% A connection collects its garbage between requests, as web servers do.
    web:clients(120, 20, fun(N) -> {ok, _} = redeem(erlang:phash2(N, 8), N rem 3500), garbage_collect() end).

redeem(Code, Customer) ->
    ok = dets:insert(redemptions, {Code, Customer}),
    {ok, length(dets:lookup(redemptions, Code))}.
