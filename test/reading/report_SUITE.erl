%% Findings, the report's page, and diff.
-module(report_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({stacks, [t_each_planted_fault_is_the_first_finding, t_diff_puts_the_dearer_function_first]}).

all() -> ft:cases(?MODULE).

recorded(Kind, Health, Config) ->
    Path = ft:path(lists:concat([Kind, "-", Health, ".ftr"]), Config),
    ft_peer:run(fun() -> logger:set_primary_config(level, none), ft_ailments:record(Kind, Health, Path) end),
    Path.

%% The kind and subject of each.
findings(Path) ->
    #{findings := Findings} = ft_json:of_command(["report", Path]),
    Pair = fun(#{kind := Kind, subject := Subject}) -> {binary_to_atom(Kind), binary_to_list(Subject)} end,
    lists:map(Pair, Findings).

assert_has(Pattern, Text) ->
    ?assertMatch({match, _}, re:run(Text, Pattern, [unicode]), Text).

t_each_planted_fault_is_the_first_finding(Config) ->
    Expected = #{
        cpu => {"ft_ailments:slugify/1", "of it in re:.* processes of ft_ailments:slugify/1"},
        gc => {"hoarder", "of CPU .* is garbage collection"},
        saturation => {"schedulers", "% busy, with up to"},
        mailbox => {"audit", "grew from \\d+ to \\d+. +It .* in ft_ailments:stuck/0 \\(ft_ailments.erl:\\d+"},
        memory => {"sessions", "is in the ETS table sessions"},
        slow_call => {"ft_ailments:lookup/1", "took up to .* half of its 60 calls"},
        repeated_call => {"call users {get,1}", "does the same 25 times"},
        queueing => {"pricer", "8 requests spent \\d+% of their time in the mailbox of pricer"},
        crash => {"till", "crashed in ft_ailments:handle/1 \\S+ with badarith. It had last received {pay,.*<redacted>"}
    },
    [begin
        {Path, {Subject, Words}} = {recorded(Kind, sick, Config), map_get(Kind, Expected)},
        Lines = shell_SUITE:both(report, Path, #{}, []),
        ?assertMatch([{Kind, Subject} | _], findings(Path), Lines),
        FromFirst = lists:dropwhile(fun(Line) -> not lists:prefix("1. ", Line) end, Lines),
        {First, [Next | _]} = lists:splitwith(fun(Line) -> not lists:prefix("   next: ", Line) end, FromFirst),
        assert_has(Words, lists:append(First)),
        assert_is_a_command(Next),
        assert_has("only profile and dump reach a node that has no name", lists:append(Lines))
    end || Kind <- ft_ailments:kinds()].

%% A command whose flags are right gets as far as looking for the VM, which has ended.
assert_is_a_command("   next: ferrotrace " ++ Arguments) ->
    Command = ["env -i HOME=/none ", os:getenv("FERROTRACE_CLI"), " ", Arguments],
    assert_has("^ferrotrace: no Erlang VM has the process id", os:cmd(Command)).

t_a_healthy_twin_has_no_finding(Config) ->
    [begin
        Path = recorded(Kind, healthy, Config),
        ?assertEqual({Kind, []}, {Kind, findings(Path)}),
        ?assertMatch({0, _}, ft_record:cli(["report", Path, "--check"])),
        %% An empty recording would have none either.
        ?assertMatch(#{duration_ns := Duration} when Duration > 0, ft_json:of_command(["info", Path]))
    end || Kind <- ft_ailments:kinds()].

t_a_slow_leak_is_worth_a_longer_look(Config) ->
    Recorded = fun(Name, Key) ->
        Path = ft:path(Name, Config),
        ft_peer:run(fun() ->
            ets:new(sessions, [named_table, public]),
            {ok, Trace} = ferrotrace:start([], #{file => Path, sample_memory => 100}),
            ft_ailments:steps(100, fun(N) -> ets:insert(sessions, {Key(N), <<N:10000/unit:8>>}) end),
            {ok, _} = ferrotrace:stop(Trace)
        end),
        Path
    end,
    Leak = Recorded("leak.ftr", fun(N) -> N end),
    ?assertEqual([], findings(Leak)),
    IsOther = fun(Line) -> not lists:prefix("Worth a longer look", Line) end,
    [Doubt, Next | _] = lists:dropwhile(IsOther, shell_SUITE:both(report, Leak, #{}, [])),
    assert_has("the ETS table sessions of .* grew steadily, by .* and \\+100 rows", Doubt),
    assert_has("profile .* --max-time \\d+m$", Next),
    assert_is_a_command(Next),
    assert_has("\"doubts\": \\[\\]", ft_record:text(["report", "--json", Recorded("steady.ftr", fun(_) -> 1 end)])).

t_a_failure_that_is_caught_is_found_too(Config) ->
    [Followed, Logged] = [ft:path(Name, Config) || Name <- ["followed.ftr", "logged.ftr"]],
    ft_peer:run(fun() ->
        logger:set_handler_config(default, level, none),
        Fail = fun() -> ft_subject:caught(error), logger:error("no answer from ~p", [db]) end,
        {ok, _, _} = ferrotrace:run(Fail, [], #{file => Followed, follow => "ft_subject:fail"}),
        {ok, _, _} = ferrotrace:run(Fail, [], #{file => Logged, events => [log]})
    end),
    assert_has("1 of 1 followed request failed.* raised error wrong", ft_record:text(["report", Followed])),
    assert_has("logged error: no answer from db", ft_record:text(["report", Logged])).

%% The callbacks of a gen_server and of a gen_statem that crash on a payment of nothing.
init(gen_server) -> {ok, 100};
init(gen_statem) -> {ok, open, 100}.
callback_mode() -> handle_event_function.
handle_cast({pay, #{parts := Parts}}, Sum) -> {noreply, Sum div Parts}.
handle_event(cast, {pay, #{parts := Parts}}, open, Sum) -> {keep_state, Sum div Parts}.

t_a_servers_last_report_gives_its_crash_and_its_last_message(Config) ->
    [begin
        Path = ft:path(lists:concat([Behaviour, length(Events), ".ftr"]), Config),
        ft_peer:run(fun() ->
            logger:set_handler_config(default, level, none),
            Crash = fun() ->
                {ok, Server} = Behaviour:start(?MODULE, Behaviour, []),
                Behaviour:cast(Server, {pay, #{parts => 0, token => <<"hunter2">>}}),
                ft:await(Server)
            end,
            {ok, _, _} = ferrotrace:run(fun() -> Crash(), Crash() end, [], #{file => Path, events => Events})
        end),
        ?assertMatch([{crash, _}], findings(Path)),
        assert_has(["crashed in report_SUITE:", Callback, " \\S+ with badarith. It had last received .*{pay,.*<redacted>",
            ".* 1 more such (exit|failure)"], ft_record:text(["report", Path]))
    end || {Behaviour, Callback} <- [{gen_server, "handle_cast/2"}, {gen_statem, "handle_event/4"}],
        Events <- [[log], [log, procs]]].

t_a_trace_says_what_it_could_not_have_shown(Config) ->
    Path = ft:path("run.ftr", Config),
    {ok, _, _} = ferrotrace:run(fun() -> ft_subject:id(1) end, "ft_subject:id -> return", #{file => Path}),
    Text = lists:join("\n", ft_record:text(["report", Path])),
    Faults = "hot code, heavy garbage collection or a scheduler that is held",
    assert_has(["^Nothing stands out.*\n  ", Faults, "; record with --sample-cpu\n"], Text),
    ?assertEqual(nomatch, string:find(Text, "rarely slow")).

t_a_ring_gives_a_page_without_secrets(Config) ->
    Page = ft:path("page.html", Config),
    Crash = fun() -> ft:await(spawn(erlang, exit, [{refused, #{token => <<"hunter2">>, pin => 4711}}])) end,
    {ok, Trace} = ferrotrace:start([], #{events => [procs], procs => new, redact => []}),
    Crash(),
    Written = fun(Options) ->
        ok = ferrotrace:report(Trace, Options#{file => Page, overwrite => true, print => false}),
        {ok, Html} = file:read_file(Page),
        [Value || Value <- ["refused", "hunter2", "4711"], string:find(Html, Value) =/= nomatch]
    end,
    ?assertEqual(["refused", "4711"], Written(#{})),
    ?assertEqual(["refused"], Written(#{redact => {common, [pin]}})),
    ?assertEqual(["refused", "hunter2", "4711"], Written(#{redact => []})),
    ?assertMatch({error, {file, _, eexist}}, ferrotrace:report(Trace, #{file => Page})),
    {ok, _} = ferrotrace:stop(Trace).

%%% diff

parse(0) -> ok;
parse(Steps) -> parse(Steps - 1 + (Steps rem 7) div (7 + Steps rem 3)).
price(0) -> ok;
price(Steps) -> price(Steps - 1 + (Steps rem 7) div (7 + Steps rem 3)).

parse_call(Steps) -> {parse(Steps)}.
price_call(Steps) -> {price(Steps)}.
serve(Steps) -> {?MODULE:parse_call(100000), ?MODULE:price_call(Steps)}.

%% The change is far bigger than any noise. `make bench` measures how small a one is found.
t_diff_puts_the_dearer_function_first(Config) ->
    Timed = "report_SUITE:serve -> duration, report_SUITE:*_call -> duration",
    [begin
        [Before, After, Page] = [ft:path(Measure ++ Name, Config) || Name <- ["-a.ftr", "-b.ftr", ".html"]],
        [{ok, _, _} = ferrotrace:run(fun() -> [?MODULE:serve(Steps) || _ <- lists:seq(1, Count)] end, Spec,
            Options#{file => Path}) || {Path, Steps, Count} <- [{Before, 100000, 400}, {After, 1000000, 100}]],
        {0, Json} = ft_record:cli(["diff", Before, After, "--per", "report_SUITE:serve", "--json", "-o", Page]),
        assert_has(["\"measure\": \"", Measure, "\",\\s+\"rows\": \\[\\s+{\\s+\"name\": \"report_SUITE:price",
            "[^}]*\"noise\": false"], Json),
        assert_has("no function changed beyond the noise", ft_record:text(["diff", After, After])),
        {1, Refusal} = ft_record:cli(["diff", Before, After, "--per", "nobody"]),
        assert_has("no call of the --per function", Refusal)
    end || {Measure, Spec, Options} <- [
        {"calls", Timed, #{}},
        {"statistics", Timed, #{detail => stats}},
        {"samples", "report_SUITE:serve", #{detail => stats, sample_cpu => 500}}
    ]].

t_a_differential_flame_graph(Config) ->
    [Before, After, Svg] = [ft:path(Name, Config) || Name <- ["a.ftr", "b.ftr", "change.svg"]],
    [{ok, _, _} = ferrotrace:run(fun() -> ?MODULE:serve(Steps) end, "report_SUITE:serve -> return, "
        "report_SUITE:*_call -> return", #{file => Path}) || {Path, Steps} <- [{Before, 1000}, {After, 20000000}]],
    {0, _} = ft_record:cli(["diff", Before, After, "--per", "report_SUITE:serve", "-o", Svg]),
    assert_has("<title>report_SUITE:price_call/1 \\([^<]*; \\+[^<]*</title><rect [^>]*fill=\"rgb\\(255,",
        element(2, file:read_file(Svg))).
