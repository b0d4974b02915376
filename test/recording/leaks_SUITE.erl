%% The ways by which a secret could get out under default settings.
-module(leaks_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-import(ft_cluster, [node/3]).
-import(ft_peer, [call/2]).
-import(secrets_SUITE, [has_secret/1, file_has_secret/1]).

-define(SECRET, "hunter2").

all() -> ft:cases(?MODULE).

init_per_testcase(_, Config) -> ft_cluster:start(Config).
end_per_testcase(_, Config) -> ft_cluster:stop(Config).

printed(Path) ->
    lists:join("\n", ft_record:text(["print", "--width", "0", Path])).

assert_has(Parts, Text) ->
    [?assertNotEqual(nomatch, string:find(Text, Part), {Part, unicode:characters_to_binary(Text)}) || Part <- Parts].

%% The printed trace of the work, which runs on a node that has the module in the source.
traced(Source, Spec, Options, Work, Config) ->
    Path = ft:path("run.ftr", Config),
    ft:compile(filename:dirname(Path), ft_shop, Source, [debug_info]),
    ft_peer:run(fun() ->
        true = code:add_patha(filename:dirname(Path)),
        {module, _} = code:ensure_loaded(ft_shop),
        Endpoint = [{secret_key_base, <<"c0nfigured-", ?SECRET>>}],
        ok = application:load({application, shop, [{env, [{endpoint, Endpoint}]}]}),
        {ok, Trace} = ferrotrace:start(Spec, Options#{file => Path, budget => infinity}),
        ft:await(spawn(Work)),
        {ok, _} = ferrotrace:stop(Trace)
    end),
    Text = [printed(Path), io_lib:format("~0tp", [ft_record:events(Path) ++ ft_record:records(processes, Path)])],
    ?assertNot(has_secret(Text) orelse file_has_secret(Path), unicode:characters_to_binary(Text)),
    Text.

t_every_way_to_trace_from_a_shell_redacts(Config) ->
    [File, Ring, Snapshot] = [ft:path(Name, Config) || Name <- ["file.ftr", "ring.ftr", "snapshot.ftr"]],
    Work = fun() -> ft_subject:id(#{<<"password">> => <<?SECRET>>, <<"user">> => <<"ann">>}) end,
    Printed = fun(Start) ->
        ft_record:output(fun(To) -> {ok, Trace} = Start(To), ft:await(spawn(Work)), ferrotrace:stop(Trace) end)
    end,
    Calls = Printed(fun(To) -> ferrotrace:calls("ft_subject:id", 5, #{print => To}) end),
    Stats = Printed(fun(To) -> ferrotrace:stats("ft_subject:id(X) -> show(X)", #{print => To}) end),
    {ok, Trace} = ferrotrace:start("ft_subject:id", #{file => File, ring_file => Ring, subscriber => self()}),
    ft:await(spawn(Work)),
    {ok, _} = ferrotrace:snapshot(Trace, Snapshot),
    {ok, _} = ferrotrace:stop(Trace),
    Subscribed = io_lib:format("~p", [ft:flush()]),
    [begin
        assert_has(["ann", "redacted"], Text),
        ?assertNot(has_secret(Text))
    end || Text <- [Calls, Stats, Subscribed | lists:map(fun printed/1, [File, Ring, Snapshot])]],
    ?assertEqual([], lists:filter(fun secrets_SUITE:file_has_secret/1, [File, Ring, Snapshot])).

t_the_commands_record_and_stats_redact(Config) ->
    Peer = node(a, with, Config),
    Login = fun() -> timer:sleep(5), ft_subject:id(#{<<"password">> => <<?SECRET>>, <<"user">> => <<"ann">>}) end,
    call(Peer, fun() -> spawn(ft_work, loop, [Login]) end),
    Run = fun(Command, Arguments) -> element(2, {0, _} = detached_SUITE:cli(Command, Arguments, Config)) end,
    Record = ["ft_subject:id", "--print", "--max-events", "1"],
    [begin
        assert_has(["ann", "<redacted>"], Text),
        ?assertNot(has_secret(Text))
    end || Text <- [Run("record", Record), Run("stats", ["ft_subject:id(X) -> show(X)", "--max-time", "1s"])]],
    ?assert(has_secret(Run("record", ["--no-redact" | Record]))).

t_our_own_connection_does_not_give_the_cookie_away(Config) ->
    Folder = ft:path("fetched", Config),
    node(a, bare, Config),
    {0, _} = detached_SUITE:cli("start", ["--load", "--name", "all", "--events", "procs,send,receive,log"], Config),
    {0, _} = detached_SUITE:cli("stop", ["-o", Folder], Config),
    [Path] = detached_SUITE:fetched(Folder),
    assert_has(["get_cookie", "<redacted>"], printed(Path)),
    ?assertEqual(nomatch, string:find(printed(Path), ft_cluster:cookie())),
    ?assertEqual(nomatch, binary:match(element(2, file:read_file(Path)), list_to_binary(ft_cluster:cookie()))).

%% Release 0.3.0 wrote it, of a node with this cookie that a command connected to.
t_report_and_export_redact_an_older_file(Config) ->
    Path = filename:join(os:getenv("FERROTRACE_ROOT"), "test/fixtures/v1-secrets.ftr"),
    Secrets = ["OLDCOOKIE4711", ?SECRET],
    assert_has(Secrets, printed(Path)),
    [begin
        Output = ft:path(Name, Config),
        {0, Said} = ft_record:cli(Command ++ [Path, "-o", Output]),
        {ok, Written} = file:read_file(Output),
        Text = if Name =:= "out.ftr" -> unicode:characters_to_binary(printed(Output)); true -> Written end,
        ?assertEqual(nomatch, binary:match(<<Said/binary, Text/binary>>, [list_to_binary(S) || S <- Secrets]), Command),
        ?assertNotEqual(nomatch, binary:match(Text, <<"refused">>), Command)
    end || {Command, Name} <- [{["report"], "out.html"} |
        [{["export", "--to", Format], "out." ++ Format} || Format <- ["ftr", "dbg", "perfetto", "mermaid"]]]].

t_the_bytes_of_a_followed_request_lose_their_secrets(Config) ->
    Source = "-on_load(load/0). load() -> ft_service:load_telemetry(), ok. "
        "serve(Buffer) -> self() ! {unparsed, Buffer}, receive {unparsed, _} -> ok end.",
    Requests = [
        <<"POST /in HTTP/1.1\r\nCookie: _shop_key=", ?SECRET, "\r\n\r\nuser%5Bpassword%5D=", ?SECRET, "&plan=gold">>,
        <<"{\"plan\":\"silver\",\"password\":\"", ?SECRET, "\"}">>,
        <<"GET /in?token=", ?SECRET, "&plan=bronze HTTP/1.1\r\n">>
    ],
    Response = ["HTTP/1.1 200 OK\r\n", [<<"set-cookie">>, <<": ">>, <<"_shop_key=", ?SECRET>>, "\r\n"], "\r\nwelcome"],
    Work = fun() ->
        Send = fun() -> telemetry:execute([thousand_island, connection, send], #{data => Response}, #{}) end,
        ft_service:request(1, [Send | [fun() -> ft_shop:serve(Request) end || Request <- Requests]])
    end,
    Options = #{follow => "ft_service:request/2", events => [telemetry]},
    Text = traced(Source, [], Options, Work, Config),
    assert_has(["plan=gold", "silver", "plan=bronze", "set-cookie", "welcome"], Text).

t_a_bare_argument_is_known_by_its_name_or_its_value(Config) ->
    Source = "log_in(_User, Password) -> size(Password). sign(_, _) -> ok. plug(_) -> ok. verify(_, _) -> ok.",
    Work = fun() ->
        ft_shop:log_in(<<"ann">>, <<"named-", ?SECRET>>),
        ft_shop:sign(<<"c0nfigured-", ?SECRET>>, <<"salted">>),
        ft_shop:plug([{<<"authorization">>, <<"Bearer seen-before-", ?SECRET>>}]),
        ft_shop:verify(<<"seen-before-", ?SECRET>>, <<"api">>)
    end,
    Text = traced(Source, "ft_shop", #{}, Work, Config),
    assert_has(["log_in(<<\"ann\">>", "salted", "authorization", "\"api\""], Text).

t_a_records_field_a_url_and_a_label_are_redacted(Config) ->
    Source = "-record(user, {name, password}). greet(#user{}) -> ok. connect(_) -> ok.",
    Work = fun() ->
        put('$process_label', #{token => <<"label-", ?SECRET>>, room => lobby}),
        ft_shop:greet({user, ann, list_to_atom("field-" ?SECRET)}),
        ft_shop:connect(<<"postgres://shop:url-", ?SECRET, "@db/shop">>),
        %% It has to be asked for its label while it leads, and before OTP 26.2 while its heap is small.
        {[Trace], Self} = {ferrotrace:list(), self()},
        Waiter = spawn(fun() -> processes_SUITE:await_entry(Trace, Self) end),
        (fun Spin() -> is_process_alive(Waiter) andalso Spin() end)()
    end,
    Text = traced(Source, "ft_shop", #{sample_processes => 20, ring => 1 bsl 20}, Work, Config),
    assert_has(["#user{name = ann,password = <redacted>}", "postgres://shop:<redacted>@db/shop", "lobby"], Text).

t_a_field_that_an_ecto_schema_redacts_is_secret(Config) ->
    Source = "'__schema__'(redact_fields) -> [diagnosis]. admit(_) -> ok.",
    Work = fun() -> ft_shop:admit(#{ward => 7, diagnosis => <<?SECRET>>}) end,
    assert_has(["ward => 7", "diagnosis => <redacted>"], traced(Source, "ft_shop:admit", #{}, Work, Config)).
