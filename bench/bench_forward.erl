%% Forwarding to a process: ferrotrace_tracer against erl_tracer.
-module(bench_forward).

-export([run/0]).

-define(STEPS, 10000).
-define(ROUNDS, 400).

-spec run() -> ok.
run() ->
    io:format("~nA traced call sent to a process, over the same under erl_tracer~n"),
    [
        compare(io_lib:format("~s, ~s, ~b traced", [Arguments, Stamped, Count]), Flags ++ More, Count)
     || Count <- [1, 2],
        {Arguments, Flags} <- [{"arity only", [arity]}, {"14-node argument", []}],
        {Stamped, More} <- [{"no timestamp", []}, {"timestamp", [monotonic_timestamp]}]
    ],
    Same = fun() -> once(erl_tracer, [arity], 1) end,
    Control = bench:spread_rounds(?ROUNDS, [{one, Same}, {other, Same}]),
    bench:row("erl_tracer over itself, which shows the noise", bench:ratio(one, other, Control)).

-spec compare(iodata(), [atom()], pos_integer()) -> ok.
compare(Label, Flags, Count) ->
    Variants = [{M, fun() -> once(M, Flags, Count) end} || M <- [erl_tracer, ferrotrace_tracer]],
    Rounds = bench:spread_rounds(?ROUNDS, Variants),
    bench:row(Label, bench:ratio(ferrotrace_tracer, erl_tracer, Rounds), {at_most, 1.05}).

-spec once(module(), [atom()], pos_integer()) -> integer().
once(Module, Flags, Count) ->
    Sink = bench_load:sink(),
    erlang:trace_pattern({bench_load, step, 1}, true, [local]),
    Workers = bench_load:workers(Count, {call, bench_load:argument()}, ?STEPS),
    [erlang:trace(Worker, true, [call, {tracer, Module, Sink} | Flags]) || Worker <- Workers],
    bench:timed(fun() -> bench_load:finish(Workers), bench_load:drain(Sink) end).
