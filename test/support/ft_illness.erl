%% Makes a node hard to get into, and plants a fault in it for a profile to find.
-module(ft_illness).

-export([busy/1, high_priority_spinner/0, idle/1, growing_mailbox/0, big_heap/1, suspend/1, hot/0, spin/0, wait/0]).
-export([callers/1, process_leak/0, many_monitors/0]).

busy(Count) ->
    _ = [spawn(?MODULE, spin, []) || _ <- lists:seq(1, Count)],
    ok.

high_priority_spinner() ->
    _ = spawn_opt(?MODULE, spin, [], [{priority, high}]),
    ok.

%% The code server takes no system messages, so this goes by the VM, which resumes a process when its suspender ends.
suspend(Server) ->
    Caller = self(),
    _ = spawn(fun() -> Caller ! {suspended, erlang:suspend_process(whereis(Server))}, wait() end),
    receive {suspended, true} -> ok end.

hot() ->
    busy(1).

spin() ->
    _ = ft_sick:hot(200000),
    spin().

idle(Count) ->
    lists:foreach(fun(_) -> spawn(?MODULE, wait, []) end, lists:seq(1, Count)).

wait() ->
    receive never -> ok end.

%% Its process has no name.
growing_mailbox() ->
    Stuck = spawn(ft_sick, blocked, []),
    _ = spawn(fun Fill() -> _ = [Stuck ! backlog || _ <- lists:seq(1, 50)], receive after 10 -> Fill() end end),
    ok.

big_heap(Bytes) ->
    Caller = self(),
    Hold = fun() ->
        Ballast = lists:seq(1, Bytes div 16),
        Caller ! grown,
        receive never -> length(Ballast) end
    end,
    _ = spawn_opt(Hold, [{min_heap_size, Bytes div 8 + 1000}]),
    receive grown -> ok end.

%% Each calls one healthy server once a second.
callers(Count) ->
    {ok, Server} = gen_server:start(ft_ailments, [], []),
    Call = fun Loop(Ms) -> timer:sleep(Ms), gen_server:call(Server, {get, 0}, infinity), Loop(1000) end,
    lists:foreach(fun(N) -> spawn(fun() -> Call(N rem 1000) end) end, lists:seq(1, Count)).

process_leak() ->
    Leak = fun Loop() -> spawn(ft_ailments, stuck, []), timer:sleep(19), Loop() end,
    spawn(Leak),
    ok.

%% The one that has them waits in a `receive` of its own, with a message that it does not take.
many_monitors() ->
    Caller = self(),
    Watch = fun() ->
        Other = spawn(ft_sick, blocked, []),
        lists:foreach(fun(_) -> monitor(process, Other) end, lists:seq(1, 500000)),
        garbage_collect(),
        Caller ! watching,
        ft_sick:blocked()
    end,
    spawn(Watch) ! stray,
    receive watching -> ok end.
