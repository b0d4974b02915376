%% The traced work, and the receivers that other tracers need.
-module(bench_load).

-export([compile/0, workers/3, finish/1, step/1, argument/0, sink/0, drain/1]).

-export_type([work/0]).

-type work() :: {call, term()} | send.

%% Processes that each do Steps steps once `finish/1` tells them to.
-spec workers(pos_integer(), work(), pos_integer()) -> [pid()].
workers(Count, Work, Steps) ->
    [spawn(fun() -> receive go -> loop(Work, Steps) end end) || _ <- lists:seq(1, Count)].

-spec finish([pid()]) -> ok.
finish(Workers) ->
    Monitors = [monitor(process, Worker) || Worker <- Workers],
    [Worker ! go || Worker <- Workers],
    lists:foreach(fun(Monitor) -> receive {'DOWN', Monitor, _, _, _} -> ok end end, Monitors).

-spec loop(work(), non_neg_integer()) -> ok.
loop(_, 0) ->
    ok;
loop({call, Argument} = Work, Steps) ->
    _ = ?MODULE:step(Argument),
    loop(Work, Steps - 1);
loop(send, Steps) ->
    self() ! {ping, Steps},
    receive {ping, _} -> loop(send, Steps - 1) end.

-spec step(term()) -> ok.
step(_) ->
    ok.

%% Fourteen nodes: a tuple, a list, a map, and eleven leaves.
-spec argument() -> term().
argument() ->
    {request, 4711, <<"/orders/4711">>, [get, json, 3], #{user => 90210, retry => false}, 1.5}.

%% A process that throws away what it gets.
-spec sink() -> pid().
sink() ->
    spawn_opt(fun discard/0, [{message_queue_data, off_heap}]).

-spec discard() -> ok.
discard() ->
    receive
        stop -> ok;
        _ -> discard()
    end.

%% Returns once the sink has taken every trace message.
-spec drain(pid()) -> ok.
drain(Sink) ->
    Ref = erlang:trace_delivered(all),
    receive {trace_delivered, all, Ref} -> ok end,
    Monitor = monitor(process, Sink),
    Sink ! stop,
    receive {'DOWN', Monitor, _, _, _} -> ok end.

%% A real module's code, for OTP's compiler to work on.
-spec forms() -> [erl_parse:abstract_form()].
forms() ->
    {ok, {_, [{abstract_code, {_, Forms}}]}} = beam_lib:chunks(code:which(ferrotrace_path), [abstract_code]),
    Forms.

%% Compiles it, in the calling process.
-spec compile() -> ok.
compile() ->
    Forms = case get(forms) of undefined -> put(forms, forms()), get(forms); Known -> Known end,
    {ok, _, _} = compile:forms(Forms, [no_spawn_compiler_process]),
    ok.
