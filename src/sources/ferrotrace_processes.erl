%% The source of the `processes` records of `sample_processes`: the leading processes, and the load.
-module(ferrotrace_processes).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(ferrotrace_source).

-export([interval/1, init/1, sample/2]).

%% A record has this many leaders by each measure.
-define(LEADERS, [{mailbox, 6}, {memory, 8}, {growth, 4}, {reduction_rate, 8}]).
-define(FRAMES, 8).
%% To find its frames the VM can walk all of a stack, so one of more words than this gives only its top.
-define(DEEP_STACK, 1000000).
%% How often a reading of the run queues is put off for a millisecond, while our own processes are in them.
-define(DELAYS, 10).
%% In a time shorter than this part of the interval, the schedulers are busy mostly with the sample itself.
-define(SHORT_PART, 2).
%% What names a leader is asked anew in one of so many samples.
-define(RENAME_EVERY, 10).

-record(processes, {
    recorder :: ferrotrace_recorder:t(),
    census :: ferrotrace_census:t(),
    schedulers :: ferrotrace_schedulers:t(),
    thresholds :: ferrotrace_thresholds:t(),
    interval :: pos_integer(),
    %% The monotonic millisecond since which the schedulers' use is being counted.
    since :: integer(),
    %% The last sample's leaders, which the next one measures in any case.
    leaders = #{} :: #{pid() => ferrotrace_names:identity()},
    samples = 0 :: non_neg_integer()
}).

-spec interval(ferrotrace_options:t()) -> pos_integer() | off.
interval(Options) ->
    maps:get(sample_processes, Options, off).

-spec init(ferrotrace_source:context()) -> #processes{}.
init(#{recorder := Recorder, plan := #{options := Options} = Plan}) ->
    #processes{
        recorder = Recorder,
        census = ferrotrace_census:new(interval(Options)),
        schedulers = ferrotrace_schedulers:start(),
        interval = interval(Options),
        since = erlang:monotonic_time(millisecond),
        thresholds = ferrotrace_thresholds:new(mailbox, Recorder, Plan)
    }.

-spec sample(ferrotrace_source:occasion(), #processes{}) -> #processes{}.
sample(snapshot, State) ->
    State;
sample(Occasion, State) ->
    Queues = run_queues(?DELAYS),
    {Busy, Counted} = busy(Occasion, State),
    Sampled = sample_processes(maps:merge(Queues, Busy), Counted),
    %% The rows of a big node are many megabytes.
    true = erlang:garbage_collect(),
    Sampled.

-spec sample_processes(Load :: map(), #processes{}) -> #processes{}.
sample_processes(Load, #processes{recorder = Recorder, thresholds = Thresholds, samples = Samples} = State) ->
    Watched = maps:keys(State#processes.leaders) ++ ferrotrace_thresholds:above(Thresholds),
    {Rows, #{unanswered := Unanswered} = Coverage, Census} = ferrotrace_census:look(Watched, State#processes.census),
    Known = case Samples rem ?RENAME_EVERY of 0 -> #{}; _ -> State#processes.leaders end,
    {Top, Leaders} = describe(leaders(Rows), Known, Recorder),
    ferrotrace_recorder:sample(Recorder, processes, undefined, maps:merge(Coverage#{top => Top}, Load)),
    Mailboxes = [{Pid, Length} || #{pid := Pid, mailbox := Length} <- Rows, Length > 0],
    State#processes{
        census = Census,
        thresholds = ferrotrace_thresholds:check(Mailboxes, Unanswered, Thresholds),
        leaders = Leaders,
        samples = Samples + 1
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

%% Ferrotrace's own processes are always at work when they are measured, and would lead an idle node.
-spec leaders([ferrotrace_census:row()]) -> [ferrotrace_census:row()].
leaders(All) ->
    Rows = [Row || #{pid := Pid} = Row <- All, not ferrotrace_tracer:is_hidden(Pid)],
    lists:uniq(lists:flatmap(fun({Measure, Count}) -> greatest(Measure, Count, Rows) end, ?LEADERS)).

%% Few rows get past the least of those so far, so this is much quicker than sorting them all.
-spec greatest(atom(), pos_integer(), [ferrotrace_census:row()]) -> [ferrotrace_census:row()].
greatest(Measure, Count, Rows) ->
    Add = fun
        (#{Measure := Value} = Row, [{Least, _} | Others]) when Value > Least -> lists:merge([{Value, Row}], Others);
        (_, Best) -> Best
    end,
    [Row || {_, #{} = Row} <- lists:reverse(lists:foldl(Add, lists:duplicate(Count, {0, none}), Rows))].

%% Gives the entries of `top`, and what names each.
-spec describe([ferrotrace_census:row()], #{pid() => ferrotrace_names:identity()}, ferrotrace_recorder:t()) ->
    {[map()], #{pid() => ferrotrace_names:identity()}}.
describe(Rows, Known, Recorder) ->
    Ask = fun(Pid) ->
        Identity = case Known of #{Pid := Same} -> Same; #{} -> ferrotrace_names:learn(Recorder, Pid) end,
        case {process_info(Pid, status), stack(Pid)} of
            {{_, Status}, Stack} -> {Identity, #{status => Status, stack => Stack}};
            {undefined, _} -> undefined
        end
    end,
    {Answers, _} = ferrotrace_ask:each(Ask, [Pid || #{pid := Pid} <- Rows]),
    Entry = fun(#{pid := Pid} = Row) ->
        {Identity, Activity} = proplists:get_value(Pid, Answers, {#{}, #{stack => []}}),
        maps:merge(Row, maps:merge(Identity, Activity))
    end,
    {lists:map(Entry, Rows), maps:from_list([{Pid, Identity} || {Pid, {Identity, _}} <- Answers])}.

-spec stack(pid()) -> [mfa()].
stack(Pid) ->
    Item =
        case process_info(Pid, stack_size) of
            {_, Words} when Words > ?DEEP_STACK -> current_function;
            _ -> current_stacktrace
        end,
    case process_info(Pid, Item) of
        {current_stacktrace, Stack} ->
            [{Module, Name, Arity} || {Module, Name, Arity, _} <- lists:sublist(Stack, ?FRAMES), is_integer(Arity)];
        {current_function, {_, _, _} = Function} ->
            [Function];
        _ ->
            []
    end.
