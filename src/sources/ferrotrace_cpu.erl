%% The source of the `cpu` records of `sample_cpu`.
%%
%% The native sampler writes them itself. Where it cannot run, `ferrotrace_estimate` stands in.
-module(ferrotrace_cpu).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(ferrotrace_source).

-export([interval/1, init/1, sample/2]).

-define(TICK_MS, 100).
-define(FLUSH_MS, 200).
-define(DEFAULT_HERTZ, 99).

-type t() :: {ferrotrace_recorder:t(), sampling | ferrotrace_estimate:t()}.

-spec interval(ferrotrace_options:t()) -> pos_integer() | off.
interval(#{sample_cpu := _}) -> ?TICK_MS;
interval(#{}) -> off.

-spec init(ferrotrace_source:context()) -> t().
init(#{recorder := Recorder, plan := #{options := #{sample_cpu := Rate}}}) ->
    Hertz = case Rate of true -> ?DEFAULT_HERTZ; _ -> Rate end,
    {Recorder, method(ferrotrace_sampler:start(Recorder, Hertz), Recorder)}.

-spec sample(ferrotrace_source:occasion(), t()) -> t().
sample(Occasion, {Recorder, Method}) ->
    Next =
        case Method of
            sampling -> method(ferrotrace_sampler:tick(), Recorder);
            _ -> ferrotrace_estimate:sample(Occasion, Recorder, Method)
        end,
    _ = case Occasion of snapshot -> ferrotrace_recorder:flush(Recorder, ?FLUSH_MS); _ -> true end,
    {Recorder, Next}.

%% The sampler also stops when the recorder has ended, which needs no estimate.
-spec method(ok | {error, ferrotrace_sampler:refusal()}, ferrotrace_recorder:t()) -> sampling | ferrotrace_estimate:t().
method(ok, _) ->
    sampling;
method({error, Why}, Recorder) ->
    case ferrotrace_recorder:stats(Recorder) of
        #{reason := running} ->
            ferrotrace_own:warn("cannot sample stacks here (~s), and estimates CPU time by process.", [Why]),
            ferrotrace_estimate:new(Why);
        #{} ->
            sampling
    end.
