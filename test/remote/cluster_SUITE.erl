%% Traces on other nodes, started from a node.
-module(cluster_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({linux, [t_loading_again_maps_no_second_library]}).

-import(ft_cluster, [name/1, node/3]).
-import(ft_peer, [call/2]).

all() -> ft:cases(?MODULE).

init_per_testcase(_, Config) -> ft_cluster:start(Config).
end_per_testcase(_, Config) -> ft_cluster:stop(Config).

start(Controller, Names, Spec, Options) ->
    call(Controller, fun() -> ferrotrace_cluster:start(lists:map(fun ft_cluster:name/1, Names), Spec, Options) end).

temporary_files(Config) ->
    element(2, file:list_dir(proplists:get_value(temporary, Config))).

t_a_request_across_three_nodes(Config) ->
    Folder = ft:path("größe", Config),
    [Controller | Peers] =
        [node(Name, Kind, Config) || {Name, Kind} <- [{hub, with}, {a, with}, {b, {later, 1}}, {c, {later, 2}}]],
    ct:pal("OTP ~p", [[call(Peer, fun ft:otp/0) || Peer <- Peers]]),
    [call(Peer, fun() ->
        {ok, _} = gen_server:start({local, request_SUITE}, request_SUITE, [], []),
        ft_cluster:relay([])
    end) || Peer <- Peers],
    Relay = fun() ->
        call(hd(Peers), fun() -> [done = ft_cluster:relay([name(b), name(c)]) || _ <- lists:seq(1, 50)] end)
    end,
    Relay(),
    {ok, Cluster} = start(Controller, [a, b, c], "ft_cluster:relay -> return",
        #{load => true, events => [send, 'receive'], budget => infinity}),
    Relay(),
    {ok, Snapshots} = call(Controller, fun() -> ferrotrace_cluster:snapshot(Cluster, Folder) end),
    {ok, Results} = call(Controller, fun() -> ferrotrace_cluster:stop(Cluster, Folder) end),
    [begin
        Files = [File || {ok, #{files := [File]}} <- maps:values(Fetched)],
        Order = [{node(Pid), Tag} || {trace_ts, Pid, Tag, {ft_cluster, relay, _}, _} <- ft_record:events(Files)] ,
        ?assertEqual(lists:append(lists:duplicate(50, [{name(Name), call} || Name <- [a, b, c]])), Order),
        ?assertEqual(lists:append(lists:duplicate(50, [name(Name) || Name <- [c, b, a]])),
            [node(Pid) || {trace_ts, Pid, return_from, _, _, _} <- ft_record:events(Files)]),
        Tree = lists:join("\n", ft_record:text(["print", "--tree", "--only", "ft_cluster:relay" | Files])),
        {match, Whole} = re:run(Tree,
            "<a@.*\n.*└ call .*\n.*└ ft_cluster:relay.*<b@.*\n.*└ call .*\n.*└ ft_cluster:relay\\(\\[\\]\\).*<c@",
            [global, unicode]),
        %% The VM traces a send to another node afterwards, so a sender that loses its CPU is seen late.
        Hops = [{From, element(3, Event)} || Event <- ft_record:events(Files),
            {'$gen_call', From, {apply, _, _, _}} <- [element(4, Event)]],
        Late = [From || {From, 'receive'} <- lists:ukeysort(1, Hops)],
        ?assert(length(Late) < 10 andalso length(Whole) >= 50 - length(Late), {Late, length(Whole)})
    end || Fetched <- [Snapshots, Results]],
    lists:foreach(fun ft_cluster:await_idle/1, tl(Peers)),
    ?assertEqual([], temporary_files(Config)),
    ?assertMatch({ok, #{'a@127.0.0.1' := {error, {ended, stopped}}}},
        call(Controller, fun() -> ferrotrace_cluster:stop(Cluster, Folder) end)).

%% The node's clock is an hour ahead. Its own file keeps its own time, also after a snapshot.
t_files_have_the_controllers_time(Config) ->
    [Folder, Own] = [ft:path(Name, Config) || Name <- ["traces", "own.ftr"]],
    Preload = {"LD_PRELOAD", filename:join(filename:dirname(code:which(?MODULE)), "ft_clock.so")},
    Controller = node(hub, with, Config),
    Peer = node(a, with, [{env, [Preload | ft_cluster:env(Config)]} | Config]),
    Ahead = fun(Seconds) -> round((Seconds - os:system_time(second)) / 3600) end,
    ?assertEqual(1, Ahead(call(Peer, fun() -> erlang:system_time(second) end))),
    MarkAhead = fun(Path) ->
        Json = ft_record:text(["print", "--json", Path]),
        {match, Times} = re:run(Json, "\"time\":\"([^\"]+)", [global, {capture, [1], list}]),
        lists:usort([Ahead(calendar:rfc3339_to_system_time(Time)) || [Time] <- Times])
    end,
    {ok, Cluster} = start(Controller, [a], [], #{}),
    call(Peer, fun() -> ferrotrace:mark(now) end),
    {ok, #{'a@127.0.0.1' := {ok, #{files := [Fetched]}}}} =
        call(Controller, fun() -> ferrotrace_cluster:stop(Cluster, Folder) end),
    ?assertEqual([0], MarkAhead(Fetched)),
    call(Peer, fun() -> {ok, _} = ferrotrace:start([], #{file => Own, ring => 65536}), ferrotrace:mark(before) end),
    Snapshot = filename:join(Folder, "snapshot.ftr"),
    {0, _} = ft_record:cli(["snapshot", "--node", "a@127.0.0.1", "-o", Snapshot],
        [{"FERROTRACE_COOKIE", ft_cluster:cookie()} | ft_cluster:env(Config)]),
    call(Peer, fun() -> ferrotrace:mark('after'), ferrotrace:stop_all() end),
    ?assertEqual({[0], [1]}, {MarkAhead(Snapshot), MarkAhead(Own)}),
    ?assertEqual([], call(Peer, fun ferrotrace:list/0) ++ temporary_files(Config)).

t_an_update_changes_every_node_or_none(Config) ->
    Folder = ft:path("traces", Config),
    [Controller, A, B] = [node(Name, with, Config) || Name <- [hub, a, b]],
    {ok, Cluster} = start(Controller, [a, b], "ft_subject:id", #{}),
    Update = fun(Changes) -> call(Controller, fun() -> ferrotrace_cluster:update(Cluster, Changes) end) end,
    Work = fun() -> [call(Peer, fun() -> ft_subject:id(1), ft_subject:pair(1, 2) end) || Peer <- [A, B]] end,
    call(A, fun() -> register(only_on_a, spawn(ft_subject, wait, [])) end),
    ?assertEqual({error, {nodes, #{name(b) => {no_process, only_on_a}}}}, Update(#{procs => [only_on_a]})),
    Work(),
    ?assertEqual(ok, Update(#{spec => "ft_subject:pair"})),
    Work(),
    {ok, Results} = call(Controller, fun() -> ferrotrace_cluster:stop(Cluster, Folder) end),
    ?assertEqual([[id, pair], [id, pair]],
        [[Name || {_, _, call, {_, Name, _}, _} <- ft_record:events(File)]
            || {ok, #{files := [File]}} <- maps:values(Results)]).

t_a_killed_and_a_frozen_node(Config) ->
    Folder = ft:path("traces", Config),
    [Controller, A, Killed, Frozen] = [node(Name, with, Config) || Name <- [hub, a, b, c]],
    Options = #{file => Folder ++ "-%n-%i.ftr", rotate => {2000000, 5}, timeout => 3000, budget => infinity},
    {ok, Cluster} = start(Controller, [a, b, c], "ft_subject:id", Options),
    call(A, fun() -> [ft_subject:id(rand:bytes(3000)) || _ <- lists:seq(1, 1000)], ok end),
    [KilledPid, FrozenPid] = [call(Peer, fun os:getpid/0) || Peer <- [Killed, Frozen]],
    ft_cluster:signal("KILL", KilledPid),
    ft_cluster:signal("STOP", FrozenPid),
    Stop = fun() -> call(Controller, fun() -> ferrotrace_cluster:stop(Cluster, Folder) end) end,
    {ok, Results} = try Stop() after ft_cluster:signal("CONT", FrozenPid) end,
    #{'a@127.0.0.1' := {ok, #{files := [_, _] = Files}}, 'b@127.0.0.1' := {error, noconnection},
        'c@127.0.0.1' := {error, timeout}} = Results,
    ?assertEqual({[Folder], 1000},
        {lists:usort(lists:map(fun filename:dirname/1, Files)), length(ft_record:arguments(Files))}),
    ?assertMatch({ok, #{'c@127.0.0.1' := {ok, #{files := [_]}}}}, Stop()).

t_a_killed_controller_leaves_nothing(Config) ->
    [Controller, With, Bare] = [node(Name, Kind, Config) || {Name, Kind} <- [{hub, with}, {a, with}, {b, bare}]],
    {ok, _} = start(Controller, [a, b], "ft_subject", #{load => true, events => [procs]}),
    [Trace] = call(With, fun ferrotrace:list/0),
    ?assertNot(call(Bare, fun ft_cluster:is_bare/0)),
    ft_cluster:signal("KILL", call(Controller, fun os:getpid/0)),
    ?assertMatch(#{reason := owner_down}, call(With, fun() -> ft_record:ended(Trace) end)),
    call(With, fun ft_record:assert_clean/0),
    ft_cluster:await_idle(Bare).

t_loading_again_maps_no_second_library(Config) ->
    Folder = ft:path("traces", Config),
    [Controller, Bare] = [node(Name, Kind, Config) || {Name, Kind} <- [{hub, with}, {a, bare}]],
    Mappings = [begin
        {ok, Cluster} = start(Controller, [a], "ft_subject:id", #{load => true}),
        call(Bare, fun() -> ft_subject:id(Round) end),
        ?assertMatch({ok, #{'a@127.0.0.1' := {ok, #{events := 1}}}},
            call(Controller, fun() -> ferrotrace_cluster:stop(Cluster, Folder) end)),
        ft_cluster:await_idle(Bare),
        call(Bare, fun() -> os:cmd("grep -c ferrotrace_nif /proc/" ++ os:getpid() ++ "/maps") end)
    end || Round <- [1, 2, 3]],
    ?assertMatch([Same, Same, Same], Mappings),
    ?assertEqual(3, length(filelib:wildcard("*.ftr", Folder))).

t_every_refusal_names_its_cause(Config) ->
    [Controller, A, Bare, Other, _] = [node(Name, Kind, Config)
        || {Name, Kind} <- [{hub, with}, {a, with}, {bare, bare}, {other, with}, {short, short}]],
    call(Other, fun() -> erlang:set_cookie(another) end),
    Arm = ft:path("arm.so", Config),
    ok = file:write_file(Arm, <<127, "ELF", 0:112, 183:16/little>>),
    call(Controller, fun() -> os:putenv("FERROTRACE_NIF", Arm) end),
    [begin
        {error, {nodes, Reasons} = Reason} =
            call(Controller, fun() -> ferrotrace_cluster:start([name(a), Node], "lists:seq", Options) end),
        ?assertEqual([Node], maps:keys(Reasons)),
        ?assertMatch({match, _}, re:run(ferrotrace:format_error(Reason), ["^On ", atom_to_list(Node), ", .*", Words]),
            Reason),
        ?assertEqual([], call(A, fun ferrotrace:list/0))
    end || {Node, Options, Words} <- [
        {name(other), #{}, "refused the cookie"},
        {name(nobody), #{}, "no node of that name .* a, bare, hub, other, short"},
        {short@localhost, #{}, "that is a short name"},
        {name(short), #{}, "calls itself \"short@localhost\""},
        {name(bare), #{}, "load => true"},
        {name(bare), #{load => true}, "library to load is for aarch64-linux-musl"}
    ]],
    ?assert(call(Bare, fun ft_cluster:is_bare/0)),
    ?assertEqual({error, {nodes, #{name(a) => {no_match, "lists:sqe"}}}}, start(Controller, [a], "lists:sqe", #{})),
    ?assertEqual({error, {bad_nodes, a@b}}, ferrotrace_cluster:start(a@b, "lists")),
    ?assertEqual({error, {nodes, #{a@b => not_distributed}}},
        ft_peer:run(fun() -> ferrotrace_cluster:start([a@b], "lists") end)).

%% The packaged command carries the modules that the oldest release has compiled.
t_a_later_release_can_load_every_module(Config) ->
    Ebin = filename:dirname(code:which(ferrotrace)),
    Files = filelib:wildcard(Ebin ++ "/ferrotrace*.beam"),
    Prepare = fun(File) ->
        erlang:prepare_loading(list_to_atom(filename:basename(File, ".beam")), element(2, file:read_file(File)))
    end,
    Refused = fun() -> [File || File <- Files, {error, _} <- [Prepare(File)]] end,
    ?assertMatch({[_ | _], []}, {Files, call(node(a, {later, 2}, Config), Refused)}).
