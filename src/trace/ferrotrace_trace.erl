%% The process that runs one trace. It holds the plan, and has `ferrotrace_control` keep the VM in line
%% with it.
%%
%% A start and an update go the same way. A helper resolves the plan, which loads code and can be
%% refused. Only then is anything changed, in slices, and the registry hears when all of it is done. So
%% this process is never busy for long, and can be stopped at any moment.
%%
%% It answers no calls. What others need to know of it, it sends to the registry as `news()`.
-module(ferrotrace_trace).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(gen_server).

-export([start_link/2, stop/2, update/4]).
-export([init/1, handle_call/3, handle_cast/2, handle_info/2, handle_continue/2, terminate/2, format_status/1]).

-export_type([news/0, update_mode/0]).

%% A server's loop never returns.
-dialyzer({no_return, start_link/2}).

-define(TICK_MS, 100).
%% The pause between two slices of changes, in which processes of lower priority get their turn.
-define(PAUSE_MS, 1).
%% How often a start that takes long says how far it is.
-define(PROGRESS_MS, 1000).

%% With `check`, an update is only refused or not, and nothing changes.
-type update_mode() :: apply | check.
-type news() ::
    {recording, ferrotrace_recording:t()}
    %% The first comes before anything is set, and `closed` once all is cleared. If the process ends in
    %% between, the registry clears up.
    | {vm, ferrotrace_vm:t() | closed}
    %% The start or the update is done, or was refused.
    | {done, ok | ferrotrace:error()}
    | {ended, ferrotrace:summary()}.
-type request() :: start | {update, ferrotrace_plan:t(), ferrotrace_plan:changes(), update_mode()}.
-type result() ::
    {noreply, state()}
    | {noreply, state(), {continue, ferrotrace_target:t() | none}}
    | {stop, {shutdown, term()}, state()}.

-record(state, {
    registry :: pid(),
    trace :: ferrotrace:trace(),
    plan :: ferrotrace_plan:t(),
    recording :: ferrotrace_recording:t(),
    stats = ferrotrace_recorder:no_stats() :: ferrotrace_recorder:stats(),
    %% A trace that sets nothing in the VM has none.
    control = none :: ferrotrace_control:t() | none,
    %% The start or update that is under way, and the helper that is still resolving its plan.
    request = start :: request() | none,
    helper :: pid() | undefined,
    %% What the helper of the start has found out for a recorder that redacts.
    hints = [] :: ferrotrace_hints:t(),
    log_budget = ferrotrace_log_budget:new() :: ferrotrace_log_budget:t(),
    %% Whether a `work` message is on its way.
    is_working = false :: boolean(),
    readers = not_started :: [ferrotrace_live:t()] | not_started,
    actions :: ferrotrace_actions:t(),
    %% The timer of `max_time`.
    deadline :: reference() | undefined,
    time_offset :: integer()
}).

-type state() :: #state{}.

%% The calling process is the registry.
-spec start_link(ferrotrace:trace(), ferrotrace_plan:t()) -> pid().
start_link(Trace, Plan) ->
    Registry = self(),
    ferrotrace_own:spawn_server(fun() ->
        {ok, State} = init({Registry, Trace, Plan}),
        gen_server:enter_loop(?MODULE, [], State)
    end).

-spec stop(pid(), Reason :: atom()) -> ok.
stop(Pid, Reason) ->
    Pid ! {stop, Reason},
    ok.

%% The registry asks for one at a time, and only after the start is done.
-spec update(pid(), ferrotrace_plan:t(), ferrotrace_plan:changes(), update_mode()) -> ok.
update(Pid, Plan, Changes, Mode) ->
    gen_server:cast(Pid, {update, Plan, Changes, Mode}).

-spec init({pid(), ferrotrace:trace(), ferrotrace_plan:t()}) -> {ok, state()}.
init({Registry, Trace, #{options := Options} = Plan}) ->
    process_flag(trap_exit, true),
    Self = self(),
    _ =
        case Options of
            #{owner := none} -> ok;
            #{owner := Owner} -> monitor(process, Owner, [{tag, owner_down}])
        end,
    State = #state{
        registry = Registry,
        trace = Trace,
        plan = Plan,
        recording = ferrotrace_recording:new(Plan),
        actions = ferrotrace_actions:new(Trace, Plan, fun() -> stop(Self, stopped) end),
        time_offset = erlang:time_offset(nanosecond)
    },
    erlang:send_after(?PROGRESS_MS, Self, progress),
    %% Setting the VM up costs the node something, and so counts towards `max_time`. Waiting to sample does not.
    {ok, prepare(Plan, if map_get(uses_vm, Plan) -> set_deadline(Options, State); true -> State end)}.

-spec handle_call(term(), gen_server:from(), state()) -> {noreply, state()}.
handle_call(_, _, State) ->
    {noreply, State}.

-spec handle_cast(request(), state()) -> {noreply, state()}.
handle_cast({update, Plan, _, _} = Request, State) ->
    {noreply, prepare(Plan, State#state{request = Request})}.

-spec handle_info(term(), state()) -> result().
handle_info({stop, Reason}, State) ->
    {stop, {shutdown, {awaited, Reason}}, State};
handle_info({owner_down, _, process, _, _}, State) ->
    {stop, {shutdown, {awaited, owner_down}}, State};
handle_info({timeout, Deadline, max_time}, #state{deadline = Deadline} = State) ->
    end_by_itself(max_time, State);
handle_info({limit, Reason}, State) ->
    end_by_itself(Reason, State);
handle_info({ferrotrace_recorder, ended}, State) ->
    end_by_itself(stopped, State);
handle_info({ferrotrace_recorder, {fired, Number, Tracee, Time}}, #state{actions = Actions} = State) ->
    {noreply, State#state{actions = ferrotrace_actions:fire(Number, Tracee, Time, State#state.recording, Actions)}};
handle_info({hints, Hints}, State) ->
    {noreply, State#state{hints = Hints}};
handle_info({'EXIT', Helper, Outcome}, #state{helper = Helper, request = Request} = State) ->
    case Outcome of
        {?MODULE, Result} -> prepared(Request, Result, State#state{helper = undefined});
        _ -> prepared(Request, {error, {crashed, Outcome}}, State#state{helper = undefined})
    end;
handle_info({'EXIT', Pid, _}, #state{actions = Actions} = State) ->
    case is_left_with_no_destination(Pid, State) of
        true -> {stop, {shutdown, {awaited, owner_down}}, State};
        false -> {noreply, State#state{actions = ferrotrace_actions:exited(Pid, Actions)}}
    end;
handle_info(tick, #state{plan = Plan, recording = #{recorder := Recorder} = Recording} = State) ->
    ferrotrace_recording:set_budget(Plan, Recording),
    #{is_held := WasHeld} = State#state.stats,
    case ferrotrace_recorder:stats(Recorder) of
        #{reason := running} = Stats -> tick(WasHeld, watch_log(follow_the_node(State#state{stats = Stats})));
        #{} -> end_by_itself(stopped, State)
    end;
handle_info(check_slow_calls, #state{plan = Plan, recording = #{recorder := Recorder, account := Account}} = State) ->
    schedule_patrol(Plan),
    _ = ferrotrace_account:timed(Account, fun() -> ferrotrace_recorder:check_slow_calls(Recorder) end),
    {noreply, State};
handle_info(progress, #state{request = start} = State) ->
    erlang:send_after(?PROGRESS_MS, self(), progress),
    {noreply, show_progress(State)};
handle_info(work, State) ->
    {noreply, work(State#state{is_working = false})};
handle_info(_, #state{control = none} = State) ->
    {noreply, State};
handle_info(Message, #state{control = Control} = State) ->
    {noreply, work(State#state{control = ferrotrace_control:handle(Message, Control)})}.

-spec end_by_itself(Reason :: atom(), state()) -> result().
end_by_itself(Reason, State) ->
    {stop, {shutdown, {by_itself, Reason}}, State}.

-spec is_left_with_no_destination(Exited :: pid(), state()) -> boolean().
is_left_with_no_destination(_, #state{readers = not_started}) ->
    false;
is_left_with_no_destination(Exited, #state{readers = Readers, plan = #{options := Options}}) ->
    not ferrotrace_options:is_durable(Options) andalso ferrotrace_live:was_last(Exited, Readers).

%%% Starting and updating

%% Starts the helper, which exits with its result.
-spec prepare(ferrotrace_plan:t(), state()) -> state().
prepare(#{managed := Managed, options := Options} = Plan, #state{control = Control, request = Request} = State) ->
    Self = self(),
    {Current, Vm} =
        case Control of
            none -> {undefined, ferrotrace_vm:unopened()};
            _ -> {ferrotrace_control:target(Control), ferrotrace_control:vm(Control)}
        end,
    Resolve = fun
        () when Managed -> ferrotrace_target:prepare(Plan, Current, ferrotrace_io_path:of_options(Options), Vm);
        () -> none
    end,
    Run = fun() ->
        Result = try {ok, Resolve()} catch throw:Reason -> {error, Reason} end,
        case {Request, Result} of
            {start, {ok, _}} -> Self ! {hints, ferrotrace_hints:gather(Options)};
            _ -> ok
        end,
        exit({?MODULE, Result})
    end,
    State#state{helper = ferrotrace_own:spawn(Run, [link, {priority, high}])}.

%% Up to here, no file was made and the VM was not touched.
-spec prepared(request(), {ok, ferrotrace_target:t() | none} | ferrotrace:error(), state()) -> result().
prepared(start, {ok, Target}, #state{plan = #{uses_vm := UsesVm, options := Options}} = State) ->
    case open_recorder(State) of
        {ok, Opened} when UsesVm -> {noreply, Opened, {continue, Target}};
        {ok, Opened} -> {noreply, set_deadline(Options, Opened), {continue, Target}};
        {error, _} = Error -> prepared(start, Error, State)
    end;
prepared(start, {error, _} = Error, State) ->
    {stop, {shutdown, refused}, done(Error, State)};
prepared({update, Plan, Changes, apply}, {ok, Target}, State) ->
    {noreply, work(apply_update(Plan, Changes, Target, State))};
prepared({update, _, _, check}, {ok, _}, State) ->
    {noreply, done(ok, State)};
prepared({update, _, _, _}, {error, _} = Error, State) ->
    {noreply, done(Error, State)}.

%% This is a step of its own, so that `terminate/2` knows of the recorder if it crashes.
-spec handle_continue(ferrotrace_target:t() | none, state()) -> {noreply, state()}.
handle_continue(Target, State) ->
    {noreply, work(take_control(Target, any, State))}.

-spec open_recorder(state()) -> {ok, state()} | ferrotrace:error().
open_recorder(#state{plan = #{options := Options} = Plan, recording = Unopened, hints = Hints} = State) ->
    case ferrotrace_recording:open(Plan, Unopened) of
        {ok, #{recorder := Recorder, account := Account} = Recording} ->
            Opened = publish(Recording, State#state{stats = ferrotrace_recorder:stats(Recorder), hints = []}),
            ferrotrace_recording:set_budget(Plan, Recording),
            ferrotrace_hints:give(Hints, Recorder),
            ferrotrace_hints:give_configuration(Options, Recorder),
            self() ! tick,
            Sources = ferrotrace_sources:start(#{recorder => Recorder, plan => Plan, account => Account}),
            {ok, publish(Recording#{sources := Sources}, Opened)};
        {error, _} = Error ->
            Error
    end.

%% Opens the VM, if the plan needs that for the first time.
-spec take_control(ferrotrace_target:t() | none, ferrotrace_patterns:tolerance(), state()) -> state().
take_control(Target, _, #state{control = Control} = State) when Target =:= none; Control =/= none ->
    State;
take_control(Target, _, #state{plan = #{uses_vm := false}, recording = #{report := Report} = Recording} = State) ->
    publish(Recording#{report := maps:merge(Report, ferrotrace_target:matched(Target))}, State);
take_control(Target, Tolerance, #state{plan = Plan, recording = #{recorder := Recorder} = Recording} = State) ->
    Vm =
        case ferrotrace_plan:is_following(Plan) of
            true -> ferrotrace_vm:open_following(ferrotrace_recorder:id(Recorder));
            false -> ferrotrace_vm:open(ferrotrace_recorder:id(Recorder))
        end,
    tell({vm, Vm}, State),
    ferrotrace_vm:set_canaries(Vm),
    schedule_patrol(Plan),
    State#state{control = ferrotrace_control:new(Plan, Target, Vm, Tolerance, Recording)}.

-spec apply_update(ferrotrace_plan:t(), ferrotrace_plan:changes(), ferrotrace_target:t() | none, state()) -> state().
apply_update(Plan, #{options := Options} = Changes, Target, #state{recording = Recording} = State) ->
    #{options := #{redact := Redact}} = Plan,
    Written = ferrotrace_secrets:hide(maps:merge(Options, maps:with([spec], Changes)), Redact),
    Note = #{changes => Written, since => erlang:monotonic_time(nanosecond)},
    ferrotrace_recording:set_budget(Plan, Recording),
    Planned = publish(ferrotrace_recording:update(Plan, Recording), set_deadline(Options, State#state{plan = Plan})),
    case take_control(Target, none, Planned) of
        #state{control = none} = Updated ->
            ferrotrace_recorder:note(map_get(recorder, Recording), updated, undefined, Note),
            Updated;
        #state{control = Control} = Updated ->
            Updated#state{control = ferrotrace_control:update(Plan, Target, Note, Control)}
    end.

-spec set_deadline(ferrotrace_options:t(), state()) -> state().
set_deadline(#{max_time := MaxTime}, #state{deadline = Old} = State) ->
    _ = case Old of undefined -> false; _ -> erlang:cancel_timer(Old) end,
    case MaxTime of
        infinity -> State#state{deadline = undefined};
        _ -> State#state{deadline = erlang:start_timer(MaxTime, self(), max_time)}
    end;
set_deadline(#{}, State) ->
    State.

%% Makes the next slice of changes in the VM, unless one is due in a moment anyway.
-spec work(state()) -> state().
work(#state{is_working = true} = State) ->
    State;
work(#state{control = none} = State) ->
    in_line(State);
work(#state{control = Control} = State) ->
    case ferrotrace_control:work(Control) of
        {more, Next} ->
            erlang:send_after(?PAUSE_MS, self(), work),
            report(State#state{control = Next, is_working = true});
        {done, Next} ->
            in_line(report(State#state{control = Next}))
    end.

%% The VM has all that is wanted, so a request whose plan is in force is done.
-spec in_line(state()) -> state().
in_line(#state{request = Request, helper = undefined} = State) when Request =/= none ->
    done(ok, start_readers(publish_progress(none, State)));
in_line(State) ->
    State.

-spec show_progress(state()) -> state().
show_progress(#state{control = Control, plan = #{options := Options}} = State) ->
    Progress =
        case Control of
            none -> loading;
            _ -> ferrotrace_control:pending(Control)
        end,
    case Options of
        #{print := _} -> ferrotrace_printer:progress(Progress, Options);
        #{} -> ok
    end,
    publish_progress(Progress, State).

-spec publish_progress(ferrotrace_progress:t() | none, state()) -> state().
publish_progress(Progress, #state{recording = Recording} = State) ->
    publish(Recording#{starting := Progress}, State).

-spec done(ok | ferrotrace:error(), state()) -> state().
done(Result, State) ->
    tell({done, Result}, State),
    State#state{request = none}.

-spec start_readers(state()) -> state().
start_readers(#state{readers = not_started, trace = Trace, plan = Plan, recording = Recording} = State) ->
    #{recorder := Recorder, report := Matched, account := Account, warnings := Warnings} = Recording,
    case Plan of
        #{options := #{print := _}} -> ok;
        #{options := #{stream := _}} -> ok;
        #{} -> lists:foreach(fun(Warning) -> ferrotrace_own:warn("warns that ~ts.", [Warning]) end, Warnings)
    end,
    State#state{readers = ferrotrace_live:start(Trace, Plan, Matched#{warnings => Warnings}, Recorder, Account)};
start_readers(State) ->
    State.

%%% Running

%% `WasHeld` says whether the recorder was still held at the last tick. On a busy node the start alone can use the
%% budget up. The trace then goes on until its mutes are lifted, or it would end with nothing recorded.
-spec tick(WasHeld :: boolean(), state()) -> result().
tick(_, #state{control = none, plan = Plan} = State) ->
    schedule_tick(ferrotrace_plan:pulse(Plan)),
    {noreply, State};
tick(WasHeld, #state{control = Control} = State) ->
    case ferrotrace_control:tick(Control) of
        {Verdict, Next} when Verdict =:= ok; Verdict =:= budget, WasHeld ->
            schedule_tick(ferrotrace_control:tick_ms(Next)),
            {noreply, work(State#state{control = Next})};
        {Reason, Last} ->
            end_by_itself(Reason, State#state{control = Last})
    end.

%% All traces tick at the same moments, so that a scheduler wakes once for all of them.
-spec schedule_tick(pos_integer()) -> reference().
schedule_tick(Interval) ->
    Next = Interval * (floor(erlang:monotonic_time(millisecond) / Interval) + 1),
    erlang:send_after(Next, self(), tick, [{abs, true}]).

%% Often enough to catch a slow call soon after its limit.
-spec schedule_patrol(ferrotrace_plan:t()) -> term().
schedule_patrol(#{triggers := Triggers}) ->
    case [max(5, min(?TICK_MS, round(Ms / 4))) || #{on := {slow, _, Ms}} <- Triggers] of
        [] -> ok;
        Intervals -> erlang:send_after(lists:min(Intervals), self(), check_slow_calls)
    end.

%% Keeps the node's name and the files' wall clock up to date.
-spec follow_the_node(state()) -> state().
follow_the_node(#state{recording = #{recorder := Recorder} = Recording, time_offset = Known} = State) ->
    ferrotrace_recorder:set_node(Recorder),
    case erlang:time_offset(nanosecond) of
        Known ->
            State;
        Warped ->
            ferrotrace_recording:set_clock(Recording),
            State#state{time_offset = Warped}
    end.

-spec watch_log(state()) -> state().
watch_log(#state{recording = Recording, log_budget = LogBudget} = State) ->
    report(State#state{log_budget = ferrotrace_log_budget:tick(Recording, LogBudget)}).

-spec report(state()) -> state().
report(#state{control = Control, log_budget = LogBudget, recording = #{report := Earlier} = Recording} = State) ->
    Report = case Control of none -> Earlier; _ -> ferrotrace_control:report(Control) end,
    publish(Recording#{report := ferrotrace_log_budget:report(Report, LogBudget)}, State).

-spec publish(ferrotrace_recording:t(), state()) -> state().
publish(Same, #state{recording = Same} = State) ->
    State;
publish(Recording, State) ->
    tell({recording, Recording}, State),
    State#state{recording = Recording}.

-spec tell(news(), state()) -> ok.
tell(News, #state{registry = Registry}) ->
    Registry ! {?MODULE, self(), News},
    ok.

%%% Ending

%% Any other reason means that the registry has died, or that this process has crashed.
-spec terminate(term(), state()) -> ok.
terminate({shutdown, refused}, _) -> ok;
terminate({shutdown, {How, Reason}}, State) -> finish(Reason, How, stop_helper(State));
terminate(_, State) -> finish(crashed, awaited, stop_helper(State)).

-spec stop_helper(state()) -> state().
stop_helper(#state{helper = undefined} = State) ->
    State;
stop_helper(#state{helper = Helper} = State) ->
    exit(Helper, kill),
    State#state{helper = undefined}.

%% A trace that ends while it is still loading code leaves its files all the same, with no event.
-spec finish(atom(), awaited | by_itself, state()) -> ok.
finish(Reason, How, #state{recording = #{recorder := none}} = State) ->
    case open_recorder(State) of
        {ok, Opened} -> finish(Reason, How, Opened);
        {error, _} = Error -> tell({done, Error}, State)
    end;
finish(Reason, How, #state{recording = #{recorder := Recorder}, control = Control} = State) ->
    ferrotrace_recorder:hold(Recorder, true),
    ferrotrace_recorder:set_node(Recorder),
    case Control of
        none ->
            ok;
        _ ->
            ferrotrace_control:close(Control),
            tell({vm, closed}, State)
    end,
    #state{recording = Recording, stats = Stats, readers = Readers, actions = Actions} =
        start_readers(publish_progress(none, report(State))),
    Parts = #{recording => Recording, stats => Stats, readers => Readers, actions => Actions},
    tell({ended, ferrotrace_ending:finish(Reason, How, Parts)}, State).

%% The state holds every pattern, and the spec may hold secrets.
-spec format_status(gen_server:format_status()) -> gen_server:format_status().
format_status(#{state := #state{trace = Trace}} = Status) ->
    Status#{state := Trace}.
