%% Samples of memory, and what is made of them.
-module(memory_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

all() -> ft:cases(?MODULE).

sampled(Options, Work) ->
    {ok, Trace} = ferrotrace:start([], maps:merge(#{sample_memory => 60000}, Options)),
    Work(),
    {ok, _} = ferrotrace:stop(Trace),
    Trace.

t_a_sample_agrees_with_the_vm(_) ->
    ft_peer:run(fun() ->
        Grow = fun() -> put(kept, [binary:copy(<<N>>, 1 bsl 20) || N <- lists:seq(1, 50)]) end,
        [First, Last] = ft_record:records(memory,
            sampled(#{max_term_bytes => 0, detail => minimal, redact => [name]}, Grow)),
        ?assertEqual(50, round((map_get(binary, Last) - map_get(binary, First)) / (1 bsl 20))),
        [Before, After] = [One
            || Sample <- [First, Last], #{name := binary_alloc} = One <- map_get(allocators, Sample)],
        #{block_bytes := Blocks, carrier_bytes := Carriers, allocs := Allocs, frees := Frees} = After,
        ?assertEqual(50, round((Blocks - map_get(block_bytes, Before)) / (1 bsl 20))),
        ?assert(Carriers >= Blocks andalso Allocs - Frees >= 50 andalso map_get(blocks, After) >= 50)
    end).

t_the_binaries_that_tables_pin(_) ->
    ft_peer:run(fun() ->
        Fill = fun(Name, Access, Rows, Make) ->
            ets:insert(ets:new(Name, Access), [{N, Make(N)} || N <- lists:seq(1, Rows)])
        end,
        Slice = fun(N) -> binary:part(binary:copy(<<N:32>>, 250), 0, 100) end,
        Shared = binary:copy(<<0>>, 5000000),
        {ok, Trace} = ferrotrace:start([], #{sample_memory => 10}),
        [Fill(Name, Access, Rows, Make) || {Name, Access, Rows, Make} <- [
            {slices, [private], 1000, Slice}, {shared, [], 1000, fun(_) -> Shared end},
            {big, [ordered_set], 50000, Slice}, {secret, [private], 50000, Slice}, {bag, [bag], 50000, Slice}
        ]],
        garbage_collect(),
        Pins = fun(#{tables := Tables}) ->
            [{Measure, Bytes} || Name <- [slices, shared, big, secret, bag],
                #{name := Found, measure := Measure, binaries := Bytes} <- Tables, Found =:= Name]
        end,
        ft:until(fun() ->
            Pins(lists:last([Sample || #{tables := _} = Sample <- ft_record:records(memory, Trace)])) =:=
                [{exact, 1000000}, {exact, 5000000}, {estimated, 50000000}, {unknown, 0}, {unknown, 0}]
        end)
    end).

t_tables_that_come_and_go_and_a_rare_event_survive_sampling(_) ->
    Churn = spawn(fun Churn() -> ets:delete(ets:new(ft_churn, [named_table])), Churn() end),
    {ok, Trace} = ferrotrace:start([], #{sample_memory => 10, ring => 16384}),
    ferrotrace:mark(early),
    ft:until(fun() ->
        map_get(ring_seconds, ferrotrace:info(Trace)) > 0 andalso length(ft_record:records(memory, Trace)) > 20
    end),
    ?assertEqual([early], ft_record:records(mark, Trace)),
    ?assertMatch({ok, #{events := 0, dropped := 0}}, ferrotrace:stop(Trace)),
    exit(Churn, kill).

t_the_report(Config) ->
    [Path, Plot] = [ft:path(Name, Config) || Name <- ["memory.ftr", "memory.svg"]],
    ft_peer:run(fun() ->
        Grow = fun Grow(Kept) ->
            garbage_collect(),
            receive {more, From} -> From ! done, Grow([lists:seq(1, 100000) | Kept]) end
        end,
        register(hoarder, spawn(fun() -> Grow([]) end)),
        ets:insert(ets:new(steady, []), [{N} || N <- lists:seq(1, 200000)]),
        Work = fun() ->
            ets:insert(ets:new('<b>&\n', []), {1, binary:copy(<<0>>, 1 bsl 20)}),
            [receive done -> ok end || _ <- lists:seq(1, 6), _ <- [hoarder ! {more, self()}]]
        end,
        sampled(#{file => Path, events => [gc], procs => [hoarder]}, Work)
    end),
    [_, _, First, Second | _] = ft_record:text(["memory", "-o", Plot, Path]),
    ?assertMatch({match, _}, re:run(First, "MiB  process <[\\d.]+> hoarder")),
    ?assertMatch({match, _}, re:run(Second, "\\+1.0MiB  ETS table '<b>&\\\\n'")),
    {ok, Svg} = file:read_file(Plot),
    ?assertMatch({{_, _}, nomatch}, {binary:match(Svg, <<"&lt;b&gt;&amp;\\n">>), binary:match(Svg, <<"<b>">>)}),
    ?assertMatch({match, _}, re:run(ft_record:text(["memory", "--json", "--interval", "1h", Path]),
        "\"interval_ns\": 3600000000000,.*\"samples\": 2,")).

t_refusals(Config) ->
    Path = ft:path("plain.ftr", Config),
    ?assertEqual({error, {bad_option, sample_memory, 1}}, ferrotrace:start([], #{sample_memory => 1})),
    ?assertEqual({error, {keeps_nothing, sample_memory}}, ferrotrace:open(#{sample_memory => 100, detail => count})),
    {ok, _, _} = ferrotrace:run(fun() -> ft_subject:id(1) end, ft_subject, #{file => Path}),
    ?assertMatch({1, <<"ferrotrace: the trace says nothing of memory", _/binary>>}, ft_record:cli(["memory", Path])).

%% The first round has no time to measure so many tables.
t_a_table_that_was_empty_at_the_start_has_grown_from_there(_) ->
    ft_peer:run(fun() ->
        [ets:insert(ets:new(busy, []), [{N} || N <- lists:seq(1, 2000)]) || _ <- lists:seq(1, 1000)],
        Empty = [ets:new(empty, []) || _ <- lists:seq(1, 8)],
        {_, First} = ferrotrace_tables:measure(ferrotrace_tables:new()),
        [ets:insert(Table, [{N, lists:seq(1, 100)} || N <- lists:seq(1, 1000)]) || Table <- Empty],
        {Entries, _} = ferrotrace_tables:measure(First),
        Grown = [Id || #{id := Id, rows := 1000, before := #{rows := 0}} <- Entries],
        ?assertEqual(lists:sort(Empty), lists:sort(Grown))
    end).
