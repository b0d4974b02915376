%% The work of a busy node. Each job does a little, and is repeated.
-module(ft_load).

-export([all/0, marks/0]).

all() ->
    [fun() -> Job(), timer:sleep(rand:uniform(Pause)) end || {Job, Pause} <- [
        {fun calls/0, 5}, {fun calls/0, 5}, {fun huge/0, 10}, {fun dirty/0, 10}, {fun dirty_gc/0, 500},
        {fun ports/0, 50}, {fun storm/0, 100}, {fun names/0, 5}
    ]].

calls() ->
    ft_subject:count(1, rand:uniform(300)),
    ft_subject:outer(1),
    ft_subject:id(ft_terms:random(3)),
    ft_subject:caught(ft_trial:pick([throw, exit, error])),
    ft_subject:body(rand:uniform(50)),
    ft_subject:tail(rand:uniform(50)).

huge() ->
    ft_subject:pair(ft_trial:pick(persistent_term:get(ft_huge)), ft_terms:random(1)).

dirty() ->
    {ok, _} = file:read_file("ft_load.beam"),
    erts_debug:dirty_cpu(wait, 1),
    {Pid, Monitor} = spawn_monitor(fun() -> receive _ -> ok end end),
    ft_dirty:send(Pid, {make_ref(), ft_terms:random(2)}),
    receive {'DOWN', Monitor, _, _, _} -> ok end.

dirty_gc() ->
    ft:await(spawn(fun() -> Big = lists:seq(1, 300000), garbage_collect(), ft_subject:id(Big) end)).

ports() ->
    Port = open_port({spawn, "cat"}, [binary]),
    port_command(Port, <<"ping">>),
    receive {Port, {data, _}} -> port_close(Port) end.

storm() ->
    Ends = [fun() -> ok end, fun() -> exit({odd, ft_terms:random(2)}) end, fun() -> ft_subject:outer(1) end,
        fun() -> exit(self(), kill) end],
    [receive {'DOWN', Monitor, _, _, _} -> ok end
        || {_, Monitor} <- [spawn_monitor(ft_trial:pick(Ends)) || _ <- lists:seq(1, 200)]].

marks() ->
    ets:update_counter(ft_soak, marks, 0, {marks, 0}).

names() ->
    ets:update_counter(ft_soak, marks, 1, {marks, 0}),
    ft:await(spawn(fun() ->
        register(ft_load, self()),
        link(spawn(fun() -> ok end)),
        ferrotrace:mark({load, make_ref()})
    end)).
