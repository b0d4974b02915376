%% CPU time by process where stacks cannot be sampled. Its `cpu` records have no stack, and say why.
%%
%% The VM keeps no time for a process. So the time that the schedulers worked is divided by reductions,
%% which is rough for BIFs and NIFs. What processes did that were not seen twice is given to none.
-module(ferrotrace_estimate).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/1, sample/3]).

-export_type([t/0]).

-define(INTERVAL_MS, 500).
%% This many processes get a record each time.
-define(RECORDED, 50).

-record(estimate, {
    why :: ferrotrace_sampler:refusal(),
    census :: ferrotrace_census:t(),
    schedulers :: ferrotrace_schedulers:t(),
    leaders = [] :: [pid()],
    %% At the last sample: the monotonic time and the VM's CPU time in nanoseconds, and its reductions.
    totals :: {integer(), non_neg_integer(), non_neg_integer()}
}).

-opaque t() :: #estimate{}.

-spec new(ferrotrace_sampler:refusal()) -> t().
new(Why) ->
    {_, _, Census} = ferrotrace_census:look([], ferrotrace_census:new(?INTERVAL_MS)),
    #estimate{why = Why, census = Census, schedulers = ferrotrace_schedulers:start(), totals = totals()}.

-spec totals() -> {integer(), non_neg_integer(), non_neg_integer()}.
totals() ->
    {erlang:monotonic_time(nanosecond), ferrotrace_tracer:os_cpu_time(), element(1, erlang:statistics(reductions))}.

-spec sample(ferrotrace_source:occasion(), ferrotrace_recorder:t(), t()) -> t().
sample(first, _, Estimate) ->
    Estimate;
sample(Occasion, Recorder, #estimate{totals = {Then, _, _}} = Estimate) ->
    case Occasion =:= periodic andalso erlang:monotonic_time(nanosecond) - Then < ?INTERVAL_MS * 1000000 of
        true -> Estimate;
        false -> estimate(Recorder, Estimate)
    end.

-spec estimate(ferrotrace_recorder:t(), t()) -> t().
estimate(Recorder, #estimate{why = Why, totals = {Then, EarlierCpu, EarlierReductions}} = Estimate) ->
    {Rows, _, Census} = ferrotrace_census:look(Estimate#estimate.leaders, Estimate#estimate.census),
    {Use, Schedulers} = ferrotrace_schedulers:take(Estimate#estimate.schedulers),
    {Now, Cpu, Reductions} = Totals = totals(),
    {Elapsed, Used} = {Now - Then, Cpu - EarlierCpu},
    Worked = min(Used, round(Elapsed * busy_schedulers(Use))),
    Done = [{Rate * Elapsed div 1000000000, Pid} || #{pid := Pid, reduction_rate := Rate} <- Rows, Rate > 0],
    Leaders = lists:sublist(lists:reverse(lists:sort(Done)), ?RECORDED),
    All = lists:max([1, Reductions - EarlierReductions, lists:sum([Count || {Count, _} <- Leaders])]),
    Shares = [{Pid, erlang, Worked * Count div All} || {Count, Pid} <- Leaders],
    Unseen = Worked - lists:sum([Ns || {_, _, Ns} <- Shares]),
    Write = fun({Pid, State, Ns}) ->
        Data = #{pid => Pid, stack => [], state => State, ns => Ns, estimate => Why},
        ferrotrace_recorder:sample(Recorder, cpu, Pid, Data)
    end,
    Others = [{undefined, erlang, Unseen}, {undefined, scheduler, Used - Worked}],
    lists:foreach(Write, [Share || {_, _, Ns} = Share <- Shares ++ Others, Ns > 0]),
    Pids = [Pid || {_, Pid} <- Leaders],
    Estimate#estimate{census = Census, schedulers = Schedulers, leaders = Pids, totals = Totals}.

%% How many schedulers were at work, on average. Dirty I/O schedulers mostly wait when they are active.
-spec busy_schedulers(ferrotrace_schedulers:use()) -> number().
busy_schedulers(Use) ->
    Kinds = [{normal, schedulers_online}, {dirty_cpu, dirty_cpu_schedulers_online}],
    Busy = fun({Kind, Count}) ->
        {Active, Total} = maps:get(Kind, Use, {0, 0}),
        erlang:system_info(Count) * Active / max(1, Total)
    end,
    lists:sum(lists:map(Busy, Kinds)).
