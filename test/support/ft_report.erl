%% A Common Test hook. It prints why a case failed in full, and not only into the HTML logs. And it skips
%% the cases that cannot run here, which a suite lists as in `-needs({linux, [t_one, t_other]}).`
-module(ft_report).

-export([init/2, pre_init_per_testcase/4, on_tc_fail/4]).

init(_, State) ->
    {ok, State}.

pre_init_per_testcase(Suite, Case, Config, State) ->
    Needs = lists:append(proplists:get_all_values(needs, Suite:module_info(attributes))),
    case [Need || {Need, Cases} <- Needs, Cases =:= all orelse lists:member(Case, Cases), not ft:has(Need)] of
        [] -> {Config, State};
        Lacking -> {{skip, {needs, Lacking}}, State}
    end.

on_tc_fail(Suite, Case, Reason, State) ->
    io:format(user, "~p:~p failed:~n~tP~n", [Suite, Case, Reason, 60]),
    State.
