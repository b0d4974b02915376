%% Runs the benchmarks and prints a table of ratios.
%%
%% The variants of a comparison take turns within each round, in rotating order. A ratio is the
%% median over the rounds of that round's own ratio, so that drift in the machine cancels out.
-module(bench).

-export([main/1, rounds/2, median/1, ratio/3, row/3, row/2, scratch/1, timed/1]).

-export_type([rounds/0]).

-type rounds() :: [#{term() => number()}].
-type target() :: {at_most | at_least, number()} | none.

-spec main([string()]) -> no_return().
main([]) ->
    main(["forward", "record", "terms", "budget", "ring", "profile"]);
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
            {Front, Back} = lists:split(Round rem length(Variants), Variants),
            maps:from_list([{Name, Run()} || {Name, Run} <- Back ++ Front])
        end
     || Round <- lists:seq(0, Count)
    ]).

-spec median([number()]) -> number().
median(Values) ->
    lists:nth((length(Values) + 1) div 2, lists:sort(Values)).

-spec ratio(term(), term(), rounds()) -> number().
ratio(Over, Under, Rounds) ->
    median([map_get(Over, Round) / map_get(Under, Round) || Round <- Rounds]).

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
