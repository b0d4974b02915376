%% The cases in which a trace could harm a node, each in a fresh VM.
-module(bench_harm).

-export([run/0, spin/1, subject/1, serve/0]).

-define(BUDGET, 5).
-define(CROWD, 500000).

%% HARM_CASES="spin crowd" runs some of them.
-spec run() -> ok.
run() ->
    io:format("~nCases that could harm a node~n"),
    Wanted = string:lexemes(os:getenv("HARM_CASES", ""), " "),
    Cases = [
        {"spin", fun spinning/0}, {"frames", fun frames/0}, {"stack", fun deep_stack/0}, {"polling", fun polling/0},
        {"traces", fun many_traces/0}, {"modules", fun many_modules/0}, {"program", fun program/0},
        {"crowd", fun crowd/0}, {"rotation", fun rotation/0}
    ],
    Flags = ["+P", integer_to_list(2 * ?CROWD) | bench:no_busy_waiting()],
    Print = fun({Label, Value, Target}) -> bench:row(Label, Value, Target) end,
    Run = fun({_, Case}) -> lists:foreach(Print, bench:in_peer(Flags, Case)) end,
    lists:foreach(Run, [Case || {Name, _} = Case <- Cases, Wanted =:= [] orelse lists:member(Name, Wanted)]).

-type row() :: {string(), number(), {at_most, number()} | none}.

-spec subject(term()) -> ok.
subject(_) ->
    ok.

-spec spin(counters:counters_ref()) -> no_return().
spin(Counter) ->
    counters:add(Counter, 1, 1),
    ?MODULE:spin(Counter).

-spec serve() -> no_return().
serve() ->
    receive _ -> ?MODULE:serve() end.

%% How often the counter is added to in so many milliseconds.
-spec count_for(counters:counters_ref(), pos_integer()) -> pos_integer().
count_for(Counter, Ms) ->
    Before = counters:get(Counter, 1),
    timer:sleep(Ms),
    max(1, counters:get(Counter, 1) - Before).

%% One busy scheduler can lose the budget of all of them.
-spec within_budget() -> {at_most, float()}.
within_budget() ->
    {at_most, round(100 / (1 - min(0.5, 1.3 * ?BUDGET / 100 * erlang:system_info(schedulers_online)))) / 100}.

-spec spinning() -> [row()].
spinning() ->
    Run = fun(Options) ->
        Counter = counters:new(1, []),
        Spinner = spawn(fun() -> spin(Counter) end),
        Traces = [start("bench_harm:spin -> return", Each) || Each <- Options],
        timer:sleep(500),
        Count = count_for(Counter, 3000),
        exit(Spinner, kill),
        lists:foreach(fun ferrotrace:stop/1, Traces),
        1 / Count
    end,
    Details = [full, minimal, count, null],
    Variants = [{Detail, fun() -> Run([#{detail => Detail}]) end} || Detail <- Details],
    Rounds = bench:rounds(5, [{untraced, fun() -> Run([]) end} | Variants]),
    [
        {lists:concat(["an endless loop with -> return and detail ", Detail, ", over untraced"]),
            bench:ratio(Detail, untraced, Rounds), within_budget()}
     || Detail <- Details
    ].

-spec start(ferrotrace:spec(), map()) -> ferrotrace:trace().
start(Spec, Options) ->
    {ok, Trace} = ferrotrace:start(Spec, Options),
    Trace.

-spec frames() -> [row()].
frames() ->
    Servers = [spawn(fun serve/0) || _ <- lists:seq(1, 5000)],
    Trace = start("bench_harm:serve -> return", #{budget => infinity}),
    Before = erlang:memory(processes),
    Round = fun(_) -> lists:foreach(fun(Server) -> Server ! ping end, Servers), timer:sleep(45) end,
    lists:foreach(Round, lists:seq(1, 400)),
    {ok, _} = ferrotrace:stop(Trace),
    Growth = (erlang:memory(processes) - Before) / 1.0e6,
    [{"MB that 5,000 loops grow by with -> return, in 2,000,000 messages", Growth, none}].

-spec deep_stack() -> [row()].
deep_stack() ->
    Items = lists:seq(1, 150000),
    Map = fun() -> bench:timed(fun() -> lists:map(fun ?MODULE:subject/1, Items) end) / 1.0e6 end,
    Untraced = Map(),
    _ = start("bench_harm:subject -> stack", #{}),
    Saved = 10 * ?BUDGET * erlang:system_info(schedulers_online),
    [{"ms that -> stack adds to a lists:map over 150,000 items", Map() - Untraced, {at_most, 3 * Saved}}].

%% Loads so many modules, `generated_1` and on, with ten functions each.
-spec generate(pos_integer()) -> [module()].
generate(Count) ->
    Functions = [
        {function, 1, list_to_atom([$f, Digit]), 0, [{clause, 1, [], [], [{atom, 1, ok}]}]} || Digit <- "0123456789"
    ],
    Load = fun(Number) ->
        Module = list_to_atom(lists:concat([generated_, Number])),
        {ok, Module, Code} = compile:forms([{attribute, 1, module, Module} | Functions], [export_all, no_ssa_opt]),
        {module, Module} = code:load_binary(Module, "", Code),
        Module
    end,
    lists:map(Load, lists:seq(1, Count)).

-spec polling() -> [row()].
polling() ->
    _ = generate(5000),
    Idle = bench:cpu_percent(5000),
    _ = start("all", #{}),
    timer:sleep(1000),
    %% The reading of the clocks is traced too, so the window is long.
    Polling = bench:cpu_percent(20000) - Idle,
    [{"percent of the CPU for \"all\" on an idle node with 5,000 modules", Polling, {at_most, 1}}].

-spec many_traces() -> [row()].
many_traces() ->
    case list_to_integer(erlang:system_info(otp_release)) >= 27 of
        true ->
            Load = fun Load() -> timer:sleep(5), lists:foreach(fun ?MODULE:subject/1, lists:seq(1, 300)), Load() end,
            _ = spawn(Load),
            Untraced = bench:cpu_percent(5000),
            _ = [start("bench_harm:subject", #{ring => 1 bsl 20, buffer => 1 bsl 20}) || _ <- lists:seq(1, 64)],
            Traced = bench:median(tl([bench:cpu_percent(5000) || _ <- lists:seq(0, 5)])),
            [{"percent of the CPU for 64 traces with the default budget", Traced - Untraced, {at_most, 13}}];
        false ->
            []
    end.

%% Keeps every scheduler busy with calls into these modules, and gives the counter of its rounds.
-spec keep_busy([module()]) -> counters:counters_ref().
keep_busy(Modules) ->
    Counter = counters:new(1, []),
    Loop = fun Loop() ->
        lists:foreach(fun(Module) -> Module:f0() end, Modules),
        counters:add(Counter, 1, 1),
        Loop()
    end,
    _ = [spawn(Loop) || _ <- lists:seq(1, erlang:system_info(schedulers_online))],
    Counter.

-spec many_modules() -> [row()].
many_modules() ->
    Modules = generate(5000),
    Counter = keep_busy(lists:sublist(Modules, 1995, 10)),
    Untraced = count_for(Counter, 2000) / 2000,
    Before = counters:get(Counter, 1),
    Ms = bench:timed(fun() -> start(lists:sublist(Modules, 2000), #{}) end) / 1.0e6,
    Meanwhile = (counters:get(Counter, 1) - Before) / Ms,
    [
        {"seconds to start 2,000 modules among 5,000, with every scheduler busy", Ms / 1000, none},
        {"the work meanwhile, over its untraced time", Untraced / Meanwhile, none}
    ].

-spec program() -> [row()].
program() ->
    %% Of an application that is no part of OTP, as far as "program" can tell.
    _ = application:load(compiler),
    _ = application:load(ssl),
    Modules = lists:append([element(2, application:get_key(Name, modules)) || Name <- [compiler, ssl]]),
    ok = application:load({application, shop, [{modules, Modules}]}),
    {ok, _} = application:ensure_all_started(ferrotrace),
    _ = [spawn(fun() -> spin(counters:new(1, [])) end) || _ <- lists:seq(1, 4)],
    Label = lists:concat(["seconds to load and start a program of ", length(Modules), " modules beside 4 spinning"]),
    [{Label, bench:timed(fun() -> start("program", #{}) end) / 1.0e9, {at_most, 5}}].

%% A stall shows as the time by which a process that wakes every millisecond is late.
-spec crowd() -> [row()].
crowd() ->
    {ok, _} = application:ensure_all_started(ferrotrace),
    lists:foreach(fun(_) -> spawn(fun serve/0) end, lists:seq(1, ?CROWD)),
    timer:sleep(1000),
    Longest = atomics:new(1, []),
    Watch = fun Watch(Ms) ->
        Slept = bench:timed(fun() -> timer:sleep(1) end) div 1000000,
        Scheduled = receive {monitor, _, long_schedule, Info} -> proplists:get_value(timeout, Info) after 0 -> 0 end,
        atomics:put(Longest, 1, lists:max([Ms, Slept, Scheduled])),
        Watch(atomics:get(Longest, 1))
    end,
    _ = erlang:system_monitor(spawn(fun() -> Watch(0) end), [{long_schedule, 10}]),
    Began = erlang:monotonic_time(millisecond),
    Trace = start([], #{events => [send]}),
    Started = erlang:monotonic_time(millisecond),
    {ok, #{reason := stopped}} = ferrotrace:stop(Trace),
    Stopped = erlang:monotonic_time(millisecond),
    timer:sleep(100),
    [
        {"ms of the longest stall, for events on 500,000 processes", atomics:get(Longest, 1), {at_most, 100}},
        {"seconds to start that trace", (Started - Began) / 1000, none},
        {"seconds to stop it", (Stopped - Started) / 1000, {at_most, 5}}
    ].

-spec rotation() -> [row()].
rotation() ->
    Run = fun(Files) ->
        Folder = bench:scratch("rotation"),
        ok = filelib:ensure_path(Folder),
        Options = #{file => Folder ++ "/%i.ftr", rotate => {4096, Files}, budget => infinity},
        Write = fun(_) -> ?MODULE:subject(rand:bytes(3000)) end,
        Trace = start("bench_harm:subject", Options#{buffer => 256 bsl 20}),
        Cpu = bench:cpu_time(fun() ->
            lists:foreach(Write, lists:seq(1, 10000)),
            await_written(Trace)
        end),
        {ok, _} = ferrotrace:stop(Trace),
        ok = file:del_dir_r(Folder),
        Cpu
    end,
    Rounds = bench:rounds(4, [{few, fun() -> Run(10) end}, {many, fun() -> Run(100000) end}]),
    Ratio = bench:ratio(many, few, Rounds),
    [{"CPU for a rotation that keeps 10,000 files, over one that keeps 10", Ratio, {at_most, 1.5}}].

-spec await_written(ferrotrace:trace()) -> ok.
await_written(Trace) ->
    #{bytes := Before} = ferrotrace:info(Trace),
    timer:sleep(300),
    case ferrotrace:info(Trace) of
        #{bytes := Before} -> ok;
        #{} -> await_written(Trace)
    end.
