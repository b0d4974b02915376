%% The one tracer of OTP 25 and 26, which every tool on the node shares.
%%
%% Each setting is written to a table before it is made. So any process can clear what is ours, and
%% leave what is another tool's.
-module(ferrotrace_legacy).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(ferrotrace_vm).

-export([open/1, close/1, set_functions/4, set_on_load/2, set_messages/3, set_flags/4, is_set/3, has_flags/2]).
-export([taken/2, foreign_functions/3, gc_tracees/1, set_canaries/1, watch_module/2, was_cleared/2, keeps_flags/2]).
-export([create_table/0]).

%% The spec of `erlang:trace_pattern/3` in OTP 25 leaves out its documented forms for messages.
-dialyzer({nowarn_function, [set_messages/3, set_filter/3]}).

-define(TABLE, ferrotrace_vm).
%% The trace's process has this flag, which gives no event, to show when a tool clears all flags.
-define(CANARY_FLAG, scheduler_id).
%% An entry process has two flags beside `send`. The first gives no event, and tells it from the processes of
%% other tools. With `silent` its sends give none either, so the one filter need not hold back anybody's.
-define(ENTRY_FLAG, scheduler_id).
-define(ENTRY_FLAGS, [?ENTRY_FLAG, silent, send]).
%% How many processes lose their flags between two pauses.
-define(BETWEEN_PAUSES, 5000).

%% The recorder's id, which is negated for entry functions. A process has only one tracer, so the flags
%% that those set belong to the id itself.
-type t() :: integer() | none.
%% The match specs that each function of a module may have from us. There are two during a change.
-type written() :: #{{atom(), arity()} => [ferrotrace_match_spec:t()]}.

-spec create_table() -> ok.
create_table() ->
    ?TABLE = ets:new(?TABLE, [named_table, public, ordered_set]),
    ok.

-spec open(t()) -> t().
open(Id) ->
    Id.

-spec set_canaries(t()) -> term().
set_canaries(Id) when Id < 0 ->
    %% This notes that there will be flags to clear.
    set_flags(-Id, self(), true, [?CANARY_FLAG]);
set_canaries(Id) ->
    %% Only a tool that clears every pattern touches this one.
    watch_module(Id, ?MODULE).

-spec close(t()) -> ok.
close(Id) ->
    close_on_load(Id),
    lists:foreach(fun(Kind) -> clear_functions(Id, Kind) end, [meta, local]),
    lists:foreach(fun(Event) -> set_messages(Id, Event, true) end, [send, 'receive']),
    ClearWitness = fun([Module]) -> erlang:trace_pattern(witness(Module), false, [call_count]) end,
    lists:foreach(ClearWitness, ets:match(?TABLE, {{Id, witness, '$1'}, '_'})),
    clear_flags(Id),
    true = ets:match_delete(?TABLE, {{Id, '_', '_'}, '_'}),
    ok.

-spec lookup(tuple(), Default :: term()) -> term().
lookup(Key, Default) ->
    case ets:lookup(?TABLE, Key) of
        [{_, Value}] -> Value;
        [] -> Default
    end.

%%% Functions

-spec set_functions(t(), ferrotrace_vm:pattern(), ferrotrace_vm:kind(), ferrotrace_vm:setting()) -> term().
set_functions(Id, Pattern, Kind, Setting) ->
    New = [Setting || Setting =/= false],
    write_down(Id, Pattern, Kind, fun(Old) -> New ++ Old end),
    _ =
        case Kind of
            meta when Setting =/= false ->
                erlang:trace_pattern(Pattern, sparing_others(Setting, abs(Id)), [{meta, ferrotrace_tracer, Id}]);
            _ ->
                erlang:trace_pattern(Pattern, Setting, [Kind])
        end,
    write_down(Id, Pattern, Kind, fun(_) -> New end).

%% The actions of following, changed so that they leave the processes of other tools alone. `{trace, Off, On}`
%% says whether it has changed anything, and changes nothing in a process that has no tracer.
-spec sparing_others(ferrotrace_match_spec:t(), pos_integer()) -> ferrotrace_match_spec:t().
sparing_others(MatchSpec, Id) ->
    HasOtherTracer =
        case has_flags(Id, new_processes) of
            true -> false;
            false -> {'andalso', {trace, [], [?ENTRY_FLAG]}, {trace, [?ENTRY_FLAG], []}}
        end,
    Spare = fun
        ({trace, [], [send]}) ->
            {'orelse', HasOtherTracer, {trace, [], [{const, {tracer, ferrotrace_tracer, Id}} | ?ENTRY_FLAGS]}};
        ({trace, [send], []}) ->
            {'andalso', {trace, [?ENTRY_FLAG], []}, {trace, ?ENTRY_FLAGS, []}};
        (Action) ->
            Action
    end,
    [{Head, Guards, lists:map(Spare, Body)} || {Head, Guards, Body} <- MatchSpec].

%% Changes what the table says of each function that the pattern covers.
-spec write_down(t(), ferrotrace_vm:pattern(), ferrotrace_vm:kind(), fun((list()) -> list())) -> term().
write_down(Id, {'_', '_', '_'}, Kind, Change) ->
    lists:foreach(fun(Module) -> write_down(Id, {Module, '_', '_'}, Kind, Change) end, erlang:loaded());
write_down(Id, {Module, Name, Arity}, Kind, Change) ->
    Functions = case Arity of '_' -> ferrotrace_select:functions(Module); _ -> [{Name, Arity}] end,
    Write = fun(Function, Written) ->
        case Change(maps:get(Function, Written, [])) of
            [] -> maps:remove(Function, Written);
            MatchSpecs -> Written#{Function => MatchSpecs}
        end
    end,
    case lists:foldl(Write, written(Id, Module, Kind), Functions) of
        Nothing when map_size(Nothing) =:= 0 -> ets:delete(?TABLE, {Id, Kind, Module});
        Written -> ets:insert(?TABLE, {{Id, Kind, Module}, Written})
    end.

-spec written(t(), module(), ferrotrace_vm:kind()) -> written().
written(Id, Module, Kind) ->
    lookup({Id, Kind, Module}, #{}).

%% A wildcard clears many patterns in one change, where no other tool's is among them.
-spec clear_functions(t(), ferrotrace_vm:kind()) -> term().
clear_functions(Id, Kind) ->
    Modules = [Module || [Module] <- ets:match(?TABLE, {{Id, Kind, '$1'}, '_'})],
    IsShared = fun(Module) -> foreign_functions(Id, Module, Kind) =/= [] end,
    case length(Modules) > 40 andalso not lists:any(IsShared, erlang:loaded()) of
        true -> erlang:trace_pattern({'_', '_', '_'}, false, [Kind]);
        false -> lists:foreach(fun(Module) -> clear_module(Id, Module, Kind) end, Modules)
    end.

-spec clear_module(t(), module(), ferrotrace_vm:kind()) -> ok.
clear_module(Id, Module, Kind) ->
    Ours =
        case foreign_functions(Id, Module, Kind) of
            [] -> [{'_', '_'}];
            Foreign -> maps:keys(maps:without(Foreign, written(Id, Module, Kind)))
        end,
    lists:foreach(fun({Name, Arity}) -> erlang:trace_pattern({Module, Name, Arity}, false, [Kind]) end, Ours).

-spec is_set(t(), mfa(), ferrotrace_vm:kind()) -> boolean().
is_set(_, Function, local) -> info(Function, traced) =:= local;
is_set(Id, Function, meta) -> info(Function, meta) =:= {ferrotrace_tracer, Id}.

-spec foreign_functions(t(), module(), ferrotrace_vm:kind()) -> [{atom(), arity()}].
foreign_functions(Id, Module, Kind) ->
    {Written, OnLoad} = {written(Id, Module, local), lookup({Id, on_load, set}, [])},
    IsForeign = fun({Name, Arity} = Function) ->
        is_foreign(Id, {Module, Name, Arity}, Kind, maps:get(Function, Written, []) ++ OnLoad)
    end,
    lists:filter(IsForeign, ferrotrace_select:functions(Module)).

%% A local pattern does not say whose it is, so it is known by its match spec.
-spec is_foreign(t(), mfa(), ferrotrace_vm:kind(), Ours :: [ferrotrace_match_spec:t()]) -> boolean().
is_foreign(Id, MFA, Kind, Ours) ->
    case {info(MFA, traced), Kind} of
        {global, _} -> true;
        {_, meta} -> is_foreign_tracer(Id, info(MFA, meta));
        {local, local} -> not lists:member(info(MFA, match_spec), Ours);
        _ -> false
    end.

%% `ferrotrace_tap` makes way for a trace.
-spec is_foreign_tracer(t(), term()) -> boolean().
is_foreign_tracer(_, {ferrotrace_tracer, {spans, _}}) -> false;
is_foreign_tracer(Id, Tracer) -> not lists:member(Tracer, [false, [], undefined, {ferrotrace_tracer, Id}]).

-spec set_on_load(t(), ferrotrace_vm:setting()) -> boolean().
set_on_load(Id, false) ->
    close_on_load(Id),
    true;
set_on_load(Id, MatchSpec) ->
    case info(on_load, all) of
        false ->
            ets:insert(?TABLE, {{Id, on_load, set}, [MatchSpec]}),
            _ = erlang:trace_pattern(on_load, MatchSpec, [local]),
            true;
        _ ->
            false
    end.

%% Also writes down the modules that have got their patterns on loading, so that they are cleared too.
-spec close_on_load(t()) -> term().
close_on_load(Id) ->
    case lookup({Id, on_load, set}, []) of
        [] ->
            ok;
        [MatchSpec] ->
            _ =
                case info(on_load, match_spec) of
                    MatchSpec -> erlang:trace_pattern(on_load, false, [local]);
                    _ -> 0
                end,
            Traced = [Module || Module <- erlang:loaded(), info(witness(Module), match_spec) =:= MatchSpec],
            WriteDown = fun(Module) -> write_down(Id, {Module, '_', '_'}, local, fun(_) -> [MatchSpec] end) end,
            lists:foreach(WriteDown, Traced),
            ets:delete(?TABLE, {Id, on_load, set})
    end.

%% A witness is a pattern of a kind that other tools leave alone, so that only a reload clears it.
-spec watch_module(t(), module()) -> term().
watch_module(Id, Module) ->
    case has_witness(Module) of
        true ->
            ok;
        false ->
            ets:insert(?TABLE, {{Id, witness, Module}, true}),
            erlang:trace_pattern(witness(Module), true, [call_count])
    end.

-spec was_cleared(t(), module()) -> boolean().
was_cleared(_, Module) ->
    has_witness(Module) orelse not has_witness(?MODULE).

-spec has_witness(module()) -> boolean().
has_witness(Module) ->
    is_integer(info(witness(Module), call_count)).

-spec witness(module()) -> mfa().
witness(Module) ->
    {Module, module_info, 0}.

%%% Messages

%% There is one filter on sends and one on receives, for all tools.
-spec set_messages(t(), send | 'receive', true | [tuple()]) -> term().
set_messages(Id, Event, true) ->
    case has_our_filter(Id, Event) of
        true -> erlang:trace_pattern(Event, true, []);
        false -> 0
    end;
set_messages(Id, send, [{'_', [], Actions}]) when Id < 0 ->
    %% It cannot test a flag: `trace` aborts the VM on a dirty scheduler, where a NIF's send can run this.
    set_filter(Id, send, [{'_', [], Actions -- [{message, false}]}]);
set_messages(Id, Event, Filter) ->
    set_filter(Id, Event, Filter).

-spec set_filter(t(), send | 'receive', [tuple()]) -> term().
set_filter(Id, Event, Filter) ->
    Key = {Id, messages, Event},
    ets:insert(?TABLE, {Key, [Filter | lists:sublist(lookup(Key, []), 1)]}),
    erlang:trace_pattern(Event, Filter, []).

-spec has_our_filter(t(), send | 'receive') -> boolean().
has_our_filter(Id, Event) ->
    lists:member(info(Event, match_spec), lookup({Id, messages, Event}, [])).

%%% Processes and ports

-spec set_flags(t(), ferrotrace_vm:who(), boolean(), [atom()]) -> term().
set_flags(Id, Who, On, Flags) when Id < 0 ->
    set_flags(-Id, Who, On, ?ENTRY_FLAGS ++ Flags);
set_flags(Id, Group, false, Flags) when Group =:= existing_processes; Group =:= existing_ports ->
    take_from_each(Id, members(Group), Flags, ?BETWEEN_PAUSES);
set_flags(Id, Who, false, Flags) ->
    change_flags(Id, Who, false, Flags);
set_flags(Id, Who, true, Flags) ->
    case ets:insert_new(?TABLE, {{Id, flags, set}, true}) of
        true -> set_flags(Id, self(), true, [?CANARY_FLAG]);
        false -> ok
    end,
    case lists:member(Who, [existing_processes, existing_ports]) of
        true -> trace(Who, true, [{tracer, ferrotrace_tracer, Id} | Flags]);
        false -> change_flags(Id, Who, true, Flags)
    end.

%% The caller has high priority, so it pauses for others to get their turn.
-spec take_from_each(t(), [ferrotrace_vm:who()], [atom()], UntilPause :: non_neg_integer()) -> ok.
take_from_each(_, [], _, _) ->
    ok;
take_from_each(Id, Members, Flags, 0) ->
    receive after 1 -> take_from_each(Id, Members, Flags, ?BETWEEN_PAUSES) end;
take_from_each(Id, [Who | Rest], Flags, UntilPause) ->
    _ = change_flags(Id, Who, false, Flags),
    take_from_each(Id, Rest, Flags, UntilPause - 1).

%% Asking whose a process is takes several times as long as changing its flags. So in a crowd the VM is
%% left to refuse another tool's process. It logs an error for each, so after the first we ask again.
-spec change_flags(t(), ferrotrace_vm:who(), On :: boolean(), [atom()]) -> term().
change_flags(Id, Who, On, Flags) ->
    WithTracer = [{tracer, ferrotrace_tracer, Id} | Flags],
    case is_pid(Who) andalso ferrotrace_crowd:is_crowded() andalso not ets:member(?TABLE, {Id, flags, shared}) of
        true ->
            case trace(Who, On, WithTracer) =:= 0 andalso is_process_alive(Who) of
                true -> ets:insert(?TABLE, {{Id, flags, shared}, true});
                false -> ok
            end;
        false ->
            case {On, info(Who, tracer)} of
                {_, {ferrotrace_tracer, Id}} -> trace(Who, On, WithTracer);
                {true, []} -> trace(Who, On, WithTracer);
                _ -> 0
            end
    end.

-spec trace(ferrotrace_vm:who(), boolean(), [term()]) -> non_neg_integer().
trace(Who, On, Flags) ->
    try erlang:trace(Who, On, Flags) catch error:badarg when not is_atom(Who) -> 0 end.

%% A child that is born during this inherits the flags. It loses them when it first runs, as its
%% tracer has ended by then. So does every process if the tracer's module is gone, which makes this fail.
-spec clear_flags(t()) -> ok.
clear_flags(Id) ->
    Groups = [new_processes, new_ports, existing_processes, existing_ports],
    Clear = fun(Group) ->
        try set_flags(Id, Group, false, [all]) catch error:Why when Why =:= badarg; Why =:= undef -> ok end
    end,
    case ets:member(?TABLE, {Id, flags, set}) of
        true -> lists:foreach(Clear, Groups);
        false -> ok
    end.

-spec members(ferrotrace_vm:who()) -> [ferrotrace_vm:who()].
members(existing_processes) -> processes();
members(existing_ports) -> erlang:ports();
members(One) -> [One].

-spec has_flags(t(), ferrotrace_vm:who()) -> boolean().
has_flags(Id, Who) ->
    info(Who, tracer) =:= {ferrotrace_tracer, Id}.

-spec is_free(t(), ferrotrace_vm:who()) -> boolean().
is_free(Id, Who) ->
    lists:member(info(Who, tracer), [[], undefined, {ferrotrace_tracer, Id}]).

-spec keeps_flags(t(), [pid()]) -> boolean().
keeps_flags(Id, Pids) ->
    lists:all(fun(Pid) -> has_flags(Id, Pid) orelse not is_process_alive(Pid) end, [self() | Pids]).

%% A process has one tracer, so `taken` has refused any other that traces its collections.
-spec gc_tracees(t()) -> [].
gc_tracees(_) ->
    [].

%%% Asking

-spec taken(t(), ferrotrace_vm:wish()) -> [term()].
taken(Id, {flags, Targets}) ->
    [Who || Target <- Targets, Who <- members(Target), not is_free(Id, Who)];
taken(Id, {functions, Functions}) ->
    ByModule = maps:groups_from_list(fun({Module, _, _}) -> Module end, Functions),
    Foreign = fun(Module) -> foreign_functions(Id, Module, local) ++ foreign_functions(Id, Module, meta) end,
    [
        MFA
     || {Module, Wanted} <- maps:to_list(ByModule), {Name, Arity} <- lists:usort(Foreign(Module)),
        MFA <- [{Module, Name, Arity}], lists:member(MFA, Wanted)
    ];
taken(Id, {messages, Filters}) ->
    IsTaken = fun({Event, Filter}) ->
        case info(Event, match_spec) of
            true -> Filter =/= true andalso is_used_by_others(Id, Event);
            _ -> not has_our_filter(Id, Event)
        end
    end,
    [Event || {Event, _} <- lists:filter(IsTaken, maps:to_list(maps:with([send, 'receive'], Filters)))].

-spec is_used_by_others(t(), send | 'receive') -> boolean().
is_used_by_others(Id, Flag) ->
    Uses = fun(Who) ->
        Flags = info(Who, flags),
        is_list(Flags) andalso lists:member(Flag, Flags) andalso not has_flags(Id, Who)
    end,
    lists:any(Uses, [new_processes, new_ports | processes() ++ erlang:ports()]).

-spec info(term(), atom()) -> term().
info(Pid, Item) when is_pid(Pid) -> ask_process(Pid, Item);
info(What, Item) -> value(erlang:trace_info(What, Item)).

%% `trace_info` removes a tracer that has ended, in the middle of the process's signals. Up to OTP
%% 25.2 a message or link that follows among those then crashes the VM. So ours claims to be alive
%% while we ask, and is removed with `erlang:trace/3`, which waits until the signals are handled.
-spec ask_process(pid(), atom()) -> term().
ask_process(Pid, Item) ->
    ferrotrace_tracer:protect_tracer(Pid),
    Tracer = value(erlang:trace_info(Pid, tracer)),
    Value =
        case has_ended(Tracer) of
            true -> _ = trace(Pid, false, [all]), [];
            false when Item =:= tracer -> Tracer;
            false -> value(erlang:trace_info(Pid, Item))
        end,
    ferrotrace_tracer:protect_tracer(none),
    Value.

-spec has_ended(term()) -> boolean().
has_ended({ferrotrace_tracer, State}) -> ferrotrace_tracer:enabled(trace_status, State, undefined) =:= remove;
has_ended(_) -> false.

-spec value(tuple() | undefined) -> term().
value({_, Module, State}) -> {Module, State};
value({_, Value}) -> Value;
value(undefined) -> undefined.
