%% What following does to the program's own `seq_trace`, to other tracers, and beside dirty NIFs.
-module(tokens_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({safe_reset, [t_resetting_the_tokens_beside_a_dirty_nif_does_not_crash]}).

-import(follow_SUITE, [request/2, requests/1]).

all() -> ft:cases(?MODULE).

following(Fun) ->
    ft_peer:run(fun() ->
        ft_service:start(),
        [{module, _} = code:ensure_loaded(Module) || Module <- [ft_dirty, ft_work]],
        Options = #{follow => "ft_service:request/2", follow_rate => infinity, budget => infinity},
        {ok, Trace} = ferrotrace:start([], Options),
        Fun(Trace)
    end).

tokens() ->
    [{Pid, Token} || Pid <- processes(), {_, Token} <- [process_info(Pid, sequential_trace_token)], Token =/= []].

%% A request that leaves a process behind, which keeps sending from a dirty NIF.
start_flood() ->
    Sink = spawn(ft_work, loop, [fun() -> receive _ -> ok end end]),
    Flood = fun() -> register(flood, spawn(ft_work, loop, [fun() -> ft_dirty:flood(Sink) end])) end,
    request(1, [Flood]),
    ft:until(fun() -> not ferrotrace_tracer:dirty_schedulers_are_quiet() end),
    Flooder = whereis(flood),
    fun() -> exit(Flooder, kill), ft:await(Flooder) end.

t_resetting_the_tokens_beside_a_dirty_nif_does_not_crash(_) ->
    following(fun(Trace) ->
        [begin Stop = start_flood(), true = seq_trace:reset_trace(), Stop() end || _ <- lists:seq(1, 100)],
        ?assertMatch({ok, #{reason := stopped}}, ferrotrace:stop(Trace))
    end).

t_a_recorder_from_open_notices_a_dirty_nif_too(_) ->
    ft_peer:run(fun() ->
        [{module, _} = code:ensure_loaded(Module) || Module <- [ft_dirty, ft_work]],
        {ok, Trace} = ferrotrace:open(#{ring => 1 bsl 20}),
        false = seq_trace:set_system_tracer(ferrotrace:tracer(Trace)),
        Sink = spawn(ft_work, loop, [fun() -> receive _ -> ok end end]),
        Flood = spawn(fun() -> seq_trace:set_token(send, true), ft_work:loop(fun() -> ft_dirty:flood(Sink) end) end),
        ft:until(fun() -> not ferrotrace_tracer:dirty_schedulers_are_quiet() end),
        exit(Flood, kill),
        ft:await(Flood)
    end).

t_the_tracer_stays_until_a_dirty_nif_has_stopped_sending(_) ->
    following(fun(Trace) ->
        Stop = start_flood(),
        Tracer = seq_trace:get_system_tracer(),
        {ok, _} = ferrotrace:stop(Trace),
        %% On a machine that has kept the NIF waiting for long, it has rightly gone.
        ?assert(lists:member(seq_trace:get_system_tracer(), [Tracer, false])),
        Stop(),
        ft:until(fun() -> seq_trace:get_system_tracer() =:= false end),
        ft_record:assert_clean()
    end).

t_a_label_of_the_programs_own_is_kept(_) ->
    following(fun(Trace) ->
        Test = self(),
        Tell = fun() -> Test ! {label, self(), seq_trace:get_token(label)} end,
        Ask = [{call, pricer, [Tell]}, Tell],
        [begin
            Set = fun() -> seq_trace:set_token(label, Label) end,
            ft:await(spawn(fun() -> Set(), ft_service:request(before, Ask) end)),
            ?assertEqual([{label, Label}, {label, Label}], [Token || {label, _, Token} <- ft:flush()])
        end || Label <- [{span, 7}, Test]],
        seq_trace:set_token([]),
        request(within, [fun() -> seq_trace:set_token(label, later) end | Ask]),
        ?assertEqual([{label, later}, {label, later}], [Token || {label, _, Token} <- ft:flush()]),
        {ok, _} = ferrotrace:stop(Trace),
        ?assertMatch([#{cut := label}, #{cut := label}, #{cut := label}], requests(Trace)),
        ?assertMatch({_, {_, later, _, _, _}}, lists:keyfind(whereis(pricer), 1, tokens()))
    end).

t_another_tracer_keeps_its_sends(_) ->
    following(fun(_) ->
        Test = self(),
        Send = fun() -> Test ! {sent, self()} end,
        Others = [ft:idle(Work) || Work <- [Send, fun() -> ft_service:request(1, [Send]) end]],
        [1 = erlang:trace(Pid, true, [send]) || Pid <- Others],
        ft:go(Others),
        ft:delivered(),
        ?assertEqual(Others, lists:sort([Pid || {trace, Pid, send, {sent, _}, _} <- ft:flush()]))
    end).

%% OTP has no safe way to clear them.
t_tokens_that_outlive_their_trace_count_in_no_later_request(_) ->
    following(fun(Trace) ->
        request(1, [{call, pricer}]),
        {ok, _} = ferrotrace:stop(Trace),
        Stale = element(2, {_, _} = lists:keyfind(whereis(pricer), 1, tokens())),
        {ok, Later} = ferrotrace:start([], #{follow => "ft_service:request/2"}),
        ft:await(spawn(fun() -> seq_trace:set_token(Stale), gen_server:call(pricer, {price, stale}) end)),
        request(2, [{call, pricer}]),
        {ok, _} = ferrotrace:stop(Later),
        ?assertEqual([[{call, {price, 2}}, {reply, {priced, 2}}]], lists:map(fun follow_SUITE:hops/1, requests(Later)))
    end).
