%% The Erlang half of the commands that connect to nodes: a hidden node that listens nowhere.
%%
%% native/cli/src/remote has the other half. The request comes on standard input, so that the
%% cookie is in no process list; any further packet means stop, and its end means halt.
%% `ferrotrace_reply` writes the output.
-module(ferrotrace_command).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([main/2]).

-define(POLL_MS, 100).

-type request() :: #{atom() => term()}.
-type compile() :: fun(() -> [{module(), binary()}]).

%% `Compile` gives every module of Ferrotrace, from the sources in a folder of the command's.
-spec main(file:filename(), compile()) -> no_return().
main(Folder, Compile) ->
    ok = io:setopts([{encoding, unicode}]),
    ok = logger:set_primary_config(level, none),
    Main = self(),
    spawn_link(fun() -> listen(open_port({fd, 0, 0}, [in, binary, eof, {packet, 4}]), Main, Folder) end),
    Request = receive {input, Bytes} -> binary_to_term(Bytes) end,
    #{command := Command, cookie := Cookie, host := Host, long := IsLong} = Request,
    Name = list_to_atom(lists:concat(["ferrotrace_", own_number(1), "@", Host | [".invalid" || IsLong]])),
    Domain = if IsLong -> longnames; true -> shortnames end,
    {ok, _} = net_kernel:start(Name, #{name_domain => Domain, dist_listen => false, hidden => true}),
    true = erlang:set_cookie(binary_to_atom(Cookie, latin1)),
    maps:foreach(fun ferrotrace_reply:report/2, run(Command, Request, Compile)),
    halt().

%% Each name of a controller stays in the node's table of atoms, so they are used again. On Linux a socket with
%% no file reserves a number for as long as this VM lives.
-spec own_number(pos_integer()) -> string().
own_number(Number) ->
    case gen_udp:open(0, [{ifaddr, {local, [0 | "ferrotrace-" ++ integer_to_list(Number)]}}, {active, false}]) of
        {ok, _} -> integer_to_list(Number);
        {error, eaddrinuse} -> own_number(Number + 1);
        {error, _} -> os:getpid()
    end.

-spec listen(port(), pid(), file:filename()) -> no_return().
listen(Port, Main, Folder) ->
    receive
        {Port, {data, Bytes}} -> Main ! {input, Bytes}, listen(Port, Main, Folder);
        {Port, eof} -> _ = file:del_dir_r(Folder), halt(1)
    end.

-spec run(record | snapshot | status | start | update | stop | unload, request(), compile()) -> #{node() => term()}.
run(status, #{nodes := Nodes, timeout := Timeout}, _) ->
    ferrotrace_remote:each(Nodes, Timeout, fun(Node, Tick) ->
        try ferrotrace_remote:attach(Node, none, Tick) of
            Agent -> {traces, ask_and_close(Agent, traces)}
        catch
            throw:not_installed -> {traces, []}
        end
    end);
run(unload, #{nodes := Nodes, timeout := Timeout}, _) ->
    ferrotrace_remote:each(Nodes, Timeout, fun(Node, Tick) ->
        ferrotrace_connect:connect(Node, Tick),
        {unloaded, ferrotrace_payload:unload(Node, Tick)}
    end);
run(snapshot, #{nodes := Nodes, timeout := Timeout, trace := Name} = Request, _) ->
    ferrotrace_remote:each(Nodes, Timeout, fun(Node, Tick) ->
        Agent = ferrotrace_remote:attach(Node, none, Tick),
        ferrotrace_remote:fetch(Agent, {snapshot, Name}, place(Node, Request), Tick)
    end);
run(record, #{nodes := Nodes, timeout := Timeout, options := Options} = Request, Compile) ->
    Main = self(),
    Subscribers = maps:from_list([
        {Node, spawn(fun() -> ferrotrace_reply:subscriber(Node) end)} || is_map_key(subscriber, Options), Node <- Nodes
    ]),
    Destinations = fun
        (Node) when map_get(print, Options) -> #{print => spawn(fun() -> ferrotrace_reply:device(Node) end)};
        (Node) when is_map_key(subscriber, Options) -> #{subscriber => map_get(Node, Subscribers)};
        (_) -> #{}
    end,
    Announce = fun(Node, {Agent, #{functions := Functions} = Summary}) ->
        _ = is_map_key(print, Options) orelse ferrotrace_reply:warnings(Node, Summary),
        ferrotrace_reply:write(started, Node, [Functions]),
        spawn(fun() -> watch(Node, Agent, Main) end)
    end,
    with_started(Request, Destinations, Compile, fun(Started) ->
        maps:foreach(Announce, Started),
        await(Nodes, Options),
        Results = ferrotrace_remote:each(Nodes, Timeout, fun(Node, Tick) ->
            ferrotrace_remote:fetch(element(1, map_get(Node, Started)), stop, place(Node, Request), Tick)
        end),
        lists:foreach(fun ferrotrace_reply:stop_subscriber/1, maps:values(Subscribers)),
        Results
    end);
run(start, #{nodes := Nodes, timeout := Timeout} = Request, Compile) ->
    with_started(Request, fun(_) -> #{} end, Compile, fun(Started) ->
        ferrotrace_remote:each(Nodes, Timeout, fun(Node, _) ->
            {left, ask_and_close(element(1, map_get(Node, Started)), detach)}
        end)
    end);
run(update, #{nodes := Nodes, timeout := Timeout, trace := Name, changes := Changes}, _) ->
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
run(stop, #{nodes := Nodes, timeout := Timeout, trace := Wanted, folder := Folder}, _) ->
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
-spec with_started(request(), Destinations :: fun((node()) -> map()), compile(), Then :: fun((map()) -> map())) ->
    #{node() => term()}.
with_started(#{nodes := Nodes, timeout := Timeout, spec := Spec} = Request, Destinations, Compile, Then) ->
    try maps:map(fun with_terms/2, options(Request)) of
        Options ->
            Main = self(),
            ForNode = fun(Node) -> maps:merge(Options#{owner => Main}, Destinations(Node)) end,
            ShowProgress = fun
                %% A trace that prints shows it by itself.
                (_, _) when map_get(print, Options) -> ok;
                (Node, Progress) -> ferrotrace_reply:write(progress, Node, [ferrotrace_progress:text(Progress)])
            end,
            case ferrotrace_remote:start(Nodes, Spec, ForNode, payload(Request, Compile), ShowProgress, Timeout) of
                {ok, Started} -> Then(Started);
                {error, Failures} -> as_errors(Failures)
            end
    catch
        throw:Reason -> maps:from_keys(Nodes, {error, Reason, none})
    end.

-spec options(request()) -> map().
options(#{preset := profile, options := #{max_time := Ms} = Options}) ->
    maps:merge(ferrotrace_preset:profile(Ms), Options);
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

-spec payload(request(), compile()) -> ferrotrace_remote:payload().
payload(#{library := Library, version := Version}, Compile) ->
    Modules = Compile(),
    fun() -> ferrotrace_payload:new(Version, Modules, Library) end;
payload(#{}, _) ->
    none.

-spec place(node(), request()) -> ferrotrace_remote:place().
place(Node, #{nodes := Nodes, paths := Paths}) ->
    fun(_) -> element(2, lists:keyfind(Node, 1, lists:zip(Nodes, Paths))) end.

-spec watch(node(), pid(), pid()) -> term().
watch(Node, Agent, Main) ->
    case try ferrotrace_remote:ask(Agent, is_running) catch _:_ -> false end of
        true -> receive after ?POLL_MS -> watch(Node, Agent, Main) end;
        false -> Main ! {ended, Node}
    end.

%% Until every trace has ended, or the user has had enough. Requests cross nodes, so the traces that follow
%% a number of them end together.
-spec await([node()], map()) -> ok.
await([], _) ->
    ok;
await(Running, Options) ->
    receive
        {ended, _} when is_map_key(max_requests, Options) -> ok;
        {ended, Node} -> await(Running -- [Node], Options);
        {input, _} -> ok
    end.
