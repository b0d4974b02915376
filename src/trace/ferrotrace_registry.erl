%% Knows every trace, running or lately ended, and clears up after one whose process is killed or crashes.
%%
%% It passes a trace's start and then its updates on one at a time, and sees to it that no two traces
%% have what only one can.
-module(ferrotrace_registry).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(gen_server).

-export([create_tables/0, start_link/0, is_running/0]).
-export([start/1, update/3, stop/1, stop/2, request_stop/1, stop_all/0, await_end/1]).
-export([lookup/1, info/1, recorder/1, ring/1, list/0]).
-export([init/1, handle_call/3, handle_cast/2, handle_info/2, terminate/2]).

-export_type([trace/0]).

%% Nodes of other releases stop a trace by calling this name.
-define(NAME, ferrotrace_server).
-define(ENDED_KEPT, 100).
%% A trace's process gives itself four seconds to stop.
-define(STOP_TIMEOUT, 4900).

-type trace() :: {ferrotrace, node(), pos_integer()}.
-type update() :: {gen_server:from(), ferrotrace_plan:changes(), ferrotrace_trace:update_mode()}.
-type claim() :: {name, atom()} | vm | gc | seq_trace.

-record(running, {
    trace :: trace(),
    plan :: ferrotrace_plan:t(),
    recording :: ferrotrace_recording:t(),
    vm = closed :: ferrotrace_vm:t() | closed,
    %% What the trace's process is doing, and for whom. An update has the plan that it would leave.
    doing :: {start, gen_server:from()} | {update, gen_server:from(), ferrotrace_plan:t()} | nothing,
    updates = [] :: [update()],
    %% Those who wait for its end.
    waiting = [] :: [gen_server:from()],
    %% It is known just before the process exits.
    outcome :: {ok, ferrotrace:summary()} | ferrotrace:error() | undefined
}).

-record(state, {
    running = #{} :: #{pid() => #running{}},
    ended = [] :: [{trace(), ferrotrace:summary()}],
    %% The last trace with a ring that ended. Its ring stays readable.
    last_ring :: {trace(), ferrotrace_recording:t()} | undefined
}).

-type state() :: #state{}.
-type status() ::
    {running, ferrotrace_recording:t()}
    | {ended, ferrotrace:summary(), ferrotrace_recording:t() | undefined}
    | ferrotrace:error().

%% The process that restarts the registry calls this. There the record of what is set in the VM outlives every
%% process that could have set it.
-spec create_tables() -> ok.
create_tables() ->
    ferrotrace_legacy:create_table(),
    ferrotrace_account:create_shared().

-spec start_link() -> gen_server:start_ret().
start_link() ->
    gen_server:start_link({local, ?NAME}, ?MODULE, [], [{spawn_opt, [{priority, high}]}]).

-spec is_running() -> boolean().
is_running() ->
    whereis(?NAME) =/= undefined.

%% Returns once the VM is set up, or the trace has ended. The recorder is still held.
-spec start(ferrotrace_plan:t()) -> {ok, trace(), ferrotrace_recorder:t()} | ferrotrace:error().
start(Plan) ->
    call(node(), {start, Plan}, infinity, {error, {not_started, stopping}}).

-spec update(ferrotrace:trace_ref(), ferrotrace_plan:changes(), ferrotrace_trace:update_mode()) ->
    ok | ferrotrace:error().
update(Trace, Changes, Mode) ->
    call(node(), {update, Trace, Changes, Mode}, infinity, {error, {unknown_trace, Trace}}).

%% A trace that was started over RPC can be stopped from where its handle is.
-spec stop(ferrotrace:trace_ref()) -> {ok, ferrotrace:summary()} | ferrotrace:error().
stop(Trace) ->
    stop(Trace, stopped).

-spec stop(ferrotrace:trace_ref(), stopped | owner_down) -> {ok, ferrotrace:summary()} | ferrotrace:error().
stop(Trace, Reason) ->
    call(home(Trace), {stop, Trace, Reason}, ?STOP_TIMEOUT, {error, {unknown_trace, Trace}}).

%% This node may have had another name when the trace started.
-spec home(ferrotrace:trace_ref()) -> node().
home({ferrotrace, Home, _} = Trace) when Home =/= node(), Home =/= nonode@nohost, node() =/= nonode@nohost ->
    case lookup(Trace) of
        {error, _} -> Home;
        _ -> node()
    end;
home(_) ->
    node().

%% Gives the reason once the trace has ended.
-spec await_end(trace()) -> term().
await_end(Trace) ->
    case call(node(), {await_end, Trace}, infinity, {error, stopping}) of
        {ok, #{reason := Reason}} -> Reason;
        {error, _} -> crashed
    end.

%% Returns at once.
-spec request_stop(trace()) -> ok.
request_stop(Trace) ->
    gen_server:cast(?NAME, {stop, Trace}).

-spec stop_all() -> ok.
stop_all() ->
    Traces = list(),
    lists:foreach(fun request_stop/1, Traces),
    lists:foreach(fun stop/1, Traces).

-spec lookup(ferrotrace:trace_ref()) -> status().
lookup(Trace) ->
    call(node(), {lookup, Trace}, 5000, {error, {unknown_trace, Trace}}).

-spec info(ferrotrace:trace_ref()) -> ferrotrace:summary() | ferrotrace:error().
info(Trace) ->
    case lookup(Trace) of
        {running, Recording} -> ferrotrace_summary:current(Recording);
        {ended, Summary, _} -> Summary;
        {error, _} = Error -> Error
    end.

%% The recorder of a running trace.
-spec recorder(ferrotrace:trace_ref()) -> {ok, ferrotrace_recorder:t()} | ferrotrace:error().
recorder(Trace) ->
    case lookup(Trace) of
        {running, #{recorder := none}} -> {error, starting};
        {running, #{recorder := Recorder}} -> {ok, Recorder};
        {ended, #{reason := Reason}, _} -> {error, {ended, Reason}};
        {error, _} = Error -> Error
    end.

%% The recording of a trace that runs, or whose ring is still kept.
-spec ring(ferrotrace:trace_ref()) -> {ok, ferrotrace_recording:t()} | ferrotrace:error().
ring(Trace) ->
    case lookup(Trace) of
        {running, #{recorder := none}} -> {error, starting};
        {running, Recording} -> {ok, Recording};
        {ended, #{options := #{ring := _}, reason := Reason}, undefined} -> {error, {ended, Reason}};
        {ended, _, undefined} -> {error, no_ring};
        {ended, _, Recording} -> {ok, Recording};
        {error, _} = Error -> Error
    end.

-spec list() -> [trace()].
list() ->
    call(node(), list, infinity, []).

-spec call(node(), term(), timeout(), term()) -> term().
call(Node, Request, Timeout, WithoutServer) ->
    try
        gen_server:call({?NAME, Node}, Request, Timeout)
    catch
        exit:{timeout, _} -> {error, timeout};
        exit:_ -> WithoutServer
    end.

-spec init([]) -> {ok, state()}.
init([]) ->
    process_flag(trap_exit, true),
    ferrotrace_own:enter(),
    %% A predecessor that was killed may have left the filter.
    ferrotrace_log:listen([]),
    {ok, #state{}}.

-spec handle_call(term(), gen_server:from(), state()) -> {reply, term(), state()} | {noreply, state()}.
handle_call({start, Plan}, From, #state{running = Running} = State) ->
    case admit(Plan, maps:values(Running)) of
        ok ->
            Trace = {ferrotrace, node(), erlang:unique_integer([positive, monotonic])},
            Recording = ferrotrace_recording:new(Plan),
            New = #running{trace = Trace, plan = Plan, recording = Recording, doing = {start, From}},
            {noreply, follow_triggers(State, store(ferrotrace_trace:start_link(Trace, Plan), New, State))};
        {error, _} = Error ->
            {reply, Error, State}
    end;
handle_call({update, Trace, Changes, Mode}, From, State) ->
    case find(Trace, State) of
        {running, Pid, #running{updates = Updates} = Running} ->
            Queued = Running#running{updates = Updates ++ [{From, Changes, Mode}]},
            {noreply, follow_triggers(State, next_update(Pid, Queued, State))};
        {ended, #{reason := Reason}, _} ->
            {reply, {error, {ended, Reason}}, State};
        {error, _} = Error ->
            {reply, Error, State}
    end;
handle_call({stop, Trace, Reason}, From, State) ->
    stop_if_running(Trace, Reason, State),
    handle_call({await_end, Trace}, From, State);
handle_call({await_end, Trace}, From, State) ->
    case find(Trace, State) of
        {running, Pid, #running{waiting = Waiting} = Running} ->
            {noreply, store(Pid, Running#running{waiting = [From | Waiting]}, State)};
        {ended, Summary, _} ->
            {reply, {ok, Summary}, State};
        {error, _} = Error ->
            {reply, Error, State}
    end;
handle_call({lookup, Trace}, _From, State) ->
    case find(Trace, State) of
        {running, _, #running{recording = Recording}} -> {reply, {running, Recording}, State};
        Other -> {reply, Other, State}
    end;
handle_call(list, _From, #state{running = Running} = State) ->
    {reply, lists:keysort(3, [Trace || #running{trace = Trace} <- maps:values(Running)]), State}.

-spec handle_cast({stop, trace()}, state()) -> {noreply, state()}.
handle_cast({stop, Trace}, State) ->
    stop_if_running(Trace, stopped, State),
    {noreply, State}.

-spec stop_if_running(ferrotrace:trace_ref(), Reason :: atom(), state()) -> ok.
stop_if_running(Trace, Reason, State) ->
    case find(Trace, State) of
        {running, Pid, _} -> ferrotrace_trace:stop(Pid, Reason);
        _ -> ok
    end.

-spec handle_info(term(), state()) -> {noreply, state()} | {noreply, state(), hibernate}.
handle_info({ferrotrace_trace, Pid, News}, #state{running = Running} = State) when is_map_key(Pid, Running) ->
    {noreply, follow_triggers(State, next_update(Pid, hear(News, map_get(Pid, Running)), State))};
handle_info({'EXIT', Pid, Reason}, #state{running = Running} = State) when is_map_key(Pid, Running) ->
    Gone = map_get(Pid, Running),
    case Gone#running.vm of
        closed -> ok;
        Vm -> ferrotrace_vm:close(Vm)
    end,
    Without = follow_triggers(State, State#state{running = maps:remove(Pid, Running)}),
    %% Hibernating collects the handles that ended traces leave on the heap.
    {noreply, conclude(Gone, outcome(Gone, Reason), Without), hibernate};
handle_info({ferrotrace_signal, sigusr2}, #state{running = Running} = State) ->
    Recorders = [Recorder || #running{recording = #{recorder := Recorder}} <- maps:values(Running), Recorder =/= none],
    lists:foreach(fun ferrotrace_recorder:signal/1, Recorders),
    {noreply, State};
handle_info(_, State) ->
    {noreply, State}.

-spec terminate(term(), state()) -> ok.
terminate(_Reason, #state{running = Running} = State) ->
    lists:foreach(fun(Pid) -> ferrotrace_trace:stop(Pid, stopped) end, maps:keys(Running)),
    wind_up(State).

-spec wind_up(state()) -> ok.
wind_up(#state{running = Running}) when map_size(Running) =:= 0 ->
    ok;
wind_up(#state{running = Running} = State) ->
    receive
        Message -> wind_up(element(2, handle_info(Message, State)))
    after ?STOP_TIMEOUT ->
        lists:foreach(fun(Pid) -> exit(Pid, kill) end, maps:keys(Running)),
        wind_up(State)
    end.

-spec hear(ferrotrace_trace:news(), #running{}) -> #running{}.
hear({recording, Recording}, Running) ->
    Running#running{recording = Recording};
hear({vm, Vm}, Running) ->
    Running#running{vm = Vm};
hear({done, ok}, #running{doing = {start, From}, trace = Trace, recording = #{recorder := Recorder}} = Running) ->
    gen_server:reply(From, {ok, Trace, Recorder}),
    Running#running{doing = nothing};
hear({done, Error}, #running{doing = {start, _}} = Running) ->
    Running#running{outcome = Error};
hear({done, Result}, #running{doing = {update, From, Plan}} = Running) ->
    gen_server:reply(From, Result),
    case Result of
        ok -> Running#running{doing = nothing, plan = Plan};
        {error, _} -> Running#running{doing = nothing}
    end;
hear({ended, Summary}, Running) ->
    Running#running{outcome = {ok, Summary}}.

%% Stores the trace, after passing it the next update if it is ready for one.
-spec next_update(pid(), #running{}, state()) -> state().
next_update(Pid, #running{doing = nothing, updates = [{From, Changes, Mode} | Later], plan = Old} = Running, State) ->
    New = ferrotrace_plan:update(Old, Changes),
    case admit(New, maps:values(maps:remove(Pid, State#state.running))) of
        ok ->
            ferrotrace_trace:update(Pid, New, Changes, Mode),
            Outcome = case Mode of apply -> New; check -> Old end,
            store(Pid, Running#running{doing = {update, From, Outcome}, updates = Later}, State);
        {error, _} = Error ->
            gen_server:reply(From, Error),
            next_update(Pid, Running#running{updates = Later}, State)
    end;
next_update(Pid, Running, State) ->
    store(Pid, Running, State).

-spec admit(ferrotrace_plan:t(), [#running{}]) -> ok | ferrotrace:error().
admit(Plan, Others) ->
    case [{Claim, Trace} || Claim <- claims(Plan), #running{trace = Trace} = Other <- Others, holds(Claim, Other)] of
        [{{name, Name}, _} | _] -> {error, {name_taken, Name}};
        [{vm, Trace} | _] -> {error, {busy, Trace}};
        [{gc, Trace} | _] -> {error, {already_traced, {gc, [Trace]}}};
        [{seq_trace, Trace} | _] -> {error, {already_traced, {seq_trace, Trace}}};
        [] -> prepare(Plan)
    end.

%% The calibration sets a pattern, so it is made here, where nobody will kill it halfway.
-spec prepare(ferrotrace_plan:t()) -> ok | ferrotrace:error().
prepare(#{uses_vm := true} = Plan) ->
    ferrotrace_autoload:load_copy(),
    ferrotrace_calibration:prepare(Plan);
prepare(#{}) ->
    ok.

%% What only one trace at a time can have.
-spec claims(ferrotrace_plan:t()) -> [claim()].
claims(#{uses_vm := UsesVm, options := Options} = Plan) ->
    Candidates = [
        {is_map_key(name, Options), {name, maps:get(name, Options, none)}},
        {UsesVm andalso not ferrotrace_vm:has_sessions(), vm},
        {lists:member(gc, ferrotrace_plan:seen_classes(Plan)), gc},
        {is_map_key(follow, Options), seq_trace}
    ],
    [Claim || {true, Claim} <- Candidates].

-spec holds(claim(), #running{}) -> boolean().
holds(Claim, Running) ->
    lists:member(Claim, lists:flatmap(fun claims/1, plans(Running))).

%% During an update a trace needs what either plan does.
-spec plans(#running{}) -> [ferrotrace_plan:t()].
plans(#running{plan = Old, doing = {update, _, New}}) -> [Old, New];
plans(#running{plan = Plan}) -> [Plan].

%% With no outcome, the process was killed or could not clear up by itself.
-spec outcome(#running{}, ExitReason :: term()) -> {ok, ferrotrace:summary()} | ferrotrace:error().
outcome(#running{outcome = undefined, recording = #{recorder := none}}, Reason) ->
    {error, {crashed, Reason}};
outcome(#running{outcome = undefined, trace = Trace, plan = Plan, recording = Recording}, _) ->
    #{recorder := Recorder} = Recording,
    ferrotrace_recorder:finish(Recorder, crashed),
    _ = ferrotrace_recorder:flush(Recorder),
    Summary = ferrotrace_summary:final(Recording, ferrotrace_recorder:stats(Recorder), all),
    ferrotrace_live:tell_done(Trace, Plan, Summary),
    {ok, Summary};
outcome(#running{outcome = Outcome}, _) ->
    Outcome.

%% Answers everyone who still waits for the trace, and remembers it.
-spec conclude(#running{}, {ok, ferrotrace:summary()} | ferrotrace:error(), state()) -> state().
conclude(#running{trace = Trace, recording = Recording, doing = Doing, updates = Updates} = Gone, Outcome, State) ->
    {ForStarter, ForUpdaters} =
        case Outcome of
            {ok, #{reason := Reason}} -> {{ok, Trace, map_get(recorder, Recording)}, {error, {ended, Reason}}};
            {error, _} -> {Outcome, Outcome}
        end,
    case Doing of
        {start, From} -> gen_server:reply(From, ForStarter);
        {update, From, _} -> gen_server:reply(From, ForUpdaters);
        nothing -> ok
    end,
    lists:foreach(fun({Updater, _, _}) -> gen_server:reply(Updater, ForUpdaters) end, Updates),
    lists:foreach(fun(Waiter) -> gen_server:reply(Waiter, Outcome) end, Gone#running.waiting),
    case Outcome of
        {ok, Summary} -> remember(Trace, Summary, Recording, State);
        {error, _} -> State
    end.

-spec remember(trace(), ferrotrace:summary(), ferrotrace_recording:t(), state()) -> state().
remember(Trace, Summary, Recording, #state{ended = Ended, last_ring = LastRing} = State) ->
    Remembered = State#state{ended = lists:sublist([{Trace, Summary} | Ended], ?ENDED_KEPT)},
    case Summary of
        #{options := #{ring := _}, reason := Reason} when Reason =/= unloaded ->
            release(LastRing),
            Remembered#state{last_ring = {Trace, Recording}};
        #{} ->
            release({Trace, Recording}),
            Remembered
    end.

-spec release({trace(), ferrotrace_recording:t()} | undefined) -> ok.
release(undefined) -> ok;
release({_, #{recorder := Recorder}}) -> ferrotrace_recorder:release(Recorder).

-spec follow_triggers(Old :: state(), New :: state()) -> state().
follow_triggers(Old, New) ->
    case {wants_signal(Old), wants_signal(New)} of
        {Same, Same} -> ok;
        {_, Wanted} -> ferrotrace_signal:listen(Wanted)
    end,
    case {log_levels(Old), log_levels(New)} of
        {SameLevels, SameLevels} -> ok;
        {_, Levels} -> ferrotrace_log:listen(Levels)
    end,
    New.

-spec log_levels(state()) -> [logger:level()].
log_levels(#state{running = Running}) ->
    Levels = fun(#running{recording = #{report := #{muted_now := Muted}}} = One) ->
        [Level || Plan <- plans(One), Level <- ferrotrace_plan:log_levels(Plan, lists:member(log, Muted))]
    end,
    lists:usort(lists:flatmap(Levels, maps:values(Running))).

-spec wants_signal(state()) -> boolean().
wants_signal(#state{running = Running}) ->
    lists:any(fun(#running{plan = Plan}) -> ferrotrace_plan:wants_signal(Plan) end, maps:values(Running)).

-spec store(pid(), #running{}, state()) -> state().
store(Pid, Running, State) ->
    State#state{running = (State#state.running)#{Pid => Running}}.

-spec find(term(), state()) ->
    {running, pid(), #running{}}
    | {ended, ferrotrace:summary(), ferrotrace_recording:t() | undefined}
    | ferrotrace:error().
find(Wanted, #state{running = All, ended = Ended, last_ring = LastRing}) ->
    Is = fun(Trace, #{options := Options}) -> Trace =:= Wanted orelse maps:find(name, Options) =:= {ok, Wanted} end,
    IsRunning = fun({_, #running{trace = Trace, plan = Plan}}) -> Is(Trace, Plan) end,
    IsEnded = fun({Trace, Summary}) -> Is(Trace, Summary) end,
    case {lists:search(IsRunning, maps:to_list(All)), lists:search(IsEnded, Ended), LastRing} of
        {{value, {Pid, Running}}, _, _} -> {running, Pid, Running};
        {false, {value, {Trace, Summary}}, {Trace, Recording}} -> {ended, Summary, Recording};
        {false, {value, {_, Summary}}, _} -> {ended, Summary, undefined};
        {false, false, _} -> {error, {unknown_trace, Wanted}}
    end.
