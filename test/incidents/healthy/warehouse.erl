-module(warehouse).
-export([start/0, expect/0, producer/1, consumer/0]).

expect() ->
    #{tag => well_demand,
      cause => "No fault: a background export is paced by demand, so its consumer has from 25 to 50 messages waiting.",
      healthy => true,
      tolerate => []}.

start() ->
    register(export_source, proc_lib:spawn(?MODULE, producer, [0])),
    register(export_sink, proc_lib:spawn(?MODULE, consumer, [])).

producer(Next) ->
    receive
        {demand, From, Count} ->
            [From ! {row, N} || N <- lists:seq(Next + 1, Next + Count)],
            producer(Next + Count)
    end.

consumer() ->
    export_source ! {demand, self(), 50},
    consume(backend:connect(), 0).

consume(Socket, 25) ->
    export_source ! {demand, self(), 25},
    consume(Socket, 0);
consume(Socket, Done) ->
    receive {row, _} -> {ok, _} = backend:call(Socket, {work, 4}) end,
    consume(Socket, Done + 1).
