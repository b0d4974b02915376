%% Runs one trace for a controller on another node, or acts on one that runs already, and hands its files over.
%%
%% A controller whose protocol has another number is refused. The number rises whenever a request or a reply changes.
-module(ferrotrace_agent).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(gen_server).

-export([start/2, progress/1]).
-export([init/1, handle_call/3, handle_cast/2, handle_info/2, terminate/2]).

-define(CHUNK_BYTES, (512 bsl 10)).
%% A server of the node's that does not answer in this time is taken for stuck.
-define(STUCK_MS, 1000).
%% The same where the trace cannot do without it.
-define(START_MS, 10000).

-record(agent, {
    trace :: ferrotrace:trace() | undefined,
    %% Whether the trace ends with the agent.
    is_own = false :: boolean(),
    %% That of a trace from `ferrotrace start`, and whether its files have been offered.
    keeper :: pid() | undefined,
    is_finished = false :: boolean(),
    %% That of a trace that it has started, which the controller pulls bytes from.
    recorder :: ferrotrace_recorder:t() | undefined,
    %% The servers that are stuck, until the controller has heard of them.
    stuck = [] :: [ferrotrace_servers:name()],
    offered = [] :: [file:io_device()]
}).

-spec start(Protocol :: pos_integer(), Worker :: pid()) -> {ok, pid()} | ferrotrace:error().
start(3, Worker) ->
    ferrotrace_own:enter(),
    case start_ferrotrace() of
        ok -> gen_server:start(?MODULE, Worker, [{spawn_opt, [{priority, high}]}]);
        {error, _} = Error -> Error
    end;
start(_, _) ->
    _ = ferrotrace_own:copy() =:= none andalso application:load(ferrotrace),
    {error, {other_version, ferrotrace_own:version()}}.

%% The node's own Ferrotrace runs as its application. Starting that with the code server stuck would hang the
%% application controller too.
-spec start_ferrotrace() -> ok | ferrotrace:error().
start_ferrotrace() ->
    Held = ferrotrace_loader:hold(),
    Needed = [Server || not ferrotrace_registry:is_running(), Server <- [code_server, application_controller]],
    case {Held, lists:search(fun(Server) -> not ferrotrace_servers:answers(Server, ?START_MS) end, Needed)} of
        {{error, _}, _} -> Held;
        {ok, {value, Stuck}} -> {error, {stuck, Stuck}};
        {ok, false} -> ferrotrace_launch:ensure_started()
    end.

%% How far the agent's trace is with its start. The agent itself is busy with that.
-spec progress(Agent :: pid()) -> [ferrotrace_progress:t()].
progress(Agent) ->
    ferrotrace_own:enter(),
    Summaries = lists:map(fun ferrotrace_registry:info/1, ferrotrace_registry:list()),
    [Progress || #{starting := Progress, options := #{owner := Owner}} <- Summaries, Owner =:= Agent].

-spec init(pid()) -> {ok, #agent{}}.
init(Worker) ->
    ferrotrace_own:enter(),
    ok = ferrotrace_loader:hold(),
    monitor(process, Worker, [{tag, worker_down}]),
    {ok, #agent{}}.

-spec handle_call(term(), gen_server:from(), #agent{}) -> {reply, {ok, term()} | ferrotrace_remote:failure(), #agent{}}.
handle_call(Request, _, Agent) ->
    try answer(Request, Agent) of
        {Reply, Next} -> {reply, {ok, Reply}, Next}
    catch
        throw:Reason -> {reply, {error, Reason, ferrotrace_error:format(Reason)}, Agent}
    end.

-spec answer(term(), #agent{}) -> {term(), #agent{}}.
answer(clocks, Agent) ->
    {{erlang:system_time(nanosecond), os:system_time(nanosecond)}, Agent};
answer({start, Spec, #{owner := Owner} = Given, Skew}, Agent) ->
    require_readers(Given),
    {Mode, Plain} = mode(Given#{owner := local_owner(Owner)}, Owner),
    _ = Mode =:= start orelse look_for_stuck_servers(),
    {Options, Keeper} = with_keeper(Plain),
    Start = fun(Found) -> ferrotrace_launch:start_held(Mode, Spec, Found, Skew) end,
    {Trace, Recorder} =
        try
            started(ferrotrace_lookup:with_processes(Options, Start))
        catch
            %% A keeper that went only with the agent would keep a loaded copy running past the command's end.
            throw:Reason when is_pid(Keeper) -> ferrotrace_keeper:discard(Keeper), throw(Reason)
        end,
    ferrotrace_recorder:hold(Recorder, false),
    _ = Keeper =:= undefined orelse ferrotrace_keeper:keep(Keeper, Trace),
    Summary = with_opening(ferrotrace_registry:info(Trace), Mode, Spec, Options),
    {Summary, Agent#agent{trace = Trace, is_own = true, keeper = Keeper, recorder = Recorder}};
answer({pull, IsStopping}, #agent{trace = Trace, recorder = Recorder, stuck = Stuck} = Agent) ->
    _ = IsStopping andalso ferrotrace_registry:request_stop(Trace),
    %% In this order, a trace that has ended and gives no bytes has given all.
    IsRunning = lists:member(Trace, ferrotrace_registry:list()),
    {#{is_running => IsRunning, bytes => ferrotrace_recorder:pull(Recorder), stuck => Stuck}, Agent#agent{stuck = []}};
answer({inspect, Question, Pid}, #agent{recorder = Recorder} = Agent) ->
    {ferrotrace_inspection:ask(Question, Pid, Recorder), Agent};
answer(detach, #agent{keeper = Keeper} = Agent) ->
    ferrotrace_keeper:detach(Keeper),
    answer(trace, Agent#agent{is_own = false});
answer({choose, Wanted, Owner}, Agent) ->
    _ = local_owner(Owner),
    Trace = choose(Wanted, summaries()),
    answer(trace, Agent#agent{trace = Trace, keeper = ferrotrace_keeper:find(Trace)});
answer(trace, #agent{trace = Trace} = Agent) ->
    case lists:keyfind(Trace, 1, summaries()) of
        {_, Summary} -> {{name(Trace, Summary), Summary}, Agent};
        false -> throw({ended, stopped})
    end;
answer({update, Changes, Mode}, #agent{trace = Trace} = Agent) ->
    case ferrotrace_lookup:with_processes(Changes, fun(Found) -> ferrotrace_launch:update(Trace, Found, Mode) end) of
        ok -> {ok, Agent};
        {error, Reason} -> throw(Reason)
    end;
answer(traces, Agent) ->
    {[{name(Trace, Summary), Summary} || {Trace, Summary} <- summaries()], Agent};
answer(summary, #agent{trace = Trace} = Agent) ->
    {ok(ferrotrace_registry:stop(Trace)), Agent};
answer({offer, stop, _}, #agent{keeper = Keeper} = Agent) when is_pid(Keeper) ->
    #{files := Files} = Summary = ferrotrace_keeper:finish(Keeper),
    offer(Summary, Files, Agent#agent{is_finished = true});
answer({offer, stop, Skew}, #agent{trace = Trace} = Agent) ->
    case ok(ferrotrace_registry:stop(Trace)) of
        #{options := #{file := _}, files := Files} = Summary -> offer(Summary, Files, Agent);
        #{options := #{ring := _}} = Summary ->
            {#{files := Files}, Offering} = snapshot(Trace, Skew, Agent),
            {Summary#{files := Files}, Offering};
        Summary -> offer(Summary, [], Agent)
    end;
answer({offer, snapshot, Skew}, #agent{trace = Trace} = Agent) ->
    snapshot(Trace, Skew, Agent);
answer({offer, {snapshot, Wanted}, Skew}, Agent) ->
    Rings = [{name(Trace, Summary), Trace} || {Trace, #{options := #{ring := _}} = Summary} <- summaries()],
    case [Trace || {Name, Trace} <- Rings, Wanted =:= any orelse Wanted =:= Name] of
        [Trace] -> snapshot(Trace, Skew, Agent);
        [] when Rings =/= [] -> throw({unknown_trace, Wanted});
        _ -> throw({choose_trace, [Name || {Name, _} <- Rings]})
    end;
answer({read, Number, Offset}, #agent{offered = Offered} = Agent) ->
    case file:pread(lists:nth(Number, Offered), Offset, ?CHUNK_BYTES) of
        {ok, Chunk} -> {Chunk, Agent};
        eof -> {eof, Agent};
        {error, Posix} -> throw({file, "the trace's file", Posix})
    end;
answer(withdraw, #agent{offered = Offered} = Agent) ->
    lists:foreach(fun file:close/1, Offered),
    {ok, Agent#agent{offered = []}}.

%% The command's probe has no readers, and another controller cannot replace it while it is in use.
-spec require_readers(map()) -> ok.
require_readers(Options) ->
    WantsReader =
        maps:get(print, Options, false) =/= false orelse map_size(maps:with([subscriber, push], Options)) > 0,
    case WantsReader andalso not lists:member(ferrotrace_reader, ferrotrace_own:modules()) of
        true -> throw({cannot_load, in_use});
        false -> ok
    end.

%% The command gives the option `stream`, with its own destinations for the trace's bytes.
-spec mode(map(), Controller :: term()) -> {ferrotrace_options:mode(), map()}.
mode(#{stream := Destinations} = Options, Controller) ->
    {{stream, {Controller, Destinations}}, maps:remove(stream, Options)};
mode(Options, _) ->
    {start, Options}.

-spec look_for_stuck_servers() -> pid().
look_for_stuck_servers() ->
    Agent = self(),
    ferrotrace_own:spawn(fun() -> Agent ! {stuck, ferrotrace_servers:stuck(?STUCK_MS)} end, [{priority, high}]).

-spec started({ok, ferrotrace:trace(), ferrotrace_recorder:t()} | ferrotrace:error()) ->
    {ferrotrace:trace(), ferrotrace_recorder:t()}.
started({ok, Trace, Recorder}) -> {Trace, Recorder};
started({error, Reason}) -> throw(Reason).

%% Adds what a controller that prints is to say first.
-spec with_opening(ferrotrace:summary(), ferrotrace_options:mode(), ferrotrace:spec(), map()) -> map().
with_opening(#{options := #{procs := Procs}} = Summary, {stream, {_, Destinations}} = Mode, Spec, Options) ->
    %% The flag `--procs` takes more than a plan does, and the summary has what it stood for.
    case lists:member(print, Destinations) andalso ferrotrace_plan:new(Mode, Spec, Options#{procs => Procs}) of
        {ok, Plan} -> Summary#{opening => ferrotrace_opening:notices(Plan, Summary)};
        _ -> Summary
    end;
with_opening(Summary, _, _, _) ->
    Summary.

%% `ferrotrace start` gives the option `snapshot_on`, if only as an empty list.
-spec with_keeper(map()) -> {map(), pid() | undefined}.
with_keeper(#{snapshot_on := _, name := Name} = Options) ->
    Keeper = ferrotrace_keeper:start(Name),
    {ferrotrace_keeper:with_snapshots(Options, Keeper), Keeper};
with_keeper(Options) ->
    {Options, undefined}.

%% With no name, one that `ferrotrace start` has left goes before those of the node's own program.
-spec choose(binary() | any, [{ferrotrace:trace(), ferrotrace:summary()}]) -> ferrotrace:trace().
choose(any, Summaries) ->
    case {[Trace || {Trace, #{folder := _}} <- Summaries], Summaries} of
        {[Trace], _} -> Trace;
        {[], [{Trace, _}]} -> Trace;
        _ -> throw({name_trace, [name(Trace, Summary) || {Trace, Summary} <- Summaries]})
    end;
choose(Wanted, Summaries) ->
    case [Trace || {Trace, Summary} <- Summaries, name(Trace, Summary) =:= Wanted] of
        [Trace | _] -> Trace;
        [] -> throw({unknown_trace, Wanted})
    end.

%% The agent owns the trace, and ends when the controller's owner does.
-spec local_owner(term()) -> term().
local_owner(Owner) when is_pid(Owner) ->
    monitor(process, Owner, [{tag, owner_down}]),
    self();
local_owner(Other) ->
    Other.

-spec ok({ok, Value} | ferrotrace:error()) -> Value.
ok({ok, Value}) -> Value;
ok({error, Reason}) -> throw(Reason).

%% Its name, or else its number.
-spec name(ferrotrace:trace(), ferrotrace:summary()) -> binary().
name(_, #{options := #{name := Name}}) -> atom_to_binary(Name);
name({_, _, Number}, #{}) -> integer_to_binary(Number).

%% The file is deleted once it is open, so that not even a crash leaves it.
-spec snapshot(ferrotrace:trace(), integer(), #agent{}) -> {ferrotrace:summary(), #agent{}}.
snapshot(Trace, Skew, Agent) ->
    {Recording, Path} = {ok(ferrotrace_registry:ring(Trace)), ferrotrace_disk:temporary(".ftr")},
    try
        offer(ok(ferrotrace_snapshot:take(Recording#{skew := Skew}, ferrotrace_path:literal(Path))), [Path], Agent)
    after
        ferrotrace_disk:delete(Path)
    end.

-spec offer(ferrotrace:summary(), [ferrotrace:path()], #agent{}) -> {ferrotrace:summary(), #agent{}}.
offer(Summary, Paths, Agent) ->
    Open = fun(Path) ->
        case file:open(Path, [read, raw, binary]) of
            {ok, File} -> File;
            {error, Posix} -> throw({file, Path, Posix})
        end
    end,
    Offered = lists:map(Open, Paths),
    {ok, Withdrawn} = answer(withdraw, Agent),
    {Summary#{files := Paths}, Withdrawn#agent{offered = Offered}}.

%% A controller closes the agent only once it has all the files that were offered.
-spec handle_cast(close, #agent{}) -> {stop, normal, #agent{}}.
handle_cast(close, #agent{keeper = Keeper, is_finished = true} = Agent) ->
    ferrotrace_keeper:discard(Keeper),
    {stop, normal, Agent};
handle_cast(close, Agent) ->
    {stop, normal, Agent}.

-spec handle_info(term(), #agent{}) -> {noreply, #agent{}} | {stop, normal, #agent{}}.
handle_info({worker_down, _, _, _, normal}, #agent{trace = Trace} = Agent) when Trace =/= undefined ->
    {noreply, Agent};
handle_info({Who, _, process, _, _}, Agent) when Who =:= worker_down; Who =:= owner_down ->
    {stop, normal, Agent};
handle_info({stuck, Servers}, Agent) ->
    {noreply, Agent#agent{stuck = Servers}};
handle_info(_, Agent) ->
    {noreply, Agent}.

%% The trace ends as one that has lost its owner, unless it was stopped before.
-spec terminate(term(), #agent{}) -> ok.
terminate(_, #agent{is_own = false}) ->
    ok;
terminate(_, #agent{trace = Trace}) ->
    _ = ferrotrace_registry:stop(Trace, owner_down),
    ok.

%% Of the running traces, and of those that wait to be fetched.
-spec summaries() -> [{ferrotrace:trace(), ferrotrace:summary()}].
summaries() ->
    Kept = lists:flatmap(fun ferrotrace_keeper:about/1, ferrotrace_keeper:all()),
    Others = ferrotrace_registry:list() -- [Trace || {Trace, _} <- Kept],
    lists:sort(Kept ++ [{Trace, Summary} || Trace <- Others, #{} = Summary <- [ferrotrace_registry:info(Trace)]]).
