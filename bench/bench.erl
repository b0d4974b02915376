%% Runs the benchmarks and prints a table of ratios.
%%
%% The variants of a comparison take turns within each round, in rotating order. Each round has its own
%% ratio, so that drift in the machine cancels out. The order alone can move that by a fifth, so the
%% result is the geometric mean of each order's median.
-module(bench).

-export([main/1, in_peer/2, rounds/2, spread_rounds/2, median/1, ratio/3, row/3, row/2]).
-export([scratch/1, timed/1, cpu_time/1, cpu_percent/1, no_busy_waiting/0]).

-export_type([rounds/0, target/0]).

-define(VMS, 10).

-type rounds() :: [#{term() => number()}].
-type target() :: {at_most | at_least, number()} | none.

-spec main([string()]) -> no_return().
main([]) ->
    All = "forward start record terms budget ramp harm ring profile sample outside spans follow report reach causes "
        "always",
    main(string:lexemes(All, " "));
main(Sections) ->
    io:format("OTP ~s, ~b schedulers~n", [
        erlang:system_info(otp_release), erlang:system_info(schedulers_online)
    ]),
    [(list_to_atom("bench_" ++ Section)):run() || Section <- Sections],
    halt().

%% Each variant's fun does one run and gives its cost. A first round warms up and is dropped.
-spec rounds(pos_integer(), [{term(), fun(() -> number())}]) -> rounds().
rounds(Count, Variants) ->
    tl([
        begin
            Order = Round rem length(Variants),
            {Front, Back} = lists:split(Order, Variants),
            maps:from_list([{order, Order} | [{Name, Run()} || {Name, Run} <- Back ++ Front]])
        end
     || Round <- lists:seq(0, Count)
    ]).

%% As `rounds/2`, shared among fresh VMs. Each start of a VM favours one variant or another by some
%% percent for as long as it runs, which is too much where the target is near 1.
-spec spread_rounds(pos_integer(), [{term(), fun(() -> number())}]) -> rounds().
spread_rounds(Count, Variants) ->
    lists:append([in_peer([], fun() -> rounds(Count div ?VMS, Variants) end) || _ <- lists:seq(1, ?VMS)]).

%% Runs the fun in a fresh VM with these flags.
-spec in_peer([string()], fun(() -> Result)) -> Result.
in_peer(Flags, Fun) ->
    Paths = [filename:dirname(code:which(Module)) || Module <- [?MODULE, ferrotrace]],
    Arguments = Flags ++ ["-kernel", "logger_level", "error", "-pa" | Paths],
    {ok, Peer, _} = peer:start(#{connection => standard_io, args => Arguments}),
    try peer:call(Peer, erlang, apply, [Fun, []], infinity) after peer:stop(Peer) end.

-spec median([number()]) -> float().
median(Values) ->
    {Count, Sorted} = {length(Values), lists:sort(Values)},
    (lists:nth((Count + 1) div 2, Sorted) + lists:nth(Count div 2 + 1, Sorted)) / 2.

-spec ratio(term(), term(), rounds()) -> number().
ratio(Over, Under, Rounds) ->
    Ratio = fun(Round) -> map_get(Over, Round) / map_get(Under, Round) end,
    ByOrder = maps:values(maps:groups_from_list(fun(#{order := Order}) -> Order end, Ratio, Rounds)),
    math:exp(lists:sum([math:log(median(Ratios)) || Ratios <- ByOrder]) / length(ByOrder)).

-spec row(iodata(), number()) -> ok.
row(Label, Value) ->
    row(Label, Value, none).

-spec row(iodata(), number(), target()) -> ok.
row(Label, Value, Target) ->
    io:format("  ~-72ts ~9.3f  ~s~n", [Label, float(Value), verdict(Value, Target)]).

-spec verdict(number(), target()) -> iodata().
verdict(_, none) -> "";
verdict(Value, {at_most, Most}) -> io_lib:format("<= ~p ~s", [Most, missed(Value > Most)]);
verdict(Value, {at_least, Least}) -> io_lib:format(">= ~p ~s", [Least, missed(Value < Least)]).

-spec missed(boolean()) -> string().
missed(true) -> "MISSED";
missed(false) -> "".

%% A path beside the compiled benchmarks.
-spec scratch(string()) -> file:filename().
scratch(Name) ->
    filename:join(filename:absname(filename:dirname(code:which(?MODULE))), Name).

%% Nanoseconds that Fun takes.
-spec timed(fun(() -> term())) -> integer().
timed(Fun) ->
    Start = erlang:monotonic_time(nanosecond),
    _ = Fun(),
    erlang:monotonic_time(nanosecond) - Start.

%% Nanoseconds that all threads of the OS process run meanwhile, in the kernel too, as Linux tells.
-spec cpu_time(fun(() -> term())) -> integer().
cpu_time(Fun) ->
    Before = run_times(),
    _ = Fun(),
    lists:sum([Time - maps:get(Thread, Before, 0) || {Thread, Time} <- maps:to_list(run_times())]).

%% The part of all the machine's CPUs that the OS process takes in so many milliseconds.
-spec cpu_percent(pos_integer()) -> float().
cpu_percent(Ms) ->
    cpu_time(fun() -> timer:sleep(Ms) end) / (Ms * 10000) / erlang:system_info(schedulers_online).

%% The flags with which a VM's CPU time is all work.
-spec no_busy_waiting() -> [string()].
no_busy_waiting() ->
    ["+sbwt", "none", "+sbwtdcpu", "none", "+sbwtdio", "none"].

-spec run_times() -> #{file:filename() => integer()}.
run_times() ->
    maps:from_list([
        {Path, element(1, string:to_integer(Text))}
     || Path <- filelib:wildcard("/proc/self/task/*/schedstat"), {ok, Text} <- [file:read_file(Path)]
    ]).
