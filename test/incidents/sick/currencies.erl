-module(currencies).
-export([start/0, expect/0, init/1, callback_mode/0, connected/3]).

expect() ->
    #{tag => statem_bottleneck,
      cause => "Ten clients share one gen_statem, which makes a 60 ms network call for each in turn.",
      source => "https://github.com/jeffweiss/forcex/issues/3",
      culprit => ["exchange_link", "currencies:connected", "currencies:fetch_quote"],
      kind => ["wait", "block", "queue", "mailbox", "bottleneck", "stuck", "behind", "serial"]}.

start() ->
    {ok, _} = gen_statem:start({local, exchange_link}, ?MODULE, [], []),
    web:clients(10, 10, fun convert/1).

convert(Amount) -> Amount * gen_statem:call(exchange_link, quote).

callback_mode() -> state_functions.

init([]) -> {ok, connected, backend:connect()}.

connected({call, From}, quote, Socket) -> {keep_state_and_data, {reply, From, fetch_quote(Socket)}}.

fetch_quote(Socket) ->
    {ok, Rate} = backend:call(Socket, {work, 60}),
    Rate.
