%% The flight recorder: the ring, its file, triggers and `within`.
-module(flight_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({linux, [t_no_space_for_the_ring_file_is_an_error_at_the_start]}).

all() -> ft:cases(?MODULE).

%% Each process's calls have to count up with no hole. Gives each one's last.
unbroken(Source) ->
    Check = fun
        ({trace_ts, Pid, call, {_, id, [N]}, _}, Last) -> ?assertEqual(maps:get(Pid, Last, N - 1) + 1, N),
        Last#{Pid => N};
        (_, Last) -> Last
    end,
    {ok, Last, Info} = ferrotrace:fold(Check, #{}, Source),
    {Last, Info}.

%% Each counts up for ever, and says in a counter how far it is.
counting(Count) ->
    Progress = atomics:new(Count, []),
    Loop = fun Loop(Index, N) ->
        ft_subject:count(N, N + 99),
        atomics:put(Progress, Index, N + 99),
        Loop(Index, N + 100)
    end,
    Pids = [spawn_link(fun() -> Loop(Index, 1) end) || Index <- lists:seq(1, Count)],
    fun() -> maps:from_list([{Pid, atomics:get(Progress, Index)} || {Index, Pid} <- lists:enumerate(Pids)]) end.

t_snapshots_under_full_load(Config) ->
    Paths = [ft:path(Name, Config) || Name <- ["a.ftr", "b.ftr"]],
    ft_peer:run(["+S", "4:4"], fun() ->
        %% The buffer holds all that comes while the OS keeps the drain waiting.
        {ok, Trace} = ferrotrace:start("ft_subject:id", #{ring => 4 bsl 20, buffer => 1 bsl 30, budget => infinity}),
        Progress = counting(20),
        ft:until(fun() -> map_get(overwritten, ferrotrace:info(Trace)) > 0 end),
        Before = Progress(),
        Takers = [spawn_monitor(fun() -> exit(ferrotrace:snapshot(Trace, Path)) end) || Path <- Paths],
        Summaries = [receive {'DOWN', Monitor, _, _, Result} -> {ok, Summary} = Result, Summary end
            || {_, Monitor} <- Takers],
        ?assertMatch({ok, #{dropped := 0, ring_seconds := Seconds}} when Seconds > 0, ferrotrace:stop(Trace)),
        [begin
            {Last, #{complete := true, dropped := 0, events := Events}} = unbroken(Path),
            ?assertEqual({Bytes, true}, {filelib:file_size(Path), Bytes =< 4 bsl 20 andalso Events > 100000}),
            [?assert(N >= map_get(Pid, Before)) || {Pid, N} <- maps:to_list(Last)]
        end || {Path, #{events := Events, bytes := Bytes}} <- lists:zip(Paths, Summaries)]
    end).

t_rare_events_and_names_outlast_busy_ones(Config) ->
    [Path, Mirror] = [ft:path(Name, Config) || Name <- ["snapshot.ftr", "ring.ftr"]],
    register(ft_named, self()),
    Options = #{ring => 65536, ring_file => Mirror, events => [procs], procs => [self()], children => true,
        budget => infinity},
    {ok, Trace} = ferrotrace:start("ft_subject:id", Options),
    ferrotrace:mark(early),
    [ft:await(spawn(erlang, exit, [Reason])) || Reason <- [normal, {shutdown, x}, broken]],
    {ok, Server} = gen_event:start(),
    gen_event:add_handler(Server, ?MODULE, []),
    ft_subject:count(1, 100000),
    gen_event:sync_notify(Server, last),
    {ok, #{overwritten := Overwritten}} = ferrotrace:snapshot(Trace, Path),
    ferrotrace:stop(Trace),
    gen_event:stop(Server),
    ?assert(Overwritten > 50000),
    [?assertMatch({[early], [broken]},
        {ft_record:records(mark, Source), [Why || {trace_ts, _, exit, Why, _} <- ft_record:events(Source)]})
        || Source <- [Path, Mirror]],
    {0, Json} = ft_record:cli(["print", "--json", "--event", "call", "--last", "2", Path]),
    ?assertMatch({match, _}, re:run(Json, "\"name\":\"ft_named\".*\\n.*\"initial_call\":\"gen_event:init_it/6\""),
        Json).

t_a_name_outlasts_a_stream_of_short_lived_processes(Config) ->
    Path = ft:path("snapshot.ftr", Config),
    Early = ft:idle(fun() -> ft_subject:id(early) end),
    register(ft_early, Early),
    {ok, Trace} = ferrotrace:start("ft_subject:id", #{budget => infinity}),
    ft:go(Early),
    [ft:await(spawn(ft_subject, id, [N])) || N <- lists:seq(1, 15000)],
    {ok, #{overwritten := 0}} = ferrotrace:snapshot(Trace, Path),
    ferrotrace:stop(Trace),
    ?assertMatch(["ft_early  ft_subject:id(early)"],
        ft_record:lines(element(2, ft_record:cli(["print", "--match", "early", Path])))).

init([]) -> {ok, []}.
handle_event(_, []) -> ft_subject:id(1), {ok, []}.

t_the_ring_file_outlives_the_vm(Config) ->
    Path = ft:path("ring.ftr", Config),
    [begin
        Peer = ft_peer:start([]),
        {OsPid, Before} = ft_peer:call(Peer, fun() ->
            {ok, Trace} = ferrotrace:start("ft_subject:id",
                #{ring => 1 bsl 20, ring_file => Path, budget => infinity, owner => none}),
            Progress = counting(1),
            ft:until(fun() -> map_get(overwritten, ferrotrace:info(Trace)) > 0 end),
            Reached = Progress(),
            receive after 250 -> {os:getpid(), hd(maps:values(Reached))} end
        end),
        Monitor = monitor(process, Peer),
        End(Peer, OsPid),
        receive {'DOWN', Monitor, _, _, _} -> ok end,
        {Last, #{complete := false, events := Events, problems := [_]}} = unbroken(Path),
        ?assert(hd(maps:values(Last)) >= Before andalso Events > 10000),
        ?assertMatch({0, _}, ft_record:cli(["info", Path])),
        {_, _} = ft_record:calls(#{ring_file => Path, ring => 65536}, []),
        ?assertMatch({Last, #{events := Events}}, unbroken(Path ++ ".prev"))
    end || End <- [fun(_, OsPid) -> os:cmd("kill -9 " ++ OsPid) end,
        fun(Peer, _) -> peer:cast(Peer, erlang, halt, [0, [{flush, false}]]) end]].

t_no_space_for_the_ring_file_is_an_error_at_the_start(Config) ->
    Path = ft:path("ring.ftr", Config),
    ok = file:write_file(Path, "earlier"),
    ft_peer:run(#{exec => {"/bin/sh", ["-c", "trap '' XFSZ; exec \"$0\" \"$@\"", os:find_executable("erl")]}}, fun() ->
        "" = os:cmd("prlimit --fsize=200000 --pid " ++ os:getpid()),
        ?assertEqual({error, {file, Path, efbig}}, ferrotrace:start("ft_subject", #{ring_file => Path})),
        ft_record:assert_clean()
    end),
    ?assertEqual({{ok, <<"earlier">>}, [Path]}, {file:read_file(Path), filelib:wildcard(Path ++ "*")}).

%% The calls to id/1 that are recorded while the funs run, one after another, each in a process.
recorded(Options, Funs) ->
    {ok, Trace} = ferrotrace:start("ft_subject:id", Options#{budget => infinity}),
    [ft:go(ft:idle(Fun)) || Fun <- Funs],
    {ok, #{untracked := 0}} = ferrotrace:stop(Trace),
    ?assertEqual([], [Event
        || Event <- ft_record:events(Trace), element(3, Event) =/= call orelse element(2, element(4, Event)) =/= id]),
    ft_record:arguments(Trace).

on(N, Do) -> #{on => {call, "ft_subject:id(" ++ integer_to_list(N) ++ ")"}, do => Do}.

t_gates_are_exact(_) ->
    Ten = fun() -> ft_subject:count(1, 10) end,
    Any = {call, "ft_subject:id"},
    [?assertEqual(Expected, recorded(#{suspended => Suspended, triggers => Triggers}, [Ten]), Triggers)
        || {Suspended, Triggers, Expected} <- [
        {true, [on(4, resume), on(7, suspend)], [4, 5, 6, 7]},
        {false, [#{on => {call, "ft_subject:id(N) when N rem 3 == 0"}, do => toggle}], [1, 2, 3, 6, 7, 8, 9]},
        {true, [#{on => Any, do => toggle, skip => 2, times => 2}], [3, 4]},
        {true, [#{on => Any, do => toggle, cooldown => 60000}], lists:seq(1, 10)},
        {true, [#{on => {return, "ft_subject:id(8)"}, do => resume}], [9, 10]},
        {false, [on(2, suspend_this), on(3, suspend_this), on(5, resume_this), on(7, resume_this)], [1, 2, 7, 8, 9, 10]}
    ]],
    ?assertEqual([9, 10],
        recorded(#{suspended => true, triggers => [on(9, resume_this)]}, [Ten, fun() -> ft_subject:id(other) end])).

t_several_patterns_on_one_function(_) ->
    Work = fun() ->
        [ft_subject:pair(A, B) || {A, B} <- [{{k, 1}, [2]}, {{k, 3}, [3]}, {#{k => 5}, x}, {{k, 1}, []}]]
    end,
    Triggers = [#{on => {call, Spec}, do => resume} || Spec <- ["ft_subject:pair({k, N}, [N | _])",
        "ft_subject:pair(#{k := N}, _) when N > 4", "ft_subject:pair({_, 1}, _)"]],
    {ok, Trace} = ferrotrace:start("ft_subject:pair(_, [_])", #{triggers => Triggers}),
    Work(),
    ferrotrace:stop(Trace),
    ?assertEqual({2, [3, 1, 2, 3]},
        {length(ft_record:events(Trace)), [N || #{trigger := N} <- ft_record:records(trigger, Trace)]}).

t_within(_) ->
    Id = fun ft_subject:id/1,
    ?assertEqual([1, 2, 3, 4, 5], recorded(#{within => "ft_subject:around"}, [
        fun() ->
            Id(no),
            ft_subject:around(fun() -> Id(1), ft_subject:around(fun() -> Id(2) end), Id(3) end),
            Id(no)
        end,
        fun() -> try ft_subject:around(fun() -> Id(4), throw(out) end) catch out -> Id(no) end end,
        fun() -> ft_subject:around(fun() -> Id(5), ft:await(spawn(ft_subject, id, [no])), exit(self(), kill) end) end,
        fun() -> Id(no) end
    ])).

t_a_million_processes_that_die_inside_leak_nothing(_) ->
    ft_peer:run(fun() ->
        {ok, Trace} = ferrotrace:start("ft_subject:id",
            #{within => "ft_subject:around", detail => count, budget => infinity}),
        Die = fun() -> ft_subject:id(1), exit(self(), kill) end,
        [[receive {'DOWN', Monitor, _, _, _} -> ok end
            || {_, Monitor} <- [spawn_monitor(ft_subject, around, [Die]) || _ <- lists:seq(1, 100)]]
            || _ <- lists:seq(1, 10000)],
        ?assertMatch({ok, #{events := 1000000, untracked := 0}}, ferrotrace:stop(Trace))
    end).

t_each_condition(_) ->
    ft_peer:run(fun() ->
        Self = self(),
        Quiet = fun() ->
            ft_subject:caught(throw),
            ft_subject:sleep(0),
            ferrotrace:mark(other),
            exit({shutdown, fine})
        end,
        [begin
            Trigger = #{on => On, do => fun(Hit) -> Self ! {hit, Hit} end, times => infinity},
            [Calm, Loud] = Procs = [ft:idle(Quiet), ft:idle(Work)],
            {ok, Trace} = ferrotrace:start([], #{triggers => [Trigger], procs => Procs, suspended => true}),
            ft:go(Calm),
            Loud ! go,
            ?assertMatch(#{trace := Trace, trigger := 1, on := On, pid := Pid} when Pid =:= Loud; On =:= sigusr2,
                receive {hit, Hit} -> Hit after 10000 -> error({never_fired, On}) end),
            ferrotrace:stop(Trace),
            ?assertMatch([_], ft_record:records(trigger, Trace), On),
            exit(Loud, kill)
        end || {On, Work} <- [
            {{call, "ft_subject:id"}, fun() -> ft_subject:id(1) end},
            {{return, "ft_subject:id, ft_subject:fail"}, fun() -> ft_subject:id(1) end},
            {{exception, "ft_subject:fail(exit), ft_subject:sleep"}, fun() -> ft_subject:caught(exit) end},
            {{exception, "ft_subject:fail", error}, fun() -> ft_subject:caught(error) end},
            {{slow, "ft_subject:sleep", 100}, fun() -> ft_subject:sleep(101) end},
            {{slow, "ft_subject:sleep", 100}, fun() -> ft_subject:sleep(infinity) end},
            {abnormal_exit, fun() -> exit(broken) end},
            {{long_gc, 5}, fun() ->
                process_flag(min_heap_size, 9000000),
                garbage_collect(),
                put(big, lists:seq(1, 4000000)),
                garbage_collect()
            end},
            {{event, register}, fun() -> register(ft_named, self()) end},
            {{mark, {wanted, 1}}, fun() -> ferrotrace:mark({wanted, 1}) end},
            {sigusr2, fun() -> os:cmd("kill -USR2 " ++ os:getpid()) end}
        ]],
        ?assertNot(lists:member(ferrotrace_signal, gen_event:which_handlers(erl_signal_server))),
        ft_record:assert_clean()
    end).

log(#{meta := Meta}, #{config := Pid}) -> Pid ! {logged, maps:get(application, Meta, none)}.

t_actions(Config) ->
    Path = ft:path("snapshot.ftr", Config),
    ft_peer:run(fun() ->
        Self = self(),
        %% With the default handler's filters, so that this is what a plain node would show.
        {ok, Default} = logger:get_handler_config(default),
        logger:remove_handler(default),
        ok = logger:add_handler(seen, ?MODULE, (maps:with([filters, filter_default], Default))#{config => Self}),
        Do = [stack, fun(_) -> error(broken) end, {snapshot, Path}, fun(#{file := File}) -> Self ! {saved, File} end,
            stop],
        Triggers = [(on(2, Do))#{delay => 1000}, #{on => {slow, "ft_subject:sleep", 10}, do => stack}],
        {ok, Trace} = ferrotrace:start("ft_subject:id", #{triggers => Triggers}),
        ft_subject:count(1, 4),
        spawn(ft_subject, sleep, [infinity]),
        ?assertMatch(#{reason := stopped}, ft_record:ended(Trace)),
        ?assertEqual([{logged, ferrotrace}, {saved, Path}], ft:flush()),
        ?assertEqual([1, 2, 3, 4], ft_record:arguments(Path)),
        ?assertMatch([#{pid := Self}, #{stack := [{ft_subject, sleep, 1, _} | _]}], ft_record:records(stack, Path)),
        {0, Text} = ft_record:cli(["print", "--event", "call,trigger", "--around-trigger=1", Path]),
        ?assertMatch(["ft_subject:id(2)", "ferrotrace: trigger 1 fired on call in <" ++ _, "ft_subject:id(3)",
            "ft_subject:id(4)", _], ft_record:lines(Text))
    end).

t_a_storm_of_crashes_writes_just_so_many_snapshots(Config) ->
    Pattern = ft:path("crash-%i.ftr", Config),
    ft_peer:run(fun() ->
        Trigger = #{on => abnormal_exit, do => {snapshot, Pattern}, times => 3},
        {ok, Trace} = ferrotrace:start([], #{triggers => [Trigger], budget => infinity}),
        lists:foreach(fun ft:await/1, [spawn(erlang, exit, [broken]) || _ <- lists:seq(1, 10000)]),
        ?assertMatch({ok, #{events := 10000}}, ferrotrace:stop(Trace)),
        ?assertEqual(["crash-0.ftr", "crash-1.ftr", "crash-2.ftr"], filelib:wildcard("*", filename:dirname(Pattern))),
        {ok, Next} = ferrotrace:open(#{}),
        {ok, _} = ferrotrace:snapshot(Next, ft:path("plain.ftr", Config)),
        {ok, #{files := [First]}} = ferrotrace:snapshot(Next, ft:path("%i.ftr", Config)),
        ?assertEqual("0.ftr", filename:basename(First)),
        {ok, #{files := [Free]}} = ferrotrace:snapshot(Next, Pattern),
        ?assertEqual("crash-3.ftr", filename:basename(Free)),
        %% Snapshots of one trace overlap, and read as one.
        Crashes = [Pid || {trace_ts, Pid, exit, _,
            _} <- ft_record:events(filelib:wildcard(filename:dirname(Pattern) ++ "/*"))],
        ?assertEqual(lists:usort(Crashes), lists:sort(Crashes))
    end).

t_bad_triggers(_) ->
    [?assertMatch({error, Reason} when element(1, Reason) =:= Tag, ferrotrace:start([], #{triggers => [Trigger]}),
        Trigger) || {Trigger, Tag} <- [
        {#{on => abnormal_exit}, bad_trigger},
        {#{on => crash, do => stop}, bad_trigger},
        {#{on => {event, gap}, do => stop}, bad_trigger},
        {#{on => abnormal_exit, do => halt}, bad_trigger},
        {#{on => abnormal_exit, do => stop, times => 0}, bad_trigger},
        {#{on => abnormal_exit, do => stop, delay => 1 bsl 33}, bad_trigger},
        {#{on => abnormal_exit, do => stop, tiems => 1}, bad_trigger},
        {#{on => abnormal_exit, do => {snapshot, "same.ftr"}, times => 2}, needs_sequence},
        {#{on => abnormal_exit, do => {snapshot, "no/such/folder.ftr"}}, file},
        {#{on => {call, "send"}, do => stop}, bad_spec},
        {#{on => {call, "nowhere"}, do => stop}, no_match}
    ]].
