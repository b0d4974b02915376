%% When the command reads a VM from outside, where it may not, and that the VM comes to no harm.
-module(attaching_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({stacks, all}).
-needs({root, [t_another_users_vm_is_refused_with_the_remedy, t_a_vm_in_namespaces_of_its_own]}).

-import(ft_outside, [with_vm/2, with_vm/3, arguments/2, start/2, finish/1]).
-import(ft_peer, [call/2]).
-import(detached_SUITE, [says/2]).
-import(leaks_SUITE, [assert_has/2]).

-define(HOT, "\n\\d\\. .* is under ft_sick:hot/1").
-define(MAILBOX, "\n\\d\\. The mailbox of .*sick_blocked").

all() -> ft:cases(?MODULE).

init_per_testcase(_, Config) -> ft_cluster:start(Config).
end_per_testcase(_, Config) -> ft_cluster:stop(Config).

footprint() ->
    {erlang:system_info(atom_count), [Module || Module <- erlang:loaded(), lists:prefix("ferro", atom_to_list(Module))]}.

t_a_vm_with_no_name_is_read_by_itself_and_gets_nothing(Config) ->
    with_vm(fun() -> ft_sick:plant(), ft_sick:worker(), ft:await(spawn(fun footprint/0)) end, fun(Peer, Pid) ->
        Before = call(Peer, fun footprint/0),
        Result = ft_record:cli(["profile", "--os-pid", Pid, "--max-time", "2s"], ft_cluster:env(Config)),
        [0 = says(Pattern, Result) || Pattern <- ["from outside, as it has no name", ?HOT, ?MAILBOX]],
        0 = says("sick_big", ft_record:cli(["dump", "--os-pid", Pid], ft_cluster:env(Config))),
        ?assertEqual(Before, call(Peer, fun footprint/0))
    end).

%% The first of them also fills a mailbox, as nothing else would get to.
spinner_on_every_scheduler() ->
    register(sick_blocked, spawn(ft_sick, blocked, [])),
    Work = fun() -> sick_blocked ! line, ft_sick:worker() end,
    [{module, _} = code:ensure_loaded(Module) || Module <- [ft_sick, ft_work]],
    process_flag(priority, max),
    [spawn_opt(ft_work, loop, [Work], [{priority, high}, {scheduler, Number}])
        || Number <- lists:seq(1, erlang:system_info(schedulers_online))].

t_a_node_that_takes_no_connection_is_read_instead(Config) ->
    sick_node_SUITE:with_node(bare, Config, fun(Peer, Pid) ->
        peer:cast(Peer, ?MODULE, spinner_on_every_scheduler, []),
        ft:until(fun() -> string:find(element(2, ft_record:cli(arguments("dump", Pid))), "ft_sick:hot") =/= nomatch end),
        Result = detached_SUITE:cli("profile", ["--max-time", "2s", "--timeout", "2s"], Config),
        [0 = says(Pattern, Result) || Pattern <- ["from outside instead", ?HOT, "at high priority", "mailbox of .*sick_blocked"]]
    end).

t_a_node_with_no_room_for_the_probe_is_read_instead(Config) ->
    sick_node_SUITE:with_node(bare, [{arguments, ["+P", "1024"]} | Config], fun(Peer, _) ->
        call(Peer, fun() -> ft_illness:idle(1015 - erlang:system_info(process_count)) end),
        Result = detached_SUITE:cli("profile", ["--max-time", "1s"], Config),
        [0 = says(Pattern, Result) || Pattern <- ["room for only", "from outside instead", "\n1\\. .*processes"]]
    end).

t_another_users_vm_is_refused_with_the_remedy(_) ->
    with_vm(fun() -> ok end, fun(_, Pid) ->
        Copy = filename:join(string:trim(os:cmd("mktemp -d /tmp/ferrotrace-XXXXXX")), "ferrotrace"),
        {ok, _} = file:copy(os:getenv("FERROTRACE_CLI"), Copy),
        [ok = file:change_mode(Path, 8#755) || Path <- [Copy, filename:dirname(Copy)]],
        Said = os:cmd("TMPDIR=/tmp setpriv --reuid 65534 --regid 65534 --clear-groups " ++ Copy ++ " profile --os-pid " ++ Pid),
        file:del_dir_r(filename:dirname(Copy)),
        assert_has(["cannot read the VM with the process id " ++ Pid, "another user or group; run the command as"], Said)
    end).

%% Its NIF lies in a folder that only it has.
t_a_vm_in_namespaces_of_its_own(Config) ->
    [Folder, Beams] = [filename:dirname(Path) || Path <- [ft:path("x", Config), code:which(ft_work)]],
    Script = "mount -t tmpfs none \"$0\" && cp \"$1\"/ft_work.* \"$0\" && exec erl -noshell -pa \"$0\" -eval \"$2\"",
    Work = "spawn(ft_work, loop, [fun() -> ft_work:spin(1000) end]), ft_work:spin(1), io:put_chars(os:getpid()), "
        "io:get_line(''), halt().",
    Port = open_port({spawn_executable, os:find_executable("unshare")},
        [{args, ["--mount", "--pid", "--fork", "--mount-proc", "sh", "-c", Script, Folder, Beams, Work]}]),
    receive {Port, {data, Own}} -> ?assertEqual("1", Own) end,
    {os_pid, Outer} = erlang:port_info(Port, os_pid),
    [Pid] = [filename:basename(filename:dirname(Path)) || Path <- filelib:wildcard("/proc/[0-9]*/status"),
        {ok, Status} <- [file:read_file(Path)], re:run(Status, lists:concat(["PPid:\t", Outer, "\n"])) =/= nomatch],
    Trace = ft_outside:record(Pid, ft_outside:await_samples(10, fun(#{stack := Stack}) -> Stack =/= [] end), Config),
    port_close(Port),
    ?assertMatch([_ | _], [1 || #{native := <<"ft_churn">>, stack := [{ft_work, spin, 1} | _]} <- ft_record:records(cpu, Trace)]).

%% Its executable is a copy in which some bytes are others.
with_changed_vm(From, To, Config, Fun) ->
    Folder = ft:path("bin", Config),
    "" = os:cmd(lists:concat(["rm -rf ", Folder, "; cp -r ", os:getenv("BINDIR"), " ", Folder])),
    {ok, Bytes} = file:read_file(filename:join(Folder, "beam.smp")),
    ok = file:write_file(filename:join(Folder, "beam.smp"), binary:replace(Bytes, From, To, [global])),
    Env = [{"BINDIR", Folder}, {"ROOTDIR", code:root_dir()}, {"EMU", "beam"}, {"PROGNAME", "erl"}],
    with_vm(#{exec => filename:join(Folder, "erlexec"), env => Env}, fun() -> ok end, fun(_, Pid) -> Fun(Pid) end).

t_a_vm_whose_layout_is_not_confirmed_is_refused(Config) ->
    Release = list_to_binary(["Erlang/OTP ", erlang:system_info(otp_release), "%s"]),
    [with_changed_vm(From, To, Config, fun(Pid) ->
        1 = says(Part ++ " could not be confirmed, and is not guessed at", ft_record:cli(arguments("profile", Pid)))
    end) || {From, To, Part} <- [
        {Release, <<"Erlang/OTP 40%s">>, "its release"},
        {<<"atom_tab", 0>>, <<"atom_set", 0>>, "its table of atoms"}
    ]].

%% A scheduler sends itself signals all the time, and so is often stopped to take one.
signalled() ->
    register(losses, spawn(fun() -> count_losses(0, 0) end)),
    ft_illness:hot().

count_losses(Rounds, Lost) ->
    receive {get, From} -> From ! {Rounds, Lost}, count_losses(Rounds, Lost)
    after 0 -> count_losses(Rounds + 1, Lost + ft_work:lost_signals(200))
    end.

losses() ->
    losses ! {get, self()},
    receive {_, _} = Counts -> Counts end.

traced_threads(Pid) ->
    [Path || Path <- filelib:wildcard("/proc/" ++ Pid ++ "/task/*/status"), {ok, Status} <- [file:read_file(Path)],
        re:run(Status, "TracerPid:\t[1-9]|State:\t[tT]") =/= nomatch].

t_the_vm_runs_on_and_gets_its_signals_however_the_command_is_killed(_) ->
    rand:seed(exsss, 29),
    with_vm(fun signalled/0, fun(Peer, Pid) ->
        Kill = fun(_, RoundsBefore) ->
            {Port, Own} = start(arguments("profile", Pid) ++ ["--sample-cpu", "1000"], []),
            receive {Port, {data, _Notice}} -> timer:sleep(10 + rand:uniform(40)) end,
            ft_cluster:signal("KILL", Own),
            {137, _} = finish(Port),
            ?assertEqual([], traced_threads(Pid)),
            ft:until(fun() -> {Rounds, 0} = call(Peer, fun losses/0), Rounds > RoundsBefore andalso Rounds end)
        end,
        lists:foldl(Kill, 0, lists:seq(1, 200)),
        Monitor = monitor(process, Peer),
        ft_cluster:signal("TERM", Pid),
        receive {'DOWN', Monitor, _, _, _} -> ok end
    end).

t_a_command_that_is_suspended_holds_no_thread(_) ->
    with_vm(fun() -> ft_illness:busy(2) end, fun(_, Pid) ->
        Words = [os:getenv("FERROTRACE_CLI") | arguments("profile", Pid)] ++ ["--sample-cpu=1000", "--max-time=1h"],
        %% Only a shell's job can be suspended.
        Port = open_port({spawn_executable, os:find_executable("bash")},
            [{args, ["-c", "set -m; \"$@\" & set +m; wait $!", "bash" | Words]}, exit_status, binary, stderr_to_stdout]),
        receive {Port, {data, _Notice}} -> ok end,
        {os_pid, Shell} = erlang:port_info(Port, os_pid),
        Own = string:trim(os:cmd(lists:concat(["pgrep -P ", Shell]))),
        IsStopped = fun() -> re:run(os:cmd(lists:concat(["cat /proc/", Own, "/status"])), "State:\tT") =/= nomatch end,
        [begin
            ft_cluster:signal("TSTP", Own),
            ft:until(IsStopped),
            ?assertEqual([], traced_threads(Pid)),
            ft_cluster:signal("CONT", Own),
            ft:until(fun() -> not IsStopped() end)
        end || _ <- lists:seq(1, 100)],
        ft_cluster:signal("INT", Own),
        0 = says(?HOT, finish(Port))
    end).

t_a_vm_that_dies_leaves_its_profile(Config) ->
    Path = ft:path("last.ftr", Config),
    with_vm(fun ft_illness:hot/0, fun(_, Pid) ->
        {Port, _} = start(arguments("profile", Pid) ++ ["--max-time", "1h", "-o", Path], []),
        HasEnough = ft_outside:await_samples(50, fun(#{stack := Stack}) -> Stack =/= [] end),
        HasLasted = fun() -> length(ft_record:records(processes, Path)) > 2 end,
        ft:until(fun() -> timer:sleep(100), filelib:file_size(Path) > 0 andalso HasEnough(Path) andalso HasLasted() end),
        ft_cluster:signal("KILL", Pid),
        0 = says(?HOT, finish(Port)),
        0 = says("halted", ft_record:cli(["info", "--strict", Path]))
    end).

t_no_name_is_made_up_among_purges_spawns_and_collections(Config) ->
    ?assertMatch(#{false_names := []}, ft_outside_soak:run(5, ft:path("soak.ftr", Config))).

%% The arguments for a command in which a script starts a VM, which evaluates the text.
wrapped(Text) ->
    Erl = ["erl -noshell -pa ", filename:dirname(code:which(?MODULE)), " -eval '", Text, "'"],
    ["--", "sh", "-c", lists:flatten(["true; ", Erl, "; exit $?"])].

t_a_command_is_profiled_with_its_input_output_and_exit_code(Config) ->
    Path = ft:path("command.ftr", Config),
    Text = "ft_illness:hot(), io:put_chars(\"ready\"), \"go\" ++ _ = io:get_line(\"\"), timer:sleep(1500), halt(7).",
    {Port, _} = start(["profile", "-o", Path | wrapped(Text)], []),
    receive {Port, {data, <<"ready">>}} -> port_command(Port, "go\n") end,
    Result = finish(Port),
    [7 = says(Pattern, Result) || Pattern <- [?HOT, "next: ferrotrace profile -o profile.html -- sh -c "]],
    %% The header knows of code that was loaded after the trace began.
    0 = says("\"own_code\": ?\"ft\\b", ft_record:cli(["info", "--json", "--strict", Path])).

t_a_signal_is_passed_on_to_the_command(_) ->
    Erl = ["erl", "-noshell", "-eval", "io:put_chars(\"ready\")"],
    {Port, Own} = start(["profile", "--" | Erl], []),
    receive {Port, {data, <<"ready">>}} -> ft_cluster:signal("TERM", Own) end,
    {_, Said} = finish(Port),
    assert_has(["SIGTERM received"], Said),
    ?assertMatch({137, _}, ft_record:cli(["profile", "--", "sh", "-c", "kill -9 $$"])).

t_a_command_that_starts_no_vm_says_so(_) ->
    1 = says("started no Erlang VM", ft_record:cli(["profile", "--", "true"])),
    3 = says("started no Erlang VM", ft_record:cli(["profile", "--", "sh", "-c", "exit 3"])),
    127 = says("cannot run no-such-program", ft_record:cli(["profile", "--", "no-such-program"])).

t_a_command_inherits_the_signals_that_are_ignored(_) ->
    Ignored = fun(Before) -> os:cmd("trap '' INT QUIT; " ++ Before ++ "grep SigIgn /proc/self/status 2>/dev/null") end,
    Bits = fun("SigIgn:\t" ++ Mask) -> list_to_integer(string:trim(Mask), 16) band 2#110 end,
    ?assertEqual(2#110, Bits(Ignored(os:getenv("FERROTRACE_CLI") ++ " profile -- "))).

t_a_vms_name_does_not_choose_the_folder(Config) ->
    Folder = ft:path("traces/", Config) ++ "/",
    Flags = ["-sname", "../planted@localhost", "-start_epmd", "false", "-kernel", "start_distribution", "false"],
    ft_outside:with_vm(Flags, fun() -> ok end,
        fun(_, Pid) -> ft_outside:profile(Pid, ["--max-time", "200ms", "-o", Folder]) end),
    ?assertEqual({ok, [".._planted@localhost.ftr"]}, file:list_dir(Folder)).
