-module(addresses).
-export([start/0, expect/0]).

expect() ->
    #{tag => well_remote_calls,
      cause => "No fault: 200 requests a second each make an ordinary 50 ms call to a remote service.",
      healthy => true,
      tolerate => []}.

start() -> web:route(200, fun(Address) -> {valid, _} = validate(Address) end).

validate(Address) ->
    Socket = backend:connect(),
    {ok, _} = backend:call(Socket, {work, 40 + Address rem 21}),
    gen_tcp:close(Socket),
    {valid, Address}.
