%% What a trace wants of the VM, what it holds back, and `reconcile/1`, which brings the VM in line.
%%
%% Starting, an update, a reloaded module, a restarted process and a mute each change one of the first
%% two, and then reconcile. This is part of the state of the trace's process, and runs there.
-module(ferrotrace_control).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/5, update/4, work/1, tick/1, tick_ms/1, handle/2, close/1]).
-export([target/1, vm/1, report/1, pending/1]).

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
    restraint :: ferrotrace_restraint:t(),
    settings :: ferrotrace_settings:t(),
    intake :: ferrotrace_intake:t(),
    is_in_line = false :: boolean(),
    %% The recorder is held during the start, so it does no harm then if a wildcard sets too much.
    leeway :: ferrotrace_patterns:leeway(),
    recorder :: ferrotrace_recorder:t(),
    account :: ferrotrace_account:t(),
    report = #{} :: #{atom() => term()},
    %% The records to write once the VM is in line, the newest first.
    notes = [] :: [{reloaded | updated, map()}],
    %% Monotonic milliseconds.
    scanned_at :: integer(),
    eager_until :: integer() | undefined
}).

-opaque t() :: #control{}.

-spec new(
    ferrotrace_plan:t(), ferrotrace_target:t(), ferrotrace_vm:t(), ferrotrace_patterns:leeway(),
    ferrotrace_recording:t()
) -> t().
new(Plan, Prepared, Vm, Leeway, #{recorder := Recorder, account := Account}) ->
    reconcile(#control{
        plan = Plan,
        target = ferrotrace_target:adopt(Prepared, undefined),
        restraint = ferrotrace_restraint:new(Plan, Recorder, Account),
        settings = ferrotrace_settings:new(Vm),
        intake = ferrotrace_intake:new(Plan, Recorder),
        leeway = Leeway,
        recorder = Recorder,
        account = Account,
        scanned_at = erlang:monotonic_time(millisecond)
    }).

%% `Note` is the data of the `updated` record.
-spec update(ferrotrace_plan:t(), ferrotrace_target:t(), Note :: map(), t()) -> t().
update(Plan, Prepared, Note, #control{target = Current, restraint = Restraint, notes = Notes} = Control) ->
    reconcile(Control#control{
        plan = Plan,
        target = ferrotrace_target:adopt(Prepared, Current),
        restraint = ferrotrace_restraint:update(Plan, Restraint),
        notes = [{updated, Note} | Notes]
    }).

%% Says what the VM is to have. `work/1` then makes the changes.
-spec reconcile(t()) -> t().
reconcile(#control{target = Target, restraint = Restraint, settings = Settings, leeway = Leeway} = Control) ->
    Wanted = ferrotrace_target:wanted(Target, ferrotrace_restraint:mutes(Restraint)),
    with_report(Control#control{settings = ferrotrace_settings:want(Wanted, Leeway, Settings), is_in_line = false}).

%% Makes changes in the VM for a short time. With `more`, call it again soon.
-spec work(t()) -> {more | done, t()}.
work(#control{is_in_line = true} = Control) ->
    {done, Control};
work(#control{settings = Settings, recorder = Recorder, notes = Notes, restraint = Restraint} = Control) ->
    case ferrotrace_settings:work(?SLICE_MS, Settings) of
        {more, Next} ->
            {more, Control#control{settings = Next}};
        {done, Next} ->
            Write = fun({Kind, Data}) -> ferrotrace_recorder:note(Recorder, Kind, undefined, Data) end,
            lists:foreach(Write, lists:reverse(Notes)),
            InLine = Control#control{settings = Next, is_in_line = true, leeway = none, notes = []},
            {_, Admitting} = admit_requests(InLine#control{restraint = ferrotrace_restraint:settled(Restraint)}),
            {done, with_report(Admitting)}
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
report(#control{report = Report}) ->
    Report.

-spec with_report(t()) -> t().
with_report(#control{target = Target, restraint = Restraint} = Control) ->
    Report = maps:merge(ferrotrace_target:matched(Target), ferrotrace_restraint:report(Target, Restraint)),
    Control#control{report = Report}.

%% How much is still to be changed.
-spec pending(t()) -> #{modules := non_neg_integer(), processes := non_neg_integer()}.
pending(#control{settings = Settings}) ->
    ferrotrace_settings:pending(Settings).

%% When the next tick is due.
-spec tick_ms(t()) -> pos_integer().
tick_ms(#control{restraint = Restraint}) ->
    ferrotrace_restraint:tick_ms(Restraint).

%% Anything but `ok` is a reason to end.
-spec tick(t()) -> {ok | budget | cleared | max_events, t()}.
tick(Control) ->
    case admit_requests(Control) of
        {ok, Admitting} -> watch_over(Admitting);
        {enough, Last} -> {max_events, Last}
    end.

-spec admit_requests(t()) -> {ok | enough, t()}.
admit_requests(#control{intake = Intake, restraint = Restraint} = Control) ->
    IsMuted = lists:member(seq_trace, ferrotrace_restraint:mutes(Restraint)),
    {Outcome, Next} = ferrotrace_intake:tick(vm(Control), IsMuted, Intake),
    {Outcome, Control#control{intake = Next}}.

-spec watch_over(t()) -> {ok | budget | cleared, t()}.
watch_over(#control{account = Account} = Control) ->
    case ferrotrace_account:timed(Account, fun() -> scan_if_due(follow_names(Control)) end) of
        {_, {ok, #control{target = Target, restraint = Restraint, is_in_line = IsInLine} = Scanned}} ->
            restrain(ferrotrace_restraint:tick(Target, vm(Scanned), not IsInLine, Restraint), Scanned);
        {_, cleared} ->
            {cleared, Control}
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
handle({ferrotrace_recorder, {frames, MFA}}, #control{restraint = Restraint} = Control) ->
    {ok, Guarded} = restrain(ferrotrace_restraint:guard(MFA, Restraint), Control),
    Guarded;
handle(_, Control) ->
    Control.

-spec follow_names(t()) -> t().
follow_names(#control{target = Target} = Control) ->
    case ferrotrace_target:follow_names(Target, vm(Control)) of
        Target -> Control;
        Followed -> reconcile(Control#control{target = Followed})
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
pick_up({ok, Changed, Target}, #control{settings = Settings, restraint = Restraint, notes = Notes} = Control) ->
    Traced = ferrotrace_target:patterns(Target, ferrotrace_restraint:mutes(Restraint)),
    Late = [
        {reloaded, #{module => Module, since => Since}}
     || {Module, Since} <- Changed, is_map_key(Module, Traced), not ferrotrace_settings:is_traced_on_load(Settings)
    ],
    Forgotten = ferrotrace_settings:forget([Module || {Module, _} <- Changed], Settings),
    {ok, reconcile(Control#control{target = Target, settings = Forgotten, notes = Late ++ Notes})}.

%% A trace with a ring waits for better times, however much it has to hold back. So do statistics, whose rates
%% are of the time in which they counted.
-spec restrain({ferrotrace_restraint:change(), ferrotrace_restraint:t()}, t()) -> {ok | budget, t()}.
restrain({#{has_changed := HasChanged, hot := Hot, is_hopeless := IsHopeless}, Restraint}, Control) ->
    Restrained =
        case HasChanged of
            true -> reconcile(Control#control{restraint = Restraint});
            false -> Control#control{restraint = Restraint}
        end,
    Hurried = Restrained#control{settings = ferrotrace_settings:hurry(Hot, Restrained#control.settings)},
    #{options := #{detail := Detail} = Options} = Control#control.plan,
    case IsHopeless andalso not is_map_key(ring, Options) andalso Detail =/= stats of
        true -> {budget, Hurried};
        false -> {ok, Hurried}
    end.
