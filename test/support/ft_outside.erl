%% Reads peers from outside, with the command.
-module(ft_outside).

-export([with_vm/2, with_vm/3, arguments/2, profile/2, record/3, json/2, start/2, finish/1, await_samples/2]).

%% The fun gets a peer that has no name, and its process id. A sick one may not get round to ending by itself.
with_vm(Prepare, Fun) ->
    with_vm([], Prepare, Fun).

with_vm(Options, Prepare, Fun) ->
    Peer = ft_peer:start(Options),
    Pid = ft_peer:call(Peer, fun os:getpid/0),
    try
        ft_peer:call(Peer, Prepare),
        Fun(Peer, Pid)
    after
        unlink(Peer),
        ft_cluster:signal("KILL", Pid)
    end.

arguments(Command, Pid) ->
    [Command, "--outside", "--os-pid", Pid].

%% Gives what it has printed.
profile(Pid, Flags) ->
    {0, Text} = ft_record:cli(arguments("profile", Pid) ++ Flags),
    Text.

%% Samples as fast as it can until the fun says, of the file so far, that it has enough. Gives that file.
record(Pid, IsEnough, Config) ->
    Path = ft:path("outside.ftr", Config),
    {Port, Own} = start(arguments("profile", Pid) ++ ["--sample-cpu", "1000", "--max-time", "1h", "-o", Path], []),
    ft:until(fun() -> timer:sleep(250), filelib:file_size(Path) > 0 andalso IsEnough(Path) end),
    ft_cluster:signal("INT", Own),
    {0, _} = finish(Port),
    Path.

%% The samples of a file that pass the test, once there are so many.
await_samples(Count, Test) ->
    fun(Path) -> length(lists:filter(Test, ft_record:records(cpu, Path))) >= Count end.

json(Command, Pid) ->
    {0, Text} = ft_record:cli(arguments(Command, Pid) ++ ["--json"]),
    [_Notice, Json] = binary:split(Text, <<"\n">>),
    hd(ft_json:decode(Json)).

%% Also gives the command's process id.
start(Arguments, Options) ->
    Port = open_port({spawn_executable, os:getenv("FERROTRACE_CLI")},
        [{args, Arguments}, exit_status, binary, stderr_to_stdout | Options]),
    {os_pid, Pid} = erlang:port_info(Port, os_pid),
    {Port, Pid}.

finish(Port) ->
    ft_record:cli_output(Port, <<>>).
