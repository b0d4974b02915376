%% CPU time by process where stacks cannot be sampled. Its `cpu` records have no stack, and say why.
%%
%% The VM keeps no time for a process. So the time that the schedulers worked is divided by reductions,
%% which is rough for BIFs and NIFs. What processes did that were not seen is given to none.
%%
%% The VM's total of reductions is not asked for, as that resets a figure which the node's metrics read.
-module(ferrotrace_estimate).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-include("ferrotrace_census.hrl").

-export([new/1, sample/3]).

-export_type([t/0]).

-define(INTERVAL_MS, 500).
%% This many processes get a record each time.
-define(RECORDED, 50).
%% The reductions after which a process has to make way.
-define(TIME_SLICE, 4000).

%% The monotonic time and the VM's CPU time in nanoseconds, its context switches, the newest process, and the
%% reductions of Ferrotrace's own.
-type totals() :: {integer(), non_neg_integer(), non_neg_integer(), pid(), non_neg_integer()}.

-record(estimate, {
    why :: ferrotrace_sampler:refusal(),
    census :: ferrotrace_census:t(),
    schedulers :: ferrotrace_schedulers:t(),
    leaders = [] :: [pid()],
    %% The reductions that a process is taken to do in its life, if that is short.
    life = ?TIME_SLICE :: non_neg_integer(),
    %% At the last sample.
    totals :: totals()
}).

-opaque t() :: #estimate{}.

-spec new(ferrotrace_sampler:refusal()) -> t().
new(Why) ->
    {_, Census} = ferrotrace_census:look([], ferrotrace_census:new(?INTERVAL_MS, reductions)),
    #estimate{why = Why, census = Census, schedulers = ferrotrace_schedulers:start(), totals = totals()}.

-spec totals() -> totals().
totals() ->
    {Switches, _} = erlang:statistics(context_switches),
    Newest = ferrotrace_own:spawn(fun() -> ok end, []),
    Own = lists:sum([Count || Pid <- ferrotrace_tracer:hidden(), {_, Count} <- [process_info(Pid, reductions)]]),
    {erlang:monotonic_time(nanosecond), ferrotrace_tracer:os_cpu_time(), Switches, Newest, Own}.

-spec sample(ferrotrace_source:occasion(), ferrotrace_recorder:t(), t()) -> t().
sample(first, _, Estimate) ->
    Estimate;
sample(Occasion, Recorder, #estimate{totals = {Then, _, _, _, _}} = Estimate) ->
    case Occasion =:= periodic andalso erlang:monotonic_time(nanosecond) - Then < ?INTERVAL_MS * 1000000 of
        true -> Estimate;
        false -> estimate(Recorder, Estimate)
    end.

-spec estimate(ferrotrace_recorder:t(), t()) -> t().
estimate(Recorder, #estimate{why = Why, totals = {Then, EarlierCpu, EarlierSwitches, EarlierNewest, Own}} = Estimate) ->
    {#{processes := Processes}, Census} = ferrotrace_census:look(Estimate#estimate.leaders, Estimate#estimate.census),
    {Use, Schedulers} = ferrotrace_schedulers:take(Estimate#estimate.schedulers),
    {Now, Cpu, Switches, Newest, OwnNow} = Totals = totals(),
    {Elapsed, Used} = {Now - Then, Cpu - EarlierCpu},
    Worked = min(Used, round(Elapsed * busy_schedulers(Use))),
    Done = [
        {Rate * Elapsed div 1000000000, Pid, Weight}
     || #process{pid = Pid, reduction_rate = Rate, weight = Weight} <- Processes, Rate > 0
    ],
    Leaders = ferrotrace_census:greatest(1, ?RECORDED, Done),
    Life = life(EarlierNewest, Processes, Estimate#estimate.life),
    Seen = max(0, OwnNow - Own) + lists:sum([Count || {Count, _, _} <- Done]),
    Untracked = lists:sum([Count * max(0, Weight - 1) || {Count, _, Weight} <- Done -- Leaders]),
    Missed = Life * max(0, number(Newest) - number(EarlierNewest)) + Untracked,
    All = lists:max([1, Seen, min(Seen + Missed, ?TIME_SLICE * (Switches - EarlierSwitches))]),
    Shares = [{Pid, erlang, Worked * Count div All} || {Count, Pid, _} <- Leaders],
    Unseen = Worked - lists:sum([Ns || {_, _, Ns} <- Shares]),
    Write = fun({Pid, State, Ns}) ->
        Data = #{pid => Pid, stack => [], state => State, ns => Ns, estimate => Why},
        ferrotrace_recorder:sample(Recorder, cpu, Pid, Data)
    end,
    Others = [{undefined, erlang, Unseen}, {undefined, scheduler, Used - Worked}],
    lists:foreach(Write, [Share || {_, _, Ns} = Share <- Shares ++ Others, Ns > 0]),
    Pids = [Pid || {_, Pid, _} <- Leaders],
    Estimate#estimate{census = Census, schedulers = Schedulers, leaders = Pids, life = Life, totals = Totals}.

%% Those that were born since `Newest` are halfway through their lives, on average.
-spec life(Newest :: pid(), [#process{}], Earlier :: non_neg_integer()) -> non_neg_integer().
life(Newest, Processes, Earlier) ->
    case [Count || #process{pid = Pid, reductions = Count} <- Processes, Pid > Newest] of
        [] -> Earlier;
        Counts -> 2 * lists:sum(Counts) div length(Counts)
    end.

%% It rises by one for each new process.
-spec number(pid()) -> non_neg_integer().
number(Pid) ->
    [_, Number, Serial] = string:lexemes(pid_to_list(Pid), "<.>"),
    (list_to_integer(Serial) bsl 15) + list_to_integer(Number).

%% How many schedulers were at work, on average. Dirty I/O schedulers mostly wait when they are active.
-spec busy_schedulers(ferrotrace_schedulers:use()) -> number().
busy_schedulers(Use) ->
    Kinds = [{normal, schedulers_online}, {dirty_cpu, dirty_cpu_schedulers_online}],
    Busy = fun({Kind, Count}) ->
        {Active, Total} = maps:get(Kind, Use, {0, 0}),
        erlang:system_info(Count) * Active / max(1, Total)
    end,
    lists:sum(lists:map(Busy, Kinds)).
