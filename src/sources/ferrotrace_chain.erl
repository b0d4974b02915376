%% Follows the processes that others wait for to the root: to one that works, waits for no process, or has lent
%% out what the others want. It gives an entry of the `waits` record for each, and for each group of holders.
-module(ferrotrace_chain).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-include("ferrotrace_census.hrl").

-export([follow/4, describe/2]).

%% So many holders of one lender are asked, and so many of their groups are recorded.
-define(HOLDERS, 64).
-define(HOLDER_GROUPS, 3).

%% The processes that are known to wait for each.
-type waiters() :: #{pid() => [pid()]}.

%% The first processes are followed first, each to its root.
-spec follow([pid()], waiters(), Most :: non_neg_integer(), ferrotrace_census:look()) -> [map()].
follow(Pids, Waiters, Most, #{processes := Processes, time := Now} = Look) ->
    Entries = follow(Pids, Waiters, Most, #{}, Look),
    Members = maps:from_keys(lists:append([Some || #{members := Some} <- Entries]), []),
    Times = maps:from_list([{Pid, At} || #process{pid = Pid, worked_at = At} <- Processes, is_map_key(Pid, Members)]),
    Still = fun(Some) -> 1000000 * (Now - lists:max([maps:get(Pid, Times, Now) || Pid <- Some])) end,
    [maps:remove(members, Entry#{still_ns => Still(Some)}) || #{members := Some} = Entry <- Entries].

-spec follow([pid()], waiters(), Most :: non_neg_integer(), Done :: #{pid() => []}, ferrotrace_census:look()) -> [map()].
follow(Pids, _, Most, Done, _) when Pids =:= []; map_size(Done) >= Most ->
    [];
follow([Pid | Pids], Waiters, Most, Done, Look) when is_map_key(Pid, Done); node(Pid) =/= node() ->
    follow(Pids, Waiters, Most, Done, Look);
follow([Pid | Pids], Waiters, Most, Done, Look) ->
    Known = maps:get(Pid, Waiters, []),
    Entries = lists:append([Some || {_, Some} <- element(1, ferrotrace_ask:each(asking(Known, Look), [Pid]))]),
    Edges = [{Target, Members} || #{on := Target, members := Members} <- Entries],
    Add = fun({Target, Members}, All) -> All#{Target => Members ++ maps:get(Target, All, [])} end,
    Next = [Target || {Target, _} <- Edges] ++ Pids,
    Entries ++ follow(Next, lists:foldl(Add, Waiters, Edges), Most, Done#{Pid => []}, Look).

%% The fun is copied to a helper, so it has no more of the look than it needs.
-spec asking(Waiters :: [pid()], ferrotrace_census:look()) -> fun((pid()) -> [map()]).
asking(Waiters, #{has_few_monitors := HasFewMonitors} = Look) ->
    Starting = starting(Look),
    fun(Pid) ->
        case not ferrotrace_tracer:is_hidden(Pid) andalso ferrotrace_awaited:observe(Pid, HasFewMonitors) of
            #{stack := Stack} = Seen ->
                Parent = maps:from_list([Pair || {_, _} = Pair <- [process_info(Pid, parent)]]),
                Entry = maps:merge(entry([Seen], Starting), Parent#{role => awaited}),
                IsIdle = maps:with([status, mailbox], Seen) =:= #{status => waiting, mailbox => 0},
                Lends = IsIdle andalso Waiters =/= [] andalso not ferrotrace_stack:is_calling(Stack),
                [Entry | [Holders || Lends, Holders <- holders(Seen, Waiters, HasFewMonitors)]];
            _ ->
                []
        end
    end.

%% The new processes that are still in their `init/1`, by their parents, which wait for them with no monitor.
-spec starting(ferrotrace_census:look()) -> #{pid() => pid()}.
starting(#{processes := Processes, stacks := Stacks, number := Number}) ->
    IsInInit = fun(_, Stack) -> lists:keymember(init_it, 2, Stack) end,
    case maps:filter(IsInInit, Stacks) of
        None when map_size(None) =:= 0 ->
            #{};
        Places ->
            maps:from_list([
                {Parent, Pid}
             || #process{pid = Pid, parent = Parent, place = Place, first_look = First} <- Processes,
                is_map_key(Place, Places), First =:= Number orelse not ferrotrace_stack:is_idle(map_get(Place, Places))
            ])
    end.

%% A lender monitors those that wait for it too. One that has come since the look is where the others are.
-spec holders(ferrotrace_awaited:seen(), Waiters :: [pid()], HasFewMonitors :: boolean()) -> [map()].
holders(#{pid := Lender} = Seen, [Waiter | _] = Waiters, HasFewMonitors) ->
    Observe = fun(Pids) -> [One || Pid <- Pids, #{} = One <- [ferrotrace_awaited:observe(Pid, HasFewMonitors)]] end,
    Candidates = lists:usort(ferrotrace_awaited:holders(Seen) -- Waiters),
    Asked = lists:sublist(Candidates, ?HOLDERS),
    Calls = [Frame || #{stack := [Frame | _]} <- Observe([Waiter || Asked =/= []])],
    IsWaiter = fun(#{pid := Pid, stack := Stack, monitors := Monitors}) ->
        is_list(Monitors) andalso lists:member(Lender, Monitors) andalso not lists:member(Pid, Waiters) andalso
            (ferrotrace_stack:is_calling(Stack) orelse lists:sublist(Stack, 1) =:= Calls)
    end,
    Holders = [One || One <- Observe(Asked), not IsWaiter(One)],
    Groups = maps:values(maps:groups_from_list(fun(#{place := Place}) -> Place end, Holders)),
    Scale = fun(Some) -> length(Some) * length(Candidates) div length(Asked) end,
    [
        (entry(Group, #{}))#{role => holder, lender => Lender, count => Scale(Group), holders => Scale(Holders)}
     || {_, Group} <- ferrotrace_census:greatest(1, ?HOLDER_GROUPS, [{length(Some), Some} || Some <- Groups])
    ].

-spec entry([ferrotrace_awaited:seen(), ...], Starting :: #{pid() => pid()}) -> map().
entry([#{pid := Pid, stack := Stack, status := Status, mailbox := Mailbox} = First | _] = All, Starting) ->
    Kind = ferrotrace_kind:as_recorded(ferrotrace_kind:of_process(Pid, fun() -> Stack end)),
    %% Another process that waits with monitors is most likely a server with nothing to do.
    Waits = Status =:= waiting andalso not ferrotrace_stack:is_idle(Stack) andalso
        (Mailbox > 0 orelse ferrotrace_stack:is_calling(Stack) orelse length(All) > 1),
    Target =
        case ferrotrace_stack:is_starting_child(Stack) of
            true -> maps:get(Pid, Starting, undefined);
            false when Waits -> hd(ferrotrace_awaited:targets(All));
            false -> undefined
        end,
    Entry = #{pid => Pid, kind => Kind, count => 1, status => Status, mailbox => Mailbox},
    maps:merge(Entry#{members => [Member || #{pid := Member} <- All]}, describe([First], [Target])).

%% The keys of an entry that say where some processes at one place are, given whom each waits for. The first
%% stands for all.
-spec describe([ferrotrace_awaited:seen(), ...], Targets :: [pid() | undefined, ...]) -> map().
describe([#{stack := Stack} | _] = All, [Target | _] = Targets) ->
    Place = #{stack => Stack, idle => ferrotrace_stack:is_idle(Stack), calling => ferrotrace_stack:is_calling(Stack)},
    case ferrotrace_stack:uses_socket(Stack) of
        own ->
            maps:merge(Place, ferrotrace_awaited:peer(All));
        callee ->
            Callees = [Pid || Pid <- Targets, is_pid(Pid), node(Pid) =:= node()],
            maps:merge(Place, ferrotrace_awaited:peer([One || Pid <- Callees, #{} = One <- [ferrotrace_awaited:observe(Pid, false)]]));
        none when is_pid(Target) ->
            Place#{on => Target};
        none ->
            Place
    end.
