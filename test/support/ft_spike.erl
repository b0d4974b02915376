%% Spikes of load against a flight recorder, and the check that it does all of its job again afterwards.
-module(ft_spike).

-export([kinds/0, recorder/0, start/1, stop/1, await_muted/1, await_whole/1, check_whole/1]).

-include_lib("stdlib/include/assert.hrl").

kinds() ->
    [calls, refused_calls, recursion, messages, scheduling, spawns].

%% The caller gets `{hit, Number}` when a trigger fires.
recorder() ->
    Self = self(),
    Tell = fun(#{trigger := Number}) -> Self ! {hit, Number} end,
    Triggers = [#{on => On, do => Tell, times => infinity} || On <- [abnormal_exit, {exception, "ft_subject:fail"}]],
    Spec = "ft_subject:id, ft_subject:pair(rare, _), ft_subject:body -> return, send({ft_spike, _})",
    {ok, Trace} = ferrotrace:start(Spec, #{triggers => Triggers, ring => 64 bsl 20}),
    Trace.

%% It goes on until `stop/1`.
start(Kind) ->
    Loop = fun Loop() -> step(Kind), receive stop -> ok after 0 -> Loop() end end,
    [spawn(Loop) || _ <- [1, 2]].

step(calls) -> ft_subject:repeat(100, x);
step(refused_calls) -> [ft_subject:pair(common, N) || N <- lists:seq(1, 100)];
step(recursion) -> ft_subject:body(20000);
step(messages) -> self() ! {ft_spike, x}, receive {ft_spike, x} -> ok end;
step(scheduling) -> erlang:yield();
step(spawns) -> ft:await(spawn(fun() -> ok end)).

stop(Pids) ->
    [Pid ! stop || Pid <- Pids],
    lists:foreach(fun ft:await/1, Pids).

await_muted(Trace) ->
    await(Trace, fun(MutedNow) -> MutedNow =/= [] end).

await_whole(Trace) ->
    await(Trace, fun(MutedNow) -> MutedNow =:= [] end).

%% Gives the summary. Asking makes work for the trace, so it is not done often.
await(Trace, Test) ->
    ft:until(fun() ->
        timer:sleep(50),
        #{muted_now := MutedNow, reason := running} = Summary = ferrotrace:info(Trace),
        Test(MutedNow) andalso Summary
    end).

%% All is recorded, both triggers fire, and each mute in the ring has a record of its end.
check_whole(Trace) ->
    Mark = make_ref(),
    ft:await(spawn(fun() ->
        _ = {ft_subject:id(Mark), ft_subject:pair(rare, Mark), ft_subject:body(0), ft_subject:caught(throw)},
        self() ! {ft_spike, Mark},
        exit(Mark)
    end)),
    [receive {hit, Number} -> ok after 20000 -> error({deaf, Number}) end || Number <- [1, 2]],
    Gather = fun
        ({ferrotrace, muted, Data, _}, {Tags, Muted}) -> {Tags, lists:usort(listed(Data) ++ Muted)};
        ({ferrotrace, unmuted, Data, _}, {Tags, Muted}) -> {Tags, Muted -- listed(Data)};
        ({trace_ts, _, call, {_, id, [Found]}, _}, {_, Muted}) when Found =:= Mark -> {[], Muted};
        (Event, {Tags, Muted}) when element(1, Event) =:= trace_ts, is_list(Tags) ->
            {[element(3, Event) | Tags], Muted};
        (_, Gathered) -> Gathered
    end,
    {ok, {Tags, StillMuted}, _} = ferrotrace:fold(Gather, {unmarked, []}, Trace),
    ?assertEqual({[call, call, return_from, send, exit], []}, {lists:reverse(Tags), StillMuted}),
    ?assertMatch(#{deaf_triggers := []}, ferrotrace:info(Trace)).

listed(#{cause := Cause, functions := Functions, events := Classes}) ->
    [{Cause, What} || What <- Functions ++ Classes].
