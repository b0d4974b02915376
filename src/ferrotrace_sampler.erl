%% The process that writes the `memory` records of `sample_memory`.
%%
%% Every sample has the totals. Allocators and tables take longer the more of them there are, so
%% they are left out of as many samples as keeps their share of one scheduler small.
-module(ferrotrace_sampler).
-include("ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([start/2, stop/1]).

%% After a look at allocators and tables, this many times as long passes before the next.
-define(REST, 30).
%% How long a trace waits for its first and its last sample.
-define(PATIENCE_MS, 500).

-record(sampler, {
    recorder :: ferrotrace_recorder:t(),
    interval :: pos_integer(),
    tables = ferrotrace_tables:new() :: ferrotrace_tables:t(),
    %% Monotonic milliseconds, and microseconds.
    next :: integer(),
    rested :: integer()
}).

-spec start(ferrotrace_recorder:t(), ferrotrace_options:t()) -> pid() | undefined.
start(Recorder, #{sample_memory := Interval}) ->
    {Trace, Now} = {self(), erlang:monotonic_time(millisecond)},
    Sampler = #sampler{recorder = Recorder, interval = Interval, next = Now, rested = 1000 * Now},
    Pid = ferrotrace_own:spawn(fun() -> monitor(process, Trace), loop(Sampler) end, []),
    sample_now(Pid),
    Pid;
start(_, #{}) ->
    undefined.

-spec stop(pid() | undefined) -> term().
stop(undefined) ->
    ok;
stop(Pid) ->
    sample_now(Pid),
    exit(Pid, kill).

-spec sample_now(pid()) -> term().
sample_now(Pid) ->
    Alias = monitor(process, Pid, [{alias, reply_demonitor}]),
    Pid ! {sample, Alias},
    receive
        Alias -> ok;
        {'DOWN', Alias, _, _, _} -> ok
    after ?PATIENCE_MS ->
        demonitor(Alias, [flush])
    end.

-spec loop(#sampler{}) -> ok.
loop(#sampler{next = Last, interval = Interval} = Sampler) ->
    Now = erlang:monotonic_time(millisecond),
    Next = Last + Interval * (1 + max(0, Now - Last) div Interval),
    Timer = erlang:start_timer(Next, self(), sample, [{abs, true}]),
    receive
        {timeout, Timer, sample} ->
            loop(sample(erlang:monotonic_time(microsecond) >= Sampler#sampler.rested, Sampler#sampler{next = Next}));
        {sample, Alias} ->
            Sampled = sample(true, Sampler),
            Alias ! Alias,
            _ = erlang:cancel_timer(Timer),
            loop(Sampled);
        {'DOWN', _, _, _, _} ->
            ok
    end.

-spec sample(InDetail :: boolean(), #sampler{}) -> #sampler{}.
sample(false, #sampler{recorder = Recorder} = Sampler) ->
    ferrotrace_recorder:sample(Recorder, kinds()),
    Sampler;
sample(true, #sampler{recorder = Recorder, tables = Earlier} = Sampler) ->
    Kinds = kinds(),
    Start = erlang:monotonic_time(microsecond),
    {Largest, Tables} = ferrotrace_tables:measure(Earlier),
    Allocators = lists:flatmap(fun allocator/1, erlang:system_info(alloc_util_allocators)),
    End = erlang:monotonic_time(microsecond),
    ferrotrace_recorder:sample(Recorder, Kinds#{allocators => Allocators, tables => Largest}),
    Sampler#sampler{tables = Tables, rested = End + ?REST * (End - Start)}.

%% A VM with an allocator switched off does not know them.
-spec kinds() -> #{atom() => term()}.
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
