%% Keeps track of the node's processes, at a cost that is bounded however many there are.
%%
%% Each look asks every tracked process for its reductions and its mailbox, which is quick. Only one that is
%% new or has changed is asked for more. On a node with too many, a sample is tracked, in which each stands for
%% several. The others then take turns, and those that lead a turn are watched beside the sample.
-module(ferrotrace_census).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-include("ferrotrace_census.hrl").

-export([new/2, look/2, greatest/3]).

-export_type([t/0, look/0]).

%% For each millisecond between two looks, this many processes are tracked, within these bounds.
-define(PER_MS, 20).
-define(FEWEST, 1000).
-define(MOST, 50000).
-define(MOST_ONCE, 200000).
%% These parts of that number are tracked as a sample, have their turn, and are asked again for details.
-define(SAMPLE_PART, 4).
-define(TURN_PART, 2).
-define(DETAIL_PART, 10).
%% A sample that has grown too big is thinned among the kinds that have more members than this.
-define(RARE, 20).
%% Of a turn, so many leaders by each measure are watched.
-define(LEADERS, 6).
%% A round of turns begins with a search of all for the longest mailboxes of at least this length.
-define(LONG_MAILBOX, 20).
%% How many are asked between two pauses.
-define(QUICK_AT_ONCE, 5000).
-define(DETAILS_AT_ONCE, 500).
%% Answering us costs a process a reduction each time, and waking to pass over a message some five.
-define(REDUCTIONS_TO_ANSWER, 6).
-define(REDUCTIONS_TO_SKIP, 8).
%% A process with so many reductions a second is always asked for details.
-define(BUSY_RATE, 100000).
%% What kind a process is, is asked at its first two looks and then after so many.
-define(RENAME_AFTER, 10).

%% A look is whole if it has the processes that were born since the one before.
-type look() :: #{
    number := pos_integer(),
    time := integer(),
    is_whole := boolean(),
    processes := [#process{}],
    stacks := #{ferrotrace_stack:place() => ferrotrace_stack:t()},
    %% Those that have ended since the last look that was whole.
    ended := [#process{}],
    has_few_monitors := boolean(),
    coverage := #{scanned := non_neg_integer(), total := pos_integer(), unanswered := [pid()]}
}.

-record(census, {
    most :: pos_integer(),
    wants_details :: boolean(),
    roll = ferrotrace_roll:new() :: ferrotrace_roll:t(),
    %% Of the last look. Its time is a monotonic millisecond.
    number = 0 :: non_neg_integer(),
    time = erlang:monotonic_time(millisecond) :: integer(),
    processes = [] :: [#process{}],
    stacks = #{} :: #{ferrotrace_stack:place() => ferrotrace_stack:t()},
    ended = [] :: [#process{}]
}).

-opaque t() :: #census{}.

%% With `reductions`, a process has only those, its mailbox and its status.
-spec new(IntervalMs :: pos_integer() | once, reductions | details) -> t().
new(once, Wanted) ->
    (new(1, Wanted))#census{most = ?MOST_ONCE};
new(Interval, Wanted) ->
    #census{most = min(?MOST, max(?FEWEST, ?PER_MS * Interval)), wants_details = Wanted =:= details}.

%% The watched processes are in it in any case.
-spec look(Watched :: [pid()], t()) -> {look(), t()}.
look(Watched, #census{number = Last, time = Then, most = Most} = Census) ->
    {New, Listed} = ferrotrace_roll:call(Census#census.roll),
    HasFewMonitors = ferrotrace_size:has_few_monitors(),
    Now = Census#census{number = Last + 1, time = erlang:monotonic_time(millisecond)},
    Sample = join(New, thin(Census#census.processes, Most), Now),
    {Leaders, InTurn, Roll} = take_turn(Sample, HasFewMonitors, Now#census{roll = Listed}),
    IsWatched = maps:from_keys(Leaders ++ Watched, []),
    {Alive, Gone, Unanswered} = count(watch(Sample, IsWatched, Now), Now#census.time - Then, Now),
    {Processes, Stacks, Stuck} = add_details(Alive, IsWatched, HasFewMonitors, Unanswered, Now),
    Ended = [Process || #process{first_look = First} = Process <- Gone, First =< Last] ++ Census#census.ended,
    Total = erlang:system_info(process_count),
    Look = #{
        number => Last + 1,
        time => Now#census.time,
        is_whole => New =/= resting,
        processes => Processes,
        stacks => Stacks,
        ended => Ended,
        has_few_monitors => HasFewMonitors,
        coverage => #{scanned => min(Total, length(Processes) + InTurn), total => Total, unanswered => Stuck}
    },
    {Look, Now#census{roll = Roll, processes = Processes, stacks = Stacks, ended = [P || New =:= resting, P <- Ended]}}.

%%% Which processes are tracked

-spec join(New :: [pid()] | resting, [#process{}], t()) -> [#process{}].
join(resting, Tracked, _) ->
    Tracked;
join(New, Tracked, #census{most = Most, number = Number} = Census) ->
    Count = length(New),
    Weight = if Count + length(Tracked) =< Most -> 1; true -> 1 + Count div (Most div ?SAMPLE_PART) end,
    Joining = [Pid || Pid <- ferrotrace_roll:every(Weight, New), not is_spared(Pid)],
    Others = [One || #process{weight = Its, pid = Pid} = One <- Tracked, Its > 0 orelse not lists:member(Pid, Joining)],
    [(process(Pid, Weight, Census))#process{is_young = Number > 1} || Pid <- Joining] ++ Others.

%% Being asked costs a process a reduction, and those of the purger tell when code was purged.
-spec is_spared(pid()) -> boolean().
is_spared(Pid) ->
    Pid =:= whereis(erts_code_purger) orelse ferrotrace_tracer:is_hidden(Pid).

-spec process(pid(), Weight :: non_neg_integer(), t()) -> #process{}.
process(Pid, Weight, #census{number = Number, time = Time}) ->
    #process{pid = Pid, weight = Weight, first_look = Number, is_young = false, worked_in = Number, worked_at = Time}.

%% Every second one makes way, and the others stand for twice as many.
-spec thin([#process{}], Most :: pos_integer()) -> [#process{}].
thin(Tracked, Most) when length(Tracked) =< Most ->
    Tracked;
thin(Tracked, Most) ->
    Key = fun(#process{kind = Kind, weight = Weight}) -> {Kind, Weight} end,
    {Rare, Common} = lists:partition(fun(Some) -> length(Some) =< ?RARE end,
        maps:values(maps:groups_from_list(Key, Tracked))),
    {Kept, Halved} = case lists:append(Rare) of Few when length(Few) < Most div 2 -> {Few, Common}; _ -> {[], [Tracked]} end,
    Kept ++ [One#process{weight = 2 * One#process.weight} || Some <- Halved, One <- ferrotrace_roll:every(2, Some)].

%% One that is no longer watched stays for two looks, which it takes to see it change.
-spec watch([#process{}], #{pid() => []}, t()) -> [#process{}].
watch(Tracked, IsWatched, #census{number = Number} = Census) ->
    Kept = [
        Process
     || #process{pid = Pid, weight = Weight, first_look = First} = Process <- Tracked,
        Weight > 0 orelse Number - First < 2 orelse is_map_key(Pid, IsWatched)
    ],
    Missing = maps:without([Pid || #process{pid = Pid} <- Kept, is_map_key(Pid, IsWatched)], IsWatched),
    [process(Pid, 0, Census) || Pid <- maps:keys(Missing), not is_spared(Pid)] ++ Kept.

%% Where only a sample is tracked: the leaders of this turn, and how many it had.
-spec take_turn([#process{}], HasFewMonitors :: boolean(), t()) -> {[pid()], non_neg_integer(), ferrotrace_roll:t()}.
take_turn(Tracked, HasFewMonitors, #census{most = Most, roll = Roll}) ->
    case lists:any(fun(#process{weight = Weight}) -> Weight > 1 end, Tracked) of
        true ->
            {Turn, Round, Next} = ferrotrace_roll:turn(Most div ?TURN_PART, Roll),
            Measure = fun(Pid) ->
                case not is_spared(Pid) andalso ferrotrace_size:measure(Pid, HasFewMonitors) of
                    {Mailbox, Memory, Reductions} -> {Mailbox, Memory, Reductions, Pid};
                    _ -> undefined
                end
            end,
            Measured = [Answer || {_, Answer} <- element(1, ferrotrace_ask:each(Measure, Turn))],
            Leaders = [Pid || Position <- [1, 2, 3], {_, _, _, Pid} <- greatest(Position, ?LEADERS, Measured)],
            {longest_mailboxes(Round) ++ Leaders, length(Measured), Next};
        false ->
            {[], 0, Roll}
    end.

-spec longest_mailboxes([pid()]) -> [pid()].
longest_mailboxes(Pids) ->
    Purger = whereis(erts_code_purger),
    Ask = fun(Pid) ->
        case Pid =/= Purger andalso process_info(Pid, message_queue_len) of
            {_, Length} when Length >= ?LONG_MAILBOX -> Length;
            _ -> undefined
        end
    end,
    [Pid || {Pid, _} <- greatest(2, ?LEADERS, element(1, ferrotrace_ask:each(Ask, Pids, ?QUICK_AT_ONCE)))].

%% The tuples with the greatest positive numbers at a position, the first of them first. Few get past the least of
%% those so far, so this is much quicker than sorting them all.
-spec greatest(Position :: pos_integer(), Count :: pos_integer(), [Tuple]) -> [Tuple].
greatest(Position, Count, Tuples) ->
    Add = fun
        (Tuple, [{Least, _} | Others]) when element(Position, Tuple) > Least ->
            lists:merge([{element(Position, Tuple), Tuple}], Others);
        (_, Best) ->
            Best
    end,
    [Tuple || {Value, Tuple} <- lists:reverse(lists:foldl(Add, lists:duplicate(Count, {0, none}), Tuples)), Value > 0].

%%% The quick question

-spec count([#process{}], ElapsedMs :: integer(), t()) -> {Alive :: [#process{}], Gone :: [#process{}], [pid()]}.
count(Tracked, Elapsed, Census) ->
    Ask = fun({Pid, Reductions, Mailbox}) ->
        case process_info(Pid, [reductions, message_queue_len, status]) of
            [{_, Reductions}, {_, Mailbox}, {_, waiting}] -> undefined;
            [{_, Count}, {_, Length}, {_, Status}] -> {Count, Length, Status};
            undefined -> gone
        end
    end,
    Known = [{Pid, Count, Length} || #process{pid = Pid, reductions = Count, mailbox = Length} <- Tracked],
    {Answers, Unanswered} = ferrotrace_ask:each(Ask, Known, ?QUICK_AT_ONCE),
    Changes = maps:from_list([{Pid, Answer} || {{Pid, _, _}, Answer} <- Answers]),
    Update = fun(#process{pid = Pid} = Process, {Alive, Gone}) ->
        case Changes of
            #{Pid := gone} -> {Alive, [Process | Gone]};
            #{Pid := Change} -> {[changed(Process, Change, Elapsed, Census) | Alive], Gone};
            #{} -> {[unchanged(Process) | Alive], Gone}
        end
    end,
    {Alive, Gone} = lists:foldr(Update, {[], []}, Tracked),
    {Alive, Gone, [Pid || {Pid, _, _} <- Unanswered]}.

-spec unchanged(#process{}) -> #process{}.
unchanged(#process{reduction_rate = 0, growth = 0, status = waiting} = Process) -> Process;
unchanged(Process) -> Process#process{reduction_rate = 0, growth = 0, status = waiting}.

-spec changed(#process{}, {non_neg_integer(), non_neg_integer(), atom()}, ElapsedMs :: integer(), t()) -> #process{}.
changed(Process, {Reductions, Mailbox, Status}, Elapsed, #census{number = Number, time = Time}) ->
    #process{first_look = First, is_young = IsYoung, mailbox = EarlierMailbox} = Process,
    Work = if First =:= Number, not IsYoung -> 0; true -> max(0, Reductions - Process#process.reductions) end,
    Rate = Work * 1000 div max(1, Elapsed),
    Next = Process#process{reductions = Reductions, mailbox = Mailbox, status = Status, growth = 0},
    case Work > ?REDUCTIONS_TO_ANSWER + ?REDUCTIONS_TO_SKIP * max(0, Mailbox - EarlierMailbox) of
        true -> Next#process{reduction_rate = Rate, worked_in = Number, worked_at = Time};
        false when Mailbox =/= EarlierMailbox -> Next#process{reduction_rate = Rate, detailed_in = 0};
        false -> Next#process{reduction_rate = 0}
    end.

%%% The details

-spec add_details([#process{}], #{pid() => []}, HasFewMonitors :: boolean(), Unanswered :: [pid()], t()) ->
    {[#process{}], #{ferrotrace_stack:place() => ferrotrace_stack:t()}, Unanswered :: [pid()]}.
add_details(Processes, _, _, Unanswered, #census{wants_details = false}) ->
    {Processes, #{}, Unanswered};
add_details(Processes, IsWatched, HasFewMonitors, Unanswered, #census{number = Number, stacks = Known} = Census) ->
    Due = [Process || #process{pid = Pid} = Process <- due(Processes, IsWatched, Census), not lists:member(Pid, Unanswered)],
    Ask = fun(Process) -> details(Process, HasFewMonitors, Number) end,
    {Answers, Stuck} = ferrotrace_stack:deeply(fun() -> ferrotrace_ask:each(Ask, Due, ?DETAILS_AT_ONCE) end),
    Detailed = maps:from_list([{Pid, Process} || {#process{pid = Pid}, {Process, _}} <- Answers]),
    All = [
        Latest
     || #process{pid = Pid} = Process <- Processes, #process{} = Latest <- [maps:get(Pid, Detailed, Process)]
    ],
    New = maps:from_list([{Place, Stack} || {_, {#process{place = Place}, [_ | _] = Stack}} <- Answers]),
    Stacks =
        case maps:merge(Known, New) of
            Many when map_size(Many) > ?FEWEST -> maps:with([Place || #process{place = Place} <- All], Many);
            Few -> Few
        end,
    {All, Stacks, Unanswered ++ [Pid || #process{pid = Pid} <- Stuck]}.

%% Of those that have worked since their last details, the ones that have waited longest for new ones.
-spec due([#process{}], #{pid() => []}, t()) -> [#process{}].
due(Processes, IsWatched, #census{most = Most}) ->
    IsUrgent = fun(#process{pid = Pid, kind = Kind, reduction_rate = Rate}) ->
        Kind =:= undefined orelse Rate >= ?BUSY_RATE orelse is_map_key(Pid, IsWatched)
    end,
    Stale = [Process || #process{worked_in = Worked, detailed_in = Detailed} = Process <- Processes, Worked > Detailed],
    {Urgent, Others} = lists:partition(IsUrgent, Stale),
    Urgent ++ lists:sublist(lists:keysort(#process.detailed_in, Others), Most div ?DETAIL_PART).

%% It runs in a helper, which gives each stack only the first time.
-spec details(#process{}, HasFewMonitors :: boolean(), Look :: pos_integer()) ->
    {#process{} | gone, ferrotrace_stack:t()}.
details(#process{pid = Pid} = Process, HasFewMonitors, Number) ->
    Answers =
        case process_info(Pid, [message_queue_len, stack_size, status, parent]) of
            [{_, Length}, {_, Words} | _] = First ->
                Items = [ferrotrace_stack:item(Words), reductions | ferrotrace_size:items(Length, HasFewMonitors)],
                {First, process_info(Pid, Items)};
            undefined ->
                undefined
        end,
    case Answers of
        {[{_, Mailbox}, _, {_, Status}, {_, Parent}], [Where, {_, Reductions} | Sizes]} ->
            Place = ferrotrace_stack:place(Where),
            Placed = Process#process{
                %% This question has cost it one more.
                reductions = Reductions + 1,
                mailbox = Mailbox,
                status = Status,
                detailed_in = Number,
                kind = kind(Process, Where, Number),
                parent = Parent,
                place = Place
            },
            {with_size(Placed, Sizes), [Frame || put(Place, seen) =:= undefined, Frame <- ferrotrace_stack:frames(Where)]};
        _ ->
            {gone, []}
    end.

-spec kind(#process{}, ferrotrace_stack:answer(), Look :: pos_integer()) -> ferrotrace_kind:t() | undefined.
kind(#process{kind = Kind, first_look = First}, _, Number) when Kind =/= undefined, (Number - First) rem ?RENAME_AFTER > 1 ->
    Kind;
kind(#process{pid = Pid}, Where, _) ->
    ferrotrace_kind:of_process(Pid, fun() -> ferrotrace_stack:frames(Where) end).

-spec with_size(#process{}, Sizes :: [{atom(), term()}]) -> #process{}.
with_size(#process{mailbox = Mailbox, memory = Before, is_young = IsYoung} = Process, Sizes) ->
    {Memory, IsEstimated} = ferrotrace_size:read(Sizes, Mailbox, {Process#process.detailed_mailbox, Before}),
    Process#process{
        detailed_mailbox = Mailbox,
        memory = Memory,
        is_estimated = IsEstimated,
        contents = ferrotrace_size:contents(Sizes),
        growth = if Before =:= 0, not IsYoung -> 0; true -> Memory - Before end
    }.
