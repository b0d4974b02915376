%% Terms that are read straight from the heap, against the same terms through the NIF API.
-module(heap_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

all() -> ft:cases(?MODULE).

recorded(Terms, Options) ->
    {Trace, #{dropped := 0}} = ft_record:calls(Options, [fun() -> lists:foreach(fun ft_subject:id/1, Terms) end]),
    ft_record:arguments(Trace).

t_every_layout_holds_on_this_vm(_) ->
    ?assertEqual([<<"map">>, <<"float">>, <<"binary">>, <<"reference">>, <<"alias">>, <<"fun">>],
        ferrotrace_tracer:read_heap(true)).

t_both_ways_record_the_same(_) ->
    ft_peer:run(fun() ->
        rand:seed(exsss, 7),
        Closures = [fun() -> N end || N <- [1, 2]] ++ [fun() -> self() end, fun ft:otp/0, fun lists:seq/2],
        Terms = [Closures, lists:reverse(Closures) | [ft_terms:random(N rem 5) || N <- lists:seq(1, 2000)]],
        [begin
            [_ | _] = ferrotrace_tracer:read_heap(true),
            Direct = recorded(Terms, Options),
            [] = ferrotrace_tracer:read_heap(false),
            ?assertEqual([], [Pair || {A, B} = Pair <- lists:zip(Direct, recorded(Terms, Options)), A =/= B])
        end || Options <- [#{max_term_bytes => 1 bsl 17}, #{max_term_bytes => 150}, #{redact => [a, 1.5]}]]
    end).
