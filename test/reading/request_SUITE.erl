%% Call trees that follow a request into other processes.
-module(request_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

all() -> ft:cases(?MODULE).

init(_) -> {ok, none}.

handle_call({sleep, Ms}, _, State) -> {reply, ft_subject:sleep(Ms), State};
handle_call({via, Server, Request}, _, State) -> {reply, gen_server:call(Server, Request), State};
handle_call({apply, M, F, Arguments}, _, State) -> {reply, apply(M, F, Arguments), State};
handle_call(later, From, _) -> ft_subject:id(first), {noreply, From};
handle_call(tease, {Caller, _}, State) ->
    Caller ! timeout,
    ft:until(fun() -> process_info(Caller, message_queue_len) =:= {message_queue_len, 1} end),
    {reply, ft_subject:id(teased), State};
handle_call(stuck, _, State) -> {reply, ft_subject:wait(), State}.

handle_cast(now, From) -> ft_subject:id(second), gen_server:reply(From, ok), {noreply, none};
handle_cast({sleep, Ms}, State) -> ft_subject:sleep(Ms), {noreply, State}.

ask(Server, Request, Timeout) -> try gen_server:call(Server, Request, Timeout) catch exit:{timeout, _} -> timeout end.

%% Each row's text and notes.
tree(Path, Flags) ->
    [begin
        [Text | Notes] = re:split(string:slice(Line, 8), "(?<=[^ │])  +", [unicode, {return, list}]),
        {re:replace(Text, "request_SUITE:|ft_subject:|, \\{<.*", "", [global, unicode, {return, list}]), Notes}
    end || Line <- ft_record:text(["print", "--tree", Path | Flags])].

traced(Spec, Events, Work, Config) ->
    Path = ft:path("run.ftr", Config),
    Servers = [element(2, gen_server:start({local, Name}, ?MODULE, [], [])) || Name <- [front, back]],
    Client = ft:idle(Work),
    Options = #{file => Path, call_tree => true, events => Events, procs => [Client | Servers], children => true,
        budget => infinity},
    {ok, Trace} = ferrotrace:start(["request_SUITE:ask, ft_subject" | Spec], Options),
    ft:go(Client),
    {ok, _} = ferrotrace:stop(Trace),
    [begin exit(Server, kill), ft:await(Server) end || Server <- Servers],
    Path.

queued(Notes) ->
    {match, [Number, Unit]} = re:run(Notes, "queued ([\\d.]+)(ns|us|ms|s)", [{capture, all_but_first, list}]),
    element(1, string:to_integer(Number)) * map_get(Unit, #{"ns" => 0, "us" => 0, "ms" => 1, "s" => 1000}).

t_a_chain_of_servers(Config) ->
    Work = fun() -> ask(front, {via, back, {sleep, 20}}, 5000) end,
    [?assertMatch(
        [{"ask(front" ++ _, _}, {"└ call front {via,back,{sleep,20}}", ["queued" ++ _]},
            {"  └ call back {sleep,20}", [_, "queued" ++ _]},
            {"    └ sleep(20)", [_]}],
        tree(traced([], Events, Work, Config), ["--only", "*:ask"]), Events
    ) || Events <- [[send, 'receive'], [send]]].

t_time_behind_another_message_is_queueing(Config) ->
    Work = fun() -> gen_server:cast(back, {sleep, 100}), ask(back, {sleep, 1}, 5000) end,
    [begin
        Rows = tree(traced(Spec, [send, 'receive'], Work, Config), ["--only", "*:ask"]),
        [{"ask(" ++ _, _}, {"└ call back {sleep,1}", [Note]} | Below] = Rows,
        ?assert(queued(Note) >= 50, Rows),
        ?assertEqual([], [Text || {Text, _} <- Below, string:find(Text, "100") =/= nomatch]),
        ?assertMatch([_], [Text || {Text, _} <- Below, lists:suffix("sleep(1)", Text)])
    end || Spec <- [["request_SUITE:handle_*"], ["request_SUITE:handle_call"], ["request_SUITE:handle_cast"]]].

t_callers_in_a_queue_get_their_own_work(Config) ->
    Work = fun() -> ft:go([ft:idle(fun() -> ask(back, {sleep, Ms}, 5000) end) || Ms <- [30, 31, 32]]) end,
    Rows = tree(traced([], [send, 'receive'], Work, Config), ["--only", "*:ask"]),
    ?assertMatch([_, {"└ call back {sleep,3" ++ [A | _], _}, {"  └ sleep(3" ++ [A | _], _},
        _, {"└ call back {sleep,3" ++ [B | _], _}, {"  └ sleep(3" ++ [B | _], _},
        _, {"└ call back {sleep,3" ++ [C | _], _}, {"  └ sleep(3" ++ [C | _], _}], Rows),
    ?assert(queued(element(2, lists:nth(8, Rows))) >= 30).

t_a_reply_that_comes_later(Config) ->
    Work = fun() ->
        spawn(fun() -> ft:until(fun() -> sys:get_state(back) =/= none end), gen_server:cast(back, now) end),
        ask(back, later, 5000)
    end,
    ?assertMatch([_, {"└ call back later", _}, {"  └ handle_call(later", _}, {"    └ id(first)", []}],
        tree(traced(["request_SUITE:handle_*"], [send, 'receive'], Work, Config), ["--only", "*:ask"])).

t_a_timeout_shows_where_the_server_is(Config) ->
    Rows = tree(traced([], [send, 'receive'], fun() -> ask(back, stuck, 100) end, Config), ["--slower-than", "50ms"]),
    ?assertMatch([_, {"└ call back stuck", [_, "no reply by then"]}, {"  └ wait()", [_, "unfinished"]}], Rows).

t_a_reply_after_a_timeout_is_too_late(Config) ->
    Work = fun() ->
        ?assertExit({timeout, _}, gen_server:call(back, stuck, 100)),
        back ! stop,
        sys:get_state(back)
    end,
    Rows = tree(traced([], [send, 'receive'], Work, Config), []),
    ?assertMatch([{"call back stuck", [_, _, "no reply by then", _]}, {"└ wait()", [_, "unfinished"]} | _],
        lists:dropwhile(fun({Text, _}) -> Text =/= "call back stuck" end, Rows)).

t_a_message_named_timeout_ends_no_call(Config) ->
    Path = traced([], [send, 'receive'], fun() -> teased = ask(back, tease, infinity) end, Config),
    Rows = tree(Path, ["--only", "*:ask"]),
    ?assertMatch([_, {"└ call back tease", ["queued" ++ _]} | _], Rows),
    ?assertMatch({"  └ id(teased)", _}, lists:last(Rows)).

%% The server is held until the call is in its mailbox, so that both casts are wholly in the way.
statem_rows(Mode, Spec, Config) ->
    {Path, Server} = {ft:path("run.ftr", Config), ft_statem:start(Mode)},
    Client = ft:idle(fun() ->
        [gen_statem:cast(Server, {sleep, 50}) || _ <- [1, 2]],
        ft_subject:around(fun() -> gen_statem:call(Server, {sleep, 1}) end)
    end),
    Options = #{file => Path, call_tree => true, events => [send, 'receive'], procs => [Client, Server]},
    {ok, Trace} = ferrotrace:start(["ft_subject" | Spec], Options#{budget => infinity}),
    erlang:suspend_process(Server),
    Client ! go,
    ft:until(fun() -> process_info(Server, message_queue_len) =:= {message_queue_len, 3} end),
    erlang:resume_process(Server),
    ft:await(Client),
    {ok, _} = ferrotrace:stop(Trace),
    exit(Server, kill),
    tl(tree(Path, ["--only", "*:around"])).

t_casts_to_a_gen_statem_are_queueing(Config) ->
    [begin
        [{"└ call " ++ _, [Note]}, {"  └ ft_statem:" ++ _, _}, {"    └ sleep(1)", _}] =
            statem_rows(Mode, ["ft_statem:idle, ft_statem:handle_event"], Config),
        ?assert(queued(Note) >= 100, Note)
    end || Mode <- [state_functions, handle_event_function]].

t_behind_casts_whose_callbacks_are_not_traced_the_queueing_is_unknown(Config) ->
    ?assertMatch([{"└ call " ++ _, ["queueing unknown"]} | _], statem_rows(state_functions, [], Config)).

t_many_quick_calls_are_one_row_with_their_name(Config) ->
    Path = ft:path("run.ftr", Config),
    Work = fun() ->
        ft_subject:around(fun() ->
            {ft_subject:nothing(), ft_subject:pair(1, 2), ft_subject:point({point, 1, 2}), ft_subject:tail(0),
                [{ft_subject:sleep(1), ft_subject:body(0)} || _ <- lists:seq(1, 150)]}
        end)
    end,
    {ok, _, _} = ferrotrace:run(Work, ft_subject, #{file => Path, call_tree => true}),
    Texts = [string:slice(Text, 2) || {Text, _} <- tl(tree(Path, ["--slower-than", "150ms"]))],
    %% A call that lost its CPU can be slow enough for a row of its own, and part the others.
    Counts = [list_to_integer(Count) || Text <- Texts, [Count, "×", "sleep/1"] <- [string:lexemes(Text, " ")]],
    ?assertEqual(150, lists:sum(Counts) + length([Text || "sleep(1)" = Text <- Texts]), Texts),
    ?assert(length(Texts) < 30, Texts).

t_tail_calls_results_and_quick_rows(Config) ->
    Path = ft:path("run.ftr", Config),
    Work = fun() ->
        ft_subject:around(fun() -> ft_subject:count(1, 500), ft_subject:caught(exit), ft_subject:sleep(400) end)
    end,
    {ok, _, _} = ferrotrace:run(Work, "ft_subject:around, ft_subject:id, ft_subject:sleep, ft_subject:fail -> return",
        #{file => Path, call_tree => true}),
    ?assertEqual(["├ 500 × id/1", "├ fail(exit) raised exit out", "└ sleep(400)"],
        [Text || {Text, _} <- tl(tree(Path, ["--slower-than", "300ms"]))]),
    ?assertMatch([{"├ id(500)", _}, {"├ fail(exit) raised exit out", _}, _], lists:nthtail(500, tree(Path, []))).

%% One node is asked twice, which gives two requests with the same alias, as two nodes would.
t_each_request_of_a_multi_call_has_its_own_reply(Config) ->
    Work = fun() ->
        ft_subject:around(fun() -> {[_, _], []} = gen_server:multi_call([node(), node()], back, {sleep, 30}) end)
    end,
    case ft:otp() of
        25 ->
            {skip, "its multi_call has tags of its own, and shows as plain messages"};
        _ ->
            Rows = tree(traced([], [send, 'receive'], Work, Config), ["--only", "*:around"]),
            [_, {"├ call " ++ _, [_]}, {"│ └ sleep(30)", _}, {"└ call " ++ _, [Note]}, {"  └ sleep(30)", _}] = Rows,
            ?assertMatch("queued" ++ _, Note)
    end.

%% The faults that examples/shop.erl has.
t_the_culprits_are_on_the_first_screen(Config) ->
    Path = ft:path("shop.ftr", Config),
    ft_peer:run(fun() ->
        shop:start(),
        Options = #{file => Path, call_tree => true, events => [send, 'receive', running, gc], sample_memory => 20,
            budget => infinity},
        {ok, Trace} = ferrotrace:start("shop, -shop:serve, -shop:*serve*, timer:sleep",
            Options#{max_term_bytes => 200}),
        shop:serve(lists:seq(390, 800)),
        sys:get_state(audit),
        {ok, #{dropped := 0}} = ferrotrace:stop(Trace)
    end),
    Screen = fun(Command) -> lists:join("\n", lists:sublist(ft_record:text(Command ++ [Path]), 24)) end,
    ?assertMatch({match, _}, re:run(Screen(["print", "--tree", "--slower-than", "19ms"]),
        "(?s)shop:request\\(395\\).*call pricer \\{price,395\\} +queued.*"
        "shop:price\\(395\\).*timer:sleep\\(20\\) +waiting", [unicode])),
    ?assertMatch({match, _}, re:run(Screen(["memory"]),
        "grew most\n *\\+25.\\dMiB  ETS table audit_log of <[\\d.]+> audit: \\+411 rows, \\+25.7MiB in binaries")).
