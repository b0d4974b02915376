%% Makes the `waits` records of a look: where its groups of processes are, for whom they wait, and for how long.
-module(ferrotrace_waits).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-include("ferrotrace_census.hrl").

-export([entries/3]).

-export_type([extent/0]).

%% So many members of a group are asked whom they wait for, and so many are watched until their waits end.
-define(ASKED, 12).
-define(TIMED, 100).
-define(CROWD, 3).
%% They are watched for these milliseconds in all, or until this part of them has gone on.
-define(STAGES, [5, 20, 60, 150]).
-define(ENOUGH_ENDED, 0.3).
%% Watching them costs them no reductions, but the questions before it have.
-define(REDUCTIONS_TO_ANSWER, 3).
%% The chains that begin at so many of the longest mailboxes are followed too.
-define(BACKLOGS, 6).

%% How many groups are recorded of those that are idle and of the others, how many processes are followed, and for
%% how many milliseconds waits may be timed.
-type extent() :: #{idle := pos_integer(), busy := pos_integer(), followed := pos_integer(), ms := non_neg_integer()}.

-spec entries([#group{}], ferrotrace_census:look(), extent()) -> [map()].
entries(Groups, Look, #{followed := Followed, ms := Ms} = Extent) ->
    {Chosen, Others} = choose(Groups, Look, Extent),
    {Parts, Chains} = ferrotrace_stack:deeply(fun() ->
        Split = lists:flatmap(fun(Group) -> split(Group, Look) end, Chosen),
        {Split, follow(Split, Followed, Look)}
    end),
    Rest = lists:sum([Count || #group{count = Count, status = Status} <- Others, Status =/= running]),
    time_waits(Parts, Look, Ms) ++ Chains ++ [#{role => others, count => Rest} || Rest > 0].

%% What several wait for comes first, then the longest mailboxes, and then what single processes wait for.
-spec follow([{map(), [pid()]}], Most :: pos_integer(), ferrotrace_census:look()) -> [map()].
follow(Parts, Most, #{processes := Processes} = Look) ->
    Edges = lists:sort([{-Count, Target, Pids} || {#{on := Target, count := Count}, Pids} <- Parts]),
    Add = fun({_, Target, Pids}, Waiters) -> Waiters#{Target => Pids ++ maps:get(Target, Waiters, [])} end,
    Backlogs = [Pid || #process{pid = Pid} <- ferrotrace_census:greatest(#process.mailbox, ?BACKLOGS, Processes)],
    Roots = [Target || {Minus, Target, _} <- Edges, Minus < -1] ++ Backlogs ++ [Target || {-1, Target, _} <- Edges],
    ferrotrace_chain:follow(Roots, lists:foldl(Add, #{}, Edges), Most, Look).

%% The biggest groups come first, and then single processes that are known to be held up.
-spec choose([#group{}], ferrotrace_census:look(), extent()) -> {[#group{}], Others :: [#group{}]}.
choose(Groups, Look, #{idle := MostIdle, busy := MostBusy}) ->
    Rank = fun(#group{count = Count, status = Status, worked = Worked} = Group) ->
        IsHeldUp = Status =:= suspended orelse ferrotrace_stack:is_calling(stack(Group, Look)),
        {-Count, not IsHeldUp, -Worked, Group#group.place}
    end,
    Ranked = [Group || {_, Group} <- lists:keysort(1, [{Rank(Group), Group} || Group <- Groups])],
    {Idle, Busy} = lists:partition(fun(Group) -> ferrotrace_stack:is_idle(stack(Group, Look)) end, Ranked),
    Split = fun(Most, Some) -> lists:split(min(Most, length(Some)), Some) end,
    {{Busiest, OtherBusy}, {Biggest, OtherIdle}} = {Split(MostBusy, Busy), Split(MostIdle, Idle)},
    {Busiest ++ Biggest, OtherBusy ++ OtherIdle}.

-spec stack(#group{}, ferrotrace_census:look()) -> ferrotrace_stack:t().
stack(#group{place = Place}, #{stacks := Stacks}) ->
    maps:get(Place, Stacks, []).

%% An entry for the members that wait for each process which several of them wait for, and one for the rest.
%% Each comes with the members that it may stand for.
-spec split(#group{}, ferrotrace_census:look()) -> [{map(), [pid()]}].
split(#group{members = Members, count = Count} = Group, #{time := Now} = Look) ->
    {Stack, Pids} = {stack(Group, Look), [Pid || #process{pid = Pid} <- Members]},
    Entry = fun(Part, Whole) ->
        Share = fun(Figure) -> (2 * Figure * Part + Whole) div (2 * Whole) end,
        #{
            role => group,
            kind => ferrotrace_kind:as_recorded(Group#group.kind),
            pid => hd(Pids),
            status => Group#group.status,
            stack => Stack,
            idle => ferrotrace_stack:is_idle(Stack),
            calling => ferrotrace_stack:is_calling(Stack),
            count => Share(Count),
            born => Share(Group#group.born),
            worked => Share(Group#group.worked),
            young => Share(Group#group.young),
            still_ns => 1000000 * (Now - Group#group.worked_at)
        }
    end,
    case ask(Group, Stack, Look) of
        [] ->
            [{Entry(1, 1), Pids}];
        Parts ->
            Asked = lists:sum([Size || {Size, _} <- Parts]),
            [{maps:merge(Entry(Size, Asked), Place), Pids} || {Size, Place} <- Parts]
    end.

%% How many of the members that were asked wait for the same, and what that is.
-spec ask(#group{}, ferrotrace_stack:t(), ferrotrace_census:look()) -> [{pos_integer(), map()}].
ask(#group{members = Members, place = Place} = Group, Stack, #{has_few_monitors := HasFewMonitors}) ->
    IsActive = Group#group.born + Group#group.worked > 0,
    IsCalling = ferrotrace_stack:is_calling(Stack),
    IsCrowd = length(Members) > 1 andalso not ferrotrace_stack:is_idle(Stack),
    %% The one that has very many monitors is not among many of its kind.
    HaveFew = HasFewMonitors orelse length(Members) >= ?CROWD,
    Ask = fun(Pids) ->
        Observed = [ferrotrace_awaited:observe(Pid, HaveFew) || Pid <- Pids],
        case [Seen || #{place := At} = Seen <- Observed, At =:= Place] of
            [] -> [];
            All -> parts(All, IsActive orelse IsCalling)
        end
    end,
    case Group#group.status =:= waiting andalso (IsCalling orelse IsCrowd) of
        true ->
            Some = [Pid || #process{pid = Pid} <- spread(?ASKED, Members)],
            lists:append([Parts || {_, Parts} <- element(1, ferrotrace_ask:each(Ask, [Some]))]);
        false ->
            []
    end.

%% A process that has long been in a `receive` of its own may only watch what it monitors. It counts as waiting
%% for that if that has a message.
-spec parts([ferrotrace_awaited:seen(), ...], AreWaiters :: boolean()) -> [{pos_integer(), map()}].
parts(All, AreWaiters) ->
    HasMail = fun(Pid) ->
        is_pid(Pid) andalso node(Pid) =:= node() andalso process_info(Pid, message_queue_len) > {message_queue_len, 0}
    end,
    Confirm = fun(Pid) -> case AreWaiters orelse HasMail(Pid) of true -> Pid; false -> undefined end end,
    Targets = lists:map(Confirm, ferrotrace_awaited:targets(All)),
    IsShared = fun(Target) -> is_pid(Target) andalso lists:member(Target, Targets -- [Target]) end,
    Key = fun({_, Target}) -> case IsShared(Target) of true -> Target; false -> each end end,
    Part = fun({Shared, Pairs}) ->
        {[#{pid := Pid} | _] = Some, Theirs} = lists:unzip(Pairs),
        Place = (ferrotrace_chain:describe(Some, Theirs))#{pid => Pid},
        IsEach = Shared =:= each andalso length(Some) > 1 andalso is_map_key(on, Place),
        {length(Some), if IsEach -> Place#{each => true}; true -> Place end}
    end,
    lists:map(Part, maps:to_list(maps:groups_from_list(Key, lists:zip(All, Targets)))).

%% At most so many, from all over the list.
-spec spread(pos_integer(), [Item]) -> [Item].
spread(Most, Items) ->
    ferrotrace_roll:every(1 + (length(Items) - 1) div Most, Items).

%% The number that wait, over the rate at which they go on, is the time that each waits. Where most of a group
%% changes between two looks, that rate takes a closer look.
-spec time_waits([{map(), [pid()]}], ferrotrace_census:look(), Ms :: non_neg_integer()) -> [map()].
time_waits(Parts, #{number := Number}, Ms) ->
    IsQuick = fun(#{count := Count, born := Born, worked := Worked, idle := IsIdle, status := Status}) ->
        Number > 1 andalso Status =/= running andalso not IsIdle andalso Count > 1 andalso 2 * (Born + Worked) > Count
    end,
    Numbered = lists:enumerate(Parts),
    Start = erlang:monotonic_time(),
    Watched = [{N, reductions(spread(?TIMED, Pids))} || Ms > 0, {N, {Entry, Pids}} <- Numbered, IsQuick(Entry)],
    Times = watch(Watched, Start, 0, [Stage || Stage <- ?STAGES, Stage =< Ms]),
    [maps:merge(Entry, maps:get(N, Times, #{})) || {N, {Entry, _}} <- Numbered].

-spec watch([{Key, [{pid(), non_neg_integer()}]}], Start :: integer(), SleptMs :: integer(), [pos_integer()]) ->
    #{Key => map()}.
watch(Watched, _, _, Stages) when Watched =:= []; Stages =:= [] ->
    #{};
watch(Watched, Start, Slept, [Stage | Later]) ->
    receive after Stage - Slept -> ok end,
    Time = fun({Key, Before}) ->
        Now = maps:from_list(reductions([Pid || {Pid, _} <- Before])),
        Ended = [Pid || {Pid, Count} <- Before, maps:get(Pid, Now, infinity) > Count + ?REDUCTIONS_TO_ANSWER],
        Ns = erlang:convert_time_unit(erlang:monotonic_time() - Start, native, nanosecond),
        {Key, #{timed => length(Before), timed_ended => length(Ended), timed_ns => Ns}}
    end,
    Times = maps:from_list(lists:map(Time, Watched)),
    IsOpen = fun({Key, Before}) -> map_get(timed_ended, map_get(Key, Times)) < ?ENOUGH_ENDED * length(Before) end,
    maps:merge(Times, watch(lists:filter(IsOpen, Watched), Start, Stage, Later)).

%% Of those that are alive.
-spec reductions([pid()]) -> [{pid(), non_neg_integer()}].
reductions(Pids) ->
    Ask = fun(Pid) -> case process_info(Pid, reductions) of {_, Count} -> Count; undefined -> undefined end end,
    element(1, ferrotrace_ask:each(Ask, Pids)).
