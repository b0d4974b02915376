%% The evidence of `sample_processes` on real processes: kinds, waits, levels and callers, and `dump`.
-module(waits_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

all() -> ft:cases(?MODULE).

start() ->
    element(2, {ok, _} = ferrotrace:start([], #{sample_processes => 50})).

%% Waits for a record that passes the test, which need not be defined for all.
await(Kind, Trace, Test) ->
    Passes = fun(Record) -> try Test(Record) catch error:function_clause -> false end end,
    ft:until(fun() ->
        timer:sleep(10),
        case lists:search(Passes, ft_record:records(Kind, Trace)) of {value, Record} -> Record; false -> false end
    end).

%% A server that runs the funs that it is called with.
server(Name) -> element(2, {ok, _} = gen_server:start({local, Name}, ?MODULE, [], [])).
init([]) -> {ok, none}.
handle_call(Fun, From, State) -> Fun(From), {noreply, State}.
handle_cast(Fun, State) -> Fun(), {noreply, State}.

blocked(_) -> [ft_sick:blocked()].
ask(Server, Fun) -> [gen_server:call(Server, Fun, infinity)].

waiting(Count, Fun) ->
    Pids = [spawn(Fun) || _ <- lists:seq(1, Count)],
    ft:until(fun() -> lists:all(fun(Pid) -> process_info(Pid, status) =:= {status, waiting} end, Pids) end),
    Pids.

%% So many frames of other functions above the caller's.
nested(0, Fun) -> Fun();
nested(Depth, Fun) -> lists:foldl(fun(_, _) -> [nested(Depth - 1, Fun)] end, none, [once]).

functions(Stack) -> [{element(1, Frame), element(2, Frame)} || Frame <- Stack].

dump() ->
    Lines = ft_record:output(fun(To) -> ok = ferrotrace:dump(#{print => To}) end),
    unicode:characters_to_binary(lists:join("\n", Lines)).

t_callers_are_grouped_with_whom_they_wait_for_and_that_is_followed(_) ->
    ft_peer:run(fun() ->
        [Front, Back, Registry] = lists:map(fun server/1, [front, back, registry]),
        waiting(10, fun() -> monitor(process, Registry), ask(Front, fun(_) -> ask(Back, fun blocked/1) end) end),
        Trace = start(),
        #{stack := Stack} = await(waits, Trace, fun(#{role := group, count := 10, on := On}) -> On =:= Front end),
        ?assertMatch([{?MODULE, ask, 2, <<"waits_SUITE.erl">>, Line}] when Line > 1,
            [Frame || {?MODULE, ask, _, _, _} = Frame <- Stack]),
        ?assertMatch(#{kind := front, mailbox := 9},
            await(waits, Trace, fun(#{role := awaited, on := On}) -> On =:= Back end)),
        ?assertMatch(#{stack := [{ft_sick, blocked, 0, _, _} | _]},
            await(waits, Trace, fun(#{role := awaited, kind := back, still_ns := Ns}) -> Ns > 0 end))
    end).

t_a_stack_is_deeper_than_the_vm_s_limit_which_is_left_as_it_was(_) ->
    ft_peer:run(fun() ->
        erlang:system_flag(backtrace_depth, 5),
        waiting(3, fun() -> [nested(10, fun() -> blocked(now) end)] end),
        Trace = start(),
        await(waits, Trace, fun(#{count := 3, stack := Stack}) -> length(Stack) > 20 end),
        {ok, _} = ferrotrace:stop(Trace),
        ?assertEqual(5, erlang:system_flag(backtrace_depth, 5))
    end).

t_what_is_set_is_unset_also_if_its_user_is_killed(_) ->
    ft_peer:run(fun() ->
        Caller = self(),
        Use = fun() -> Caller ! using, ft_sick:blocked() end,
        User = spawn(fun() -> ferrotrace_own:while_set(fun() -> setting end, fun(Set) -> Caller ! Set end, Use) end),
        receive using -> exit(User, kill) end,
        receive Message -> ?assertEqual(setting, Message) end
    end).

t_the_holders_of_a_pool_are_those_that_it_monitors_or_has_given_a_table(_) ->
    ft_peer:run(fun() ->
        Trace = start(),
        Watch = fun({Pid, _}) -> monitor(process, Pid) end,
        Give = fun({Pid, _}) -> ets:give_away(ets:new(connection, [{heir, self(), back}]), Pid, lent) end,
        [begin
            Pool = server(Name),
            waiting(2, fun() -> blocked(ask(Pool, fun(From) -> Lend(From), gen_server:reply(From, ok) end)) end),
            waiting(5, fun() -> ask(Pool, Watch) end),
            #{stack := Stack} = await(waits, Trace, fun(#{lender := Lender, holders := 2}) -> Lender =:= Pool end),
            ?assertMatch([{ft_sick, blocked} | _], functions(Stack))
        end || {Name, Lend} <- [{monitoring, Watch}, {giving, Give}]]
    end).

t_a_supervisor_waits_for_the_child_that_it_starts(_) ->
    ft_peer:run(fun() ->
        Parent = server(parent),
        Start = fun(_) -> [proc_lib:start_link(?MODULE, init_it, [])] end,
        waiting(3, fun() -> ask(Parent, Start) end),
        #{on := Child} = await(waits, start(), fun(#{role := awaited, kind := parent, on := _}) -> true end),
        ?assertEqual({parent, Parent}, process_info(Child, parent))
    end).

init_it() -> [blocked(now)].

t_connections_to_a_service_are_told_from_those_of_clients(_) ->
    ft_peer:run(fun() ->
        {ok, Listening} = gen_tcp:listen(0, [{ip, loopback}, {active, false}, {backlog, 50}]),
        {ok, Port} = inet:port(Listening),
        waiting(3, fun() -> [gen_tcp:recv(element(2, gen_tcp:accept(Listening)), 0)] end),
        Connect = fun() -> element(2, gen_tcp:connect({127, 0, 0, 1}, Port, [{active, false}])) end,
        waiting(4, fun() -> [gen_tcp:recv(Connect(), 0)] end),
        waiting(5, fun() ->
            {ok, Socket} = socket:open(inet, stream, tcp),
            ok = socket:connect(Socket, #{family => inet, addr => loopback, port => Port}),
            [socket:recv(Socket, 1)]
        end),
        {Trace, Address} = {start(), <<"127.0.0.1:", (integer_to_binary(Port))/binary>>},
        await(waits, Trace, fun(#{count := 3, inbound := true}) -> true end),
        [await(waits, Trace, fun(#{count := Its, peer := Peer}) -> {Its, Peer} =:= {N, Address} end) || N <- [4, 5]],
        Counts = fun(Owners) -> lists:sort([Count || #{what := sockets, count := Count} <- Owners, Count > 1]) end,
        await(levels, Trace, fun(#{owners := Owners}) -> Counts(Owners) =:= [3, 4, 5] end)
    end).

labelled(Count) ->
    waiting(Count, fun() -> put('$process_label', {job, erlang:unique_integer()}), ft_sick:blocked() end).

%% Places in the VM's table are used again, so a new process can be anywhere in its list.
t_births_and_deaths_are_counted_by_kind(_) ->
    ft_peer:run(["+P", "1024"], fun() ->
        {Old, Trace} = {labelled(200), start()},
        Jobs = fun(#{kinds := Kinds}) -> [Kind || #{kind := <<"{job,'_'}">>} = Kind <- Kinds] end,
        Await = fun(Count) ->
            await(kinds, Trace, fun(Sample) -> [N || #{count := N} <- Jobs(Sample)] =:= [Count] end)
        end,
        Await(200),
        [exit(Pid, kill) || Pid <- ferrotrace_roll:every(4, Old)],
        Await(150),
        [ft:await(spawn(fun() -> ok end)) || _ <- lists:seq(1, 3000)],
        labelled(120),
        Await(270),
        All = lists:flatmap(Jobs, ft_record:records(kinds, Trace)),
        ?assertEqual(50, lists:sum([Died || #{died := Died} <- All])),
        ?assertMatch(Born when Born =< 120, lists:sum([Born || #{born := Born} <- All]))
    end).

t_a_sample_stands_for_a_crowd_and_what_is_born_is_counted_exactly(_) ->
    ft_peer:run(fun() ->
        ft_illness:idle(30000),
        Trace = start(),
        Has = fun(Test) -> await(kinds, Trace, fun(#{kinds := Kinds, sampled := _}) -> lists:any(Test, Kinds) end) end,
        Has(fun(#{kind := Kind, count := N}) -> Kind =:= {ft_illness, wait, 0} andalso abs(N - 30000) < 300 end),
        [spawn(ft_ailments, stuck, []) || _ <- lists:seq(1, 37)],
        Has(fun(#{kind := Kind, count := Count}) -> {Kind, Count} =:= {{ft_ailments, stuck, 0}, 37} end)
    end).

t_sampling_outlasts_an_odd_label_and_a_full_table_of_processes(_) ->
    ft_peer:run(["+P", "1024", "-kernel", "logger_level", "none"], fun() ->
        [Odd] = waiting(1, fun() -> put('$process_label', <<1:3>>), ft_sick:blocked() end),
        Odd ! mail,
        Trace = start(),
        Fill = fun Fill() -> try spawn(ft_ailments, stuck, []) of Pid -> [Pid | Fill()] catch error:_ -> [] end end,
        Crowd = Fill(),
        %% Several samples fall into this time.
        timer:sleep(300),
        [exit(Pid, kill) || Pid <- Crowd],
        ft:until(fun() -> erlang:system_info(process_count) < 500 end),
        labelled(7),
        await(waits, Trace, fun(#{count := 7, kind := <<"{job,'_'}">>}) -> true end)
    end).

make_atoms(N) ->
    _ = [list_to_atom("visitor_" ++ integer_to_list(N))],
    timer:sleep(1),
    make_atoms(N + 1).

t_a_level_that_rises_has_its_caller_traced_and_nothing_stays_set(_) ->
    ft_peer:run(fun() ->
        Maker = spawn(?MODULE, make_atoms, [0]),
        Trace = start(),
        #{callers := [#{pid := Pid, stack := Stack} | _]} =
            await(callers, Trace, fun(#{topic := atoms, callers := Callers}) -> Callers =/= [] end),
        ?assertMatch({Maker, [{?MODULE, make_atoms} | _]}, {Pid, functions(Stack)}),
        {ok, _} = ferrotrace:stop(Trace),
        ft_record:assert_clean()
    end).

t_a_short_trace_copies_no_argument_and_leaves_another_tool_s_alone(_) ->
    ft_peer:run(fun() ->
        ok = ferrotrace_launch:ensure_started(),
        {Ours, Theirs} = {{erlang, list_to_atom, 1}, {erlang, binary_to_atom, 2}},
        1 = erlang:trace_pattern(Theirs, true, [{meta, spawn(ft_sick, blocked, [])}]),
        Before = erlang:trace_info(Theirs, all),
        {Collector, Monitor} = spawn_monitor(fun() -> receive Message -> exit(Message) end end),
        %% The second call finds the collector gone.
        Make = fun() -> ft:await(spawn(erlang, list_to_atom, ["hunter2"])) end,
        Call = fun() -> Make(), receive {'DOWN', Monitor, _, _, Message} -> Make(), Message end end,
        Patterns = [{Function, [{'_', [], [{message, called}]}]} || Function <- [Ours, Theirs]],
        ?assertMatch({Pid, called} when is_pid(Pid), ferrotrace_spot:while_traced(Patterns, Collector, Call)),
        ?assertEqual({Before, {all, false}}, {erlang:trace_info(Theirs, all), erlang:trace_info(Ours, all)})
    end).

t_a_container_s_memory_is_without_its_inactive_files(Config) ->
    Container = fun(Name, Files) ->
        Root = ft:path(Name, Config),
        [ok = filelib:ensure_dir(Root ++ Path) || {Path, _} <- Files],
        [ok = file:write_file(Root ++ Path, Text) || {Path, Text} <- Files],
        ferrotrace_os:container(Root)
    end,
    Second = fun(Limit) ->
        [{"/proc/self/cgroup", "0::/pod/a\n"}, {"/sys/fs/cgroup/memory.max", Limit},
            {"/sys/fs/cgroup/memory.current", "900\n"}, {"/sys/fs/cgroup/memory.stat", "anon 5\ninactive_file 200\n"}]
    end,
    First = [{"/proc/self/cgroup", "5:cpu:/\n4:memory:/pod\n"},
        {"/sys/fs/cgroup/memory/pod/memory.limit_in_bytes", "1000\n"},
        {"/sys/fs/cgroup/memory/pod/memory.usage_in_bytes", "900\n"}],
    ?assertEqual([#{container_memory => {700, 1000}}, #{}, #{container_memory => {900, 1000}}, #{}],
        [Container("two", Second("1000\n")), Container("free", Second("max\n")),
            Container("one", First), Container("none", [])]).

t_a_module_is_the_program_s_own_by_its_application(_) ->
    ft_peer:run(fun() ->
        Load = fun(Name, Version, Needs, Modules) ->
            ok = application:load({application, Name, [{vsn, Version}, {applications, Needs}, {modules, Modules}]})
        end,
        Load(store_web, "1", [store, billing, jsx], [store_web_router]),
        Load(store, "2", [jsx], [store_cart, file_cache]),
        Load(billing, "1", [], ['Elixir.Billing.Invoice']),
        Load(jsx, "3", [], [jsx, jsx_decoder]),
        Header = ferrotrace_origins:header(),
        Names = [{Key, string:lexemes(unicode:characters_to_list(Text), " ")} || {Key, Text} <- Header],
        Whose = fun(Name) -> [Key || {Key, All} <- Names, lists:member(Name, All)] end,
        ?assertEqual([[own_code], [own_code], [own_code], [library_code], [platform_code], [platform_code]],
            lists:map(Whose, ["store", "Elixir.Billing", "=file_cache", "jsx", "file", "prim"]))
    end).

t_a_dump_has_the_biggest_group_first_with_whom_it_waits_for(Config) ->
    Path = ft:path("table.dets", Config),
    ft_peer:run(fun() ->
        {ok, _} = dets:open_file(archive, [{file, Path}]),
        Server = server(front),
        waiting(300, fun() -> ask(Server, fun blocked/1) end),
        Text = dump(),
        Expected = [
            "^nonode@nohost: 3\\d\\d processes in \\d+ groups\n300 processes wait for front: waits_SUITE:",
            "\n    waits_SUITE:ask/2 \\(waits_SUITE.erl:\\d+\\)\n",
            "> front waits for a message, with 299 messages in its mailbox\n    ft_sick:blocked/0",
            "{dets,archive}"
        ],
        ?assertEqual([], [Pattern || Pattern <- Expected, re:run(Text, Pattern, [unicode]) =:= nomatch], Text),
        ?assertEqual([], ferrotrace:list())
    end).

t_a_snapshot_has_the_findings_and_the_places_of_waiting(Config) ->
    [Path, Folded] = [ft:path(Name, Config) || Name <- ["night.ftr", "waiting.folded"]],
    Top = ft_peer:run(fun() ->
        [One, Other] = lists:map(fun server/1, [one, other]),
        Meet = fun(Callee) -> fun() -> receive go -> ask(Callee, fun blocked/1) end end end,
        [gen_server:cast(Server, Meet(Callee)) || {Server, Callee} <- [{One, Other}, {Other, One}]],
        [Server ! go || Server <- [One, Other]],
        labelled(100),
        Trace = start(),
        await(kinds, Trace, fun(#{look := Look}) -> Look > 5 end),
        {ok, _} = ferrotrace:snapshot(Trace, Path),
        ok = ferrotrace:stacks(Path, Folded, #{waiting => true}),
        ft_record:output(fun(To) -> ok = ferrotrace:top(Path, #{waiting => true, by => process, print => To}) end)
    end),
    ?assertMatch({match, _}, re:run(lists:nth(2, Top), " {job,_}, 100% in ft_sick:blocked/0$"), Top),
    {ok, Stacks} = file:read_file(Folded),
    ?assertMatch({match, _}, re:run(Stacks, "waits_SUITE:ask/2;gen_server:call/3;gen:do_call/4 \\d+")),
    ?assertMatch({3, _}, ft_record:cli(["report", Path, "--check"])),
    {0, Report} = ft_record:cli(["report", Path]),
    ?assertMatch({match, _}, re:run(Report, "\n1. one and other are in a deadlock"), Report),
    ?assertMatch({0, _}, ft_record:cli(["export", Path, "--waiting", "--to", "pprof", "-o", "/dev/null"])).

%% A server, a handler of `gen_event` and a process of `proc_lib` each crash twice.
t_every_report_of_a_crash_reads_as_its_reason_and_frame_and_counts_once(_) ->
    Lines = ft_peer:run(fun() ->
        logger:remove_handler(default),
        process_flag(trap_exit, true),
        {ok, Trace} = ferrotrace:start([], #{events => [log]}),
        {ok, Manager} = gen_event:start(),
        [begin
            Server = server(till),
            gen_server:cast(Server, fun ft_failures:pay/0),
            ft:await(Server),
            ok = gen_event:add_handler(Manager, ft_failures, []),
            ok = gen_event:sync_notify(Manager, sold),
            ft:await(proc_lib:spawn(ft_failures, count, []))
        end || _ <- [1, 2]],
        ft_record:output(fun(To) -> ok = ferrotrace:report(Trace, #{print => To}) end)
    end),
    Expected = [
        "till crashed in ft_failures:pay/0 \\(ft_failures.erl:\\d+\\) with declined\\. .* 1 more such failure$",
        "crashed in ft_failures:handle_event/2 \\S+ with {unknown,sold}. It had last received sold. .* 1 more",
        "ft_failures:count/0 crashed in ft_failures:count/0 \\S+ with badarg. The trace has 1 more such failure$"
    ],
    Matches = fun(Pattern) -> [Line || Line <- Lines, re:run(Line, Pattern) =/= nomatch] end,
    ?assertMatch([[_], [_], [_], []], lists:map(Matches, Expected ++ ["Left out"]), Lines).
