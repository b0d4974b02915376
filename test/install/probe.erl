%% What scripts/test-install runs inside each fresh project.
-module(probe).

-export([run/0, booted/0, released/0, serve/0]).

run() ->
    Pid = spawn(fun() -> receive go -> lists:seq(1, 3) end end),
    1 = erlang:trace_pattern({lists, seq, 2}, true, [local]),
    1 = erlang:trace(Pid, true, [call, {tracer, ferrotrace_tracer, self()}]),
    Pid ! go,
    receive
        {trace, Pid, call, {lists, seq, [1, 3]}} = Event -> io:format("traced ~p~n", [Event])
    after 30000 -> halt(1)
    end,
    erlang:trace_pattern({lists, seq, 2}, false, [local]),
    Work = fun() -> lists:seq(1, 2) end,
    {ok, [1, 2], #{events := 2}} = ferrotrace:run(Work, "lists:seq(1, N) when N > 1 -> return", #{print => true}).

released() ->
    [ferrotrace, kernel, probe, stdlib] = lists:sort([Name || {Name, _, _} <- application:loaded_applications()]).

%% In a release whose configuration has a boot trace.
serve() ->
    queue:new(),
    io:format("serving in ~s mode~n", [code:get_mode()]).

booted() ->
    io:format("booted in ~s mode~n", [code:get_mode()]),
    init:stop().
