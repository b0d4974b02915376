%% Counts the node's ports, sockets and ETS tables by the kind of process that owns them.
%%
%% Of very many it asks a sample, which is chosen by a hash so that it stays the same from one time to the next.
-module(ferrotrace_owners).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/0, count/1]).

-export_type([t/0]).

-define(MOST_ASKED, 2000).
%% So many owners are recorded, of those that have most of each.
-define(LEADERS, 4).
-define(PATIENCE_MS, 100).

-type class() :: ports | tables.
%% What it is, such as `sockets`, and the kind of its owner.
-type key() :: {sockets | ports | tables, ferrotrace_kind:t()}.
%% One of how many was asked, and what each of those was.
-type sample() :: {Stride :: pos_integer(), #{term() => key()}}.
-opaque t() :: {#{class() => sample()}, Kinds :: #{pid() => ferrotrace_kind:t()}}.

-spec new() -> t().
new() ->
    {#{}, #{}}.

-spec count(t()) -> {[map()], t()}.
count({Earlier, KnownKinds}) ->
    Asked = [{ports, ask(erlang:ports() ++ sockets())}, {tables, ask(ets:all())}],
    Owners = lists:usort([Owner || {_, {_, Answers}} <- Asked, {_, {_, Owner, _}} <- Answers]),
    Kind = fun(Pid) -> ferrotrace_kind:of_process(Pid, fun() -> stack(Pid) end) end,
    IsNew = fun(Pid) -> not is_map_key(Pid, KnownKinds) andalso not ferrotrace_tracer:is_hidden(Pid) end,
    {Learnt, _} = ferrotrace_ask:each(Kind, lists:filter(IsNew, Owners)),
    Kinds = maps:merge(maps:with(Owners, KnownKinds), maps:from_list(Learnt)),
    Counted = [{Class, entries(Sample, Kinds, maps:get(Class, Earlier, none))} || {Class, Sample} <- Asked],
    Samples = maps:from_list([{Class, Sample} || {Class, {_, Sample}} <- Counted]),
    {lists:append([Entries || {_, {Entries, _}} <- Counted]), {Samples, Kinds}}.

%% Those of the `socket` module, which a server knows.
-spec sockets() -> [socket:socket()].
sockets() ->
    case erlang:module_loaded(socket) andalso ferrotrace_own:within(?PATIENCE_MS, fun socket:which_sockets/0) of
        {ok, Sockets} -> Sockets;
        _ -> []
    end.

-spec stack(pid()) -> ferrotrace_stack:t().
stack(Pid) ->
    Answers = [process_info(Pid, ferrotrace_stack:item(Words)) || {_, Words} <- [process_info(Pid, stack_size)]],
    lists:append([ferrotrace_stack:frames(Answer) || {_, _} = Answer <- Answers]).

-spec ask([Id]) -> {Stride :: pos_integer(), [{Id, {sockets | ports | tables, pid(), non_neg_integer()}}]}.
ask(All) ->
    Stride = hd([Power || N <- lists:seq(0, 30), Power <- [1 bsl N], length(All) =< Power * ?MOST_ASKED]),
    Ask = fun(Id) -> try what(Id) catch error:_ -> undefined end end,
    {Stride, element(1, ferrotrace_ask:each(Ask, [Id || Id <- All, erlang:phash2(Id, Stride) =:= 0]))}.

%% What it is, its owner, and the bytes that wait in it to be sent. It raises for one that has gone.
-spec what(port() | socket:socket() | ets:table()) -> {sockets | ports | tables, pid(), non_neg_integer()}.
what(Port) when is_port(Port) ->
    [{_, Driver}, {_, Owner}, {_, Queued}] = [erlang:port_info(Port, Item) || Item <- [name, connected, queue_size]],
    {case lists:suffix("_inet", Driver) of true -> sockets; false -> ports end, Owner, Queued};
what(Socket) when is_tuple(Socket) ->
    {ok, Owner} = socket:getopt(Socket, {otp, controlling_process}),
    {sockets, Owner, 0};
what(Table) ->
    case ets:info(Table, owner) of Owner when is_pid(Owner) -> {tables, Owner, 0} end.

-spec entries({pos_integer(), [{term(), tuple()}]}, #{pid() => ferrotrace_kind:t()}, sample() | none) ->
    {[map()], sample()}.
entries({Stride, Answers}, Kinds, Earlier) ->
    Rows = [{{What, Kind}, Id, Owner, Queued} || {Id, {What, Owner, Queued}} <- Answers, #{Owner := Kind} <- [Kinds]],
    Now = maps:from_list([{Id, Key} || {Key, Id, _, _} <- Rows]),
    Entry = fun({_, {What, Kind} = Key, [{_, _, Pid, _} | _] = Some}) ->
        (changes(Key, {Stride, Now}, Earlier))#{
            what => What,
            kind => ferrotrace_kind:as_recorded(Kind),
            pid => Pid,
            shared => lists:any(fun({_, _, Owner, _}) -> Owner =/= Pid end, Some),
            count => Stride * length(Some),
            queued => Stride * lists:sum([Queued || {_, _, _, Queued} <- Some])
        }
    end,
    ByKey = maps:groups_from_list(fun({Key, _, _, _}) -> Key end, Rows),
    Counted = [{length(Some), Key, Some} || {Key, Some} <- maps:to_list(ByKey)],
    {lists:map(Entry, ferrotrace_census:greatest(1, ?LEADERS, Counted)), {Stride, Now}}.

%% What was opened and closed is known only between two samples of the same size.
-spec changes(key(), Now :: sample(), Earlier :: sample() | none) -> #{opened | closed => non_neg_integer()}.
changes(Key, {Stride, Now}, {Stride, Earlier}) ->
    Only = fun(These, Those) ->
        Stride * map_size(maps:filter(fun(Id, Its) -> Its =:= Key andalso not is_map_key(Id, Those) end, These))
    end,
    #{opened => Only(Now, Earlier), closed => Only(Earlier, Now)};
changes(_, _, _) ->
    #{}.
