%% Terms that are read straight from the heap, against the same terms through the NIF API.
-module(heap_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

all() -> ft:cases(?MODULE).

recorded(Terms, Options) ->
    {Trace, #{dropped := 0}} = ft_record:calls(Options, [fun() -> lists:foreach(fun ft_subject:id/1, Terms) end]),
    ft_record:arguments(Trace).

t_every_layout_holds_on_this_vm(_) ->
    OffHeap = case ft:otp() >= 27 of true -> <<"slice">>; false -> <<"part">> end,
    ?assertEqual(lists:sort([<<"map">>, <<"float">>, <<"binary">>, <<"reference">>, <<"alias">>, <<"fun">>, OffHeap]),
        lists:sort(ferrotrace_tracer:read_heap(true))).

%% Parts of binaries on and off the heap, which begin and end at every bit of a byte.
parts() ->
    [Part || Size <- [40, 700], Whole <- [rand:bytes(Size), <<(rand:bytes(Size))/binary, 1>>],
        Skipped <- lists:seq(0, 9), Left <- lists:seq(0, 9), Bits <- [0, 8 * Size - Skipped - Left],
        <<_:Skipped, Part:Bits/bits, _/bits>> <- [Whole]].

%% Growing moves a binary that is being appended to, and so does a collection that takes its spare room away.
t_a_binary_that_has_moved_is_read_where_it_is(_) ->
    ft_peer:run(fun() ->
        Grow = fun(N, [Last | _] = Earlier) -> [<<Last/binary, N:32>> | Earlier] end,
        Work = fun() ->
            Stages = lists:foldl(Grow, [<<>>], lists:seq(1, 700)),
            Built = [<< <<Byte>> || Byte <- lists:seq(1, Size) >> || Size <- lists:seq(1, 200)],
            [begin erlang:garbage_collect(), rand:bytes(300) end || _ <- [1, 2, 3]],
            lists:map(fun ft_subject:id/1, Stages ++ Built)
        end,
        {ok, Binaries, Events} = ferrotrace:capture(Work, "ft_subject:id"),
        ?assert(Binaries =:= [Binary || {trace_ts, _, call, {_, _, [Binary]}, _} <- Events])
    end).

t_both_ways_record_the_same(_) ->
    ft_peer:run(fun() ->
        rand:seed(exsss, 7),
        Closures = [fun() -> N end || N <- [1, 2]] ++ [fun() -> self() end, fun ft:otp/0, fun lists:seq/2],
        Terms = [Closures, lists:reverse(Closures) | parts()] ++
            [ft_terms:random(N rem 5) || N <- lists:seq(1, 2000)],
        [begin
            [_ | _] = ferrotrace_tracer:read_heap(true),
            Direct = recorded(Terms, Options),
            ?assertEqual(length(Terms), length(Direct)),
            [] = ferrotrace_tracer:read_heap(false),
            ?assertEqual([], [Pair || {A, B} = Pair <- lists:zip(Direct, recorded(Terms, Options)), A =/= B])
        end || Options <- [#{max_term_bytes => 1 bsl 17}, #{max_term_bytes => 150}, #{redact => [a, 1.5]}]]
    end).
