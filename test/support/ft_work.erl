%% A server with several kinds of work, each of which fits in one time slice.
-module(ft_work).

-export([start/0, kinds/0, request/2, kind_of/1, deep/2, loop/1, selects/1]).
-export([init/1, handle_call/3, handle_cast/2]).
-export([loops/1, bifs/1, tables/1, maps/1, nif/1, dirty_nif/1, collections/1]).
-export([spin/1, dirty_spin/1, block/1, release/0, take_signal/0, drop_signal_flag/0, has_signal/0]).
-export([reset_signals/0, forbid/1, first_half/1, second_half/1, doze/1, lost_signals/1, stacks/0]).
-export([false_stacks/1, with_table/1]).

-on_load(load/0).

load() ->
    erlang:load_nif(filename:rootname(code:where_is_file("ft_work.beam")), 0).

spin(_) -> erlang:nif_error(not_loaded).
dirty_spin(_) -> erlang:nif_error(not_loaded).
block(_) -> erlang:nif_error(not_loaded).
doze(_) -> erlang:nif_error(not_loaded).
lost_signals(_) -> erlang:nif_error(not_loaded).
release() -> erlang:nif_error(not_loaded).
take_signal() -> erlang:nif_error(not_loaded).
drop_signal_flag() -> erlang:nif_error(not_loaded).
has_signal() -> erlang:nif_error(not_loaded).
reset_signals() -> erlang:nif_error(not_loaded).
forbid(_) -> erlang:nif_error(not_loaded).

kinds() ->
    [loops, bifs, tables, maps, nif, dirty_nif, collections].

%% For each of those: the state of a sample in it, and the innermost frames.
stacks() ->
    [
        {erlang, [{ft_work, arithmetic, 2}, {ft_work, loops, 1}]},
        {native, [{erlang, phash2, 1}, {ft_work, bifs, 1}]},
        {native, [{ets, lookup, 2}, {ft_work, look_up, 2}, {ft_work, tables, 1}]},
        {native, [{ft_work, update, 2}, {ft_work, maps, 1}]},
        {native, [{ft_work, spin, 1}, {ft_work, nif, 1}]},
        {dirty, [{ft_work, dirty_spin, 1}, {ft_work, dirty_nif, 1}]},
        {gc, [{erlang, garbage_collect, 0}, {ft_work, collections, 1}]}
    ].

%% Those that lack a caller, or have one kind of work inside another.
false_stacks(Stacks) ->
    Callers = #{arithmetic => loops, look_up => tables, update => maps},
    Kinds = fun(Stack) -> [Name || {?MODULE, Name, 1} <- Stack, lists:member(Name, kinds())] end,
    [Stack || [{?MODULE, Name, 2}, {_, Caller, _} | _] = Stack <- Stacks, maps:get(Name, Callers, Caller) =/= Caller] ++
        [Stack || Stack <- Stacks, length(Kinds(Stack)) > 1].

start() ->
    element(2, {ok, _} = gen_server:start(?MODULE, [], [{spawn_opt, [{min_heap_size, 100000}]}])).

%% Does the work of these kinds in turn.
request(Server, Kinds) ->
    gen_server:call(Server, Kinds, infinity).

%% The kind of work that a sampled stack is in.
kind_of(Stack) ->
    hd([Name || {?MODULE, Name, 1} <- Stack, lists:member(Name, kinds())] ++ [other]).

init([]) ->
    Table = ets:new(?MODULE, [ordered_set]),
    ets:insert(Table, [{Key, lists:seq(1, 20)} || Key <- lists:seq(1, 1000)]),
    Numbers = [erlang:phash2(Key) || Key <- lists:seq(1, 3000)],
    {ok, #{table => Table, numbers => Numbers, map => maps:from_keys(lists:seq(1, 1000), 0)}}.

handle_call(Kinds, _, State) ->
    {reply, length([?MODULE:Kind(State) || Kind <- Kinds]), State}.

handle_cast(_, State) ->
    {noreply, State}.

%% None of these ends in a tail call, so each stays on the stack.
loops(_) -> [arithmetic(3000, 1)].
bifs(#{numbers := Numbers}) -> [erlang:phash2(Numbers), erlang:phash2(Numbers, 77)].
tables(#{table := Table}) -> [look_up(Table, 300)].
maps(#{map := Map}) -> [map_size(update(Map, 500))].
nif(_) -> [spin(30000)].
dirty_nif(_) -> [dirty_spin(60000)].
collections(_) -> [erlang:garbage_collect()].

first_half(Steps) -> [arithmetic(Steps, 1)].
second_half(Steps) -> [arithmetic(Steps, 1)].

arithmetic(0, Sum) -> Sum;
arithmetic(Steps, Sum) -> arithmetic(Steps - 1, ((Sum * 7919 + Steps) rem (Steps + 10007) * 31) rem (Steps + 101)).

look_up(_, 0) -> ok;
look_up(Table, Key) -> [_] = ets:lookup(Table, Key), look_up(Table, Key - 1).

update(Map, 0) -> Map;
update(Map, Key) -> update(Map#{Key => Key}, Key - 1).

%% Runs the fun under this many frames, of two functions in turn.
deep(0, Fun) -> [Fun()];
deep(Depth, Fun) -> [deeper(Depth - 1, Fun)].

deeper(Depth, Fun) -> [deep(Depth, Fun)].

selects(Table) ->
    [ets:select_count(Table, [{{'$1', '_'}, [{'>', {'*', {'rem', '$1', 7}, {'rem', '$1', 5}}, 99}], [true]}])].

loop(Fun) ->
    _ = Fun(),
    loop(Fun).

%% Calls the fun again and again, with a table that is empty.
with_table(Fun) ->
    Table = ets:new(rows, []),
    loop(fun() -> Fun(Table) end).
