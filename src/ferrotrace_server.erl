%% Knows every trace, running or lately ended, and clears up after one whose process is killed.
-module(ferrotrace_server).
-include("ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(gen_server).

-export([start_link/0, start/1, stop/1, stop/2, stop_all/0, lookup/1, ring/1, list/0]).
-export([publish/1, publish_vm/1, signal/0]).
-export([init/1, handle_call/3, handle_cast/2, handle_info/2, terminate/2]).

-export_type([trace/0]).

%% A trace's process ends by exiting with its outcome.
-dialyzer({no_return, handle_call/3}).

-define(ENDED_KEPT, 100).
%% A trace's process gives itself four seconds to stop.
-define(STOP_TIMEOUT, 4900).

-type trace() :: {ferrotrace, node(), pos_integer()}.

-record(running, {
    trace :: trace(),
    plan :: ferrotrace_plan:t(),
    %% Who waits for it to start, until it has.
    starter :: gen_server:from() | undefined,
    stoppers = [] :: [gen_server:from()],
    recorder :: ferrotrace_recorder:t() | undefined,
    vm :: ferrotrace_vm:t() | undefined
}).

-record(state, {
    running = #{} :: #{pid() => #running{}},
    ended = [] :: [{trace(), ferrotrace:summary()}],
    %% The last trace with a ring that ended. Its ring stays readable.
    last_ring :: {trace(), ferrotrace_recorder:t()} | undefined
}).

-type state() :: #state{}.
-type status() ::
    {running, ferrotrace_recorder:t()}
    | {ended, ferrotrace:summary(), ferrotrace_recorder:t() | undefined}
    | ferrotrace:error().

-spec start_link() -> gen_server:start_ret().
start_link() ->
    gen_server:start_link({local, ?MODULE}, ?MODULE, [], [{spawn_opt, [{priority, high}]}]).

-spec start(ferrotrace_plan:t()) -> {ok, trace(), ferrotrace_recorder:t()} | ferrotrace:error().
start(Plan) ->
    case ferrotrace_app:ensure_started() of
        ok -> call(node(), {start, Plan}, infinity, {error, {not_started, stopping}});
        {error, _} = Error -> Error
    end.

%% A trace that was started over RPC can be stopped from where its handle is.
-spec stop(ferrotrace:trace_ref()) -> {ok, ferrotrace:summary()} | ferrotrace:error().
stop(Trace) ->
    stop(Trace, stopped).

-spec stop(ferrotrace:trace_ref(), stopped | owner_down) -> {ok, ferrotrace:summary()} | ferrotrace:error().
stop(Trace, Reason) ->
    Unknown = {error, {unknown_trace, Trace}},
    %% Another node may run another release, which knows only the first form.
    Request = if Reason =:= stopped -> {stop, Trace}; true -> {stop, Trace, Reason} end,
    call(home(Trace), Request, ?STOP_TIMEOUT, Unknown).

%% This node may have had another name when the trace started.
-spec home(ferrotrace:trace_ref()) -> node().
home({ferrotrace, Home, _} = Trace) when Home =/= node(), Home =/= nonode@nohost, node() =/= nonode@nohost ->
    case lookup(Trace) of
        {error, _} -> Home;
        _ -> node()
    end;
home(_) ->
    node().

-spec stop_all() -> ok.
stop_all() ->
    Traces = list(),
    [gen_server:cast(?MODULE, {stop, Trace}) || Trace <- Traces],
    lists:foreach(fun stop/1, Traces).

-spec lookup(ferrotrace:trace_ref()) -> status().
lookup(Trace) ->
    call(node(), {lookup, Trace}, 5000, {error, {unknown_trace, Trace}}).

-spec ring(ferrotrace:trace_ref()) -> {ok, ferrotrace_recorder:t()} | ferrotrace:error().
ring(Trace) ->
    case lookup(Trace) of
        {running, Recorder} -> {ok, Recorder};
        {ended, #{options := #{ring := _}, reason := Reason}, undefined} -> {error, {ended, Reason}};
        {ended, _, undefined} -> {error, no_ring};
        {ended, _, Recorder} -> {ok, Recorder};
        {error, _} = Error -> Error
    end.

-spec list() -> [trace()].
list() ->
    call(node(), list, infinity, []).

%% From a trace's process: its recorder, anew whenever that has more to say.
-spec publish(ferrotrace_recorder:t() | started) -> ok.
publish(Recorder) ->
    gen_server:cast(?MODULE, {publish, self(), Recorder}).

%% From a trace's process, before it sets anything.
-spec publish_vm(ferrotrace_vm:t()) -> ok.
publish_vm(Vm) ->
    gen_server:cast(?MODULE, {publish_vm, self(), Vm}).

-spec signal() -> ok.
signal() ->
    gen_server:cast(?MODULE, signal).

-spec call(node(), term(), timeout(), term()) -> term().
call(Node, Request, Timeout, WithoutServer) ->
    try
        gen_server:call({?MODULE, Node}, Request, Timeout)
    catch
        exit:{timeout, _} -> {error, timeout};
        exit:_ -> WithoutServer
    end.

-spec init([]) -> {ok, state()}.
init([]) ->
    process_flag(trap_exit, true),
    ferrotrace_own:hide(self()),
    {ok, #state{}}.

-spec handle_call(term(), gen_server:from(), state()) -> {reply, term(), state()} | {noreply, state()}.
handle_call({start, Plan}, From, #state{running = Running} = State) ->
    case admit(Plan, maps:values(Running)) of
        {ok, Admitted} ->
            Trace = {ferrotrace, node(), erlang:unique_integer([positive, monotonic])},
            Run = fun() -> ferrotrace_trace:run(Trace, Admitted) end,
            Pid = ferrotrace_own:spawn(Run, [link, {priority, high}]),
            New = #running{trace = Trace, plan = Plan, starter = From},
            {noreply, follow_signal(State, State#state{running = Running#{Pid => New}})};
        {error, _} = Error ->
            {reply, Error, State}
    end;
handle_call({stop, Trace}, From, State) ->
    handle_call({stop, Trace, stopped}, From, State);
handle_call({stop, Trace, Reason}, From, State) ->
    case find(Trace, State) of
        {running, Pid, #running{stoppers = Stoppers} = Running} ->
            ferrotrace_trace:stop(Pid, Reason),
            {noreply, store(Pid, Running#running{stoppers = [From | Stoppers]}, State)};
        {ended, Summary, _} ->
            {reply, {ok, Summary}, State};
        {error, _} = Error ->
            {reply, Error, State}
    end;
handle_call({lookup, Trace}, _From, State) ->
    case find(Trace, State) of
        {running, _, #running{recorder = Recorder}} -> {reply, {running, Recorder}, State};
        Other -> {reply, Other, State}
    end;
handle_call(list, _From, State) ->
    {reply, lists:keysort(3, [Trace || {_, #running{trace = Trace}} <- started(State)]), State}.

-spec handle_cast(term(), state()) -> {noreply, state()}.
handle_cast({publish, Pid, News}, #state{running = Running} = State) when is_map_key(Pid, Running) ->
    #running{trace = Trace, starter = Starter, recorder = Recorder} = Old = map_get(Pid, Running),
    case News of
        started ->
            gen_server:reply(Starter, {ok, Trace, Recorder}),
            {noreply, store(Pid, Old#running{starter = undefined}, State)};
        _ ->
            {noreply, store(Pid, Old#running{recorder = News}, State)}
    end;
handle_cast({publish_vm, Pid, Vm}, #state{running = Running} = State) when is_map_key(Pid, Running) ->
    {noreply, store(Pid, (map_get(Pid, Running))#running{vm = Vm}, State)};
handle_cast({stop, Trace}, State) ->
    _ = [ferrotrace_trace:stop(Pid, stopped) || {running, Pid, _} <- [find(Trace, State)]],
    {noreply, State};
handle_cast(signal, State) ->
    _ = [ferrotrace_recorder:signal(Recorder) || {_, #running{recorder = Recorder}} <- started(State)],
    {noreply, State};
handle_cast(_, State) ->
    {noreply, State}.

-spec handle_info(term(), state()) -> {noreply, state()} | {noreply, state(), hibernate}.
handle_info({'EXIT', Pid, Reason}, #state{running = Running} = State) when is_map_key(Pid, Running) ->
    Gone = map_get(Pid, Running),
    Without = follow_signal(State, State#state{running = maps:remove(Pid, Running)}),
    %% Hibernating collects the handles that ended traces leave on the heap.
    {noreply, conclude(Gone, outcome(Gone, Reason), Without), hibernate};
handle_info(_, State) ->
    {noreply, State}.

-spec terminate(term(), state()) -> ok.
terminate(_Reason, #state{running = Running} = State) ->
    _ = [ferrotrace_trace:stop(Pid, stopped) || Pid <- maps:keys(Running)],
    wind_up(State).

-spec wind_up(state()) -> ok.
wind_up(#state{running = Running}) when map_size(Running) =:= 0 ->
    ok;
wind_up(#state{running = Running} = State) ->
    receive
        {'$gen_cast', Cast} -> wind_up(element(2, handle_cast(Cast, State)));
        {'EXIT', _, _} = Exit -> wind_up(element(2, handle_info(Exit, State)))
    after ?STOP_TIMEOUT ->
        _ = [exit(Pid, kill) || Pid <- maps:keys(Running)],
        wind_up(State)
    end.

-spec admit(ferrotrace_plan:t(), [#running{}]) -> {ok, ferrotrace_plan:t()} | ferrotrace:error().
admit(Plan, Others) ->
    Clashes = [
        case Claim of
            {name, Name} -> {name_taken, Name};
            vm -> {busy, Trace};
            gc -> {already_traced, {gc, [Trace]}}
        end
     || Claim <- ferrotrace_plan:claims(Plan),
        #running{trace = Trace, plan = Other} <- Others,
        lists:member(Claim, ferrotrace_plan:claims(Other))
    ],
    case Clashes of
        [Reason | _] -> {error, Reason};
        %% The measurement sets a pattern, so it is made here, where nobody will kill it halfway.
        [] -> ferrotrace_calibration:prepare(Plan)
    end.

-spec outcome(#running{}, term()) -> {ok, ferrotrace:summary()} | ferrotrace:error().
outcome(#running{starter = undefined}, {shutdown, {ok, Summary}}) ->
    {ok, Summary};
outcome(#running{trace = Trace, plan = Plan, starter = Starter, recorder = Recorder, vm = Vm}, Reason) ->
    Vm =:= undefined orelse ferrotrace_vm:close(Vm),
    case {Starter, Reason} of
        {undefined, _} ->
            Summary = ferrotrace_recorder:abandon(Recorder),
            ferrotrace_live:tell_done(Trace, Plan, Summary),
            {ok, Summary};
        {_, {shutdown, {error, _} = Error}} ->
            Error;
        _ ->
            _ = Recorder =:= undefined orelse ferrotrace_recorder:abandon(Recorder),
            {error, {crashed, Reason}}
    end.

-spec conclude(#running{}, {ok, ferrotrace:summary()} | ferrotrace:error(), state()) -> state().
conclude(#running{starter = Starter}, {error, _} = Error, State) ->
    gen_server:reply(Starter, Error),
    State;
conclude(#running{trace = Trace, stoppers = Stoppers, recorder = Recorder}, {ok, Summary}, State) ->
    _ = [gen_server:reply(Stopper, {ok, Summary}) || Stopper <- Stoppers],
    Ended = State#state{ended = lists:sublist([{Trace, Summary} | State#state.ended], ?ENDED_KEPT)},
    case Summary of
        #{options := #{ring := _}, reason := Reason} when Reason =/= unloaded ->
            _ = [ferrotrace_recorder:release(Earlier) || {_, Earlier} <- [State#state.last_ring]],
            Ended#state{last_ring = {Trace, Recorder}};
        #{} ->
            ferrotrace_recorder:release(Recorder),
            Ended
    end.

-spec follow_signal(Old :: state(), New :: state()) -> state().
follow_signal(Old, New) ->
    Wanted = fun(#state{running = Running}) ->
        lists:any(fun(#running{plan = Plan}) -> ferrotrace_plan:wants_signal(Plan) end, maps:values(Running))
    end,
    Wanted(Old) =:= Wanted(New) orelse ferrotrace_signal:listen(Wanted(New)),
    New.

-spec started(state()) -> [{pid(), #running{}}].
started(#state{running = Running}) ->
    [Entry || {_, #running{starter = undefined}} = Entry <- maps:to_list(Running)].

-spec store(pid(), #running{}, state()) -> state().
store(Pid, Running, State) ->
    State#state{running = (State#state.running)#{Pid := Running}}.

-spec find(term(), state()) ->
    {running, pid(), #running{}}
    | {ended, ferrotrace:summary(), ferrotrace_recorder:t() | undefined}
    | ferrotrace:error().
find(Wanted, #state{ended = Ended, last_ring = LastRing} = State) ->
    Is = fun(Trace, Options) -> Trace =:= Wanted orelse maps:find(name, Options) =:= {ok, Wanted} end,
    Found =
        [{running, Pid, Running}
            || {Pid, #running{trace = Trace, plan = #{options := Options}} = Running} <- started(State),
            Is(Trace, Options)] ++
        [{ended, Summary, case LastRing of {Trace, Recorder} -> Recorder; _ -> undefined end}
            || {Trace, #{options := Options} = Summary} <- Ended, Is(Trace, Options)],
    hd(Found ++ [{error, {unknown_trace, Wanted}}]).
