%% The source of the `memory` records of `sample_memory`.
%%
%% Every sample has the totals. Allocators and tables take longer the more of them there are, so
%% they are left out of as many samples as keeps their share of one scheduler small.
-module(ferrotrace_memory).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(ferrotrace_source).

-export([interval/1, init/1, sample/2]).

%% After a look at allocators and tables, this many times as long passes before the next.
-define(REST, 30).
%% The totals are read again, up to so many times, if our own processes changed by more bytes meanwhile.
-define(TRIES, 10).
-define(STEADY_BYTES, 200000).

-record(memory, {
    recorder :: ferrotrace_recorder:t(),
    thresholds :: ferrotrace_thresholds:t(),
    tables = ferrotrace_tables:new() :: ferrotrace_tables:t(),
    %% That of the looks at allocators and tables.
    pace :: ferrotrace_pace:t()
}).

-spec interval(ferrotrace_options:t()) -> pos_integer() | off.
interval(Options) ->
    maps:get(sample_memory, Options, off).

-spec init(ferrotrace_source:context()) -> #memory{}.
init(#{recorder := Recorder, plan := #{options := Options} = Plan}) ->
    Thresholds = ferrotrace_thresholds:new(memory, Recorder, Plan),
    #memory{recorder = Recorder, thresholds = Thresholds, pace = ferrotrace_pace:new(Options, 0.15, ?REST)}.

-spec sample(ferrotrace_source:occasion(), #memory{}) -> #memory{}.
sample(snapshot, Memory) ->
    Memory;
sample(Occasion, #memory{recorder = Recorder, thresholds = Thresholds, pace = Pace} = Memory) ->
    Kinds = without_own(?TRIES),
    Sampled =
        case Occasion =:= periodic andalso not ferrotrace_pace:is_due(Pace) of
            true ->
                ferrotrace_recorder:sample(Recorder, memory, undefined, Kinds),
                Memory;
            false ->
                sample_in_detail(Kinds, Memory)
        end,
    Sampled#memory{thresholds = ferrotrace_thresholds:check([{undefined, maps:get(total, Kinds, 0)}], [], Thresholds)}.

-spec sample_in_detail(#{atom() => term()}, #memory{}) -> #memory{}.
sample_in_detail(Kinds, #memory{recorder = Recorder, tables = Earlier, pace = Pace} = Memory) ->
    Start = erlang:monotonic_time(microsecond),
    {Largest, Tables} = ferrotrace_tables:measure(Earlier),
    Allocators = lists:flatmap(fun allocator/1, erlang:system_info(alloc_util_allocators)),
    End = erlang:monotonic_time(microsecond),
    ferrotrace_recorder:sample(Recorder, memory, undefined, Kinds#{allocators => Allocators, tables => Largest}),
    Memory#memory{tables = Tables, pace = ferrotrace_pace:rest(End - Start, Pace)}.

%% Measuring a big node takes heaps that would pass for its own growth.
-spec without_own(Tries :: pos_integer()) -> #{atom() => non_neg_integer()}.
without_own(Tries) ->
    Before = own_bytes(),
    Kinds = kinds(),
    Own = own_bytes(),
    case Tries > 1 andalso abs(Own - Before) > ?STEADY_BYTES of
        true ->
            receive after 5 -> without_own(Tries - 1) end;
        false ->
            Less = fun(_, Bytes) -> max(0, Bytes - Own) end,
            maps:merge(Kinds, maps:map(Less, maps:with([total, processes], Kinds)))
    end.

-spec own_bytes() -> non_neg_integer().
own_bytes() ->
    lists:sum([Bytes || Pid <- ferrotrace_tracer:hidden(), {_, Bytes} <- [process_info(Pid, memory)]]).

%% A VM with an allocator switched off does not know them.
-spec kinds() -> #{atom() => non_neg_integer()}.
kinds() ->
    try
        maps:from_list(erlang:memory([total, processes, system, binary, ets, code, atom]))
    catch
        error:notsup -> #{}
    end.

-spec allocator(atom()) -> [map()].
allocator(Name) ->
    Instances = [Info || [_ | _] = All <- [erlang:system_info({allocator, Name})], {instance, _, Info} <- All],
    Carriers = [Some || Info <- Instances, {Kind, Some} <- Info, lists:member(Kind, [mbcs, mbcs_pool, sbcs])],
    Blocks = [Some || Info <- Carriers, {blocks, ByType} <- Info, {_, Some} <- ByType],
    Sum = fun(Key, Lists) -> lists:sum([element(2, Item) || List <- Lists, Item <- List, element(1, Item) =:= Key]) end,
    %% Its own three operations come first, each counted in billions and the rest.
    Calls = fun(N) ->
        Counts = [lists:nth(N, All) || Info <- Instances, {calls, All} <- Info],
        lists:sum([Giga * 1000000000 + Rest || {_, Giga, Rest} <- Counts])
    end,
    [#{
        name => Name,
        blocks => Sum(count, Blocks),
        block_bytes => Sum(size, Blocks),
        carriers => Sum(carriers, Carriers),
        carrier_bytes => Sum(carriers_size, Carriers),
        allocs => Calls(1),
        frees => Calls(2),
        reallocs => Calls(3)
    } || Instances =/= []].
