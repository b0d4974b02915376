%% A Common Test hook that prints why a case failed in full, and not only into the HTML logs.
-module(ft_report).

-export([init/2, on_tc_fail/4]).

init(_, State) ->
    {ok, State}.

on_tc_fail(Suite, Case, Reason, State) ->
    io:format(user, "~p:~p failed:~n~tP~n", [Suite, Case, Reason, 60]),
    State.
