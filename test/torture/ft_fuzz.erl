%% Mutates specs. Each has to be refused with a sentence, or give match specs that the VM takes.
-module(ft_fuzz).

-export([main/2]).

-define(SEEDS, [
    "lists:seq(_, N) when N > 100 -> return,stack", "cowboy_*, -lists:rev*, app(kernel); program",
    "MyApp.Repo.get/2 -> return",
    "ets:lookup(users, {a, [H | _], #{k := <<\"v\">>}}) when is_atom(H) andalso hd([1]) == 1.5e3",
    ":ets.lookup(:users, _)",
    "Map.get(%User{id: id, name: \"é\"}, [a: 1]) when id in [1, 2] and not is_nil(id)",
    "receive({'$gen_cast', _}), send",
    "'all':'f g'/0, lists:_/2, MyApp.Web.*", "send(To, {:\"$gen_call\", _, ~c\"x\"})",
    "m:f(#{path := P}, <<\"GET \", _/binary>>, N | _) -> show(P, N + 1), sum(N), duration",
    "My.f(%{path: p}, \"GET \" <> _) when p.key not in 1..5 -> show(elem(p, 0)), duration",
    "file:read(#file_descriptor{module = M}, <0.1.0>)",
    "m:f(X, X, $a, -1, 16#ff, \"s\" ++ _, <<1:8, \"a\"/utf8>>)"
]).
-define(PIECES, [
    "(", ")", "{", "}", "[", "]", "<<", ">>", "#{", "%{", "%", "#", "|", ",", ";", ":", ".", "/", "*", "_", "-", "->",
    "=>", ":=", "=", "'", "\"",
    "\\", "$", "?", "^", "&", "@", "~", "!", " when ", " in ", " not ", " bsl ", " div ", "fun", "end", "receive",
    "'$1'", "'_'", "..", "<>", "++", "\n",
    "\r\n", "\t", [0], "é", "日本", [16#10FFFF], "0", "256", "99999999999999999999", "1.0e308", "self()", "element(", "X",
    "nil", "||", "<-", "#r{a=1}"
]).

main(Seconds, Seed) ->
    rand:seed(exsss, Seed),
    {Tried, Accepted} =
        loop(erlang:monotonic_time(second) + Seconds, list_to_tuple(lists:append(lists:duplicate(50, ?SEEDS))), 0, 0),
    io:format("OTP ~b, seed ~b: ~b specs, of which ~b were accepted~n", [ft:otp(), Seed, Tried, Accepted]),
    halt().

%% What is accepted takes the place of one of the copies of the seeds, and is mutated further.
loop(Until, Pool, Tried, Accepted) ->
    Any = fun() -> element(rand:uniform(tuple_size(Pool)), Pool) end,
    Spec = lists:foldl(fun(_, Text) -> mutate(Text, Any()) end, Any(), lists:seq(1, rand:uniform(3))),
    case erlang:monotonic_time(second) < Until andalso check(Spec) of
        false -> {Tried, Accepted};
        accepted when length(Spec) < 300 ->
            loop(Until, setelement(length(?SEEDS) + rand:uniform(490), Pool, Spec), Tried + 1, Accepted + 1);
        _ -> loop(Until, Pool, Tried + 1, Accepted)
    end.

mutate(Text, Other) ->
    {Front, Back} = lists:split(rand:uniform(length(Text) + 1) - 1, Text),
    Rest = lists:nthtail(min(length(Back), rand:uniform(4) - 1), Back),
    case rand:uniform(50) of
        1 -> Front ++ lists:append(lists:duplicate(rand:uniform(3000), ft_trial:pick(?PIECES))) ++ Back;
        N when N < 10 -> Front ++ Rest;
        N when N < 20 -> Front ++ lists:sublist(Other, rand:uniform(length(Other) + 1), rand:uniform(20)) ++ Rest;
        _ -> Front ++ ft_trial:pick(?PIECES) ++ ft_trial:pick([Back, Rest])
    end.

check(Spec) ->
    Given = case rand:uniform(20) of
        1 -> <<(unicode:characters_to_binary(Spec))/binary, 255>>;
        2 -> unicode:characters_to_binary(Spec);
        _ -> Spec
    end,
    Syntax = ft_trial:pick([erlang, elixir]),
    {_, Monitor} = spawn_opt(fun() -> exit({outcome, outcome(Given, Syntax)}) end,
        [monitor, {max_heap_size, 20000000}]),
    receive
        {'DOWN', Monitor, _, _, {outcome, Outcome}} -> Outcome;
        {'DOWN', Monitor, _, _, Reason} -> fail(Given, Syntax, Reason)
    after 5000 -> fail(Given, Syntax, slow)
    end.

outcome(Spec, Syntax) ->
    case ferrotrace_spec:parse(Spec, Syntax) of
        {ok, Rules} ->
            [{ok, _, _, _} = erlang:match_spec_test([], Clauses, trace) || #{clauses := Clauses} <- Rules],
            accepted;
        {error, {bad_spec, _, _} = Reason} ->
            "The spec " ++ _ = ferrotrace:format_error(Reason),
            refused
    end.

fail(Spec, Syntax, Why) ->
    io:format("FAILED on ~0tp (~s): ~tP~n", [Spec, Syntax, Why, 30]),
    halt(1).
