%% What the report of a long trace takes, and how surely `ferrotrace diff` tells a change from noise.
-module(bench_report).

-export([run/0, request/1, parse/1, price/1, render/1]).

-define(PAIRS, 10).
-define(REQUESTS, 4000).
-define(STEPS, 30000).

-spec run() -> ok.
run() ->
    io:format("~nThe report of 200 million events~n"),
    long_trace(),
    io:format("~nOf ~b diffs of two runs, the second with half as many requests~n", [?PAIRS]),
    Timed = ["bench_report:" ++ Name ++ "/1 -> duration" || Name <- ["request", "parse", "price", "render"]],
    %% Ten seconds give each function some 800 samples in the first run. With 100, the change is within the noise.
    diffs("samples", requests_in(10), "bench_report:request/1", #{sample_cpu => 250, detail => stats}),
    diffs("timed calls", ?REQUESTS, Timed, #{detail => minimal}),
    diffs("statistics", ?REQUESTS, Timed, #{detail => stats}).

-spec requests_in(Seconds :: pos_integer()) -> pos_integer().
requests_in(Seconds) ->
    round(Seconds * 1.0e9 / bench:median([bench:timed(fun() -> request(?STEPS) end) || _ <- lists:seq(1, 100)])).

-spec long_trace() -> ok.
long_trace() ->
    {Path, Page} = {bench_profile:record(200), bench:scratch("report.html")},
    Nanoseconds = bench:timed(fun() -> put(peak, bench_profile:peak_of(["report", Path, "-o", Page])) end),
    bench:row("its size, in MB", filelib:file_size(Page) / 1.0e6, {at_most, 10}),
    bench:row("the command's peak memory, in MB", get(peak) / 1000, {at_most, 300}),
    OfTop = bench:timed(fun() -> bench_profile:peak_of(["top", Path]) end),
    bench:row("its time over that of top", Nanoseconds / OfTop),
    ok = file:delete(Path).

-spec diffs(string(), pos_integer(), ferrotrace:spec(), map()) -> ok.
diffs(Measure, Count, Spec, Options) ->
    Record = fun(Name, Requests, Steps) ->
        Path = bench:scratch(Name),
        Work = fun() -> lists:foreach(fun(_) -> ?MODULE:request(Steps) end, lists:seq(1, Requests)) end,
        {ok, _, _} = ferrotrace:run(Work, Spec, Options#{file => Path, overwrite => true}),
        Path
    end,
    Round = fun() ->
        Before = Record("before.ftr", Count, ?STEPS),
        Dearer = rows(Before, Record("dearer.ftr", Count div 2, ?STEPS * 13 div 10)),
        Same = rows(Before, Record("same.ftr", Count div 2, ?STEPS)),
        {hd(Dearer), [Name || [Name, "false"] <- Same]}
    end,
    {Firsts, Alarms} = lists:unzip([Round() || _ <- lists:seq(1, ?PAIRS)]),
    Found = [Noise || ["bench_report:price/1", Noise] <- Firsts],
    bench:row([Measure, ": a function that is 30% dearer comes first"], length(Found), {at_least, ?PAIRS}),
    bench:row([Measure, ": and is beyond the noise"], length([true || "false" <- Found]), {at_least, ?PAIRS}),
    bench:row([Measure, ": the same code is said to have changed"], length([true || [_ | _] <- Alarms]), {at_most, 0}).

%% Each row's name, and whether it is noise.
-spec rows(file:filename(), file:filename()) -> [[string()]].
rows(Before, After) ->
    Words = [os:getenv("FERROTRACE_CLI"), "diff --json --per bench_report:request", Before, After],
    Json = os:cmd(lists:flatten(lists:join(" ", Words))),
    {match, Rows} = re:run(Json, "\"name\": \"(.*)\"[^}]*\"noise\": (\\w+)", [global, {capture, all_but_first, list}]),
    Rows.

-spec request(pos_integer()) -> tuple().
request(Steps) ->
    {?MODULE:parse(?STEPS), ?MODULE:price(Steps), ?MODULE:render(?STEPS)}.

%% Each spends its time in a fun of its own, whose calls are not traced.
-spec parse(pos_integer()) -> [ok].
parse(Steps) -> [(fun Loop(0) -> ok; Loop(N) -> Loop(N - 1 + (N rem 7) div (7 + N rem 3)) end)(Steps)].

-spec price(pos_integer()) -> [ok].
price(Steps) -> [(fun Loop(0) -> ok; Loop(N) -> Loop(N - 1 + (N rem 7) div (7 + N rem 3)) end)(Steps)].

-spec render(pos_integer()) -> [ok].
render(Steps) -> [(fun Loop(0) -> ok; Loop(N) -> Loop(N - 1 + (N rem 7) div (7 + N rem 3)) end)(Steps)].
