%% `ferrotrace top` with no file, in a terminal of 80 by 24, on a sick node.
-module(live_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({stacks, all}).

-import(ft_terminal, [await/2, keys/2, type/2]).

all() -> ft:cases(?MODULE).

init_per_testcase(_, Config) -> ft_cluster:start(Config).
end_per_testcase(_, Config) -> ft_cluster:stop(Config).

env(Config) ->
    [{"FERROTRACE_COOKIE", ft_cluster:cookie()} | ft_cluster:env(Config)].

init(State) -> {ok, State}.
handle_call(stuck, _, _) -> {noreply, ft_illness:wait()}.

%% A hot function, a server that is stuck with callers behind it, and a sound one that has secrets.
illness() ->
    ft_illness:hot(),
    Start = fun(Name, State) -> {ok, _} = gen_server:start({local, Name}, ?MODULE, State, []) end,
    Start(vault, #{password => <<"hunter2">>, note => "\e[2J\e[Hkept"}),
    Start('jam\e[H', none),
    [spawn(fun() -> {gen_server:call('jam\e[H', stuck, infinity)} end) || _ <- lists:seq(1, 200)],
    ets:give_away(ets:new(stock, [named_table, public]), whereis(vault), none),
    ets:insert(stock, [{N} || N <- lists:seq(1, 50000)]).

handle_info(_, State) -> {noreply, State}.

sick_node(Config) ->
    Peer = ft_cluster:node(shop, bare, Config),
    ft_peer:call(Peer, fun illness/0),
    Peer.

%% The fun gets the terminal, and the folder in which the command runs.
watching(Flags, Config, Fun) ->
    Folder = ft:path("folder", Config),
    ok = filelib:ensure_path(Folder),
    Command = lists:concat([os:getenv("FERROTRACE_CLI"), " top --node ", ft_cluster:name(shop), " ", Flags]),
    Terminal = ft_terminal:start(Command, Folder, env(Config)),
    try Fun(Terminal, Folder) after ft_terminal:stop(Terminal) end.

open(Terminal, Filter) ->
    type(Terminal, "/" ++ Filter),
    keys(Terminal, ["Enter", "Enter"]).

assert_restored(Terminal) ->
    await(Terminal, "exit code 0.* icanon .* echo "),
    ?assertEqual(<<"0 1\n">>, ft_terminal:tmux(Terminal, ["display", "-p", "#{alternate_on} #{cursor_flag}"])).

t_each_screen_shows_its_part_of_a_sick_node(Config) ->
    Peer = sick_node(Config),
    watching("", Config, fun(Terminal, Folder) ->
        await(Terminal, "\\Ashop@.*schedulers +\\d+%.*^\\d\\. [^\n]*jam.*kind of process"),
        Screens = [
            {"2", "199 [^\n]*jam"}, {"3", "ft_sick:hot/1"}, {"4", "▏all.*▏ft_sick:hot"}, {"5", "200 .*live_SUITE"},
            {"6", "No span"}, {"7", "50,000 [^\n]*stock"}, {"8", "sockets of"}, {"9", "% [^\n]* ft$"},
            {"0", "atoms"}, {"f", "next: ferrotrace"}, {"?", "Ctrl-C"}
        ],
        [begin type(Terminal, Key), await(Terminal, Pattern) end || {Key, Pattern} <- Screens],
        keys(Terminal, ["1", "Right"]),
        await(Terminal, "▼mailbox[^\n]*\n[^\n]*199 [^\n]*jam"),
        ft_terminal:tmux(Terminal, ["resize-window", "-x", "130", "-y", "40"]),
        await(Terminal, "schedulers[^\n]*run queue[^\n]*processes([^\n]*\n){37}Enter open"),
        [ft_terminal:tmux(Terminal, ["resize-window", "-x", X, "-y", Y]) || {X, Y} <- [{"3", "2"}, {"80", "24"}]],
        type(Terminal, "pw"),
        await(Terminal, "PAUSED.*wrote shop@"),
        [Page, Trace] = [filename:join(Folder, hd(filelib:wildcard(Name, Folder))) || Name <- ["*.html", "*.ftr"]],
        ?assertMatch({match, _}, re:run(element(2, file:read_file(Page)), "class=\"chain\"")),
        ?assertMatch({0, _}, ft_record:cli(["report", "--strict", Trace])),
        type(Terminal, "q"),
        assert_restored(Terminal)
    end),
    ft_cluster:await_idle(Peer).

t_a_process_opens_with_its_state_redacted_and_a_stuck_one_holds_nothing_up(Config) ->
    Peer = sick_node(Config),
    watching("", Config, fun(Terminal, _) ->
        type(Terminal, "7"),
        await(Terminal, "stock"),
        open(Terminal, "stock"),
        await(Terminal, "It is waiting.*gen_server:loop"),
        type(Terminal, "s"),
        ?assertEqual(nomatch, string:find(await(Terminal, "\\Ashop@.*State(?=.*kept).*<redacted>"), "hunter2")),
        type(Terminal, "2"),
        await(Terminal, "jam"),
        open(Terminal, "jam"),
        await(Terminal, "with 199 in its mailbox.*ft_illness:wait/0"),
        type(Terminal, "m"),
        await(Terminal, "First messages.*gen_call.*stuck"),
        type(Terminal, "s"),
        await(Terminal, "It has not answered within a second"),
        keys(Terminal, ["C-c"]),
        assert_restored(Terminal)
    end),
    ?assertMatch(#{password := <<"hunter2">>}, ft_peer:call(Peer, fun() -> sys:get_state(vault) end)).

t_it_outlasts_a_restart_and_a_signal_leaves_the_terminal_as_it_was(Config) ->
    First = sick_node(Config),
    watching("", Config, fun(Terminal, _) ->
        await(Terminal, "jam"),
        peer:stop(First),
        await(Terminal, "waiting for the node to come back.*jam"),
        ft_cluster:await_gone(shop, Config),
        Second = ft_cluster:node(shop, bare, Config),
        ft_peer:call(Second, fun() -> register(newcomer, spawn(ft_illness, spin, [])) end),
        await(Terminal, "newcomer"),
        ft_cluster:signal("TERM", os_pid(Terminal)),
        assert_restored(Terminal)
    end).

os_pid(Terminal) ->
    Shell = string:trim(ft_terminal:tmux(Terminal, ["display", "-p", "#{pane_pid}"])),
    string:trim(os:cmd("pgrep -P " ++ binary_to_list(Shell))).

t_it_ends_with_its_terminal(Config) ->
    Peer = sick_node(Config),
    Pid = watching("", Config, fun(Terminal, _) -> await(Terminal, "jam"), os_pid(Terminal) end),
    ft:until(fun() -> not filelib:is_file("/proc/" ++ Pid ++ "/exe") end),
    ft_cluster:await_idle(Peer).

t_it_works_from_outside_and_honours_no_color(Config) ->
    Flags = "--outside --os-pid " ++ ft_peer:call(sick_node(Config), fun os:getpid/0),
    watching(Flags, [{env, [{"NO_COLOR", "1"} | ft_cluster:env(Config)]} | Config], fun(Terminal, _) ->
        await(Terminal, "from outside.*^\\d\\. [^\n]*jam"),
        ?assertEqual(nomatch, re:run(ft_terminal:tmux(Terminal, ["capture-pane", "-p", "-e"]), "[[;][34][0-8][;m]")),
        open(Terminal, "jam"),
        await(Terminal, "ft_illness:wait/0.*From outside, a process cannot be asked")
    end).

t_in_a_pipe_it_prints_plain_tables(Config) ->
    _ = sick_node(Config),
    {0, Text} = ft_record:cli(["top", "--node", atom_to_list(ft_cluster:name(shop))], env(Config)),
    leaks_SUITE:assert_has(["schedulers", "kind of process", "own cpu", "ETS table"], Text),
    ?assertEqual(nomatch, binary:match(Text, <<"\e">>)).

t_a_trace_that_is_stopped_on_the_node_does_not_come_back(Config) ->
    sick_node(Config),
    watching("", Config, fun(Terminal, _) ->
        await(Terminal, "jam"),
        {0, _} = ft_record:cli(["stop", "--node", atom_to_list(ft_cluster:name(shop))], env(Config)),
        await(Terminal, "the trace was stopped on the node")
    end).

t_only_a_server_is_asked_for_its_state(Config) ->
    Peer = sick_node(Config),
    Client = ft_peer:call(Peer, fun() ->
        Pid = proc_lib:spawn(gen_server, call, ['jam\e[H', hello, infinity]),
        register(client, Pid),
        [Pid ! filler || _ <- lists:seq(1, 300)],
        Pid
    end),
    watching("", Config, fun(Terminal, _) ->
        type(Terminal, "2"),
        await(Terminal, "client"),
        open(Terminal, "client"),
        type(Terminal, "s"),
        await(Terminal, "Only a gen_server")
    end),
    ?assertEqual({message_queue_len, 300}, ft_peer:call(Peer, fun() -> process_info(Client, message_queue_len) end)).
