-module(readings).
-export([start/0, expect/0, meter/1, link_up/1]).

expect() ->
    #{tag => active_socket_flood,
      cause => "A socket in {active, true} delivers faster than its owner stores, so the owner's mailbox grows.",
      source => "https://github.com/marcelog/elixir_mod_event/pull/3",
      culprit => ["readings:store", "readings:ingest", "readings:link_up"],
      kind => ["queue", "mailbox", "behind", "backlog", "bottleneck", "flood", "back pressure", "backpressure"]}.

start() ->
    {ok, Listening} = gen_tcp:listen(0, [binary, {ip, {127, 0, 0, 1}}, {packet, 2}, {active, false}]),
    {ok, Port} = inet:port(Listening),
    proc_lib:spawn(?MODULE, link_up, [Listening]),
    peer:call(element(1, persistent_term:get(backend)), erlang, spawn, [?MODULE, meter, [Port]]).

link_up(Listening) ->
    {ok, Socket} = gen_tcp:accept(Listening),
    ok = inet:setopts(Socket, [{active, true}]),
    ingest(Socket).

ingest(Socket) ->
    receive
        {tcp, Socket, Reading} -> ok = store(Reading), ingest(Socket);
        {tcp_closed, Socket} -> ok
    end.

store(<<_/binary>>) ->
    {ok, _} = pool:query(db_pool, 5),
    ok.

%% In the other VM.
meter(Port) ->
    {ok, Socket} = gen_tcp:connect({127, 0, 0, 1}, Port, [binary, {packet, 2}]),
    report(Socket).

report(Socket) ->
    [ok = gen_tcp:send(Socket, <<N:1600>>) || N <- lists:seq(1, 10)],
    receive after 20 -> report(Socket) end.
