%% Hits the triggers on `{mailbox, Length}` or `{memory, Bytes}` when a measured value crosses upward.
%%
%% At first everything counts as below, so a value that is too high from the start hits once.
-module(ferrotrace_thresholds).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/3, check/3, above/1]).

-export_type([t/0]).

%% While this many processes are above a threshold, no other hits it.
-define(MAX_ABOVE, 1000).

%% A process, or `undefined` for the node.
-type subject() :: pid() | undefined.
-type threshold() :: {Trigger :: pos_integer(), Limit :: pos_integer(), Above :: #{subject() => []}}.
-opaque t() :: {ferrotrace_recorder:t(), [threshold()]}.

-spec new(mailbox | memory, ferrotrace_recorder:t(), ferrotrace_plan:t()) -> t().
new(Measure, Recorder, #{triggers := Triggers}) ->
    Numbered = lists:enumerate(Triggers),
    {Recorder, [{Number, Limit, #{}} || {Number, #{on := {Name, Limit}}} <- Numbered, Name =:= Measure]}.

%% Those that are above a threshold. They have to be among the next values, unless they are gone.
-spec above(t()) -> [subject()].
above({_, Thresholds}) ->
    lists:usort([Subject || {_, _, Above} <- Thresholds, Subject <- maps:keys(Above)]).

%% Those in `Unknown` could not be measured, and stay as they were.
-spec check([{subject(), integer()}], Unknown :: [subject()], t()) -> t().
check(Values, Unknown, {Recorder, Thresholds}) ->
    Check = fun({Number, Limit, Before}) ->
        Now = maps:from_list([Pair || {_, Value} = Pair <- Values, Value >= Limit]),
        Still = maps:with(maps:keys(Now) ++ Unknown, Before),
        Crossed = lists:sublist(maps:to_list(maps:without(maps:keys(Still), Now)), ?MAX_ABOVE - map_size(Still)),
        Hit = fun({Subject, Value}) -> ferrotrace_recorder:hit(Recorder, Number, Subject, Value) end,
        {Number, Limit, maps:merge(Still, maps:from_keys(proplists:get_keys(lists:filter(Hit, Crossed)), []))}
    end,
    {Recorder, lists:map(Check, Thresholds)}.
