%% Sets and clears a trace's flags and patterns. It hides the difference between trace sessions
%% (OTP 27 and later) and the one legacy tracer (25 and 26), which every tool on the node shares.
%%
%% Each pattern is written to a table before it is set, so that any process can clear it.
-module(ferrotrace_vm).
-include("ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([has_sessions/0, create_table/0, open/2, close/1]).
-export([set_functions/2, functions/1, is_set/2, forget/2, taken_functions/1]).
-export([set_on_load/2]).
-export([set_messages/3, taken_messages/1]).
-export([set_flags/4, has_flags/2, taken/1, gc_tracees/0]).
-export([set_witness/2, has_witness/1]).

-export_type([t/0, kind/0, patterns/0]).

-define(TABLE, ferrotrace_vm).
%% A change costs the same for one function as for all, so from this many on, all are set at once.
-define(MANY_MODULES, 40).

%% A `meta` pattern needs no flag on any process, and so costs nothing to those that never hit it.
-type kind() :: meta | local.
-type patterns() :: #{{atom(), arity()} => ferrotrace_match_spec:t()}.
-type who() :: pid() | port() | existing_processes | existing_ports | new_processes | new_ports.

-record(vm, {id :: pos_integer(), kind :: kind(), session :: term()}).

-opaque t() :: #vm{}.

-spec has_sessions() -> boolean().
has_sessions() ->
    list_to_integer(erlang:system_info(otp_release)) >= 27.

%% Through `apply`, as the module does not exist before OTP 27.
-spec trace(atom(), [term()]) -> term().
trace(Function, Arguments) ->
    erlang:apply(binary_to_atom(<<"trace">>), Function, Arguments).

-spec create_table() -> ok.
create_table() ->
    ?TABLE = ets:new(?TABLE, [named_table, public, ordered_set]),
    ok.

-spec open({ferrotrace_tracer, pos_integer()}, kind()) -> t().
open({_, Id} = Tracer, Kind) ->
    Session = case has_sessions() of true -> trace(session_create, [ferrotrace, Tracer, []]); false -> legacy end,
    #vm{id = Id, kind = Kind, session = Session}.

-spec close(t()) -> ok.
close(#vm{id = Id, session = legacy} = Vm) ->
    _ = [clear_on_load(Vm, MatchSpec) || MatchSpec <- on_load(Vm)],
    set_functions(Vm, maps:map(fun(_, _) -> #{} end, functions(Vm))),
    _ = [
        erlang:trace_pattern(Event, true, [])
     || [Event, Filter] <- ets:match(?TABLE, {{Id, messages, '$1'}, '$2'}),
        {match_spec, Filter} =:= erlang:trace_info(Event, match_spec)
    ],
    _ = [
        erlang:trace_pattern(witness(Module), false, [call_count])
     || [Module] <- ets:match(?TABLE, {{Id, witness, '$1'}, '_'})
    ],
    ets:member(?TABLE, {Id, flags, set}) andalso clear_flags(Vm),
    forget_all(Vm);
close(#vm{session = Session} = Vm) ->
    _ = trace(session_destroy, [Session]),
    forget_all(Vm).

-spec forget_all(t()) -> ok.
forget_all(#vm{id = Id}) ->
    true = ets:match_delete(?TABLE, {{Id, '_', '_'}, '_'}),
    ok.

%%% Functions

%% What is set, by module.
-spec functions(t()) -> #{module() => patterns()}.
functions(#vm{id = Id}) ->
    maps:from_list(ets:select(?TABLE, [{{{Id, module, '$1'}, '$2'}, [], [{{'$1', '$2'}}]}])).

-spec patterns(t(), module()) -> patterns().
patterns(#vm{id = Id}, Module) ->
    case ets:lookup(?TABLE, {Id, module, Module}) of [{_, Patterns}] -> Patterns; [] -> #{} end.

-spec remember(t(), module(), patterns()) -> true.
remember(#vm{id = Id}, Module, Patterns) when map_size(Patterns) =:= 0 -> ets:delete(?TABLE, {Id, module, Module});
remember(#vm{id = Id}, Module, Patterns) -> ets:insert(?TABLE, {{Id, module, Module}, Patterns}).

%% The module was reloaded, which cleared it.
-spec forget(t(), module()) -> true.
forget(Vm, Module) ->
    remember(Vm, Module, #{}).

%% Gives the modules just these patterns, in as few calls as it can.
-spec set_functions(t(), #{module() => patterns()}) -> ok.
set_functions(Vm, Changes) ->
    Wanted =
        case map_size(Changes) > ?MANY_MODULES of
            true -> set_commonest_everywhere(Vm, Changes);
            false -> Changes
        end,
    maps:foreach(fun(Module, Patterns) -> set_module(Vm, Module, Patterns) end, Wanted).

%% Gives the changes that remain to be made.
-spec set_commonest_everywhere(t(), #{module() => patterns()}) -> #{module() => patterns()}.
set_commonest_everywhere(Vm, Changes) ->
    Wanted = maps:merge(maps:merge(maps:from_keys(erlang:loaded(), #{}), functions(Vm)), Changes),
    Everywhere = fun
        (_, false) -> #{};
        (Module, MatchSpec) -> maps:from_keys(ferrotrace_select:functions(Module), MatchSpec)
    end,
    Uniform = [Base || {Module, Patterns} <- maps:to_list(Wanted), [Base] <- [lists:usort(settings(Module, Patterns))]],
    {Count, Base} = commonest(Uniform),
    IsShared = fun(Module) -> foreign(Vm, Module) =/= [] end,
    case map_size(Wanted) - Count < map_size(Changes) andalso not lists:any(IsShared, maps:keys(Wanted)) of
        true ->
            _ = [remember(Vm, Module, Everywhere(Module, Base)) || Base =/= false, Module <- maps:keys(Wanted)],
            set(Vm, {'_', '_', '_'}, Base),
            %% A module may have been loaded in between.
            All = maps:merge(maps:from_keys(erlang:loaded(), #{}), Wanted),
            _ = [remember(Vm, Module, Everywhere(Module, Base)) || Module <- maps:keys(All)],
            All;
        false ->
            Changes
    end.

-spec settings(module(), patterns()) -> [ferrotrace_match_spec:t() | false].
settings(Module, Patterns) ->
    [maps:get(Function, Patterns, false) || Function <- ferrotrace_select:functions(Module)].

-spec commonest([Value]) -> {non_neg_integer(), Value | false}.
commonest(Values) ->
    Counts = maps:groups_from_list(fun(Value) -> Value end, Values),
    lists:max([{0, false} | [{length(Same), Value} || {Value, Same} <- maps:to_list(Counts)]]).

-spec set_module(t(), module(), patterns()) -> true.
set_module(Vm, Module, Given) ->
    Old = patterns(Vm, Module),
    Foreign = if Given =:= Old -> []; true -> foreign(Vm, Module) end,
    Functions = ferrotrace_select:functions(Module) -- Foreign,
    New = maps:with(Functions, Given),
    Differing = fun(From) -> [Function || Function <- Functions, maps:get(Function, New, false) =/= From(Function)] end,
    Changed = Differing(fun(Function) -> maps:get(Function, Old, false) end),
    {_, Base} = commonest(settings(Module, New)),
    Exceptions = Differing(fun(_) -> Base end),
    Set = fun({Name, Arity} = Function) -> set(Vm, {Module, Name, Arity}, maps:get(Function, New, false)) end,
    case Foreign =:= [] andalso 1 + length(Exceptions) < length(Changed) of
        true ->
            remember(Vm, Module, maps:merge(maps:from_keys(Functions, Base), New)),
            set(Vm, {Module, '_', '_'}, Base),
            lists:foreach(Set, Exceptions);
        false ->
            remember(Vm, Module, maps:merge(Old, New)),
            lists:foreach(Set, Changed)
    end,
    remember(Vm, Module, New).

%% Traces every function of each module from the moment it is loaded. False if another tool does.
-spec set_on_load(t(), ferrotrace_match_spec:t()) -> boolean().
set_on_load(#vm{id = Id} = Vm, MatchSpec) ->
    IsFree = info(Vm, on_load, all) =:= false,
    _ = IsFree andalso ets:insert(?TABLE, {{Id, on_load, set}, MatchSpec}) andalso set(Vm, on_load, MatchSpec),
    IsFree.

-spec on_load(t()) -> [ferrotrace_match_spec:t()].
on_load(#vm{id = Id}) ->
    [MatchSpec || {_, MatchSpec} <- ets:lookup(?TABLE, {Id, on_load, set})].

%% Writes down the modules that have got their patterns that way, so that they are cleared too.
-spec clear_on_load(t(), ferrotrace_match_spec:t()) -> term().
clear_on_load(Vm, MatchSpec) ->
    info(Vm, on_load, match_spec) =:= MatchSpec andalso set(Vm, on_load, false),
    [
        remember(Vm, Module, maps:from_keys(ferrotrace_select:functions(Module), MatchSpec))
     || Module <- erlang:loaded(), info(Vm, witness(Module), match_spec) =:= MatchSpec
    ].

-spec set(t(), on_load | {atom(), atom(), arity() | '_'}, ferrotrace_match_spec:t() | false) -> term().
set(#vm{session = legacy, kind = meta, id = Id}, Pattern, MatchSpec) when MatchSpec =/= false ->
    erlang:trace_pattern(Pattern, MatchSpec, [{meta, ferrotrace_tracer, Id}]);
set(#vm{session = legacy, kind = Kind}, Pattern, MatchSpec) ->
    erlang:trace_pattern(Pattern, MatchSpec, [Kind]);
set(#vm{session = Session, kind = Kind}, Pattern, MatchSpec) ->
    trace(function, [Session, Pattern, MatchSpec, [Kind]]).

-spec info(t() | legacy, term(), atom()) -> term().
info(#vm{session = Session}, What, Item) when Session =/= legacy -> value(trace(info, [Session, What, Item]));
info(_, Pid, Item) when is_pid(Pid) -> legacy_process_info(Pid, Item);
info(_, What, Item) -> value(erlang:trace_info(What, Item)).

%% `trace_info` removes a tracer that has ended, in the middle of the process's signals. Up to OTP
%% 25.2 a message or link that follows among those then crashes the VM. So ours claims to be alive
%% while we ask, and is removed with `erlang:trace/3`, which waits until the signals are handled.
%% One process can be spared at a time, as only one trace at a time uses the legacy tracer.
-spec legacy_process_info(pid(), atom()) -> term().
legacy_process_info(Pid, Item) ->
    ferrotrace_tracer:spare(Pid),
    Tracer = value(erlang:trace_info(Pid, tracer)),
    Value =
        case has_ended(Tracer) of
            true -> _ = set_legacy(Pid, false, [all]), [];
            false when Item =:= tracer -> Tracer;
            false -> value(erlang:trace_info(Pid, Item))
        end,
    ferrotrace_tracer:spare(none),
    Value.

-spec has_ended(term()) -> boolean().
has_ended({ferrotrace_tracer, State}) -> ferrotrace_tracer:enabled(trace_status, State, undefined) =:= remove;
has_ended(_) -> false.

-spec value(tuple() | undefined) -> term().
value({_, Module, State}) -> {Module, State};
value({_, Value}) -> Value;
value(undefined) -> undefined.

-spec is_set(t(), mfa()) -> boolean().
is_set(#vm{kind = local} = Vm, Function) -> info(Vm, Function, traced) =:= local;
is_set(#vm{kind = meta, id = Id} = Vm, Function) -> info(Vm, Function, meta) =:= {ferrotrace_tracer, Id}.

%% The functions where setting or clearing our pattern would change another tool's.
-spec foreign(t(), module()) -> [{atom(), arity()}].
foreign(#vm{session = legacy, kind = Kind, id = Id} = Vm, Module) ->
    {Ours, OnLoad} = {patterns(Vm, Module), on_load(Vm)},
    IsForeign = fun({Name, Arity} = Function) ->
        MFA = {Module, Name, Arity},
        case {info(Vm, MFA, traced), Kind} of
            {global, _} -> true;
            {_, meta} -> not lists:member(info(Vm, MFA, meta), [false, [], undefined, {ferrotrace_tracer, Id}]);
            {local, local} -> not lists:member(info(Vm, MFA, match_spec), [maps:get(Function, Ours, none) | OnLoad]);
            _ -> false
        end
    end,
    lists:filter(IsForeign, ferrotrace_select:functions(Module));
foreign(_, _) ->
    [].

%% Those of the functions that another tool traces in a way that we cannot share.
-spec taken_functions([mfa()]) -> [mfa()].
taken_functions(Functions) ->
    IsTaken = fun(MFA) ->
        lists:any(fun(Item) -> not lists:member(info(legacy, MFA, Item), [false, [], undefined]) end, [traced, meta])
    end,
    [MFA || not has_sessions(), MFA <- Functions, IsTaken(MFA)].

%% A witness is a pattern of a kind that other tools leave alone, so that only a reload clears it.
-spec set_witness(t(), module()) -> term().
set_witness(#vm{session = legacy, id = Id}, Module) ->
    has_witness(Module) orelse begin
        ets:insert(?TABLE, {{Id, witness, Module}, true}),
        erlang:trace_pattern(witness(Module), true, [call_count])
    end;
set_witness(_, _) ->
    unneeded.

-spec has_witness(module()) -> boolean().
has_witness(Module) ->
    not has_sessions() andalso is_integer(info(legacy, witness(Module), call_count)).

-spec witness(module()) -> mfa().
witness(Module) ->
    {Module, module_info, 0}.

%%% Messages

-spec set_messages(t(), send | 'receive', [tuple()]) -> term().
set_messages(#vm{session = legacy, id = Id}, Event, Filter) ->
    ets:insert(?TABLE, {{Id, messages, Event}, Filter}),
    erlang:trace_pattern(Event, Filter, []);
set_messages(#vm{session = Session}, Event, Filter) ->
    trace(case Event of send -> send; 'receive' -> recv end, [Session, Filter, []]).

%% The legacy tracer has one filter on sends and one on receives, for all tools.
-spec taken_messages(#{atom() => true | [tuple()]}) -> [send | 'receive'].
taken_messages(Classes) ->
    Uses = fun(Event, Who) -> lists:member(Event, flags(legacy, Who)) end,
    [
        Event
     || not has_sessions(), Event <- [send, 'receive'], #{Event := Filter} <- [Classes],
        info(legacy, Event, match_spec) =/= true orelse
            (Filter =/= true andalso lists:any(fun(Who) -> Uses(Event, Who) end, everyone()))
    ].

%%% Processes and ports

%% One that has just died, or that another tool has just taken, is passed over.
-spec set_flags(t(), who(), boolean(), [atom()]) -> term().
set_flags(#vm{session = legacy} = Vm, Group, false, Flags) when is_atom(Group) ->
    [set_legacy(Who, false, Flags) || Who <- members(Group), has_flags(Vm, Who)];
set_flags(#vm{session = legacy} = Vm, Who, false, Flags) ->
    has_flags(Vm, Who) andalso set_legacy(Who, false, Flags);
set_flags(#vm{session = legacy, id = Id} = Vm, Who, true, Flags) ->
    ets:insert(?TABLE, {{Id, flags, set}, true}),
    IsFree = is_atom(Who) orelse has_flags(Vm, Who) orelse taken([Who]) =:= [],
    IsFree andalso set_legacy(Who, true, [{tracer, ferrotrace_tracer, Id} | Flags]);
set_flags(#vm{session = Session}, Who, How, Flags) ->
    {Function, Target} =
        case Who of
            existing_processes -> {process, existing};
            new_processes -> {process, new};
            existing_ports -> {port, existing};
            new_ports -> {port, new};
            _ when is_pid(Who) -> {process, Who};
            _ -> {port, Who}
        end,
    try trace(Function, [Session, Target, How, Flags]) catch error:badarg when not is_atom(Who) -> 0 end.

-spec set_legacy(who(), boolean(), [term()]) -> non_neg_integer().
set_legacy(Who, How, Flags) ->
    try erlang:trace(Who, How, Flags) catch error:badarg when not is_atom(Who) -> 0 end.

%% A child that is born during this inherits the flags. It loses them when it first runs, as its
%% tracer has ended by then.
-spec clear_flags(t()) -> term().
clear_flags(Vm) ->
    [set_flags(Vm, Group, false, [all]) || Group <- [new_processes, new_ports, existing_processes, existing_ports]].

-spec members(who()) -> [who()].
members(existing_processes) -> processes();
members(existing_ports) -> erlang:ports();
members(One) -> [One].

-spec everyone() -> [who()].
everyone() ->
    [new_processes, new_ports | processes() ++ erlang:ports()].

-spec has_flags(t(), who()) -> boolean().
has_flags(#vm{id = Id} = Vm, Who) ->
    info(Vm, Who, tracer) =:= {ferrotrace_tracer, Id}.

-spec flags(t() | legacy, who()) -> [atom()].
flags(Vm, Who) ->
    case info(Vm, Who, flags) of undefined -> []; Flags -> Flags end.

%% Those that have a tracer already, where they can have only one.
-spec taken([who()]) -> [who()].
taken(Targets) ->
    [
        Who
     || not has_sessions(), Target <- Targets, Who <- members(Target),
        not lists:member(info(legacy, Who, tracer), [[], undefined])
    ].

%% The processes whose garbage collections any session traces. A second session on one crashes the VM.
-spec gc_tracees() -> [who()].
gc_tracees() ->
    %% The legacy tracer is listed as a session, but answers only to erlang:trace_info/2.
    Sessions = [
        case Session of {legacy, default} -> legacy; _ -> Session end
     || has_sessions(), Session <- trace(session_info, [all])
    ],
    Traces = fun(Session, Who) ->
        try
            lists:member(garbage_collection, flags(#vm{id = 1, kind = local, session = Session}, Who))
        catch
            error:badarg -> false
        end
    end,
    lists:usort([Who || Session <- Sessions, Who <- [new_processes | processes()], Traces(Session, Who)]).
