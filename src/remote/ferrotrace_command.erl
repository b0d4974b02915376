%% The Erlang half of the commands that connect to nodes: a hidden node that listens nowhere.
%%
%% native/cli/src/remote has the other half, and the two exchange terms in packets. The request is the first,
%% so that the cookie is in no process list. The packet `stop` means that, any other is a question of the live view,
%% and their end means halt.
%% `ferrotrace_reply` has the packets that go the other way.
-module(ferrotrace_command).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([main/3]).

%% How long a node's stream is left alone when it has little or nothing.
-define(POLL_MS, 50).
-define(LITTLE_BYTES, 65536).
%% The settings of `kernel` that a client needs to connect, if the node has them in a file.
-define(KERNEL_KEYS, [epmd_module, erl_epmd_node_listen_port, inet_dist_connect_options, net_setuptime]).

-type request() :: #{atom() => term()}.

%% `Modules` is every module of Ferrotrace, compiled.
-spec main(port(), request(), Modules :: [{module(), binary()}]) -> no_return().
main(Port, #{command := Command} = Request, Modules) ->
    ok = logger:set_primary_config(level, none),
    ferrotrace_reply:open(Port),
    IsStopping = atomics:new(1, []),
    Run = fun() ->
        start_distribution(Request),
        Results = run(Command, Request#{payload => payload(Request, Modules), is_stopping => IsStopping}),
        maps:foreach(fun(Node, Result) -> ferrotrace_reply:report(Node, explained(Result)) end, Results),
        ferrotrace_reply:done()
    end,
    _ = spawn_monitor(Run),
    listen(Port, IsStopping, map_get(folder_of_command, Request)).

%% A connection to a frozen node would hold up a halt that flushes.
-spec listen(port(), atomics:atomics_ref(), Folder :: binary()) -> no_return().
listen(Port, IsStopping, Folder) ->
    receive
        {Port, {data, <<"stop">>}} ->
            atomics:put(IsStopping, 1, 1);
        {Port, {data, Question}} ->
            _ = [Relay ! binary_to_term(Question) || Relay <- [whereis(?MODULE)], is_pid(Relay)],
            ok;
        {Port, eof} ->
            _ = file:del_dir_r(Folder),
            erlang:halt(1, [{flush, false}]);
        {'DOWN', _, _, _, Reason} when Reason =/= normal ->
            io:format(standard_error, "~tP~n", [Reason, 20]),
            erlang:halt(1);
        _ ->
            ok
    end,
    listen(Port, IsStopping, Folder).

-spec explained(term()) -> term().
explained({error, timeout, none}) -> {error, silent, none};
explained(Result) -> Result.

-spec start_distribution(request()) -> term().
start_distribution(#{host := Host, long := IsLong, configs := Configs, nodes := Nodes} = Request) ->
    Keys =
        case Request of
            #{address := {AtHost, Port}} -> ferrotrace_epmd:set_address(AtHost, Port), ?KERNEL_KEYS -- [epmd_module];
            #{} -> ?KERNEL_KEYS
        end,
    _ = [
        application:set_env(kernel, Key, Value)
     || Path <- Configs, {ok, [Config]} <- [file:consult(Path)], is_list(Config), {kernel, Settings} <- Config,
        {Key, Value} <- Settings, lists:member(Key, Keys)
    ],
    %% A node ends its trace when the connection drops, and connecting again would hide why.
    application:set_env(kernel, dist_auto_connect, never),
    Name = list_to_atom(lists:concat(["ferrotrace_", own_number(1), "@", Host | [".invalid" || IsLong]])),
    Domain = if IsLong -> longnames; true -> shortnames end,
    {ok, _} = net_kernel:start(Name, #{name_domain => Domain, dist_listen => false, hidden => true}),
    set_cookie(map_get(cookie, Request), Nodes, map_get(timeout, Request)).

%% A VM reads a cookie that is not ASCII as UTF-8 or as bytes, by its locale. So both are tried.
-spec set_cookie(binary(), [node()], pos_integer()) -> term().
set_cookie(Cookie, Nodes, Timeout) ->
    AsBytes = binary_to_atom(Cookie, latin1),
    true = erlang:set_cookie(AsBytes),
    case unicode:characters_to_binary(Cookie, utf8, latin1) of
        Decoded when is_binary(Decoded), Decoded =/= Cookie ->
            ferrotrace_remote:each(Nodes, Timeout, fun(Node, _) ->
                true = erlang:set_cookie(Node, binary_to_atom(Decoded, latin1)),
                net_kernel:connect_node(Node) orelse erlang:set_cookie(Node, AsBytes)
            end);
        _ ->
            ok
    end.

%% Each name of a controller stays in the node's table of atoms, so they are used again. On Linux a socket with
%% no file reserves a number for as long as this VM lives.
-spec own_number(pos_integer()) -> string().
own_number(Number) ->
    case gen_udp:open(0, [{ifaddr, {local, [0 | "ferrotrace-" ++ integer_to_list(Number)]}}, {active, false}]) of
        {ok, _} -> integer_to_list(Number);
        {error, eaddrinuse} -> own_number(Number + 1);
        {error, _} -> os:getpid()
    end.

-spec run(identify | record | snapshot | status | start | update | stop | unload, request()) -> #{node() => term()}.
run(identify, #{ports := Ports, timeout := Timeout}) ->
    ferrotrace_remote:each([node()], Timeout, fun(_, _) -> {named, ferrotrace_connect:name_at(Ports)} end);
run(status, #{nodes := Nodes, timeout := Timeout}) ->
    ferrotrace_remote:each(Nodes, Timeout, fun(Node, Tick) ->
        try ferrotrace_remote:attach(Node, none, Tick) of
            Agent -> {traces, ask_and_close(Agent, traces)}
        catch
            throw:not_installed -> {traces, []}
        end
    end);
run(unload, #{nodes := Nodes, timeout := Timeout}) ->
    ferrotrace_remote:each(Nodes, Timeout, fun(Node, Tick) ->
        ferrotrace_connect:connect(Node, Tick),
        {unloaded, ferrotrace_payload:unload(Node, Tick)}
    end);
run(snapshot, #{nodes := Nodes, timeout := Timeout, trace := Name} = Request) ->
    ferrotrace_remote:each(Nodes, Timeout, fun(Node, Tick) ->
        Agent = ferrotrace_remote:attach(Node, none, Tick),
        ferrotrace_remote:fetch(Agent, {snapshot, Name}, place(Node, Request), Tick)
    end);
run(record, #{nodes := Nodes, timeout := Timeout, options := Options} = Request) ->
    with_started(Request, fun(Started) ->
        maps:foreach(fun(Node, {_, Summary}) -> ferrotrace_reply:started(Node, Summary) end, Started),
        ferrotrace_remote:each(Nodes, Timeout, fun(Node, Tick) ->
            {Agent, _} = map_get(Node, Started),
            _ = Nodes =:= [Node] andalso register(?MODULE, self()),
            relay(Node, Agent, Request, Tick),
            case {Options, Request} of
                {#{ring := _}, #{paths := [_ | _]}} -> ferrotrace_remote:fetch(Agent, stop, place(Node, Request), Tick);
                _ -> {ok, ask_and_close(Agent, summary)}
            end
        end)
    end);
run(start, #{nodes := Nodes, timeout := Timeout} = Request) ->
    with_started(Request, fun(Started) ->
        ferrotrace_remote:each(Nodes, Timeout, fun(Node, _) ->
            {left, ask_and_close(element(1, map_get(Node, Started)), detach)}
        end)
    end);
run(update, #{nodes := Nodes, timeout := Timeout, trace := Name, changes := Changes}) ->
    Main = self(),
    Chosen = ferrotrace_remote:each(Nodes, Timeout, fun(Node, Tick) -> element(1, choose(Node, Name, Main, Tick)) end),
    Refusals = maps:filter(fun(_, Agent) -> not is_pid(Agent) end, Chosen),
    case Refusals =:= #{} andalso ferrotrace_remote:update(Chosen, Changes, Timeout) of
        false ->
            Refusals;
        ok ->
            Ask = fun(Node, _) -> {updated, ask_and_close(map_get(Node, Chosen), trace)} end,
            ferrotrace_remote:each(Nodes, Timeout, Ask);
        {error, Failures} ->
            as_errors(Failures)
    end;
run(stop, #{nodes := Nodes, timeout := Timeout, trace := Wanted, folder := Folder}) ->
    Main = self(),
    ferrotrace_remote:each(Nodes, Timeout, fun(Node, Tick) ->
        {Agent, Name, Before} = choose(Node, Wanted, Main, Tick),
        Place = fun(Theirs) ->
            Own = [[$-, filename:basename(Theirs, ".ftr")] || is_map_key(folder, Before)],
            ferrotrace_path:unused(Folder, [Name, $-, atom_to_binary(Node) | Own])
        end,
        {ok, Summary} = ferrotrace_remote:fetch(Agent, stop, Place, Tick),
        {stopped, Name, Summary}
    end).

%% Starts the request's trace on all of its nodes, and gives their agents and summaries to `Then`.
-spec with_started(request(), Then :: fun((map()) -> map())) -> #{node() => term()}.
with_started(#{nodes := Nodes, timeout := Timeout, spec := Spec, payload := Payload} = Request, Then) ->
    try maps:map(fun with_terms/2, options(Request)) of
        Options ->
            Main = self(),
            ForNode = fun(_) -> Options#{owner => Main} end,
            ShowProgress = fun(Node, Progress) -> ferrotrace_reply:notice(Node, ferrotrace_progress:text(Progress)) end,
            case ferrotrace_remote:start(Nodes, Spec, ForNode, Payload, ShowProgress, Timeout) of
                {ok, Started} -> Then(Started);
                {error, Failures} -> as_errors(Failures)
            end
    catch
        throw:Reason -> maps:from_keys(Nodes, {error, Reason, none})
    end.

-spec options(request()) -> map().
options(#{preset := profile, options := #{max_time := Ms} = Options}) ->
    maps:merge(ferrotrace_preset:profile(Ms), Options);
options(#{preset := live, options := Options}) ->
    maps:merge(ferrotrace_preset:live(), Options);
options(#{preset := dump, options := Options}) ->
    maps:merge(ferrotrace_preset:dump(), Options);
options(#{options := Options}) ->
    Options.

%% Conditions and triggers come as they were typed.
-spec with_terms(atom(), term()) -> term().
with_terms(Key, Texts) when Key =:= snapshot_on; Key =:= triggers ->
    Read = fun(Text) ->
        case ferrotrace_typed:term(Text) of
            {ok, Term} -> Term;
            error -> throw({bad_trigger, Text, "it is no Erlang term, as {slow, \"shop:pay\", 100} is"})
        end
    end,
    lists:map(Read, Texts);
with_terms(_, Value) ->
    Value.

-spec as_errors(ferrotrace_remote:failures()) -> #{node() => ferrotrace_remote:failure()}.
as_errors(Failures) ->
    maps:map(fun(_, {Reason, Text}) -> {error, Reason, Text} end, Failures).

%% An agent for a trace that is there already, which lives as long as `Main` does.
-spec choose(node(), binary() | any, Main :: pid(), ferrotrace_remote:tick()) ->
    {pid(), Name :: binary(), ferrotrace:summary()}.
choose(Node, Wanted, Main, Tick) ->
    Agent = try ferrotrace_remote:attach(Node, none, Tick) catch throw:not_installed -> throw({name_trace, []}) end,
    {Name, Summary} = ferrotrace_remote:ask(Agent, {choose, Wanted, Main}),
    {Agent, Name, Summary}.

-spec ask_and_close(pid(), term()) -> term().
ask_and_close(Agent, Request) ->
    try ferrotrace_remote:ask(Agent, Request) after ferrotrace_remote:close(Agent) end.

-spec payload(request(), [{module(), binary()}]) -> ferrotrace_remote:payload().
payload(#{library := Library, version := Version}, Modules) ->
    fun() -> ferrotrace_payload:probe(Version, Modules, Library) end;
payload(#{}, _) ->
    none.

-spec place(node(), request()) -> ferrotrace_remote:place().
place(Node, #{nodes := Nodes, paths := Paths}) ->
    fun(_) -> element(2, lists:keyfind(Node, 1, lists:zip(Nodes, Paths))) end.

%% Passes a node's trace on as it is recorded, until it has ended. Requests cross nodes, so the traces that
%% follow a number of them end together.
-spec relay(node(), Agent :: pid(), request(), ferrotrace_remote:tick()) -> ok.
relay(Node, Agent, #{is_stopping := IsStopping, options := Options} = Request, Tick) ->
    #{is_running := IsRunning, bytes := Bytes, stuck := Stuck} =
        ferrotrace_remote:ask(Agent, {pull, atomics:get(IsStopping, 1) =:= 1}),
    Tick(),
    lists:foreach(fun(Server) -> ferrotrace_reply:stuck(Node, Server) end, Stuck),
    ferrotrace_reply:bytes(Node, Bytes, Tick),
    if
        IsRunning, byte_size(Bytes) < ?LITTLE_BYTES ->
            receive
                {inspect, _, _} = Question -> ferrotrace_remote:ask(Agent, Question)
            after maps:get(poll_ms, Request, ?POLL_MS) -> ok
            end,
            relay(Node, Agent, Request, Tick);
        Bytes =/= <<>> -> relay(Node, Agent, Request, Tick);
        is_map_key(max_requests, Options) -> atomics:put(IsStopping, 1, 1);
        true -> ok
    end.
