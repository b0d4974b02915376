%% Runs one trace for a controller on another node, or acts on one that runs already, and hands its files over.
%%
%% A controller whose protocol has another number is refused. The number rises whenever a request or a reply changes.
-module(ferrotrace_agent).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(gen_server).

-export([start/2]).
-export([init/1, handle_call/3, handle_cast/2, handle_info/2, terminate/2]).

-define(CHUNK_BYTES, (512 bsl 10)).

-record(agent, {
    trace :: ferrotrace:trace() | undefined,
    %% Whether the trace ends with the agent.
    is_own = false :: boolean(),
    %% That of a trace from `ferrotrace start`, and whether its files have been offered.
    keeper :: pid() | undefined,
    is_finished = false :: boolean(),
    %% A file that the trace writes only to hand it over.
    spool = [] :: [file:filename()],
    offered = [] :: [file:io_device()]
}).

-spec start(Protocol :: pos_integer(), Worker :: pid()) -> {ok, pid()} | ferrotrace:error().
start(2, Worker) ->
    case ferrotrace_loader:hold() of
        ok -> start_with_application(Worker);
        {error, _} = Error -> Error
    end;
start(_, _) ->
    _ = application:load(ferrotrace),
    {error, {other_version, element(2, {ok, _} = application:get_key(ferrotrace, vsn))}}.

-spec start_with_application(pid()) -> {ok, pid()} | ferrotrace:error().
start_with_application(Worker) ->
    case ferrotrace_launch:ensure_started() of
        ok -> gen_server:start(?MODULE, Worker, []);
        {error, _} = Error -> Error
    end.

-spec init(pid()) -> {ok, #agent{}}.
init(Worker) ->
    ferrotrace_own:hide(self()),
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
    {Spooled, Spool} = with_spool(Given#{owner := local_owner(Owner)}),
    {Options, Keeper} = with_keeper(Spooled),
    Start = fun(Found) -> ferrotrace_launch:start(start, Spec, Found, Skew) end,
    Trace =
        try
            ok(ferrotrace_lookup:with_processes(Options, Start))
        catch
            %% A keeper that went only with the agent would keep a loaded copy running past the command's end.
            throw:Reason when is_pid(Keeper) -> ferrotrace_keeper:discard(Keeper), throw(Reason)
        end,
    _ = Keeper =:= undefined orelse ferrotrace_keeper:keep(Keeper, Trace),
    {ferrotrace_registry:info(Trace), Agent#agent{trace = Trace, is_own = true, keeper = Keeper, spool = Spool}};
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
answer(is_running, #agent{trace = Trace} = Agent) ->
    {lists:member(Trace, ferrotrace_registry:list()), Agent};
answer(traces, Agent) ->
    {[{name(Trace, Summary), Summary} || {Trace, Summary} <- summaries()], Agent};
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

%% The controller asks for a temporary file by the name `ferrotrace_spool`.
-spec with_spool(map()) -> {map(), [file:filename()]}.
with_spool(#{file := ferrotrace_spool} = Options) ->
    Path = ferrotrace_path:temporary(".ftr"),
    {Options#{file := ferrotrace_path:literal(Path)}, [Path]};
with_spool(Options) ->
    {Options, []}.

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
    {Recording, Path} = {ok(ferrotrace_registry:ring(Trace)), ferrotrace_path:temporary(".ftr")},
    try
        offer(ok(ferrotrace_snapshot:take(Recording#{skew := Skew}, ferrotrace_path:literal(Path))), [Path], Agent)
    after
        file:delete(Path)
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
handle_info(_, Agent) ->
    {noreply, Agent}.

%% The trace ends as one that has lost its owner, unless it was stopped before.
-spec terminate(term(), #agent{}) -> ok.
terminate(_, #agent{is_own = false}) ->
    ok;
terminate(_, #agent{trace = Trace, spool = Spool}) ->
    _ = ferrotrace_registry:stop(Trace, owner_down),
    lists:foreach(fun file:delete/1, Spool).

%% Of the running traces, and of those that wait to be fetched.
-spec summaries() -> [{ferrotrace:trace(), ferrotrace:summary()}].
summaries() ->
    Kept = lists:flatmap(fun ferrotrace_keeper:about/1, ferrotrace_keeper:all()),
    Others = ferrotrace_registry:list() -- [Trace || {Trace, _} <- Kept],
    lists:sort(Kept ++ [{Trace, Summary} || Trace <- Others, #{} = Summary <- [ferrotrace_registry:info(Trace)]]).
