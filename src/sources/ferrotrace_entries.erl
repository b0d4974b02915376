%% Tells the recorder in which processes requests may begin, where `procs` chooses some.
%%
%% No flag marks them, so one that is new is found only at the next look. Looks are rarer on a node with many processes.
-module(ferrotrace_entries).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(ferrotrace_source).

-export([interval/1, init/1, sample/2]).

-define(INTERVAL_MS, 1000).
%% So many times as long as a look has taken passes before the next.
-define(REST, 100).

-record(entries, {
    recorder :: ferrotrace_recorder:t(),
    options :: ferrotrace_options:t(),
    at_the_start :: [pid()],
    pace :: ferrotrace_pace:t()
}).

%% For each process that has been looked at: whether its children are chosen.
-type lineage() :: #{pid() | port() => boolean()}.

-spec interval(ferrotrace_options:t()) -> pos_integer() | off.
interval(#{entry_procs := _}) -> ?INTERVAL_MS;
interval(#{}) -> off.

-spec init(ferrotrace_source:context()) -> #entries{}.
init(#{recorder := Recorder, plan := #{options := #{entry_procs := Options}}}) ->
    ferrotrace_recorder:choose_entries(Recorder, []),
    Pace = ferrotrace_pace:new(#{}, 1.0, ?REST),
    #entries{recorder = Recorder, options = Options, at_the_start = processes(), pace = Pace}.

-spec sample(ferrotrace_source:occasion(), #entries{}) -> #entries{}.
sample(Occasion, #entries{pace = Pace} = Entries) ->
    case lists:member(Occasion, [first, periodic]) andalso ferrotrace_pace:is_due(Pace) of
        true ->
            {Took, ok} = timer:tc(fun() -> choose(Entries) end),
            Entries#entries{pace = ferrotrace_pace:rest(Took, Pace)};
        false ->
            Entries
    end.

%% While a name has no process, the last choice stands.
-spec choose(#entries{}) -> ok.
choose(#entries{recorder = Recorder, options = Options, at_the_start = AtTheStart}) ->
    try ferrotrace_procs:population(ferrotrace_procs:resolve(Options)) of
        #{group := Group, listed := Listed} ->
            Children = descendants(maps:filter(fun(_, Inherits) -> Inherits end, Listed)),
            ferrotrace_recorder:choose_entries(Recorder, maps:keys(Listed) ++ members(Group, AtTheStart) ++ Children)
    catch
        throw:_ -> ok
    end.

-spec members(all | new | existing | none, AtTheStart :: [pid()]) -> [pid()].
members(none, _) -> [];
members(existing, AtTheStart) -> AtTheStart;
members(new, AtTheStart) -> processes() -- AtTheStart;
members(all, _) -> processes().

-spec descendants(lineage()) -> [pid() | port()].
descendants(Parents) when map_size(Parents) =:= 0 ->
    [];
descendants(Parents) ->
    [Pid || {Pid, true} <- maps:to_list(lists:foldl(fun add_lineage/2, Parents, processes()))].

%% Each process is asked for its parent once.
-spec add_lineage(pid(), lineage()) -> lineage().
add_lineage(Pid, Known) when is_map_key(Pid, Known) ->
    Known;
add_lineage(Pid, Known) ->
    case process_info(Pid, parent) of
        {parent, Parent} when is_pid(Parent), node(Parent) =:= node() ->
            WithParent = add_lineage(Parent, Known),
            WithParent#{Pid => map_get(Parent, WithParent)};
        _ ->
            Known#{Pid => false}
    end.
