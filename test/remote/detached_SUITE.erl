%% ferrotrace start, update and stop, and the flags that name processes, against real nodes.
-module(detached_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-import(ft_cluster, [name/1, node/3]).
-import(ft_peer, [call/2]).

all() -> ft:cases(?MODULE).

init_per_testcase(_, Config) -> ft_cluster:start(Config).
end_per_testcase(_, Config) -> ft_cluster:stop(Config).

cli(Command, Arguments, Config) ->
    command_SUITE:cli([Command, "--node", atom_to_list(name(a)) | Arguments], Config).

says(Pattern, {Status, Text}) ->
    ?assertMatch({match, _}, re:run(Text, Pattern, [unicode]), Text),
    Status.

fetched(Folder) ->
    filelib:wildcard(filename:join(Folder, "*.ftr")).

t_a_recorder_is_left_on_a_bare_node_and_fetched_whole(Config) ->
    Folder = ft:path("fetched", Config),
    Peer = node(a, bare, Config),
    0 = says("0 traces running", cli("status", [], Config)),
    Start = ["--load", "--name", "night", "--snapshot-on", " abnormal_exit. ", "--snapshot-on", "{:mark, :now}",
        "ft_subject:point"],
    0 = says("night is recording 1 function", cli("start", Start, Config)),
    1 = says("named night already", cli("start", Start, Config)),
    %% The commands' own coming and going is no crash.
    {0, Quiet} = cli("status", [], Config),
    ?assertEqual(nomatch, string:find(Quiet, "snapshot")),
    call(Peer, fun() ->
        ft_subject:point({point, 1, #{password => <<"hunter2">>}}),
        %% The second crash is within the minute of the first.
        [ft:await(spawn(erlang, exit, [Reason])) || Reason <- [boom, again]]
    end),
    ft:until(fun() -> re:run(element(2, cli("status", [], Config)), "has 1 snapshot,") =/= nomatch end),
    1 = says("did you mean id", cli("update", ["night", "ft_subject:idd"], Config)),
    0 = says("night is now recording", cli("update", ["night", "ft_subject:id"], Config)),
    call(Peer, fun() -> ft_subject:id(later) end),
    0 = says("night has ended \\(stopped\\)", cli("stop", ["-o", Folder], Config)),
    [Snapshot, Ring] = fetched(Folder),
    0 = says("point\\(#point{x = 1,y = #{password => <redacted>}}\\)\n.* exit boom",
        ft_record:cli(["print", Snapshot])),
    ?assertEqual([later], ft_record:arguments(Ring)),
    ?assert(call(Peer, fun ft_cluster:is_idle/0)),
    ft_cluster:await_idle(Peer),
    ?assertEqual([], cluster_SUITE:temporary_files(Config)),
    1 = says("No trace is running", cli("stop", [], Config)).

t_a_recorder_that_has_ended_waits_to_be_fetched(Config) ->
    Folder = ft:path("fetched", Config),
    Peer = node(a, with, Config),
    Trigger = "#{on => {call, \"ft_subject:nothing\"}, do => resume}",
    {0, _} = cli("start", ["--name", "x", "--max-events", "2", "--suspended", "--trigger", Trigger, "ft_subject:id"],
        Config),
    call(Peer, fun() -> ft_subject:id(0), ft_subject:nothing(), ft_subject:count(1, 5) end),
    ft:until(fun() -> re:run(element(2, cli("status", [], Config)), "x has ended \\(max_events\\)") =/= nomatch end),
    %% The ring of this one takes the other's place in the registry.
    call(Peer, fun() -> ferrotrace:stop(element(2, ferrotrace:start([]))) end),
    {0, _} = cli("stop", ["x", "-o", Folder], Config),
    ?assertMatch([1 | _], ft_record:arguments(fetched(Folder))),
    ?assertEqual([], cluster_SUITE:temporary_files(Config)).

t_only_the_last_ten_snapshots_are_kept(Config) ->
    Folder = ft:path("fetched", Config),
    Peer = node(a, with, Config),
    Conditions = lists:append([["--snapshot-on", lists:concat(["{mark,", N, "}"])] || N <- lists:seq(1, 12)]),
    {0, _} = cli("start", ["--name", "x", "ft_subject:id" | Conditions], Config),
    [Own] = filelib:wildcard(filename:join(proplists:get_value(temporary, Config), "ferrotrace-*")),
    [begin
        peer:call(Peer, ferrotrace, mark, [N]),
        ft:until(fun() -> filelib:wildcard(lists:concat(["*-", N, ".ftr"]), Own) =/= [] end)
    end || N <- lists:seq(1, 12)],
    {0, _} = cli("stop", ["-o", Folder], Config),
    ?assertEqual([integer_to_list(N) || N <- lists:seq(3, 12)] ++ ["ring"],
        [lists:last(string:split(filename:rootname(File), "-", all)) || File <- fetched(Folder)]).

t_a_refused_start_leaves_nothing(Config) ->
    Peer = node(a, bare, Config),
    [1 = says(Words, cli("start", ["--load", "--name", "x" | Arguments], Config)) || {Arguments, Words} <- [
        {["ft_subject:id", "--snapshot-on", "{slow,"], "no Erlang term"},
        {["ft_subject:id", "--snapshot-on", "crash"], "'on' takes .* abnormal_exit"},
        {["ft_subject:id", "--procs", "nobody"], "Nothing that is alive on this node is nobody"}
    ]],
    ft_cluster:await_idle(Peer),
    ?assertEqual([], cluster_SUITE:temporary_files(Config)).

init([]) -> {ok, {#{}, [#{id => 1, start => {gen_event, start_link, []}}]}}.

t_procs_takes_what_the_views_print(Config) ->
    Peer = node(a, with, Config),
    Pid = call(Peer, fun() ->
        [spawn(ft_sick, blocked, []) || _ <- [1, 2, 3]],
        unlink(element(2, supervisor:start_link({local, 'Elixir.My.Sup'}, ?MODULE, []))),
        Labelled = proc_lib:spawn(fun() -> put('$process_label', {room, 5}), ft_sick:blocked() end),
        ft:until(fun() -> process_info(Labelled, status) =:= {status, waiting} end),
        pid_to_list(Labelled)
    end),
    "<0" ++ Numbers = Pid,
    %% A trace whose time is up before it has started says that it has no process.
    Within = fun Within(Procs, Ms) ->
        Arguments = ["receive", "--print", "--max-time", lists:concat([Ms, "ms"]), "--procs", Procs],
        {0, Text} = cli("record", Arguments, Config),
        case re:run(Text, "(\\d+) process", [{capture, all_but_first, list}]) of
            {match, ["0"]} when Ms < 10000 -> Within(Procs, 10 * Ms);
            {match, [Digits]} -> list_to_integer(Digits)
        end
    end,
    Count = fun(Procs) -> Within(Procs, 20) end,
    [?assertEqual(Expected, Count(Procs), Procs) || {Procs, Expected} <- [
        {Pid ++ " some_name", 1},
        {"#PID<a@127.0.0.1" ++ Numbers, 1},
        {"ft_sick:blocked/0", 3},
        {"3 x :ft_sick.blocked/0", 3},
        {"{room,5}", 1},
        {"{supervisor,My.Sup},new", 2}
    ]].

t_nohup_keeps_a_recording_going(Config) ->
    Path = ft:path("run.ftr", Config),
    Peer = node(a, with, Config),
    Arguments = [os:getenv("FERROTRACE_CLI"), "record", "--node", "a@127.0.0.1", "--cookie", ft_cluster:cookie(),
        "ft_subject:id", "--max-events", "1", "-o", Path],
    Port = open_port({spawn_executable, os:find_executable("nohup")},
        [{args, Arguments}, {env, command_SUITE:env(Config)}, {line, 5000}, exit_status, stderr_to_stdout]),
    receive {Port, {data, {eol, "ferrotrace: recording on" ++ _}}} -> ok after 60000 -> error(ft:flush()) end,
    ft_cluster:signal("HUP", element(2, erlang:port_info(Port, os_pid))),
    0 = says("1 trace running", cli("status", [], Config)),
    call(Peer, fun() -> ft_subject:id(1) end),
    {0, Lines} = command_SUITE:finish(Port),
    0 = says("1 events from a@127.0.0.1 \\(max_events\\)", {0, Lines}).

t_a_node_on_ipv6_is_not_taken_for_a_wrong_cookie(Config) ->
    Peer = node(a, with, Config),
    ?assertEqual({error, {nodes, #{'b@::1' => ipv6}}}, peer:call(Peer, ferrotrace_cluster, start, [['b@::1'], []])).

t_a_snapshot_shows_the_error_that_caused_it(Config) ->
    Folder = ft:path("fetched", Config),
    Peer = node(a, bare, Config),
    {0, _} = cli("start", ["--name", "night", "--snapshot-on", "{log,error}", "ft_subject:id"], Config),
    call(Peer, fun() -> logger:set_primary_config(level, error), logger:error("upstream refused") end),
    ft:until(fun() -> re:run(element(2, cli("status", [], Config)), "has 1 snapshot,") =/= nomatch end),
    {0, _} = cli("stop", ["-o", Folder], Config),
    0 = says("^1\\. .*upstream refused", ft_record:cli(["report", hd(fetched(Folder))])).
