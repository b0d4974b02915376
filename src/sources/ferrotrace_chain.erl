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
%% An idle server that keeps so many waiting is no registry, and no hub of all the node's clients. So it is taken
%% to have few monitors.
-define(FEWEST_WAITERS, 3).
-define(MOST_WAITERS, 5000).

%% The processes that are known to wait for each.
-type waiters() :: #{pid() => [pid()]}.
%% As much of a look as each helper needs. `weight` is how many processes a tracked one stands for on average.
-type node_facts() :: #{has_few_monitors := boolean(), starting := #{pid() => pid()}, weight := float()}.

%% The first processes are followed first, each to its root.
-spec follow([pid()], waiters(), Most :: non_neg_integer(), ferrotrace_census:look()) -> [map()].
follow(Pids, Waiters, Most, #{processes := Processes, time := Now} = Look) ->
    #{has_few_monitors := HasFewMonitors, coverage := #{total := Total}} = Look,
    Weight = Total / max(1, length(Processes)),
    Node = #{has_few_monitors => HasFewMonitors, starting => starting(Look), weight => Weight},
    Entries = follow(Pids, Waiters, Most, #{}, Node),
    Members = maps:from_keys(lists:append([Some || #{members := Some} <- Entries]), []),
    Times = maps:from_list([{Pid, At} || #process{pid = Pid, worked_at = At} <- Processes, is_map_key(Pid, Members)]),
    Still = fun(Some) -> 1000000 * (Now - lists:max([maps:get(Pid, Times, Now) || Pid <- Some])) end,
    [maps:remove(members, Entry#{still_ns => Still(Some)}) || #{members := Some} = Entry <- Entries].

-spec follow([pid()], waiters(), Most :: non_neg_integer(), Done :: #{pid() => []}, node_facts()) -> [map()].
follow(Pids, _, Most, Done, _) when Pids =:= []; map_size(Done) >= Most ->
    [];
follow([Pid | Pids], Waiters, Most, Done, Node) when is_map_key(Pid, Done); node(Pid) =/= node() ->
    follow(Pids, Waiters, Most, Done, Node);
follow([Pid | Pids], Waiters, Most, Done, Node) ->
    Known = maps:get(Pid, Waiters, []),
    Entries = lists:append([Some || {_, Some} <- element(1, ferrotrace_ask:each(asking(Known, Node), [Pid]))]),
    Edges = [{Target, Members} || #{on := Target, members := Members} <- Entries],
    Add = fun({Target, Members}, All) -> All#{Target => Members ++ maps:get(Target, All, [])} end,
    Next = [Target || {Target, _} <- Edges] ++ Pids,
    Entries ++ follow(Next, lists:foldl(Add, Waiters, Edges), Most, Done#{Pid => []}, Node).

-spec asking(Waiters :: [pid()], node_facts()) -> fun((pid()) -> [map()]).
asking(Waiters, #{has_few_monitors := HasFewMonitors, starting := Starting} = Node) ->
    fun(Pid) ->
        case not ferrotrace_tracer:is_hidden(Pid) andalso ferrotrace_awaited:observe(Pid, HasFewMonitors) of
            #{stack := Stack} = Seen ->
                Parent = maps:from_list([Pair || {_, _} = Pair <- [process_info(Pid, parent)]]),
                Entry = maps:merge(entry([Seen], Starting), Parent#{role => awaited}),
                IsIdle = maps:with([status, mailbox], Seen) =:= #{status => waiting, mailbox => 0},
                Lends = IsIdle andalso Waiters =/= [] andalso not ferrotrace_stack:is_calling(Stack),
                [Entry | [Holders || Lends, Holders <- holders(Pid, Waiters, Node)]];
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
-spec holders(pid(), Waiters :: [pid()], node_facts()) -> [map()].
holders(Lender, [Waiter | _] = Waiters, #{has_few_monitors := HasFewMonitors, weight := Weight}) ->
    Observe = fun(Pids) -> [One || Pid <- Pids, #{} = One <- [ferrotrace_awaited:observe(Pid, HasFewMonitors)]] end,
    IsPoolSized = length(Waiters) >= ?FEWEST_WAITERS andalso length(Waiters) * Weight =< ?MOST_WAITERS,
    Candidates = lists:usort(ferrotrace_awaited:holders(Lender, HasFewMonitors orelse IsPoolSized) -- Waiters),
    Asked = lists:sublist(Candidates, ?HOLDERS),
    Calls = [Frame || #{stack := [Frame | _]} <- Observe([Waiter || Asked =/= []])],
    IsWaiter = fun(#{pid := Pid, stack := Stack, monitors := Monitors}) ->
        (Monitors =:= unknown orelse lists:member(Lender, Monitors)) andalso not lists:member(Pid, Waiters) andalso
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
            maps:merge(Place, ferrotrace_awaited:peer([Pid || #{pid := Pid} <- All]));
        callee ->
            maps:merge(Place, ferrotrace_awaited:peer([Pid || Pid <- Targets, is_pid(Pid), node(Pid) =:= node()]));
        none when is_pid(Target) ->
            Place#{on => Target};
        none ->
            Place
    end.
