%% Asks the processes of a census for their stacks, kinds and sizes.
%%
%% A process has to be woken for that, and mostly its scheduler too, which takes some 20 microseconds. So of many
%% that began alike and whose stacks have the same size only some are asked, and the others are taken to be as the
%% last of those was.
-module(ferrotrace_details).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-include("ferrotrace_census.hrl").

-export([add/5]).

-export_type([extent/0]).

-define(AT_ONCE, 500).
%% Of those that are alike, a helper asks the first so many, and then one in so many.
-define(ALL_OF_A_FEW, 20).
-define(ONE_IN, 25).
%% One with more bytes than these, of its own or of binaries, is asked in any case.
-define(BIG, 100000).
-define(MANY_BINARIES, 10000000).
%% These parts of the number that a census tracks are asked again: of those that are elsewhere now, and of those
%% that have worked and seem to be back.
-define(MOVED_PART, 20).
-define(WORKED_PART, 100).
%% A process with so many reductions a second is always asked again.
-define(BUSY_RATE, 100000).
%% What kind a process is, is asked at its first two looks and then after so many.
-define(RENAME_AFTER, 10).
%% With more stacks than this, those that no process has any more are dropped.
-define(MANY_STACKS, 1000).

-type extent() :: all | {some, Tracked :: pos_integer()}.
-type stacks() :: #{ferrotrace_stack:place() => ferrotrace_stack:t()}.
-type context() :: #{number := pos_integer(), watched := #{pid() => []}, has_few_monitors := boolean()}.
-type answer() :: {#process{} | gone, NewStack :: ferrotrace_stack:t()}.

-spec add([#process{}], Unanswered :: [pid()], stacks(), extent() | none, context()) ->
    {Alive :: [#process{}], stacks(), Gone :: [#process{}], Unanswered :: [pid()]}.
add(Processes, Unanswered, Stacks, none, _) ->
    {Processes, Stacks, [], Unanswered};
add(Processes, Unanswered, Known, Extent, Context) ->
    Due = [One || #process{pid = Pid} = One <- due(Processes, Extent, Context), not lists:member(Pid, Unanswered)],
    Ask = fun(Process) -> if Extent =:= all -> ask(Process, Context); true -> infer(Process, Context) end end,
    {Answers, Stuck} = ferrotrace_stack:deeply(fun() -> ferrotrace_ask:each(Ask, Due, ?AT_ONCE) end),
    Detailed = maps:from_list([{Pid, Process} || {#process{pid = Pid}, {Process, _}} <- Answers]),
    All = [Latest || #process{pid = Pid} = One <- Processes, #process{} = Latest <- [maps:get(Pid, Detailed, One)]],
    New = maps:from_list([{Place, Stack} || {_, {#process{place = Place}, [_ | _] = Stack}} <- Answers]),
    Stacks =
        case maps:merge(Known, New) of
            Many when map_size(Many) > ?MANY_STACKS -> maps:with([Place || #process{place = Place} <- All], Many);
            Few -> Few
        end,
    {All, Stacks, [One || {One, {gone, _}} <- Answers], Unanswered ++ [Pid || #process{pid = Pid} <- Stuck]}.

%% Of those that have only worked, the ones that have waited longest for new details.
-spec due([#process{}], extent(), context()) -> [#process{}].
due(Processes, all, _) ->
    Processes;
due(Processes, {some, Tracked}, #{watched := IsWatched}) ->
    Stale = [
        Process
     || #process{pid = Pid, worked_in = Worked, detailed_in = Detailed} = Process <- Processes,
        Worked > Detailed orelse Process#process.is_inferred andalso is_map_key(Pid, IsWatched)
    ],
    IsUrgent = fun(#process{pid = Pid, kind = Kind, reduction_rate = Rate}) ->
        Kind =:= undefined orelse Rate >= ?BUSY_RATE orelse is_map_key(Pid, IsWatched)
    end,
    {Urgent, Others} = lists:partition(IsUrgent, Stale),
    {Moved, Back} = lists:partition(fun(#process{detailed_in = Detailed}) -> Detailed =:= 0 end, Others),
    Urgent ++ lists:sublist(Moved, Tracked div ?MOVED_PART) ++
        lists:sublist(lists:keysort(#process.detailed_in, Back), Tracked div ?WORKED_PART).

%% It runs in a helper, whose dictionary has the last that was asked of each sort.
-spec infer(#process{}, context()) -> answer().
infer(#process{pid = Pid, status = waiting, mailbox = 0} = Process, #{watched := IsWatched} = Context) when
    not is_map_key(Pid, IsWatched)
->
    case process_info(Pid, [registered_name, initial_call, parent]) of
        [{_, []}, {_, Call}, {_, Parent}] ->
            Sort = {Call, Process#process.stack_size, Process#process.kind},
            {Count, Last} = case get(Sort) of undefined -> {0, gone}; Known -> Known end,
            Own = Process#process{parent = Parent},
            Inferred = Count >= ?ALL_OF_A_FEW andalso Count rem ?ONE_IN > 0 andalso like(Last, Own),
            {Answer, _} = Result = if Inferred =:= false -> ask(Process, Context); true -> {Inferred, []} end,
            put(Sort, {Count + 1, Answer}),
            Result;
        _ ->
            ask(Process, Context)
    end;
infer(Process, Context) ->
    ask(Process, Context).

-spec like(Other :: #process{} | gone, #process{}) -> #process{} | false.
like(gone, _) ->
    false;
like(#process{kind = Kind, place = Place, detailed_in = Number}, #process{pid = Pid} = Process) ->
    Placed = Process#process{kind = Kind, place = Place, detailed_in = Number, is_inferred = true},
    case [with_size(Placed, Sizes) || [_ | _] = Sizes <- [ferrotrace_size:glance(Pid, 0)]] of
        [#process{memory = Bytes, contents = {Kept, _, _, _}} = Own] when Bytes < ?BIG, Kept < ?MANY_BINARIES -> Own;
        _ -> false
    end.

%% The helper gives each stack only the first time.
-spec ask(#process{}, context()) -> answer().
ask(#process{pid = Pid} = Process, #{number := Number, has_few_monitors := HasFewMonitors}) ->
    Answers =
        case process_info(Pid, [message_queue_len, stack_size, status, parent]) of
            [{_, Length}, {_, Size} | _] = First ->
                Items = [ferrotrace_stack:item(Size), reductions | ferrotrace_size:items(Length, HasFewMonitors)],
                {First, process_info(Pid, Items)};
            undefined ->
                undefined
        end,
    case Answers of
        {[{_, Mailbox}, {_, Words}, {_, Status}, {_, Parent}], [Where, {_, Reductions} | Sizes]} ->
            Place = ferrotrace_stack:place(Where),
            Placed = Process#process{
                %% This question has cost it one more.
                reductions = Reductions + 1,
                mailbox = Mailbox,
                status = Status,
                stack_size = Words,
                detailed_in = Number,
                is_inferred = false,
                kind = kind(Process, Where, Number),
                parent = Parent,
                place = Place
            },
            Stack = case put(Place, given) of undefined -> ferrotrace_stack:frames(Where); given -> [] end,
            {with_size(Placed, Sizes), Stack};
        _ ->
            {gone, []}
    end.

-spec kind(#process{}, ferrotrace_stack:answer(), Look :: pos_integer()) -> ferrotrace_kind:t() | undefined.
kind(#process{kind = Kind, first_look = First, is_inferred = false}, _, Number) when
    Kind =/= undefined, (Number - First) rem ?RENAME_AFTER > 1
->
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
