%% How true the CPU samples are, and what it costs to leave sampling on.
-module(bench_sample).

-export([run/0, service/0, truth/1, samples/1]).

-export_type([sampler/0]).

-define(ROUNDS, 10).
-define(ALONE_REQUESTS, 500).
-define(SAMPLED_MS, 800).
-define(SERVICE_CORES, 1.3).
-define(TIMER_MS, 20000).
-define(IDLE_MS, 4000).

%% Samples the calling VM while the fun runs. Gives the fun's result, and the samples.
-type sampler() :: fun((Hertz :: pos_integer(), fun(() -> term())) -> {term(), [map()]}).

-spec run() -> ok.
run() ->
    truth(fun inside/2),
    io:format("~nCPU samples at 99 Hz on an idle node with 64 schedulers~n"),
    idle_cost(),
    bench:row("bytes of a file for each sample of a service of a hundred servers", bytes_per_sample(), {at_most, 40}).

-spec inside(pos_integer(), fun(() -> Result)) -> {Result, [map()]}.
inside(Hertz, Work) ->
    {ok, Trace} = ferrotrace:start([], #{sample_cpu => Hertz}),
    Result = Work(),
    {ok, _} = ferrotrace:stop(Trace),
    {Result, samples(Trace)}.

-spec truth(sampler()) -> ok.
truth(Sampler) ->
    io:format("~nCPU samples of a server with seven kinds of work~n"),
    Flags = [[] | [["+JPperf", "fp"] || erlang:system_info(otp_release) >= "26"]],
    lists:foreach(fun(Some) -> accuracy(Some, Sampler) end, Flags),
    io:format("~nTwo functions that do equal work at each tick of a timer, on a node that is otherwise idle~n"),
    lists:foreach(fun(Interval) -> timer_split(Interval, Sampler) end, [4, 10, 12, 20, 100]).

-spec accuracy([string()], sampler()) -> ok.
accuracy(Flags, Sampler) ->
    Rounds = bench:in_peer(Flags ++ bench:no_busy_waiting(), fun() ->
        Server = ft_work:start(),
        [round_of(Server, Sampler) || _ <- lists:seq(1, ?ROUNDS)]
    end),
    Samples = lists:append([Some || {_, Some, _} <- Rounds]),
    Timed = shares(lists:append([Times || {Times, _, _} <- Rounds])),
    Sampled = shares([{ft_work:kind_of(Stack), Ns} || #{stack := Stack, ns := Ns} <- Samples]),
    Differences = [abs(maps:get(Kind, Sampled, 0) - Share) || {Kind, Share} <- maps:to_list(Timed)],
    Stacks = [Sample || #{pid := Pid} = Sample <- Samples, is_pid(Pid)],
    Whole = [Sample || Sample <- Stacks, not is_map_key(cut_at, Sample)],
    Coverage = lists:sum([Ns || #{ns := Ns} <- Samples]) / lists:sum([Cpu || {_, _, Cpu} <- Rounds]),
    io:format("  with the flags ~p, timed alone and sampled:~n   ", [Flags]),
    Show = fun(Kind) -> io:format(" ~s ~.1f ~.1f,", [Kind, map_get(Kind, Timed), maps:get(Kind, Sampled, 0.0)]) end,
    lists:foreach(Show, ft_work:kinds()),
    io:nl(),
    bench:row("the greatest difference in shares, in points", lists:max(Differences), {at_most, 8}),
    bench:row("the samples' time off the VM's CPU time, in percent", abs(100 * Coverage - 100), {at_most, 10}),
    bench:row("stacks that reach their root, in percent", 100 * length(Whole) / length(Stacks), {at_least, 97}).

%% Gives each kind's CPU time alone, the samples of all kinds together, and the VM's CPU time meanwhile.
-spec round_of(pid(), sampler()) -> {[{atom(), integer()}], [map()], integer()}.
round_of(Server, Sampler) ->
    Time = fun(Kinds) ->
        bench:cpu_time(fun() -> ft_work:request(Server, lists:append(lists:duplicate(?ALONE_REQUESTS, Kinds))) end)
    end,
    %% In the mix, each request ends in a collection, so that no kind pays for its own garbage.
    Collections = Time([collections]),
    Alone = fun(collections) -> Collections; (Kind) -> Time([Kind, collections]) - Collections end,
    Times = [{Kind, Alone(Kind)} || Kind <- ft_work:kinds()],
    Serve = fun() -> serve_until(Server, erlang:monotonic_time(millisecond) + ?SAMPLED_MS) end,
    {Cpu, Samples} = Sampler(1000, fun() -> bench:cpu_time(Serve) end),
    {Times, Samples, Cpu}.

-spec serve_until(pid(), integer()) -> ok.
serve_until(Server, Until) ->
    ft_work:request(Server, ft_work:kinds()),
    case erlang:monotonic_time(millisecond) < Until of
        true -> serve_until(Server, Until);
        false -> ok
    end.

-spec samples(ferrotrace:source()) -> [map()].
samples(Source) ->
    Keep = fun({ferrotrace, cpu, Sample, _}, Samples) -> [Sample | Samples]; (_, Samples) -> Samples end,
    element(2, {ok, _, _} = ferrotrace:fold(Keep, [], Source)).

-spec shares([{atom(), integer()}]) -> #{atom() => float()}.
shares(Times) ->
    ByKind = maps:remove(other, maps:groups_from_list(fun({Kind, _}) -> Kind end, fun({_, Ns}) -> Ns end, Times)),
    All = lists:sum(lists:append(maps:values(ByKind))),
    maps:map(fun(_, Some) -> 100 * lists:sum(Some) / All end, ByKind).

%% Each tick gives work for a fifth of the interval. The standard error is that of tossing a coin for each sample.
-spec timer_split(Interval :: pos_integer(), sampler()) -> ok.
timer_split(Interval, Sampler) ->
    [First, Second] = bench:in_peer([], fun() ->
        Steps = round(100000 * Interval * 1.0e5 / bench:cpu_time(fun() -> ft_work:first_half(100000) end)),
        Tick = fun() -> receive tick -> ft_work:first_half(Steps), ft_work:second_half(Steps), ok end end,
        {ok, _} = timer:send_interval(Interval, spawn(ft_work, loop, [Tick]), tick),
        {_, Samples} = Sampler(99, fun() -> timer:sleep(?TIMER_MS) end),
        Stacks = [Stack || #{stack := Stack} <- Samples],
        [length([Stack || Stack <- Stacks, lists:keymember(Half, 2, Stack)]) || Half <- [first_half, second_half]]
    end),
    Label = io_lib:format("every ~b ms: ~b to ~b samples, in standard errors off even", [Interval, First, Second]),
    bench:row(Label, abs(First - Second) / math:sqrt(max(1, First + Second)), {at_most, 3}).

-spec idle_cost() -> ok.
idle_cost() ->
    Rounds = bench:in_peer(["+S", "64:64"], fun() ->
        Idle = fun() -> timer:sleep(1500), bench:cpu_time(fun() -> timer:sleep(?IDLE_MS) end) end,
        Under = fun(Options) ->
            {ok, Trace} = ferrotrace:start([], Options),
            try Idle() after ferrotrace:stop(Trace) end
        end,
        Traced = [{bare, fun() -> Under(#{}) end}, {sampled, fun() -> Under(#{sample_cpu => true}) end}],
        bench:rounds(5, [{untraced, Idle} | Traced])
    end),
    Over = fun(Other) ->
        bench:median([map_get(sampled, Round) - map_get(Other, Round) || Round <- Rounds]) / ?IDLE_MS / 1.0e4
    end,
    bench:row("percent of one core, beyond a trace that samples nothing", Over(bare), {at_most, 0.5}),
    bench:row("the same beyond no trace", Over(untraced)).

%% A paced service of a hundred servers. Its pace is set by the machine's speed, as a service that has
%% fallen behind would be measured by its backlog.
-spec service() -> fun((Ms :: pos_integer()) -> ok).
service() ->
    Servers = [ft_work:start() || _ <- lists:seq(1, 100)],
    Kinds = [loops, bifs, tables, maps, nif],
    EachOnce = fun() -> lists:foreach(fun(Server) -> ft_work:request(Server, Kinds) end, Servers) end,
    PeriodMs = ceil(bench:median([bench:cpu_time(EachOnce) || _ <- lists:seq(1, 9)]) / 1.0e6 / ?SERVICE_CORES),
    fun(Ms) ->
        Start = erlang:monotonic_time(millisecond),
        Client = fun(Offset, Server) ->
            Request = fun(Due) ->
                Timer = erlang:start_timer(Start + Due, self(), due, [{abs, true}]),
                receive {timeout, Timer, due} -> ft_work:request(Server, Kinds) end
            end,
            spawn_monitor(fun() -> lists:foreach(Request, lists:seq(Offset rem PeriodMs, Ms - 1, PeriodMs)) end)
        end,
        Clients = [Client(Offset, Server) || {Offset, Server} <- lists:enumerate(Servers)],
        lists:foreach(fun({_, Monitor}) -> receive {'DOWN', Monitor, _, _, normal} -> ok end end, Clients)
    end.

-spec bytes_per_sample() -> float().
bytes_per_sample() ->
    Path = bench:scratch("samples.ftr"),
    bench:in_peer([], fun() ->
        Serve = service(),
        {ok, Trace} = ferrotrace:start([], #{sample_cpu => true, file => Path, overwrite => true}),
        Serve(20000),
        {ok, #{bytes := Bytes}} = ferrotrace:stop(Trace),
        Bytes / length(samples(Path))
    end).
