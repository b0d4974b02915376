%% Faults to plant in a node, for a profile to find.
-module(ft_sick).

-export([plant/0, worker/0, hot/1, blocked/0, big/1]).

%% A hot function in short-lived workers, a blocked process with a growing mailbox, and a big process
%% that has stopped growing.
plant() ->
    Caller = self(),
    register(sick_blocked, spawn(?MODULE, blocked, [])),
    register(sick_big, spawn(?MODULE, big, [Caller])),
    receive grown -> ok end,
    spawn(fun() ->
        ft_work:loop(fun() ->
            sick_blocked ! {log, <<"line">>},
            ft:await(spawn(?MODULE, worker, []))
        end)
    end),
    ok.

worker() ->
    [hot(200000)].

hot(0) -> ok;
hot(Steps) -> hot(Steps - 1 + (Steps rem 7) div (7 + Steps rem 3)).

blocked() ->
    receive never -> ok end.

big(Caller) ->
    Ballast = lists:seq(1, 1000000),
    garbage_collect(),
    Caller ! grown,
    receive never -> length(Ballast) end.
