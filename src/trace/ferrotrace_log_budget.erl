%% Charges the recording of log events to a trace's account, and mutes the class `log` in a storm of them.
%%
%% It is apart from `ferrotrace_throttle`, as a trace can record logs and set nothing in the VM. The registry
%% takes the filter out of `logger` while no trace wants its events. Triggers on logs are never muted.
-module(ferrotrace_log_budget).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/0, tick/2, report/2]).

-export_type([t/0]).

%% Logger's call of the filter, and the drain's work on the event, take about as long again as its copying.
-define(COST_FACTOR, 2.5).
%% Logs are to blame for a debt if they spend more than this part of what the account earns.
-define(BLAME, 0.5).

-record(log_budget, {
    mutes = ferrotrace_mutes:new() :: ferrotrace_mutes:t(),
    %% In monotonic milliseconds.
    ticked_at :: integer()
}).

-opaque t() :: #log_budget{}.

-spec new() -> t().
new() ->
    #log_budget{ticked_at = erlang:monotonic_time(millisecond)}.

-spec tick(ferrotrace_recording:t(), t()) -> t().
tick(#{recorder := Recorder, account := Account}, #log_budget{mutes = Mutes, ticked_at = Last}) ->
    {Now, Cost} = {erlang:monotonic_time(millisecond), ?COST_FACTOR * ferrotrace_recorder:take_log_time(Recorder)},
    ferrotrace_account:charge(Account, Cost),
    Earned = ferrotrace_account:rate(Account) * (Now - Last) * 1000000,
    IsOver = Earned > 0 andalso Cost > ?BLAME * Earned andalso ferrotrace_account:credit(Account) < 0,
    Next =
        case {ferrotrace_mutes:active(Mutes), ferrotrace_mutes:overdue(Now, Mutes)} of
            {[], _} when IsOver ->
                ferrotrace_mutes:record(muted, budget, [log], Recorder),
                ferrotrace_mutes:add([log], Now, Mutes);
            {[log], [{log, Overdue}]} when Overdue >= 0 ->
                ferrotrace_mutes:record(unmuted, budget, [log], Recorder),
                element(2, ferrotrace_mutes:lift([log], Now, Mutes));
            _ ->
                Mutes
        end,
    #log_budget{mutes = Next, ticked_at = Now}.

%% Brings this module's part of the summary up to date.
-spec report(#{atom() => term()}, t()) -> #{atom() => term()}.
report(#{muted_events := Ever, muted_now := Now} = Report, #log_budget{mutes = Mutes}) ->
    Report#{
        muted_events := (Ever -- [log]) ++ ferrotrace_mutes:ever(Mutes),
        muted_now := (Now -- [log]) ++ ferrotrace_mutes:active(Mutes)
    }.
