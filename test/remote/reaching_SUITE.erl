%% How the command finds a node and its settings, with few flags or none.
-module(reaching_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({linux, [
    t_a_vm_gives_its_name_cookie_and_runtime, t_several_vms_are_listed_with_their_flags, t_release_node_picks_one,
    t_a_vm_that_was_named_after_its_start, t_a_vm_with_no_name, t_a_cookie_that_is_not_ascii, t_tls_with_no_epmd
]}).

-import(ft_cluster, [name/1, node/3]).
-import(ft_peer, [call/2]).
-import(detached_SUITE, [says/2]).

all() -> ft:cases(?MODULE).

init_per_testcase(_, Config) -> ft_cluster:start(Config).
end_per_testcase(_, Config) -> ft_cluster:stop(Config).

%% With no Erlang on PATH, no cookie and no variable but these.
bare_cli(Arguments, Env) ->
    ft_record:cli(Arguments, [{Name, false} || {Name, _} <- os:env(), not lists:keymember(Name, 1, Env)] ++ Env).

%% Gives the process id of a VM with these flags, and the test's epmd.
vm(Arguments, Env, Config) ->
    Usual = ["-start_epmd", "false", "-kernel", "inet_dist_use_interface", "{127,0,0,1}", "logger_level", "none"],
    {ok, Peer, _} = peer:start_link(#{
        connection => standard_io, env => [{"ERL_LIBS", ""} | Env] ++ ft_cluster:env(Config),
        args => Usual ++ Arguments ++ ["-pa", filename:dirname(code:which(?MODULE))]
    }),
    {ft_cluster:tie_to_case(Peer), call(Peer, fun os:getpid/0)}.

free_port() ->
    integer_to_list(ft_cluster:free_port()).

t_a_vm_gives_its_name_cookie_and_runtime(Config) ->
    File = ft:path("vm.args", Config),
    %% No other VM on this machine has the name.
    Node = "only" ++ os:getpid() ++ "@127.0.0.1",
    ok = file:write_file(File, ["## The node\n-name ", Node, "\n-setcookie s3cret\n"]),
    {Peer, Pid} = vm(["-args_file", File], [], Config),
    call(Peer, fun ft_illness:hot/0),
    {0, Text} = bare_cli(["profile", "--os-pid", Pid, "--max-time", "1s"], []),
    ?assertEqual(nomatch, string:find(Text, "s3cret")),
    {match, [Next]} = re:run(Text, "\n1\\. .*ft_sick:hot/1(?:.*\n)+?   next: ferrotrace (.*)", [{capture, [1], list}]),
    ?assert(lists:prefix("stats --os-pid " ++ Pid ++ " ", Next), Next),
    Pasted = os:cmd("env -i $FERROTRACE_CLI " ++ Next ++ " --max-time 1s"),
    0 = says("in all: ", {0, unicode:characters_to_binary(Pasted)}),
    0 = says("0 traces running", bare_cli(["status", "--node", Node], [])).

t_several_vms_are_listed_with_their_flags(Config) ->
    [A, B] = [call(node(Name, bare, Config), fun os:getpid/0) || Name <- [a, b]],
    Result = bare_cli(["profile"], []),
    2 = says(["\n--os-pid ", A, " +a@127.0.0.1\n"], Result),
    2 = says(["\n--os-pid ", B, " +b@127.0.0.1\n"], Result),
    1 = says("no Erlang VM has the process id", bare_cli(["status", "--os-pid", "4000000000"], [])).

t_release_node_picks_one(Config) ->
    _ = [node(Name, bare, Config) || Name <- [a, of_release]],
    0 = says("^of_release@127.0.0.1: 0 traces", bare_cli(["status"], [{"RELEASE_NODE", "of_release@127.0.0.1"}])).

%% As RabbitMQ is. Its cookie is in its home folder.
t_a_vm_that_was_named_after_its_start(Config) ->
    {Peer, Pid} = vm([], [{"HOME", filename:dirname(ft:path("x", Config))}], Config),
    {ok, _} = call(Peer, fun() -> net_kernel:start('late@127.0.0.1', #{name_domain => longnames}) end),
    0 = says("^late@127.0.0.1: 0 traces", bare_cli(["status", "--os-pid", Pid], [])).

t_a_vm_with_no_name(Config) ->
    {_, Pid} = vm([], [], Config),
    1 = says("has no name .* -sname", bare_cli(["status", "--os-pid", Pid], [])).

t_a_cookie_that_is_not_ascii(Config) ->
    File = ft:path("vm.args", Config),
    [begin
        ok = file:write_file(File, [<<"-setcookie käse "/utf8>>, Encoding, " -name ", Name, "@127.0.0.1"]),
        {_, Pid} = vm(["-args_file", File], [], Config),
        0 = says("0 traces running", bare_cli(["status", "--os-pid", Pid], []))
    end || {Name, Encoding} <- [{"a", "+fnu"}, {"b", "+fnl"}]].

t_a_node_that_is_reached_at_another_address(Config) ->
    Port = free_port(),
    {Peer, _} = vm(["-name", "a@127.0.0.9", "-setcookie", ft_cluster:cookie(), "-erl_epmd_port", Port], [], Config),
    call(Peer, fun ft_illness:hot/0),
    Run = fun(Command, Flags) -> command_SUITE:cli([Command, "--node", "a@127.0.0.9" | Flags], Config) end,
    1 = says("No epmd answers on \"127.0.0.9\".*--address HOST:PORT", Run("status", [])),
    0 = says(["next: ferrotrace stats --node a@127.0.0.9 --address 127.0.0.1:", Port, " "],
        Run("profile", ["--address", "127.0.0.1:" ++ Port, "--max-time", "1s"])),
    1 = says("refused the cookie", Run("status", ["--address", "localhost:" ++ Port, "--cookie", "other"])),
    1 = says("port \\d+ cannot be reached", Run("status", ["--address", "127.0.0.1:" ++ free_port()])),
    2 = says("a host and a port", Run("status", ["--address", "127.0.0.1"])).

t_flags_in_the_environment_that_are_not_for_connecting_are_left_out(Config) ->
    File = ft:path("vm.args", Config),
    ok = file:write_file(File, "-name other@127.0.0.1\n-setcookie other\n-proto_dist inet_tcp\n"),
    node(a, bare, Config),
    [0 = says("0 traces running", detached_SUITE:cli("status", [], [{env, Env ++ ft_cluster:env(Config)} | Config]))
        || Env <- [
            [{"ERL_FLAGS", "-name other@127.0.0.1 -mode embedded -s erlang halt"}],
            [{"ERL_AFLAGS", "-args_file " ++ File}, {"ERL_FLAGS", "-proto_dist inet_tcp"}]
        ]].

t_tls_with_no_epmd(Config) ->
    {Options, Port} = {ft_tls:options_file(filename:dirname(ft:path("x", Config))), free_port()},
    Flags = ["-proto_dist", "inet_tls", "-ssl_dist_optfile", Options, "-erl_epmd_port", Port],
    {_, Pid} = vm(["-name", "a@127.0.0.1", "-setcookie", "s3cret" | Flags], [], Config),
    0 = says("schedulers", bare_cli(["profile", "--os-pid", Pid, "--max-time", "300ms"], [])),
    1 = says("handshake over TLS failed. Either the cookie",
        bare_cli(["status", "--os-pid", Pid, "--cookie", "x"], [])),
    1 = says("it may want TLS.*with no --node",
        command_SUITE:cli(["status", "--node", "a@127.0.0.1", "--address", "127.0.0.1:" ++ Port], Config)).

t_a_cookie_file_can_be_a_pipe(Config) ->
    node(a, bare, Config),
    Port = proplists:get_value("ERL_EPMD_PORT", ft_cluster:env(Config)),
    Command = ["echo ", ft_cluster:cookie(), " | ERL_EPMD_PORT=", Port,
        " $FERROTRACE_CLI status --node a@127.0.0.1 --cookie-file /dev/stdin"],
    0 = says("0 traces running", {0, os:cmd(lists:flatten(Command))}).
