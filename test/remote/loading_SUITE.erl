%% What loading costs a node, and `ferrotrace unload`.
-module(loading_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({linux, [t_further_commands_add_no_atoms_and_purge_nothing]}).

-import(ft_cluster, [node/3]).
-import(ft_peer, [call/2]).
-import(detached_SUITE, [cli/3, says/2]).

all() -> ft:cases(?MODULE).

init_per_testcase(_, Config) -> ft_cluster:start(Config).
end_per_testcase(_, Config) -> ft_cluster:stop(Config).

profile(Config) ->
    cli("profile", ["--max-time", "300ms"], Config).

build() ->
    persistent_term:get({ferrotrace, build}).

atoms() ->
    erlang:system_info(atom_count).

leave_atoms(Free) ->
    lists:foreach(fun(N) -> binary_to_atom(<<"filler ", (integer_to_binary(N))/binary>>) end,
        lists:seq(1, erlang:system_info(atom_limit) - atoms() - Free)).

t_a_node_that_is_short_of_atoms_is_read_from_outside(Config) ->
    [begin
        Peer = node(a, Kind, Config),
        call(Peer, fun() -> leave_atoms(1500) end),
        0 = says("(?s)room for only 1\\d+ more atoms.*from outside", profile(Config)),
        ?assertNot(call(Peer, fun() -> erlang:module_loaded(ferrotrace_agent) end)),
        ft_peer:stop(Peer),
        ft_cluster:await_gone(a, Config)
    end || Kind <- [bare, with]].

t_no_load_leaves_a_bare_node_alone(Config) ->
    Peer = node(a, bare, Config),
    1 = says("Ferrotrace is not on the node", cli("profile", ["--no-load"], Config)),
    ?assert(call(Peer, fun ft_cluster:is_bare/0)).

t_the_room_that_loading_asks_for_is_enough(Config) ->
    Peer = node(a, bare, Config),
    call(Peer, fun() -> leave_atoms(8300) end),
    0 = says("schedulers", profile(Config)),
    Record = ["lists:seq(A, _) when A > 1", "--events", "send", "--print", "--max-time", "300ms"],
    {0, _} = cli("record", Record, Config),
    ?assert(call(Peer, fun() -> erlang:system_info(atom_limit) - atoms() end) > 2000).

t_further_commands_add_no_atoms_and_purge_nothing(Config) ->
    Peer = node(a, bare, Config),
    Figures = fun() ->
        {0, _} = profile(Config),
        call(Peer, fun() -> {atoms(), erlang:module_loaded(ferrotrace_tracer), ferrotrace_sampler:purges()} end)
    end,
    [_, _, {Atoms, true, Purges}, {LaterAtoms, true, LaterPurges}] = [Figures() || _ <- [1, 2, 3, 4]],
    ?assertEqual({Atoms, Purges}, {LaterAtoms, LaterPurges}),
    ft_cluster:await_idle(Peer).

t_unload_takes_away_a_copy_that_is_not_in_use(Config) ->
    Peer = node(a, bare, Config),
    0 = says("no command has loaded Ferrotrace", cli("unload", [], Config)),
    {0, _} = cli("start", ["--load", "--name", "night", "ft_subject:id"], Config),
    1 = says("is in use", cli("unload", [], Config)),
    {0, _} = cli("stop", ["-o", ft:path("fetched", Config)], Config),
    0 = says("\"unloaded\": true", cli("unload", ["--json"], Config)),
    ?assert(call(Peer, fun ft_cluster:is_bare/0)),
    Mappings = fun() -> call(Peer, fun() -> os:cmd("grep -c ferrotrace_nif /proc/" ++ os:getpid() ++ "/maps") end) end,
    Before = Mappings(),
    {0, _} = profile(Config),
    ?assertEqual(Before, Mappings()).

t_unload_leaves_the_nodes_own_ferrotrace_alone(Config) ->
    Peer = node(a, with, Config),
    {0, _} = profile(Config),
    0 = says("no command has loaded Ferrotrace", cli("unload", [], Config)),
    ?assert(call(Peer, fun ferrotrace_registry:is_running/0)).

t_the_copy_of_another_build_is_replaced(Config) ->
    [Controller, Peer] = [node(Name, Kind, Config) || {Name, Kind} <- [{hub, with}, {a, bare}]],
    Folder = ft:path("traces", Config),
    call(Controller, fun() ->
        {ok, Cluster} = ferrotrace_cluster:start([ft_cluster:name(a)], "ft_subject:id", #{load => true}),
        {ok, _} = ferrotrace_cluster:stop(Cluster, Folder)
    end),
    Earlier = call(Peer, fun build/0),
    {0, _} = profile(Config),
    ?assertMatch([_ | _] = Later when Later =/= Earlier, call(Peer, fun build/0)).

t_the_definitions_of_records_add_no_atoms(Config) ->
    Path = ft:path("run.ftr", Config),
    Names = [["unheard_of_", integer_to_list(N)] || N <- lists:seq(1, 200)],
    Source = ["-record(wide, {", lists:join(",", Names), "}). f(Record) -> element(2, Record)."],
    ft:compile(filename:dirname(Path), ft_wide, Source, [debug_info]),
    ft_peer:run(fun() ->
        true = code:add_patha(filename:dirname(Path)),
        Work = fun() -> ft_wide:f(erlang:make_tuple(201, 7, [{1, wide}])) end,
        {ok, _, _} = ferrotrace:run(Work, "ft_wide:f", #{file => Path}),
        ?assertError(badarg, binary_to_existing_atom(iolist_to_binary(hd(Names))))
    end),
    leaks_SUITE:assert_has(["#wide{unheard_of_1 = 7"], leaks_SUITE:printed(Path)).

%% The probe lacks the modules that read. These calls of them are behind the API, or behind an option that it refuses.
t_the_probe_has_the_modules_that_it_calls(_) ->
    #{modules := Whole} = ferrotrace_payload:own(),
    #{modules := Sent} = ferrotrace_payload:probe("0", maps:to_list(Whole), <<>>),
    Callers = [Module || {Module, Code} <- maps:to_list(Sent),
        {ok, {_, [{imports, Calls}]}} <- [beam_lib:chunks(Code, [imports])],
        {Callee, _, _} <- Calls, lists:prefix("ferrotrace", atom_to_list(Callee)), not is_map_key(Callee, Sent)],
    ?assertEqual([ferrotrace, ferrotrace_live, ferrotrace_push, ferrotrace_read, ferrotrace_trace], lists:usort(Callers)).

t_a_probe_goes_on_after_a_mute_and_logs_it(Config) ->
    Peer = node(a, bare, Config),
    Log = ft:path("node.log", Config),
    call(Peer, fun() ->
        ok = logger:set_primary_config(level, warning),
        ok = logger:add_handler(file, logger_std_h, #{config => #{file => Log}}),
        ft_spike:start(calls)
    end),
    {Port, Pid} = command_SUITE:record([ft_cluster:name(a)],
        ["ft_subject:id", "ft_subject:pair", "-o", ft:path("run.ftr", Config)], Config),
    ft:until(fun() ->
        call(Peer, fun() -> logger_std_h:filesync(file) end),
        re:run(element(2, file:read_file(Log)), "Ferrotrace muted ft_subject:id/1 to stay within the budget") =/= nomatch
    end),
    ft_cluster:signal("INT", Pid),
    {0, Lines} = command_SUITE:finish(Port),
    ?assertMatch({match, _}, re:run(Lines, "\\(stopped\\), \\d+ dropped, 1 muted")).

t_a_trace_that_crashes_fails_its_command(Config) ->
    Peer = node(a, bare, Config),
    {Port, _} = command_SUITE:start("stats", [ft_cluster:name(a)], ["ft_subject:id", "--max-time", "1m"], Config),
    call(Peer, fun() ->
        {links, Links} = process_info(whereis(ferrotrace_server), links),
        [Trace] = Links -- [whereis(ferrotrace_loader)],
        sys:terminate(Trace, broken)
    end),
    {1, Lines} = command_SUITE:finish(Port),
    ?assertMatch({match, _}, re:run(Lines, "a@127.0.0.1: The trace has crashed")).

t_an_end_for_the_budget_is_explained(Config) ->
    call(node(a, bare, Config), fun() -> ft_spike:start(calls) end),
    0 = says("ended early, as all that it traced was too hot",
        cli("record", ["ft_subject:id", "-o", ft:path("run.ftr", Config)], Config)).
