%% What a trace wants of the VM, what it holds back, and `reconcile/2`, which brings the VM in line.
%%
%% Starting, an update, a reloaded module, a restarted process and a mute each change one of the first
%% two, and then reconcile. This is part of the state of the trace's process, and runs there.
-module(ferrotrace_control).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/4, update/4, work/1, tick/1, handle/2, close/1]).
-export([target/1, vm/1, report/1]).

-export_type([t/0]).

%% How long the trace's process makes changes before it looks at its messages.
-define(SLICE_MS, 10).
%% How often to look for new and reloaded code, and for settings that another tool has cleared.
-define(SCAN_MS, 300).
%% After a named process dies, its successor is looked for every millisecond, for this long.
-define(EAGER_MS, 200).

-record(control, {
    plan :: ferrotrace_plan:t(),
    target :: ferrotrace_target:t(),
    mutes = [] :: [ferrotrace_target:mute()],
    ever_muted = [] :: [ferrotrace_target:mute()],
    settings :: ferrotrace_settings:t(),
    recorder :: ferrotrace_recorder:t(),
    budget :: ferrotrace_budget:t() | none,
    %% The records to write once the VM is in line, the newest first.
    notes = [] :: [{reloaded | updated, map()}],
    %% Monotonic milliseconds.
    scanned_at :: integer(),
    eager_until :: integer() | undefined
}).

-opaque t() :: #control{}.

-spec new(ferrotrace_plan:t(), ferrotrace_target:t(), ferrotrace_vm:t(), ferrotrace_recorder:t()) -> t().
new(Plan, Prepared, Vm, Recorder) ->
    %% The recorder is held, so it does no harm if a wildcard sets too much for a moment.
    reconcile(any, #control{
        plan = Plan,
        target = ferrotrace_target:adopt(Prepared, undefined),
        settings = ferrotrace_settings:new(Vm),
        recorder = Recorder,
        budget = ferrotrace_budget:new(Plan, Recorder),
        scanned_at = erlang:monotonic_time(millisecond)
    }).

%% `Note` is the data of the `updated` record. The budget starts afresh.
-spec update(ferrotrace_plan:t(), ferrotrace_target:t(), Note :: map(), t()) -> t().
update(Plan, Prepared, Note, #control{target = Current, mutes = Mutes, recorder = Recorder} = Control) ->
    reconcile(none, Control#control{
        plan = Plan,
        target = ferrotrace_target:adopt(Prepared, Current),
        mutes = [Mute || {results, _} = Mute <- Mutes],
        budget = ferrotrace_budget:new(Plan, Recorder),
        notes = [{updated, Note} | Control#control.notes]
    }).

%% Says what the VM is to have. `work/1` then makes the changes.
-spec reconcile(ferrotrace_patterns:leeway(), t()) -> t().
reconcile(Leeway, #control{target = Target, mutes = Mutes, settings = Settings} = Control) ->
    Control#control{settings = ferrotrace_settings:want(ferrotrace_target:wanted(Target, Mutes), Leeway, Settings)}.

%% Makes changes in the VM for a short time. With `more`, call it again soon.
-spec work(t()) -> {more | done, t()}.
work(#control{settings = Settings, recorder = Recorder, notes = Notes} = Control) ->
    case ferrotrace_settings:work(?SLICE_MS, Settings) of
        {more, Next} ->
            {more, Control#control{settings = Next}};
        {done, Next} ->
            Write = fun({Kind, Data}) -> ferrotrace_recorder:note(Recorder, Kind, undefined, Data) end,
            lists:foreach(Write, lists:reverse(Notes)),
            {done, Control#control{settings = Next, notes = []}}
    end.

-spec close(t()) -> ok.
close(Control) ->
    ferrotrace_vm:close(vm(Control)).

-spec target(t()) -> ferrotrace_target:t().
target(#control{target = Target}) ->
    Target.

-spec vm(t()) -> ferrotrace_vm:t().
vm(#control{settings = Settings}) ->
    ferrotrace_settings:vm(Settings).

%% This module's part of the summary.
-spec report(t()) -> #{atom() => term()}.
report(#control{target = Target, ever_muted = Mutes}) ->
    (ferrotrace_target:matched(Target))#{muted => functions(Mutes), muted_events => classes(Mutes)}.

-spec functions([ferrotrace_target:mute()]) -> [{module(), atom(), arity() | '_'}].
functions(Mutes) ->
    lists:uniq([case Mute of {results, MFA} -> MFA; _ -> Mute end || Mute <- Mutes, is_tuple(Mute)]).

-spec classes([ferrotrace_target:mute()]) -> [atom()].
classes(Mutes) ->
    lists:filter(fun is_atom/1, Mutes).

%% Call this ten times a second. Anything but `ok` is a reason to end.
-spec tick(t()) -> {ok | budget | cleared, t()}.
tick(Control) ->
    case scan_if_due(follow_names(Control)) of
        {ok, Scanned} -> keep_budget(Scanned);
        cleared -> {cleared, Control}
    end.

%% Takes a message that the trace's process has no other use for.
-spec handle(term(), t()) -> t().
handle({ferrotrace_procs, _Monitor, process, _, _}, #control{eager_until = Until} = Control) ->
    Eager = Control#control{eager_until = erlang:monotonic_time(millisecond) + ?EAGER_MS},
    case Until of
        undefined -> handle({?MODULE, look_for_successors}, Eager);
        _ -> Eager
    end;
handle({?MODULE, look_for_successors} = Again, #control{eager_until = Until} = Control) ->
    #control{target = Target} = Followed = follow_names(Control),
    case ferrotrace_target:is_missing_a_name(Target) andalso erlang:monotonic_time(millisecond) < Until of
        true ->
            erlang:send_after(1, self(), Again),
            Followed;
        false ->
            Followed#control{eager_until = undefined}
    end;
handle({ferrotrace_recorder, {frames, MFA}}, #control{mutes = Mutes} = Control) ->
    case lists:member({results, MFA}, Mutes) of
        true -> Control;
        false -> mute(return_frames, [{results, MFA}], Control)
    end;
handle(_, Control) ->
    Control.

-spec follow_names(t()) -> t().
follow_names(#control{target = Target} = Control) ->
    case ferrotrace_target:follow_names(Target, vm(Control)) of
        Target -> Control;
        Followed -> reconcile(none, Control#control{target = Followed})
    end.

-spec scan_if_due(t()) -> {ok, t()} | cleared.
scan_if_due(#control{target = Target, settings = Settings, scanned_at = Last} = Control) ->
    Now = erlang:monotonic_time(millisecond),
    case Now - Last >= ?SCAN_MS of
        true -> pick_up(ferrotrace_target:scan(Target, Settings), Control#control{scanned_at = Now});
        false -> {ok, Control}
    end.

-spec pick_up({ok, [{module(), integer()}], ferrotrace_target:t()} | cleared, t()) -> {ok, t()} | cleared.
pick_up(cleared, _) ->
    cleared;
pick_up({ok, [], Target}, Control) ->
    {ok, Control#control{target = Target}};
pick_up({ok, Changed, Target}, #control{settings = Settings, mutes = Mutes, notes = Notes} = Control) ->
    #{patterns := Traced} = ferrotrace_target:wanted(Target, Mutes),
    Late = [
        {reloaded, #{module => Module, since => Since}}
     || {Module, Since} <- Changed, is_map_key(Module, Traced), not ferrotrace_settings:is_traced_on_load(Settings)
    ],
    Forgotten = ferrotrace_settings:forget([Module || {Module, _} <- Changed], Settings),
    {ok, reconcile(none, Control#control{target = Target, settings = Forgotten, notes = Late ++ Notes})}.

-spec keep_budget(t()) -> {ok | budget, t()}.
keep_budget(#control{budget = none} = Control) ->
    {ok, Control};
keep_budget(#control{budget = Budget, recorder = Recorder, target = Target, mutes = Mutes, plan = Plan} = Control) ->
    case ferrotrace_budget:tick(Recorder, Budget) of
        {ok, Next} ->
            {ok, Control#control{budget = Next}};
        hopeless ->
            {budget, Control};
        {over, Excess, Heat, Next} ->
            #{patterns := Patterns} = ferrotrace_target:wanted(Target, Mutes),
            IsWatched = fun(MFA) -> ferrotrace_code:is_watched(MFA, ferrotrace_target:code(Target)) end,
            Classes = ferrotrace_plan:seen_classes(Plan) -- Mutes,
            Chosen = ferrotrace_budget:choose(Excess, Heat, Patterns, IsWatched, Classes),
            Muted = mute(budget, Chosen, Control#control{budget = ferrotrace_budget:restart(Recorder, Next)}),
            case {ferrotrace_target:wanted(Target, Muted#control.mutes), Classes -- Chosen} of
                {#{patterns := None}, []} when map_size(None) =:= 0 -> {budget, Muted};
                _ -> {ok, Muted}
            end
    end.

-spec mute(budget | return_frames, [ferrotrace_target:mute()], t()) -> t().
mute(_, [], Control) ->
    Control;
mute(Cause, New, #control{recorder = Recorder, mutes = Mutes, ever_muted = Ever, plan = Plan} = Control) ->
    Data = #{cause => Cause, functions => functions(New), events => classes(New)},
    Write = fun(Some) -> ferrotrace_recorder:note(Recorder, muted, undefined, Data#{functions := Some}) end,
    lists:foreach(Write, batches(functions(New))),
    case Plan of
        #{options := #{print := _}} -> ok;
        #{} -> ferrotrace_own:warn("~ts.", [ferrotrace_lines:log_text(muted, Data)])
    end,
    reconcile(none, Control#control{mutes = Mutes ++ New, ever_muted = lists:uniq(Ever ++ New)}).

%% So many as fit in a record, whatever `max_term_bytes` is.
-spec batches([Item]) -> [[Item]].
batches(Items) when length(Items) =< 50 ->
    [Items];
batches(Items) ->
    {Batch, Rest} = lists:split(50, Items),
    [Batch | batches(Rest)].
