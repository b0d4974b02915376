%% The spec language.
-module(spec_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

all() -> ft:cases(?MODULE).

init_per_suite(Config) ->
    %% Stand-ins for Elixir modules, which these tests do not need Elixir for.
    [begin
        Forms = [{attribute, 1, module, Module}, {attribute, 1, export, [{get, 2}, {'get!', 2}]}] ++
            [{function, 1, Name, 2, [{clause, 1, [{var, 1, '_'}, {var, 1, '_'}], [], [{atom, 1, ok}]}]}
                || Name <- [get, 'get!']],
        {ok, _, Beam} = compile:forms(Forms),
        {module, _} = code:load_binary(Module, "", Beam)
    end || Module <- ['Elixir.Shop', 'Elixir.Shop.Web', 'Elixir.Shop.Web.Page', 'Elixir.Shopping', all, 'größe']],
    Config.

end_per_suite(_) -> ok.

%% Of a fixed round of calls, those that the spec records.
traced(Spec) ->
    Round = [
        {ft_subject, id, [1]}, {ft_subject, id, [200]}, {ft_subject, pair, [a, <<"b">>]}, {ft_subject, nothing, []},
        {'Elixir.Shop', get, [#{'__struct__' => 'Elixir.User', id => 7}, id]}, {'Elixir.Shop', 'get!', [[{a, 1}], nil]},
        {'Elixir.Shop.Web', get, [0, 0]}, {'Elixir.Shop.Web.Page', get, [0, 0]}, {'Elixir.Shopping', get, [0, 0]},
        {all, get, [0, 0]}, {'größe', get, [0, 0]}
    ],
    {ok, Trace} = ferrotrace:start(Spec, #{procs => [self()], buffer => 1 bsl 20}),
    [apply(M, F, A) || {M, F, A} <- Round],
    {ok, _} = ferrotrace:stop(Trace),
    Events = ft_record:events(Trace),
    Calls = [N || Event <- Events, element(3, Event) =:= call, {N, Call} <- lists:enumerate(Round),
        Call =:= element(4, Event)],
    Calls ++ lists:usort([return || Event <- Events, element(3, Event) =:= return_from] ++
        [stack || Event <- Events, element(3, Event) =:= call, tuple_size(Event) =:= 6]).

rules() ->
    [
        {"ft_subject", [1, 2, 3, 4]},
        {"ft_subject:id", [1, 2]},
        {"ft_subject:pair/2", [3]},
        {"ft_subject:_/2", [3]},
        {"ft_subject:_", [1, 2, 3, 4]},
        {"ft_subject:'_'/_", [1, 2, 3, 4]},
        {"ft_subj*:*i*", [1, 2, 3, 4]},
        {"ft_subject:no*", [4]},
        {"'all'", [10]},
        {"größe:get", [11]},
        {"'Elixir.Shop':'get!'", [6]},
        {"ft_subject, -ft_subject:id", [3, 4]},
        {"ft_subject, -ft_subject:id, ft_subject:id(1),", [1, 3, 4]},
        {"ft_subject:id(1), ft_subject:id(200)", [1, 2]},
        {"ft_subject:id(N) when N > 100", [2]},
        {"ft_subject:id(N) when N > 100, N < 150; N == 1 -> return, ft_subject:nothing", [1, 4, return]},
        {"ft_subject:pair(a, <<\"b\">>)", [3]},
        {"ft_subject:pair(X, X)", []},
        {"ft_subject:nothing()", [4]},
        {"'Elixir.Shop':get(#{id := 7}, _)", [5]},
        {"'Elixir.Shop':get(#{id => 7}, _)", [5]},
        {"ft_subject:id -> return", [1, 2, return]},
        {"ft_subject:id -> stack", [1, 2, stack]},
        {"ft_subject:id -> return,stack", [1, 2, return, stack]},
        {"ft_subject:id -> stack;return", [1, 2, return, stack]},
        {"ft_subject:id -> return, ft_subject", [1, 2, 3, 4, return]},
        %% Elixir's spelling.
        {"Shop", [5, 6]},
        {"Shop.get/2", [5]},
        {"Shop.get!", [6]},
        {"Shop.get*", [5, 6]},
        {"Elixir.Shop.Web", [7]},
        {"Shop.Web.*", [7, 8]},
        {"Shop.*, -Shop.Web", [5, 6, 8]},
        {"Shop*.get", [5, 7, 8, 9]},
        {":ft_subject.id/1", [1, 2]},
        {":ft_subject.pair(:a, \"b\")", [3]},
        {":ft_subject.id(n) when n in [5, 200] and rem(n, 2) != 1", [2]},
        {":ft_subject.id(n) when n not in [1]", [2]},
        {"Shop.get(_, :id)", [5]},
        {"Shop.get(%User{id: 7}, _)", [5]},
        {"Shop.get(%Other{}, _)", []},
        {"Shop.get(%_{}, _)", [5]},
        {"Shop.get(%name{}, _) when name == Other", []},
        {":ft_subject.id(n) when n in 2..200", [2]},
        {"Shop.get(%{:id => id}, _) when id >= 7 -> return", [5, return]},
        {"Shop.get(user, _) when is_struct(user, User) and user.id === 7", [5]},
        {"Shop.get!([a: 1], x) when is_nil(x)", [6]},
        %% The forms of redbug's manual.
        {"ft_subject:id->return", [1, 2, return]},
        {"ft_subject:id->return,stack", [1, 2, return, stack]},
        {"ft_subject:pair('_',a)", []},
        {"ft_subject:pair(a,'_')", [3]},
        {"ft_subject:id(X) when X==1", [1]},
        {"ft_subject:pair(T,_) when is_atom(T) ->stack", [3, stack]},
        {"ft_subject:id when hd('$_') > 5", [2]},
        {"ft_subject:id('$1') when '$1' > 5", [2]},
        {"ft_subject:id(N) when (N == 1; N == 2)", [1]},
        {"ft_subject:id(N) when (N > 0, N < 2); N == 200", [1, 2]},
        {"ft_subject:id(N) when is_integer(N) and N == 1", [1]},
        {"ft_subject:id(N) when N == 1 or N == 200", [1, 2]},
        {"ft_subject:X", [1, 2, 3, 4]},
        {"ft_subject:pair/X", [3]},
        {"ft_subject:_(N | _) when not (N == 1)", [2, 3]},
        {"ft_subject:_(a | Rest) when length(Rest) == 1", [3]},
        {"ft_subject:pair(_, <<\"b\", Rest/binary>>) when Rest == <<>>", [3]},
        {"ft_subject:pair(_, <<\"bb\", _/binary>>)", []},
        %% The forms of Rexbug's.
        {"Shop.get/2 :: return", [5, return]},
        {"Shop.Web :: return;stack", [7, return, stack]},
        {":ft_subject.id(n) when n > 5 :: return", [2, return]},
        {"Shop.get/any", [5]},
        {":ft_subject.id(n) when not n in [1, 2]", [2]},
        {":ft_subject.id(n) when n in -5..5", [1]},
        {":ft_subject.id(n) when n > 1.0e+2", [2]},
        {":ft_subject.pair(_, \"\\u0062\")", [3]},
        {":ft_subject.pair(_, \"b\" <> _)", [3]}
    ].

t_each_rule_form(_) ->
    [?assertEqual(Expected, traced(Spec), Spec) || {Spec, Expected} <- rules()].

t_spaces_line_ends_and_binaries_change_nothing(_) ->
    [begin
        Spaced = re:replace(Spec, "->|[,;/()]|(?<=\\w):(?=\\w)", " \t&\r\n ", [global, unicode, {return, list}]),
        ?assertEqual(Expected, traced(unicode:characters_to_binary(["\n ", Spaced, " \r\n"])), Spaced)
    end || {Spec, Expected} <- rules(), string:find(Spec, "rem(") =:= nomatch, string:find(Spec, "is_") =:= nomatch].

t_tuples_and_other_terms(_) ->
    {value, ShellFun, _} = erl_eval:expr(hd(element(2,
        erl_parse:parse_exprs(element(2, erl_scan:string("fun([N]) when N > 1 -> return_trace() end."))))), []),
    [?assertEqual(Expected, traced(Spec), Spec) || {Spec, Expected} <- [
        {[], []},
        {ft_subject, [1, 2, 3, 4]},
        {fun ft_subject:pair/2, [3]},
        {{ft_subject, id, 1}, [1, 2]},
        {{ft_subject, '_', '_'}, [1, 2, 3, 4]},
        {{ft_subject, id, return_trace}, [1, 2, return]},
        {{ft_subject, '_', [{['$1'], [{'>', '$1', 1}], [{return_trace}]}]}, [2, return]},
        {{ft_subject, id, [{['$1'], [], [{message, {'>', '$1', 1}}]}]}, [2]},
        {{ft_subject, id, ShellFun}, [2, return]},
        {[{ft_subject, nothing, 0}, "Shop.get", [<<"ft_subject:id(1)">>]], [1, 4, 5]}
    ]].

%% Of these arguments, those for which the spec records a call.
selected(Spec, Arguments) ->
    {ok, _, Events} = ferrotrace:capture(fun() -> lists:map(fun ft_subject:id/1, Arguments) end, Spec),
    [Argument || {trace_ts, _, call, {_, _, [Argument]}, _} <- Events].

t_records_and_pids_in_patterns(_) ->
    Terms = [{point, 7, 0}, {point, 8, 0}, {point, 7}, self(), group_leader()],
    [?assertEqual(Expected, selected(Spec, Terms), Spec) || {Spec, Expected} <- [
        {"ft_subject:id(#point{x = 7})", [{point, 7, 0}]},
        {"ft_subj*:id(ft_subject#point{y = 0})", [{point, 7, 0}, {point, 8, 0}]},
        {"ft_subject:id(P) when is_record(P, point), element(#point.x, P) > 7", [{point, 8, 0}]},
        {"ft_subject:id(" ++ pid_to_list(self()) ++ ")", [self()]},
        {":ft_subject.id(pid) when pid == #PID" ++ pid_to_list(self()), [self()]},
        {":ft_subject.id(" ++ pid_to_list(self()) ++ ")", [self()]},
        {"ft_subject:id(\"" ++ pid_to_list(self()) ++ "\")", []}
    ]].

t_every_guard_that_the_vm_has_is_accepted(_) ->
    Guards = [{Name, Arity} || {Name, Arity} <- erlang:module_info(exports), erl_internal:guard_bif(Name, Arity)],
    Accepted = [Guard || {Name, Arity} = Guard <- Guards -- [{is_record, 2}],
        {ok, _} <- [ferrotrace_spec:parse(lists:flatten(io_lib:format("m:f(X) when ~w(~s) =/= 0",
            [Name, lists:join(",", lists:duplicate(Arity, "X"))])))]],
    Known = [Guard || {Name, Arity} = Guard <- Guards -- [{is_record, 2}], {ok, _, _, _} <-
        [erlang:match_spec_test([], [{['$1'], [list_to_tuple([Name | lists:duplicate(Arity, '$1')])], []}], trace)]],
    ?assertEqual(Known, Accepted),
    %% Match specs have this one from OTP 26 on.
    ?assertEqual(ft:otp() >= 26, lists:member({tuple_size, 1}, Accepted)).

t_groups_mix_with_names_in_procs(_) ->
    [Named, Other] = [ft:idle(fun() -> ft_subject:id(Name) end) || Name <- [named, other]],
    register(ft_named, Named),
    {ok, Trace} = ferrotrace:start("ft_subject:id", #{procs => [ft_named, new]}),
    ft:go([Other, Named]),
    ft:await(spawn(ft_subject, id, [new])),
    {ok, _} = ferrotrace:stop(Trace),
    ?assertEqual([named, new], ft_record:arguments(Trace)),
    ft_record:assert_clean().

t_a_function_that_the_compiler_inlines_gets_a_warning(_) ->
    Warnings = fun(Spec) ->
        Lines = ft_record:output(fun(Device) ->
            {ok, _} = ferrotrace:stop(element(2, ferrotrace:calls(Spec, 1, #{print => Device, procs => []})))
        end),
        [Line || "ferrotrace: warning: " ++ Line <- Lines]
    end,
    ?assertMatch(["the compiler replaces most calls of maps:get/2, so they give no event" ++ _], Warnings("maps:get")),
    ?assertMatch(["the compiler replaces most calls of erlang:length/1" ++ _], Warnings("erlang:length/1")),
    ?assertMatch([_], [Text || Text <- Warnings("Map.put/3"), lists:suffix("trace :maps.put/3 instead", Text)]),
    ?assertEqual([], Warnings("maps:get/3, maps:put, maps")).

t_applications_and_everything(_) ->
    ft_peer:run(fun() ->
        ok = application:load({application, shop, [{modules, [ft_subject]}]}),
        Count = fun(Spec) -> {ok, _, #{functions := N}} = ferrotrace:run(fun() -> ok end, Spec, #{}), N end,
        Own = Count("app(shop)"),
        ?assertEqual({Own, Own, Own},
            {length(ft_subject:module_info(functions)), Count("program"), Count("app( :shop )")}),
        {ok, Trace} = ferrotrace:start("all, -erlang", #{procs => [self()]}),
        ft_subject:id(ferrotrace:list()),
        ferrotrace:stop(Trace),
        Modules = [M || {trace_ts, _, call, {M, _, _}, _} <- ft_record:events(Trace)],
        ?assertEqual([ft_subject],
            [M || M <- Modules, lists:member(M, [ft_subject, erlang, ferrotrace, ferrotrace_server])]),
        ft_record:assert_clean()
    end).

t_messages(_) ->
    [begin
        Work = fun() ->
            [begin self() ! Message, receive Message -> ok end end || Message <- [{'$gen_cast', 1}, other]]
        end,
        Worker = ft:idle(Work),
        {ok, Trace} = ferrotrace:start(Spec, #{procs => [Worker]}),
        ft:go(Worker),
        ferrotrace:stop(Trace),
        ?assertEqual(Expected, [{element(3, Event), element(4, Event)} || Event <- ft_record:events(Trace)], Spec)
    end || {Spec, Expected} <- [
        {"send", [{send, {'$gen_cast', 1}}, {send, other}]},
        {"receive({'$gen_cast', _})", [{'receive', {'$gen_cast', 1}}]},
        {"receive({:\"$gen_cast\", n}) when n > 0", [{'receive', {'$gen_cast', 1}}]},
        {"send(To, {_, _}) when To == self()", [{send, {'$gen_cast', 1}}]},
        {"send(somebody, _), send(_, other)", [{send, other}]},
        {[send, "-send, send(other), receive(go)"], [{'receive', go}, {send, other}]}
    ]].

t_errors_point_at_the_place_and_suggest_the_fix(_) ->
    [begin
        {error, Reason} = ferrotrace:start(Spec),
        Text = ferrotrace:format_error(Reason),
        ?assertEqual({Tag, true}, {element(1, Reason), string:find(Text, Hint) =/= nomatch}, Text)
    end || {Spec, Tag, Hint} <- [
        {"lsits:seq", no_match, "did you mean lists?"},
        {"ft_subject, lists:sqe/2", no_match,
            "\"lists:sqe/2\" selects nothing: the module has no such function; did you mean seq?"},
        {"lists:seq/7", no_match, "arity 2 or 3"},
        {"Shop.Wbe", no_match, "did you mean Shop.Web?"},
        {"app(kernle)", no_match, "did you mean kernel?"},
        {"nothing_*", no_match, "only code that is loaded"},
        {"ferrotrace:start", no_match, "never traces itself"},
        {"lists:seq/x", bad_spec, "column 11"},
        {"lists:seq(1,", bad_spec, "never closed"},
        {"lists:seq\nlists:map", bad_spec, "comma"},
        {"lists.seq", bad_spec, ":lists.seq"},
        {"Map:get", bad_spec, "Map.get"},
        {"lists:seq -> retrun", bad_spec, "return or stack"},
        {"lists:seq -> return,time", bad_spec, "duration"},
        {"file:read(#file:native{}, _)", bad_spec, "The spec"},
        {"lists:seq(A, _) when os:cmd(A)", bad_spec, "os:cmd"},
        {"lists:seq(_, _) when B > 1", bad_spec, "B is unbound"},
        {"lists:seq(<<1:99999999999>>, _)", bad_spec, "at most 256"},
        {"lists:seq(#rec{}, _)", bad_spec, "module#rec{}"},
        {"ft_subject:point(#point{z = 1})", bad_spec, "the fields [x,y], and no z"},
        {"lists:seq(<<_, \"a\">>, _)", bad_spec, "by its start"},
        {"Shop.get(_ <> \"a\", _)", bad_spec, "before ++ or <>"},
        {"Shop.get(u, _) when u == %User{}", bad_spec, "is_struct"},
        {"Shop.get(~D[2026-01-01], _)", bad_spec, "sigil"},
        {"receive(X) when is_seq_trace()", bad_spec, "on the send"},
        {"send(_, _, _)", bad_spec, "send(To, Message)"},
        {"receive(_, _)", bad_spec, "one pattern"},
        {"-lists:seq(1, 2)", bad_spec, "takes away"},
        {"-lists:seq", bad_spec, "only takes away"},
        {"Shop.get(%{a: x} = m, _)", bad_spec, "in a guard"},
        {"Shop.get('a\\\nb' = m, _)", bad_spec, "in a guard"},
        {<<255>>, bad_spec, "UTF-8"},
        {lists:duplicate(70000, $a), bad_spec, "65536"},
        {{lists, seq, [{'_', [], [{enable_trace, send}]}]}, bad_spec, "enable_trace"},
        {{lists, seq, [nonsense]}, bad_spec, "match spec"},
        {fun() -> ok end, bad_spec, "named function"},
        {42, bad_spec, "a spec is"}
    ]].

t_a_literal_that_overflows_is_refused(_) ->
    [?assertMatch({error, {bad_spec, _, _}}, ferrotrace:start(Spec))
        || Spec <- ["lists:seq(16#1.0#e308, _)", "lists:seq(N, _) when N > 16#1.0#e308", "lists:seq(1.0e999, _)"]],
    [?assertEqual(error, ferrotrace_typed:term(Text)) || Text <- ["16#1.0#e308", lists:duplicate(255, $A)]].

t_specs_make_a_bounded_number_of_atoms(_) ->
    ft_peer:run(fun() ->
        Made = fun(Format, Count) ->
            Before = erlang:system_info(atom_count),
            [{error, _} = ferrotrace:start(lists:flatten(io_lib:format(Format, [N]))) || N <- lists:seq(1, Count)],
            erlang:system_info(atom_count) - Before
        end,
        Made("warm_up~b:f(X) when X > 1", 1),
        ?assertEqual([0, 0, 0], [Made(Format, 100) || Format <- ["unheard~b", "lists:unheard~b", "app(unheard~b)"]]),
        ?assert(Made("lists:seq(unheard~b)", 4000) =< 2000)
    end).

t_a_function_is_named_as_gleam_writes_it(_) ->
    Forms = [{attribute, 1, module, app@shop@orders}, {attribute, 1, export, [{describe, 1}]},
        {function, 1, describe, 1, [{clause, 1, [{var, 1, 'Order'}], [], [{var, 1, 'Order'}]}]}],
    {ok, Module, Code} = compile:forms(Forms),
    {module, _} = code:load_binary(Module, "orders", Code),
    Calls = fun(Spec) ->
        {ok, _, Events} = ferrotrace:capture(fun() -> [Module:describe(Order) || Order <- [1, 2]] end, Spec),
        [Order || {trace_ts, _, call, {_, describe, [Order]}, _} <- Events]
    end,
    Specs = ["app/shop/orders" ++ Rest || Rest <- ["", ".describe", ".describe/1", ".describe(2)"]],
    ?assertEqual([[1, 2], [1, 2], [1, 2], [2]], lists:map(Calls, Specs)).
