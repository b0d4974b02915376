%% Measures ETS tables with the binaries that they keep alive, and picks those worth recording.
%%
%% A table does not count big binaries in its own memory. The VM can list them, but that takes as
%% long as the table is big. So only small tables are asked, and big ones are estimated from some
%% of their rows. Each round does that for a few milliseconds, and tables take turns.
-module(ferrotrace_tables).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/0, measure/1]).

-export_type([t/0]).

%% The most rows and words that a table may have for its binaries to be listed.
-define(SMALL_ROWS, 20000).
-define(SMALL_WORDS, 1000000).
%% An estimate reads up to this many rows, and about this many words.
-define(SAMPLE_ROWS, 500).
-define(SAMPLE_WORDS, 100000).
-define(TURN_MICROSECONDS, 5000).
%% A table whose size has changed goes ahead of others by this many rounds.
-define(HEAD_START, 10).
%% This many of the largest are recorded, and as many of those that have grown most.
-define(RECORDED, 10).
%% A table that keeps this many bytes of binaries has so many rows looked at, for how much of those they show.
-define(MANY_BINARIES, (8 bsl 20)).
-define(SHOWN_ROWS, 20).

-record(table, {
    rows = 0 :: non_neg_integer(),
    bytes = 0 :: non_neg_integer(),
    binaries = 0 :: non_neg_integer(),
    measure = unknown :: exact | estimated | unknown,
    %% The round of its last turn, and its bytes and binaries together at its first.
    turn = -?HEAD_START :: integer(),
    first :: non_neg_integer() | undefined
}).

-opaque t() :: {Round :: non_neg_integer(), #{ets:tid() => #table{}}}.

-spec new() -> t().
new() ->
    {0, #{}}.

-spec measure(t()) -> {[map()], t()}.
measure({Round, Earlier}) ->
    %% One that is made during the trace has grown from nothing.
    Fresh = #table{first = if Round > 0 -> 0; true -> undefined end},
    Queue = lists:sort([
        {Turn - if {Rows, Bytes} =/= {Old#table.rows, Old#table.bytes} -> ?HEAD_START; true -> 0 end, Id,
            Old#table{rows = Rows, bytes = Bytes}}
     || Name <- ets:all(), Id <- [info(Name, id)], Rows <- [info(Id, size)], Words <- [info(Id, memory)],
        is_integer(Rows), is_integer(Words), Bytes <- [Words * erlang:system_info(wordsize)],
        #table{turn = Turn} = Old <- [maps:get(Id, Earlier, Fresh)]
    ]),
    Tables = take_turns(Queue, Round, erlang:monotonic_time(microsecond) + ?TURN_MICROSECONDS),
    Known = [{Id, weight(Table), First} || {Id, #table{first = First} = Table} <- Tables, First =/= undefined],
    Most = fun(Keyed) -> [Id || {Minus, Id} <- lists:sublist(lists:sort(Keyed), ?RECORDED), Minus < 0] end,
    Largest = Most([{-Weight, Id} || {Id, Weight, _} <- Known]),
    Grown = Most([{First - Weight, Id} || {Id, Weight, First} <- Known]),
    Now = maps:from_list(Tables),
    Entry = fun(Id) -> entry(Id, map_get(Id, Now), maps:get(Id, Earlier, Fresh)) end,
    Living = [Found || #{owner := Owner} = Found <- lists:map(Entry, lists:uniq(Largest ++ Grown)), is_pid(Owner)],
    {Living, {Round + 1, Now}}.

%% A table can go at any moment.
-spec info(ets:table() | undefined, atom()) -> term().
info(undefined, _) -> undefined;
info(Table, Item) -> ets:info(Table, Item).

-spec weight(#table{}) -> non_neg_integer().
weight(#table{bytes = Bytes, binaries = Binaries}) ->
    Bytes + Binaries.

-spec entry(ets:tid(), #table{}, #table{}) -> map().
entry(Id, #table{measure = Measure} = Table, Before) ->
    Sizes = fun(#table{rows = Rows, bytes = Bytes, binaries = Binaries}) ->
        #{rows => Rows, bytes => Bytes, binaries => Binaries}
    end,
    Entry = (maps:merge(Sizes(Table), try shown(Id, Table) catch error:_ -> #{} end))#{
        id => Id, name => info(Id, name), owner => info(Id, owner), measure => Measure
    },
    if Before#table.first =:= undefined -> Entry; true -> Entry#{before => Sizes(Before)} end.

%% A slice of a binary keeps all of it. This estimates the bytes that the rows' binaries have themselves.
-spec shown(ets:tid(), #table{}) -> #{shown => non_neg_integer()}.
shown(Id, #table{rows = Rows, bytes = Bytes, binaries = Binaries}) when
    Binaries >= ?MANY_BINARIES, Bytes * ?SHOWN_ROWS =< 8 * ?SAMPLE_WORDS * Rows
->
    true = lists:member(ets:info(Id, type), [set, ordered_set]),
    PerRow = in_helper(fun() -> Some = both_ends(Id, ?SHOWN_ROWS div 2), binary_bytes(Some) / length(Some) end),
    #{shown => round(PerRow * Rows)};
shown(_, _) ->
    #{}.

-spec binary_bytes(term()) -> non_neg_integer().
binary_bytes(Binary) when is_bitstring(Binary) -> byte_size(Binary);
binary_bytes([Head | Tail]) -> binary_bytes(Head) + binary_bytes(Tail);
binary_bytes(Tuple) when is_tuple(Tuple) -> binary_bytes(tuple_to_list(Tuple));
binary_bytes(Map) when is_map(Map) -> binary_bytes(maps:to_list(Map));
binary_bytes(Fun) when is_function(Fun) -> binary_bytes(element(2, erlang:fun_info(Fun, env)));
binary_bytes(_) -> 0.

-spec both_ends(ets:tid(), Half :: pos_integer()) -> [tuple()].
both_ends(Id, Half) ->
    Everything = [{'_', [], ['$_']}],
    element(1, ets:select(Id, Everything, Half)) ++ element(1, ets:select_reverse(Id, Everything, Half)).

-spec take_turns([{integer(), ets:tid(), #table{}}], non_neg_integer(), integer()) -> [{ets:tid(), #table{}}].
take_turns([], _, _) ->
    [];
take_turns([{_, Id, #table{bytes = Bytes, first = First} = Table} | Queue], Round, Deadline) ->
    {Measure, Binaries} = try binaries(Id, Table) catch error:_ -> {unknown, 0} end,
    Weight = if First =:= undefined -> Bytes + Binaries; true -> First end,
    Measured = {Id, Table#table{binaries = Binaries, measure = Measure, turn = Round, first = Weight}},
    case erlang:monotonic_time(microsecond) < Deadline of
        true -> [Measured | take_turns(Queue, Round, Deadline)];
        false -> [Measured | [{Other, without_turn(Waiting)} || {_, Other, Waiting} <- Queue]]
    end.

%% An empty table needs no turn to be known, and all that it gains later is growth.
-spec without_turn(#table{}) -> #table{}.
without_turn(#table{rows = 0, bytes = Bytes, first = undefined} = Table) -> Table#table{measure = exact, first = Bytes};
without_turn(Table) -> Table.

%% Raises for a big table that is private, or whose rows are huge. Also for a bag, of which the VM
%% reads all of a key's rows without yielding.
-spec binaries(ets:tid(), #table{}) -> {exact | estimated, non_neg_integer()}.
binaries(_, #table{rows = 0}) ->
    {exact, 0};
binaries(Id, #table{rows = Rows, bytes = Bytes}) when Rows =< ?SMALL_ROWS, Bytes =< 8 * ?SMALL_WORDS ->
    {exact, lists:sum([Size || {_, Size, _} <- lists:ukeysort(1, ets:info(Id, binary))])};
binaries(Id, #table{rows = Rows, bytes = Bytes}) ->
    true = lists:member(ets:info(Id, type), [set, ordered_set]),
    Half = min(?SAMPLE_ROWS, 8 * ?SAMPLE_WORDS * Rows div Bytes) div 2,
    {estimated, round(in_helper(fun() -> per_row(Id, Half) end) * Rows)}.

%% The rows that it copies go with it. Where the fun fails, this gives no number.
-spec in_helper(fun(() -> float())) -> float() | unknown.
in_helper(Fun) ->
    Caller = self(),
    Run = fun() -> Caller ! {self(), try Fun() catch error:_ -> unknown end} end,
    Pid = ferrotrace_own:spawn(Run, [link, {priority, high}]),
    receive {Pid, Result} -> Result end.

%% In a process that holds no other binary. One that is shared counts in equal parts for its holders.
-spec per_row(ets:tid(), pos_integer()) -> float().
per_row(Id, Half) ->
    put(rows, both_ends(Id, Half)),
    {binary, Held} = process_info(self(), binary),
    Part = fun([{_, Size, Holders} | _] = Ours) -> length(Ours) * Size / max(1, Holders - length(Ours)) end,
    ByBinary = maps:groups_from_list(fun({Binary, _, _}) -> Binary end, Held),
    lists:sum(lists:map(Part, maps:values(ByBinary))) / length(get(rows)).
