%% Terms for the recorder to cope with.
-module(ft_terms).

-export([huge/0, random/1]).

%% Each with its name.
huge() ->
    Binary = binary:copy(<<"ferrotrace">>, 5000000),
    List = lists:seq(1, 2000000),
    Shared = lists:foldl(fun(_, Term) -> {Term, Term} end, leaf, lists:seq(1, 60)),
    Bits = <<Binary/binary, 1:1>>,
    <<_:3, Shifted/bitstring>> = Bits,
    [
        {binary, Binary},
        {list, List},
        {tuple, list_to_tuple(List)},
        {map, maps:from_keys(lists:seq(1, 200000), value)},
        {nest, lists:foldl(fun(_, Term) -> [Term] end, [], List)},
        {map_nest, lists:foldl(fun(_, Term) -> #{key => Term} end, [], lists:seq(1, 10000))},
        {big_map_nest, lists:foldl(fun(_, Term) -> maps:from_keys(lists:seq(1, 33), Term) end, [], lists:seq(1, 300))},
        {shared, Shared},
        {closure, fun() -> {Shared, List} end},
        {integer, 1 bsl (8 * 400000)},
        {bitstring, Bits},
        {shifted_bitstring, Shifted},
        {bitstrings, lists:duplicate(10000, Bits)},
        {funs, lists:duplicate(10000, fun() -> List end)},
        {references, lists:duplicate(10000, make_ref())}
        | native_record(lists:duplicate(2000000, $a))
    ].

-if(?OTP_RELEASE >= 29).
-record #native{text, more}.
native_record(Text) -> [{native_record, #native{text = Text, more = 1}}].
-else.
native_record(_) -> [].
-endif.

%% Any term that a recording keeps exactly. It draws on the process's `rand` state.
random(0) ->
    Bits = rand:uniform(300),
    (pick([
        fun() -> rand:uniform(300) - 150 end,
        fun() -> (1 bsl pick([7, 31, 32, 59, 63, 64])) * pick([1, -1]) + rand:uniform(3) - 2 end,
        fun() -> rand:uniform(1 bsl Bits) * pick([1, -1]) end,
        fun() -> pick([0.0, -1.0 * 0.0, 5.0e-324, 1.7e308, rand:normal()]) end,
        fun() -> pick([a, '', 'größe', '日本語', 'a\e[31m\n', undefined, list_to_atom(lists:duplicate(255, $λ))]) end,
        fun() -> rand:bytes(rand:uniform(200) - 1) end,
        fun() -> <<_:3, Unaligned:Bits/bitstring, _/bitstring>> = rand:bytes(40), Unaligned end,
        fun() -> pick([self(), hd(erlang:ports()), make_ref(), spent_alias(), atomics:new(1, [])]) end,
        fun() -> binary_to_term(<<131, 88, 119, 3, "a@b", (rand:uniform(999)):32, 0:32, 7:32>>) end,
        fun() -> binary_to_term(<<131, 120, 119, 3, "a@b", (rand:uniform(1 bsl 40)):64, 7:32>>) end,
        fun() -> pick([fun lists:map/2, fun '日本語':'λ'/0, [], {}, #{}, "text"]) end
    ]))();
random(Depth) ->
    Some = fun() ->
        [random(rand:uniform(Depth) - 1) || _ <- lists:seq(1, pick([1, 2, 3, 5, 17, 40]) div Depth + 1)]
    end,
    (pick([
        Some,
        fun() -> list_to_tuple(Some()) end,
        fun() -> Some() ++ pick([tail, 1, <<>>, {}]) end,
        fun() -> maps:from_list([{Key, random(0)} || Key <- Some()]) end
    ]))().

pick(Choices) ->
    lists:nth(rand:uniform(length(Choices)), Choices).

%% OTP 25 leaks an alias that is still active when its process exits.
spent_alias() ->
    Alias = alias(),
    unalias(Alias),
    Alias.
