%% Adds up the processes of a look by kind and place, and those groups by kind for the `kinds` record.
-module(ferrotrace_groups).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-include("ferrotrace_census.hrl").

-export([of_look/1, kinds/3]).

-export_type([counts/0]).

%% A record has this many kinds by each measure.
-define(LEADERS, [{count, 8}, {growth, 6}, {memory, 5}, {binaries, 4}]).
%% A kind whose processes have so many bytes each is told of in more detail.
-define(BIG, 100000).

%% How many processes each kind had at the first look, if it had several.
-type counts() :: #{ferrotrace_kind:t() => pos_integer()} | none.

-spec of_look(ferrotrace_census:look()) -> [#group{}].
of_look(#{processes := Processes, number := Number}) ->
    Key = fun(#process{kind = Kind, place = Place, status = Status}) -> {Kind, Place, status(Status)} end,
    Group = fun({{Kind, Place, Status}, [#process{worked_at = Time} | _] = Members}) ->
        add(Members, Number, #group{kind = Kind, place = Place, status = Status, members = Members, worked_at = Time})
    end,
    Counted = [Process || #process{weight = Weight, kind = Kind} = Process <- Processes, Weight > 0, Kind =/= undefined],
    lists:map(Group, maps:to_list(maps:groups_from_list(Key, Counted))).

-spec status(atom()) -> waiting | suspended | running.
status(Status) when Status =:= waiting; Status =:= suspended -> Status;
status(_) -> running.

-spec add([#process{}], Look :: pos_integer(), #group{}) -> #group{}.
add([], _, Group) ->
    Group;
add([#process{weight = Weight, first_look = First, is_young = IsYoung} = Process | Others], Number, Group) ->
    Of = fun(true) -> Weight; (false) -> 0 end,
    add(Others, Number, Group#group{
        count = Group#group.count + Weight,
        born = Group#group.born + Of(IsYoung andalso First =:= Number),
        worked = Group#group.worked + Of(First < Number andalso Process#process.worked_in =:= Number),
        young = Group#group.young + Of(IsYoung),
        memory = Group#group.memory + Weight * Process#process.memory,
        binaries = Group#group.binaries + Weight * element(1, Process#process.contents),
        worked_at = max(Group#group.worked_at, Process#process.worked_at)
    }).

%% The entries of the record: the kinds that lead by some measure.
-spec kinds([#group{}], ferrotrace_census:look(), counts()) -> {[map()], counts()}.
kinds(Groups, #{ended := Ended, time := Now}, First) ->
    ByKind = maps:groups_from_list(fun(#group{kind = Kind}) -> Kind end, Groups),
    Sum = fun(Field, Some) -> lists:sum([element(Field, One) || One <- Some]) end,
    Counts = maps:map(fun(_, Some) -> Sum(#group.count, Some) end, ByKind),
    Baseline = case First of none -> maps:filter(fun(_, Count) -> Count > 1 end, Counts); _ -> First end,
    Measure = fun
        (count, Kind, _) -> map_get(Kind, Counts);
        (growth, Kind, _) -> map_get(Kind, Counts) - maps:get(Kind, Baseline, 1);
        (memory, _, Some) -> Sum(#group.memory, Some);
        (binaries, _, Some) -> Sum(#group.binaries, Some)
    end,
    Leaders = [
        Kind
     || {Name, Most} <- ?LEADERS,
        All <- [[{Measure(Name, Each, Some), Each} || {Each, Some} <- maps:to_list(ByKind)]],
        {_, Kind} <- ferrotrace_census:greatest(1, Most, All)
    ],
    Deaths = maps:groups_from_list(fun(#process{kind = Kind}) -> Kind end, Ended),
    Entry = fun(Kind) ->
        Some = map_get(Kind, ByKind),
        #group{members = [#process{pid = Pid, parent = Parent} | _]} = lists:last(lists:keysort(#group.count, Some)),
        (heaps(Some, Sum(#group.memory, Some) div map_get(Kind, Counts)))#{
            kind => ferrotrace_kind:as_recorded(Kind),
            pid => Pid,
            parent => Parent,
            count => map_get(Kind, Counts),
            born => Sum(#group.born, Some),
            died => Sum(#process.weight, maps:get(Kind, Deaths, [])),
            memory => Sum(#group.memory, Some),
            binaries => Sum(#group.binaries, Some),
            still_ns => 1000000 * (Now - lists:max([Time || #group{worked_at = Time} <- Some]))
        }
    end,
    {lists:map(Entry, lists:uniq(Leaders)), Baseline}.

-spec heaps([#group{}], MeanMemory :: non_neg_integer()) -> #{stack | in_use | survived => non_neg_integer()}.
heaps(Groups, Memory) when Memory >= ?BIG ->
    Sum = fun(Position) ->
        lists:sum([
            Weight * element(Position, Contents)
         || #group{members = Members} <- Groups, #process{weight = Weight, contents = Contents} <- Members
        ])
    end,
    #{stack => Sum(2), in_use => Sum(3), survived => Sum(4)};
heaps(_, _) ->
    #{}.
