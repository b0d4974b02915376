-module(receipts).
-export([start/0, expect/0, init/1, handle_call/3, handle_cast/2, handle_info/2]).

expect() ->
    #{tag => well_batched_casts,
      cause => "No fault: a server gathers casts and writes them every two seconds, so its memory rises and falls.",
      healthy => true,
      tolerate => []}.

start() ->
    {ok, _} = gen_server:start({local, receipt_writer}, ?MODULE, [], []),
    web:route(400, fun(N) -> gen_server:cast(receipt_writer, {receipt, N, lists:seq(N, N + 100)}) end).

init([]) ->
    timer:send_interval(2000, flush),
    {ok, []}.

handle_call(count, _, Batch) -> {reply, length(Batch), Batch}.

handle_cast(Receipt, Batch) -> {noreply, [Receipt | Batch]}.

handle_info(flush, _) ->
    {ok, _} = pool:query(db_pool, 100),
    {noreply, [], hibernate}.
