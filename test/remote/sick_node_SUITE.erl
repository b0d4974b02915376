%% The command against nodes that are overloaded, stuck, short of room, frozen or dying.
-module(sick_node_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({linux, [t_a_temporary_folder_that_is_missing_or_read_only_is_passed_over]}).

-import(ft_cluster, [name/1, node/3]).
-import(ft_peer, [call/2]).
-import(detached_SUITE, [cli/3, says/2]).

-define(HOT, "\n1\\. .*ft_sick:hot/1").

all() -> ft:cases(?MODULE).

init_per_testcase(_, Config) -> ft_cluster:start(Config).
end_per_testcase(_, Config) -> ft_cluster:stop(Config).

profile(Config) ->
    cli("profile", ["--max-time", "2s", "--timeout", "50s"], Config).

%% A sick node may not get round to ending by itself.
with_node(Kind, Config, Fun) ->
    Peer = node(a, Kind, Config),
    Pid = call(Peer, fun os:getpid/0),
    try Fun(Peer, Pid) after ft_cluster:signal("KILL", Pid), ft_cluster:await_gone(a, Config) end.

t_a_node_with_many_busy_processes(Config) ->
    with_node(bare, Config, fun(Peer, _) ->
        peer:cast(Peer, ft_illness, busy, [500]),
        0 = says(?HOT, profile(Config))
    end).

t_a_node_with_a_spinner_of_high_priority(Config) ->
    with_node(bare, Config, fun(Peer, _) ->
        %% A node loads the code for connections when it gets its first, and at normal priority.
        {0, _} = cli("status", [], Config),
        peer:cast(Peer, ft_illness, high_priority_spinner, []),
        0 = says(?HOT, profile(Config))
    end).

t_a_growing_mailbox_among_very_many_processes(Config) ->
    with_node(bare, Config, fun(Peer, _) ->
        call(Peer, fun() -> ft_illness:idle(100000), ft_illness:growing_mailbox() end),
        0 = says("\n1\\. The mailbox of .*ft_sick:blocked", profile(Config))
    end).

t_a_stuck_server_is_named_and_holds_nothing_up(Config) ->
    [with_node(Kind, Config, fun(Peer, _) ->
        {0, _} = cli("status", [], Config),
        call(Peer, fun() -> ft_sick:hot(1), ft_illness:hot(), ft_illness:suspend(Server) end),
        Result = profile(Config),
        0 = says(?HOT, Result),
        ?assertEqual({match, [[atom_to_list(Server)]]},
            re:run(element(2, Result), "its (\\w+) is stuck", [global, {capture, [1], list}]))
    end) || {Kind, Server} <- [{bare, logger}, {bare, code_server}, {bare, application_controller},
        {bare, file_server_2}, {with, logger}]].

t_calls_are_traced_and_secrets_hidden_with_all_servers_stuck(Config) ->
    with_node(bare, Config, fun(Peer, _) ->
        {0, _} = cli("status", [], Config),
        call(Peer, fun() ->
            ft_subject:id(loaded),
            spawn(fun Call() -> ft_subject:id(#{password => <<"hunter2">>}), receive after 20 -> Call() end end),
            lists:foreach(fun ft_illness:suspend/1, [logger, code_server, application_controller, file_server_2])
        end),
        Spec = "ft_subject:id(X) when X =/= never_seen -> return",
        0 = says("ft_subject:id\\(#{password => <redacted>}\\)",
            cli("record", [Spec, "--print", "--max-events", "2"], Config)),
        {0, _} = cli("start", ["--name", "night", "ft_subject:id"], Config),
        0 = says("ring.ftr", cli("stop", ["-o", ft:path("fetched", Config)], Config)),
        0 = says("is unloaded", cli("unload", [], Config))
    end).

t_a_logger_that_recovers_is_left_with_no_filter(Config) ->
    Peer = node(a, bare, Config),
    Filters = fun() -> logger:remove_primary_filter(none), maps:get(filters, logger:get_primary_config()) end,
    Before = call(Peer, Filters),
    call(Peer, fun() -> sys:suspend(logger) end),
    {0, _} = cli("profile", ["--max-time", "200ms"], Config),
    call(Peer, fun() -> sys:resume(logger) end),
    ?assertEqual(Before, call(Peer, Filters)).

%% Gives the command's end, after the node has got the signal with some samples in the file.
interrupted_profile(Signal, Arguments, Config) ->
    Path = ft:path("run.ftr", Config),
    with_node(bare, Config, fun(Peer, Pid) ->
        call(Peer, fun ft_illness:hot/0),
        {Port, _} = command_SUITE:start("profile", [name(a)], ["--max-time", "1h", "-o", Path | Arguments], Config),
        Samples = fun() ->
            case ferrotrace:analyze(Path) of {ok, [#{samples := Count} | _], _} -> Count; _ -> 0 end
        end,
        ft:until(fun() -> Samples() > 100 end),
        ft_cluster:signal(Signal, Pid),
        {Status, Lines} = command_SUITE:finish(Port),
        ?assertMatch({ok, [#{mfa := {ft_sick, hot, 1}} | _], _}, ferrotrace:analyze(Path)),
        ?assertEqual([], cluster_SUITE:temporary_files(Config)),
        {Status, iolist_to_binary(lists:join("\n", Lines))}
    end).

t_a_node_that_dies_leaves_its_recording_and_findings(Config) ->
    Result = interrupted_profile("KILL", [], Config),
    1 = says("The connection to the node was lost", Result),
    1 = says(?HOT, Result).

t_a_node_that_freezes_is_given_up_at_the_timeout(Config) ->
    Result = interrupted_profile("STOP", ["--timeout", "3s"], Config),
    1 = says("has stopped answering", Result),
    1 = says(?HOT, Result).

t_a_connection_that_drops_is_said_to_have(Config) ->
    Peer = node(a, bare, Config),
    {Port, _} = command_SUITE:record([name(a)], ["ft_subject:id", "--print"], Config),
    call(Peer, fun() -> lists:foreach(fun erlang:disconnect_node/1, nodes(hidden)) end),
    1 = says("The connection to the node was lost", command_SUITE:finish(Port)),
    ft_cluster:await_idle(Peer).

t_a_node_that_is_frozen_from_the_start(Config) ->
    with_node(bare, Config, fun(_, Pid) ->
        ft_cluster:signal("STOP", Pid),
        Result = cli("profile", ["--timeout", "500ms", "--max-time", "1s"], Config),
        0 = says("(?s)has stopped answering.*from outside", Result)
    end).

t_a_temporary_folder_that_is_missing_or_read_only_is_passed_over(Config) ->
    [with_node(bare, Config, fun(Peer, _) ->
        call(Peer, fun() -> os:putenv("TMPDIR", Folder) end),
        0 = says("schedulers", cli("profile", ["--max-time", "200ms"], Config))
    end) || Folder <- ["/no/such/folder", "/proc"]].

%% To the loader, a folder that cannot map code is one from which the library does not load.
t_every_folder_is_tried_for_the_library(Config) ->
    Library = ft:path("cut.so", Config),
    {ok, Whole} = file:read_file(filename:join(code:priv_dir(ferrotrace), "ferrotrace_nif.so")),
    ok = file:write_file(Library, [binary:part(Whole, 0, 20), "libc.so.6", 0]),
    with_node(bare, Config, fun(_, _) ->
        Broken = [{env, [{"FERROTRACE_NIF", Library} | ft_cluster:env(Config)]} | Config],
        0 = says("did not load from any folder.*\"/tmp\".*\"/var/tmp\".*noexec.*\n.*from outside", profile(Broken)),
        0 = says("schedulers", cli("profile", ["--max-time", "200ms"], Config))
    end).

t_a_process_table_that_is_nearly_full(Config) ->
    with_node(bare, [{arguments, ["+P", "1024"]} | Config], fun(Peer, _) ->
        Leave = fun(Free) ->
            call(Peer, fun() ->
                ft_illness:idle(erlang:system_info(process_limit) - erlang:system_info(process_count) - Free)
            end)
        end,
        Leave(40),
        0 = says("schedulers", cli("profile", ["--max-time", "300ms"], Config)),
        Leave(10),
        0 = says("(?s)room for only \\d+ more processes.*from outside", profile(Config))
    end).

t_commands_at_once_do_not_disturb_each_other(Config) ->
    Peer = node(a, bare, Config),
    Case = self(),
    Commands = [{"profile", ["--max-time", "300ms"]} || _ <- lists:seq(1, 6)] ++ [{"status", []} || _ <- [1, 2]],
    Runs = [spawn_link(fun() -> Case ! {self(), cli(Command, ["--timeout", "50s" | Flags], Config)} end)
        || {Command, Flags} <- Commands],
    ?assertEqual([], [Failure || Run <- Runs, {1, _} = Failure <- [receive {Run, Result} -> Result end]]),
    ft_cluster:await_idle(Peer).

%% An earlier release loaded its copy through the code server, and could leave any part of it.
t_what_an_earlier_release_has_left_is_replaced(Config) ->
    Peer = node(a, bare, Config),
    Empty = fun(Module) -> element(3, compile:forms([{attribute, 1, module, Module}])) end,
    Left = [{Module, Empty(Module)}
        || Module <- [ferrotrace, ferrotrace_agent, ferrotrace_loader, ferrotrace_gone, ferrotrace_of_the_program]],
    call(Peer, fun() ->
        [{module, _} = code:load_binary(Module, "loaded by Ferrotrace", Code) || {Module, Code} <- Left ++ Left],
        application:load({application, ferrotrace, [{description, "loaded by Ferrotrace"}, {vsn, "0.3.0"},
            {modules, [ferrotrace, ferrotrace_gone]}]})
    end),
    0 = says("schedulers", cli("profile", ["--max-time", "200ms"], Config)),
    Loaded = fun() -> lists:filter(fun erlang:module_loaded/1, [ferrotrace_gone, ferrotrace_of_the_program]) end,
    ?assertEqual([ferrotrace_of_the_program], call(Peer, Loaded)).

t_the_nodes_own_modules_are_never_replaced(Config) ->
    with_node(with, Config, fun(Peer, _) ->
        {0, _} = cli("status", [], Config),
        call(Peer, fun() ->
            application:stop(ferrotrace),
            application:unload(ferrotrace),
            ft_illness:suspend(code_server)
        end),
        0 = says("(?s)code_server does not answer.*from outside", cli("profile", ["--max-time", "1s"], Config)),
        _ = cli("unload", [], Config),
        IsUntouched = fun(Module) -> erlang:module_loaded(Module) andalso not erlang:check_old_code(Module) end,
        ?assert(call(Peer, fun() -> lists:all(IsUntouched, [ferrotrace, ferrotrace_loader, ferrotrace_tracer]) end))
    end).

t_a_trace_of_the_log_ends_while_the_process_table_is_full(_) ->
    ft_peer:run(["+P", "1024", "-kernel", "logger_level", "none"], fun() ->
        {ok, Trace} = ferrotrace:start([], #{events => [log]}),
        Registry = whereis(ferrotrace_server),
        %% It takes each slot that the trace's own processes give up.
        Filler = spawn(fun Fill() -> try spawn_link(ft_illness, wait, []) catch error:_ -> full end, Fill() end),
        ft:until(fun() -> erlang:system_info(process_count) =:= erlang:system_info(process_limit) end),
        {ok, _} = ferrotrace:stop(Trace),
        exit(Filler, kill),
        #{filters := Filters} = logger:get_primary_config(),
        ?assertEqual({Registry, false}, {whereis(ferrotrace_server), lists:keymember(ferrotrace_log, 1, Filters)})
    end).

t_a_stream_ends_at_its_size_and_counts_what_it_lost(Config) ->
    Path = ft:path("run.ftr", Config),
    Peer = node(a, bare, Config),
    Flags = ["ft_subject:id", "--max-bytes", "200KB", "--budget", "infinity", "-o", Path],
    {Port, _} = command_SUITE:record([name(a)], Flags, Config),
    call(Peer, fun() -> [ft_subject:id(rand:bytes(1000)) || _ <- lists:seq(1, 1000)], ok end),
    {0, Lines} = command_SUITE:finish(Port),
    {match, [Events]} = re:run(Lines, "(\\d+) events from a@127.0.0.1 \\(max_bytes\\)", [{capture, [1], list}]),
    ?assertEqual(list_to_integer(Events), length(ft_record:arguments(Path))),
    ?assertMatch(Size when Size > 150000 andalso Size =< 200000, filelib:file_size(Path)).

t_the_first_printed_event_has_its_names(Config) ->
    Peer = node(a, bare, Config),
    {Port, _} = command_SUITE:record([name(a)], ["ft_subject:point", "--print", "--max-events", "1"], Config),
    call(Peer, fun() -> ft_subject:point({point, 1, 2}) end),
    {0, Lines} = command_SUITE:finish(Port),
    Expected = "^ferrotrace: 1 function, .*1 event\n.*point\\(#point{x = 1,y = 2}\\)\nferrotrace: ended \\(max_events",
    0 = says(Expected, {0, lists:join("\n", Lines)}).
