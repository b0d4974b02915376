%% `sample_cpu`: the stacks, their states, and what happens where there can be none.
%% How near the shares come to the truth is a matter of timing, which bench_sample measures.
-module(cpu_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({stacks, all}).
-needs({stepping, [t_the_callers_are_true_at_every_instruction]}).

all() -> ft:cases(?MODULE).

%% On a slow machine, `start` returns before the sampler is ready.
sampling(Options) ->
    {ok, Trace} = ferrotrace:start([], maps:merge(#{sample_cpu => 1000}, Options)),
    ft:until(fun() -> ft_record:records(cpu, Trace) =/= [] end),
    Trace.

%% Waits until the ring has a sample that passes the test, and gives it.
await(Trace, Test) ->
    ft:until(fun() ->
        timer:sleep(20),
        case lists:search(Test, ft_record:records(cpu, Trace)) of {value, Sample} -> Sample; false -> false end
    end).

await_stack(Trace, Pid, State, Innermost) ->
    await(Trace, fun
        (#{pid := Found, state := Was, stack := Stack}) ->
            {Found, Was} =:= {Pid, State} andalso lists:prefix(Innermost, Stack)
    end).

looping(Fun) ->
    spawn(ft_work, loop, [Fun]).

t_each_kind_of_work_has_its_stack(_) ->
    ft_peer:run(fun each_kind/0),
    %% OTP 25 has frame pointers only together with files for perf.
    [ft_peer:run(["+JPperf", "fp"], fun each_kind/0) || ft:otp() >= 26].

each_kind() ->
    Server = ft_work:start(),
    Trace = sampling(#{}),
    looping(fun() -> ft_work:request(Server, ft_work:kinds()) end),
    [begin
        #{stack := Stack} = Sample = await_stack(Trace, Server, State, Innermost),
        ?assertEqual({{proc_lib, init_p_do_apply, 3}, false}, {lists:last(Stack), is_map_key(cut_at, Sample)})
    end || {State, Innermost} <- ft_work:stacks()],
    await(Trace, fun(Sample) -> maps:get(native, Sample, none) =:= <<"ft_churn">> end),
    ?assertEqual([], ft_work:false_stacks(stacks(Trace, Server, 200))).

t_busy_waiting_is_no_process_and_our_own_work_is_left_out(_) ->
    ft_peer:run(["+sbwt", "very_long"], fun() ->
        Trace = sampling(#{}),
        looping(fun() -> timer:sleep(1) end),
        Waiting = await(Trace, fun(Sample) -> maps:get(native, Sample, none) =:= <<"waiting for work">> end),
        ?assertMatch(#{pid := undefined, state := scheduler, stack := []}, Waiting),
        %% Its own threads and processes are not the node's work.
        ?assertEqual([], [Sample || #{pid := Pid} = Sample <- ft_record:records(cpu, Trace),
            maps:get(thread, Sample, none) =:= <<"ferrotrace">> orelse
                is_pid(Pid) andalso ferrotrace_tracer:is_hidden(Pid)])
    end).

%% Both sides are CPU time, so a busy machine does not part them. A second scheduler would only be woken for its
%% samples, and an emulator makes that cost as much as real work.
t_the_samples_add_up_to_the_cpu_time(_) ->
    ft_peer:run(["+S1"], fun() ->
        Before = ferrotrace_tracer:os_cpu_time(),
        [Slow, Fast] = [sampling(#{sample_cpu => Rate}) || Rate <- [20, 1000]],
        Started = program_time(),
        Worker = looping(fun() -> ft_sick:hot(1000) end),
        ft:until(fun() -> timer:sleep(250), program_time() - Started > 2000000000 end),
        exit(Worker, kill),
        Used = program_time() - Started,
        [begin
            {ok, _} = ferrotrace:stop(Trace),
            Times = [Ns || #{ns := Ns} <- ft_record:records(cpu, Trace)],
            Most = ferrotrace_tracer:os_cpu_time() - Before,
            ?assertMatch(Sum when Sum > 0.9 * Used andalso Sum < 1.1 * Most, lists:sum(Times), {Used, Most}),
            ?assertEqual(Period, lists:foldl(fun gcd/2, 0, Times))
        end || {Trace, Period} <- [{Slow, 50000000}, {Fast, 1000000}]]
    end).

%% The sampler's own time is in no sample. In an emulator it is a large part of the VM's.
program_time() ->
    ferrotrace_tracer:os_cpu_time() - ferrotrace_tracer:cpu_handler_time() - ft_record:drain_time().

gcd(A, 0) -> A;
gcd(A, B) -> gcd(B, A rem B).

t_a_deep_stack_keeps_both_ends(_) ->
    ft_peer:run(fun() ->
        Trace = sampling(#{}),
        Pid = proc_lib:spawn(ft_work, deep, [100000, fun() -> ft_work:loop(fun() -> ft_sick:worker() end) end]),
        #{stack := Stack, cut_at := Inner} = await_stack(Trace, Pid, erlang, [{ft_sick, hot, 1}, {ft_sick, worker, 0}]),
        ?assertMatch({{proc_lib, init_p_do_apply, 3}, true}, {lists:last(Stack), Inner > 50}),
        ?assert(length(Stack) - Inner > 20 andalso length(Stack) < 135)
    end).

%% Return frames hold pointers into the code that are no return addresses.
t_stacks_are_true_beside_a_spec(_) ->
    ft_peer:run(fun() ->
        {ok, Trace} = ferrotrace:start("ft_sick:worker -> return", #{sample_cpu => 1000, budget => infinity}),
        Pid = looping(fun ft_sick:worker/0),
        ?assertMatch(#{stack := [{ft_sick, hot, 1}, {ft_sick, worker, 0}, {ft_work, loop, 1}]},
            await_stack(Trace, Pid, erlang, [{ft_sick, hot, 1}])),
        ?assertMatch({ok, [#{mfa := {ft_sick, worker, 0}, calls := _}], _}, ferrotrace:analyze(Trace)),
        %% Among the first few samples, the node's own start can outweigh the worker.
        Top = fun(To) -> ok = ferrotrace:top(Trace, #{samples => true, print => To}) end,
        ft:until(fun() -> lists:suffix("ft_sick:hot/1", lists:nth(2, ft_record:output(Top))) end),
        Times = [element(tuple_size(Event), Event) || Event <- element(2, ferrotrace:fold(fun cons/2, [], Trace))],
        ?assertEqual(lists:reverse(lists:sort(Times)), Times)
    end).

cons(Head, Tail) -> [Head | Tail].

%% Waits until the process has so many samples with a stack, and gives those.
stacks(Trace, Pid, Count) ->
    ft:until(fun() ->
        timer:sleep(20),
        Stacks = [Stack || #{pid := Found, stack := [_ | _] = Stack} <- ft_record:records(cpu, Trace), Found =:= Pid],
        length(Stacks) >= Count andalso Stacks
    end).

t_a_match_spec_counts_for_its_caller(_) ->
    ft_peer:run(fun() ->
        Table = ets:new(rows, [public]),
        ets:insert(Table, [{Key, Key} || Key <- lists:seq(1, 500)]),
        Trace = sampling(#{}),
        Pid = looping(fun() -> ft_work:selects(Table) end),
        stacks(Trace, Pid, 100),
        Selecting = await_stack(Trace, Pid, native, [{ets, select_count, 2}, {ft_work, selects, 1}]),
        ?assertNot(is_map_key(cut_at, Selecting)),
        Named = lists:usort([Found || #{pid := Found} <- ft_record:records(cpu, Trace), is_pid(Found)]),
        ?assertEqual([], [Found || Found <- Named, length(pid_to_list(Found)) > length("<0.10000.0>")])
    end).

t_the_callers_are_true_at_every_instruction(_) ->
    ft_peer:run(["+S1"], fun every_instruction/0),
    [ft_peer:run(["+S1", "+JPperf", "fp"], fun every_instruction/0) || ft:otp() >= 26].

every_instruction() ->
    Table = ets:new(rows, [public]),
    ft_frames:all(Table),
    %% Loading a library passes for a purge, beside which new code gets no stacks.
    {module, _} = code:ensure_loaded(ft_step),
    Trace = sampling(#{budget => infinity}),
    Pid = spawn(ft_step, through, [fun() -> ft_frames:all(Table) end]),
    ft:await(Pid),
    {ok, _} = ferrotrace:stop(Trace),
    Stacks = [Stack || #{pid := Found, stack := Stack} <- ft_record:records(cpu, Trace), Found =:= Pid],
    ?assertEqual(#{wrong => [], unseen => []}, ft_frames:judge(Stacks)).

%% Where a thread cannot step through its own instructions, chance has to find them.
t_the_callers_are_true_wherever_chance_samples(_) ->
    ft_peer:run(fun() ->
        Pid = ft_frames:start(),
        ?assertMatch(#{wrong := []}, ft_frames:judge(stacks(sampling(#{budget => infinity}), Pid, 2000)))
    end).

t_the_one_hot_line_of_twenty_is_first(Config) ->
    Path = ft:path("lines.ftr", Config),
    ft_peer:run(fun() ->
        Pid = ft_lines:start(),
        Trace = sampling(#{ring => 1 bsl 22}),
        stacks(Trace, Pid, 600),
        {ok, _} = ferrotrace:snapshot(Trace, Path)
    end),
    has_the_hot_line(Path).

has_the_hot_line(Path) ->
    Line = "ft_lines.erl:" ++ integer_to_list(ft_lines:hot_line()),
    [_, InShell | _] = ft_record:output(fun(To) -> ok = ferrotrace:top(Path, #{by => line, print => To}) end),
    ?assert(lists:suffix(Line ++ " ft_lines:work/1", InShell), InShell),
    {0, Json} = ft_record:cli(["top", "--by", "line", "--json", Path]),
    [First | _] = map_get(rows, hd(ft_json:decode(Json))),
    ?assertEqual([list_to_binary(Line), <<"work">>, <<"ft_lines.erl">>, ft_lines:hot_line()],
        [map_get(Key, First) || Key <- [name, function, file, line]]),
    leaks_SUITE:assert_has(["is under ft_lines:work/1 (" ++ Line ++ ")"], ft_record:text(["report", Path])).

t_code_that_replaces_purged_code_has_its_own_name(_) ->
    ft_peer:run(fun() ->
        Trace = sampling(#{}),
        Expected = [begin
            Name = list_to_atom("spin_" ++ integer_to_list(Version)),
            Source = lists:flatten(io_lib:format("~s(N) -> ~s((N * 7) rem 1001).", [Name, Name])),
            {ok, Form} = erl_parse:parse_form(element(2, erl_scan:string(Source))),
            Head = [{attribute, 1, module, passing}, {attribute, 1, export, [{Name, 1}]}],
            {ok, passing, Code} = compile:forms(Head ++ [Form]),
            {module, _} = code:load_binary(passing, "", Code),
            Pid = spawn(passing, Name, [1]),
            await_stack(Trace, Pid, erlang, [{passing, Name, 1}]),
            %% Some samples are not named yet when the next code takes this one's place.
            timer:sleep(30),
            code:delete(passing),
            true = code:purge(passing),
            {Pid, Name}
        end || Version <- lists:seq(1, 5)],
        ?assertEqual(Expected, lists:usort([{Pid, Name}
            || #{pid := Pid, stack := [{passing, Name, 1}]} <- ft_record:records(cpu, Trace)]))
    end).

timers() ->
    {ok, Text} = file:read_file("/proc/self/timers"),
    length(binary:matches(Text, <<"ID:">>)).

t_nothing_is_set_and_nothing_is_left(_) ->
    ft_peer:run(fun() ->
        Trace = sampling(#{sample_processes => 50}),
        ft_record:assert_clean(),
        %% OTP 25 and 26 have room for one trace that sets anything.
        {ok, Other} = ferrotrace:start("ft_subject:id"),
        await(Trace, fun(_) -> true end),
        ?assert(timers() > 0),
        Expected = case ft:otp() >= 27 of true -> ok; false -> {error, {busy, Other}} end,
        ?assertEqual(Expected, ferrotrace:update(Trace, #{spec => "ft_subject:pair"})),
        {ok, _} = ferrotrace:stop(Other),
        ok = ferrotrace:update(Trace, #{spec => "ft_subject:id"}),
        ft_subject:id(1),
        {ok, _} = ferrotrace:stop(Trace),
        ?assertEqual({[1], 0}, {ft_record:arguments(Trace), timers()}),
        ft:until(fun() -> erlang:statistics(scheduler_wall_time) =:= undefined end),
        ft_record:assert_clean()
    end).

t_with_the_signal_taken_time_is_by_process(_) ->
    [ft_peer:run(["-kernel", "logger_level", "error"], fun() ->
        IsEarly andalso ft_work:take_signal(),
        Trace = sampling(#{}),
        ok = ft_work:take_signal(),
        Pid = looping(fun ft_sick:worker/0),
        register(busy_one, Pid),
        ?assertMatch(#{stack := [], estimate := signal_taken},
            await(Trace, fun(Sample) -> map_get(pid, Sample) =:= Pid andalso is_map_key(estimate, Sample) end)),
        {ok, _} = ferrotrace:stop(Trace),
        Lines = ft_record:output(fun(To) -> ok = ferrotrace:top(Trace, #{by => process, print => To}) end),
        ?assertMatch([_], [Line || Line <- Lines, string:find(Line, "busy_one") =/= nomatch]),
        ?assertEqual("note: CPU time is by process only, and estimated from reductions, because another library "
            "in the VM has the signal SIGURG", lists:last(Lines)),
        ?assertEqual({true, 0}, {ft_work:has_signal(), timers()})
    end) || IsEarly <- [true, false]].

t_a_handler_that_has_lost_its_flags_counts_as_taken(_) ->
    ft_peer:run(["-kernel", "logger_level", "error"], fun() ->
        Trace = sampling(#{}),
        ok = ft_work:drop_signal_flag(),
        looping(fun ft_sick:worker/0),
        ?assertMatch(#{estimate := signal_taken}, await(Trace, fun(Sample) -> is_map_key(estimate, Sample) end)),
        {ok, _} = ferrotrace:stop(Trace),
        ?assertEqual(0, timers())
    end).

t_a_library_that_resets_the_signals_does_not_kill_the_vm(_) ->
    ft_peer:run(["-kernel", "logger_level", "error"], fun() ->
        Trace = sampling(#{}),
        await_stack(Trace, looping(fun ft_sick:worker/0), erlang, [{ft_sick, hot, 1}]),
        ok = ft_work:reset_signals(),
        ?assertMatch(#{estimate := signal_taken}, await(Trace, fun(Sample) -> is_map_key(estimate, Sample) end))
    end).

t_a_seccomp_filter_does_not_kill_the_vm(_) ->
    [ft_peer:run(["-kernel", "logger_level", "error"], fun() ->
        "" = os:cmd("prlimit --core=" ++ Core ++ " --pid " ++ os:getpid()),
        ok = ft_work:forbid(Call),
        Pid = looping(fun ft_sick:worker/0),
        ?assertMatch(#{estimate := Why}, await(sampling(#{}), fun(Sample) -> map_get(pid, Sample) =:= Pid end))
    end) || {Call, Why} <- [{process_vm_readv, memory_unreadable}, {timer_create, no_timers}],
        Core <- ["0:", "0:0"]].

t_the_estimate_leaves_the_figure_of_metrics_reporters_alone(_) ->
    ft_peer:run(["-kernel", "logger_level", "error"], fun() ->
        ok = ft_work:take_signal(),
        Pid = looping(fun ft_sick:worker/0),
        {Before, _} = erlang:statistics(reductions),
        await(sampling(#{}), fun(Sample) -> map_get(pid, Sample) =:= Pid end),
        {After, SinceLastCall} = erlang:statistics(reductions),
        ?assertEqual(After - Before, SinceLastCall)
    end).

%% Each does the same work, so neither has under a third of 300 samples but once in ten million runs.
t_equal_work_on_a_timer_gets_equal_samples(_) ->
    ft_peer:run(fun() ->
        Trace = sampling(#{sample_cpu => 250}),
        Ticked = fun() -> receive tick -> ft_work:first_half(250000), ft_work:second_half(250000), ok end end,
        timer:send_interval(20, looping(Ticked), tick),
        Counts = fun() ->
            Stacks = [Stack || #{stack := Stack} <- ft_record:records(cpu, Trace)],
            [length([1 || Stack <- Stacks, lists:keymember(Half, 2, Stack)]) || Half <- [first_half, second_half]]
        end,
        ft:until(fun() -> timer:sleep(500), lists:sum(Counts()) >= 300 end),
        ?assertMatch([First, Second] when First < 2 * Second andalso Second < 2 * First, Counts())
    end).

t_a_process_gets_no_cpu_time_for_being_measured(_) ->
    ft_peer:run(fun() ->
        Sleeper = processes_SUITE:stuffed(2000000),
        Trace = sampling(#{sample_processes => 20}),
        ft:until(fun() -> timer:sleep(100), length(ft_record:records(processes, Trace)) >= 30 end),
        {ok, _} = ferrotrace:stop(Trace),
        %% It does wake for some questions. Adding up its messages would take ten times this for each sample.
        Used = lists:sum([Ns || #{pid := Pid, ns := Ns} <- ft_record:records(cpu, Trace), Pid =:= Sleeper]),
        ?assert(Used < 5000000 * ft:slowness(), Used)
    end).

t_the_check_refuses_a_stack_that_is_not_as_expected(_) ->
    {ok, Trace} = ferrotrace:open(#{}),
    {ok, Recorder} = ferrotrace_registry:recorder(Trace),
    {ok, Prepared} = ferrotrace_tracer:cpu_prepare(),
    {initial_call, Initial} = process_info(self(), initial_call),
    ?assertNot(ferrotrace_tracer:cpu_check(Prepared, [{ferrotrace_tracer, cpu_check, 3}, {lists, seq, 2}], Initial)),
    ?assertEqual({error, unknown_vm}, ferrotrace_tracer:cpu_start(ferrotrace_recorder:handle(Recorder), Prepared, 99)),
    {ok, _} = ferrotrace:stop(Trace).

t_a_snapshot_and_a_subscriber_have_samples(Config) ->
    Path = ft:path("shot.ftr", Config),
    ft_peer:run(fun() ->
        Trace = sampling(#{subscriber => self(), ring => 1 bsl 20}),
        Pid = looping(fun ft_sick:worker/0),
        ft:until(fun() ->
            receive {ferrotrace, Trace, {events, Events}} ->
                lists:any(fun({ferrotrace, cpu, #{pid := Found}, _}) -> Found =:= Pid end, Events)
            end
        end),
        {ok, _} = ferrotrace:snapshot(Trace, Path),
        ?assertMatch([_ | _], [Sample || #{pid := Found} = Sample <- ft_record:records(cpu, Path), Found =:= Pid])
    end).

t_options_are_checked(_) ->
    [?assertEqual({error, {bad_option, Key, Value}}, ferrotrace:start([], #{Key => Value}))
        || {Key, Value} <- [{sample_cpu, 0}, {sample_cpu, 1001}, {sample_cpu, yes}, {sample_processes, 1}]],
    ?assertEqual({error, {keeps_nothing, sample_cpu}}, ferrotrace:start([], #{sample_cpu => true, detail => count})),
    ?assertEqual({error, {bad_option, max_time, 0}}, ferrotrace:profile(0)).

names_the_faults(Lines) ->
    ?assert(length(Lines) =< 30, Lines),
    [?assertMatch([_ | _], [Line || Line <- Lines, re:run(Line, Pattern, [unicode]) =/= nomatch], {Pattern, Lines})
        || Pattern <- [
            "schedulers \\d+% busy, run queue up to \\d+",
            "\\d+ \x{d7} ft_sick:worker/0, \\d+% in ft_sick:hot/1$",
            %% Each message wakes it for a moment.
            "^ *\\d+ +\\+\\d+ .* sick_blocked, (waits|runs) in ft_sick:blocked/0$",
            "\\d\\.\\dMiB +- .* sick_big, waits in ft_sick:big/1$",
            "  ft_sick:hot/1$"
        ]].

t_a_profile_names_the_faults(_) ->
    ft_peer:run(fun() ->
        ft_sick:plant(),
        names_the_faults(ft_record:output(fun(To) ->
            ?assertMatch({ok, #{reason := max_time, files := []}}, ferrotrace:profile(2000, #{print => To}))
        end))
    end).

t_the_views_of_a_file_agree(Config) ->
    Path = ft:path("sick.ftr", Config),
    ft_peer:run(fun() ->
        ft_sick:plant(),
        {ok, #{files := [Path]}} = ferrotrace:profile(1500, #{file => Path, print => false})
    end),
    Samples = ft_record:records(cpu, Path),
    Sum = lists:sum([Ns || #{ns := Ns} <- Samples]),
    {ok, Rows, _} = ferrotrace:analyze(Path),
    ?assertEqual({length(Samples), Sum},
        {lists:sum([N || #{samples := N} <- Rows]), lists:sum([Ns || #{own_ns := Ns} <- Rows])}),
    ?assertEqual([lists:sum([Ns || #{ns := Ns, stack := Stack} <- Samples, lists:member({ft_sick, worker, 0}, Stack)])],
        [Ns || #{mfa := {ft_sick, worker, 0}, total_ns := Ns} <- Rows]),
    Folded = fun(Flags) ->
        [string:split(Line, " ", trailing)
            || Line <- ft_record:text(["export", "--to", "folded", "-o", "-", Path | Flags])]
    end,
    ?assertEqual(Sum, lists:sum([list_to_integer(Ns) || [_, Ns] <- Folded([])])),
    ?assertMatch([_], [Stack || ["(ft_sick:worker/0);ft_sick:worker/0;ft_sick:hot/1" = Stack, _]
        <- Folded(["--by-process"])]),
    Has = fun(Arguments, Pattern) ->
        Lines = ft_record:text(Arguments ++ [Path]),
        ?assertMatch({match, _}, re:run(lists:join("\n", Lines), Pattern, [unicode, multiline]), Lines)
    end,
    Has(["top", "--by", "process"], "\\d+ \x{d7} ft_sick:worker/0"),
    Has(["top", "--by", "module"], " ft_sick$"),
    Has(["top", "--callers", "ft_sick:hot"], " ft_sick:worker/0 -> ft_sick:hot/1$"),
    Has(["print"], "ferrotrace: cpu [\\d.]+ms <[\\d.]+> ft_sick:hot/1 < ft_sick:worker/0$"),
    Has(["processes", "--sort", "mailbox"], " process\n.* sick_blocked,"),
    Has(["processes", "--pid", "sick_big"], " process\n.* sick_big,[^\n]*\\z"),
    Has(["memory"], "process <[\\d.]+> sick_blocked: \\+"),
    {1, Refusal} = ft_record:cli(["top", "--samples", "--pid", "nobody", Path]),
    ?assertMatch(<<"ferrotrace: the trace has no CPU samples here", _/binary>>, Refusal).
