%% A RabbitMQ broker on loopback, with an epmd of its own, and a steady load on one queue.
-module(ft_rabbit).

-export([start/0, stop/1, name/0, env/0, call/3, queue/0, load/1]).

-define(COOKIE, "c00kie-of-this-test").
%% Messages for each millisecond.
-define(RATE, 2).

name() ->
    'rabbit@localhost'.

%% For the broker, and for commands that connect to it.
env() ->
    [{"ERL_EPMD_PORT", os:getenv("ERL_EPMD_PORT")}, {"RELEASE_COOKIE", ?COOKIE}, {"ERL_LIBS", false},
        {"HOME", filename:absname("home")}, {"TMPDIR", filename:absname("tmp")}, {"XDG_CACHE_HOME", false}].

free_port() ->
    {ok, Socket} = gen_tcp:listen(0, [{ip, loopback}]),
    {ok, Port} = inet:port(Socket),
    gen_tcp:close(Socket),
    integer_to_list(Port).

is_open(Port) ->
    case gen_tcp:connect({127, 0, 0, 1}, list_to_integer(Port), []) of
        {ok, Socket} -> gen_tcp:close(Socket);
        {error, _} -> false
    end.

run(Program, Arguments, Env) ->
    Port = open_port({spawn_executable, Program}, [{args, Arguments}, {env, Env}, stderr_to_stdout, exit_status]),
    {Port, element(2, erlang:port_info(Port, os_pid))}.

%% Its files are in the current folder. Gives what `stop/1` needs.
start() ->
    [Epmd, Amqp, Distribution] = [free_port() || _ <- [1, 2, 3]],
    true = os:putenv("ERL_EPMD_PORT", Epmd),
    [ok = file:make_dir(Folder) || Folder <- ["home", "tmp"]],
    ok = file:write_file("home/.erlang.cookie", ?COOKIE),
    ok = file:change_mode("home/.erlang.cookie", 8#600),
    ok = file:write_file("plugins", "[]."),
    ok = file:write_file("rabbitmq.conf",
        ["listeners.tcp.1 = 127.0.0.1:", Amqp, "\ndistribution.listener.interface = 127.0.0.1\n"]),
    Mapper = run(os:find_executable("epmd"), ["-address", "127.0.0.1", "-port", Epmd], []),
    ft:until(fun() -> is_open(Epmd) end),
    Paths = [{"CONFIG_FILE", "rabbitmq.conf"}, {"ENABLED_PLUGINS_FILE", "plugins"}, {"MNESIA_BASE", "db"},
        {"LOG_BASE", "log"}],
    Settings = [{"NODENAME", atom_to_list(name())}, {"DIST_PORT", Distribution},
        {"SERVER_ADDITIONAL_ERL_ARGS", "-kernel inet_dist_use_interface {127,0,0,1}"}
        | [{Key, filename:absname(Path)} || {Key, Path} <- Paths]],
    Broker = run(os:getenv("CONDA_PREFIX") ++ "/lib/rabbitmq/sbin/rabbitmq-server", [],
        [{"ERL_EPMD_ADDRESS", "127.0.0.1"} | env()] ++ [{"RABBITMQ_" ++ Key, Value} || {Key, Value} <- Settings]),
    put(amqp_port, Amqp),
    [Broker, Mapper].

%% The broker's script passes the signal on.
stop(Programs) ->
    [begin
        os:cmd("kill " ++ integer_to_list(Pid)),
        receive {Port, {exit_status, _}} -> ok after 30000 -> error({still_running, Pid}) end
    end || {Port, Pid} <- Programs].

%% This VM has read where epmd is before that was known, so another one makes the call.
call(Module, Function, Arguments) ->
    peer:call(get(caller), erpc, call, [name(), Module, Function, Arguments], 30000).

%% The process of the queue.
queue() ->
    [Queue] = call(rabbit_amqqueue, list, []),
    call(amqqueue, get_pid, [Queue]).

%% Waits for the broker, and then publishes and consumes until the caller ends. `Sent` counts the messages.
load(Sent) ->
    Port = get(amqp_port),
    %% A boot can take longer than `ft:until/1` waits.
    lists:any(fun(_) -> try ft:until(fun() -> is_open(Port) end) =:= ok catch error:_ -> false end end, [1, 2, 3, 4]),
    {ok, Caller, _} = peer:start_link(#{name => caller, host => "localhost", connection => standard_io,
        args => ["-setcookie", ?COOKIE, "-start_epmd", "false", "-hidden", "-dist_listen", "false"]}),
    put(caller, Caller),
    {ok, _} = application:ensure_all_started(amqp_client),
    [Publisher, Consumer] = [channel(Port) || _ <- [1, 2]],
    amqp_channel:call(Publisher, method('queue.declare', #{queue => <<"q">>, durable => true})),
    Reader = spawn_link(fun Read() -> receive _ -> Read() end end),
    amqp_channel:subscribe(Consumer, method('basic.consume', #{queue => <<"q">>, no_ack => true}), Reader),
    Publish = method('basic.publish', #{routing_key => <<"q">>}),
    Message = {amqp_msg, rabbit_basic:properties([]), <<"hello">>},
    Start = erlang:monotonic_time(millisecond),
    spawn_link(fun Loop() ->
        case counters:get(Sent, 1) < ?RATE * (erlang:monotonic_time(millisecond) - Start) of
            true -> amqp_channel:cast(Publisher, Publish, Message), counters:add(Sent, 1, 1);
            false -> receive after 1 -> ok end
        end,
        Loop()
    end).

channel(Port) ->
    {ok, Parameters} = amqp_uri:parse("amqp://127.0.0.1:" ++ Port),
    {ok, Connection} = amqp_connection:start(Parameters),
    element(2, {ok, _} = amqp_connection:open_channel(Connection)).

%% The record of a method. The client's header is not used, so that this compiles where there is no broker.
method(Name, Given) ->
    [Name | Defaults] = tuple_to_list(rabbit_framing_amqp_0_9_1:method_record(Name)),
    Fields = lists:zip(rabbit_framing_amqp_0_9_1:method_fieldnames(Name), Defaults),
    list_to_tuple([Name | [maps:get(Field, Given, Default) || {Field, Default} <- Fields]]).
