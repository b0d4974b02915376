%% Peer nodes, so that a crash of the VM fails one test and not the run.
-module(ft_peer).

-export([start/1, stop/1, run/1, run/2, call/2]).

%% The peer talks over its standard I/O and listens on no socket.
start(Args) ->
    Paths = [filename:dirname(code:which(M)) || M <- [?MODULE, ferrotrace_tracer]],
    {ok, Peer, _} = peer:start(#{connection => standard_io, args => ["-pa" | Paths] ++ Args}),
    Peer.

stop(Peer) ->
    try peer:stop(Peer) catch exit:_ -> ok end.

call(Peer, Fun) ->
    peer:call(Peer, erlang, apply, [Fun, []], 120000).

run(Fun) ->
    run([], Fun).

run(Args, Fun) ->
    Peer = start(Args),
    try call(Peer, Fun) after stop(Peer) end.
