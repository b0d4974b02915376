%% The budget and the guard on return frames, on a node. What they cost is in the benchmarks.
-module(budget_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

all() -> ft:cases(?MODULE).

in_peer(Fun) ->
    ft_peer:run(["-kernel", "logger_level", "error"], Fun).

await_muted(Trace) ->
    map_get(muted_now, ft_spike:await_muted(Trace)).

t_the_hot_is_muted_and_the_rare_kept(_) ->
    in_peer(fun() ->
        spawn_link(ft_subject, repeat, [-1, x]),
        [begin
            {ok, Trace} = ferrotrace:start("ft_subject:id, ft_subject:pair", Options#{budget => 1}),
            ?assertEqual([{ft_subject, id, 1}], await_muted(Trace)),
            ft_subject:pair(1, 2),
            ?assertMatch({ok, #{reason := stopped, muted := [{ft_subject, id, 1}]}}, ferrotrace:stop(Trace)),
            ?assertMatch([_], [Call || {_, _, call, {ft_subject, pair, _}, _} = Call <- ft_record:events(Trace)]),
            ?assertMatch([#{cause := budget, functions := [{ft_subject, id, 1}]} | _], ft_record:records(muted, Trace))
        end || Options <- [#{}, #{buffer => 65536}]],
        spawn_link(fun Chat() -> self() ! x, receive x -> Chat() end end),
        {ok, Chatty} = ferrotrace:start("send, ft_subject:pair", #{budget => 1}),
        ft:until(fun() -> map_get(muted_events, ferrotrace:info(Chatty)) =:= [send] end)
    end).

t_a_trace_that_is_muted_before_its_start_is_done_still_gets_events(Config) ->
    Options = #{budget => 1, file => ft:path("run.ftr", Config)},
    in_peer(fun() ->
        spawn_link(ft_subject, repeat, [-1, x]),
        {ok, Trace, Recorder} = ferrotrace_launch:start_held(start, "ft_subject:id", Options, 0),
        ?assertEqual([{ft_subject, id, 1}], await_muted(Trace)),
        ferrotrace_recorder:hold(Recorder, false),
        ?assertMatch(#{reason := budget, events := Events} when Events > 0, ft_record:ended(Trace))
    end).

t_with_all_muted_only_a_trace_with_no_ring_ends(Config) ->
    Path = ft:path("run.ftr", Config),
    in_peer(fun() ->
        spawn_link(ft_subject, repeat, [-1, x]),
        [begin
            {ok, Plain} = ferrotrace:start(Spec, Options#{budget => 1, file => Path, overwrite => true}),
            ?assertMatch(#{reason := budget, muted := [{ft_subject, id, 1}]}, ft_record:ended(Plain), Spec),
            {ok, Ring} = ferrotrace:start(Spec, Options#{budget => 1}),
            ?assertEqual([{ft_subject, id, 1}], await_muted(Ring)),
            ?assertMatch({ok, #{reason := stopped}}, ferrotrace:stop(Ring))
        end || {Spec, Options} <- [
            {"ft_subject:id", #{}}, {"ft_subject:id(never)", #{}}, {"ft_subject:id", #{suspended => true}},
            {[], #{triggers => [#{on => {exception, "ft_subject:id"}, do => stop}]}}
        ]]
    end).

t_a_flight_recorder_recovers_from_every_kind_of_spike(_) ->
    in_peer(fun() ->
        [begin
            Trace = ft_spike:recorder(),
            ok = ferrotrace:update(Trace, #{budget => 2}),
            Spike = ft_spike:start(Kind),
            ft_spike:await_muted(Trace),
            ft_spike:stop(Spike),
            ?assertNotMatch(#{muted := [], muted_events := []}, ft_spike:await_whole(Trace), Kind),
            ft_spike:check_whole(Trace),
            ferrotrace:stop(Trace),
            ft:flush()
        end || Kind <- ft_spike:kinds()],
        ft_record:assert_clean()
    end).

t_a_deaf_trigger_is_shown(_) ->
    in_peer(fun() ->
        Ons = [abnormal_exit, {call, "ft_subject:pair(never, _)"}, {mark, never}],
        Triggers = [#{on => On, do => stop} || On <- Ons],
        [begin
            {ok, Trace} = ferrotrace:start("ft_subject:nothing", #{budget => 1, triggers => Triggers}),
            Spike = ft_spike:start(Kind),
            ft:until(fun() -> map_get(deaf_triggers, ft_spike:await_muted(Trace)) =:= Deaf end),
            ft_spike:stop(Spike),
            ferrotrace:stop(Trace)
        end || {Kind, Deaf} <- [{refused_calls, [2]}, {scheduling, [1]}]]
    end).

%% With no flag left on them, nothing but the trace itself knows who the children were.
t_listed_processes_and_their_children_get_their_flags_back(_) ->
    in_peer(fun() ->
        Self = self(),
        Parent = ft:idle(fun() -> Self ! {spike, ft_spike:start(scheduling)}, ft_subject:wait() end),
        Serve = fun Serve() -> receive {call, N} -> ft_subject:id(N), Self ! called, Serve() end end,
        Founder = ft:idle(fun() -> Self ! {child, spawn(Serve)} end),
        {ok, Trace} = ferrotrace:start("ft_subject:id", #{procs => [Parent, Founder], children => true, budget => 1}),
        ft:go(Founder),
        Parent ! go,
        ?assertEqual([call], await_muted(Trace)),
        receive {spike, Spike} -> ft_spike:stop(Spike) end,
        ft_spike:await_whole(Trace),
        receive {child, Child} -> Child ! {call, child} end,
        receive called -> ft_subject:id(stranger) end,
        ?assertEqual([child], ft_record:arguments(Trace))
    end).

t_calls_are_paused_for_a_flood_of_many_functions_and_come_back(_) ->
    in_peer(fun() ->
        Work = fun Work() -> io_lib:format("~p", [lists:sort([{N, "text"} || N <- lists:seq(1, 20)])]), Work() end,
        Busy = spawn_link(Work),
        {ok, Trace} = ferrotrace:start("io_lib*, lists, ft_subject:pair", #{procs => [Busy], budget => 0.5}),
        IsBack = fun(#{events := Classes}) -> Classes =:= [call] end,
        ft:until(fun() -> timer:sleep(50), lists:any(IsBack, ft_record:records(unmuted, Trace)) end),
        ?assertMatch(#{muted_events := [call], muted := [_, _, _, _ | _]}, ferrotrace:info(Trace))
    end).

t_an_update_of_the_budget_lifts_its_mutes(_) ->
    in_peer(fun() ->
        spawn_link(ft_subject, repeat, [-1, x]),
        {ok, Trace} = ferrotrace:start("ft_subject:id", #{budget => 0.5, ring => 1 bsl 16}),
        await_muted(Trace),
        ok = ferrotrace:update(Trace, #{budget => infinity}),
        #{muted_now := [], muted := [_], events := Events} = ferrotrace:info(Trace),
        ft:until(fun() -> map_get(events, ferrotrace:info(Trace)) > Events + 1000000 end)
    end).

t_an_endless_tail_loop_stops_growing(_) ->
    in_peer(fun() ->
        [begin
            {ok, Trace} = ferrotrace:start("ft_subject:loop -> return, ft_subject:id -> return",
                #{budget => infinity, detail => Detail}),
            Looping = spawn(ft_subject, loop, [0]),
            ?assertEqual([{ft_subject, loop, 1}], await_muted(Trace)),
            Detail =:= minimal andalso ?assertMatch([#{cause := return_frames}], ft_record:records(muted, Trace)),
            assert_steady([Looping]),
            exit(Looping, kill),
            ft_spike:await_whole(Trace),
            ferrotrace:stop(Trace)
        end || Detail <- [minimal, null]]
    end).

%% No stack grows while the first of the processes goes on working.
assert_steady([First | _] = Pids) ->
    Sizes = fun() -> [element(2, process_info(Pid, stack_size)) || Pid <- Pids] end,
    Work = fun() ->
        {reductions, Steps} = process_info(First, reductions),
        ft:until(fun() -> element(2, process_info(First, reductions)) > Steps + 100000 end)
    end,
    Work(),
    Before = Sizes(),
    Work(),
    [?assert(After < Size + 20) || {Size, After} <- lists:zip(Before, Sizes())].

%% The VM walks over the pile before each call, which makes even few calls dear.
t_a_loop_on_top_of_its_pile_is_muted_for_the_walk(_) ->
    in_peer(fun() ->
        {ok, Trace} = ferrotrace:start("ft_subject:loop -> return", #{detail => null}),
        spawn_link(ft_subject, loop, [0]),
        ?assertMatch(#{reason := budget}, ft_record:ended(Trace))
    end).

serve() ->
    receive {ping, From} -> From ! pong, ?MODULE:serve() end.

t_frames_are_bounded_for_the_whole_node(_) ->
    in_peer(fun() ->
        Servers = [spawn_link(?MODULE, serve, []) || _ <- lists:seq(1, 5000)],
        {ok, Trace} = ferrotrace:start("budget_SUITE:serve -> return", #{budget => infinity}),
        Round = fun() -> [begin Server ! {ping, self()}, receive pong -> ok end end || Server <- Servers] end,
        ft:until(fun() -> Round(), map_get(muted_now, ferrotrace:info(Trace)) =:= [{?MODULE, serve, 0}] end),
        Size = fun() -> element(2, process_info(lists:last(Servers), stack_size)) end,
        ft:until(fun() -> Before = Size(), Round(), Size() =:= Before end),
        %% One process alone may have 10,000 frames, of several words each.
        ?assert(Size() < 10000, Size())
    end).

t_traces_with_the_default_budget_share_one_account(_) ->
    in_peer(fun() ->
        Account = fun(Options) ->
            {ok, Trace} = ferrotrace:start("ft_subject:id", Options),
            {running, #{account := Found}} = ferrotrace_registry:lookup(Trace),
            ferrotrace:stop(Trace),
            Found
        end,
        [First, Second, Given] = lists:map(Account, [#{}, #{}, #{budget => 5}]),
        Limits = [erlang:system_info(Limit) || Limit <- [schedulers_online, logical_processors_available, cpu_quota]],
        ?assertEqual(round(5 * lists:min(Limits)), round(100 * ferrotrace_account:rate(Given))),
        %% Ten seconds of all CPUs.
        ferrotrace_account:charge(First, 1.0e10 * lists:min(Limits)),
        ?assert(ferrotrace_account:lowest_credit(Second) < 0),
        ?assert(ferrotrace_account:credit(Second) > 0),
        ?assert(ferrotrace_account:lowest_credit(Given) > 0)
    end).

%% A reader that takes its time for each batch would use far more than the budget.
t_a_dear_reader_gets_gaps_and_mutes_nothing(_) ->
    in_peer(fun() ->
        Self = self(),
        Device = spawn_link(fun Device() ->
            receive {io_request, From, Reference, Request} ->
                Reply =
                    case Request of
                        {put_chars, _, Text} -> timer:sleep(50), Self ! Text, ok;
                        _ -> {error, enotsup}
                    end,
                From ! {io_reply, Reference, Reply},
                Device()
            end
        end),
        {ok, Trace} = ferrotrace:start("ft_subject:id", #{print => Device, ring => 1 bsl 20, buffer => 1 bsl 18}),
        spawn_link(fun Pace() -> ft_subject:id(rand:bytes(2000)), timer:sleep(1), Pace() end),
        ft:until(fun() -> receive Text -> string:find(Text, "(slow_reader)") =/= nomatch after 0 -> false end end),
        ?assertMatch(#{muted := [], reason := running}, ferrotrace:info(Trace))
    end).
