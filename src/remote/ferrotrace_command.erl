%% The Erlang half of `ferrotrace record`, `snapshot` and `status`: a hidden node that listens nowhere.
%%
%% native/cli/src/remote has the other half. The request comes on standard input, so that the
%% cookie is in no process list; any further packet means stop, and its end means halt. Each line
%% of output is fields between NULs: a tag, a node, and what the tag says.
-module(ferrotrace_command).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([main/2]).

-define(POLL_MS, 100).

-type request() :: #{atom() => term()}.

%% `Compile` gives every module of Ferrotrace, from the sources in a folder of the command's.
-spec main(file:filename(), Compile :: fun(() -> [{module(), binary()}])) -> no_return().
main(Folder, Compile) ->
    ok = io:setopts([{encoding, unicode}]),
    ok = logger:set_primary_config(level, none),
    Main = self(),
    spawn_link(fun() -> listen(open_port({fd, 0, 0}, [in, binary, eof, {packet, 4}]), Main, Folder) end),
    Request = receive {input, Bytes} -> binary_to_term(Bytes) end,
    #{command := Command, cookie := Cookie, host := Host, long := IsLong} = Request,
    Name = list_to_atom(lists:concat(["ferrotrace_", os:getpid(), "@", Host | [".invalid" || IsLong]])),
    Domain = if IsLong -> longnames; true -> shortnames end,
    {ok, _} = net_kernel:start(Name, #{name_domain => Domain, dist_listen => false, hidden => true}),
    true = erlang:set_cookie(binary_to_atom(Cookie, latin1)),
    maps:foreach(fun report/2, run(Command, Request, Compile)),
    halt().

-spec listen(port(), pid(), file:filename()) -> no_return().
listen(Port, Main, Folder) ->
    receive
        {Port, {data, Bytes}} -> Main ! {input, Bytes}, listen(Port, Main, Folder);
        {Port, eof} -> _ = file:del_dir_r(Folder), halt(1)
    end.

-spec run(record | snapshot | status, request(), fun(() -> [{module(), binary()}])) -> #{node() => term()}.
run(status, #{nodes := Nodes, timeout := Timeout}, _) ->
    ferrotrace_remote:each(Nodes, Timeout, fun(Node, Tick) ->
        {traces, ferrotrace_remote:ask(ferrotrace_remote:attach(Node, none, Tick), traces)}
    end);
run(snapshot, #{nodes := Nodes, timeout := Timeout, trace := Name} = Request, _) ->
    ferrotrace_remote:each(Nodes, Timeout, fun(Node, Tick) ->
        Agent = ferrotrace_remote:attach(Node, none, Tick),
        ferrotrace_remote:fetch(Agent, {snapshot, Name}, place(Node, Request), Tick)
    end);
run(record, #{nodes := Nodes, timeout := Timeout, spec := Spec, options := Options} = Request, Compile) ->
    Main = self(),
    Subscribers = maps:from_list([
        {Node, spawn(fun() -> subscriber(Node) end)} || is_map_key(subscriber, Options), Node <- Nodes
    ]),
    ForNode = fun(Node) ->
        case Options of
            #{print := true} -> Options#{owner => Main, print := spawn(fun() -> device(Node) end)};
            #{subscriber := _} -> Options#{owner => Main, subscriber := map_get(Node, Subscribers)};
            #{} -> Options#{owner => Main}
        end
    end,
    ShowProgress = fun
        %% A trace that prints shows it by itself.
        (_, _) when map_get(print, Options) -> ok;
        (Node, Progress) -> say(progress, Node, [ferrotrace_progress:text(Progress)])
    end,
    case ferrotrace_remote:start(Nodes, Spec, ForNode, payload(Request, Compile), ShowProgress, Timeout) of
        {ok, Started} ->
            maps:foreach(fun(Node, {_, #{functions := Functions}}) -> say(started, Node, [Functions]) end, Started),
            maps:foreach(fun(Node, {Agent, _}) -> spawn(fun() -> watch(Node, Agent, Main) end) end, Started),
            await(Nodes, Options),
            Results = ferrotrace_remote:each(Nodes, Timeout, fun(Node, Tick) ->
                ferrotrace_remote:fetch(element(1, map_get(Node, Started)), stop, place(Node, Request), Tick)
            end),
            lists:foreach(fun stop_subscriber/1, maps:values(Subscribers)),
            Results;
        {error, Failures} ->
            maps:map(fun(_, {Reason, Text}) -> {error, Reason, Text} end, Failures)
    end.

-spec payload(request(), fun(() -> [{module(), binary()}])) -> ferrotrace_remote:payload().
payload(#{library := Library, version := Version}, Compile) ->
    Modules = Compile(),
    fun() -> ferrotrace_payload:new(Version, Modules, Library) end;
payload(#{}, _) ->
    none.

-spec place(node(), request()) -> fun(() -> binary()).
place(Node, #{nodes := Nodes, paths := Paths}) ->
    fun() -> element(2, lists:keyfind(Node, 1, lists:zip(Nodes, Paths))) end.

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

%% Passes a node's records on.
-spec subscriber(node()) -> ok.
subscriber(Node) ->
    receive
        {ferrotrace, _, {events, Events}} ->
            Say = fun({Kind, Data}) -> say(record, Node, [atom_to_list(Kind), binary:encode_hex(Data)]) end,
            lists:foreach(Say, [{Kind, term_to_binary(Data)} || {ferrotrace, Kind, Data, _} <- Events]),
            subscriber(Node);
        stop ->
            ok
    end.

%% Its node has sent the last records before it answered `stop`.
-spec stop_subscriber(pid()) -> ok.
stop_subscriber(Pid) ->
    Monitor = monitor(process, Pid),
    Pid ! stop,
    receive {'DOWN', Monitor, _, _, _} -> ok end.

%% An I/O device that passes a node's printed lines on.
-spec device(node()) -> no_return().
device(Node) ->
    Say = fun(Line) -> say(line, Node, [Line]) end,
    receive {io_request, From, Reference, Request} ->
        Reply =
            case Request of
                {put_chars, unicode, Text} -> lists:foreach(Say, string:lexemes(Text, "\n"));
                getopts -> [{encoding, unicode}];
                _ -> {error, enotsup}
            end,
        From ! {io_reply, Reference, Reply},
        device(Node)
    end.

-spec report(node(), term()) -> term().
report(Node, {error, Reason, Text}) ->
    say(error, Node, [if Text =:= none -> ferrotrace_error:format(Reason); true -> Text end]);
report(Node, {traces, Traces}) ->
    say(node, Node, []),
    [say(trace, Node, [Name | figures(Summary)]) || {Name, Summary} <- Traces];
report(Node, {ok, #{files := Files} = Summary}) ->
    say(done, Node, [length(Files) | figures(Summary)]).

-spec figures(ferrotrace:summary()) -> [integer() | unicode:chardata()].
figures(#{reason := Reason, muted := Muted, muted_events := Classes, options := Options} = Summary) ->
    Destinations = [atom_to_list(Key) || Key <- [file, ring, ring_file, print, subscriber], is_map_key(Key, Options)],
    %% A node of an earlier release has neither key, and never lifts a mute.
    MutedNow = maps:get(muted_now, Summary, Muted ++ Classes),
    Deaf = lists:map(fun integer_to_list/1, maps:get(deaf_triggers, Summary, [])),
    Texts = [io_lib:format("~0tp", [Reason]), lists:join(",", Destinations), lists:join(",", Deaf)],
    Counts = [map_get(Key, Summary) || Key <- [events, dropped, bytes, functions]],
    Texts ++ [length(Muted ++ Classes), length(MutedNow) | Counts].

-spec say(atom(), node(), [integer() | unicode:chardata()]) -> ok.
say(Tag, Node, Fields) ->
    Text = fun
        (Number) when is_integer(Number) -> integer_to_list(Number);
        (Chars) -> [if Char =:= 0; Char =:= $\n -> $\s; true -> Char end || Char <- unicode:characters_to_list(Chars)]
    end,
    io:put_chars([lists:join([0], [atom_to_list(Tag), atom_to_list(Node) | lists:map(Text, Fields)]), $\n]).
