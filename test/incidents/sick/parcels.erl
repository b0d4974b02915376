-module(parcels).
-export([start/0, expect/0, init/1, handle_call/3, handle_cast/2]).

expect() ->
    #{tag => nif_socket_leak,
      cause => "One path of a server returns without closing its socket, which is of the socket module and no port.",
      source => "https://github.com/benoitc/hackney/pull/308",
      culprit => ["parcel_locator", "parcels:locate", "parcels:dial"],
      kind => ["socket", "descriptor", "tcp", "fd"]}.

start() ->
    {ok, _} = gen_server:start({local, parcel_locator}, ?MODULE, [], []),
    [gen_server:call(parcel_locator, {locate, 3 * N}) || N <- lists:seq(1, 400)],
    web:route(60, fun(N) -> gen_server:call(parcel_locator, {locate, N}) end).

init([]) -> {ok, element(2, persistent_term:get(backend))}.

handle_call({locate, Parcel}, _, Port) -> {reply, locate(Port, Parcel), Port}.

handle_cast(_, Port) -> {noreply, Port}.

locate(Port, Parcel) ->
    Socket = dial(Port),
    Request = term_to_binary({work, 0}),
    ok = socket:send(Socket, <<(byte_size(Request)):32, Request/binary>>),
    case socket:recv(Socket, 0, 2000) of
        {ok, _} when Parcel rem 3 =:= 0 -> {error, unknown_parcel};
        {ok, Answer} -> ok = socket:close(Socket), {ok, Answer}
    end.

dial(Port) ->
    {ok, Socket} = socket:open(inet, stream, tcp),
    ok = socket:connect(Socket, #{family => inet, addr => loopback, port => Port}),
    Socket.
