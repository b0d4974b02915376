%% Ramps a paced load up under the default budget, and holds what tracing costs against the OS's clock.
%%
%% Two VMs run the same load at the same time, and one of them is traced. The cost is the difference in
%% their CPU time. Each step of the ramp is set by what the load would cost with no budget, as a multiple
%% of the budget. RAMP_KINDS="calls print" runs some kinds, and RAMP_WINDOW_MS shortens the windows.
-module(bench_ramp).

-export([run/0, subject/1]).

-define(BUDGET, 5).
-define(STEPS, [0.4, 0.9, 1.5, 4]).
-define(WINDOWS, 3).
-define(PACE_MS, 5).

-type kind() :: {Name :: atom(), ferrotrace:spec(), Options :: fun(() -> map()), Step :: fun(() -> term())}.
-type result() :: #{cost := float(), is_muted := boolean()}.

-spec run() -> ok.
run() ->
    io:format("~nA paced load under the default budget: what tracing costs, as a multiple of that budget~n"),
    Wanted = string:lexemes(os:getenv("RAMP_KINDS", ""), " "),
    Kinds = [Kind || {Name, _, _, _} = Kind <- kinds(), Wanted =:= [] orelse lists:member(atom_to_list(Name), Wanted)],
    lists:foreach(fun ramp/1, Kinds).

-spec kinds() -> [kind()].
kinds() ->
    {Plain, Spec} = {fun() -> #{} end, "bench_ramp:subject"},
    Calling = fun(Argument) -> fun() -> ?MODULE:subject(Argument) end end,
    Call = Calling(bench_load:argument()),
    Map = maps:from_list([{N, <<N:128>>} || N <- lists:seq(1, 5000)]),
    Closures = [fun() -> N end || N <- lists:seq(1, 10)],
    Secrets = maps:from_keys([password, token, user, path, method, host], <<"a short value">>),
    Printing = fun(Options) -> fun() -> Options#{print => null_device(), ring => 16 bsl 20} end end,
    [
        {calls, Spec, Plain, Calling(1)},
        {return, Spec ++ " -> return", Plain, Call},
        {stack, Spec ++ " -> stack", Plain, fun() -> nested(20, Call) end},
        {call_tree, Spec, fun() -> #{call_tree => true} end, Call},
        {messages, "send, receive", Plain, fun() -> self() ! {ping, 1}, receive {ping, _} -> ok end end},
        {big_maps, Spec, Plain, Calling(Map)},
        {closures, Spec, Plain, Calling(Closures)},
        {redact, Spec, fun() -> #{redact => [password, token]} end, Calling([Secrets, Secrets])},
        {print, Spec, Printing(#{}), Call},
        {only, Spec, Printing(#{only => {slower_than, 1000}}), Call},
        {subscriber, Spec, fun() -> #{subscriber => bench_load:sink(), ring => 16 bsl 20} end, Call}
    ].

-spec subject(term()) -> ok.
subject(_) ->
    ok.

-spec nested(non_neg_integer(), fun(() -> term())) -> [term()].
nested(0, Fun) -> [Fun()];
nested(Depth, Fun) -> [Depth | nested(Depth - 1, Fun)].

-spec null_device() -> pid().
null_device() ->
    {ok, Device} = file:open("/dev/null", [write, {encoding, unicode}]),
    Device.

-spec ramp(kind()) -> ok.
ramp({Name, _, _, _} = Kind) ->
    AtBudget = rate_at_budget(Kind),
    Window = list_to_integer(os:getenv("RAMP_WINDOW_MS", "5000")),
    Results = [{Step, measure(Kind, #{}, Step * AtBudget, Window, ?WINDOWS)} || Step <- ?STEPS],
    Notes = [
        io_lib:format("~.1f: ~.2f~s", [float(Step), Cost, mark(IsMuted)])
     || {Step, #{cost := Cost, is_muted := IsMuted}} <- Results
    ],
    Highest = lists:max([Cost || {_, #{cost := Cost}} <- Results]),
    bench:row(io_lib:format("~s, the highest of the steps", [Name]), Highest, {at_most, 1.3}),
    Early = [Step || {Step, #{is_muted := true}} <- Results, Step < 0.5],
    bench:row(io_lib:format("~s, steps below half of the budget with a mute", [Name]), length(Early), {at_most, 0}),
    io:format("    (the budget is ~b steps a second; ~s)~n", [round(AtBudget), lists:join(", ", Notes)]).

-spec mark(boolean()) -> string().
mark(true) -> " muted";
mark(false) -> "".

%% The steps a second at which a trace with no budget costs as much as the default budget.
-spec rate_at_budget(kind()) -> float().
rate_at_budget(Kind) ->
    Closer = fun(_, Rate) ->
        #{cost := Cost} = measure(Kind, #{budget => infinity}, Rate, 500, 3),
        Rate / max(0.1, Cost)
    end,
    lists:foldl(Closer, 10000.0, lists:seq(1, 3)).

%% The cost is the median of the windows after the first.
-spec measure(kind(), map(), Rate :: float(), WindowMs :: pos_integer(), Windows :: pos_integer()) -> result().
measure({_, Spec, Options, Step}, More, Rate, Window, Windows) ->
    Measure = fun() ->
        _ = spawn(fun() -> pace(Step, Rate, erlang:monotonic_time(millisecond), 0) end),
        tl([bench:cpu_percent(Window) || _ <- lists:seq(0, Windows)])
    end,
    Traced = fun() ->
        {ok, Trace} = ferrotrace:start(Spec, maps:merge(Options(), More)),
        Percents = Measure(),
        #{muted := Functions, muted_events := Classes, reason := running} = ferrotrace:info(Trace),
        {Percents, Functions ++ Classes =/= []}
    end,
    Self = self(),
    Beside = spawn_link(fun() -> Self ! {self(), bench:in_peer(bench:no_busy_waiting(), Measure)} end),
    {With, IsMuted} = bench:in_peer(bench:no_busy_waiting(), Traced),
    Without = receive {Beside, Percents} -> Percents end,
    #{cost => (bench:median(With) - bench:median(Without)) / ?BUDGET, is_muted => IsMuted}.

-spec pace(fun(() -> term()), Rate :: float(), Began :: integer(), Done :: non_neg_integer()) -> no_return().
pace(Step, Rate, Began, Done) ->
    timer:sleep(?PACE_MS),
    Due = trunc(Rate * (erlang:monotonic_time(millisecond) - Began) / 1000),
    repeat(Due - Done, Step),
    pace(Step, Rate, Began, Due).

-spec repeat(non_neg_integer(), fun(() -> term())) -> ok.
repeat(0, _) -> ok;
repeat(Count, Step) -> _ = Step(), repeat(Count - 1, Step).
