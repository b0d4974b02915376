%% What is read of a VM from outside, with the VM's own answers as the oracle.
-module(outside_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({stacks, all}).

-import(ft_outside, [with_vm/2, with_vm/3, profile/2, record/3, await_samples/2]).
-import(ft_peer, [call/2]).
-import(leaks_SUITE, [assert_has/2]).

all() -> ft:cases(?MODULE).

nothing() -> ok.

stacks(Path) ->
    [Stack || #{stack := [_ | _] = Stack} <- ft_record:records(cpu, Path)].

t_each_kind_of_work_has_its_stack(Config) ->
    each_kind([], Config),
    [each_kind(["+JPperf", "fp"], Config) || ft:otp() >= 26].

each_kind(Flags, Config) ->
    Work = fun() ->
        Server = ft_work:start(),
        spawn(ft_work, loop, [fun() -> ft_work:request(Server, ft_work:kinds()) end])
    end,
    Lacking = fun(Path) ->
        Samples = ft_record:records(cpu, Path),
        Has = fun({State, Innermost}) ->
            lists:any(fun(#{state := Was, stack := Stack} = Sample) ->
                Was =:= State andalso lists:prefix(Innermost, Stack) andalso not is_map_key(cut_at, Sample) andalso
                    lists:last(Stack) =:= {proc_lib, init_p_do_apply, 3}
            end, Samples)
        end,
        [Expected || Expected <- ft_work:stacks(), not Has(Expected)] ++
            ([<<"ft_churn">>] -- [Name || #{native := Name} <- Samples])
    end,
    with_vm(Flags, Work, fun(_, Pid) ->
        Path = record(Pid, fun(SoFar) -> Lacking(SoFar) =:= [] andalso length(stacks(SoFar)) > 200 end, Config),
        ?assertEqual([], ft_work:false_stacks(stacks(Path)))
    end).

t_the_callers_are_true_wherever_chance_samples(Config) ->
    with_vm(fun ft_frames:start/0, fun(_, Pid) ->
        Path = record(Pid, fun(SoFar) -> length(stacks(SoFar)) >= 2000 end, Config),
        ?assertMatch(#{wrong := []}, ft_frames:judge(stacks(Path)))
    end).

t_the_one_hot_line_of_twenty_is_first(Config) ->
    with_vm(fun ft_lines:start/0, fun(_, Pid) ->
        cpu_SUITE:has_the_hot_line(record(Pid, fun(SoFar) -> length(stacks(SoFar)) >= 600 end, Config))
    end).

%% Both sides are CPU time, so a busy machine does not part them.
t_the_samples_add_up_to_the_cpu_time(Config) ->
    with_vm(fun ft_illness:hot/0, fun(Peer, Pid) ->
        Used = fun() -> 1000000 * element(1, call(Peer, fun() -> statistics(runtime) end)) end,
        Times = fun(Path) -> [Ns || #{ns := Ns} <- ft_record:records(cpu, Path)] end,
        {Test, Before} = {self(), Used()},
        IsEnough = fun(SoFar) ->
            Test ! {used, Used(), lists:sum(Times(SoFar))},
            lists:sum(Times(SoFar)) > 3000000000
        end,
        Sum = lists:sum(Times(record(Pid, IsEnough, Config))),
        [{used, First, _} | _] = Readings = ft:flush(),
        {used, Last, _} = lists:last(Readings),
        ?assert(Sum > 0.95 * (Last - First) andalso Sum < 1.05 * (Used() - Before), {Sum, Before, First, Last})
    end).

%% Each does the same work, so neither has under a third of 300 samples but once in ten million runs.
t_equal_work_on_a_timer_gets_equal_samples(Config) ->
    Work = fun() ->
        Ticked = fun() -> receive tick -> ft_work:first_half(250000), ft_work:second_half(250000), ok end end,
        spawn(fun() -> timer:send_interval(20, tick), ft_work:loop(Ticked) end)
    end,
    Counts = fun(Path) ->
        [length([1 || Stack <- stacks(Path), lists:keymember(Half, 2, Stack)]) || Half <- [first_half, second_half]]
    end,
    with_vm(Work, fun(_, Pid) ->
        Path = record(Pid, fun(SoFar) -> lists:sum(Counts(SoFar)) >= 300 end, Config),
        ?assertMatch([First, Second] when First < 2 * Second andalso Second < 2 * First, Counts(Path))
    end).

%% Pids come round several times in a small table, and are past 15 bits.
varied_processes() ->
    {module, _} = code:ensure_loaded(ft_sick),
    [ft:await(spawn(fun nothing/0)) || _ <- lists:seq(1, 70000)],
    Start = fun(Name, Fun, Options) -> register(Name, spawn_opt(Fun, Options)) end,
    Start(mailed, fun ft_sick:blocked/0, [{priority, low}]),
    [mailed ! N || N <- lists:seq(1, 1234)],
    %% Its messages stay in transit, among other signals.
    Start(held, fun ft_sick:blocked/0, [{priority, high}]),
    ft_illness:suspend(held),
    Caller = self(),
    spawn(fun() -> [held ! monitor(process, held) || _ <- lists:seq(1, 77)], Caller ! sent, ft_illness:wait() end),
    Start(big, fun() -> ft_sick:big(Caller) end, []),
    Start(deep, fun() -> ft_work:deep(5, fun ft_illness:wait/0) end, []),
    Start(dozing, fun() -> erlang:hibernate(?MODULE, nothing, []) end, []),
    [receive Message -> ok end || Message <- [sent, grown]].

t_the_figures_of_processes_are_the_vms_own(Config) ->
    with_vm(["+P", "1024"], fun varied_processes/0, fun(Peer, Pid) ->
        Path = record(Pid, fun(SoFar) -> ft_record:records(processes, SoFar) =/= [] end, Config),
        #{top := Top, total := Total} = lists:last(ft_record:records(processes, Path)),
        %% The call is one more.
        ?assertEqual(Total + 1, call(Peer, fun() -> erlang:system_info(process_count) end)),
        Read = maps:from_list([{Name, Entry} || #{name := Name} = Entry <- Top]),
        ?assertMatch(#{mailed := #{mailbox := 1234, priority := low, status := waiting},
            held := #{mailbox := 77, priority := high, status := suspended}, big := #{mailbox := 0}}, Read),
        [{_, Reductions}, {_, Memory}] = call(Peer, fun() -> process_info(whereis(big), [reductions, memory]) end),
        #{big := #{reductions := ReadReductions, memory := ReadMemory}} = Read,
        ?assertEqual({Reductions, true}, {ReadReductions, abs(Memory - ReadMemory) < 1000}),
        {Atoms, Limit} = call(Peer, fun() -> {erlang:system_info(atom_count), erlang:system_info(atom_limit)} end),
        ?assertMatch(#{processes := {Total, 1024}, atoms := {Atoms, Limit}, descriptors := {_, _}},
            lists:last(ft_record:records(levels, Path)))
    end).

%% By pid, each registered process's frames with their lines.
stacks_inside() ->
    erlang:system_flag(backtrace_depth, 64),
    Frame = fun({Module, Name, Arity, Where}) ->
        File = case proplists:get_value(file, Where) of undefined -> null; Path -> filename:basename(Path) end,
        {iolist_to_binary(io_lib:format("~w:~w/~w", [Module, Name, Arity])), File, proplists:get_value(line, Where, null)}
    end,
    maps:from_list([{list_to_binary(pid_to_list(Pid)), lists:map(Frame, Stack)}
        || Name <- registered(), Pid <- [whereis(Name)], is_pid(Pid),
        {_, [_ | _] = Stack} <- [process_info(Pid, current_stacktrace)]]).

t_a_dump_has_the_stacks_and_lines_that_the_vm_gives(_) ->
    with_vm(["+P", "1024"], fun varied_processes/0, fun(Peer, Pid) ->
        Frame = fun(#{function := Function, file := File, line := Line}) ->
            {Function, if File =:= null -> null; true -> binary_to_list(File) end, Line}
        end,
        #{groups := Groups} = ft_outside:json("dump", Pid),
        Read = maps:from_list([{Id, lists:map(Frame, Stack)}
            || #{kinds := Kinds, stack := Stack} <- Groups, #{pid := Id} <- Kinds]),
        Inside = call(Peer, fun stacks_inside/0),
        ?assert(map_size(Inside) > 20),
        ?assertEqual([], [{Id, Stack, maps:get(Id, Read, missing)}
            || {Id, Stack} <- maps:to_list(Inside), Stack =/= maps:get(Id, Read, missing)]),
        ?assertMatch([#{doing := Doing}] when Doing =:= <<"is idle">> orelse Doing =:= <<"are idle">>,
            [Group || #{kinds := Kinds} = Group <- Groups, #{name := <<"dozing">>} <- Kinds])
    end).

t_a_chain_of_waits_is_followed_to_a_deadlock(_) ->
    Deadlock = fun() ->
        Serve = fun(Other) -> receive go -> gen_server:call(Other, {get, 0}, infinity) end end,
        [register(Name, spawn(fun() -> Serve(Other) end)) || {Name, Other} <- [{stock, orders}, {orders, stock}]],
        [Name ! go || Name <- [stock, orders]],
        [spawn(fun() -> gen_server:call(stock, {get, 0}, infinity) end) || _ <- lists:seq(1, 5)]
    end,
    with_vm(Deadlock, fun(_, Pid) ->
        assert_has(["1. stock and orders are in a deadlock", "read from outside the VM, so this cannot show ETS"],
            profile(Pid, ["--max-time", "1s"]))
    end).

t_a_scheduler_that_is_stuck_in_one_call_is_a_finding(Config) ->
    Stuck = fun(Call) -> fun() -> spawn(fun() -> timer:sleep(100), [Call()] end) end end,
    IsLong = fun(Path) -> [Ns || #{ns := Ns} <- ft_record:records(held, Path), Ns > 600000000] =/= [] end,
    Report = fun(Call) ->
        with_vm(Stuck(Call), fun(_, Pid) -> ft_record:text(["report", record(Pid, IsLong, Config)]) end)
    end,
    assert_has(["1. ft_work:block/1 holds a scheduler for up to", "1 time in"],
        Report(fun() -> ft_work:block(self()) end)),
    assert_has(["1. ft_work:doze/1 holds a scheduler for up to", "blocked in the OS, and uses no CPU"],
        Report(fun() -> ft_work:doze(600000) end)).

t_many_short_native_calls_are_not_one_long_one(Config) ->
    with_vm(fun() -> spawn(ft_work, loop, [fun() -> ft_work:spin(1000) end]) end, fun(_, Pid) ->
        Path = record(Pid, await_samples(1500, fun(#{state := State}) -> State =:= native end), Config),
        ?assertEqual([], ft_record:records(held, Path))
    end).

t_a_label_keeps_no_secret(Config) ->
    Labelled = fun() ->
        Wait = fun(Label) -> put('$process_label', Label), ft_illness:wait() end,
        [spawn(fun() -> Wait({session, N, <<"hunter2">>}) end) || N <- lists:seq(1, 30)],
        [spawn(fun() -> Wait(<<"token=hunter2">>) end) || _ <- lists:seq(1, 30)]
    end,
    with_vm(Labelled, fun(_, Pid) ->
        Path = record(Pid, fun(SoFar) -> ft_record:records(kinds, SoFar) =/= [] end, Config),
        #{kinds := Kinds} = lists:last(ft_record:records(kinds, Path)),
        ?assertMatch([#{count := 30}], [Kind || #{kind := <<"{session,'_','_'}">>} = Kind <- Kinds]),
        ?assertEqual(nomatch, string:find(ft_record:text(["print", "--json", Path]), "hunter2"))
    end).

t_every_view_and_export_takes_the_trace(Config) ->
    HasGrown = fun(Path) ->
        Lengths = [Length
            || #{top := Top} <- ft_record:records(processes, Path), #{name := sick_blocked, mailbox := Length} <- Top],
        length(Lengths) >= 3 andalso lists:last(Lengths) - hd(Lengths) >= 100
    end,
    with_vm(fun ft_sick:plant/0, fun(_, Pid) ->
        Path = record(Pid, HasGrown, Config),
        Shows = fun(Arguments, Wanted) -> assert_has(Wanted, ft_record:text(Arguments ++ [Path])) end,
        Shows(["info", "--strict"], ["stopped"]),
        Shows(["top", "--by", "process"], ["ft_sick:worker/0"]),
        Shows(["top", "--waiting", "--by", "line"], ["ft_sick.erl:"]),
        Shows(["processes"], ["sick_blocked, waits in ft_sick:blocked/0"]),
        Shows(["dump"], ["ft_sick:big/1 (ft_sick.erl:"]),
        Shows(["report"], ["ft_sick:hot/1", "The mailbox of", "ferrotrace profile --os-pid " ++ Pid ++ " --outside"]),
        Shows(["flame", "-o", "-"], ["ft_sick:hot/1"]),
        [?assertMatch({0, _}, ft_record:cli(["export", "--to", Format, "-o", ft:path(Format, Config), Path]))
            || Format <- ["folded", "pprof", "speedscope", "perfetto", "callgrind", "ftr"]]
    end).

%% The VM spreads such a mailbox over buffers once its senders contend.
flooded() ->
    {module, _} = code:ensure_loaded(ft_sick),
    register(flooded, spawn_opt(fun ft_sick:blocked/0, [{message_queue_data, off_heap}])),
    ft_illness:suspend(flooded),
    Send = fun() -> [flooded ! N || N <- lists:seq(1, 200000)] end,
    [receive {'DOWN', Monitor, _, _, _} -> ok end || {_, Monitor} <- [spawn_monitor(Send) || _ <- lists:seq(1, 8)]].

t_a_mailbox_with_parallel_buffers_is_counted_whole(Config) ->
    with_vm(["+S", "4:4"], fun flooded/0, fun(_, Pid) ->
        Path = record(Pid, fun(SoFar) -> ft_record:records(processes, SoFar) =/= [] end, Config),
        #{top := Top} = lists:last(ft_record:records(processes, Path)),
        ?assertEqual([1600000], [Length || #{name := flooded, mailbox := Length} <- Top])
    end).

short_matches() ->
    Table = ets:new(?MODULE, [public]),
    ets:insert(Table, [{N} || N <- lists:seq(1, 500)]),
    Match = fun() -> ets:select_count(Table, [{{'$1'}, [{'>', '$1', 7}], [true]}]), erlang:yield() end,
    ets:give_away(Table, spawn(ft_work, loop, [Match]), none).

t_short_calls_with_a_match_specification_are_not_one_long_call(Config) ->
    with_vm(fun short_matches/0, fun(_, Pid) ->
        Path = record(Pid, fun(SoFar) -> length(stacks(SoFar)) >= 1500 end, Config),
        ?assertEqual([], ft_record:records(held, Path))
    end).
