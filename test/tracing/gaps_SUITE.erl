%% What a followed request says of the time that no message explains, and of its failure.
-module(gaps_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-import(follow_SUITE, [request/2, tree/1, steps/1, assert_has/2]).

all() -> ft:cases(?MODULE).

init_per_testcase(Case, Config) ->
    ft_service:load_telemetry(),
    follow_SUITE:init_per_testcase(Case, Config).

end_per_testcase(Case, Config) ->
    follow_SUITE:end_per_testcase(Case, Config).

%% The work gets a fun that waits until the node has looked at a process, and has found it in a module.
followed(Work, Config) ->
    Path = ft:path("gaps.ftr", Config),
    Options = #{follow => "ft_service:request/2", file => Path, ring => 1 bsl 20, events => [telemetry, log]},
    {ok, Trace} = ferrotrace:start([], Options#{budget => infinity}),
    IsSeen = fun(Module) ->
        [] =/= [seen || #{stack := Stack} <- ft_record:records(request_wait, Trace), lists:keymember(Module, 1, Stack)]
    end,
    Work(fun(Module) -> ft:until(fun() -> IsSeen(Module) end) end),
    {ok, _} = ferrotrace:stop(Trace),
    Path.

charge(Socket) ->
    {ok, _} = gen_tcp:recv(Socket, 0).

t_a_wait_on_a_socket_has_a_row_and_the_rows_add_up(Config) ->
    {ok, Listening} = gen_tcp:listen(0, [{ip, loopback}, {active, false}]),
    {ok, Client} = gen_tcp:connect({127, 0, 0, 1}, element(2, inet:port(Listening)), [{active, false}]),
    {ok, Server} = gen_tcp:accept(Listening),
    Work = fun(AwaitLook) ->
        Steps = [{call, pricer}, {call, pricer, [fun() -> charge(Client) end]}, {lines, 1000}],
        Request = spawn(ft_service, request, [1, Steps]),
        AwaitLook(prim_inet),
        %% The times in a tree are rounded.
        timer:sleep(20),
        ok = gen_tcp:send(Server, "paid"),
        ft:await(Request)
    end,
    Path = followed(Work, Config),
    assert_has("call pricer.*\n(.*\n)*.*[├└] waiting on a socket in gaps_SUITE:charge/1 \\(gaps", tree(Path)),
    {match, Rows} = re:run(tree(Path), "^ *([0-9]+)\\.?([0-9]*)(us|ms|s)[* ][├└f]", [global, multiline, unicode,
        {capture, all_but_first, list}]),
    Units = #{"us" => 1, "ms" => 1000, "s" => 1000000},
    [Whole | Parts] = [list_to_float(Time ++ "." ++ Part ++ "0") * map_get(Unit, Units) || [Time, Part, Unit] <- Rows],
    ?assert(lists:sum(Parts) >= 0.95 * Whole, Rows).

%% Oban says that a job has stopped only after it has told the database.
t_a_span_that_is_reported_late_has_its_own_steps(Config) ->
    %% Loading them inside the request would add rows.
    ok = code:ensure_modules_loaded([spans_SUITE, ft_telemetry, timer]),
    Job = fun() ->
        Start = erlang:monotonic_time(nanosecond),
        spans_SUITE:execute([oban, job, start], #{}, #{}),
        ft_telemetry:query(<<"SELECT inside">>, ok, {1, 0}),
        timer:sleep(20),
        Took = erlang:monotonic_time(nanosecond) - Start,
        timer:sleep(50),
        ft_telemetry:query(<<"UPDATE afterwards">>, ok, {1, 0}),
        ft_telemetry:job(<<"Shop.Mailer">>, success, Took)
    end,
    Tree = steps(followed(fun(_) -> request(1, [Job]) end, Config)),
    assert_has("├ oban.job.stop.*\n.{8}  ├ query SELECT inside.*\n.{8}├ query UPDATE afterwards", Tree).

%% As a LiveView's socket does, which keeps the token while its client pauses.
t_a_server_that_is_back_in_its_loop_does_not_outlast_the_reply(Config) ->
    Work = fun(AwaitLook) ->
        request(1, [{cast, audit}]),
        AwaitLook(gen_server),
        erlang:send_after(0, audit, {'$gen_cast', {run, later, [{call, pricer}]}}),
        timer:sleep(20)
    end,
    ?assertEqual(nomatch, string:find(tree(followed(Work, Config)), "pricer")).

t_a_server_with_its_own_queue_is_said_to_be_uncertain(Config) ->
    Loop = "loop(Do) -> receive Message -> Do(Message), loop(Do) end.",
    {ok, _, Code} = compile:forms(ft_service:forms(["-module(gen_server2).", "-export([loop/1]).", Loop])),
    {module, Behaviour} = code:load_binary(gen_server2, "", Code),
    Channel = spawn(Behaviour, loop, [fun(_) -> gen_server:cast(audit, {log, 1}) end]),
    Path = followed(fun(AwaitLook) -> request(1, [{send, Channel}]), AwaitLook(Behaviour) end, Config),
    exit(Channel, kill),
    assert_has("send .*it has its own queue", tree(Path)).

price(Id) ->
    {1 / (Id rem 1000)}.

%% As a web server does, it logs what it catches.
serve(Id) ->
    try
        ft_service:request(Id, [fun() -> price(Id) end])
    catch
        error:Reason:Stack -> logger:error(#{reason => Reason, stack => Stack}, #{domain => [unprinted]})
    end,
    _ = Id rem 10 =:= 0 andalso timer:sleep(10),
    serve(Id + 1).

on_a_node(Arguments, Config) ->
    Peer = ft_cluster:node(shop, bare, Config),
    ft_peer:call(Peer, fun() -> logger:set_primary_config(level, error), spawn(?MODULE, serve, [1]) end),
    Env = [{"FERROTRACE_COOKIE", ft_cluster:cookie()} | ft_cluster:env(Config)],
    Flags = ["--node", atom_to_list(ft_cluster:name(shop)), "--max-time", "5m", "--budget", "infinity"],
    element(2, {0, _} = ft_record:cli(Arguments ++ Flags, Env)).

t_one_failure_in_a_thousand_is_found_with_its_stack(Config) ->
    Text = on_a_node(["follow", ":ft_service.request/2", "--exceptions", "-n", "1"], Config),
    assert_has("raised ArithmeticError.*\n(.*\n)? +:gaps_SUITE.price/1 ", Text).

t_only_printed_events_count_towards_the_most(Config) ->
    Text = on_a_node(["record", "ft_service:request/2", "--print", "--exceptions", "--max-events", "1"], Config),
    ?assertMatch({match, [_]}, re:run(Text, "raised error badarith", [global]), Text).
