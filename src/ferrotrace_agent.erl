%% Runs one trace for a controller on another node, and hands its files over.
%%
%% The controller can be another release of Ferrotrace, so a request keeps its meaning for as long
%% as the protocol has its number.
-module(ferrotrace_agent).
-include("ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(gen_server).

-export([start/2]).
-export([init/1, handle_call/3, handle_cast/2, handle_info/2, terminate/2]).

-define(CHUNK_BYTES, (512 bsl 10)).

-record(agent, {
    trace :: ferrotrace:trace() | undefined,
    %% A file that the trace writes only to hand it over.
    spool = [] :: [file:filename()],
    offered = [] :: [file:io_device()]
}).

-spec start(Protocol :: pos_integer(), Worker :: pid()) -> {ok, pid()} | ferrotrace:error().
start(1, Worker) ->
    case ferrotrace_app:ensure_started() of
        ok -> gen_server:start(?MODULE, Worker, []);
        {error, _} = Error -> Error
    end;
start(_, _) ->
    _ = application:load(ferrotrace),
    {error, {other_version, element(2, {ok, _} = application:get_key(ferrotrace, vsn))}}.

-spec init(pid()) -> {ok, #agent{}}.
init(Worker) ->
    ferrotrace_own:hide(self()),
    ferrotrace_loader:hold(),
    monitor(process, Worker, [{tag, worker_down}]),
    {ok, #agent{}}.

-spec handle_call(term(), gen_server:from(), #agent{}) -> {reply, {ok, term()} | ferrotrace_remote:failure(), #agent{}}.
handle_call(Request, _, Agent) ->
    try answer(Request, Agent) of
        {Reply, Next} -> {reply, {ok, Reply}, Next}
    catch
        throw:Reason -> {reply, {error, Reason, ferrotrace:format_error(Reason)}, Agent}
    end.

-spec answer(term(), #agent{}) -> {term(), #agent{}}.
answer(clocks, Agent) ->
    {{erlang:system_time(nanosecond), os:system_time(nanosecond)}, Agent};
answer({start, Spec, #{owner := Owner} = Given, Skew}, Agent) ->
    Spool = [ferrotrace_path:temporary(".ftr") || maps:get(file, Given, none) =:= ferrotrace_spool],
    Own = [{file, ferrotrace_path:literal(Path)} || Path <- Spool] ++
        [{owner, self()} || is_pid(Owner)] ++
        [{syntax, erlang} || #{syntax := elixir} <- [Given], not ferrotrace_options:is_valid(syntax, elixir)],
    Trace = ok(ferrotrace_launch:start(start, Spec, maps:merge(Given, maps:from_list(Own)), Skew)),
    _ = [monitor(process, Owner, [{tag, owner_down}]) || is_pid(Owner)],
    {ferrotrace:info(Trace), Agent#agent{trace = Trace, spool = Spool}};
answer(is_running, #agent{trace = Trace} = Agent) ->
    {lists:member(Trace, ferrotrace:list()), Agent};
answer(traces, Agent) ->
    {[{name(Trace), Summary} || Trace <- ferrotrace:list(), #{} = Summary <- [ferrotrace:info(Trace)]], Agent};
answer({offer, stop, Skew}, #agent{trace = Trace} = Agent) ->
    case ok(ferrotrace:stop(Trace)) of
        #{options := #{file := _}, files := Files} = Summary -> offer(Summary, Files, Agent);
        #{options := #{ring := _}} = Summary ->
            {#{files := Files}, Offering} = snapshot(Trace, Skew, Agent),
            {Summary#{files := Files}, Offering};
        Summary -> offer(Summary, [], Agent)
    end;
answer({offer, snapshot, Skew}, #agent{trace = Trace} = Agent) ->
    snapshot(Trace, Skew, Agent);
answer({offer, {snapshot, Wanted}, Skew}, Agent) ->
    Rings = [{name(T), T} || T <- ferrotrace:list(), #{options := #{ring := _}} <- [ferrotrace:info(T)]],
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

-spec ok({ok, Value} | ferrotrace:error()) -> Value.
ok({ok, Value}) -> Value;
ok({error, Reason}) -> throw(Reason).

%% Its name, or else its number.
-spec name(ferrotrace:trace()) -> binary().
name({_, _, Number} = Trace) ->
    case ferrotrace:info(Trace) of
        #{options := #{name := Name}} -> atom_to_binary(Name);
        _ -> integer_to_binary(Number)
    end.

%% The file is deleted once it is open, so that not even a crash leaves it.
-spec snapshot(ferrotrace:trace(), integer(), #agent{}) -> {ferrotrace:summary(), #agent{}}.
snapshot(Trace, Skew, Agent) ->
    {Recorder, Path} = {ok(ferrotrace_server:ring(Trace)), ferrotrace_path:temporary(".ftr")},
    Save = fun() -> ferrotrace_recorder:snapshot(Recorder, ferrotrace_path:literal(Path)) end,
    try offer(ok(ferrotrace_recorder:with_skew(Recorder, Skew, Save)), [Path], Agent) after file:delete(Path) end.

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

-spec handle_cast(close, #agent{}) -> {stop, normal, #agent{}}.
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
terminate(_, #agent{trace = Trace, spool = Spool}) ->
    _ = Trace =:= undefined orelse ferrotrace_server:stop(Trace, owner_down),
    lists:foreach(fun file:delete/1, Spool).
