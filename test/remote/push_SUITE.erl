%% `push`, and `ferrotrace profile --push`, against a server of the test's own.
-module(push_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({stacks, all}).

-import(leaks_SUITE, [assert_has/2]).
-import(ft_peer, [call/2]).

-define(TOKEN, "glc_hunter2hunter2").

all() -> ft:cases(?MODULE).

init_per_testcase(_, Config) -> ft_cluster:start(Config).
end_per_testcase(_, Config) -> ft_cluster:stop(Config).

next() ->
    receive {ingest, Answer, Request} -> {Answer, Request} after 60000 -> error(no_request) end.

log(#{msg := Message}, #{config := Inbox}) ->
    Inbox ! Message.

%% Starts the application with a trace that pushes, on a node with a hot function. Gives a fun for its log so far.
pushing(Push, Options, Config) ->
    Peer = ft_cluster:node(shop, with, Config),
    Inbox = call(Peer, fun() ->
        Inbox = spawn(ft_sick, blocked, []),
        ok = logger:remove_handler(default),
        ok = logger:add_handler(?MODULE, ?MODULE, #{config => Inbox}),
        ok = logger:set_primary_config(level, notice),
        ft_illness:hot(),
        Usual = #{service => shop, interval => 300, headers => [{"X-Key", "Bearer " ?TOKEN "\n"}]},
        ok = application:load(ferrotrace),
        application:set_env(ferrotrace, traces, [{[], Options#{name => always, push => maps:merge(Usual, Push)}}]),
        {ok, _} = application:ensure_all_started(ferrotrace),
        Inbox
    end),
    Text = fun({Format, Arguments}) -> lists:flatten(io_lib:format(Format, Arguments)) end,
    {Peer, fun() -> lists:map(Text, element(2, call(Peer, fun() -> process_info(Inbox, messages) end))) end}.

counts(Peer) ->
    map_get(push, call(Peer, fun() -> ferrotrace:info(always) end)).

%% As `go tool pprof` reads the next profile that has the hot function.
hot_profile(Config) ->
    {200, #{body := Body} = Request} = next(),
    Path = ft:path("pushed.pprof", Config),
    ok = file:write_file(Path, Body),
    Text = os:cmd("go tool pprof -raw -symbolize=none " ++ Path),
    assert_has(["PeriodType: cpu nanoseconds", "samples/count cpu/nanoseconds", "Duration: "], Text),
    case string:find(Text, "ft_sick:hot/1") of nomatch -> hot_profile(Config); _ -> {Request, Text} end.

t_a_node_pushes_from_its_configuration_and_shows_its_credentials_nowhere(Config) ->
    {"http://" ++ Host, _} = ft_pyroscope:start(http, [200]),
    {Path, Labels} = {ft:path("pushed.ftr", Config), [{region, <<"eu, west">>}]},
    Push = #{url => "HTTP://me:hunter2%40@" ++ Host ++ "/", labels => Labels},
    {Peer, Log} = pushing(Push, #{file => Path, events => [send, 'receive']}, Config),
    {#{headers := Headers} = Request, Text} = hot_profile(Config),
    ?assertEqual({<<"shop">>, #{<<"node">> => <<"shop@127.0.0.1">>, <<"region">> => <<"eu_ west">>}},
        ft_pyroscope:check(Request)),
    ?assertMatch(#{<<"x-key">> := <<"Bearer " ?TOKEN>>, <<"authorization">> := <<"Basic bWU6aHVudGVyMkA=">>}, Headers),
    assert_has(["process:["], Text),
    _ = next(),
    {ok, #{push := #{sent := Sent}} = Summary} = call(Peer, fun() -> ferrotrace:stop(always) end),
    ?assertEqual({true, []}, {Sent > 0, Log()}),
    Shown = [ft_record:text(Command ++ [Path]) || Command <- [["info"], ["print", "--width", "0"]]],
    All = unicode:characters_to_binary([Shown, io_lib:format("~p", [Summary])]),
    ?assertEqual(nomatch, re:run(All, ".{0,200}(hunter2|bWU6aHVu).{0,50}", [{capture, first, binary}])).

t_a_failing_server_costs_one_log_line_and_gets_what_it_may_still_take(Config) ->
    {Url, _} = ft_pyroscope:start(http, [429, 500, 401, 200]),
    {Peer, Log} = pushing(#{url => Url}, #{}, Config),
    [{429, First}, {500, First}, {401, Refused}, {200, Taken}] = [next() || _ <- lists:seq(1, 4)],
    ?assertNotEqual(Refused, Taken),
    ft:until(fun() -> map_get(sent, counts(Peer)) > 0 end),
    ?assertMatch(#{dropped := Dropped} when Dropped > 0, counts(Peer)),
    [Line] = Log(),
    assert_has(["cannot push", "429"], Line).

t_a_silent_server_holds_nothing_up_and_the_queue_is_bounded(Config) ->
    {Url, _} = ft_pyroscope:start(http, [silence]),
    {Peer, Log} = pushing(#{url => Url, interval => 100}, #{}, Config),
    ?assertMatch({{silence, _}, {silence, _}}, {next(), next()}),
    ft:until(fun() -> timer:sleep(50), map_get(dropped, counts(Peer)) > 0 end),
    ?assertMatch(#{sent := 0, queued := Queued} when Queued =< 21, counts(Peer)),
    assert_has(["has not answered"], Log()),
    ?assertMatch({ok, #{push := #{sent := 0}}}, call(Peer, fun() -> ferrotrace:stop(always) end)).

%% A request that OTP's client repeated would be counted twice by the server.
t_only_the_outbox_sends_a_request_again(_) ->
    {Url, _} = ft_pyroscope:start(http, [503, 200]),
    Post = fun(Body) -> ferrotrace_http:post(?MODULE, Url, [], Body) end,
    ?assertNotEqual(200, Post(<<"first">>)),
    ?assertEqual(200, Post(<<"second">>)),
    ?assertMatch([{503, #{body := <<"first">>}}, {200, #{body := <<"second">>}}], [next() || _ <- [1, 2]]).

trusting(Certificates, Config) ->
    Path = ft:path("trusted.pem", Config),
    ok = file:write_file(Path, Certificates),
    [{env, [{"SSL_CERT_FILE", Path} | ft_cluster:env(Config)]} | Config].

t_a_certificate_is_verified(Config) ->
    [{Good, Certificates}, {Bad, _}] = [ft_pyroscope:start(https, [Status]) || Status <- [200, 201]],
    {Peer, Log} = pushing(#{url => Bad}, #{}, trusting(Certificates, Config)),
    assert_has(["certificate"], ft:until(fun() -> timer:sleep(50), Log() =/= [] andalso Log() end)),
    {ok, _} = call(Peer, fun() -> ferrotrace:start([], #{push => #{url => Good, service => a, interval => 300}}) end),
    ?assertMatch({200, _}, next()).

t_a_wrong_option_is_refused_without_its_credentials(Config) ->
    Usual = #{url => "https://me:hunter2@host", service => "shop", headers => #{"x-key" => "hunter2"}},
    Wrong = [#{url => "me:hunter2@host"}, #{service => "my shop"}, #{labels => #{"a-b" => 1}}, #{interval => 0},
        #{headers => #{"x" => "hunter2\r\ny: z"}}, #{headers => #{"x" => nil}}, #{token => "hunter2"}],
    [begin
        {error, {bad_push, _} = Reason} = ferrotrace:start([], #{push => maps:merge(Usual, Change)}),
        ?assertEqual(nomatch, string:find(ferrotrace:format_error(Reason), "hunter2"))
    end || Change <- Wrong],
    {_, Log} = pushing(Usual#{service => ""}, #{}, Config),
    assert_has(["did not start"], Log()),
    ?assertEqual(nomatch, string:find(Log(), "hunter2")).

command(Url, Time, Config) ->
    Node = atom_to_list(ft_cluster:name(shop)),
    Flags = ["--push", Url, "--service", "shop", "--label", "region=eu", "--interval", "500ms", "--max-time", Time],
    Env = [{"FERROTRACE_COOKIE", ft_cluster:cookie()}, {"FERROTRACE_PUSH_HEADERS", "X-Key: " ?TOKEN "\r\n"}],
    ft_record:cli(["profile", "--node", Node, "--header", "X-Scope-OrgID: 7" | Flags], Env ++ ft_cluster:env(Config)).

t_the_command_pushes_for_a_node_that_nobody_has_prepared(Config) ->
    [{Good, Certificates}, {Bad, _}] = [ft_pyroscope:start(https, [Status]) || Status <- [200, 201]],
    Peer = ft_cluster:node(shop, bare, Config),
    call(Peer, fun ft_illness:hot/0),
    {1, Refusal} = command(Bad, "1s", trusting(Certificates, Config)),
    assert_has(["certificate", "pushed 0 profiles"], Refusal),
    {0, Said} = command("https://me:hunter2@" ++ string:prefix(Good, "https://"), "2s", trusting(Certificates, Config)),
    assert_has(["and dropped 0"], Said),
    {#{headers := Headers} = Request, _} = hot_profile(Config),
    ?assertMatch({<<"shop">>, #{<<"region">> := <<"eu">>, <<"node">> := _}}, ft_pyroscope:check(Request)),
    ?assertMatch(#{<<"x-key">> := <<?TOKEN>>, <<"x-scope-orgid">> := <<"7">>, <<"authorization">> := _}, Headers),
    ft_cluster:await_idle(Peer).
