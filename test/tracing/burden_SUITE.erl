%% Nodes that measuring or recording could weigh down by far more than an event's cost.
-module(burden_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-import(processes_SUITE, [start/1, await_entry/2, stuffed/1]).

all() -> ft:cases(?MODULE).

%% The process's entry in a sample, and all that `process_info/2` was asked about it for that.
measured(Pid) ->
    Watcher = spawn_link(fun() -> receive {report, To} -> To ! {self(), ft:flush()} end end),
    1 = erlang:trace_pattern({erlang, process_info, 2}, [{[Pid, '_'], [], []}], [{meta, Watcher}]),
    Trace = start(#{sample_processes => 20}),
    Entry = await_entry(Trace, Pid),
    {ok, _} = ferrotrace:stop(Trace),
    ft:delivered(),
    Watcher ! {report, self()},
    Calls = receive {Watcher, All} -> All end,
    Asked = lists:usort(lists:flatten([Items || {trace_ts, _, call, {_, _, [_, Items]}, _} <- Calls])),
    ?assert(lists:member(reductions, Asked)),
    {Entry, Asked, ft_record:output(fun(To) -> ok = ferrotrace:processes(Trace, #{print => To}) end)}.

%% A binary keeps its spare room for as long as nobody has pinned it. After that each append copies all of it.
t_a_binary_that_is_being_appended_to_is_not_pinned(_) ->
    ft_peer:run(fun() ->
        Append = fun(N, {Earlier, Pinned}) ->
            Binary = <<Earlier/binary, N:800>>,
            Room = binary:referenced_byte_size(Binary),
            ft_subject:id(Binary),
            {Binary, Pinned + if Room > byte_size(Binary) -> Room - binary:referenced_byte_size(Binary); true -> 0 end}
        end,
        Work = fun() -> lists:foldl(Append, {<<>>, 0}, lists:seq(1, 100)) end,
        {ok, {Whole, Pinned}, Events} = ferrotrace:capture(Work, "ft_subject:id", #{max_term_bytes => 20000}),
        ?assert(binary:referenced_byte_size(Whole) > byte_size(Whole)),
        ?assertMatch({0, {trace_ts, _, call, {_, _, [Whole]}, _}}, {Pinned, lists:last(Events)})
    end).

t_a_long_mailbox_is_estimated_and_not_walked(_) ->
    ft_peer:run(fun() ->
        Pid = stuffed(500000),
        {memory, Truth} = process_info(Pid, memory),
        {#{mailbox := 500000, memory := Bytes, estimated := true}, Asked, Lines} = measured(Pid),
        ?assertEqual([], [Item || Item <- [memory, total_heap_size], lists:member(Item, Asked)]),
        ?assert(Bytes > Truth / 2 andalso Bytes < 2 * Truth, {Bytes, Truth}),
        leaks_SUITE:assert_has(["estimate"], Lines)
    end).

t_many_monitors_are_not_walked(_) ->
    ft_peer:run(fun() ->
        Pid = stuffed(1000),
        [monitor(process, Pid) || _ <- lists:seq(1, 200000)],
        {#{estimated := true}, Asked, _} = measured(Pid),
        ?assertNot(lists:member(memory, Asked))
    end).

init(shared) ->
    Value = lists:seq(1, 100000),
    [put(Key, Value) || Key <- lists:seq(1, 1000)],
    {ok, none}.

handle_call(_, _, State) ->
    {reply, ok, State}.

t_a_big_dictionary_is_not_copied(_) ->
    ft_peer:run(fun() ->
        {ok, Pid} = gen_server:start(?MODULE, shared, []),
        {Entry, Asked, _} = measured(Pid),
        ?assertNot(lists:member(dictionary, Asked)),
        ?assertMatch(#{initial_call := {?MODULE, init, 1}}, Entry)
    end).

t_a_storm_of_logging_is_muted(_) ->
    ft_peer:run(fun() ->
        ok = logger:remove_handler(default),
        Trace = start(#{events => [log], budget => 1}),
        Storm = spawn(ft_work, loop, [fun() -> logger:error("failed ~p", [lists:seq(1, 100)]) end]),
        ft:until(fun() -> lists:member(log, map_get(muted_now, ferrotrace:info(Trace))) end),
        exit(Storm, kill),
        ?assertMatch([#{cause := budget, events := [log]} | _], ft_record:records(muted, Trace)),
        ft:until(fun() ->
            timer:sleep(100),
            logger:error("heard again"),
            string:find(io_lib:format("~p", [lists:last(ft_record:events(Trace))]), "heard again") =/= nomatch
        end)
    end).
