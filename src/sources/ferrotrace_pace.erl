%% Says when a source may take its next dear sample, so that it stays within its part of `sample_budget`.
-module(ferrotrace_pace).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/3, is_due/1, rest/2, hurried/2]).

-export_type([t/0]).

%% While something seems wrong, the sources may take this many percent of one core together.
-define(HURRIED_PERCENT, 5).

-record(pace, {
    %% So many times as long as a sample has taken passes before the next: as a rule, and in a hurry.
    factors :: {number(), number()},
    is_hurried = false :: boolean(),
    %% The microseconds that the last two samples took, and the monotonic one at which the last ended.
    took = [] :: [integer()],
    ended = 0 :: integer()
}).

-opaque t() :: #pace{}.

%% `Part` is that of the budget which this source gets. `Factor` holds where there is no budget.
-spec new(ferrotrace_options:t(), Part :: float(), Factor :: non_neg_integer()) -> t().
new(#{sample_budget := Percent}, Part, Factor) when is_number(Percent) ->
    Of = fun(Allowed) -> max(Factor, 100 / (Allowed * Part)) end,
    #pace{factors = {Of(Percent), Of(max(Percent, ?HURRIED_PERCENT))}};
new(#{}, _, Factor) ->
    #pace{factors = {Factor, Factor}}.

%% The first sample takes long for the code that it loads, and any may have waited for a core. So the shorter of the
%% last two counts.
-spec is_due(t()) -> boolean().
is_due(#pace{factors = {Usual, Hurried}, is_hurried = IsHurried, took = [Last, Before], ended = Ended}) ->
    Factor = if IsHurried -> Hurried; true -> Usual end,
    erlang:monotonic_time(microsecond) >= Ended + Factor * min(Last, Before);
is_due(#pace{}) ->
    true.

%% A sample has just ended, and has taken so many microseconds.
-spec rest(integer(), t()) -> t().
rest(Took, #pace{took = Earlier} = Pace) ->
    Pace#pace{took = [Took | lists:sublist(Earlier, 1)], ended = erlang:monotonic_time(microsecond)}.

-spec hurried(boolean(), t()) -> t().
hurried(IsHurried, Pace) ->
    Pace#pace{is_hurried = IsHurried}.
