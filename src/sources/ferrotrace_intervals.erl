%% Ends each interval of a trace with `detail => stats`, for which the recorder then writes a `stats` record.
-module(ferrotrace_intervals).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(ferrotrace_source).

-export([interval/1, init/1, sample/2]).

-define(FLUSH_MS, 200).

-spec interval(ferrotrace_options:t()) -> pos_integer() | off.
interval(#{detail := stats, interval := Interval}) -> Interval;
interval(#{}) -> off.

-spec init(ferrotrace_source:context()) -> ferrotrace_recorder:t().
init(#{recorder := Recorder}) ->
    process_flag(priority, high),
    Recorder.

-spec sample(ferrotrace_source:occasion(), ferrotrace_recorder:t()) -> ferrotrace_recorder:t().
sample(first, Recorder) ->
    Recorder;
sample(periodic, Recorder) ->
    ferrotrace_recorder:end_interval(Recorder),
    Recorder;
sample(_, Recorder) ->
    ferrotrace_recorder:end_interval(Recorder),
    _ = ferrotrace_recorder:flush(Recorder, ?FLUSH_MS),
    Recorder.
