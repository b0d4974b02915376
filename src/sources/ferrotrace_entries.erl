%% Tells the recorder in which processes requests may begin, where `procs` chooses some.
%%
%% No flag marks them, so one that is new is found only at the next look.
-module(ferrotrace_entries).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(ferrotrace_source).

-export([interval/1, init/1, sample/2]).

-define(INTERVAL_MS, 1000).

-type state() :: {ferrotrace_recorder:t(), ferrotrace_options:t(), AtTheStart :: [pid()]}.

-spec interval(ferrotrace_options:t()) -> pos_integer() | off.
interval(#{entry_procs := _}) -> ?INTERVAL_MS;
interval(#{}) -> off.

-spec init(ferrotrace_source:context()) -> state().
init(#{recorder := Recorder, plan := #{options := #{entry_procs := Options}}}) ->
    ferrotrace_recorder:choose_entries(Recorder, []),
    {Recorder, Options, processes()}.

%% While a name has no process, the last choice stands.
-spec sample(ferrotrace_source:occasion(), state()) -> state().
sample(Occasion, {Recorder, Options, AtTheStart} = State) when Occasion =:= first; Occasion =:= periodic ->
    try ferrotrace_procs:population(ferrotrace_procs:resolve(Options)) of
        #{group := Group, listed := Listed} ->
            Parents = maps:filter(fun(_, Inherits) -> Inherits end, Listed),
            Children = [Pid || map_size(Parents) > 0, Pid <- processes(), descends(Pid, Parents)],
            ferrotrace_recorder:choose_entries(Recorder, maps:keys(Listed) ++ members(Group, AtTheStart) ++ Children)
    catch
        throw:_ -> ok
    end,
    State;
sample(_, State) ->
    State.

-spec members(all | new | existing | none, AtTheStart :: [pid()]) -> [pid()].
members(none, _) -> [];
members(existing, AtTheStart) -> AtTheStart;
members(new, AtTheStart) -> processes() -- AtTheStart;
members(all, _) -> processes().

-spec descends(pid(), #{pid() | port() => true}) -> boolean().
descends(Pid, Parents) ->
    case process_info(Pid, parent) of
        {parent, Parent} when is_pid(Parent), node(Parent) =:= node() ->
            is_map_key(Parent, Parents) orelse descends(Parent, Parents);
        _ ->
            false
    end.
