%% The source of the `levels` records of `sample_processes`: how much the node uses of what is limited, and who
%% owns that. Where a level keeps rising, it has `ferrotrace_callers` find the code that raises it.
-module(ferrotrace_levels).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(ferrotrace_source).

-export([interval/1, init/1, sample/2]).

-define(LIMITED, [
    {processes, process_count, process_limit}, {ports, port_count, port_limit}, {atoms, atom_count, atom_limit}
]).
%% Levels change slowly.
-define(SHORTEST_MS, 200).
%% After a count of the owners, the descriptors and the bookkeeping, this many times as long passes before the next.
-define(REST, 40).
%% A level is traced at most so many times in a row, and then not for this long.
-define(TRIES, 3).
-define(PAUSE_MS, 60000).
%% Monitors, links and timers are suspect if they take this much in all, and this much for each process.
-define(MUCH_BOOKKEEPING, 500000).
-define(MUCH_PER_PROCESS, 400).

%% What tells whether there is something to look into.
-type gauges() :: #{atom() => integer()}.

-record(levels, {
    recorder :: ferrotrace_recorder:t(),
    owners = ferrotrace_owners:new() :: ferrotrace_owners:t(),
    %% That of counting them.
    pace :: ferrotrace_pace:t(),
    %% Of the last three samples, the latest first.
    history = [] :: [gauges()],
    %% How often each has been traced in a row, and at which monotonic millisecond last.
    traced = #{} :: #{ferrotrace_callers:topic() => {Tries :: pos_integer(), integer()}},
    %% The process of the VM's that copies replaced persistent terms into every heap that uses them.
    collector :: [pid()]
}).

-spec interval(ferrotrace_options:t()) -> pos_integer() | off.
interval(#{sample_processes := Ms}) when is_integer(Ms) -> max(?SHORTEST_MS, Ms);
interval(#{}) -> off.

-spec init(ferrotrace_source:context()) -> #levels{}.
init(#{recorder := Recorder, plan := #{options := Options}}) ->
    First = [list_to_pid("<0." ++ integer_to_list(Number) ++ ".0>") || Number <- lists:seq(0, 9)],
    %% A question can cost a process a reduction, and those of the purger tell when code was purged.
    Others = First -- [whereis(erts_code_purger)],
    Collector = [Pid || Pid <- Others, {_, {erts_literal_area_collector, _, _}} <- [process_info(Pid, initial_call)]],
    #levels{recorder = Recorder, pace = ferrotrace_pace:new(Options, 0.15, ?REST), collector = Collector}.

-spec sample(ferrotrace_source:occasion(), #levels{}) -> #levels{}.
sample(snapshot, Levels) ->
    Levels;
sample(Occasion, #levels{recorder = Recorder, history = History} = Levels) ->
    {Detail, Counted} = in_detail(Occasion, Levels),
    InVm = [{Name, {erlang:system_info(Count), erlang:system_info(Limit)}} || {Name, Count, Limit} <- ?LIMITED],
    Reading = maps:merge(maps:from_list([{tables, erlang:system_info(ets_count)} | InVm]), Detail),
    ferrotrace_recorder:sample(Recorder, levels, undefined, Reading#{links => links()}),
    Next = Counted#levels{history = lists:sublist([gauges(Reading, Levels) | History], 3)},
    if Occasion =:= periodic -> look_into(suspects(Next#levels.history), Next); true -> Next end.

-spec in_detail(ferrotrace_source:occasion(), #levels{}) -> {map(), #levels{}}.
in_detail(Occasion, #levels{owners = Earlier, pace = Pace} = Levels) ->
    Start = erlang:monotonic_time(microsecond),
    case Occasion =:= periodic andalso not ferrotrace_pace:is_due(Pace) of
        true ->
            {#{}, Levels};
        false ->
            {{Entries, Owners}, InOs} = {ferrotrace_owners:count(Earlier), ferrotrace_os:levels()},
            Bookkeeping = [{bookkeeping, Bytes} || Bytes <- [ferrotrace_size:bookkeeping_bytes()], Bytes =/= unknown],
            End = erlang:monotonic_time(microsecond),
            Detail = maps:merge(InOs, maps:from_list([{owners, Entries} | Bookkeeping])),
            {Detail, Levels#levels{owners = Owners, pace = ferrotrace_pace:rest(End - Start, Pace)}}
    end.

%% The other nodes for which bytes wait, with how many.
-spec links() -> [{node(), pos_integer()}].
links() ->
    Queued = fun({_, Port}) ->
        case is_port(Port) andalso erlang:port_info(Port, queue_size) of
            {_, Bytes} when Bytes > 0 -> Bytes;
            _ -> undefined
        end
    end,
    {Answers, _} = ferrotrace_ask:each(Queued, erlang:system_info(dist_ctrl)),
    [{Node, Bytes} || {{Node, _}, Bytes} <- ferrotrace_census:greatest(2, 4, Answers)].

-spec gauges(Reading :: map(), #levels{}) -> gauges().
gauges(Reading, #levels{collector = Collector}) ->
    Used = maps:map(fun(_, {Count, _}) -> Count; (_, Count) -> Count end, maps:remove(owners, Reading)),
    Files = [{files, Count - map_get(ports, Used)} || #{descriptors := Count} <- [Used]],
    (maps:merge(Used, maps:from_list(Files)))#{
        modules => length(erlang:loaded()),
        literals => lists:sum([Count || Pid <- Collector, {_, Count} <- [process_info(Pid, reductions)]])
    }.

%% Loading code makes atoms too, and purging it gives the collector work.
-spec suspects(History :: [gauges()]) -> [ferrotrace_callers:topic()].
suspects([Now, Before, _] = History) ->
    Rise = fun(Name) ->
        case [Value || #{Name := Value} <- History] of
            [Last, Middle, First] -> min(Last - Middle, Middle - First);
            [Last, First] -> Last - First;
            _ -> 0
        end
    end,
    LoadsCode = map_get(modules, Now) =/= map_get(modules, Before),
    [Bytes | _] = [Known || #{bookkeeping := Known} <- History] ++ [0],
    IsBookkeeping = Bytes >= ?MUCH_BOOKKEEPING andalso Bytes >= ?MUCH_PER_PROCESS * map_get(processes, Now),
    Tests = [
        {atoms, Rise(atoms) > 0 andalso not LoadsCode},
        {persistent_terms, Rise(literals) > 0 andalso not LoadsCode},
        {ports, Rise(ports) > max(0, 2 * Rise(processes))},
        {files, Rise(files) > 0},
        {tables, Rise(tables) > 0},
        {monitors, IsBookkeeping},
        {timers, IsBookkeeping}
    ],
    [Topic || {Topic, true} <- Tests];
suspects(_) ->
    [].

%% One that had no caller is tried again, as a slow leak can have no call in so short a time.
-spec look_into([ferrotrace_callers:topic()], #levels{}) -> #levels{}.
look_into(Suspects, #levels{recorder = Recorder, traced = Traced} = Levels) ->
    Now = erlang:monotonic_time(millisecond),
    Recent = maps:filter(fun(_, {_, Time}) -> Now - Time < ?PAUSE_MS end, Traced),
    Tries = fun(Topic) -> element(1, maps:get(Topic, Recent, {0, Now})) end,
    Found = ferrotrace_callers:find([Topic || Topic <- Suspects, Tries(Topic) < ?TRIES]),
    lists:foreach(fun(Record) -> ferrotrace_recorder:sample(Recorder, callers, undefined, Record) end, Found),
    Tried = [
        {Topic, {if Callers =:= [] -> Tries(Topic) + 1; true -> ?TRIES end, Now}}
     || #{topic := Topic, callers := Callers} <- Found
    ],
    Levels#levels{traced = maps:merge(Recent, maps:from_list(Tried))}.
