%% Decides what a trace holds back: it mutes for the budget and for return frames, lifts mutes again, and
%% records both. `ferrotrace_control` then brings the VM in line.
-module(ferrotrace_throttle).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/3, update/2, tick/4, tick_ms/1, guard/2, settled/1, mutes/1, report/2]).

-export_type([t/0, change/0]).

-define(TICK_MS, 100).
%% A mute is lifted when the account has this much credit. After so long with no change it is lifted
%% anyway, as the rest of the trace may be using all that it earns.
-define(CREDIT_TO_LIFT, 0.25).
-define(STANDSTILL_MS, 6000).
-define(HEAD_START_MS, 1000).
%% A change of a pattern waits several times for every running process to yield, and big terms make that
%% slow. So in a flood, which is when this much of the cost has to go, terms are short until it is made.
-define(FLOOD, 0.9).
-define(SHORT_TERM_BYTES, 16).
%% For more changes than these, calls are paused altogether.
-define(FEW_CHANGES, 3).

-type mute() :: ferrotrace_target:mute().

-record(throttle, {
    plan :: ferrotrace_plan:t(),
    recorder :: ferrotrace_recorder:t(),
    account :: ferrotrace_account:t(),
    budget :: ferrotrace_budget:t() | none,
    mutes = ferrotrace_mutes:new() :: ferrotrace_mutes:t(),
    %% Mutes that are lifted, but whose patterns or flags are not back yet.
    returning = [] :: [mute()],
    %% Whether the flags for calls are off until the changes that are under way are made.
    is_pausing = false :: boolean(),
    %% Whether the VM has had all that is wanted ever since the last tick.
    vm = changing :: changing | settled
}).

-opaque t() :: #throttle{}.
%% `hot` has the modules whose changes are most urgent. It is hopeless when all that was traced is muted.
-type change() :: #{has_changed := boolean(), hot := [module()], is_hopeless := boolean()}.

-spec new(ferrotrace_plan:t(), ferrotrace_recorder:t(), ferrotrace_account:t()) -> t().
new(Plan, Recorder, Account) ->
    with_budget(#throttle{plan = Plan, recorder = Recorder, account = Account, budget = none}).

%% The budget starts afresh. Return frames that have piled up are still there, so their mutes stay.
-spec update(ferrotrace_plan:t(), t()) -> t().
update(Plan, #throttle{mutes = Mutes, returning = Returning} = Throttle) ->
    {Kept, Ended} = lists:partition(fun is_for_frames/1, ferrotrace_mutes:active(Mutes)),
    Left = ferrotrace_mutes:keep_only(Kept, Mutes),
    with_budget(Throttle#throttle{plan = Plan, mutes = Left, returning = Returning ++ Ended, vm = changing}).

-spec with_budget(t()) -> t().
with_budget(#throttle{plan = #{options := #{budget := Percent}}, account = Account} = Throttle) ->
    case Percent of
        infinity -> Throttle#throttle{budget = none};
        _ -> Throttle#throttle{budget = ferrotrace_budget:new(Account, Throttle#throttle.recorder)}
    end.

-spec is_for_frames(mute()) -> boolean().
is_for_frames({results, _}) -> true;
is_for_frames(_) -> false.

-spec mutes(t()) -> [mute()].
mutes(#throttle{mutes = Mutes, is_pausing = true}) ->
    lists:uniq([call | ferrotrace_mutes:active(Mutes)]);
mutes(#throttle{mutes = Mutes}) ->
    ferrotrace_mutes:active(Mutes).

%% This module's part of the summary.
-spec report(ferrotrace_target:t(), t()) -> #{atom() => term()}.
report(Target, #throttle{mutes = Mutes, returning = Returning} = Throttle) ->
    Missing = mutes(Throttle) ++ Returning,
    #{functions := Functions, events := Classes} = ferrotrace_mutes:as_data(ferrotrace_mutes:ever(Mutes)),
    #{functions := FunctionsNow, events := ClassesNow} = ferrotrace_mutes:as_data(Missing),
    #{
        muted => Functions,
        muted_events => Classes,
        muted_now => FunctionsNow ++ ClassesNow,
        deaf_triggers => ferrotrace_target:deaf_triggers(Missing, Target)
    }.

-spec tick_ms(t()) -> pos_integer().
tick_ms(#throttle{budget = none}) -> ?TICK_MS;
tick_ms(#throttle{budget = Budget}) -> ferrotrace_budget:tick_ms(Budget).

%% `IsWorking` says whether changes to the VM are still being made.
-spec tick(ferrotrace_target:t(), ferrotrace_vm:t(), IsWorking :: boolean(), t()) -> {change(), t()}.
tick(Target, Vm, IsWorking, #throttle{recorder = Recorder} = Throttle) ->
    AreFramesFew = ferrotrace_recorder:guard_frames(Recorder),
    {Verdict, Measured} = measure(Throttle),
    Ticked =
        case IsWorking of
            true -> expect_change(Measured#throttle{vm = changing});
            false -> Measured#throttle{vm = settled}
        end,
    IsSettled = not IsWorking andalso Throttle#throttle.vm =:= settled,
    case Verdict of
        _ when Ticked#throttle.is_pausing, IsWorking -> {change(false, []), Ticked};
        _ when Ticked#throttle.is_pausing -> bring_back([call], Ticked#throttle{is_pausing = false});
        within when IsWorking -> {change(false, []), Ticked};
        within -> lift(may_return(Target, Vm, AreFramesFew, Ticked), Ticked);
        Overrun -> cut_down(Overrun, Target, IsSettled, Ticked)
    end.

-spec change(boolean(), [module()]) -> change().
change(HasChanged, Hot) ->
    #{has_changed => HasChanged, hot => Hot, is_hopeless => false}.

-spec measure(t()) -> {within | ferrotrace_budget:overrun(), t()}.
measure(#throttle{budget = none} = Throttle) ->
    {within, Throttle};
measure(#throttle{budget = Budget, recorder = Recorder} = Throttle) ->
    {Verdict, Next} = ferrotrace_budget:tick(ferrotrace_recorder:take_reading(Recorder), Budget),
    {Verdict, Throttle#throttle{budget = Next}}.

-spec expect_change(t()) -> t().
expect_change(#throttle{budget = none} = Throttle) -> Throttle;
expect_change(#throttle{budget = Budget} = Throttle) ->
    Throttle#throttle{budget = ferrotrace_budget:expect_change(Budget)}.

%%% Muting

-spec cut_down(ferrotrace_budget:overrun(), ferrotrace_target:t(), IsSettled :: boolean(), t()) -> {change(), t()}.
cut_down(#{heat := Heat, excess := Excess} = Overrun, Target, IsSettled, Throttle) ->
    Chosen = ferrotrace_choice:choose(Overrun, candidates(Target, IsSettled, Throttle)),
    Muted = mute(budget, Chosen, Throttle),
    Stemmed =
        case Chosen =/= [] andalso Excess >= ?FLOOD of
            true -> stem_flood(length(Chosen), Target, Muted);
            false -> Muted
        end,
    Hot = lists:uniq(ferrotrace_choice:hottest_modules(Heat) ++ [Module || {Module, _, _} <- Chosen]),
    IsNothingLeft =
        case {candidates(Target, IsSettled, Muted), lists:member(call, mutes(Muted))} of
            {#{classes := [_ | _] = Classes}, _} when Classes =/= [call] -> false;
            {#{patterns := Patterns}, AreCallsMuted} -> map_size(Patterns) =:= 0 orelse AreCallsMuted
        end,
    {(change(Chosen =/= [], Hot))#{is_hopeless := IsNothingLeft}, Stemmed}.

%% Makes the flood cheaper for as long as its mutes take. Where calls come through flags, and no trigger
%% needs them, one change stops them all.
-spec stem_flood(Changes :: pos_integer(), ferrotrace_target:t(), t()) -> t().
stem_flood(Changes, Target, #throttle{mutes = Mutes, returning = Returning} = Throttle) ->
    limit_terms(?SHORT_TERM_BYTES, Throttle),
    CanPause =
        lists:member(call, ferrotrace_target:classes(Target) -- mutes(Throttle)) andalso
            not ferrotrace_target:is_needed(call, Target) andalso not ferrotrace_crowd:is_crowded(),
    case CanPause andalso Changes > ?FEW_CHANGES of
        true ->
            ferrotrace_mutes:record(muted, budget, [call], Throttle#throttle.recorder),
            Remembered = ferrotrace_mutes:remember(call, Mutes),
            Throttle#throttle{is_pausing = true, mutes = Remembered, returning = Returning -- [call]};
        false ->
            Throttle
    end.

-spec candidates(ferrotrace_target:t(), boolean(), t()) -> ferrotrace_choice:candidates().
candidates(Target, IsSettled, Throttle) ->
    Mutes = mutes(Throttle),
    #{
        patterns => ferrotrace_target:patterns(Target, Mutes),
        classes => ferrotrace_target:classes(Target) -- Mutes,
        is_needed => fun(Mute) -> ferrotrace_target:is_needed(Mute, Target) end,
        is_settled => IsSettled
    }.

%% The recorder has seen this function's return frames pile up.
-spec guard(mfa(), t()) -> {change(), t()}.
guard({Module, _, _} = MFA, Throttle) ->
    case lists:member({results, MFA}, mutes(Throttle)) of
        true ->
            {change(false, []), Throttle};
        false ->
            Muted = mute(return_frames, [{results, MFA}], Throttle),
            limit_terms(?SHORT_TERM_BYTES, Muted),
            {change(true, [Module]), Muted}
    end.

-spec limit_terms(non_neg_integer() | infinity, t()) -> ok.
limit_terms(Bytes, #throttle{recorder = Recorder, plan = #{options := #{max_term_bytes := Most}}}) ->
    ferrotrace_recorder:limit_terms(Recorder, min(Bytes, Most)).

%% The record comes before the patterns go, so that nothing is missing before it.
-spec mute(budget | return_frames, [mute()], t()) -> t().
mute(_, [], Throttle) ->
    Throttle;
mute(Cause, New, #throttle{mutes = Mutes, returning = Returning, plan = Plan} = Throttle) ->
    ferrotrace_mutes:record(muted, Cause, New, Throttle#throttle.recorder),
    %% A printer says it already. The log hears of each only once, however often it comes back.
    case {Plan, New -- ferrotrace_mutes:ever(Mutes)} of
        {#{options := #{print := _}}, _} -> ok;
        {_, []} -> ok;
        {_, First} -> ferrotrace_mutes:log(Cause, First)
    end,
    Added = ferrotrace_mutes:add(New, erlang:monotonic_time(millisecond), Mutes),
    Throttle#throttle{mutes = Added, returning = Returning -- New, vm = changing}.

%%% Lifting

%% What triggers need comes back first, and by itself. It was muted last, so it may go a little early.
-spec may_return(ferrotrace_target:t(), ferrotrace_vm:t(), AreFramesFew :: boolean(), t()) -> [mute()].
may_return(Target, Vm, AreFramesFew, #throttle{mutes = Mutes, account = Account}) ->
    Now = erlang:monotonic_time(millisecond),
    CanAfford =
        ferrotrace_account:lowest_credit(Account) >= ?CREDIT_TO_LIFT orelse
            ferrotrace_mutes:unchanged_for(Now, Mutes) >= ?STANDSTILL_MS,
    Possible = [
        {Mute, Overdue}
     || CanAfford,
        {Mute, Overdue} <- ferrotrace_mutes:overdue(Now, Mutes),
        Overdue >= -?HEAD_START_MS,
        AreFramesFew orelse not is_for_frames(Mute),
        ferrotrace_target:can_return(Mute, Target, Vm)
    ],
    Due = [Mute || {Mute, Overdue} <- Possible, Overdue >= 0],
    First =
        case {Due, [Mute || {Mute, _} <- Possible, ferrotrace_target:is_needed(Mute, Target)]} of
            {[_ | _], [_ | _] = Needed} -> Needed;
            _ -> Due
        end,
    %% Without the flags for calls, there is no telling whether a function is still hot.
    case lists:member(call, ferrotrace_mutes:active(Mutes)) of
        true -> lists:filter(fun is_atom/1, lists:uniq(First ++ Due));
        false -> First
    end.

-spec lift([mute()], t()) -> {change(), t()}.
lift([], Throttle) ->
    {change(false, []), Throttle};
lift(Due, #throttle{mutes = Mutes} = Throttle) ->
    {Lifted, Left} = ferrotrace_mutes:lift(Due, erlang:monotonic_time(millisecond), Mutes),
    bring_back(Lifted, Throttle#throttle{mutes = Left}).

-spec bring_back([mute()], t()) -> {change(), t()}.
bring_back(Lifted, #throttle{returning = Returning, recorder = Recorder} = Throttle) ->
    %% Without their flags, processes have returned from calls unseen.
    case lists:member(call, Lifted) of
        true -> ferrotrace_recorder:forget_frames(Recorder);
        false -> ok
    end,
    {change(true, []), expect_change(Throttle#throttle{returning = Returning ++ Lifted, vm = changing})}.

%% Call this when the VM has all that is wanted. Only then is nothing missing any more.
-spec settled(t()) -> t().
settled(#throttle{returning = Returning, recorder = Recorder} = Throttle) ->
    limit_terms(infinity, Throttle),
    {ForFrames, ForBudget} = lists:partition(fun is_for_frames/1, Returning),
    ferrotrace_mutes:record(unmuted, budget, ForBudget, Recorder),
    ferrotrace_mutes:record(unmuted, return_frames, ForFrames, Recorder),
    Throttle#throttle{returning = []}.
