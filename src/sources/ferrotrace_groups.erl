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
    Group = fun({{Kind, Place, Status}, [#process{worked_at = Time} | _] = Members}) ->
        Empty = #group{kind = Kind, place = Place, status = Status, members = Members, worked_at = Time},
        add(Members, Number, Empty, 0, 0, 0)
    end,
    lists:map(Group, maps:to_list(gather(Processes, none, [], #{}))).

%% Neighbours are mostly alike, so a run of them goes into the map at once.
-spec gather([#process{}], Key, Run :: [#process{}], Groups) -> Groups when
    Key :: tuple() | none, Groups :: #{tuple() => [#process{}]}.
gather([#process{weight = Weight, kind = Kind} | Others], Key, Run, Groups) when Weight =:= 0; Kind =:= undefined ->
    gather(Others, Key, Run, Groups);
gather([#process{kind = Kind, place = At, status = Status} = One | Rest], {Kind, At, Status} = Key, Run, Groups) ->
    gather(Rest, Key, [One | Run], Groups);
gather(Processes, Key, [_ | _] = Run, Groups) ->
    gather(Processes, none, [], Groups#{Key => Run ++ maps:get(Key, Groups, [])});
gather([#process{kind = Kind, place = Place, status = Status} = One | Others], _, [], Groups) ->
    gather(Others, {Kind, Place, status(Status)}, [One], Groups);
gather([], _, [], Groups) ->
    Groups.

-spec status(atom()) -> waiting | suspended | running.
status(Status) when Status =:= waiting; Status =:= suspended -> Status;
status(_) -> running.

%% Most processes have done nothing, and add only to the three sums.
-spec add([#process{}], Look :: pos_integer(), #group{}, Sum, Sum, Sum) -> #group{} when Sum :: non_neg_integer().
add([], _, Group, Count, Memory, Binaries) ->
    Group#group{count = Count, memory = Memory, binaries = Binaries};
add([#process{weight = Weight, worked_at = Time} = Process | Others], Number, Group, Count, Memory, Binaries) ->
    #process{is_young = IsYoung, worked_in = Worked, memory = Bytes, contents = {Kept, _, _, _}} = Process,
    IsNews = IsYoung orelse Worked =:= Number orelse Time > Group#group.worked_at,
    Noted = if IsNews -> note(Process, Number, Group); true -> Group end,
    add(Others, Number, Noted, Count + Weight, Memory + Weight * Bytes, Binaries + Weight * Kept).

-spec note(#process{}, Look :: pos_integer(), #group{}) -> #group{}.
note(#process{weight = Weight, first_look = First, is_young = IsYoung} = Process, Number, Group) ->
    Group#group{
        born = Group#group.born + if IsYoung, First =:= Number -> Weight; true -> 0 end,
        worked = Group#group.worked + if First < Number, Process#process.worked_in =:= Number -> Weight; true -> 0 end,
        young = Group#group.young + if IsYoung -> Weight; true -> 0 end,
        worked_at = max(Group#group.worked_at, Process#process.worked_at)
    }.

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
