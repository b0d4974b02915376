%% Charges what a trace's events cost to its account, and says when that is too much.
%%
%% A trace is over its budget when the account is in debt and the events go on costing more than it earns.
%% Live readers spend from the same account, but wait before it is in debt, and so never cause a mute.
-module(ferrotrace_budget).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/2, tick/2, tick_ms/1, expect_change/1]).

-export_type([t/0, overrun/0]).

-define(SECOND, 1000000000).
-define(TICK_MS, 100).
%% While the cost is over the budget, and for a while after a change that may raise it.
-define(QUICK_TICK_MS, 10).
-define(PROBATION, (?SECOND div 30)).
%% By how much of a second's earnings a trace in debt may overrun. So a short burst mutes nothing.
-define(TOLERANCE, 0.2).
%% What a traced event costs beside its timed span grows with that span, as in caches that have gone
%% cold. The `ramp` benchmark checks this factor against the OS's clock.
-define(TIMED_FACTOR, 1.25).
%% A quick tick has only some dozens of samples. So heat is kept, and halves in this time.
-define(HEAT_HALF_LIFE, (?SECOND div 30)).
%% While the node's account stays overdrawn, a trace's rate halves in this time, down to a 64th.
-define(HALVING, (?SECOND div 10)).
-define(MAX_HALVINGS, 6).

-record(budget, {
    account :: ferrotrace_account:t(),
    %% Times and costs are nanoseconds.
    callback_cost :: float(),
    ticked_at :: integer(),
    quick_until :: integer(),
    %% By how much the events have cost more than was allowed, since they last cost less.
    overrun = 0 :: number(),
    heat = #{} :: #{ferrotrace_target:mute() => Cost :: float()},
    %% Of the node's account: its use at the last tick, and for how long it has been overdrawn.
    shared_use = 0 :: non_neg_integer(),
    overdrawn_for = 0 :: non_neg_integer()
}).

-opaque t() :: #budget{}.
%% All are parts of the present cost.
-type overrun() :: #{
    %% What has to go.
    excess := float(),
    %% Callbacks that gave no event: for calls that a pattern refused, and for flagged processes being
    %% scheduled in.
    refused := float(),
    scheduling := float(),
    %% The hottest first.
    heat := [{ferrotrace_target:mute(), float()}]
}.

-spec new(ferrotrace_account:t(), ferrotrace_recorder:t()) -> t().
new(Account, Recorder) ->
    _ = ferrotrace_recorder:take_reading(Recorder),
    Now = erlang:monotonic_time(nanosecond),
    Cost = ferrotrace_calibration:callback_cost(),
    expect_change(#budget{account = Account, callback_cost = Cost, ticked_at = Now, quick_until = Now}).

%% Says that more is about to be traced, so that the next ticks come quickly.
-spec expect_change(t()) -> t().
expect_change(Budget) ->
    Budget#budget{quick_until = erlang:monotonic_time(nanosecond) + ?PROBATION}.

%% When the next tick is due.
-spec tick_ms(t()) -> pos_integer().
tick_ms(#budget{ticked_at = Last, quick_until = Until, overrun = Overrun}) when Last < Until; Overrun > 0 ->
    ?QUICK_TICK_MS;
tick_ms(#budget{}) ->
    ?TICK_MS.

-spec tick(ferrotrace_recorder:reading(), t()) -> {within | overrun(), t()}.
tick(#{own_threads := OwnThreads} = Reading, #budget{account = Account, ticked_at = Last} = Budget) ->
    Now = erlang:monotonic_time(nanosecond),
    Elapsed = max(1, Now - Last),
    InCallbacks = cost(Reading, Budget),
    Cost = InCallbacks + OwnThreads,
    ferrotrace_account:charge(Account, Cost),
    Ticked = add_heat(Reading, Elapsed, follow_shared(Cost, Elapsed, Budget#budget{ticked_at = Now})),
    {Rate, IsInDebt} = allowance(Ticked),
    Overrun = min(Rate * ?SECOND, max(0, Budget#budget.overrun + Cost - Rate * Elapsed)),
    if
        %% No mute saves what the idle drain takes.
        InCallbacks =< OwnThreads / 10 -> {within, Ticked#budget{overrun = 0}};
        not IsInDebt; Overrun < ?TOLERANCE * Rate * ?SECOND; Cost =< Rate * Elapsed ->
            {within, Ticked#budget{overrun = Overrun}};
        true ->
            Parts = parts(Reading, Ticked),
            {Parts#{excess => excess(Cost / Elapsed, Rate)}, expect_change(Ticked#budget{overrun = 0})}
    end.

%% The VM calls back once more for each event, to hand it over.
-spec cost(#{callbacks := number(), events := number(), timed := number(), _ => _}, t()) -> float().
cost(#{callbacks := Callbacks, events := Events, timed := Timed}, #budget{callback_cost = Callback}) ->
    Callback * (Callbacks + Events) + ?TIMED_FACTOR * Timed.

%% What a trace costs beyond its own budget is that budget's business, and makes no other give way.
-spec follow_shared(Cost :: number(), Elapsed :: pos_integer(), t()) -> t().
follow_shared(Cost, Elapsed, #budget{account = Account, shared_use = Before, overdrawn_for = Time} = Budget) ->
    case ferrotrace_account:shared(Account) of
        [Shared] ->
            ferrotrace_account:add_use(Shared, min(Cost, ferrotrace_account:rate(Account) * Elapsed)),
            Use = ferrotrace_account:use(Shared),
            IsOverspending = Use - Before > ferrotrace_account:rate(Shared) * Elapsed,
            Overdrawn =
                case IsOverspending andalso ferrotrace_account:credit(Shared) < 0 of
                    true -> min(?MAX_HALVINGS * ?HALVING, Time + Elapsed);
                    false -> max(0, Time - Elapsed)
                end,
            Budget#budget{shared_use = Use, overdrawn_for = Overdrawn};
        [] ->
            Budget#budget{overdrawn_for = 0}
    end.

%% The rate that the trace may spend at, and whether it has no savings for more. As the rate falls
%% step by step while the node's account is overdrawn, the dearest traces give way first.
-spec allowance(t()) -> {Rate :: float(), IsInDebt :: boolean()}.
allowance(#budget{account = Account, overdrawn_for = 0}) ->
    {ferrotrace_account:rate(Account), ferrotrace_account:credit(Account) < 0};
allowance(#budget{account = Account, overdrawn_for = Time}) ->
    {ferrotrace_account:rate(Account) / math:pow(2, Time / ?HALVING), true}.

%% What is left will run more often once the rest is out of its way, so this aims below the rate.
-spec excess(Used :: float(), Rate :: float()) -> float().
excess(Used, Rate) ->
    Load = min(0.75, Used / ferrotrace_account:cpus()),
    1 - 0.7 * (1 - Load) * Rate / Used.

%% A `return_to` is in no class, and its cost is spread over the rest.
-spec add_heat(ferrotrace_recorder:reading(), Elapsed :: pos_integer(), t()) -> t().
add_heat(#{heat := Samples}, Elapsed, #budget{heat = Old} = Budget) ->
    Fading = math:pow(0.5, min(100, Elapsed / ?HEAT_HALF_LIFE)),
    Fade = fun
        (_, Cost) when Cost * Fading < 1000 -> false;
        (_, Cost) -> {true, Cost * Fading}
    end,
    Costs = [
        {What, cost(#{callbacks => 2 * Count, events => Count, timed => Timed}, Budget)}
     || {Counted, Count, Timed} <- Samples, What <- mutable(Counted)
    ],
    Add = fun({What, Cost}, Heat) -> Heat#{What => Cost + maps:get(What, Heat, 0)} end,
    Budget#budget{heat = lists:foldl(Add, maps:filtermap(Fade, Old), Costs)}.

-spec parts(ferrotrace_recorder:reading(), t()) -> #{atom() => term()}.
parts(Reading, #budget{heat = Costs} = Budget) ->
    #{callbacks := Callbacks, refused_calls := RefusedCalls, events := Events} = Reading,
    %% A call takes two callbacks, and so does an event with the scheduling in of its process.
    Part = fun(Count) -> Budget#budget.callback_cost * Count / cost(Reading, Budget) end,
    Silent = Part(max(0, Callbacks - 2 * Events)),
    Refused = min(Silent, Part(2 * RefusedCalls)),
    Total = lists:sum(maps:values(Costs)),
    Heat = [{What, (1 - Silent) * Cost / Total} || {What, Cost} <- maps:to_list(Costs)],
    #{refused => Refused, scheduling => Silent - Refused, heat => lists:reverse(lists:keysort(2, Heat))}.

%% What would have to be muted to stop the events of a function or a tag.
-spec mutable(mfa() | atom()) -> [ferrotrace_target:mute()].
mutable({_, _, _} = MFA) ->
    [MFA];
mutable(seq_trace) ->
    [seq_trace];
mutable(Tag) ->
    case ferrotrace_class:of_tag(Tag) of
        {ok, Class} -> [Class];
        _ -> []
    end.
