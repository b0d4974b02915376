-module(auctions).
-export([start/0, expect/0, init/1, handle_call/3, handle_cast/2, handle_event/2, handle_call/2]).

expect() ->
    #{tag => deadlock_of_three,
      cause => "A server notifies an event manager, whose handler calls a second server, which calls the first.",
      source => "https://github.com/lasp-lang/lasp/issues/316",
      culprit => ["lot_keeper", "bid_events", "escrow_desk", "auctions:announce", "auctions:settle",
                  "auctions:best_bid"],
      kind => ["deadlock", "cycle", "circular", "circle", "each other", "one another", "mutual"]}.

start() ->
    [{ok, _} = gen_server:start({local, Name}, ?MODULE, [], []) || Name <- [lot_keeper, escrow_desk]],
    {ok, _} = gen_event:start({local, bid_events}),
    ok = gen_event:add_handler(bid_events, ?MODULE, []),
    gen_server:cast(lot_keeper, {close, 1}),
    web:route(25, fun(Lot) -> {ok, _} = gen_server:call(lot_keeper, {best, Lot}, infinity) end).

init([]) -> {ok, #{}}.

handle_call({best, Lot}, _, Bids) -> {reply, {ok, maps:get(Lot, Bids, 0)}, Bids};
handle_call({settle, Lot}, _, Held) -> {reply, ok, Held#{Lot => best_bid(Lot)}}.

handle_cast({close, Lot}, Bids) -> announce(Lot), {noreply, Bids}.

handle_event({closed, Lot}, State) -> settle(Lot), {ok, State}.

handle_call(_, State) -> {ok, ok, State}.

announce(Lot) -> ok = gen_event:sync_notify(bid_events, {closed, Lot}).

settle(Lot) -> ok = gen_server:call(escrow_desk, {settle, Lot}, infinity).

best_bid(Lot) ->
    {ok, Bid} = gen_server:call(lot_keeper, {best, Lot}, infinity),
    Bid.
