%% ferrotrace record, snapshot and status, against real nodes.
-module(command_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({linux, [t_record_until_interrupted]}).

-import(ft_cluster, [name/1, node/3]).
-import(ft_peer, [call/2]).

all() -> ft:cases(?MODULE).

init_per_testcase(_, Config) -> ft_cluster:start(Config).
end_per_testcase(_, Config) -> ft_cluster:stop(Config).

env(Config) ->
    [{"HOME", proplists:get_value(temporary, Config)}, {"ERL_LIBS", false},
        {"XDG_CONFIG_HOME", false}, {"XDG_CACHE_HOME", filename:dirname(code:which(?MODULE))} | ft_cluster:env(Config)].

cli(Arguments, Config) ->
    ft_record:cli(Arguments, [{"RELEASE_COOKIE", ft_cluster:cookie()} | env(Config)]).

%% Returns once every node records.
record(Nodes, Arguments, Config) ->
    start("record", Nodes, Arguments, Config).

start(Command, Nodes, Arguments, Config) ->
    All = [Command, "--cookie", ft_cluster:cookie() | Arguments] ++ [lists:concat(["--node=", Node]) || Node <- Nodes],
    Port = open_port({spawn_executable, os:getenv("FERROTRACE_CLI")},
        [{args, All}, {env, env(Config)}, {line, 5000}, exit_status, stderr_to_stdout]),
    [receive {Port, {data, {eol, "ferrotrace: recording on" ++ _}}} -> ok after 60000 -> error(ft:flush()) end
        || _ <- Nodes],
    {Port, element(2, erlang:port_info(Port, os_pid))}.

finish(Port) ->
    receive
        {Port, {data, {eol, Line}}} -> {Status, Lines} = finish(Port), {Status, [Line | Lines]};
        {Port, {exit_status, Status}} -> {Status, []}
    after 60000 -> error(no_end)
    end.

t_record_until_interrupted(Config) ->
    Path = ft:path("run.ftr", Config),
    Peers = [node(Name, Kind, Config) || {Name, Kind} <- [{a, with}, {b, {later, 2}}]],
    {Port, Pid} = record([name(a), name(b)],
        ["ft_subject:id -> return", "-o", Path, "--load", "--print", "--redact", "pin"], Config),
    Ours = os:cmd(lists:concat(["cat /proc/", Pid, "/cmdline; for child in $(cat /proc/", Pid,
        "/task/*/children); do cat /proc/$child/cmdline /proc/$child/environ; done"])),
    ?assertMatch({[_ | _], nomatch}, {string:find(Ours, "-nocookie"), string:find(Ours, ft_cluster:cookie())}),
    [?assertMatch({[], [_]}, {peer:call(Peer, erlang, nodes, []), peer:call(Peer, erlang, nodes, [hidden])})
        || Peer <- Peers],
    [peer:call(Peer, ft_subject, id, [#{pin => 1}]) || Peer <- Peers],
    ft_cluster:signal("INT", Pid),
    {0, Lines} = finish(Port),
    [begin
        File = lists:concat([filename:rootname(Path), "-", Node, ".ftr"]),
        ?assertMatch([#{pin := {'$ferrotrace_cut', redacted, _, _}}], ft_record:arguments(File)),
        ?assertEqual(nomatch,
            binary:match(element(2, ft_record:cli(["info", File])), list_to_binary(ft_cluster:cookie()))),
        ?assert(lists:member(lists:concat([File, ": 2 events from ", Node, " (stopped), 0 dropped, 0 muted"]), Lines),
            Lines),
        ?assertMatch([_], [Line || Line <- Lines,
            re:run(Line, lists:concat(["^", Node, " .* ft_subject:id\\(#{pin => <redacted>}\\)"])) =/= nomatch])
    end || Node <- [name(a), name(b)]],
    ft_cluster:await_idle(lists:last(Peers)),
    ?assertEqual([], cluster_SUITE:temporary_files(Config)).

t_record_to_a_limit_and_past_a_death(Config) ->
    Folder = ft:path("traces", Config) ++ "/",
    [A, B] = [node(Name, short, Config) || Name <- [a, b]],
    {Port, _} = record([a@localhost, b@localhost],
        ["ft_subject:id", "-o", Folder, "--max-events", "3", "--ring", "1MiB", "--json"], Config),
    ft_cluster:signal("KILL", call(B, fun os:getpid/0)),
    call(A, fun() -> ft_subject:count(1, 10) end),
    {1, Lines} = finish(Port),
    ?assertMatch({match, _},
        re:run(Lines, "\"events\": 3,.*\"reason\": \"max_events\".*"
            "\"b@localhost\": {\\s*\"error\": \"The connection.*failed on b@localhost")),
    ?assertEqual([1, 2, 3], ft_record:arguments(Folder ++ "a@localhost.ftr")).

t_a_killed_command_leaves_nothing(Config) ->
    Peer = node(a, with, Config),
    {_, Pid} = record([name(a)], ["ft_subject", "-o", ft:path("run.ftr", Config)], Config),
    [Trace] = call(Peer, fun ferrotrace:list/0),
    ft_cluster:signal("KILL", Pid),
    ?assertMatch(#{reason := owner_down}, call(Peer, fun() -> ft_record:ended(Trace) end)),
    ft:until(fun() -> cluster_SUITE:temporary_files(Config) =:= [] end).

t_status_and_snapshot(Config) ->
    Path = ft:path("now.ftr", Config),
    Peer = node(a, with, Config),
    Snapshot = ["snapshot", "--node", "a@127.0.0.1", "-o", Path],
    ?assertMatch({1, <<"ferrotrace: a@127.0.0.1: No trace with a ring", _/binary>>}, cli(Snapshot, Config)),
    call(Peer, fun() -> {ok, _} = ferrotrace:start("ft_subject:id", #{name => orders}), ft_subject:id(1) end),
    ok = file:write_file(filename:join(proplists:get_value(temporary, Config), ".erlang.cookie"),
        ft_cluster:cookie() ++ "\r\n"),
    {0, Status} = ft_record:cli(["status", "--node", " 'a@127.0.0.1'"], env(Config)),
    ?assertMatch({match, _}, re:run(Status, "^a@127.0.0.1: 1 trace running\n.*\n +1 +1 +0 +0 .* ring  orders\n$")),
    ?assertMatch({0, _}, cli(Snapshot ++ ["orders"], Config)),
    ?assertEqual([1], ft_record:arguments(Path)),
    ?assertMatch([_], call(Peer, fun ferrotrace:list/0)).

t_status_shows_a_deaf_trigger(Config) ->
    Peer = node(a, with, Config),
    Options = #{name => orders, budget => 1, triggers => [#{on => {exception, "ft_subject:id"}, do => stop}]},
    call(Peer, fun() -> {ok, _} = ferrotrace:start([], Options), ft_spike:start(calls) end),
    Shows = fun(Flags, Pattern) ->
        {0, Status} = cli(["status", "--node", "a@127.0.0.1" | Flags], Config),
        re:run(Status, Pattern) =/= nomatch
    end,
    ft:until(fun() -> Shows([], "trace orders has 1 muted just now, so trigger 1 is deaf") end),
    ft:until(fun() -> Shows(["--json"], "\"deaf_triggers\": \\[\\s+1\\s+\\]") end).

%% The start takes longer than the node may stay silent, as a module is slow to load.
t_a_slow_start_shows_progress_and_is_waited_for(Config) ->
    Path = ft:path("run.ftr", Config),
    Peer = node(a, with, Config),
    Source = ft:path("ft_slow.erl", Config),
    ok = file:write_file(Source, "-module(ft_slow). -on_load(f/0). f() -> register(ft_slow, self()), "
        "receive go -> ok end."),
    {ok, _} = compile:file(Source, [{outdir, filename:dirname(Source)}]),
    call(Peer, fun() -> code:add_path(filename:dirname(Source)) end),
    Arguments = ["record", "--cookie", ft_cluster:cookie(), "--node=a@127.0.0.1", "ft_slow", "-o", Path,
        "--timeout", "3s"],
    Port = open_port({spawn_executable, os:getenv("FERROTRACE_CLI")},
        [{args, Arguments}, {env, env(Config)}, {line, 500}, exit_status, stderr_to_stdout]),
    Await = fun(Start) ->
        receive {Port, Output} -> ?assert(lists:prefix(Start, element(2, {eol, _} = element(2, Output))), Output) end
    end,
    [Await("ferrotrace: a@127.0.0.1: starting: loading code") || _ <- lists:seq(1, 5)],
    call(Peer, fun() -> ft_slow ! go end),
    receive {Port, {data, {eol, "ferrotrace: recording on" ++ _}}} -> ok after 60000 -> error(ft:flush()) end,
    ft_cluster:signal("INT", element(2, erlang:port_info(Port, os_pid))),
    ?assertMatch({0, _}, finish(Port)).

t_every_refusal_names_its_cause(Config) ->
    Path = ft:path("run.ftr", Config),
    _ = [node(Name, Kind, Config) || {Name, Kind} <- [{a, with}, {short, short}]],
    [begin
        {Status, Text} = cli(Arguments, Config),
        ?assertEqual({Expected, true, nomatch},
            {Status, re:run(Text, Words) =/= nomatch, re:run(Text, "s3cret|c00kie")}, Text)
    end || {Arguments, Expected, Words} <- [
        {["status", "--node", "a@127.0.0.1", "--cookie=s3cret"], 1, "refused the cookie"},
        {["status", "--node", "z@127.0.0.1"], 1, "No node of that name .* a, short"},
        {["status", "--node", "a@localhost"], 1, "calls itself \"a@127.0.0.1\""},
        {["status", "--node", "a@127.0.0.1,short@localhost"], 1, "long name and short@localhost a short one"},
        {["status", "--node", "a@b@c"], 2, "app@host"},
        {["record", "--node", "a@127.0.0.1", "lists:sqe", "--print"], 1, "did you mean seq"},
        {["record", "--node", "a@127.0.0.1", "lists", "-o", code:which(?MODULE)], 1, "--overwrite"},
        {["record", "--node", "a@127.0.0.1", "lists", "-o", Path ++ "/x.ftr"], 1, "cannot write in"},
        {["record", "--node", "a@127.0.0.1", "lists"], 2, "--output"}
    ]],
    ?assertMatch({1, <<"ferrotrace: there is no cookie", _/binary>>},
        ft_record:cli(["status", "--node", "a"], env(Config))),
    ?assertMatch({match, _},
        re:run(element(2, cli(["status", "--node", "a"], [{env, [{"PATH", "/none"}]} | Config])), "no erl on PATH")).

t_a_library_for_musl_is_not_taken_for_one_for_glibc(Config) ->
    Library = ft:path("other.so", Config),
    ok = file:write_file(Library, <<127, "ELF", 0:112, 183:16/little, "libc.so", 0, "GLIBC_2.0", 0>>),
    node(a, bare, Config),
    {1, Text} = cli(["record", "--node", "a@127.0.0.1", "--load", "lists", "--print"],
        [{env, [{"FERROTRACE_NIF", Library} | ft_cluster:env(Config)]} | Config]),
    ?assertNotEqual(nomatch, string:find(Text, "the library to load is for aarch64-linux-musl"), Text).

%% The second run loads another copy of the library, which has to get the signal too.
t_profile_names_the_faults_of_a_bare_node(Config) ->
    [Picture, Path] = [ft:path(Name, Config) || Name <- ["flame.svg", "kept.ftr"]],
    Peer = node(a, bare, Config),
    call(Peer, fun ft_sick:plant/0),
    [begin
        {0, Text} = cli(["profile", "--node", atom_to_list(name(a)), "--load", "--max-time", "2s", "-o", Output],
            Config),
        cpu_SUITE:names_the_faults(string:lexemes(unicode:characters_to_list(Text), "\n")),
        ft_cluster:await_idle(Peer)
    end || Output <- [Picture, Path]],
    ?assertNotEqual(nomatch, binary:match(element(2, file:read_file(Picture)), <<"<title>ft_sick:hot/1 (">>)),
    ?assertMatch({ok, [#{mfa := {ft_sick, hot, 1}} | _], _}, ferrotrace:analyze(Path)).

t_stats_merges_nodes(Config) ->
    Folder = ft:path("stats", Config) ++ "/",
    Peers = [node(Name, with, Config) || Name <- [a, b]],
    Spec = "ft_subject:pair(Key, N) -> show(Key), sum(N), duration",
    {Port, Pid} = start("stats", [name(a), name(b)], [Spec, "--interval", "50ms", "--json", "-o", Folder], Config),
    [peer:call(Peer, ft_subject, pair, [Key, 5000000000]) || Peer <- Peers, Key <- [{"é", 1.5}, {"é", 1.5}, other]],
    ft_cluster:signal("INT", Pid),
    {0, Lines} = finish(Port),
    Figures = fun(Text) ->
        Row = "\"key\": ?\\[\\s*(\".*?\")\\s*\\],\\s*\"calls\": ?(\\d+),.*?\"sum\": ?(\\d+)",
        element(2, {match, _} = re:run(Text, Row, [global, dotall, {capture, all_but_first, binary}]))
    end,
    ?assertMatch([[_, <<"4">>, <<"20000000000">>], [<<"\"other\"">>, <<"2">>, <<"10000000000">>]],
        Figures(lists:last(Lines))),
    {0, FromFiles} = ft_record:cli(["stats", "--json" | filelib:wildcard(Folder ++ "*.ftr")]),
    ?assertEqual(Figures(lists:last(Lines)), Figures(FromFiles)).

t_a_node_with_another_protocol_is_told_to_upgrade(Config) ->
    call(node(a, with, Config), fun() ->
        Start = {function, 1, start, 2, [{clause, 1, [{var, 1, '_'}, {var, 1, '_'}], [],
            [erl_parse:abstract({error, {other_version, "0.2.1"}})]}]},
        Forms = [{attribute, 1, module, ferrotrace_agent}, {attribute, 1, export, [{start, 2}]}, Start],
        {ok, _, Binary} = compile:forms(Forms, []),
        {module, _} = code:load_binary(ferrotrace_agent, "older", Binary)
    end),
    {1, Text} = cli(["record", "--node", atom_to_list(name(a)), "lists", "--print"], Config),
    ?assertMatch({match, _}, re:run(Text, "another release of Ferrotrace .*0.2.1.*upgrade"), Text).

t_a_controller_with_another_protocol_is_refused(_) ->
    _ = application:load(ferrotrace),
    {ok, Version} = application:get_key(ferrotrace, vsn),
    ?assertEqual({error, {other_version, Version}}, ferrotrace_agent:start(1, self())).

%% A process that never looks for new messages gives no `receive` event.
t_the_command_for_a_growing_mailbox_shows_what_fills_it(Config) ->
    A = node(a, with, Config),
    call(A, fun() ->
        Stuck = spawn(fun() -> timer:sleep(infinity) end),
        register('Elixir.Stuck', Stuck),
        [Stuck ! backlog || _ <- lists:seq(1, 2000)],
        spawn(fun Fill() -> Stuck ! by_pid, 'Elixir.Stuck' ! by_name, timer:sleep(10), Fill() end)
    end),
    Exports = [[Key, "='", Value, "' "] || {Key, Value} <- [{"RELEASE_COOKIE", ft_cluster:cookie()} | env(Config)],
        Value =/= false],
    [begin
        {0, Text} = cli(["profile", "--node", atom_to_list(name(a)), "--max-time", "1s", "--syntax", Syntax], Config),
        {match, [Next]} = re:run(Text, "mailbox of (?:.*\n)+?   next: ferrotrace (.*)", [{capture, [1], list}]),
        Printed = os:cmd(lists:flatten([Exports, "$FERROTRACE_CLI ", Next])),
        ?assertMatch({match, _}, re:run(Printed, "(?s)by_pid.*by_name.*by_pid", [unicode]), Printed)
    end || Syntax <- ["erlang", "elixir"]].
