%% What it costs a service to have some of its requests followed.
-module(bench_follow).

-export([run/0]).

-define(CONNECTIONS, 20).
%% Each connection makes a request this often, which is 2,000 a second in all.
-define(PERIOD_MS, 10).
-define(WINDOW_MS, 2000).

-spec run() -> ok.
run() ->
    lists:foreach(fun run/1, [5, 40]).

%% The bigger document makes a request about as dear as one to Phoenix with a query.
-spec run(Parts :: pos_integer()) -> ok.
run(Parts) ->
    io:format("~nFollowing 10 of a service's 2,000 requests a second, with documents of ~b parts~n", [Parts]),
    {Rounds, Followed} = bench:in_peer(bench:no_busy_waiting(), fun() -> measure(Parts) end),
    bench:row("the service's CPU time over untraced", bench:ratio(following, untraced, Rounds), {at_most, 1.02}),
    bench:row("the same for an untraced control", bench:ratio(control, untraced, Rounds)),
    Untraced = bench:median([Cpu || #{untraced := Cpu} <- Rounds]),
    bench:row("an untraced request's CPU time, in microseconds", Untraced / 1000 / requests_in_window()),
    bench:row("requests followed, each second", Followed * 1000 / ?WINDOW_MS).

-spec measure(Parts :: pos_integer()) -> {bench:rounds(), Followed :: non_neg_integer()}.
measure(Parts) ->
    _ = ft_service:start(),
    Untraced = fun() -> bench:cpu_time(fun() -> serve(Parts) end) end,
    Following = fun() -> element(1, while_following(Untraced)) end,
    Rounds = bench:rounds(24, [{untraced, Untraced}, {control, Untraced}, {following, Following}]),
    {ok, Requests, _} = ferrotrace:requests(element(2, while_following(Untraced))),
    {Rounds, length(Requests)}.

-spec while_following(fun(() -> Result)) -> {Result, ferrotrace:trace()}.
while_following(Fun) ->
    {ok, Trace} = ferrotrace:start([], #{follow => "ft_service:request/2", events => [log]}),
    Result = Fun(),
    {ok, #{muted := [], muted_events := [], dropped := 0}} = ferrotrace:stop(Trace),
    {Result, Trace}.

-spec requests_in_window() -> pos_integer().
requests_in_window() ->
    ?CONNECTIONS * ?WINDOW_MS div ?PERIOD_MS.

%% A request encodes a document, and has two workers, three calls and a cast.
-spec serve(Parts :: pos_integer()) -> ok.
serve(Parts) ->
    Document = lists:duplicate(Parts, bench_load:argument()),
    Encode = fun() -> iolist_to_binary(io_lib:format("~0p", [Document])) end,
    Steps = [Encode, {call, pricer}, {workers, 2, [{call, pricer}]}, {cast, audit}],
    Start = erlang:monotonic_time(millisecond),
    Request = fun(Due) ->
        Timer = erlang:start_timer(Start + Due, self(), due, [{abs, true}]),
        receive {timeout, Timer, due} -> ft_service:request(Due, Steps) end
    end,
    Connect = fun(Number) ->
        spawn_monitor(fun() -> lists:foreach(Request, lists:seq(Number rem ?PERIOD_MS, ?WINDOW_MS - 1, ?PERIOD_MS)) end)
    end,
    Await = fun({_, Monitor}) -> receive {'DOWN', Monitor, _, _, normal} -> ok end end,
    lists:foreach(Await, lists:map(Connect, lists:seq(1, ?CONNECTIONS))).
