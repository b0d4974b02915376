%% `sample_processes`, and the triggers that go by samples, log events and exit reasons.
-module(processes_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({no_stacks, [t_on_another_platform_cpu_time_is_by_process]}).

all() -> ft:cases(?MODULE).

start(Options) ->
    element(2, {ok, _} = ferrotrace:start([], Options)).

%% Waits for a sample that passes the test.
await(Trace, Test) ->
    ft:until(fun() ->
        timer:sleep(10),
        case lists:search(Test, ft_record:records(processes, Trace)) of {value, Sample} -> Sample; false -> false end
    end).

await_entry(Trace, Pid) ->
    Find = fun(#{top := Top}) -> [Entry || #{pid := Found} = Entry <- Top, Found =:= Pid] end,
    hd(Find(await(Trace, fun(Sample) -> Find(Sample) =/= [] end))).

%% Returns after a whole sample that began after this call.
await_next(Trace) ->
    Count = length(ft_record:records(processes, Trace)),
    ft:until(fun() -> timer:sleep(10), length(ft_record:records(processes, Trace)) >= Count + 3 end).

stuffed(Messages) ->
    Pid = spawn(ft_sick, blocked, []),
    [Pid ! N || N <- lists:seq(1, Messages)],
    ft:until(fun() -> process_info(Pid, status) =:= {status, waiting} end),
    Pid.

t_the_leaders_have_names_and_stacks(_) ->
    ft_peer:run(fun() ->
        Labelled = proc_lib:spawn(fun() -> put('$process_label', {job, 7}), ft_work:loop(fun ft_sick:worker/0) end),
        ft:until(fun() -> lists:keymember('$process_label', 1, element(2, process_info(Labelled, dictionary))) end),
        Blocked = stuffed(5000),
        register('Elixir.Blöcked', Blocked),
        Server = ft_work:start(),
        Trace = start(#{sample_processes => 20}),
        ?assertMatch(#{mailbox := 5000, name := 'Elixir.Blöcked', initial_call := {ft_sick, blocked, 0},
            status := waiting, stack := [{ft_sick, blocked, 0}]}, await_entry(Trace, Blocked)),
        ?assertMatch(#{label := <<"{job,7}">>, reductions := Count} when Count > 0, await_entry(Trace, Labelled)),
        ?assertMatch(#{initial_call := {ft_work, init, 1}, memory := Bytes} when Bytes > 800000,
            await_entry(Trace, Server)),
        ?assertMatch(#{busy := #{normal := Busy}, run_queues := #{normal := _}, unanswered := []} when Busy =< 1,
            await(Trace, fun(Sample) -> maps:get(normal, maps:get(busy, Sample, #{}), 0) > 0 end))
    end).

t_a_finding_says_where_a_stuck_process_waits(_) ->
    ft_peer:run(fun() ->
        register(stuck, stuffed(50000)),
        Trace = start(#{sample_processes => 20}),
        await_next(Trace),
        Lines = ft_record:output(fun(To) -> ok = ferrotrace:report(Trace, #{print => To}) end),
        Finding = "The mailbox of \\S+ stuck stays at about 50000 messages.\n +It is stuck, and waits for a message "
            "in ft_sick:blocked/0 \\(ft_sick.erl:\\d+\\)",
        ?assertMatch({match, _}, re:run(lists:join("\n", Lines), Finding, [unicode]), Lines)
    end).

t_a_crowd_is_scanned_over_several_samples(_) ->
    ft_peer:run(fun() ->
        Crowd = [spawn(ft_sick, blocked, []) || _ <- lists:seq(1, 30000)],
        Last = lists:last(Crowd),
        Last ! mail,
        Trace = start(#{sample_processes => 50}),
        ?assertMatch(#{mailbox := 1}, await_entry(Trace, Last)),
        await_next(Trace),
        [#{top := Latest} | _] = Samples = lists:reverse(ft_record:records(processes, Trace)),
        ?assertEqual([], [Sample || #{scanned := Scanned, total := Total} = Sample <- Samples,
            Scanned > 1100 orelse Total < 30000]),
        ?assertMatch([_], [Pid || #{pid := Pid} <- Latest, Pid =:= Last])
    end).

%% The samples are asked for, as a timer could be on the scheduler that is held.
t_a_stuck_process_is_passed_over(_) ->
    ft_peer:run(["+S", "4:4"], fun() ->
        {Blocked, Caller} = {stuffed(100), self()},
        Stuck = spawn_opt(fun() -> receive go -> ft_work:block(Caller) end end, [{scheduler, 4}]),
        {module, _} = code:ensure_loaded(ft_work),
        process_flag(scheduler, 1),
        Trace = start(#{sample_processes => 50}),
        await_next(Trace),
        Stuck ! go,
        receive blocking -> ok end,
        {Answers, Unanswered} =
            try ferrotrace_ask:each(fun(Pid) -> process_info(Pid, memory) end, [Caller, Stuck, Blocked])
            after ft_work:release()
            end,
        ?assertEqual({[Caller, Blocked], [Stuck]}, {[Pid || {Pid, _} <- Answers], Unanswered}),
        await_next(Trace)
    end).

hits(Trace) ->
    ft_record:records(trigger, Trace).

await_hits(Trace, Count) ->
    ft:until(fun() -> Hits = hits(Trace), length(Hits) >= Count andalso Hits end).

t_a_mailbox_hits_each_time_that_it_crosses_upward(_) ->
    ft_peer:run(fun() ->
        Caller = self(),
        Trigger = #{on => {mailbox, 500}, do => fun(Hit) -> Caller ! Hit end, times => infinity},
        Trace = start(#{triggers => [Trigger], sample_processes => 20}),
        ft_record:assert_clean(),
        Pid = spawn(fun() -> ft_work:loop(fun() -> receive drain -> ft:flush(), Caller ! drained end end) end),
        [begin
            [Pid ! N || N <- lists:seq(1, 499)],
            await_next(Trace),
            ?assertEqual(Round - 1, length(hits(Trace))),
            Pid ! 500,
            receive #{on := {mailbox, 500}, pid := Pid} -> ok end,
            await_next(Trace),
            ?assertEqual(lists:duplicate(Round, #{trigger => 1, on => mailbox, pid => Pid, value => 500}), hits(Trace)),
            Pid ! drain,
            receive drained -> ok end
        end || Round <- [1, 2]]
    end).

t_memory_hits_once_and_implies_samples(_) ->
    ft_peer:run(fun() ->
        ok = ferrotrace_launch:ensure_started(),
        Limit = erlang:memory(total) + 150000000,
        Triggers = [#{on => On, do => stack, times => 5} || On <- [{memory, Limit}, {mailbox, 1000000}]],
        Trace = start(#{triggers => Triggers}),
        ?assertMatch(#{options := #{sample_memory := 1000, sample_processes := 1000}}, ferrotrace:info(Trace)),
        put(ballast, binary:copy(<<0>>, 200000000)),
        ?assertMatch([#{on := memory, pid := undefined, value := Bytes}] when Bytes >= Limit, await_hits(Trace, 1)),
        {ok, _} = ferrotrace:stop(Trace),
        ?assertMatch([_], hits(Trace))
    end).

t_a_log_event_hits_from_its_level_up(Config) ->
    Path = ft:path("error.ftr", Config),
    ft_peer:run(fun() ->
        logger:remove_handler(default),
        Caller = self(),
        Trigger = #{on => {log, error}, do => [{snapshot, Path}, fun(Hit) -> Caller ! Hit end]},
        Errors = start(#{triggers => [Trigger], redact => [pin]}),
        Warnings = start(#{triggers => [#{on => {log, warning}, do => resume}]}),
        ft_record:assert_clean(),
        logger:notice("fine"),
        logger:warning("odd"),
        logger:critical(#{pin => 1234}),
        receive #{on := {log, error}, pid := Caller, file := Path} -> ok end,
        ?assertMatch([#{on := log, pid := Caller,
            message := #{level := critical, msg := {report, #{pin := {'$ferrotrace_cut', redacted, _, _}}}}}],
            hits(Path)),
        ?assertEqual([warning, critical], [Level || #{message := #{level := Level}} <- hits(Warnings)]),
        ferrotrace:stop_all(),
        ?assertEqual({[], []}, {ferrotrace:list(), logger:get_handler_ids()}),
        ?assertMatch(#{reason := stopped}, ferrotrace:info(Errors))
    end).

%% The reasons that hit the condition.
hitting(On, Reasons) ->
    Trace = start(#{triggers => [#{on => On, do => resume}], procs => [self()], children => true}),
    [ft:await(spawn(fun() -> exit(Reason) end)) || Reason <- Reasons],
    ft:delivered(),
    {ok, _} = ferrotrace:stop(Trace),
    [Reason || #{message := Reason} <- hits(Trace)].

%% The VM's own match specs are the oracle.
t_an_exit_pattern_matches_as_a_spec_does(_) ->
    Reasons = [normal, timeout, {timeout, 3}, {timeout, 7}, {timeout, 7.0}, {timeout, 7, x}, {shutdown, "té"},
        {shutdown, <<"a">>}, {[a, b], []}, {[a], []}, {#{'__struct__' => 'Elixir.KeyError', key => k}, []}, {#{}, []},
        {self(), 1 bsl 70}],
    [begin
        Spec = ets:match_spec_compile([{Head, Guards, [Body]} || {[Head], Guards, _} <- Clauses]),
        Expected = ets:match_spec_run(Reasons, Spec),
        ?assertEqual({Pattern, Count, Expected}, {Pattern, length(Expected), hitting({exit, Pattern}, Reasons)})
    end || Body <- ['$_'], {Pattern, Count} <- [
        {"normal", 1}, {"_", 13}, {<<" {timeout, _}\r\n">>, 3}, {"{timeout, 7}", 1}, {"{timeout, N} when N > 5", 2},
        {"{timeout, N} when N =:= 3; is_integer(N), N >= 7", 2}, {"{shutdown, \"té\"}", 1},
        {"{_, B} when is_binary(B)", 1},
        {"{[_, b | _], _}", 1}, {"{#{}, _}", 2}, {"{P, N} when is_pid(P) andalso not is_atom(N)", 1},
        {"{%KeyError{key: :k}, _}", 1}, {"{:timeout, n} when n != 3", 2}
    ], Clauses <- [ferrotrace_spec_text:parse_pattern(Pattern, erlang)]].

t_conditions_are_checked(_) ->
    Refusal = fun(On) -> element(2, {error, _} = ferrotrace:start([], #{triggers => [#{on => On, do => stop}]})) end,
    [?assertMatch({bad_trigger, _, _}, Refusal(On)) || On <- [{mailbox, 0}, {memory, big}, {log, loud}, {exit, boom}]],
    [?assertMatch({bad_spec, _, _}, Refusal({exit, Pattern}))
        || Pattern <- ["", "{a", "a, b", "{X, X}", "X when length(X) > 1", "{X, Y} when X > Y",
            "X when " ++ lists:append(lists:duplicate(500, "not(")) ++ "X > 1" ++ lists:duplicate(500, $)),
            lists:duplicate(500, ${) ++ lists:duplicate(500, $})]].

t_routine_exits_are_not_abnormal(_) ->
    Ref = make_ref(),
    Abnormal = [boom, killed, {Ref, error, badarg, []}, {Ref, exit, boom}, {not_a_ref, return, 1}],
    Routine = [normal, shutdown, {shutdown, 1}, ok, {ok, 1}, {Ref, return, 1}, {Ref, throw, 1}],
    ?assertEqual(Abnormal, hitting(abnormal_exit, Routine ++ Abnormal)),
    Trace = start(#{triggers => [#{on => abnormal_exit, do => resume}], procs => [self()], children => true}),
    ?assertEqual([1], erpc:call(node(), lists, seq, [1, 1], 10000)),
    ft:delivered(),
    {ok, _} = ferrotrace:stop(Trace),
    ?assertEqual([], hits(Trace)).

t_on_another_platform_cpu_time_is_by_process(_) ->
    ft_peer:run(["-kernel", "logger_level", "error"], fun() ->
        {ok, Trace} = ferrotrace:start([], #{sample_cpu => true}),
        Busy = spawn(fun Loop() -> lists:seq(1, 1000), Loop() end),
        register(busy_one, Busy),
        Samples = ft:until(fun() ->
            timer:sleep(100),
            Own = [Sample || #{pid := Pid} = Sample <- ft_record:records(cpu, Trace), Pid =:= Busy],
            Own =/= [] andalso Own
        end),
        ?assertMatch([#{stack := [], estimate := platform} | _], Samples),
        {ok, _} = ferrotrace:stop(Trace),
        Lines = ft_record:output(fun(To) -> ok = ferrotrace:top(Trace, #{by => process, print => To}) end),
        ?assertEqual("note: CPU time is by process only, and estimated from reductions, because stacks can be "
            "sampled only on Linux, on x86-64 and aarch64", lists:last(Lines))
    end).
