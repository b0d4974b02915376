%% A running trace: who it follows, what it survives, and what it leaves behind.
%% The cases run against the legacy tracer on OTP 25 and 26, and against sessions later.
-module(trace_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({linux, [t_starting_and_stopping_leaks_nothing]}).

all() -> ft:cases(?MODULE).

-define(BROAD, "ft_subject -> return, receive(go), send").

%% Another tool, with a process and a function of its own.
other_tool() ->
    Pid = spawn(ft_subject, wait, []),
    erlang:trace(Pid, true, [call, procs, {tracer, spawn(ft_subject, wait, [])}]),
    {module, _} = code:ensure_loaded(queue),
    erlang:trace_pattern({queue, len, 1}, true, [local]),
    Pid.

trace_process() ->
    {links, Links} = process_info(whereis(ferrotrace_server), links),
    [Pid] = Links -- [whereis(ferrotrace_sup)],
    Pid.

t_every_ending_leaves_the_vm_as_it_was(_) ->
    ft_peer:run(fun() ->
        logger:set_primary_config(level, none),
        other_tool(),
        Before = ft_record:settings(),
        Endings = [
            {stopped, #{}, fun(Trace, _) -> ferrotrace:stop(Trace) end},
            {max_events, #{max_events => 1}, fun(_, _) -> ft_subject:id(1) end},
            {max_time, #{max_time => 50}, fun(_, _) -> ok end},
            {owner_down, #{}, fun(_, Owner) -> exit(Owner, kill) end},
            {crashed, #{}, fun(_, _) -> exit(trace_process(), kill) end},
            {gone, #{}, fun(_, _) ->
                exit(whereis(ferrotrace_server), kill),
                ft:until(fun() -> ft_record:settings() =:= Before end)
            end},
            {gone, #{}, fun(_, _) -> application:stop(ferrotrace) end}
        ],
        [begin
            Owner = spawn(ft_subject, wait, []),
            {ok, Trace} = ferrotrace:start(Spec, maps:merge(Setup, Options#{owner => Owner})),
            Reason =:= max_time orelse ?assertNotEqual(Before, ft_record:settings()),
            Child = spawn(ft_subject, wait, []),
            End(Trace, Owner),
            ?assertEqual(Reason, case ft_record:ended(Trace) of #{reason := Why} -> Why; {error, _} -> gone end),
            ?assertEqual(Before, ft_record:settings(), {Reason, Spec}),
            Child ! stop
        end || {Reason, Options, End} <- Endings,
            {Spec, Setup} <- [{"ft_subject:id", #{}},
                {?BROAD, #{procs => [self()], children => true, call_tree => true}}]]
    end).

t_beside_another_tool(_) ->
    ft_peer:run(fun() ->
        Taken = other_tool(),
        Before = ft_record:settings(),
        Results = [begin Result = ferrotrace:start(Spec, Options), ferrotrace:stop_all(), Result end
            || {Spec, Options} <- [{"ft_subject:id", #{procs => [Taken]}}, {"send", #{}}, {"queue", #{}},
                {"queue, -queue:len", #{}}]],
        {ok, First} = ferrotrace:start("ft_subject:id"),
        Second = ferrotrace:start("ft_subject:id -> return"),
        ft_subject:id(1),
        case ft:otp() >= 27 of
            true ->
                ?assertMatch([{ok, _}, {ok, _}, {ok, _}, {ok, _}], Results),
                ?assertMatch({ok, #{events := 2}}, ferrotrace:stop(element(2, Second)));
            false ->
                ?assertMatch([{error, {already_traced, [Taken]}}, {error, {already_traced, [Taken]}},
                    {error, {already_traced, [{queue, len, 1}]}}, {ok, _}], Results),
                ?assertEqual({error, {busy, First}}, Second)
        end,
        ?assertMatch({ok, #{events := 1}}, ferrotrace:stop(First)),
        ?assertEqual(Before, ft_record:settings())
    end).

t_another_tool_clears_everything(_) ->
    ft_peer:run(fun() ->
        [begin
            {ok, Trace} = ferrotrace:start("ft_subject:id", #{procs => [self()]}),
            Clear(),
            ft_subject:id(1),
            case ft:otp() >= 27 of
                true -> ?assertMatch({ok, #{events := 1}}, ferrotrace:stop(Trace));
                false -> ?assertMatch(#{reason := cleared}, ft_record:ended(Trace))
            end,
            ft_record:assert_clean()
        end || Clear <- [
            fun() -> erlang:trace(all, false, [all]) end,
            fun() -> erlang:trace_pattern({ft_subject, '_', '_'}, false, [local]) end,
            fun() -> erlang:trace_pattern({'_', '_', '_'}, false, [local, meta, call_count]) end
        ]]
    end).

t_gc_beside_another_gc_tracer_is_refused(_) ->
    Legacy = fun(Pid, Sink) -> erlang:trace(Pid, true, [garbage_collection, {tracer, Sink}]) end,
    Session = fun(Pid, Sink) ->
        put(session, trace:session_create(other, Sink, [])),
        trace:process(get(session), Pid, true, [garbage_collection])
    end,
    [ft_peer:run(fun() -> gc_beside(Other) end) || Other <- [Legacy | [Session || ft:otp() >= 27]]].

gc_beside(Other) ->
    Collect = fun Collect() -> garbage_collect(), receive stop -> ok after 1 -> Collect() end end,
    [Taken, Free] = [spawn_link(Collect) || _ <- [1, 2]],
    Other(Taken, spawn(fun Sink() -> receive _ -> Sink() end end)),
    Asking = [#{events => [gc]}, #{events => [gc], procs => [Taken]},
        #{triggers => [#{on => {long_gc, 1}, do => stop}]}],
    [begin
        {error, {already_traced, _} = Reason} = ferrotrace:start([], Options),
        ?assertNotEqual(nomatch, string:find(ferrotrace:format_error(Reason), pid_to_list(Taken)))
    end || Options <- Asking],
    {ok, Trace} = ferrotrace:start([], #{events => [gc], procs => [Free]}),
    ?assertMatch({error, _}, ferrotrace:start([], #{events => [gc], procs => [Free]})),
    ft:until(fun() -> ft_record:events(Trace) =/= [] end).

t_owner_killed_while_tracees_run_dirty(_) ->
    ft_peer:run(fun() ->
        Work = fun Work() -> file:read_file_info("/", [raw]), erts_debug:dirty_cpu(wait, 0), Work() end,
        Workers = [spawn_link(Work) || _ <- lists:seq(1, 4)],
        [begin
            Owner = spawn(ft_subject, wait, []),
            {ok, Trace} = ferrotrace:start([],
                #{events => [running, gc], procs => Workers, owner => Owner, buffer => 1 bsl 20}),
            ft:until(fun() -> map_get(events, ferrotrace:info(Trace)) > 0 end),
            exit(Owner, kill),
            ?assertMatch(#{reason := owner_down}, ft_record:ended(Trace))
        end || _ <- lists:seq(1, 40)],
        ft_record:assert_clean()
    end).

t_printing_every_message_settles(_) ->
    ft_peer:run(fun() ->
        Lines = ft_record:output(fun(Device) ->
            {ok, Trace} = ferrotrace:calls("send, receive", 100000,
                #{print => Device, subscriber => spawn(ft_subject, wait, []), max_time => 1000}),
            whereis(init) ! {self(), get_status},
            receive after 1100 -> ?assertMatch(#{reason := max_time}, ft_record:ended(Trace)) end
        end),
        ?assert(length(Lines) > 3 andalso length(Lines) < 40, Lines)
    end).

t_reloaded_and_late_code_is_picked_up(_) ->
    ft_peer:run(fun() ->
        {ok, _, Late} = compile:forms([{attribute, 1, module, ft_subject_late}]),
        {ok, Trace} = ferrotrace:start(["ft_subject:id", "ft_subj*:module_info/1"]),
        Reloads = [
            fun() -> code:load_file(ft_subject) end,
            fun() ->
                code:purge(ft_subject),
                code:delete(ft_subject),
                code:purge(ft_subject),
                code:load_file(ft_subject)
            end,
            fun() -> code:load_binary(ft_subject_late, "", Late) end
        ],
        [begin
            {module, _} = Reload(),
            ft:until(fun() -> length(ft_record:records(reloaded, Trace)) =:= N end),
            ft_subject:id(N)
        end || {N, Reload} <- lists:enumerate(Reloads)],
        ft_subject_late:module_info(md5),
        ?assertMatch({ok, #{events := 4, reason := stopped}}, ferrotrace:stop(Trace)),
        ft_record:assert_clean()
    end).

t_which_processes(_) ->
    ft_peer:run(fun() ->
        Spawning = fun(Name) -> fun() -> ft_subject:id(Name), ft:await(spawn(ft_subject, id, [child])) end end,
        [begin
            [A, B, C] = Old = [ft:idle(Spawning(Name)) || Name <- [a, b, c]],
            register(ft_named, B),
            yes = global:register_name(ft_global, C),
            {ok, Trace} = ferrotrace:start("ft_subject:id", Options(A)),
            ft:go(Old ++ [ft:idle(fun() -> ft_subject:id(new) end)]),
            ferrotrace:stop(Trace),
            global:unregister_name(ft_global),
            ?assertEqual(Expected, lists:usort(ft_record:arguments(Trace)))
        end || {Options, Expected} <- [
            {fun(_) -> #{} end, [a, b, c, child, new]},
            {fun(_) -> #{procs => new} end, [child, new]},
            {fun(_) -> #{procs => existing} end, [a, b, c]},
            {fun(A) -> #{procs => [A, ft_named]} end, [a, b]},
            {fun(A) -> #{procs => A, children => true} end, [a, child]},
            {fun(_) -> #{procs => [{global, ft_global}]} end, [c]},
            {fun(_) -> #{procs => [{via, global, ft_global}]} end, [c]},
            {fun(A) -> #{subscriber => A, ring => 65536} end, [b, c, child, new]}
        ]],
        ?assertEqual({error, {no_process, nobody}}, ferrotrace:start("ft_subject", #{procs => [nobody]})),
        ?assertEqual({error, {no_process, {supervisor, rex}}},
            ferrotrace:start("ft_subject", #{procs => [{supervisor, rex}]}))
    end).

init([]) ->
    {ok, {#{intensity => 10}, [#{id => worker, start => {gen_event, start_link, [{local, ft_worker}]}}]}}.

t_names_and_supervisors_are_followed_across_restarts(_) ->
    ft_peer:run(fun() ->
        {ok, Supervisor} = supervisor:start_link(?MODULE, []),
        [begin
            {ok, Trace} = ferrotrace:start("receive(hello)", #{procs => [Entry]}),
            Old = whereis(ft_worker),
            Old ! hello,
            gen_event:stop(Old),
            New = ft:until(fun() ->
                case whereis(ft_worker) of undefined -> false; Pid -> Pid =/= Old andalso Pid end
            end),
            ft:until(fun() ->
                New ! hello,
                lists:usort([element(2, E) || E <- ft_record:events(Trace)]) =:= [Old, New]
            end),
            ferrotrace:stop(Trace)
        end || Entry <- [ft_worker, {supervisor, Supervisor}]]
    end).

t_starting_and_stopping_leaks_nothing(Config) ->
    Path = ft:path("run.ftr", Config),
    ft_peer:run(fun() ->
        Cycle = fun(_) ->
            Options = #{file => Path, overwrite => true, ring => 65536, subscriber => spawn(fun() -> ok end)},
            {ok, 1, _} = ferrotrace:run(fun() -> ft_subject:id(1) end, "ft_subject:id -> return", Options)
        end,
        Held = fun() ->
            [length(filelib:wildcard("/proc/self/" ++ What ++ "/*")) || What <- ["task", "fd"]] ++
                [erlang:system_info(process_count), ets:info(ferrotrace_vm, size)]
        end,
        Cycle(first),
        Before = Held(),
        lists:foreach(Cycle, lists:seq(1, 200)),
        ft:until(fun() -> lists:all(fun({Now, Then}) -> Now =< Then end, lists:zip(Held(), Before)) end)
    end).

t_ports(_) ->
    {ok, Trace} = ferrotrace:start([], #{events => [ports], procs => new}),
    Port = open_port({spawn_executable, "/bin/cat"}, []),
    port_close(Port),
    ferrotrace:stop(Trace),
    ?assertEqual([open, closed], [Tag || Event <- ft_record:events(Trace), element(2, Event) =:= Port,
        Tag <- [element(3, Event)], Tag =:= open orelse Tag =:= closed]).

t_run(_) ->
    Work = fun() -> ft:await(spawn(ft_subject, id, [1])), ft_subject:id(2) end,
    ?assertMatch({ok, 2, #{events := 2, functions := 1}}, ferrotrace:run(Work, "ft_subject:id", #{})),
    ?assertMatch({ok, ok, #{events := 0}},
        ferrotrace:run(fun() -> ok end, "gen, gen_server, erlang, send, receive", #{})),
    ?assertThrow(up, ferrotrace:run(fun() -> ft_subject:fail(throw) end, "ft_subject", #{})),
    ?assertEqual([], ferrotrace:list()),
    {ok, 2, _} = ferrotrace:run(Work, "ft_subject:id", #{subscriber => self()}),
    ?assertMatch([_, _], lists:append([Events || {ferrotrace, _, {events, Events}} <- ft:flush()])).

t_over_a_connection(_) ->
    {ServerOptions, ClientOptions} = ft_peer:distributed(),
    Server = ft_peer:start(ServerOptions),
    Node = ft_peer:call(Server, fun erlang:node/0),
    Client = ft_peer:start(ClientOptions),
    Unowned = ft_peer:call(Client, fun() ->
        {ok, Trace} = erpc:call(Node, ferrotrace, start, ["ft_subject:id", #{owner => none}]),
        erpc:call(Node, fun() -> [garbage_collect(Pid) || Pid <- processes()], ft_subject:id(1) end),
        ferrotrace:stop(Trace)
    end),
    ?assertMatch({ok, #{events := 1, reason := stopped}}, Unowned),
    {ok, Owned} = ft_peer:call(Client, fun() -> erpc:call(Node, ferrotrace, calls, [?BROAD, 1000]) end),
    ft_peer:stop(Client),
    ft_peer:call(Server, fun() ->
        ?assertMatch(#{reason := owner_down}, ft_record:ended(Owned)),
        ft_record:assert_clean()
    end),
    ft_peer:stop(Server).

t_boot_traces(_) ->
    ft_peer:run(["-ferrotrace", "traces", "[{nowhere, []}, junk, {ft_subject, [{name, booted}]}]"], fun() ->
        logger:set_primary_config(level, none),
        {ok, _} = application:ensure_all_started(ferrotrace),
        ft_subject:id(1),
        ?assertMatch({[_], [1]}, {ferrotrace:list(), ft_record:arguments(booted)})
    end).

%% Up to OTP 25.2, asking about a process whose tracer has ended removes the tracer in the middle of
%% the process's signals, and the next message crashes the VM. A dirty call keeps that window open,
%% and a sender that takes turns with Ferrotrace's processes puts a message in it.
t_meets_an_ended_tracer_in_a_dirty_call(_) ->
    ft_peer:run(["+S", "1"], fun() ->
        Dirty = spawn(fun() -> erts_debug:dirty_io(wait, 60000) end),
        ft:until(fun() -> process_info(Dirty, current_function) =:= {current_function, {erts_debug, dirty_io, 2}} end),
        process_flag(priority, high),
        [begin
            {ok, Ended} = ferrotrace:open(#{detail => null}),
            {Module, State} = ferrotrace:tracer(Ended),
            erlang:trace(Dirty, true, ['receive', {tracer, Module, State}]),
            {ok, _} = ferrotrace:stop(Ended),
            spawn_opt(fun() -> [{Dirty ! hello, erlang:yield()} || _ <- lists:seq(1, 2000)] end, [{priority, high}]),
            {ok, Trace} = ferrotrace:start("receive", #{procs => [Dirty], budget => infinity}),
            ?assertMatch({ok, #{reason := stopped}}, ferrotrace:stop(Trace))
        end || _ <- lists:seq(1, 5)],
        ft_record:assert_clean()
    end).

%% While a node changes its name, the VM's pointer to the node is null. It stops only its normal
%% schedulers for that, so no other thread may encode or decode a pid.
t_the_node_changes_its_name(_) ->
    ft_peer:run(["-start_epmd", "false", "-setcookie", "none", "-kernel", "logger_level", "error"], fun() ->
        Pids = [spawn(fun() -> ok end) || _ <- lists:seq(1, 5000)],
        Busy = spawn(fun Busy() -> lists:foreach(fun(Pid) -> ft_subject:id([Pid, Pid, Pid]) end, Pids), Busy() end),
        Sink = spawn(fun Sink() -> receive _ -> Sink() end end),
        References = [make_ref() || _ <- lists:seq(1, 100)],
        Dirty = spawn(fun Dirty() -> ft_dirty:send(Sink, References), Dirty() end),
        Options = #{procs => [Busy, Dirty, self()], subscriber => Sink, ring => 1 bsl 20, budget => infinity},
        Name = fun(Node) -> {ok, _} = net_kernel:start(Node, #{name_domain => longnames, dist_listen => false}) end,
        Name('first@127.0.0.1'),
        {ok, Trace} = ferrotrace:start("ft_subject:id, send", Options),
        [begin ok = net_kernel:stop(), Name('later@127.0.0.1') end || _ <- lists:seq(1, 100)],
        [begin exit(Pid, kill), ft:await(Pid) end || Pid <- [Busy, Dirty]],
        ft:until(fun() -> ft_subject:id(self()), lists:suffix([self()], ft_record:arguments(Trace)) end),
        ?assertMatch({ok, #{reason := stopped}}, ferrotrace:stop(Trace))
    end).
