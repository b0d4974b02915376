%% What counting spans costs the process that emits them.
-module(bench_spans).

-export([run/0]).

-define(ROUNDS, 12).
-define(EVENTS, 200000).
-define(QUERY, <<
    "SELECT u0.\"id\", u0.\"name\", u0.\"email\", u0.\"inserted_at\", u0.\"updated_at\" FROM \"users\" AS u0 "
    "WHERE (u0.\"shop_id\" = $1) AND (u0.\"name\" = $2) ORDER BY u0.\"id\" LIMIT 10"
>>).

-spec run() -> ok.
run() ->
    io:format("~nThe microseconds that spans => true adds to one of telemetry's events~n"),
    ft_service:load_telemetry(),
    Conn = maps:merge(maps:from_keys(lists:seq(1, 24), nil), #{method => <<"GET">>, status => 200}),
    Route = #{conn => Conn, route => <<"/users/:id">>, plug => controller, plug_opts => show},
    Events = [
        {"a route", [[phoenix, router_dispatch, stop], #{duration => 350000}, Route]},
        {"a query", [[shop, repo, query], #{total_time => 200000, queue_time => 900}, #{query => ?QUERY}]},
        {"any other span", [[shop, price, stop], #{duration => 9000}, #{}]},
        {"the start of a span", [[shop, price, start], #{}, #{}]}
    ],
    lists:foreach(fun({Name, Arguments}) -> bench:row(Name, cost(Arguments), {at_most, 2}) end, Events).

-spec cost([term()]) -> float().
cost(Arguments) ->
    Plain = fun() -> element(1, timer:tc(fun() -> emit(?EVENTS, Arguments) end)) / ?EVENTS end,
    Counted = fun() ->
        {ok, Trace} = ferrotrace:start([], #{spans => true}),
        try Plain() after ferrotrace:stop(Trace) end
    end,
    Rounds = bench:rounds(?ROUNDS, [{plain, Plain}, {counted, Counted}]),
    bench:median([With - Without || #{plain := Without, counted := With} <- Rounds]).

-spec emit(non_neg_integer(), [term()]) -> ok.
emit(0, _) -> ok;
emit(Count, Arguments) -> apply(telemetry, execute, Arguments), emit(Count - 1, Arguments).
