-module(translations).
-export([start/0, expect/0]).

expect() ->
    #{tag => well_fan_out,
      cause => "No fault: each request awaits four tasks, which call a service side by side and have answers in 50 ms.",
      healthy => true,
      tolerate => []}.

start() -> web:route(50, fun(_) -> [ok = await(Task) || Task <- [async(L) || L <- [de, fr, ja, pt]]] end).

async(Language) ->
    Owner = self(),
    spawn_monitor(fun() -> Owner ! {self(), translate(Language)} end).

await({Pid, Monitor}) ->
    receive {Pid, Result} -> demonitor(Monitor, [flush]), Result after 5000 -> exit(timeout) end.

translate(_) ->
    Socket = backend:connect(),
    {ok, _} = backend:call(Socket, {work, 30 + rand:uniform(20)}),
    gen_tcp:close(Socket).
