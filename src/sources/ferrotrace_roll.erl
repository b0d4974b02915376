%% Lists the node's processes, tells which are new, and lets all take turns to be measured.
-module(ferrotrace_roll).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/0, call/2, turn/2, every/2]).

-export_type([t/0]).

%% A list of very many processes is not made again before this many times as long has passed as it took.
-define(REST, 30).
-define(MANY, 50000).
%% The first few lists are not held back, since it takes several to tell a leak within a short profile.
-define(FIRST_LISTS, 5).

-record(roll, {
    everyone = [] :: [pid()],
    %% Those that have yet to have their turn in this round.
    left = [] :: [pid()],
    %% How many of them were not Ferrotrace's own.
    count = 0 :: integer(),
    %% How many lists it has made.
    lists = 0 :: non_neg_integer(),
    %% The monotonic microsecond from which it may list them again.
    rested :: integer()
}).

-opaque t() :: #roll{}.

-spec new() -> t().
new() ->
    #roll{rested = erlang:monotonic_time(microsecond)}.

%% The processes that the last list did not have, or `resting`. Listing walks the VM's whole table, which takes
%% milliseconds however few it holds. If none is known to have ended and there are as many, none is new.
-spec call(HasAnyEnded :: boolean(), t()) -> {[pid()] | resting, t()}.
call(HasAnyEnded, #roll{everyone = Before, lists = Lists, rested = Rested} = Roll) ->
    Start = erlang:monotonic_time(microsecond),
    Own = lists:filter(fun ferrotrace_tracer:is_alive/1, ferrotrace_tracer:hidden()),
    case erlang:system_info(process_count) - length(Own) of
        Count when Count =:= Roll#roll.count, not HasAnyEnded ->
            {[], Roll};
        Count when Count > ?MANY, Lists >= ?FIRST_LISTS, Start < Rested ->
            {resting, Roll#roll{count = 0}};
        Count ->
            Everyone = processes(),
            New = if Before =:= [] -> Everyone; true -> new(Everyone, Before, []) end,
            End = erlang:monotonic_time(microsecond),
            Until = End + ?REST * (End - Start),
            {New, Roll#roll{everyone = Everyone, count = Count, lists = Lists + 1, rested = Until}}
    end.

%% The VM lists processes in the order of their places in its table, and then those that ended meanwhile. So
%% where two lists differ, either the earlier has one that has ended, or the later has one that is new.
-spec new(Now :: [pid()], Before :: [pid()], New :: [pid()]) -> [pid()].
new([Pid | Now], [Pid | Before], New) ->
    new(Now, Before, New);
new([Pid | Others] = Now, [Earlier | Rest] = Before, New) ->
    case ferrotrace_tracer:is_alive(Earlier) of
        true -> new(Others, Before, [Pid | New]);
        false -> new(Now, Rest, New)
    end;
new(Now, _, New) ->
    Now ++ New.

%% The next so many. A turn that begins a round comes with all that are in the round.
-spec turn(pos_integer(), t()) -> {Turn :: [pid()], Round :: [pid()], t()}.
turn(Count, #roll{left = Left, everyone = Everyone} = Roll) ->
    {Queue, Round} = case Left of [] -> {Everyone, Everyone}; _ -> {Left, []} end,
    Turn = lists:sublist(Queue, Count),
    {Turn, Round, Roll#roll{left = lists:nthtail(length(Turn), Queue)}}.

%% The first, and from there every Nth.
-spec every(pos_integer(), [Item]) -> [Item].
every(1, Items) -> Items;
every(N, Items) -> every(N, 0, Items).

-spec every(pos_integer(), Skip :: non_neg_integer(), [Item]) -> [Item].
every(N, 0, [Item | Items]) -> [Item | every(N, N - 1, Items)];
every(N, Skip, [_ | Items]) -> every(N, Skip - 1, Items);
every(_, _, []) -> [].
