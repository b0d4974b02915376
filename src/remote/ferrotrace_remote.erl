%% The controlling side of traces on other nodes. ferrotrace_agent is the other side.
%%
%% Each node has a worker here, whose calls block for as long as they like. It ticks between them,
%% and is killed if it stays silent. So a frozen node holds up no other, even once its connection
%% is full.
-module(ferrotrace_remote).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([each/3, start/6, update/3, attach/3, ask/2, fetch/4, close/1]).

-export_type([tick/0, failure/0, failures/0, payload/0, place/0]).

%% What this release says to an agent.
-define(PROTOCOL, 3).
-define(PINGS, 40).
-define(PING_MS, 300).
-define(PROGRESS_MS, 1000).

-type tick() :: fun(() -> term()).
%% With the node's own words for it, if it has any.
-type failure() :: {error, Reason :: term(), string() | none}.
-type failures() :: #{node() => {Reason :: term(), string() | none}}.
%% What to load into a node that lacks Ferrotrace.
-type payload() :: fun(() -> ferrotrace_payload:t()) | none.
%% Where a file of the node's goes.
-type place() :: fun((Theirs :: ferrotrace:path()) -> ferrotrace:path()).
-type show_progress() :: fun((node(), ferrotrace_progress:t()) -> term()).

%% Runs the fun for all the nodes at once. It may throw a reason or a failure.
-spec each([node()], pos_integer(), fun((node(), tick()) -> Result)) -> #{node() => Result | failure()}.
each(Nodes, Timeout, Fun) ->
    {Alias, Caller, Now} = {alias(), self(), erlang:monotonic_time(millisecond)},
    Work = fun(Node) ->
        Result = attempt(fun() -> Fun(Node, fun() -> Alias ! {Alias, Node, tick} end) end),
        unlink(Caller),
        Alias ! {Alias, Node, {done, Result}}
    end,
    Workers = maps:from_list([{Node, {ferrotrace_own:spawn(fun() -> Work(Node) end, [link]), Now}} || Node <- Nodes]),
    try
        collect(Alias, Timeout, Workers, #{})
    after
        unalias(Alias),
        (fun Flush() -> receive {Alias, _, _} -> Flush() after 0 -> ok end end)()
    end.

-spec attempt(fun(() -> Result)) -> Result | failure().
attempt(Fun) ->
    try
        Fun()
    catch
        throw:{error, _, _} = Failure -> Failure;
        throw:Reason -> {error, Reason, none};
        _:Reason -> {error, {crashed, Reason}, none}
    end.

-spec collect(reference(), pos_integer(), #{node() => {pid(), Heard :: integer()}}, map()) -> map().
collect(_, _, Workers, Results) when map_size(Workers) =:= 0 ->
    Results;
collect(Alias, Timeout, Workers, Results) ->
    {Heard, Quietest, Pid} = lists:min([{Heard, Node, Pid} || {Node, {Pid, Heard}} <- maps:to_list(Workers)]),
    receive
        {Alias, Node, tick} when is_map_key(Node, Workers) ->
            Ticked = setelement(2, map_get(Node, Workers), erlang:monotonic_time(millisecond)),
            collect(Alias, Timeout, Workers#{Node := Ticked}, Results);
        {Alias, Node, {done, Result}} ->
            collect(Alias, Timeout, maps:remove(Node, Workers), Results#{Node => Result})
    after max(0, Heard + Timeout - erlang:monotonic_time(millisecond)) ->
        unlink(Pid),
        exit(Pid, kill),
        collect(Alias, Timeout, maps:remove(Quietest, Workers), Results#{Quietest => {error, timeout, none}})
    end.

%% Gives each node's agent and first summary. If any node fails, none is left tracing.
-spec start([node()], ferrotrace:spec(), fun((node()) -> map()), payload(), show_progress(), pos_integer()) ->
    {ok, #{node() => {pid(), ferrotrace:summary()}}} | {error, failures()}.
start(Nodes, Spec, Options, Payload, ShowProgress, Timeout) ->
    Start = fun(Node, Tick, Own) ->
        Agent = attach(Node, Payload, Tick),
        try
            Meanwhile = fun() ->
                lists:foreach(fun(Progress) -> ShowProgress(Node, Progress) end, progress(Agent)),
                Tick()
            end,
            {Agent, ask_patiently(Agent, {start, Spec, Own, skew(Agent, Tick)}, Meanwhile, Timeout)}
        catch
            throw:Failure -> close(Agent), throw(Failure)
        end
    end,
    Given = maps:from_list([{Node, Options(Node)} || Node <- Nodes]),
    First = each(Nodes, Timeout, fun(Node, Tick) -> Start(Node, Tick, map_get(Node, Given)) end),
    Join = fun(Node, Tick) -> Start(Node, Tick, (map_get(Node, Given))#{follow := []}) end,
    Results = maps:merge(First, each(lacking_entry(First, Given), Timeout, Join)),
    case failures(Results) of
        Failures when map_size(Failures) =:= 0 ->
            {ok, Results};
        Failures ->
            Close = fun(Node, _) -> close(element(1, map_get(Node, Results))) end,
            _ = each(Nodes -- maps:keys(Failures), Timeout, Close),
            {error, Failures}
    end.

%% A node that may lack the entry function can still join the requests that begin on the others.
-spec lacking_entry(Results :: #{node() => term()}, Options :: #{node() => map()}) -> [node()].
lacking_entry(Results, Options) ->
    Failures = failures(Results),
    Lacking = [
        Node || {Node, {{no_match, _}, _}} <- maps:to_list(Failures), is_map_key(follow, map_get(Node, Options))
    ],
    case length(Lacking) =:= map_size(Failures) andalso map_size(Failures) < map_size(Results) of
        true -> Lacking;
        false -> []
    end.

%% How far the agent's trace is with its start.
-spec progress(pid()) -> [ferrotrace_progress:t()].
progress(Agent) ->
    ferrotrace_rpc:call(node(Agent), fun ferrotrace_agent:progress/1, [Agent]).

-spec failures(#{node() => term()}) -> failures().
failures(Results) ->
    maps:from_list([{Node, {Reason, Text}} || {Node, {error, Reason, Text}} <- maps:to_list(Results)]).

%% Every node checks the changes before any makes them.
-spec update(#{node() => pid()}, ferrotrace:options(), pos_integer()) -> ok | {error, failures()}.
update(Agents, Changes, Timeout) ->
    Round = fun(Mode) ->
        Update = fun(Node, Tick) ->
            Meanwhile = fun() -> Node = ferrotrace_rpc:call(Node, fun erlang:node/0, []), Tick() end,
            ask_patiently(map_get(Node, Agents), {update, Changes, Mode}, Meanwhile, Timeout)
        end,
        case failures(each(maps:keys(Agents), Timeout, Update)) of
            None when map_size(None) =:= 0 -> ok;
            Failures -> {error, Failures}
        end
    end,
    case Round(check) of
        ok -> Round(apply);
        {error, _} = Error -> Error
    end.

%% Connects, and starts an agent, which ends if the caller is killed.
-spec attach(node(), payload(), tick()) -> pid().
attach(Node, Payload, Tick) ->
    ferrotrace_connect:connect(Node, Tick),
    ferrotrace_payload:provide(Node, Payload, Tick),
    Tick(),
    %% This is the one check of versions. A node whose release has another protocol, or none, is refused.
    case ferrotrace_rpc:call_patiently(Node, fun ferrotrace_agent:start/2, [?PROTOCOL, self()], Tick) of
        {ok, Agent} -> Agent;
        {error, Reason} -> throw(Reason)
    end.

-spec ask(pid(), term()) -> term().
ask(Agent, Request) ->
    reply(gen_server:receive_response(gen_server:send_request(Agent, Request), infinity)).

%% For a request that can take longer than the node may stay silent. `Meanwhile` is run every so often,
%% and is to tick once it has heard from the node.
-spec ask_patiently(pid(), term(), Meanwhile :: fun(() -> term()), Timeout :: pos_integer()) -> term().
ask_patiently(Agent, Request, Meanwhile, Timeout) ->
    await_reply(gen_server:send_request(Agent, Request), Meanwhile, min(?PROGRESS_MS, 1 + Timeout div 3)).

-spec await_reply(gen_server:request_id(), fun(() -> term()), pos_integer()) -> term().
await_reply(Request, Meanwhile, Interval) ->
    case gen_server:wait_response(Request, Interval) of
        timeout ->
            _ = Meanwhile(),
            await_reply(Request, Meanwhile, Interval);
        Response ->
            reply(Response)
    end.

-spec reply({reply, term()} | {error, {Reason :: term(), term()}}) -> term().
reply({reply, {ok, Reply}}) -> Reply;
reply({reply, {error, _, _} = Failure}) -> throw(Failure);
%% The agent has been stopped before, or has lost its owner.
reply({error, {Reason, _}}) when Reason =:= noproc; Reason =:= normal -> throw({ended, stopped});
reply({error, {noconnection, _}}) -> throw(noconnection);
reply({error, {Reason, _}}) -> throw({crashed, Reason}).

%% What to add to the agent's wall time to get ours. Each round trip bounds it from both sides.
%% Where the two OS clocks agree within those bounds they are believed: on one host, or with good
%% time keeping, they are far closer than a round trip can tell.
-spec skew(pid(), tick()) -> integer().
skew(Agent, _) when node(Agent) =:= node() ->
    0;
skew(Agent, Tick) ->
    Until = erlang:monotonic_time(millisecond) + ?PING_MS,
    Pings = [
        {Before - Theirs, After - Theirs, (Before - OurOs) - (Theirs - TheirOs)}
     || Number <- lists:seq(1, ?PINGS), Number =< 3 orelse erlang:monotonic_time(millisecond) < Until,
        {Before, OurOs} <- [{erlang:system_time(nanosecond), os:system_time(nanosecond)}],
        {Theirs, TheirOs} <- [ask(Agent, clocks)],
        After <- [erlang:system_time(nanosecond)]
    ],
    Tick(),
    {Lows, Highs, ByOs} = lists:unzip3(Pings),
    case {lists:max(Lows), lists:nth((length(ByOs) + 1) div 2, lists:sort(ByOs)), lists:min(Highs)} of
        {Low, Likely, High} when Low =< Likely, Likely =< High -> Likely;
        {Low, _, High} -> (Low + High) div 2
    end.

%% Copies the agent's files to the paths that `Place` gives, one for each. After `stop` the agent
%% is closed, unless the copying failed and can be tried again.
-spec fetch(pid(), stop | snapshot | {snapshot, binary() | any}, place(), tick()) -> {ok, ferrotrace:summary()}.
fetch(Agent, How, Place, Tick) ->
    #{files := Theirs} = Summary = ask(Agent, {offer, How, skew(Agent, Tick)}),
    Ours = [copy(Agent, Number, Place(Path), Tick) || {Number, Path} <- lists:enumerate(Theirs)],
    _ = if How =:= snapshot -> ask(Agent, withdraw); true -> close(Agent) end,
    {ok, Summary#{files := Ours}}.

%% A chunk is asked for when the last one is on disk. What arrives of a failed copy stays as `.part`.
-spec copy(pid(), pos_integer(), ferrotrace:path(), tick()) -> ferrotrace:path().
copy(Agent, Number, Path, Tick) ->
    Partial = <<(ferrotrace_path:native(Path))/binary, ".part">>,
    Check = fun({error, Posix}) -> throw({file, Path, Posix}); (Done) -> Done end,
    _ = file:delete(Partial),
    {ok, File} = Check(file:open(Partial, [write, exclusive, raw])),
    Check(file:change_mode(Partial, 8#600)),
    Copy = fun Copy(Offset) ->
        Tick(),
        case ask(Agent, {read, Number, Offset}) of
            eof -> Check(file:close(File));
            Chunk -> Check(file:write(File, Chunk)), Copy(Offset + byte_size(Chunk))
        end
    end,
    Copy(0),
    Check(file:rename(Partial, Path)),
    Path.

%% Returns once the agent has cleared up, and a loaded copy that ran for it alone has stopped.
-spec close(pid()) -> ok.
close(Agent) ->
    gen_server:cast(Agent, close),
    Monitor = monitor(process, Agent),
    receive {'DOWN', Monitor, _, _, _} -> ok end,
    Keeper = monitor(process, {ferrotrace_loader, node(Agent)}),
    {ferrotrace_loader, node(Agent)} ! {release, self()},
    receive
        {'DOWN', Keeper, _, _, _} -> ok;
        {ferrotrace_loader, held} -> ok
    end.
