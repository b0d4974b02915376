%% Leaves the recipe for production on the broker for an hour, with spikes of load, and checks that nothing grows.
-module(ft_rabbit_hour).
-include_lib("stdlib/include/assert.hrl").

-export([run/1]).

-import(ft_rabbit, [call/3]).

-define(STRETCH_MS, 300000).
-define(STRETCHES, 12).
%% So many more messages are published at once in each stretch.
-define(SPIKE, 200000).

run(Sent) ->
    {Url, _} = ft_pyroscope:start(http, [200]),
    true = call(code, add_patha, [filename:absname("ferrotrace/ebin")]),
    {ok, _} = call(ferrotrace, start, [[], (ft_pyroscope:recipe(Url, filename:absname("on.ftr")))#{owner => none}]),
    [First | Later] = [stretch(Number, Sent) || Number <- lists:seq(1, ?STRETCHES)],
    Last = lists:last(Later),
    ?assertEqual(maps:with([threads, descriptors], First), maps:with([threads, descriptors], Last)),
    ?assertMatch(#{atoms := Atoms} when Atoms < map_get(atoms, First) + 100, Last),
    ?assertMatch(#{vm_kib := Kib} when Kib < 1.1 * map_get(vm_kib, First), Last),
    ?assertMatch(#{push := #{dropped := 0, sent := Pushed}} when Pushed > 200, Last).

%% A push has a socket open for a moment, so the fewer of two counts is taken.
stretch(Number, Sent) ->
    timer:sleep(?STRETCH_MS div 5),
    counters:sub(Sent, 1, ?SPIKE),
    timer:sleep(?STRETCH_MS * 4 div 5),
    Folder = "/proc/" ++ call(os, getpid, []),
    Count = fun(Part) -> timer:sleep(200), length(filelib:wildcard(Folder ++ Part)) end,
    {ok, Status} = file:read_file(Folder ++ "/status"),
    {match, [Resident]} = re:run(Status, "VmRSS:\\s+(\\d+)", [{capture, all_but_first, list}]),
    Figures = maps:merge(maps:with([push, bytes], call(ferrotrace, info, [always])), #{
        resident_kib => list_to_integer(Resident),
        vm_kib => call(erlang, memory, [total]) div 1024,
        atoms => call(erlang, system_info, [atom_count]),
        threads => Count("/task/*"),
        descriptors => min(Count("/fd/*"), Count("/fd/*"))
    }),
    _ = ft:flush(),
    io:format("after ~2w minutes: ~0p~n", [Number * ?STRETCH_MS div 60000, Figures]),
    Figures.
