%% ferrotrace_tracer with a pid or port, against erl_tracer.
-module(forward_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

all() ->
    [same_to_a_process, same_to_a_port, same_answers, dead_receiver, receiver_is_the_tracee,
        under_dbg, in_a_session, dirty_work_while_toggled].

same_to_a_process(_) -> compare(process).

same_to_a_port(Config) -> compare({port, ft:path("events", Config)}).

%% One scheduler, so that scheduler ids repeat between runs.
compare(Receiver) ->
    Stamps = [[], [timestamp], [monotonic_timestamp], [strict_monotonic_timestamp],
        [timestamp, strict_monotonic_timestamp, monotonic_timestamp]],
    Compare = fun(Flags) ->
        [?assertEqual(
            ft_oracle:forwarded(erl_tracer, Receiver, Scenario, Flags),
            ft_oracle:forwarded(ferrotrace_tracer, Receiver, Scenario, Flags),
            {Scenario, Flags}
        ) || Scenario <- ft_scenarios:all()]
    end,
    ft_peer:run(["+S", "1"], fun() ->
        {module, _} = code:ensure_loaded(ferrotrace_tracer),
        [Compare(Stamp ++ Id) || Stamp <- Stamps, Id <- [[], [scheduler_id]]],
        erlang:trace(all, true, [cpu_timestamp]),
        [{trace_ts, _, call, _, cpu_time} | _] =
            ft_oracle:forwarded(ferrotrace_tracer, Receiver, calls, [timestamp]),
        [begin
            Run = fun(Module) ->
                erlang:trace(all, true, [cpu_timestamp]),
                ft_oracle:forwarded(Module, Receiver, Scenario, [timestamp])
            end,
            ?assertEqual(Run(erl_tracer), Run(ferrotrace_tracer), Scenario)
        end || Scenario <- ft_scenarios:all()]
    end).

same_answers(_) ->
    ft_peer:run(fun() ->
        Dead = spawn(fun() -> ok end),
        ft:await(Dead),
        Closed = open_port({spawn_executable, "/bin/cat"}, []),
        port_close(Closed),
        Remote = binary_to_term(<<131, 88, 119, 3, "a@b", 1:32, 0:32, 1:32>>),
        States = [self(), whereis(init), hd(erlang:ports()), Dead, Closed, Remote, init, 0, 42, -1,
            1 bsl 40, 1 bsl 70, {self()}, <<>>, make_ref(), []],
        [?assertEqual(
            erl_tracer:enabled(Tag, State, Tracee),
            ferrotrace_tracer:enabled(Tag, State, Tracee),
            {Tag, State, Tracee}
        ) || Tag <- [trace_status, call, send, seq_trace], State <- States,
            Tracee <- [undefined | States]],
        [ok = ferrotrace_tracer:trace(call, State, self(), x, not_a_map)
            || State <- States -- [whereis(init), hd(erlang:ports())]]
    end).

dead_receiver(_) ->
    ft_peer:run(fun() ->
        Receiver = spawn(ft_subject, wait, []),
        erlang:trace(self(), true, [send, {tracer, ferrotrace_tracer, Receiver}]),
        Receiver ! stop,
        ft:await(Receiver),
        ?assertEqual({tracer, []}, erlang:trace_info(self(), tracer))
    end).

receiver_is_the_tracee(_) ->
    ft_peer:run(fun() ->
        erlang:trace(self(), true, [send, 'receive', {tracer, ferrotrace_tracer, self()}]),
        self() ! only,
        ft:delivered(),
        ?assertEqual([only], ft:flush()),
        ?assertEqual({tracer, {ferrotrace_tracer, self()}}, erlang:trace_info(self(), tracer))
    end).

under_dbg(_) ->
    ft_peer:run(fun() ->
        Collector = ft_oracle:collector(),
        {module, _} = code:ensure_loaded(ferrotrace_tracer),
        {ok, _} = dbg:tracer(module, {ferrotrace_tracer, Collector}),
        {ok, _} = dbg:tp(ft_subject, id, []),
        Pid = ft:idle(fun() -> ft_subject:id(1) end),
        {ok, _} = dbg:p(Pid, c),
        ft:go(Pid),
        ?assertEqual([{trace, Pid, call, {ft_subject, id, [1]}}], ft_oracle:collected(Collector))
    end).

in_a_session(_) ->
    case ft:otp() >= 27 of
        false -> {skip, "trace sessions need OTP 27"};
        true -> ft_peer:run(fun sessions_agree/0)
    end.

%% Both tracers watch the same run, so not even identifiers may differ.
sessions_agree() ->
    [{module, _} = code:ensure_loaded(M) || M <- [ferrotrace_tracer, ft_subject]],
    Pid = ft:idle(fun() -> self() ! ft_subject:outer(1), ft_subject:caught(exit) end),
    Sessions = [
        begin
            Collector = ft_oracle:collector(),
            Session = trace:session_create(Module, {Module, Collector}, []),
            trace:function(Session, {ft_subject, '_', '_'}, [{'_', [], [{exception_trace}]}], [local]),
            trace:process(Session, Pid, true, [call, send, 'receive', procs, scheduler_id]),
            {Session, Collector}
        end
     || Module <- [erl_tracer, ferrotrace_tracer]
    ],
    ft:go(Pid),
    [Theirs, Ours] = [ft_oracle:collected(Collector) || {_, Collector} <- Sessions],
    [trace:session_destroy(Session) || {Session, _} <- Sessions],
    ?assert(length(Theirs) > 14),
    ?assertEqual(Theirs, Ours).

dirty_work_while_toggled(_) ->
    ft_peer:run(fun() ->
        Work = fun Work() -> file:read_file_info("/", [raw]), erts_debug:dirty_cpu(wait, 0), Work() end,
        Workers = [spawn_link(Work) || _ <- lists:seq(1, 4)],
        [begin
            Receiver = spawn(fun() -> receive {trace, _, _, _} -> ok end end),
            [erlang:trace(W, true, [running, {tracer, ferrotrace_tracer, Receiver}]) || W <- Workers],
            ft:await(Receiver),
            [erlang:trace(W, false, [all]) || W <- Workers]
        end || _ <- lists:seq(1, 200)],
        ?assert(lists:all(fun is_process_alive/1, Workers))
    end).
