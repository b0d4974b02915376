-module(digests).
-export([start/0, expect/0]).

expect() ->
    #{tag => well_task_bursts,
      cause => "No fault: every 1.5 s a job starts 1,500 tasks, which all end within a third of a second.",
      healthy => true,
      tolerate => []}.

start() -> web:clients(1, 1200, fun send_all/1).

send_all(Edition) ->
    Tasks = [spawn_monitor(fun() -> compose(Edition, Reader) end) || Reader <- lists:seq(1, 1500)],
    [receive {'DOWN', Monitor, _, _, normal} -> ok end || {_, Monitor} <- Tasks].

%% The pause spreads the tasks out.
compose(Edition, Reader) ->
    timer:sleep(Reader div 5),
    erlang:md5([ets:lookup_element(products, (Edition + Reader + K) rem 2000, 2) || K <- lists:seq(1, 5)]).
