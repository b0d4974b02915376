%% What a trace that prints says before its first event: what has matched, and when it will stop.
-module(ferrotrace_opening).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([notices/2]).

%% `Matched` has the trace's `functions` and `processes`, and any `warnings`.
-spec notices(ferrotrace_plan:t(), Matched :: map()) -> [unicode:chardata()].
notices(Plan, Matched) ->
    Warnings = [["warning: ", Warning] || Warning <- maps:get(warnings, Matched, [])],
    [[lists:join(", ", what_matched(Plan, Matched)) | when_it_stops(Plan)] | Warnings].

-spec what_matched(ferrotrace_plan:t(), map()) -> [iolist()].
what_matched(#{managed := false}, _) ->
    ["recording"];
what_matched(#{options := #{follow := _}}, #{functions := Functions}) ->
    ["following requests", count(Functions, "function", "functions")];
what_matched(#{options := #{procs := Procs, events := Events}} = Plan, Matched) ->
    #{functions := Functions, processes := Processes} = Matched,
    Recorded = lists:sort(maps:keys(ferrotrace_plan:recorded_classes(Plan))),
    Reported = [Class || Class <- [telemetry, log], lists:member(Class, Events)],
    Classes = [[atom_to_list(Class), " events"] || Class <- Recorded ++ Reported],
    Who = case Procs of new -> "new processes"; _ -> count(Processes, "process", "processes") end,
    case ferrotrace_plan:function_rules(Plan) of
        [] when Classes =/= [] -> Classes ++ [Who];
        _ -> [count(Functions, "function", "functions") | Classes] ++ [Who]
    end.

-spec when_it_stops(ferrotrace_plan:t()) -> iolist().
when_it_stops(#{limit := Limit, options := #{max_events := MaxEvents, max_time := MaxTime} = Options}) ->
    Given =
        case {Options, Limit} of
            {#{max_requests := Requests}, _} when is_integer(Requests) -> {requests, Requests};
            {_, {_, OfCalls}} -> OfCalls;
            {_, none} -> infinity
        end,
    Counts = [count_limit(Most) || Most <- [Given, MaxEvents], Most =/= infinity],
    Times =
        if
            MaxTime =:= infinity -> [];
            Counts =:= []; is_integer(element(1, Given)) -> [["after ", time(MaxTime)]];
            true -> [time(MaxTime)]
        end,
    case Counts ++ Times of
        [] -> [];
        Limits -> ["; stops ", lists:join(" or ", Limits)]
    end.

-spec count_limit(ferrotrace:limit() | {requests, pos_integer()}) -> iolist().
count_limit({requests, Count}) -> ["at ", count(Count, "request", "requests")];
count_limit({Count, Ms}) -> ["above ", count(Count, "event", "events"), " in ", time(Ms)];
count_limit(Count) -> ["at ", count(Count, "event", "events")].

-spec count(non_neg_integer(), string(), string()) -> iolist().
count(1, One, _) -> ["1 ", One];
count(Count, _, Many) -> [integer_to_list(Count), " ", Many].

-spec time(pos_integer()) -> iolist().
time(Ms) when Ms rem 1000 =:= 0 -> [integer_to_list(Ms div 1000), "s"];
time(Ms) -> [integer_to_list(Ms), "ms"].
