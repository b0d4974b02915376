%% The CPU time that a trace may still spend. Any of the trace's processes can ask it, and charge to it.
%%
%% An account earns its rate all the time, and can save up one second of that for a burst. Its credit is
%% given in those seconds: 1.0 is full, and below zero is debt. Traces with the default budget also spend
%% from one account of the node's.
-module(ferrotrace_account).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([create_shared/0, new/0, set_budget/3, charge/2, timed/2, cpus/0]).
-export([rate/1, credit/1, lowest_credit/1, shared/1, add_use/2, use/1]).

-export_type([t/0]).

-define(SECOND, 1000000000).
-define(SHARED_PERCENT, 10).
%% Debt beyond this is forgiven, so that one bad moment cannot silence a trace for long.
-define(MAX_DEBT, (5 * ?SECOND)).

%% The slots of an account. Keeping the time at which the credit is zero, and not the credit, means
%% that nobody has to top it up.
-define(EMPTY_AT, 1).
%% Nanoseconds of CPU in a second. Zero is no limit.
-define(RATE, 2).
-define(USE, 3).
-define(IS_SHARING, 4).

-opaque t() :: atomics:atomics_ref().

%% Call this when the application starts.
-spec create_shared() -> ok.
create_shared() ->
    case persistent_term:get(?MODULE, none) of
        none -> persistent_term:put(?MODULE, new());
        _ -> ok
    end.

%% It is full, and has no limit yet.
-spec new() -> t().
new() ->
    Account = atomics:new(4, []),
    atomics:put(Account, ?EMPTY_AT, erlang:monotonic_time(nanosecond) - ?SECOND),
    Account.

%% The number of CPUs can change, so call this again now and then.
-spec set_budget(t(), Percent :: number() | infinity, IsSharing :: boolean()) -> ok.
set_budget(Account, infinity, _) ->
    atomics:put(Account, ?RATE, 0),
    atomics:put(Account, ?IS_SHARING, 0);
set_budget(Account, Percent, IsSharing) ->
    OnePercent = cpus() * ?SECOND div 100,
    atomics:put(persistent_term:get(?MODULE), ?RATE, ?SHARED_PERCENT * OnePercent),
    atomics:put(Account, ?RATE, ceil(Percent * OnePercent)),
    atomics:put(Account, ?IS_SHARING, case IsSharing of true -> 1; false -> 0 end).

%% How many CPUs the node may use. The VM says `unknown` for a limit that there is not.
-spec cpus() -> pos_integer().
cpus() ->
    Limits = lists:map(fun erlang:system_info/1, [schedulers_online, logical_processors_available, cpu_quota]),
    lists:min(lists:filter(fun is_integer/1, Limits)).

%% The CPU seconds that it earns in a second. Zero is no limit.
-spec rate(t()) -> float().
rate(Account) ->
    atomics:get(Account, ?RATE) / ?SECOND.

%% The node's account, if this one spends from that too.
-spec shared(t()) -> [t()].
shared(Account) ->
    case atomics:get(Account, ?IS_SHARING) of
        1 -> [persistent_term:get(?MODULE)];
        0 -> []
    end.

%% Adds to a running total in nanoseconds, from which traces can tell how much they use together.
-spec add_use(t(), number()) -> ok.
add_use(Account, Nanoseconds) ->
    atomics:add(Account, ?USE, round(Nanoseconds)).

-spec use(t()) -> non_neg_integer().
use(Account) ->
    atomics:get(Account, ?USE).

-spec credit(t()) -> float().
credit(Account) ->
    min(1.0, (erlang:monotonic_time(nanosecond) - atomics:get(Account, ?EMPTY_AT)) / ?SECOND).

%% The credit of this account or of the node's, whichever is less.
-spec lowest_credit(t()) -> float().
lowest_credit(Account) ->
    lists:min(lists:map(fun credit/1, [Account | shared(Account)])).

-spec charge(t(), Nanoseconds :: number()) -> ok.
charge(Account, Nanoseconds) ->
    lists:foreach(fun(Each) -> charge_one(Each, Nanoseconds, rate(Each)) end, [Account | shared(Account)]).

-spec charge_one(t(), number(), float()) -> ok.
charge_one(_, _, Rate) when Rate == 0 ->
    ok;
charge_one(Account, Nanoseconds, Rate) ->
    {Now, Old} = {erlang:monotonic_time(nanosecond), atomics:get(Account, ?EMPTY_AT)},
    New = min(Now + ?MAX_DEBT, max(Old, Now - ?SECOND) + round(Nanoseconds / Rate)),
    case atomics:compare_exchange(Account, ?EMPTY_AT, Old, New) of
        ok -> ok;
        _ -> charge_one(Account, Nanoseconds, Rate)
    end.

%% Runs the fun, and charges the time that passes meanwhile. The VM keeps no CPU time for a process.
-spec timed(t(), fun(() -> Result)) -> {Nanoseconds :: non_neg_integer(), Result}.
timed(Account, Fun) ->
    Began = erlang:monotonic_time(nanosecond),
    Result = Fun(),
    Took = erlang:monotonic_time(nanosecond) - Began,
    charge(Account, Took),
    {Took, Result}.
