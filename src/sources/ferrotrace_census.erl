%% Measures the node's processes, a bounded number at a time, and tells how each has changed.
%%
%% A pass over very many processes takes several looks. Only processes that are of some weight are
%% remembered from one pass to the next, so an idle crowd takes no memory but for the list of its pids.
-module(ferrotrace_census).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/1, look/2]).

-export_type([t/0, row/0, coverage/0]).

%% For each millisecond between two looks, this many processes are measured, within these bounds.
-define(PER_MS, 20).
-define(FEWEST, 1000).
-define(MOST, 50000).
%% A process with fewer reductions and bytes than these is not remembered.
-define(NOTABLE_REDUCTIONS, 2000).
-define(NOTABLE_BYTES, 100000).
%% A pass of several looks begins with a search for the longest mailboxes: so many, of at least this length.
-define(LONGEST, 6).
-define(LONG_MAILBOX, 20).
-define(SEARCHED_AT_ONCE, 5000).

%% The rate is in reductions a second, and the growth in bytes, since the process was last measured.
%% Both are zero where that is not known.
-type row() :: #{
    pid := pid(),
    mailbox := non_neg_integer(),
    memory := non_neg_integer(),
    estimated => true,
    reductions := non_neg_integer(),
    reduction_rate := non_neg_integer(),
    growth := integer()
}.
%% How many processes this look measured, and how many the node has.
-type coverage() :: #{scanned := non_neg_integer(), total := pos_integer(), unanswered := [pid()]}.
%% Times are monotonic microseconds.
-type measured() :: {Reductions :: non_neg_integer(), ferrotrace_size:t(), Time :: integer()}.

-record(census, {
    per_look :: pos_integer(),
    %% Those that this pass has yet to measure.
    left = [] :: [pid()],
    %% Those that the last look found alive.
    everyone = [] :: [pid()],
    this_pass = #{} :: #{pid() => measured()},
    last_pass = #{} :: #{pid() => measured()},
    %% When each of the two began.
    began :: integer() | undefined,
    last_began :: integer() | undefined
}).

-opaque t() :: #census{}.

-spec new(IntervalMs :: pos_integer()) -> t().
new(Interval) ->
    #census{per_look = min(?MOST, max(?FEWEST, ?PER_MS * Interval))}.

%% Measures the next processes of the pass, and the watched ones in any case.
-spec look(Watched :: [pid()], t()) -> {[row()], coverage(), t()}.
look(Watched, #census{left = [], this_pass = Finished, began = Began} = Census) ->
    Now = erlang:monotonic_time(microsecond),
    All = list_processes(Census#census.everyone),
    Longest = if length(All) > Census#census.per_look -> longest_mailboxes(All); true -> [] end,
    Begun = Census#census{left = All, this_pass = #{}, last_pass = Finished, began = Now, last_began = Began},
    look(Longest ++ Watched, Begun);
look(Watched, #census{left = Left, per_look = PerLook, this_pass = Earlier} = Census) ->
    Turn = lists:sublist(Left, PerLook),
    Known = maps:merge(maps:with(Watched, Census#census.last_pass), maps:with(Watched, Earlier)),
    %% Being measured costs a process a reduction, and those of the purger tell when code was purged.
    Spared = [self(), whereis(erts_code_purger)],
    HasFewMonitors = ferrotrace_size:has_few_monitors(),
    Measure = fun(Pid) -> measure(Pid, HasFewMonitors, Known) end,
    {Answers, Unanswered} = ferrotrace_ask:each(Measure, lists:usort(Watched ++ Turn) -- Spared),
    Notable = [Answer || {_, Measured} = Answer <- Answers, is_notable(Measured)],
    %% If some did not answer, others may not have been asked. None of them is new at the next pass.
    Carried = case Unanswered of [] -> #{}; _ -> maps:with(Turn, Census#census.last_pass) end,
    Coverage = #{scanned => length(Answers), total => erlang:system_info(process_count), unanswered => Unanswered},
    Next = Census#census{
        left = lists:nthtail(length(Turn), Left),
        everyone = Spared ++ Unanswered ++ [Pid || {Pid, _} <- Answers],
        this_pass = maps:merge(maps:merge(Carried, Earlier), maps:from_list(Notable))
    },
    {[row(Pid, Measured, Census) || {Pid, Measured} <- Answers], Coverage, Next}.

%% Asking only for this is many times quicker than measuring.
-spec longest_mailboxes([pid()]) -> [pid()].
longest_mailboxes(Pids) ->
    Purger = whereis(erts_code_purger),
    Ask = fun(Pid) ->
        case Pid =/= Purger andalso process_info(Pid, message_queue_len) of
            {_, Length} when Length >= ?LONG_MAILBOX -> Length;
            _ -> undefined
        end
    end,
    {Long, _} = ferrotrace_ask:each(Ask, Pids, ?SEARCHED_AT_ONCE),
    [Pid || {Pid, _} <- lists:sublist(lists:reverse(lists:keysort(2, Long)), ?LONGEST)].

%% Listing walks the VM's whole table, which takes milliseconds however few it holds. If one process has
%% replaced another, the count is the same, and the new one is found a look later.
-spec list_processes(Known :: [pid()]) -> [pid()].
list_processes(Known) ->
    case erlang:system_info(process_count) =:= length(Known) of
        true -> Known;
        false -> processes()
    end.

-spec measure(pid(), HasFewMonitors :: boolean(), Known :: #{pid() => measured()}) -> measured() | undefined.
measure(Pid, HasFewMonitors, Known) ->
    Earlier = case Known of #{Pid := {_, Before, _}} -> Before; #{} -> none end,
    case ferrotrace_size:measure(Pid, HasFewMonitors, Earlier) of
        {Size, Reductions} -> {Reductions, Size, erlang:monotonic_time(microsecond)};
        undefined -> undefined
    end.

-spec is_notable(measured()) -> boolean().
is_notable({Reductions, #{memory := Bytes}, _}) ->
    Reductions >= ?NOTABLE_REDUCTIONS orelse Bytes >= ?NOTABLE_BYTES.

-spec row(pid(), measured(), t()) -> row().
row(Pid, {Reductions, #{memory := Bytes} = Size, Time} = Measured, Census) ->
    {EarlierReductions, #{memory := EarlierBytes}, EarlierTime} = earlier(Pid, Measured, Census),
    Rate = (Reductions - EarlierReductions) * 1000000 div max(1, Time - EarlierTime),
    Size#{pid => Pid, reductions => Reductions, reduction_rate => max(0, Rate), growth => Bytes - EarlierBytes}.

%% A notable process that the last pass does not have was new or insignificant then.
-spec earlier(pid(), measured(), t()) -> measured().
earlier(Pid, Now, #census{this_pass = This, last_pass = Last, last_began = LastBegan}) ->
    case {This, Last, is_notable(Now)} of
        {#{Pid := Measured}, _, _} -> Measured;
        {_, #{Pid := Measured}, _} -> Measured;
        {_, _, true} when LastBegan =/= undefined -> {0, #{mailbox => 0, memory => 0}, LastBegan};
        _ -> Now
    end.
