%% Peer nodes, so that a crash of the VM fails one test and not the run.
-module(ft_peer).

-export([start/1, distributed/0, stop/1, run/1, run/2, call/2]).

%% The peer talks over its standard I/O and listens on no socket.
start(Args) when is_list(Args) ->
    start(#{args => Args});
start(Options) ->
    Paths = [filename:dirname(code:which(M)) || M <- [?MODULE, ferrotrace_tracer]],
    Args = ["-pa" | Paths] ++ maps:get(args, Options, []),
    Patience = 15000 * ft:slowness(),
    element(2, {ok, _, _} = peer:start(Options#{connection => standard_io, args => Args, wait_boot => Patience})).

%% Options for a node that can be connected to, on loopback only and with no epmd.
distributed() ->
    {ok, Socket} = gen_tcp:listen(0, [{ip, loopback}]),
    {ok, Port} = inet:port(Socket),
    gen_tcp:close(Socket),
    Shared = ["-start_epmd", "false", "-erl_epmd_port", integer_to_list(Port), "-setcookie",
        integer_to_list(rand:uniform(1 bsl 128))],
    Node = #{host => "127.0.0.1", longnames => true},
    {Node#{name => server, args => Shared ++ ["-kernel", "inet_dist_use_interface", "{127,0,0,1}"]},
        Node#{name => client, args => Shared ++ ["-dist_listen", "false"]}}.

stop(Peer) ->
    try peer:stop(Peer) catch exit:_ -> ok end.

call(Peer, Fun) ->
    peer:call(Peer, erlang, apply, [Fun, []], 120000 * ft:slowness()).

run(Fun) ->
    run([], Fun).

run(Args, Fun) ->
    Peer = start(Args),
    try call(Peer, Fun) after stop(Peer) end.
