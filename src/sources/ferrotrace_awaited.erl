%% Finds out what a process waits for: another process, or the other end of a socket.
%%
%% A caller monitors what it calls. But the VM gives a process's monitors in no order, and with all its others. So
%% the one that it waits for is taken to be the one that has a message, that others at the same place monitor too,
%% or that is at work. Where that does not single one out, none is named.
-module(ferrotrace_awaited).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([observe/2, targets/1, holders/2, peer/1]).

-export_type([seen/0]).

%% So many of a process's monitors, and of its sockets, are looked at.
-define(MOST_MONITORS, 200).
-define(MOST_SOCKETS, 16).
%% A lender has one for each that waits, too.
-define(MOST_OF_A_LENDER, 20000).
%% With more tables than this, their heirs are not looked at.
-define(MOST_TABLES, 5000).

%% A process at one moment. `monitors` has a process once for each.
-type seen() :: #{
    pid := pid(),
    status := atom(),
    mailbox := non_neg_integer(),
    place := ferrotrace_stack:place(),
    stack := ferrotrace_stack:t(),
    monitors := [pid()] | unknown
}.

%% Call it in a helper of `ferrotrace_ask`, as all functions here.
%%
%% The VM lists a process's monitors without a break, and does not say beforehand how many there are. Where one
%% may have very many, they are asked only if it is in a call or at a socket, which a registry seldom is.
-spec observe(pid(), HasFewMonitors :: boolean()) -> seen() | undefined.
observe(Pid, true) ->
    ask(Pid, [monitors]);
observe(Pid, false) ->
    case ask(Pid, []) of
        #{stack := Stack} = Seen ->
            case ferrotrace_stack:is_calling(Stack) orelse ferrotrace_stack:uses_socket(Stack) =/= none of
                true -> ask(Pid, [monitors]);
                false -> Seen
            end;
        undefined ->
            undefined
    end.

-spec ask(pid(), [monitors]) -> seen() | undefined.
ask(Pid, More) ->
    Answers =
        case process_info(Pid, [message_queue_len, stack_size, status]) of
            [_, {_, Words}, _] = Quick -> {Quick, process_info(Pid, [ferrotrace_stack:item(Words) | More])};
            undefined -> undefined
        end,
    case Answers of
        {[{_, Mailbox}, _, {_, Status}], [Where | Rest]} ->
            #{
                pid => Pid,
                status => Status,
                mailbox => Mailbox,
                place => ferrotrace_stack:place(Where),
                stack => ferrotrace_stack:frames(Where),
                monitors => case Rest of [{_, All}] -> processes(All, ?MOST_MONITORS); [] -> unknown end
            };
        _ ->
            undefined
    end.

-spec processes([{process | port, term()}], Most :: pos_integer()) -> [pid()].
processes(Monitors, Most) ->
    Find = fun({Name, Node}) when Node =:= node() -> whereis(Name); (Other) -> Other end,
    [Pid || {process, Target} <- lists:sublist(Monitors, Most), Pid <- [Find(Target)], is_pid(Pid)].

%% For each of some processes that are at one place, the one that it waits for.
-spec targets([seen()]) -> [pid() | undefined].
targets(Waiters) ->
    Lists = [case Monitors of unknown -> []; _ -> lists:usort(Monitors) end || #{monitors := Monitors} <- Waiters],
    Counts = maps:groups_from_list(fun(Pid) -> Pid end, lists:append(Lists)),
    Scores = maps:map(fun(Pid, Same) -> score(Pid, length(Same)) end, Counts),
    Best = fun(Candidates) ->
        case lists:reverse(lists:sort([{map_get(Pid, Scores), Pid} || Pid <- Candidates])) of
            [{Score, _}, {Score, _} | _] -> undefined;
            [{_, Pid} | _] -> Pid;
            [] -> undefined
        end
    end,
    lists:map(Best, Lists).

-spec score(pid(), Waiters :: pos_integer()) ->
    {HasMail :: boolean(), pos_integer(), IsAtWork :: boolean(), boolean()}.
score(Pid, Waiters) ->
    case node(Pid) =:= node() andalso process_info(Pid, [message_queue_len, status, registered_name]) of
        [{_, Mailbox}, {_, Status}, {_, Name}] -> {Mailbox > 0, Waiters, Status =/= waiting, is_atom(Name)};
        _ -> {false, Waiters, false, false}
    end.

%% The processes to which an idle server may have lent something. Most pools monitor those. DBConnection
%% gives each an ETS table, of which it stays the heir.
-spec holders(pid(), HasFewMonitors :: boolean()) -> [pid()].
holders(Pid, HasFewMonitors) ->
    Tables = [Id || erlang:system_info(ets_count) =< ?MOST_TABLES, Id <- ets:all(), ets:info(Id, heir) =:= Pid],
    case [Owner || Table <- Tables, Owner <- [ets:info(Table, owner)], is_pid(Owner), Owner =/= Pid] of
        [] ->
            Lists = [All || HasFewMonitors, {_, All} <- [process_info(Pid, monitors)]],
            [Holder || All <- Lists, Holder <- processes(All, ?MOST_OF_A_LENDER), node(Holder) =:= node()];
        Owners ->
            Owners
    end.

%% The other end of the sockets of some processes. Connections to one service have its port in common. Where
%% several have nothing in common, they are those of the node's clients.
-spec peer([pid()]) -> #{peer => binary(), inbound => true}.
peer(Owners) ->
    Ends = [Some || Owner <- Owners, [_ | _] = Some <- [ends(Owner)]],
    ByPort = maps:groups_from_list(fun({_, Port}) -> Port end, [End || Some <- Ends, End <- lists:ukeysort(2, Some)]),
    case {Ends, lists:reverse(lists:sort([{length(Same), hd(Same)} || Same <- maps:values(ByPort)]))} of
        {[], _} -> #{};
        {[_], [{_, End}]} -> #{peer => address(End)};
        {[_], _} -> #{};
        {_, [{Count, End} | _]} when Count > 1, 2 * Count >= length(Ends) -> #{peer => address(End)};
        _ -> #{inbound => true}
    end.

%% A socket of the `socket` module monitors its owner. Of several, those with unsent bytes are the ones in use.
-spec ends(pid()) -> [{inet:ip_address(), inet:port_number()}].
ends(Pid) ->
    Tied = lists:append([Some || [_ | _] = Both <- [process_info(Pid, [links, monitored_by])], {_, Some} <- Both]),
    Sockets = lists:sublist([Id || Id <- Tied, not is_pid(Id)], ?MOST_SOCKETS),
    Clogged = [Port || Port <- Sockets, is_port(Port), {_, Bytes} <- [erlang:port_info(Port, queue_size)], Bytes > 0],
    lists:flatmap(fun other_end/1, case Clogged of [] -> Sockets; _ -> Clogged end).

-spec other_end(port() | reference()) -> [{inet:ip_address(), inet:port_number()}].
other_end(Port) when is_port(Port) ->
    IsTcp = erlang:port_info(Port, name) =:= {name, "tcp_inet"},
    [End || IsTcp, {ok, {Address, _} = End} <- [prim_inet:peername(Port)], is_tuple(Address)];
other_end(Resource) ->
    try apply(prim_socket, peername, [Resource]) of
        {ok, #{addr := Address, port := Port}} -> [{Address, Port}];
        _ -> []
    catch
        error:_ -> []
    end.

-spec address({inet:ip_address(), inet:port_number()}) -> binary().
address({Address, Port}) ->
    Host = if tuple_size(Address) =:= 4 -> inet:ntoa(Address); true -> [$[, inet:ntoa(Address), $]] end,
    iolist_to_binary([Host, $:, integer_to_list(Port)]).
