-module(kiosks).
-export([start/0, expect/0, acceptor/1, crowd/1]).

expect() ->
    #{tag => well_connection_churn,
      cause => "No fault: 100 clients a second connect, ask three questions in about a second, and go.",
      healthy => true,
      tolerate => []}.

-define(OPTIONS, [binary, {packet, 4}, {active, false}, {nodelay, true}]).

start() ->
    {ok, Listening} = gen_tcp:listen(0, [{ip, {127, 0, 0, 1}}, {backlog, 1024} | ?OPTIONS]),
    {ok, Port} = inet:port(Listening),
    [proc_lib:spawn(?MODULE, acceptor, [Listening]) || _ <- lists:seq(1, 5)],
    peer:call(backend:start_vm([]), erlang, spawn, [?MODULE, crowd, [Port]]).

acceptor(Listening) ->
    {ok, Socket} = gen_tcp:accept(Listening),
    erase('$ancestors'),
    proc_lib:spawn(?MODULE, acceptor, [Listening]),
    converse(Socket).

converse(Socket) ->
    case gen_tcp:recv(Socket, 0, 10000) of
        {ok, <<Id:32>>} ->
            web:request(own, fun(K) -> gen_tcp:send(Socket, ets:lookup_element(products, K, 2)) end, Id),
            converse(Socket);
        {error, _} ->
            gen_tcp:close(Socket)
    end.

%% The rest runs in the other VM.

crowd(Port) ->
    spawn(fun() -> visit(Port) end),
    timer:sleep(9),
    crowd(Port).

visit(Port) ->
    {ok, Socket} = gen_tcp:connect({127, 0, 0, 1}, Port, ?OPTIONS),
    [begin
         gen_tcp:send(Socket, <<(rand:uniform(1999)):32>>),
         gen_tcp:recv(Socket, 0),
         timer:sleep(rand:uniform(600))
     end || _ <- lists:seq(1, 3)],
    gen_tcp:close(Socket).
