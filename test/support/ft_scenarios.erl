%% Programs that between them make the VM emit every kind of trace event.
%%
%% A scenario takes the tracer and extra flags, and returns names for the processes and ports that
%% it traced. `outcome/4` makes the events of two runs comparable.
-module(ft_scenarios).

-export([all/0, run/3, tags/1, outcome/4]).

all() ->
    [calls, arity, returns, match_results, meta, messages, procs, running, dirty, gc, max_heap,
        ports, port_scheduling, port_to_dead_process, sequential].

%% What each scenario has to produce, so that a comparison cannot pass on nothing.
tags(calls) -> [call, return_to];
tags(arity) -> [call, return_to];
tags(returns) -> [call, return_from, exception_from];
tags(match_results) -> [call, send, 'receive'];
tags(meta) -> [call, return_from];
tags(messages) -> [send, send_to_non_existing_process, 'receive'];
tags(procs) ->
    [spawn, spawned, exit, link, unlink, getting_linked, getting_unlinked, register, unregister];
tags(running) -> [in, out, in_exiting, out_exiting, out_exited];
tags(dirty) -> [in, out];
tags(gc) -> [gc_minor_start, gc_minor_end, gc_major_start, gc_major_end];
tags(max_heap) -> [gc_max_heap_size];
tags(ports) -> [open, closed, send, 'receive', getting_linked, register];
tags(port_scheduling) -> [in, out];
tags(port_to_dead_process) -> [send_to_non_existing_process];
tags(sequential) -> [seq_trace].

run(Name, {Module, State}, Flags) ->
    {module, _} = code:ensure_loaded(ft_subject),
    Trace = fun(Who, Own) -> erlang:trace(Who, true, [{tracer, Module, State} | Own ++ Flags]) end,
    try
        scenario(Name, #{trace => Trace, tracer => {Module, State}, flags => Flags})
    after
        erlang:trace(all, false, [all]),
        [erlang:trace_pattern({ft_subject, '_', '_'}, false, [Kind]) || Kind <- [local, meta]],
        [erlang:trace_pattern(Event, true, []) || Event <- [send, 'receive']],
        ft:delivered()
    end.

scenario(calls, Context) ->
    nested_calls([], Context);
scenario(arity, Context) ->
    nested_calls([arity], Context);
scenario(returns, Context) ->
    pattern('_', [{exception_trace}]),
    traced([call], Context, fun() ->
        [ft_subject:nothing() | [ft_subject:caught(Class) || Class <- [throw, exit, error]]]
    end);
scenario(match_results, Context) ->
    erlang:trace_pattern({ft_subject, id, 1}, [{['$1'], [], [{message, '$1'}]}], [local]),
    pattern(pair, [{message, {caller}}]),
    erlang:trace_pattern(send, [{['_', '$1'], [], [{message, {{sent, '$1'}}}]}], []),
    erlang:trace_pattern('receive', [{['_', '_', '$1'], [], [{message, {{got, '$1'}}}]}], []),
    traced([call, send, 'receive'], Context, fun() ->
        [ft_subject:id(Result) || Result <- [true, false, undefined, {some, <<"term">>}]],
        ft_subject:pair(1, 2),
        self() ! hello,
        receive hello -> ok end
    end);
scenario(meta, #{tracer := {Module, State}}) ->
    Spec = [{'_', [], [{return_trace}]}],
    erlang:trace_pattern({ft_subject, '_', '_'}, Spec, [{meta, Module, State}]),
    Pid = ft:idle(fun() -> {ft_subject:outer(1), ft_subject:nothing()} end),
    ft:go(Pid),
    #{Pid => main};
scenario(messages, Context) ->
    Dead = spawn(fun() -> ok end),
    ft:await(Dead),
    traced([send, 'receive'], Context, fun() ->
        register(ft_named, self()),
        [begin To ! {hi, 1.5}, receive {hi, _} -> ok end end
            || To <- [self(), ft_named, {ft_named, node()}, alias()]],
        Dead ! undefined,
        {ft_nobody, node()} ! lost,
        receive after 1 -> ok end
    end);
scenario(procs, Context) ->
    Self = self(),
    Names = traced([procs, set_on_spawn], Context, fun() ->
        Child = spawn(ft_subject, wait, []),
        Self ! {child, Child},
        link(Child),
        ft:until(fun() -> process_info(Child, links) =:= {links, [self()]} end),
        unlink(Child),
        ft:until(fun() -> process_info(Child, links) =:= {links, []} end),
        register(ft_named, Child),
        unregister(ft_named),
        Child ! stop,
        ft:await(Child),
        exit({done, [1, 2]})
    end),
    receive {child, Child} -> Names#{Child => child} end;
scenario(running, Context) ->
    traced([running, exiting], Context, fun() ->
        %% Freeing a big table makes the exit take several time slices.
        ets:insert(ets:new(big, []), [{N} || N <- lists:seq(1, 100000)]),
        receive after 1 -> ok end
    end);
scenario(dirty, Context) ->
    traced([running], Context, fun() ->
        {erts_debug:dirty_cpu(wait, 1), erts_debug:dirty_io(wait, 1)}
    end);
scenario(gc, Context) ->
    traced([garbage_collection], Context, fun() ->
        garbage_collect(self(), [{type, minor}]),
        garbage_collect()
    end);
scenario(max_heap, Context) ->
    traced([garbage_collection], Context, fun() ->
        process_flag(max_heap_size, #{size => 1000, kill => false, error_logger => false}),
        {lists:seq(1, 2000), garbage_collect()}
    end);
scenario(ports, Context) ->
    with_port([ports, send, 'receive'], Context, fun(Port) ->
        register(ft_port, Port),
        Port ! {self(), {command, <<"x">>}},
        receive {Port, {data, _}} -> ok end,
        Port ! {self(), close},
        receive {Port, closed} -> ok end
    end);
scenario(port_scheduling, Context) ->
    with_port([running_ports], Context, fun(Port) ->
        port_command(Port, <<"x">>),
        receive {Port, {data, _}} -> port_close(Port) end
    end);
scenario(port_to_dead_process, #{trace := Trace}) ->
    {ok, Listener} = gen_tcp:listen(0, [{ip, loopback}, {active, false}, binary]),
    {ok, Number} = inet:port(Listener),
    {ok, Client} = gen_tcp:connect({127, 0, 0, 1}, Number, []),
    {ok, Server} = gen_tcp:accept(Listener),
    ft:go(ft:idle(fun() -> {ok, _} = prim_inet:async_recv(Server, 1, -1) end)),
    Trace(Server, [send]),
    ok = gen_tcp:send(Client, <<"x">>),
    ft:until(fun() -> inet:getstat(Server, [recv_cnt]) =:= {ok, [{recv_cnt, 1}]} end),
    erlang:trace(Server, false, [all]),
    [gen_tcp:close(Socket) || Socket <- [Server, Client, Listener]],
    #{Server => port};
scenario(sequential, #{tracer := Tracer, flags := Flags}) ->
    seq_trace:set_system_tracer(Tracer),
    Pid = ft:idle(fun() ->
        Echo = spawn(fun() -> receive {From, N} -> From ! N, seq_trace:set_token([]) end end),
        seq_trace:set_token(label, {any, <<"term">>}),
        [seq_trace:set_token(Flag, true)
            || Flag <- [send, 'receive', print | Flags -- [scheduler_id, cpu_timestamp]]],
        seq_trace:print(note),
        Echo ! {self(), 1},
        receive 1 -> seq_trace:set_token([]) end
    end),
    ft:go(Pid),
    seq_trace:set_system_tracer(false),
    #{Pid => main}.

nested_calls(Flags, Context) ->
    pattern('_', []),
    traced([call, return_to | Flags], Context, fun() ->
        {ft_subject:outer(1), ft_subject:pair(#{a => "é"}, [1 | 2.0]), ft_subject:caught(throw)}
    end).

pattern(Function, Actions) ->
    erlang:trace_pattern({ft_subject, Function, '_'}, [{'_', [], Actions}], [local]).

traced(Flags, #{trace := Trace}, Fun) ->
    Pid = ft:idle(Fun),
    Trace(Pid, Flags),
    ft:go(Pid),
    #{Pid => main}.

with_port(Flags, #{trace := Trace}, Fun) ->
    Self = self(),
    ft:go(ft:idle(fun() ->
        Trace(new_ports, Flags),
        Port = open_port({spawn_executable, "/bin/cat"}, [binary]),
        erlang:trace(new_ports, false, [all]),
        Self ! {port, Port},
        Fun(Port)
    end)),
    receive {port, Port} -> #{Port => port} end.

%% Each tracee's events in order, with identifiers named and timestamps reduced to their kind.
%% Where the number of events is up to the VM, only the distinct ones are kept.
outcome(Scenario, Names, Events, Span) ->
    Plain = [plain(stamp(Event, Span), Names) || Event <- Events],
    case lists:member(Scenario, [running, dirty, gc, max_heap, port_scheduling]) of
        true -> lists:usort([without_measures(Scenario, Event) || Event <- Plain]);
        %% The scenario's own polling of the socket makes the other events.
        false when Scenario =:= port_to_dead_process -> [E || E <- Plain, element(3, E) =/= send];
        false -> lists:keysort(2, Plain)
    end.

stamp(Event, Span) when element(1, Event) =:= trace_ts; element(1, Event) =:= seq_trace,
    tuple_size(Event) =:= 4
->
    Last = tuple_size(Event),
    setelement(Last, Event, stamp_kind(element(Last, Event), Span));
stamp(Event, _) ->
    Event.

stamp_kind(Time, {From, To}) when is_integer(Time), From =< Time, Time =< To ->
    monotonic;
stamp_kind({Time, Unique}, Span) when is_integer(Unique) ->
    {stamp_kind(Time, Span), unique};
stamp_kind({0, Seconds, Micro}, _) when is_integer(Seconds), is_integer(Micro) ->
    cpu_time;
stamp_kind({Mega, Seconds, Micro}, _) when is_integer(Micro) ->
    true = abs(Mega * 1000000 + Seconds - erlang:system_time(second)) < 600,
    wall_time.

without_measures(Scenario, Event) ->
    case element(4, Event) of
        [_ | _] = Sizes -> setelement(4, Event, [Key || {Key, N} <- Sizes, is_integer(N)]);
        {M, F, A} when Scenario =:= running, is_atom(M), is_atom(F), is_integer(A) ->
            setelement(4, Event, function);
        _ -> Event
    end.

plain(Id, Names) when is_map_key(Id, Names) -> {named, map_get(Id, Names)};
plain(Pid, _) when is_pid(Pid) -> some_pid;
plain(Port, _) when is_port(Port) -> some_port;
plain(Ref, _) when is_reference(Ref) -> some_reference;
plain({inet_async, Port, _, Result}, Names) -> {inet_async, plain(Port, Names), Result};
plain([Head | Tail], Names) -> [plain(Head, Names) | plain(Tail, Names)];
plain(Tuple, Names) when is_tuple(Tuple) -> list_to_tuple(plain(tuple_to_list(Tuple), Names));
plain(Other, _) -> Other.
