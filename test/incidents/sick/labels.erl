-module(labels).
-export([start/0, expect/0, serve/1]).

expect() ->
    #{tag => plain_server_bottleneck,
      cause => "Requests send to one plain process and wait with no monitor, and it makes a network call for each.",
      source => "https://github.com/ChicagoBoss/ChicagoBoss/issues/56",
      culprit => ["label_printer", "labels:serve", "labels:render"],
      kind => ["wait", "block", "queue", "mailbox", "bottleneck", "stuck", "behind", "serial"]}.

start() ->
    register(label_printer, spawn(fun() -> serve(backend:connect()) end)),
    web:clients(70, 20, fun(Parcel) -> <<_/binary>> = print(Parcel) end).

print(Parcel) ->
    label_printer ! {print, self(), Parcel},
    receive {label, Parcel, Label} -> Label end.

serve(Socket) ->
    receive {print, From, Parcel} -> From ! {label, Parcel, render(Socket, Parcel)} end,
    serve(Socket).

render(Socket, Parcel) ->
    {ok, Route} = backend:call(Socket, {work, 12}),
    <<Route:16, Parcel:64>>.
