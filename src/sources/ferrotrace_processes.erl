%% The source of three records of `sample_processes`, which come from one look at the processes: `processes` has
%% the leaders and the load, `kinds` the totals by kind, and `waits` where they are.
-module(ferrotrace_processes).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(ferrotrace_source).

-include("ferrotrace_census.hrl").

-export([interval/1, init/1, sample/2]).

%% A record has this many leaders by each measure.
-define(LEADERS, [{#process.mailbox, 6}, {#process.memory, 8}, {#process.growth, 4}, {#process.reduction_rate, 8}]).
-define(FRAMES, 8).
%% How much is recorded of the waits: in each of many samples, and in a single one.
-define(WAITS, #{idle => 8, busy => 24, followed => 24}).
-define(ALL_WAITS, #{idle => 1000, busy => 1000, followed => 200, ms => 0}).
%% Timing them may take this part of the interval.
-define(TIMING_PART, 5).
%% A single sample is taken this soon after the start, which does not wait for it.
-define(ONCE_MS, 10).
%% How often a reading of the run queues is put off for a millisecond, while our own processes are in them.
-define(DELAYS, 10).
%% In a time shorter than this part of the interval, the schedulers are busy mostly with the sample itself.
-define(SHORT_PART, 2).
%% What names a leader is asked anew in one of so many samples.
-define(RENAME_EVERY, 10).
%% Something seems wrong if so many processes wait for one, or if a mailbox is so long.
-define(CROWD, 10).
-define(LONG_MAILBOX, 100).

-record(processes, {
    recorder :: ferrotrace_recorder:t(),
    census :: ferrotrace_census:t(),
    schedulers :: ferrotrace_schedulers:t(),
    thresholds :: ferrotrace_thresholds:t(),
    interval :: pos_integer() | once,
    pace :: ferrotrace_pace:t(),
    %% The monotonic millisecond since which the schedulers' use is being counted.
    since :: integer(),
    %% The last sample's leaders, which the next one measures in any case.
    leaders = #{} :: #{pid() => ferrotrace_names:identity()},
    %% Those that others waited for, which it measures too.
    awaited = [] :: [pid()],
    counts = none :: ferrotrace_groups:counts(),
    %% The monotonic millisecond of the last look that had its waits recorded.
    waits_at = none :: integer() | none,
    %% How many processes there were at the last sample.
    total = 0 :: non_neg_integer(),
    samples = 0 :: non_neg_integer()
}).

-spec interval(ferrotrace_options:t()) -> pos_integer() | off.
interval(#{sample_processes := once}) -> ?ONCE_MS;
interval(Options) -> maps:get(sample_processes, Options, off).

-spec init(ferrotrace_source:context()) -> #processes{}.
init(#{recorder := Recorder, plan := #{options := #{sample_processes := Interval} = Options} = Plan}) ->
    #processes{
        recorder = Recorder,
        census = ferrotrace_census:new(Interval, details),
        schedulers = ferrotrace_schedulers:start(),
        interval = Interval,
        pace = ferrotrace_pace:new(Options, 0.7, 0),
        since = erlang:monotonic_time(millisecond),
        thresholds = ferrotrace_thresholds:new(mailbox, Recorder, Plan)
    }.

-spec sample(ferrotrace_source:occasion(), #processes{}) -> #processes{}.
sample(snapshot, State) ->
    State;
sample(periodic, #processes{interval = once, samples = 0, recorder = Recorder} = State) ->
    Sampled = look(periodic, run_queues(?DELAYS), State),
    ferrotrace_recorder:finish(Recorder, stopped),
    Sampled;
sample(_, #processes{interval = once} = State) ->
    State;
sample(Occasion, #processes{pace = Pace} = State) ->
    case Occasion =/= periodic orelse ferrotrace_pace:is_due(Pace) orelse is_due_in_a_hurry(State) of
        true ->
            Queues = run_queues(?DELAYS),
            {Busy, Counted} = busy(Occasion, State),
            look(Occasion, maps:merge(Queues, Busy), Counted);
        false ->
            State
    end.

%% These signs of trouble cost next to nothing between two looks.
-spec is_due_in_a_hurry(#processes{}) -> boolean().
is_due_in_a_hurry(#processes{pace = Pace, total = Total}) ->
    Queued = erlang:statistics(total_run_queue_lengths_all) - length(ferrotrace_tracer:hidden()),
    IsTroubled = Queued > ?CROWD + erlang:system_info(schedulers_online) orelse
        erlang:system_info(process_count) > Total + max(?CROWD, Total div 5),
    IsTroubled andalso ferrotrace_pace:is_due(ferrotrace_pace:hurried(true, Pace)).

-spec look(ferrotrace_source:occasion(), Load :: map(), #processes{}) -> #processes{}.
look(Occasion, Load, #processes{recorder = Recorder, thresholds = Thresholds, samples = Samples} = State) ->
    Start = erlang:monotonic_time(microsecond),
    Watched = maps:keys(State#processes.leaders) ++ State#processes.awaited ++ ferrotrace_thresholds:above(Thresholds),
    {Look, Census} = ferrotrace_census:look(Watched, State#processes.census),
    #{processes := Processes, coverage := #{unanswered := Unanswered} = Coverage} = Look,
    Known = case Samples rem ?RENAME_EVERY of 0 -> #{}; _ -> State#processes.leaders end,
    {Top, Leaders} = describe(leaders(Processes), Known, Look, Recorder),
    ferrotrace_recorder:sample(Recorder, processes, undefined, maps:merge(Coverage#{top => Top}, Load)),
    Mailboxes = [{Pid, Length} || #process{pid = Pid, mailbox = Length} <- Processes, Length > 0],
    %% Grouping and the waits take about half as much again, but sleep in between.
    Rested = ferrotrace_pace:rest(3 * (erlang:monotonic_time(microsecond) - Start) div 2, State#processes.pace),
    HasBacklog = lists:any(fun({_, Length}) -> Length >= ?LONG_MAILBOX end, Mailboxes),
    record_groups(Occasion, Look, State#processes{
        pace = ferrotrace_pace:hurried(HasBacklog, Rested),
        total = map_get(total, Coverage),
        census = Census,
        thresholds = ferrotrace_thresholds:check(Mailboxes, Unanswered, Thresholds),
        leaders = Leaders,
        samples = Samples + 1
    }).

%% Nothing is timed while the trace waits for the sample.
-spec record_groups(ferrotrace_source:occasion(), ferrotrace_census:look(), #processes{}) -> #processes{}.
record_groups(_, #{is_whole := false}, State) ->
    State;
record_groups(Occasion, #{time := Now, number := Number} = Look, #processes{recorder = Recorder} = State) ->
    Groups = ferrotrace_groups:of_look(Look),
    {Kinds, Counts} = ferrotrace_groups:kinds(Groups, Look, State#processes.counts),
    Ns = case State#processes.waits_at of none -> 0; Then -> 1000000 * (Now - Then) end,
    Tracked = length(map_get(processes, Look)),
    IsSample = lists:any(fun(#group{count = Count, members = Members}) -> Count > length(Members) end, Groups),
    ferrotrace_recorder:sample(Recorder, kinds, undefined, maps:merge(
        #{look => Number, ns => Ns, kinds => Kinds, few_monitors => map_get(has_few_monitors, Look)},
        maps:from_list([{sampled, Tracked} || IsSample])
    )),
    Extent =
        case State#processes.interval of
            once -> ?ALL_WAITS;
            Ms -> maps:put(ms, if Occasion =:= periodic -> Ms div ?TIMING_PART; true -> 0 end, ?WAITS)
        end,
    Entries = ferrotrace_waits:entries(Groups, Look, Extent),
    Write = fun(Entry) -> ferrotrace_recorder:sample(Recorder, waits, undefined, Entry#{look => Number, ns => Ns}) end,
    lists:foreach(Write, Entries),
    HasQueue = [Count || #{on := _, count := Count, calling := true} <- Entries, Count >= ?CROWD] =/= [],
    State#processes{
        counts = Counts,
        waits_at = Now,
        awaited = [Pid || #{role := awaited, pid := Pid} <- Entries],
        pace = if HasQueue -> ferrotrace_pace:hurried(true, State#processes.pace); true -> State#processes.pace end
    }.

-spec busy(ferrotrace_source:occasion(), #processes{}) -> {#{busy => #{atom() => float()}}, #processes{}}.
busy(Occasion, #processes{schedulers = Schedulers, interval = Interval, since = Since} = State) ->
    Now = erlang:monotonic_time(millisecond),
    case Occasion =:= first orelse Occasion =:= last andalso Now - Since < Interval div ?SHORT_PART of
        true ->
            {#{}, State};
        false ->
            {Use, Next} = ferrotrace_schedulers:take(Schedulers),
            Busy = [{Kind, min(1.0, Active / Total)} || {Kind, {Active, Total}} <- maps:to_list(Use), Total > 0],
            {#{busy => maps:from_list(Busy)}, State#processes{schedulers = Next, since = Now}}
    end.

%% All of a trace's processes wake at the same moment, and are not the node's load.
-spec run_queues(Delays :: non_neg_integer()) -> #{run_queues := #{atom() => non_neg_integer()}}.
run_queues(Delays) ->
    receive after 1 -> ok end,
    Statuses = [Status || Pid <- ferrotrace_tracer:hidden() -- [self()], {_, Status} <- [process_info(Pid, status)]],
    [DirtyIo, DirtyCpu | Normal] = lists:reverse(erlang:statistics(run_queue_lengths_all)),
    case Delays > 0 andalso lists:any(fun(Status) -> Status =/= waiting end, Statuses) of
        true ->
            run_queues(Delays - 1);
        false ->
            Others = max(0, lists:sum(Normal) - length([Status || runnable = Status <- Statuses])),
            #{run_queues => #{normal => Others, dirty_cpu => DirtyCpu, dirty_io => DirtyIo}}
    end.

-spec leaders([#process{}]) -> [#process{}].
leaders(All) ->
    lists:uniq(lists:flatmap(fun({Measure, Count}) -> ferrotrace_census:greatest(Measure, Count, All) end, ?LEADERS)).

%% Gives the entries of `top`, and what names each.
-spec describe([#process{}], Known, ferrotrace_census:look(), ferrotrace_recorder:t()) -> {[map()], Known} when
    Known :: #{pid() => ferrotrace_names:identity()}.
describe(Leaders, Known, #{stacks := Stacks, coverage := #{unanswered := Unanswered}}, Recorder) ->
    Ask = fun(Pid) ->
        Identity = case Known of #{Pid := Same} -> Same; #{} -> ferrotrace_names:learn(Recorder, Pid) end,
        case process_info(Pid, priority) of
            {_, Priority} -> {Identity, maps:from_list([{priority, Priority} || Priority =/= normal])};
            undefined -> undefined
        end
    end,
    {Answers, _} = ferrotrace_ask:each(Ask, [Pid || #process{pid = Pid} <- Leaders] -- Unanswered),
    Entry = fun(#process{pid = Pid, place = Place} = Process) ->
        {Identity, Priority} = proplists:get_value(Pid, Answers, {#{}, #{}}),
        Frames = lists:sublist(maps:get(Place, Stacks, []), ?FRAMES),
        Stack = [{element(1, Frame), element(2, Frame), element(3, Frame)} || Frame <- Frames],
        maps:merge((row(Process))#{stack => Stack}, maps:merge(Identity, Priority))
    end,
    {lists:map(Entry, Leaders), maps:from_list([{Pid, Identity} || {Pid, {Identity, _}} <- Answers])}.

-spec row(#process{}) -> map().
row(#process{is_estimated = IsEstimated} = Process) ->
    (maps:from_list([{estimated, true} || IsEstimated]))#{
        pid => Process#process.pid,
        status => Process#process.status,
        mailbox => Process#process.mailbox,
        memory => Process#process.memory,
        growth => Process#process.growth,
        reductions => Process#process.reductions,
        reduction_rate => Process#process.reduction_rate
    }.
