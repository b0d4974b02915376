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
    throttle :: ferrotrace_throttle:t(),
    settings :: ferrotrace_settings:t(),
    quota :: ferrotrace_quota:t(),
    is_in_line = false :: boolean(),
    %% The recorder is held during the start, so it does no harm then if a wildcard sets too much.
    tolerance :: ferrotrace_patterns:tolerance(),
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
    ferrotrace_plan:t(), ferrotrace_target:t(), ferrotrace_vm:t(), ferrotrace_patterns:tolerance(),
    ferrotrace_recording:t()
) -> t().
new(Plan, Prepared, Vm, Tolerance, #{recorder := Recorder, account := Account}) ->
    reconcile(#control{
        plan = Plan,
        target = ferrotrace_target:adopt(Prepared, undefined),
        throttle = ferrotrace_throttle:new(Plan, Recorder, Account),
        settings = ferrotrace_settings:new(Vm),
        quota = ferrotrace_quota:new(Plan, Recorder),
        tolerance = Tolerance,
        recorder = Recorder,
        account = Account,
        scanned_at = erlang:monotonic_time(millisecond)
    }).

%% `Note` is the data of the `updated` record.
-spec update(ferrotrace_plan:t(), ferrotrace_target:t(), Note :: map(), t()) -> t().
update(Plan, Prepared, Note, #control{target = Current, throttle = Throttle, notes = Notes} = Control) ->
    reconcile(Control#control{
        plan = Plan,
        target = ferrotrace_target:adopt(Prepared, Current),
        throttle = ferrotrace_throttle:update(Plan, Throttle),
        notes = [{updated, Note} | Notes]
    }).

%% Says what the VM is to have. `work/1` then makes the changes.
-spec reconcile(t()) -> t().
reconcile(#control{target = Target, throttle = Throttle, settings = Settings, tolerance = Tolerance} = Control) ->
    Wanted = ferrotrace_target:wanted(Target, ferrotrace_throttle:mutes(Throttle)),
    with_report(Control#control{settings = ferrotrace_settings:want(Wanted, Tolerance, Settings), is_in_line = false}).

%% Makes changes in the VM for a short time. With `more`, call it again soon.
-spec work(t()) -> {more | done, t()}.
work(#control{is_in_line = true} = Control) ->
    {done, Control};
work(#control{settings = Settings, recorder = Recorder, notes = Notes, throttle = Throttle} = Control) ->
    case ferrotrace_settings:work(?SLICE_MS, Settings) of
        {more, Next} ->
            {more, Control#control{settings = Next}};
        {done, Next} ->
            Write = fun({Kind, Data}) -> ferrotrace_recorder:note(Recorder, Kind, undefined, Data) end,
            lists:foreach(Write, lists:reverse(Notes)),
            InLine = Control#control{settings = Next, is_in_line = true, tolerance = none, notes = []},
            {_, Admitting} = admit_requests(InLine#control{throttle = ferrotrace_throttle:settled(Throttle)}),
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
with_report(#control{target = Target, throttle = Throttle} = Control) ->
    Report = maps:merge(ferrotrace_target:matched(Target), ferrotrace_throttle:report(Target, Throttle)),
    Control#control{report = Report}.

%% How much is still to be changed.
-spec pending(t()) -> #{modules := non_neg_integer(), processes := non_neg_integer()}.
pending(#control{settings = Settings}) ->
    ferrotrace_settings:pending(Settings).

%% When the next tick is due.
-spec tick_ms(t()) -> pos_integer().
tick_ms(#control{throttle = Throttle}) ->
    ferrotrace_throttle:tick_ms(Throttle).

%% Anything but `ok` is a reason to end.
-spec tick(t()) -> {ok | budget | cleared | max_events, t()}.
tick(Control) ->
    case admit_requests(Control) of
        {ok, Admitting} -> watch_over(Admitting);
        {enough, Last} -> {max_events, Last}
    end.

-spec admit_requests(t()) -> {ok | enough, t()}.
admit_requests(#control{quota = Quota, throttle = Throttle} = Control) ->
    IsMuted = lists:member(seq_trace, ferrotrace_throttle:mutes(Throttle)),
    {Outcome, Next} = ferrotrace_quota:tick(vm(Control), IsMuted, Quota),
    {Outcome, Control#control{quota = Next}}.

-spec watch_over(t()) -> {ok | budget | cleared, t()}.
watch_over(#control{account = Account} = Control) ->
    case ferrotrace_account:timed(Account, fun() -> scan_if_due(follow_names(Control)) end) of
        {_, {ok, #control{target = Target, throttle = Throttle, is_in_line = IsInLine} = Scanned}} ->
            restrain(ferrotrace_throttle:tick(Target, vm(Scanned), not IsInLine, Throttle), Scanned);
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
handle({ferrotrace_recorder, {frames, MFA}}, #control{throttle = Throttle} = Control) ->
    {ok, Guarded} = restrain(ferrotrace_throttle:guard(MFA, Throttle), Control),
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
pick_up({ok, Changed, Target}, #control{settings = Settings, throttle = Throttle, notes = Notes} = Control) ->
    Traced = ferrotrace_target:patterns(Target, ferrotrace_throttle:mutes(Throttle)),
    Late = [
        {reloaded, #{module => Module, since => Since}}
     || {Module, Since} <- Changed, is_map_key(Module, Traced), not ferrotrace_settings:is_traced_on_load(Settings)
    ],
    Forgotten = ferrotrace_settings:forget([Module || {Module, _} <- Changed], Settings),
    {ok, reconcile(Control#control{target = Target, settings = Forgotten, notes = Late ++ Notes})}.

%% A trace with a ring waits for better times, however much it has to hold back. So do statistics, whose rates
%% are of the time in which they counted.
-spec restrain({ferrotrace_throttle:change(), ferrotrace_throttle:t()}, t()) -> {ok | budget, t()}.
restrain({#{has_changed := HasChanged, hot := Hot, is_hopeless := IsHopeless}, Throttle}, Control) ->
    Restrained =
        case HasChanged of
            true -> reconcile(Control#control{throttle = Throttle});
            false -> Control#control{throttle = Throttle}
        end,
    Hurried = Restrained#control{settings = ferrotrace_settings:hurry(Hot, Restrained#control.settings)},
    #{options := #{detail := Detail} = Options} = Control#control.plan,
    case IsHopeless andalso not is_map_key(ring, Options) andalso Detail =/= stats of
        true -> {budget, Hurried};
        false -> {ok, Hurried}
    end.
