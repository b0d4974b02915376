%% Keeps track of the node's processes, at a cost that is bounded however many there are.
%%
%% Each look asks every tracked process for its reductions and its mailbox, which is quick. `ferrotrace_details`
%% asks some of those that are new or have changed for more.
%%
%% On a node with too many, a sample is tracked, in which each stands for several. The others then take turns, and
%% those that lead a turn are watched beside the sample.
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
%% These parts of that number are tracked as a sample, and have their turn.
-define(SAMPLE_PART, 4).
-define(TURN_PART, 2).
%% A sample that has grown too big is thinned among the kinds that have more members than this.
-define(RARE, 20).
%% Of a turn, so many leaders by each measure are watched.
-define(LEADERS, 6).
%% A round of turns begins with a search of all for the longest mailboxes of at least this length.
-define(LONG_MAILBOX, 20).
%% How many are asked between two pauses.
-define(QUICK_AT_ONCE, 5000).
%% Answering us costs a process a reduction each time, and waking to pass over a message some five.
-define(REDUCTIONS_TO_ANSWER, 6).
-define(REDUCTIONS_TO_SKIP, 8).
%% After asking whether the node has few monitors, this many times as long passes before that is asked again.
-define(REST, 200).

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
    details :: ferrotrace_details:extent() | none,
    %% With the monotonic microsecond until which that holds.
    has_few_monitors = {false, erlang:monotonic_time(microsecond)} :: {boolean(), integer()},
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
new(once, _) ->
    #census{most = ?MOST_ONCE, details = all};
new(Interval, Wanted) ->
    Most = min(?MOST, max(?FEWEST, ?PER_MS * Interval)),
    #census{most = Most, details = if Wanted =:= details -> {some, Most}; true -> none end}.

%% The watched processes are in it in any case.
-spec look(Watched :: [pid()], t()) -> {look(), t()}.
look(Watched, #census{number = Last, time = Then, most = Most} = Census) ->
    Now = with_monitors(Census#census{number = Last + 1, time = erlang:monotonic_time(millisecond)}),
    #census{time = Time, has_few_monitors = {HasFewMonitors, _}} = Now,
    {Old, Gone, Silent} = count(thin(Census#census.processes, Most), Time - Then, Now),
    {New, Listed} = ferrotrace_roll:call(Gone =/= [], Census#census.roll),
    {Joining, Staying} = join(New, Old, Now),
    {Leaders, InTurn, Roll} = take_turn(Joining ++ Staying, Now#census{roll = Listed}),
    IsWatched = maps:from_keys(Leaders ++ Watched, []),
    {Missing, Kept} = watch(Joining, Staying, IsWatched, Now),
    {Joined, _, SilentToo} = count(Missing ++ Joining, Time - Then, Now),
    Context = #{number => Last + 1, watched => IsWatched, has_few_monitors => HasFewMonitors},
    {Processes, Stacks, GoneToo, Unanswered} =
        ferrotrace_details:add(Joined ++ Kept, Silent ++ SilentToo, Now#census.stacks, Now#census.details, Context),
    Ended = Gone ++ [One || #process{first_look = First} = One <- GoneToo, First =< Last] ++ Census#census.ended,
    Total = erlang:system_info(process_count),
    Look = #{
        number => Last + 1,
        time => Time,
        is_whole => New =/= resting,
        processes => Processes,
        stacks => Stacks,
        ended => Ended,
        has_few_monitors => HasFewMonitors,
        coverage => #{scanned => min(Total, length(Processes) + InTurn), total => Total, unanswered => Unanswered}
    },
    {Look, Now#census{roll = Roll, processes = Processes, stacks = Stacks, ended = [P || New =:= resting, P <- Ended]}}.

-spec with_monitors(t()) -> t().
with_monitors(#census{has_few_monitors = {_, Until}, details = Details} = Census) ->
    Start = erlang:monotonic_time(microsecond),
    case Details =/= none andalso Start >= Until of
        true ->
            HasFew = ferrotrace_size:has_few_monitors(),
            End = erlang:monotonic_time(microsecond),
            Census#census{has_few_monitors = {HasFew, End + ?REST * (End - Start)}};
        false ->
            Census
    end.

%%% Which processes are tracked

%% One that was only watched makes way for the same as a member of the sample.
-spec join(New :: [pid()] | resting, [#process{}], t()) -> {Joining :: [#process{}], Staying :: [#process{}]}.
join(New, Tracked, _) when New =:= resting; New =:= [] ->
    {[], Tracked};
join(New, Tracked, #census{most = Most, number = Number} = Census) ->
    Count = length(New),
    Weight = if Count + length(Tracked) =< Most -> 1; true -> 1 + Count div (Most div ?SAMPLE_PART) end,
    Joining = [Pid || Pid <- ferrotrace_roll:every(Weight, New), not is_spared(Pid)],
    Others = [One || #process{weight = Its, pid = Pid} = One <- Tracked, Its > 0 orelse not lists:member(Pid, Joining)],
    {[(process(Pid, Weight, Census))#process{is_young = Number > 1} || Pid <- Joining], Others}.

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
    Few = lists:append(Rare),
    {Kept, Halved} = if length(Few) < Most div 2 -> {Few, Common}; true -> {[], [Tracked]} end,
    Kept ++ [One#process{weight = 2 * One#process.weight} || Some <- Halved, One <- ferrotrace_roll:every(2, Some)].

%% One that is no longer watched stays for two looks, which it takes to see it change.
-spec watch(Joining :: [#process{}], Staying :: [#process{}], #{pid() => []}, t()) ->
    {Missing :: [#process{}], Kept :: [#process{}]}.
watch(Joining, Staying, IsWatched, #census{number = Number} = Census) ->
    Kept = [
        Process
     || #process{pid = Pid, weight = Weight, first_look = First} = Process <- Staying,
        Weight > 0 orelse Number - First < 2 orelse is_map_key(Pid, IsWatched)
    ],
    Present = [Pid || Some <- [Joining, Kept], #process{pid = Pid} <- Some, is_map_key(Pid, IsWatched)],
    {[process(Pid, 0, Census) || Pid <- maps:keys(maps:without(Present, IsWatched)), not is_spared(Pid)], Kept}.

%% Where only a sample is tracked: the leaders of this turn, and how many it had.
-spec take_turn([#process{}], t()) -> {[pid()], non_neg_integer(), ferrotrace_roll:t()}.
take_turn(Tracked, #census{most = Most, roll = Roll}) ->
    case lists:any(fun(#process{weight = Weight}) -> Weight > 1 end, Tracked) of
        true ->
            {Turn, Round, Next} = ferrotrace_roll:turn(Most div ?TURN_PART, Roll),
            Measured = [Answer || {_, Answer} <- element(1, ferrotrace_ask:each(fun measure/1, Turn))],
            Leaders = [Pid || Position <- [1, 2, 3], {_, _, _, Pid} <- greatest(Position, ?LEADERS, Measured)],
            {longest_mailboxes(Round) ++ Leaders, length(Measured), Next};
        false ->
            {[], 0, Roll}
    end.

%% Its mailbox, memory and reductions.
-spec measure(pid()) -> {non_neg_integer(), non_neg_integer(), non_neg_integer(), pid()} | undefined.
measure(Pid) ->
    Measured = [
        {Length, element(1, ferrotrace_size:read(Sizes, Length, {0, 0})), Reductions, Pid}
     || not is_spared(Pid), [{_, Length}, {_, Reductions}] <- [process_info(Pid, [message_queue_len, reductions])],
        [_ | _] = Sizes <- [ferrotrace_size:glance(Pid, Length)]
    ],
    hd(Measured ++ [undefined]).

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
        case process_info(Pid, [reductions, message_queue_len, status, stack_size]) of
            [{_, Reductions}, {_, Mailbox}, {_, waiting}, _] when Reductions > 0 -> undefined;
            [{_, Count}, {_, Length}, {_, Status}, {_, Words}] -> {Count, Length, Status, Words};
            undefined -> gone
        end
    end,
    Known = [{Pid, Count, Length} || #process{pid = Pid, reductions = Count, mailbox = Length} <- Tracked],
    {Answers, Silent} = ferrotrace_ask:each(Ask, Known, ?QUICK_AT_ONCE),
    Unanswered = [Pid || {Pid, _, _} <- Silent],
    Said = [{Pid, Answer} || {{Pid, _, _}, Answer} <- Answers],
    Changes = maps:from_list([{Pid, silent} || Pid <- Unanswered] ++ Said),
    Update = fun(#process{pid = Pid} = Process) ->
        case Changes of
            #{Pid := gone} -> false;
            #{Pid := silent} -> {true, Process#process{status = running, growth = 0}};
            #{Pid := Change} -> {true, changed(Process, Change, Elapsed, Census)};
            #{} -> unchanged(Process)
        end
    end,
    HasEnded = lists:keymember(gone, 2, Answers),
    Gone = [Process || HasEnded, #process{pid = Pid} = Process <- Tracked, maps:get(Pid, Changes, none) =:= gone],
    {lists:filtermap(Update, Tracked), Gone, Unanswered}.

-spec unchanged(#process{}) -> true | {true, #process{}}.
unchanged(#process{reduction_rate = 0, growth = 0, status = waiting}) -> true;
unchanged(Process) -> {true, Process#process{reduction_rate = 0, growth = 0, status = waiting}}.

%% What an old process has done before its first answer is not of this trace. Its details are out of date if its
%% stack or its mailbox has another size.
-spec changed(#process{}, Answer :: tuple(), ElapsedMs :: integer(), t()) -> #process{}.
changed(Process, {Reductions, Mailbox, Status, Words}, Elapsed, #census{number = Number, time = Time}) ->
    #process{reductions = Before, mailbox = EarlierMailbox} = Process,
    Work = if Before =:= 0, not Process#process.is_young -> 0; true -> max(0, Reductions - Before) end,
    HasWorked = Work > ?REDUCTIONS_TO_ANSWER + ?REDUCTIONS_TO_SKIP * max(0, Mailbox - EarlierMailbox),
    IsElsewhere = {Mailbox, Words} =/= {EarlierMailbox, Process#process.stack_size},
    Process#process{
        reductions = Reductions,
        mailbox = Mailbox,
        status = Status,
        stack_size = Words,
        growth = 0,
        reduction_rate = if HasWorked; IsElsewhere -> Work * 1000 div max(1, Elapsed); true -> 0 end,
        worked_in = if HasWorked -> Number; true -> Process#process.worked_in end,
        worked_at = if HasWorked -> Time; true -> Process#process.worked_at end,
        detailed_in = if IsElsewhere -> 0; true -> Process#process.detailed_in end
    }.
