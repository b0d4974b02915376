%% Named nodes on loopback, which find each other through an epmd of their own.
-module(ft_cluster).

-export([start/1, stop/1, node/3, name/1, signal/2, env/1, cookie/0, relay/1, is_bare/0, is_idle/0, await_idle/1]).
-export([tie_to_case/1, await_gone/2, free_port/0]).

free_port() ->
    {ok, Socket} = gen_tcp:listen(0, [{ip, loopback}]),
    {ok, Port} = inet:port(Socket),
    gen_tcp:close(Socket),
    Port.

start(Config) ->
    Port = free_port(),
    Arguments = ["-address", "127.0.0.1", "-port", integer_to_list(Port)],
    Epmd = open_port({spawn_executable, filename:join(os:getenv("BINDIR"), "epmd")},
        [{args, Arguments}, stderr_to_stdout]),
    {os_pid, Pid} = erlang:port_info(Epmd, os_pid),
    ft:until(fun() ->
        case gen_tcp:connect({127, 0, 0, 1}, Port, []) of {ok, Up} -> gen_tcp:close(Up); _ -> false end
    end),
    Folder = filename:dirname(ft:path("x", Config)),
    [{epmd, Pid}, {env, [{"ERL_EPMD_PORT", integer_to_list(Port)}, {"TMPDIR", Folder}]}, {temporary, Folder} | Config].

%% Peers end with the process that started them.
stop(Config) ->
    signal("KILL", proplists:get_value(epmd, Config)).

env(Config) ->
    proplists:get_value(env, Config).

cookie() ->
    "c00kie-of-this-test".

name(Name) ->
    list_to_atom(lists:concat([Name, "@127.0.0.1"])).

%% `bare` leaves Ferrotrace out. `{later, N}` does too, and is on another OTP release where there is one.
node(Name, Kind, Config) ->
    Own = [filename:dirname(code:which(ferrotrace)) || Kind =:= with orelse Kind =:= short],
    Later = [Erl || {later, N} <- [Kind],
        {N2, Erl} <- lists:enumerate(string:lexemes(os:getenv("FERROTRACE_LATER_ERLS", ""), ":")), N2 =:= N],
    Arguments = ["-setcookie", cookie(), "-start_epmd", "false", "-kernel", "inet_dist_use_interface", "{127,0,0,1}",
        "-kernel", "logger_level", "none", "-connect_all", "false", "-pa", filename:dirname(code:which(?MODULE)) | Own],
    {ok, Peer, _} = peer:start_link(#{
        name => Name, host => if Kind =:= short -> "localhost"; true -> "127.0.0.1" end, longnames => Kind =/= short,
        exec => hd(Later ++ [os:find_executable("erl")]), connection => standard_io,
        args => proplists:get_value(arguments, Config, []) ++ Arguments,
        env => [{"ERL_LIBS", ""} || Own =:= []] ++ env(Config), shutdown => close
    }),
    tie_to_case(Peer).

%% Has the peer end with the calling process, and quietly.
tie_to_case(Peer) ->
    unlink(Peer),
    Case = self(),
    spawn(fun() -> Monitor = monitor(process, Case), receive {'DOWN', Monitor, _, _, _} -> ft_peer:stop(Peer) end end),
    Peer.

%% Until the name is free again.
await_gone(Name, Config) ->
    Names = os:getenv("BINDIR") ++ "/epmd -port " ++ proplists:get_value("ERL_EPMD_PORT", env(Config)) ++ " -names",
    ft:until(fun() -> string:find(os:cmd(Names), lists:concat(["name ", Name, " "])) =:= nomatch end).

signal(Signal, Pid) ->
    os:cmd(lists:concat(["kill -", Signal, " ", Pid])).

%% Passes a request along the nodes.
relay([]) -> done;
relay([Node | Rest]) -> gen_server:call({request_SUITE, Node}, {apply, ?MODULE, relay, [Rest]}).

is_bare() ->
    [] =:= [Module || Module <- erlang:loaded(), lists:prefix("ferrotrace", atom_to_list(Module))] ++
        [Name || {ferrotrace = Name, _, _} <- application:loaded_applications()] ++
        [Folder || Folder <- code:get_path(), filename:basename(filename:dirname(Folder)) =:= "ferrotrace"].

%% Whether no process runs Ferrotrace's code.
is_idle() ->
    Ours = fun(Name) -> lists:prefix("ferrotrace", atom_to_list(Name)) end,
    [] =:= lists:filter(Ours, registered()) ++
        [Pid || Pid <- processes(), {_, Stack} <- [process_info(Pid, current_stacktrace)], {Module, _, _, _} <- Stack,
            Ours(Module)].

%% Until Ferrotrace has nothing running and nothing set on the node.
await_idle(Peer) ->
    ft_peer:call(Peer, fun() -> ft:until(fun is_idle/0), ft_record:assert_clean() end).
