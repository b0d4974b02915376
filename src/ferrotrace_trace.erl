%% The process that runs one trace: it sets the VM up, keeps watch, and clears up.
%%
%% It answers no calls. What others need to know of it, it publishes to ferrotrace_server, and its
%% exit reason is its outcome.
-module(ferrotrace_trace).
-include("ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([run/2, stop/2]).

-define(TICK_MS, 100).
%% How long a trace that is told to stop waits for its destinations, and one that ended by itself.
-define(STOP_MS, 3500).
-define(LINGER_MS, 30000).

-record(state, {
    trace :: ferrotrace:trace(),
    recorder :: ferrotrace_recorder:t(),
    stats :: ferrotrace_recorder:stats(),
    probes :: ferrotrace_probes:t() | undefined,
    readers = [] :: [ferrotrace_live:t()],
    actions :: ferrotrace_actions:t(),
    namer :: pid() | undefined,
    sampler :: pid() | undefined,
    time_offset :: integer()
}).

-type state() :: #state{}.

-spec stop(pid(), Reason :: atom()) -> ok.
stop(Pid, Reason) ->
    Pid ! {stop, Reason},
    ok.

-spec run(ferrotrace:trace(), ferrotrace_plan:t()) -> no_return().
run(Trace, Plan) ->
    process_flag(trap_exit, true),
    State = try start(Trace, Plan) catch throw:Reason -> exit({shutdown, {error, Reason}}) end,
    ferrotrace_server:publish(started),
    exit({shutdown, {ok, loop(State)}}).

%% Everything that can be refused is checked before a file is made or the VM is touched.
-spec start(ferrotrace:trace(), ferrotrace_plan:t()) -> state().
start(Trace, #{managed := Managed, options := Options} = Plan) ->
    Prepared = Managed andalso ferrotrace_probes:prepare(Plan),
    Recorder = case ferrotrace_recorder:open(Plan) of {ok, Opened} -> Opened; {error, Reason} -> throw(Reason) end,
    ferrotrace_server:publish(Recorder),
    ferrotrace_names:start(Recorder, Options),
    State = report(#state{
        trace = Trace,
        recorder = Recorder,
        stats = ferrotrace_recorder:stats(Recorder),
        probes = if Managed -> ferrotrace_probes:set(Prepared, Recorder); true -> undefined end,
        actions = ferrotrace_actions:new(Trace, Plan),
        sampler = ferrotrace_sampler:start(Recorder, Options),
        time_offset = erlang:time_offset(nanosecond)
    }),
    Readers = ferrotrace_live:start(Trace, Plan, State#state.recorder),
    _ = [monitor(process, Owner, [{tag, owner_down}]) || #{owner := Owner} <- [Options], is_pid(Owner)],
    _ = [erlang:send_after(Ms, self(), {limit, max_time}) || #{max_time := Ms} <- [Options], is_integer(Ms)],
    _ = [self() ! {patrol, patrol_interval(Plan)} || Managed],
    self() ! tick,
    State#state{readers = Readers}.

%% Often enough to catch a slow call soon after its limit.
-spec patrol_interval(ferrotrace_plan:t()) -> pos_integer().
patrol_interval(#{triggers := Triggers}) ->
    lists:min([1000 | [max(5, min(?TICK_MS, round(Ms / 4))) || #{on := {slow, _, Ms}} <- Triggers]]).

-spec loop(state()) -> ferrotrace:summary().
loop(State) ->
    receive Message ->
        case handle(Message, State) of
            {ok, Next} -> loop(Next);
            {stop, Reason, Patience, Last} -> finish(Reason, Patience, Last)
        end
    end.

-spec handle(term(), state()) -> {ok, state()} | {stop, atom(), pos_integer(), state()}.
handle({stop, Reason}, State) ->
    {stop, Reason, ?STOP_MS, State};
handle({owner_down, _, process, _, _}, State) ->
    {stop, owner_down, ?STOP_MS, State};
handle({limit, Reason}, State) ->
    {stop, Reason, ?LINGER_MS, State};
handle({ferrotrace_recorder, ended}, State) ->
    {stop, stopped, ?LINGER_MS, State};
handle({ferrotrace_recorder, {fired, _, _, _} = Firing}, State) ->
    {ok, fire(Firing, State)};
handle({'EXIT', Pid, _} = Exit, #state{recorder = Recorder, readers = Readers, actions = Actions} = State) ->
    Next = State#state{actions = ferrotrace_actions:exited(Pid, Actions)},
    case ferrotrace_live:is_orphaned(Pid, Readers, Recorder) of
        true -> {stop, owner_down, ?STOP_MS, Next};
        false when element(3, Exit) =:= normal -> {ok, Next};
        false -> check_server(Next)
    end;
handle(tick, #state{recorder = Recorder} = State) ->
    erlang:send_after(?TICK_MS, self(), tick),
    case ferrotrace_recorder:stats(Recorder) of
        #{reason := running} = Stats -> probe(tick, keep_notes(State#state{stats = Stats}));
        #{} -> {stop, stopped, ?LINGER_MS, State}
    end;
handle({patrol, Interval} = Patrol, #state{recorder = Recorder} = State) ->
    erlang:send_after(Interval, self(), Patrol),
    ferrotrace_recorder:patrol(Recorder),
    {ok, State};
handle(Message, State) ->
    probe(Message, State).

%% With the server gone, nobody could stop the trace any more.
-spec check_server(state()) -> {ok, state()} | {stop, atom(), pos_integer(), state()}.
check_server(State) ->
    {links, Links} = process_info(self(), links),
    case lists:member(whereis(ferrotrace_server), Links) of
        true -> {ok, State};
        false -> {stop, crashed, ?STOP_MS, State}
    end.

-spec fire({fired, pos_integer(), pid() | port() | undefined, integer()}, state()) -> state().
fire({fired, Number, Tracee, Time}, #state{recorder = Recorder, actions = Actions} = State) ->
    State#state{actions = ferrotrace_actions:fire(Number, Tracee, Time, Recorder, Actions)}.

-spec probe(term(), state()) -> {ok, state()} | {stop, atom(), pos_integer(), state()}.
probe(_, #state{probes = undefined} = State) ->
    {ok, State};
probe(Message, #state{probes = Probes} = State) ->
    case ferrotrace_probes:handle(Message, Probes) of
        {ok, Next} -> {ok, report(State#state{probes = Next})};
        {Reason, Last} -> {stop, Reason, ?LINGER_MS, report(State#state{probes = Last})}
    end.

-spec report(state()) -> state().
report(#state{probes = undefined} = State) ->
    State;
report(#state{probes = Probes, recorder = Recorder} = State) ->
    Updated = ferrotrace_recorder:report(ferrotrace_probes:report(Probes), Recorder),
    Updated =:= Recorder orelse ferrotrace_server:publish(Updated),
    State#state{recorder = Updated}.

%% Keeps the node's name, and the files' process names and wall clock, up to date.
-spec keep_notes(state()) -> state().
keep_notes(#state{recorder = Recorder, namer = Namer, time_offset = Known} = State) ->
    Offset = erlang:time_offset(nanosecond),
    Offset =:= Known orelse ferrotrace_recorder:set_clock(Recorder),
    ferrotrace_recorder:set_node(Recorder),
    Learns = ferrotrace_recorder:is_durable(Recorder),
    State#state{time_offset = Offset, namer = if Learns -> ferrotrace_names:learn(Recorder, Namer); true -> Namer end}.

%% The recorder keeps the first reason that it is given, which may be one of its own.
-spec finish(atom(), pos_integer(), state()) -> ferrotrace:summary().
finish(Reason, Patience, #state{recorder = Recorder, probes = Probes, readers = Readers} = State) ->
    erlang:send_after(Patience, self(), deadline),
    ferrotrace_recorder:hold(Recorder, true),
    ferrotrace_recorder:set_node(Recorder),
    Probes =:= undefined orelse ferrotrace_probes:clear(Probes),
    ferrotrace_sampler:stop(State#state.sampler),
    ferrotrace_recorder:is_durable(Recorder) andalso ferrotrace_names:learn_now(Recorder),
    ferrotrace_recorder:finish(Recorder, Reason),
    ferrotrace_live:wind_down(Readers),
    Finished = await(recorder, State),
    Stats =
        case ferrotrace_recorder:stats(Recorder) of
            #{reason := unloaded, files := [], accepted := 0} -> (State#state.stats)#{reason := unloaded};
            Latest when Finished -> Latest;
            Latest -> Latest#{reason := {write_error, etimedout}}
        end,
    Summary = ferrotrace_recorder:final_summary(Recorder, Stats, ferrotrace_live:delivered(Readers)),
    ferrotrace_live:close(Readers, Summary),
    Summary.

%% Waits for the recorder, then for the actions and the readers. False if the recorder is stuck.
-spec await(recorder | others, state()) -> boolean().
await(Whom, #state{readers = Readers, actions = Actions} = State) ->
    Idle = ferrotrace_actions:hurry(Actions) andalso lists:all(fun ferrotrace_live:is_drained/1, Readers),
    (Whom =:= others andalso Idle) orelse
        receive
            {ferrotrace_recorder, finished} -> await(others, State);
            {ferrotrace_recorder, {fired, _, _, _} = Firing} -> await(Whom, fire(Firing, State));
            {'EXIT', Pid, _} -> await(Whom, State#state{actions = ferrotrace_actions:exited(Pid, Actions)});
            deadline -> Whom =:= others;
            Message when element(1, Message) =:= stop; element(1, Message) =:= owner_down ->
                erlang:send_after(?STOP_MS, self(), deadline),
                await(Whom, State);
            _ -> await(Whom, State)
        end.
