%% A service with one hot function, for releases that know nothing of Ferrotrace.
-module(shop).

-export([start/2, stop/1, price/1]).

start(_, _) ->
    io:format("shop is serving~n"),
    {ok, spawn_link(fun serve/0)}.

stop(_) ->
    ok.

serve() ->
    ok = ?MODULE:price(200000),
    serve().

price(0) -> ok;
price(Steps) -> price(Steps - 1 + (Steps rem 7) div (7 + Steps rem 3)).
