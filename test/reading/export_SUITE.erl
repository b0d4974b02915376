%% Files for other tools. scripts/test-exports has those that are not part of OTP read them.
-module(export_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

all() -> ft:cases(?MODULE).

export(Format, Path, Flags) ->
    Out = Path ++ "." ++ Format,
    {0, _} = ft_record:cli(["export", "--to", Format, "-o", Out, Path | Flags]),
    Out.

read_back(Path) ->
    Caller = self(),
    Keep = fun(end_of_trace, All) -> Caller ! {all, lists:reverse(All)}; (Event, All) -> [Event | All] end,
    dbg:trace_client(file, Path, {Keep, []}),
    receive {all, All} -> All after 20000 -> error(no_end) end.

t_dbg_reads_every_event(Config) ->
    Path = ft:path("all.ftr", Config),
    ft_peer:run(fun() ->
        {ok, Trace} = ferrotrace:open(#{file => Path}),
        [ft_scenarios:run(Scenario, ferrotrace:tracer(Trace), []) || Scenario <- ft_scenarios:all()],
        {ok, _} = ferrotrace:stop(Trace),
        Untimed = fun(Events) -> [erlang:delete_element(tuple_size(Event), Event) || Event <- Events] end,
        [First | _] = Read = read_back(export("dbg", Path, [])),
        ?assertEqual(Untimed(ft_record:events(Path)), Untimed(Read)),
        ?assert(abs(timer:now_diff(os:timestamp(), element(tuple_size(First), First))) < 600000000)
    end).

%% As under systemd, or as the child of a Node.js program.
t_the_standard_output_can_be_a_socket(Config) ->
    Path = ft:path("run.ftr", Config),
    {ok, _, _} = ferrotrace:run(fun() -> ft_subject:outer(1) end, "ft_subject -> return", #{file => Path}),
    {ok, Listener} = gen_tcp:listen(0, [binary, {ip, loopback}, {active, false}, {packet, line}]),
    {ok, Port} = inet:port(Listener),
    Script = "\"$0\" export --to folded -o - \"$1\" >/dev/tcp/127.0.0.1/$2",
    Shell = open_port({spawn_executable, os:find_executable("bash")},
        [{args, ["-c", Script, os:getenv("FERROTRACE_CLI"), Path, integer_to_list(Port)]}, exit_status, binary]),
    ?assertEqual({0, <<>>}, ft_record:cli_output(Shell, <<>>)),
    {ok, Socket} = gen_tcp:accept(Listener),
    ?assertMatch({ok, <<"ft_subject:outer/1", _/binary>>}, gen_tcp:recv(Socket, 0)).

t_fprof_agrees_on_the_calls(Config) ->
    [Path, Report] = [ft:path(Name, Config) || Name <- ["run.ftr", "fprof.txt"]],
    ft_peer:run(fun() ->
        Work = fun() ->
            ferrotrace:mark(here),
            port_close(open_port({spawn, "cat"}, [])),
            [ft_stacks:main(Name) || Name <- [nested, tails, recursing, mutual, throwing, sleeps, dying]]
        end,
        Options = #{file => Path, call_tree => true, events => [running, gc, procs, send, ports], sample_memory => 50},
        {ok, _, _} = ferrotrace:run(Work, "ft_stacks, ft_stacks:nap -> return", Options),
        {ok, _, _} = ferrotrace:run(Work, "ft_stacks", #{file => Path ++ "2", call_tree => true, events => [procs]}),
        ok = fprof:profile(file, export("dbg", Path ++ "2", [])),
        ok = fprof:profile(file, export("dbg", Path, [])),
        ok = fprof:analyse([{dest, Report}, no_details, totals, {cols, 200}]),
        {ok, Terms} = file:consult(Report),
        {ok, Rows, _} = ferrotrace:analyze(Path),
        ?assertEqual(lists:sort([{MFA, Calls} || #{mfa := MFA, calls := Calls} <- Rows]),
            lists:sort([{MFA, Calls} || {_, {{ft_stacks, _, _} = MFA, Calls, _, _}, _} <- Terms, Calls > 0])),
        ?assertMatch([_, _, _, _, _],
            [Event || Event <- read_back(export("dbg", Path, ["--every-event"])), element(3, Event) =:= return_from])
    end).

t_a_gap_and_a_mute_show_in_every_view(Config) ->
    Path = ft:path("lossy.ftr", Config),
    Options = #{file => Path, max_rate => 2000, sample_memory => 60000, events => [send]},
    Work = fun() ->
        self() ! ft_subject:sleep(1),
        ft_subject:tail(30000),
        ft:until(fun() -> map_get(muted, ferrotrace:info(lossy)) =/= [] end)
    end,
    {ok, _, _} = ferrotrace:run(Work, "ft_subject:sleep -> return, ft_subject:tail -> return",
        Options#{name => lossy, print => false}),
    Exports = [["export", "--to", Format] || Format <- ["perfetto", "speedscope", "folded", "callgrind", "mermaid"]],
    Files = [begin
        {0, _} = ft_record:cli(Command ++ [Path, "-o", Path ++ ".out"]),
        {Command, element(2, file:read_file(Path ++ ".out"))}
    end || Command <- [["flame"], ["memory"] | Exports]],
    Screens = [{Command, element(2, ft_record:cli(Command ++ [Path]))}
        || Command <- [["top"], ["top", "--json"], ["memory"], ["print", "--tree", "--slower-than", "1h"]]],
    [?assertMatch({match, _}, re:run(Text, Word), {Command, Word})
        || {Command, Text} <- Files ++ Screens, Word <- ["dropped", "muted|no longer traces"]],
    ?assertMatch([_ | _], [Count || {drop, Count} <- read_back(export("dbg", Path, []))]),
    {ok, Rows, #{dropped := Dropped}} = ferrotrace:analyze(Path),
    ?assertEqual({[true], true}, {[Muted || #{mfa := {_, tail, _}, muted := Muted} <- Rows], Dropped > 0}).

t_mermaid(Config) ->
    Path = ft:path("shop.ftr", Config),
    ft_peer:run(fun() ->
        shop:start(),
        Work = fun() ->
            gen_server:call(pricer, {price, 2}),
            gen_server:cast(pricer, "<b>;\n"),
            ferrotrace:mark(done)
        end,
        Client = ft:idle(Work),
        register(client, Client),
        logger:set_primary_config(level, none),
        {ok, Trace} = ferrotrace:start("send", #{file => Path, procs => [client]}),
        ft:go(Client),
        ferrotrace:stop(Trace)
    end),
    ?assertMatch([
        "sequenceDiagram", "    participant P0 as client #60;" ++ _, "    participant P1 as " ++ _,
        "    participant P2 as pricer",
        "    P0->>P1: call {price,2}", "    P0->>P2: {'#36;gen_cast',#34;#60;b#62;#59;#92;n#34;}",
        "    Note over P0: ferrotrace#58; mark done"
    ], ft_record:text(["export", "--to", "mermaid", "-o", "-", Path])).

t_refusals_and_help(Config) ->
    [Path, Out] = [ft:path(Name, Config) || Name <- ["plain.ftr", "out"]],
    {ok, _, _} = ferrotrace:run(fun() -> ft_subject:id(1) end, ft_subject, #{file => Path}),
    ok = file:write_file(Out, "earlier"),
    {ok, _} = file:copy(Path, Path ++ ".copy"),
    ?assertMatch(["ferrotrace: no such call to show" ++ _],
        ft_record:output(fun(Device) -> ferrotrace:print(Path, #{only => exceptions, print => Device}) end)),
    [begin
        {Status, Text} = ft_record:cli(Arguments),
        ?assertEqual({Expected, true}, {Status, re:run(Text, Hint) =/= nomatch}, Text)
    end || {Arguments, Expected, Hint} <- [
        {["flame", Path, "-o", Out], 1, "call_tree"},
        {["export", "--to", "mermaid", Path, "-o", Out], 1, "no messages"},
        {["export", "--to", "perfetto", Out, "-o", Out ++ "2"], 1, "not a Ferrotrace trace"},
        {["export", "--to", "dbg", Path, "-o", Path], 1, "being read"},
        {["export", "--to", "dbg", "-o", Path ++ ".copy", Path], 1, "is a trace; write to another"},
        {["print", Path, "--around-trigger", "2"], 1, "--around-trigger=5"},
        {["print", Path, "--slower-than", "1ns"], 0, "add --tree"},
        {["export", "--to", "dbg", Path, "-o", Out ++ "/x"], 1, "out/x: not a directory"},
        {["export", "--to", "chrome", Path, "-o", Out], 2, "perfetto"},
        {["top", Path, "--callers", "nobody"], 1, "no function of that name"},
        {["completions", "bash"], 0, "--slower-than"}
    ] ++ [{Command ++ ["--help"], 0, "^Examples:\n  ferrotrace"}
        || Command <- [[], ["info"], ["print"], ["top"], ["flame"], ["memory"], ["export"]]]],
    ?assertEqual({{ok, <<"earlier">>}, false}, {file:read_file(Out), filelib:is_file(Out ++ "2")}).

t_a_flame_graph_folds_the_processes_that_only_waited(Config) ->
    Path = ft:path("idle.ftr", Config),
    ft_peer:run(fun() ->
        Work = fun() ->
            Idle = [spawn(ft_sick, blocked, []) || _ <- lists:seq(1, 3)],
            ft:until(fun() -> lists:all(fun(Pid) -> process_info(Pid, status) =:= {status, waiting} end, Idle) end),
            ft:await(spawn(ft_stacks, main, [sleeps])),
            %% The idle ones have to wait a hundred times as long as they ran.
            ft:await(spawn(timer, sleep, [1500]))
        end,
        Options = #{file => Path, call_tree => true, events => [running, procs]},
        {ok, _, _} = ferrotrace:run(Work, "ft_sick, ft_stacks", Options)
    end),
    Titles = fun(Flags) ->
        {0, Picture} = ft_record:cli(["flame", "-o", "-", Path | Flags]),
        {match, All} = re:run(Picture, "<title>(.*?) \\(\\d", [global, {capture, [1], list}]),
        lists:append(All)
    end,
    ?assertEqual(["ft_sick:blocked/0"],
        ["ft_sick:blocked/0", "[3 processes that only waited]", "ft_stacks:main/1"] -- Titles([])),
    ?assert(lists:member("(ft_stacks:main/1)", Titles(["--by-process"]))).
