-module(quotes).
-export([start/0, expect/0, desk/0]).

expect() ->
    #{tag => plain_server_ten_callers,
      cause => "Ten callers send plain messages to one process, which asks a slow service for each over one socket.",
      culprit => ["quote_desk", "quotes:ask_insurer", "quotes:serve", "quotes:desk"],
      kind => ["wait", "block", "queue", "mailbox", "bottleneck", "stuck", "behind", "serial", "slow"]}.

start() ->
    register(quote_desk, spawn(?MODULE, desk, [])),
    web:clients(10, 30, fun(N) -> {ok, _} = premium(N) end).

premium(Customer) ->
    Tag = make_ref(),
    quote_desk ! {premium, self(), Tag, Customer},
    receive {Tag, Answer} -> Answer after 10000 -> {error, timeout} end.

desk() ->
    {ok, Socket} = socket:open(inet, stream, tcp),
    ok = socket:connect(Socket, #{family => inet, addr => loopback, port => element(2, persistent_term:get(backend))}),
    serve(Socket).

serve(Socket) ->
    receive {premium, From, Tag, _} -> From ! {Tag, ask_insurer(Socket)} end,
    serve(Socket).

ask_insurer(Socket) ->
    Request = term_to_binary({work, 80}),
    ok = socket:send(Socket, <<(byte_size(Request)):32, Request/binary>>),
    {ok, <<Size:32>>} = socket:recv(Socket, 4),
    {ok, Answer} = socket:recv(Socket, Size),
    binary_to_term(Answer).
