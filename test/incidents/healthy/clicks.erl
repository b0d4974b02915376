-module(clicks).
-export([start/0, expect/0, init/1, handle_call/3, handle_cast/2, handle_info/2]).

expect() ->
    #{tag => well_batching,
      cause => "No fault: a server gathers calls for up to 20 ms, writes them at once, and answers them all.",
      healthy => true,
      tolerate => []}.

start() ->
    {ok, _} = gen_server:start({local, click_writer}, ?MODULE, [], []),
    web:route(1000, fun(Click) -> stored = gen_server:call(click_writer, {store, Click}) end).

init([]) -> {ok, {backend:connect(), []}}.

handle_call({store, _}, From, {Socket, Batch}) ->
    Batch =:= [] andalso erlang:send_after(16, self(), flush),
    {noreply, {Socket, [From | Batch]}}.

handle_cast(_, State) -> {noreply, State}.

handle_info(flush, {Socket, Batch}) ->
    {ok, _} = backend:call(Socket, {work, 1}),
    [gen_server:reply(From, stored) || From <- Batch],
    {noreply, {Socket, []}}.
