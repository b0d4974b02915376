%% A recorder from `open`: what it keeps, what it drops, and when it ends.
-module(record_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({glibc, [t_a_stalled_destination_costs_neither_memory_nor_time]}).
-needs({linux, [t_a_full_disk_ends_the_trace_and_the_file_reads]}).

all() -> ft:cases(?MODULE).

-define(CUT(Type, Prefix, Size), {'$ferrotrace_cut', Type, Prefix, Size}).

t_every_kind_of_event_reads_back_as_erl_tracer_sends_it(Config) ->
    Path = ft:path("run.ftr", Config),
    ft_peer:run(["+S", "1"], fun() ->
        [begin
            {ok, Trace} = ferrotrace:open(#{file => Path, overwrite => true}),
            Gather = fun() -> {ok, #{dropped := 0}} = ferrotrace:stop(Trace), ft_record:events(Path) end,
            Ours = ft_oracle:observe(Scenario, Flags, {ferrotrace:tracer(Trace), Gather}),
            Theirs = ft_oracle:forwarded(erl_tracer, process, Scenario, [monotonic_timestamp | Flags]),
            %% The VM gives meta tracing another kind of timestamp, whatever the flags.
            Expected = [setelement(tuple_size(Event), Event, monotonic) || Event <- Theirs],
            ?assertEqual(Expected, Ours, {Scenario, Flags})
        end || Scenario <- ft_scenarios:all(), Flags <- [[], [scheduler_id]]]
    end).

t_generated_terms_read_back(_) ->
    ft_peer:run(fun() ->
        rand:seed(exsss, 2026),
        Terms = [ft_terms:random(N rem 5) || N <- lists:seq(1, 3000)],
        %% Each block has room for one such event, and the buffer has to have blocks for all, however slow the drain.
        {Trace, #{dropped := 0}} = ft_record:calls(#{max_term_bytes => 1 bsl 20, buffer => 1 bsl 29},
            [fun() -> lists:map(fun ft_subject:id/1, Terms) end]),
        [?assert(Term =:= Read, {Term, Read}) || {Term, Read} <- lists:zip(Terms, ft_record:arguments(Trace))],
        [begin
            {Cut, _} = ft_record:calls(#{max_term_bytes => Bytes, redact => []},
                [fun() -> lists:map(fun ft_subject:id/1, Terms) end]),
            ?assertMatch({ok, 3000, #{complete := true}}, ferrotrace:fold(fun(_, N) -> N + 1 end, 0, Cut)),
            Pairs = lists:zip(ft_record:arguments(Cut), Terms),
            ?assert(length([Read || {Read, Term} <- Pairs, Read =/= Term]) > 500),
            [?assert(is_prefix(Read, Term), {Bytes, Read, Term}) || {Read, Term} <- Pairs]
        end || Bytes <- [0, 1, 17, 200]]
    end).

%% Whether all that a term has kept after cutting is as in the original.
is_prefix(Same, Same) ->
    true;
is_prefix(?CUT(term, <<>>, unknown), _) ->
    true;
is_prefix(?CUT(integer, <<>>, unknown), Term) ->
    is_integer(Term);
is_prefix(?CUT(bitstring, <<>>, unknown), Term) ->
    is_bitstring(Term);
is_prefix(?CUT('fun', _, unknown), Term) ->
    is_function(Term);
is_prefix(?CUT(binary, Start, Size), Term) when is_binary(Term), Size =:= byte_size(Term) ->
    Start =:= binary:part(Term, 0, byte_size(Start));
is_prefix(?CUT(list, [], unknown), Rest) ->
    Rest =/= [];
is_prefix(?CUT(list, [Head | Tail], unknown), [First | Rest]) ->
    is_prefix(Head, First) andalso is_prefix(?CUT(list, Tail, unknown), Rest);
is_prefix(?CUT(tuple, Start, Size), Term) when Size =:= tuple_size(Term) ->
    is_prefix(tuple_to_list(Start), lists:sublist(tuple_to_list(Term), tuple_size(Start)));
is_prefix(?CUT(map, Some, Size), Term) when Size =:= map_size(Term) ->
    are_pairs_of(Some, Term);
is_prefix([Head | Tail], [First | Rest]) ->
    is_prefix(Head, First) andalso is_prefix(Tail, Rest);
is_prefix(Read, Term) when tuple_size(Read) =:= tuple_size(Term) ->
    is_prefix(tuple_to_list(Read), tuple_to_list(Term));
is_prefix(Read, Term) when map_size(Read) =:= map_size(Term) ->
    are_pairs_of(Read, Term);
is_prefix(_, _) ->
    false.

are_pairs_of(Some, Map) ->
    IsKept = fun(Pair) -> lists:any(fun(Original) -> is_prefix(Pair, Original) end, maps:to_list(Map)) end,
    lists:all(IsKept, maps:to_list(Some)).

t_huge_terms_are_cut_even_on_the_smallest_stacks(_) ->
    ft_peer:run(["+sss", "20", "+sssdcpu", "20", "+sssdio", "20"], fun() ->
        Self = self(),
        {Trace, #{bytes := Bytes}} = ft_record:calls(#{}, [fun() ->
            Huge = ft_terms:huge(),
            [ft_subject:id(Term) || {_, Term} <- Huge],
            Self ! {names, [Name || {Name, _} <- Huge]}
        end]),
        Read = receive {names, Names} -> maps:from_list(lists:zip(Names, ft_record:arguments(Trace))) end,
        ?assert(Bytes < 5000 * map_size(Read)),
        ?assertMatch(#{
            binary := ?CUT(binary, <<"ferrotraceferro", _/binary>>, 50000000),
            list := ?CUT(list, [1, 2, 3 | _], unknown),
            tuple := ?CUT(tuple, _, 2000000),
            map := ?CUT(map, #{}, 200000),
            nest := [[[[_]]]],
            closure := ?CUT('fun', <<"#Fun<ft_terms.", _/binary>>, unknown),
            integer := ?CUT(integer, <<>>, unknown),
            bitstring := ?CUT(bitstring, <<>>, unknown),
            shifted_bitstring := ?CUT(bitstring, <<>>, unknown)
        }, Read),
        [?assertEqual(?CUT(record, <<"#ft_terms:native">>, unknown), map_get(native_record, Read)) || ft:otp() >= 29]
    end).

t_a_dirty_scheduler_records_as_a_normal_one(_) ->
    {Named, _} = ft_peer:distributed(),
    Stacks = ["+sssdio", "20", "+P", "1024"],
    [ft_peer:run(Options#{args => Stacks ++ maps:get(args, Options, [])}, fun() ->
        Dead = lists:last([element(1, spawn_monitor(fun erlang:yield/0)) || _ <- lists:seq(1, 40000), erlang:yield()]),
        ft:await(Dead),
        Foreign = binary_to_term(<<131, 88, 119, 3, "a@b", 1:32, 2:32, 3:32>>),
        <<131, Node/binary>> = term_to_binary(node()),
        OfEarlierRun = [binary_to_term(<<131, 88, Node/binary, 1:32, 2:32, 3:32>>),
            binary_to_term(<<131, 90, 3:16, Node/binary, 3:32, 1:32, 2:32, 3:32>>)],
        Identifiers = [Dead, hd(erlang:ports()), make_ref(), alias(), ets:new(table, []), Foreign | OfEarlierRun],
        %% Sending would unshare the first two, and the third's cut depends on how its node's name is encoded.
        Unfit = [shared, big_map_nest, references],
        Terms = [Identifiers | [Term || {Name, Term} <- ft_terms:huge(), not lists:member(Name, Unfit)]],
        {ok, Trace} = ferrotrace:open(#{}),
        Sink = spawn(fun Sink() -> receive _ -> Sink() end end),
        Senders = [fun() -> [Send(Sink, Term) || Term <- persistent_term:get(terms)] end
            || Send <- [fun erlang:send/2, fun ft_dirty:send/2]],
        persistent_term:put(terms, Terms),
        {module, _} = code:ensure_loaded(ft_dirty),
        lists:foreach(fun ft:go/1, ft_record:workers(Trace, [send], Senders)),
        {Normal, Dirty} = lists:split(length(Terms),
            [Sent || {trace_ts, _, send, Sent, _, _} <- ft_record:events(Trace)]),
        ?assertEqual(Identifiers, hd(Dirty)),
        ?assertEqual(Normal, Dirty)
    end) || Options <- [#{}, Named]].

t_a_huge_argument_leaves_room_for_the_others(_) ->
    Big = binary:copy(<<1>>, 100000),
    <<_:1, Unaligned:99999/binary, _:7>> = Big,
    Keys = maps:from_list([{fun() -> N end, N} || N <- [1, 2]]),
    Calls = fun() ->
        [ft_subject:pair(A, B)
            || {A, B} <- [{lists:seq(1, 100000), "small"}, {Big, <<"small">>}, {Unaligned, Unaligned}, {Keys, 0}]]
    end,
    {ok, Trace} = ferrotrace:start("ft_subject:pair", #{procs => [self()]}),
    Calls(),
    ferrotrace:stop(Trace),
    ?assertMatch(
        [[?CUT(list, _, _), "small"], [?CUT(binary, _, 100000), <<"small">>],
            [?CUT(binary, _, 99999), ?CUT(_, _, _)], [?CUT(map, _, 2), 0]],
        [Arguments || {trace_ts, _, call, {_, _, Arguments}, _} <- ft_record:events(Trace)]
    ).

t_redact(_) ->
    Term = [#{password => "s1", <<"password">> => s2, user => "ann"}, [{"token", <<"s3">>}, {other, #{token => {s4}}}]],
    {Trace, _} = ft_record:calls(#{redact => [password, <<"token">>]}, [fun() -> ft_subject:id(Term) end]),
    Cut = ?CUT(redacted, <<>>, unknown),
    ?assertEqual([[#{password => Cut, <<"password">> => Cut, user => "ann"},
        [{"token", Cut}, {other, #{token => Cut}}]]], ft_record:arguments(Trace)).

t_minimal_keeps_shapes_and_no_data(_) ->
    ft_peer:run(fun() ->
        {ok, Trace} = ferrotrace:open(#{detail => minimal}),
        Self = self(),
        [Pid] = ft_record:workers(Trace, [call, send],
            [fun() -> Self ! ft_subject:id({state, idle, 1, <<"secret">>}) end]),
        erlang:trace_pattern({ft_subject, id, 1}, [{'_', [], [{message, '$_'}, {return_trace}]}], [local]),
        ft:go(Pid),
        Cut = ?CUT(term, <<>>, unknown),
        ?assertMatch(
            [{trace_ts, Pid, call, {ft_subject, id, 1}, Cut, _}, {trace_ts, Pid, return_from, _, Cut, _},
                {trace_ts, Pid, send, Cut, Self, _}],
            ft_record:events(Trace)
        )
    end).

t_count_and_null(_) ->
    Work = lists:duplicate(4, fun() -> ft_subject:repeat(5000, x) end),
    ?assertMatch({_, #{events := 20000, dropped := 0, counts := #{{ft_subject, id, 1} := 20000}}},
        ft_record:calls(#{detail => count}, Work)),
    ?assertMatch({_, #{events := 0, dropped := 0, bytes := 0}}, ft_record:calls(#{detail => null}, Work)),
    ?assertMatch({ok, _, #{counts := #{send := 1}}},
        ferrotrace:run(fun() -> self() ! x end, "send", #{detail => count})).

t_order_and_times_hold_across_migrations(Config) ->
    Path = ft:path("run.ftr", Config),
    ft_peer:run(["+S", "8:8"], fun() ->
        Step = fun(N) ->
            ft_subject:id({N, erlang:monotonic_time(nanosecond)}),
            N rem 500 =:= 0 andalso erts_debug:dirty_cpu(wait, 0)
        end,
        Work = fun() -> lists:foreach(Step, lists:seq(1, 10000)) end,
        {_, #{events := 300000}} = ft_record:calls(#{file => Path}, lists:duplicate(30, Work)),
        Check = fun({trace_ts, Pid, call, {_, _, [{N, Before}]}, Time}, {Last, Seen}) ->
            {Previous, PreviousTime} = maps:get(Pid, Seen, {0, Before}),
            ?assertEqual(Previous + 1, N),
            ?assert(Time >= Last andalso Time >= Before - 1000 andalso PreviousTime =< Before + 1000),
            {Time, Seen#{Pid => {N, Time}}}
        end,
        {ok, _, #{events := 300000}} = ferrotrace:fold(Check, {-(1 bsl 63), #{}}, Path)
    end).

t_the_smallest_buffer_accounts_for_every_event(Config) ->
    Path = ft:path("run.ftr", Config),
    ft_peer:run(["+S", "8:8"], fun() ->
        Work = lists:duplicate(100, fun() -> ft_subject:repeat(3000, lists:seq(1, 50)) end),
        {_, #{events := Events, dropped := Dropped}} = ft_record:calls(#{file => Path, buffer => 65536}, Work),
        ?assertEqual({300000, true}, {Events + Dropped, Dropped > 0}),
        ?assertEqual({Events, Dropped}, {length(ft_record:events(Path)), ft_record:gaps(Path)})
    end).

t_a_stalled_destination_costs_neither_memory_nor_time(Config) ->
    Pipe = ft:path("pipe", Config),
    "" = os:cmd("mkfifo " ++ Pipe),
    %% With that flag the VM's own heaps, which come and go by some megabytes, are not malloc's.
    ft_peer:run(["+Musac", "false"], fun() ->
        {ok, _NeverRead} = file:open(Pipe, [read, write, raw]),
        Work = fun(Calls) -> lists:duplicate(50, fun() -> ft_subject:repeat(Calls, rand:bytes(1000)) end) end,
        ft_record:calls(#{buffer => 65536}, Work(10)),
        Before = ft_malloc:in_use(),
        Meanwhile = fun(_) ->
            put(grown, ft_malloc:in_use() - Before),
            put(began, erlang:monotonic_time(millisecond))
        end,
        {_, Summary} = ft_record:calls(#{file => Pipe, overwrite => true, buffer => 8 bsl 20}, Work(10000), Meanwhile),
        ?assert(erlang:monotonic_time(millisecond) - get(began) < 5000),
        %% 500 MB of events were offered. Beside the buffer there are the file's queue and the compressor.
        ?assert(get(grown) < (8 + 5) bsl 20, get(grown)),
        ?assertMatch(#{events := Events, dropped := Dropped,
            reason := {write_error, etimedout}} when Events + Dropped =:= 500000, Summary)
    end).

t_a_full_disk_ends_the_trace_and_the_file_reads(Config) ->
    Path = ft:path("run.ftr", Config),
    Limited = {"/bin/sh", ["-c", "trap '' XFSZ; exec \"$0\" \"$@\"", os:find_executable("erl")]},
    ft_peer:run(#{exec => Limited}, fun() ->
        {ok, Full} = ferrotrace:open(#{file => "/dev/full", overwrite => true}),
        ?assertMatch(#{reason := {write_error, enospc}}, ft_record:ended(Full)),
        "" = os:cmd("prlimit --fsize=200000 --pid " ++ os:getpid()),
        Work = [fun() -> [ft_subject:id(rand:bytes(100)) || _ <- lists:seq(1, 20000)] end],
        {_, #{events := Events, reason := Reason}} = ft_record:calls(#{file => Path}, Work),
        ?assertEqual({{write_error, efbig}, true}, {Reason, Events > 0}),
        ?assertEqual(Events, length(ft_record:events(Path)))
    end).

t_paths(Config) ->
    Path = ft:path("größe 日本.ftr", Config),
    Folder = filename:dirname(Path),
    ?assertEqual({error, {file, Folder ++ "/no/file", enoent}}, ferrotrace:open(#{file => Folder ++ "/no/file"})),
    [?assertMatch({error, {file, _, eisdir}}, ferrotrace:open(#{file => Folder, overwrite => Overwrite}))
        || Overwrite <- [true, false]],
    {ok, Trace} = ferrotrace:open(#{file => Path}),
    ?assertMatch({error, {file, _, eexist}}, ferrotrace:open(#{file => Path})),
    ?assertMatch({error, {file, _, ebusy}}, ferrotrace:open(#{file => Path, overwrite => true})),
    ?assertMatch({ok, #{files := [Path]}}, ferrotrace:stop(Trace)),
    {ok, Info} = file:read_file_info(unicode:characters_to_binary(Path)),
    ?assertEqual(8#600, element(8, Info) band 8#777),
    {_, #{files := [Named]}} = ft_record:calls(#{file => list_to_binary(Folder ++ "/%n-%p-%t-%i-%%")}, []),
    ?assertMatch({match, _}, re:run(Named, [atom_to_list(node()), "-", os:getpid(), "-\\d{8}T\\d{6}\\.\\d{3}Z-0-%$"])).

%% As when the release that a node was started in has been cleared away.
t_the_working_folder_is_gone(Config) ->
    [Gone, Path] = [ft:path(Name, Config) || Name <- ["gone", "run.ftr"]],
    ok = file:make_dir(Gone),
    ft_peer:run(fun() ->
        {Trace, _} = ft_record:calls(#{}, [fun() -> ft_subject:id(1) end]),
        ok = file:set_cwd(Gone),
        ok = file:del_dir(Gone),
        ?assertEqual({error, {file, "./run.ftr", enoent}}, ferrotrace:snapshot(Trace, "run.ftr")),
        ?assertMatch({error, {file, _, enoent}}, ferrotrace:open(#{file => "%i.ftr", rotate => {5000, 2}})),
        ?assertMatch({ok, #{events := 1}}, ferrotrace:snapshot(Trace, Path))
    end).

t_rotation(Config) ->
    Options = #{file => ft:path("run-%i.ftr", Config), rotate => {20000, 3}},
    %% Only the blocks of one scheduler are written in the order of their events.
    Count = fun() -> process_flag(scheduler, 1), erlang:yield(), ft_subject:count(1, 50000) end,
    {_, #{files := Files, events := 50000, overwritten := Overwritten}} = ft_record:calls(Options, [Count]),
    ?assertEqual(lists:sort(Files), filelib:wildcard(filename:dirname(hd(Files)) ++ "/*")),
    ?assertMatch([_, _, _], [File || File <- Files, filelib:file_size(File) =< 20000]),
    [?assertMatch({ok, _, #{complete := true, events := N}} when N > 0, ferrotrace:fold(fun(_, A) -> A end, [], File))
        || File <- lists:droplast(Files)],
    ?assertEqual(lists:seq(Overwritten + 1, 50000), ft_record:arguments(lists:reverse(Files))),
    ?assertMatch({error, {file, _, eexist}}, ferrotrace:open(Options)).

t_limits(Config) ->
    Racing = lists:duplicate(50, fun() -> ft_subject:repeat(2000, rand:bytes(20)) end),
    {Exact, #{reason := max_events, events := 12345, dropped := 0}} = ft_record:calls(#{max_events => 12345}, Racing),
    ?assertEqual(12345, length(ft_record:events(Exact))),
    {Microseconds, {Paced, #{events := Events, dropped := Dropped, reason := stopped}}} =
        timer:tc(ft_record, calls, [#{max_rate => 100}, Racing]),
    ?assert(Events >= 100 andalso Events =< 100 * (Microseconds div 1000000 + 2), {Events, Microseconds}),
    ?assertEqual({0, 100000, Dropped}, {Events rem 100, Events + Dropped, ft_record:gaps(Paced)}),
    Path = ft:path("run.ftr", Config),
    {_, #{reason := max_bytes, events := Kept, dropped := Lost}} =
        ft_record:calls(#{file => Path, max_bytes => 30000}, Racing, fun ft_record:ended/1),
    ?assertEqual({true, Kept, Lost},
        {filelib:file_size(Path) =< 30000, length(ft_record:events(Path)), ft_record:gaps(Path)}),
    {ok, Timed} = ferrotrace:open(#{max_time => 20}),
    ?assertMatch(#{reason := max_time}, ft_record:ended(Timed)).

t_names_gates_and_marks(_) ->
    ?assertEqual(ok, ferrotrace:mark(before)),
    {ok, Trace} = ferrotrace:start("ft_subject:id", #{name => gated, suspended => true}),
    ?assertEqual({error, {name_taken, gated}}, ferrotrace:open(#{name => gated})),
    [begin ft_subject:id(N), ok = ferrotrace:Step(gated) end
        || {N, Step} <- [{1, resume}, {2, mark}, {3, suspend}, {4, suspend}]],
    ?assertMatch({[Trace], #{reason := running, events := 2}}, {ferrotrace:list(), ferrotrace:info(gated)}),
    ok = ferrotrace:stop_all(),
    ?assertEqual({[2, 3], [gated], []},
        {ft_record:arguments(gated), ft_record:records(mark, gated), ferrotrace:list()}),
    ?assertEqual({ok, ferrotrace:info(Trace)}, ferrotrace:stop(gated)),
    ?assertEqual({error, {ended, stopped}}, ferrotrace:resume(gated)),
    [ft_record:calls(#{detail => null, buffer => 65536}, []) || _ <- lists:seq(1, 100)],
    ?assertEqual({error, {unknown_trace, gated}}, ferrotrace:stop(gated)).

t_a_subscriber_gets_events_then_done(_) ->
    {Trace, Summary} = ft_record:calls(#{subscriber => self()}, [fun() -> ft_subject:count(1, 20000) end]),
    {Events, Done} = subscribed(Trace, []),
    ?assertEqual({lists:seq(1, 20000), Summary}, {[N || {trace_ts, _, call, {_, _, [N]}, _} <- Events], Done}).

t_a_slow_subscriber_gets_gaps(_) ->
    Work = lists:duplicate(4, fun() -> ft_subject:count(1, 100000) end),
    {Trace, #{events := Count, dropped := Dropped}} =
        ft_record:calls(#{subscriber => self(), buffer => 1 bsl 20}, Work),
    {Events, _} = subscribed(Trace, []),
    ?assertEqual({400000, true}, {Count + Dropped, erlang:external_size(Events) < 1 bsl 20}),
    ?assertEqual({Count, Dropped}, {length([E || {trace_ts, _, _, _, _} = E <- Events]),
        lists:sum([N || {ferrotrace, gap, #{count := N}, _} <- Events])}).

subscribed(Trace, Batches) ->
    receive
        {ferrotrace, Trace, {events, Events}} -> subscribed(Trace, [Events | Batches]);
        {ferrotrace, Trace, {done, Summary}} -> {lists:append(lists:reverse(Batches)), Summary}
    after 10000 -> error(never_done)
    end.

t_a_cut_or_flipped_file_gives_only_true_events(Config) ->
    [Path, Copy] = [ft:path(Name, Config) || Name <- ["run.ftr", "copy.ftr"]],
    ft_record:calls(#{file => Path, max_bytes => 4096}, [fun() -> ft_subject:count(1, 150) end]),
    {{ok, Bytes}, Whole} = {file:read_file(Path), ft_record:events(Path)},
    Read = fun(Damaged) ->
        ok = file:write_file(Copy, Damaged),
        {ok, Events, #{complete := false}} = ferrotrace:fold(fun(Event, Acc) -> [Event | Acc] end, [], Copy),
        ?assertEqual([], Events -- Whole),
        length(Events)
    end,
    [begin
        <<Front:At/binary, Byte, Back/binary>> = Bytes,
        Read(Front),
        ?assert(Read([Front, Byte bxor 16#55, Back]) >= 150 - 512 div 6)
    end || At <- lists:seq(0, byte_size(Bytes) - 1)],
    ?assertMatch({error, {not_a_trace, _}}, ferrotrace:fold(fun(_, A) -> A end, [], code:which(?MODULE))).

t_a_file_cannot_fill_the_atom_table(Config) ->
    Path = ft:path("atoms.ftr", Config),
    ft_peer:run(fun() ->
        ft_record:calls(#{file => Path}, [fun() ->
            [ft_subject:id(list_to_atom("new" ++ integer_to_list(N))) || N <- lists:seq(1, 60000)]
        end])
    end),
    ft_peer:run(["+t", "50000"], fun() ->
        ?assertEqual({error, too_many_atoms}, ferrotrace:fold(fun(_, A) -> A end, [], Path)),
        ?assertError(badarg, list_to_existing_atom("new" ++ integer_to_list(erlang:system_info(wordsize))))
    end),
    ?assertEqual(60000, ft_peer:run(fun() -> length(ft_record:events(Path)) end)).

t_a_fun_that_the_node_does_not_know_counts_once(Config) ->
    Path = ft:path("funs.ftr", Config),
    Absent = erlang:make_fun(list_to_atom("absent" ++ os:getpid()), run, 2),
    Calls = fun() -> [ft_subject:id(Absent) || _ <- lists:seq(1, 11000)] end,
    ft_record:calls(#{file => Path}, [Calls]),
    ?assertEqual(11000, ft_peer:run(fun() -> length(ft_record:events(Path)) end)).

t_the_fixtures_with_samples_and_requests_read(_) ->
    Stem = filename:join(os:getenv("FERROTRACE_ROOT"), "test/fixtures/v1-samples"),
    [begin
        {ok, [Expected]} = file:consult(Name ++ ".terms"),
        {ok, Events, #{complete := true}} = ferrotrace:fold(fun(Event, Acc) -> [Event | Acc] end, [], Name ++ ".ftr"),
        ft_fixture:assert_same(Expected, ft_fixture:portable(lists:reverse(Events)))
    end || Name <- [Stem, Stem ++ "-stats"]],
    ?assertMatch({ok, [#{shown := [7], hops := [#{kind := call} | _]}], _}, ferrotrace:requests(Stem ++ ".ftr")),
    Printed = ft_record:text(["print", "--syntax", "erlang", Stem ++ ".ftr"]),
    ?assertNotEqual(nomatch, string:find(Printed, "#point{x = 1,y = 2}")).

t_the_fixture_with_waits_and_spans_reads(_) ->
    Stem = filename:join(os:getenv("FERROTRACE_ROOT"), "test/fixtures/v1-causes"),
    {ok, [Expected]} = file:consult(Stem ++ ".terms"),
    {ok, Events, #{complete := true}} = ferrotrace:fold(fun(Event, Acc) -> [Event | Acc] end, [], Stem ++ ".ftr"),
    ft_fixture:assert_same(Expected, ft_fixture:portable(lists:reverse(Events))),
    [?assertMatch({_, {match, _}}, {Command, re:run(ft_record:text(Command ++ [Stem ++ ".ftr"]), Pattern)})
        || {Command, Pattern} <- [
            {["report"], "jam"}, {["dump"], "5 .*jam"}, {["spans"], "GET /a"},
            {["top", "--samples", "--by", "line"], "ft_sick.erl:\\d+"}
        ]].

t_the_fixtures_of_each_format_version_read(_) ->
    Stem = filename:join(os:getenv("FERROTRACE_ROOT"), "test/fixtures/v1"),
    {ok, [Expected]} = file:consult(Stem ++ ".terms"),
    [begin
        {ok, Events, #{complete := true}} = ferrotrace:fold(fun(Event, Acc) -> [Event | Acc] end, [], Stem ++ End),
        ft_fixture:assert_same(Expected, ft_fixture:portable(lists:reverse(Events)))
    end || End <- [".ftr", "-ring.ftr", "-snapshot.ftr"]].

t_swapped_arguments_are_explained(_) ->
    Work = fun() -> ok end,
    ?assertEqual([{error, {bad_fun, 0, "lists"}}, {error, {bad_fun, 0, #{}}}, {error, {bad_fun, 2, "run.ftr"}}],
        [ferrotrace:run("lists", Work, #{}), ferrotrace:profile(#{}, Work), ferrotrace:fold("run.ftr", 0, Work)]),
    ?assertMatch("The first argument is a fun of arity 0, not \"lists\"" ++ _,
        ferrotrace:format_error({bad_fun, 0, "lists"})).

t_bad_options_are_explained(_) ->
    [begin
        ?assertEqual({error, Reason}, ferrotrace:open(Options)),
        ?assertNotEqual(nomatch, string:find(ferrotrace:format_error(Reason), Hint), ferrotrace:format_error(Reason))
    end || {Options, Reason, Hint} <- [
        {#{flie => "x"}, {unknown_option, flie}, "did you mean file?"},
        {#{pid => self()}, {unknown_option, pid}, "here it is procs"},
        {#{scope => local}, {unknown_option, scope}, "always traced"},
        {#{buffer => 1}, {bad_option, buffer, 1}, "from 64 KiB"},
        {#{file => x}, {bad_option, file, x}, "a path"},
        {#{file => "a\0b"}, {bad_option, file, "a\0b"}, "a path"},
        {#{redact => "password"}, {bad_option, redact, "password"}, "a list"},
        {#{procs => all}, {not_for_open, procs}, "use start"},
        {#{rotate => {5000, 2}}, {needs_option, rotate, file}, "needs the option file"},
        {#{rotate => {5000, 2}, file => "x"}, {needs_sequence, "x"}, "%i"},
        {nonsense, {bad_options, nonsense}, "a map or a list"}
    ]],
    {error, {buffer_too_small, Enough}} = ferrotrace:open(#{buffer => 65536, max_term_bytes => 1 bsl 20}),
    ft_record:calls(#{buffer => Enough, max_term_bytes => 1 bsl 20}, []).
