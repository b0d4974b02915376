%% Puts a trace's flags on its processes and ports, and follows names across restarts.
-module(ferrotrace_procs).
-include("ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([prepare/1, kind/1, set/2, follow/2, down/1, mute/2, count/1, is_intact/1]).

-export_type([t/0]).

%% After a named process dies, its successor is looked for every millisecond, for this long.
-define(EAGER_MS, 200).
-define(SUPERVISOR_MS, 1000).

-type tracee() :: pid() | port().

-record(procs, {
    vm :: ferrotrace_vm:t() | undefined,
    flags :: [atom()],
    groups :: [existing_processes | existing_ports | new_processes | new_ports],
    %% Each entry of the `procs` list, and who it stands for now.
    entries :: [{term(), tracee() | undefined}],
    %% Who is to get flags, and whether their children inherit them.
    targets :: [{tracee(), boolean()}],
    children :: boolean(),
    eager_until :: integer() | undefined
}).

-opaque t() :: #procs{}.

%% Throws if a process does not exist or cannot be shared.
-spec prepare(ferrotrace_plan:t()) -> t().
prepare(#{options := #{procs := Which, children := Children} = Options} = Plan) ->
    Classes = ferrotrace_plan:seen_classes(Plan),
    Ports = lists:member(ports, Classes),
    Existing = [existing_processes | [existing_ports || Ports]],
    New = [new_processes | [new_ports || Ports]],
    Entries = [{Entry, find(Entry)} || is_list(Which), Entry <- Which],
    _ = [throw({no_process, Entry}) || {Entry, undefined} <- Entries],
    #procs{flags = Flags, groups = Groups, targets = Targets} = Procs = #procs{
        flags = flags(Classes, Plan),
        groups = maps:get(Which, #{all => New ++ Existing, new => New, existing => Existing}, []),
        entries = Entries,
        targets = lists:append([targets(Entry, Tracee, Children) || {Entry, Tracee} <- Entries]),
        children = Children
    },
    Hidden = ferrotrace_live:hidden(Options),
    Taken = [Who || Flags =/= [], Who <- ferrotrace_vm:taken(Groups ++ [Tracee || {Tracee, _} <- Targets])] -- Hidden,
    Taken =:= [] orelse throw({already_traced, Taken}),
    Shared = shared_gc(Targets, Procs),
    Shared =:= [] orelse throw({already_traced, {gc, Shared}}),
    Procs.

%% With no flag at all, calls are traced by meta patterns.
-spec flags([ferrotrace_plan:class()], ferrotrace_plan:t()) -> [atom()].
flags([], #{options := #{procs := all, call_tree := false}}) ->
    [];
flags(Classes, #{rules := Rules, watchers := Watchers, options := #{call_tree := CallTree, detail := Detail}}) ->
    Calls = {Rules, Watchers} =/= {[], []},
    CallFlags = [call] ++ [return_to || CallTree] ++ [arity || Detail =/= full],
    lists:map(fun flag/1, Classes) ++ [Flag || Calls, Flag <- CallFlags].

-spec flag(ferrotrace_plan:class()) -> atom().
flag(gc) -> garbage_collection;
flag(running) -> running_procs;
flag(Class) -> Class.

-spec kind(t()) -> ferrotrace_vm:kind().
kind(#procs{flags = [], entries = []}) -> meta;
kind(#procs{}) -> local.

%% Where flags can spread to processes that do not exist yet, any other GC tracer is a danger.
-spec shared_gc([{tracee(), boolean()}], t()) -> [term()].
shared_gc(Targets, #procs{flags = Flags, groups = Groups}) ->
    Spreads = Groups =/= [] orelse lists:keymember(true, 2, Targets),
    [
        Who
     || lists:member(garbage_collection, Flags),
        Who <- ferrotrace_vm:gc_tracees(),
        Spreads orelse lists:keymember(Who, 1, Targets)
    ].

-spec find(term()) -> tracee() | undefined.
find(Pid) when is_pid(Pid) ->
    case node(Pid) =:= node() andalso is_process_alive(Pid) of
        true -> Pid;
        false -> undefined
    end;
find(Port) when is_port(Port) -> case erlang:port_info(Port, id) of undefined -> undefined; _ -> Port end;
find(Name) when is_atom(Name) -> whereis(Name);
find({supervisor, Supervisor}) -> find(Supervisor);
find({global, Name}) -> find({via, global, Name});
find({via, Module, Name}) ->
    try Module:whereis_name(Name) of Pid when is_pid(Pid) -> find(Pid); _ -> undefined catch _:_ -> undefined end.

%% A supervisor's children inherit its flags, so one that restarts is traced from its first step.
-spec targets(term(), tracee(), boolean()) -> [{tracee(), boolean()}].
targets({supervisor, _} = Entry, Supervisor, Children) ->
    Ask = fun() -> exit({tree, try tree(Supervisor, Children) catch _:_ -> none end}) end,
    Helper = ferrotrace_own:spawn(Ask, []),
    Monitor = monitor(process, Helper),
    receive
        {'DOWN', Monitor, _, _, {tree, Tree}} when is_list(Tree) -> Tree;
        {'DOWN', Monitor, _, _, _} -> throw({no_process, Entry})
    after ?SUPERVISOR_MS ->
        demonitor(Monitor, [flush]),
        exit(Helper, kill),
        throw(timeout)
    end;
targets(_, Tracee, Children) ->
    [{Tracee, Children}].

-spec tree(pid(), boolean()) -> [{pid(), boolean()}].
tree(Supervisor, Children) ->
    %% Asking any other server for its children could crash it.
    {supervisor, _, _} = proc_lib:translate_initial_call(Supervisor),
    [{Supervisor, true} | lists:append([
        case Type of
            supervisor -> try tree(Pid, Children) catch _:_ -> [{Pid, true}] end;
            worker -> [{Pid, Children}]
        end
     || {_, Pid, Type, _} <- supervisor:which_children(Supervisor), is_pid(Pid), node(Pid) =:= node()
    ])].

-spec set(t(), ferrotrace_vm:t()) -> t().
set(#procs{flags = Flags, groups = Groups, targets = Targets, children = Children, entries = Entries} = Procs, Vm) ->
    Everyone = [{Group, Children} || Group <- Groups] ++ Targets,
    _ = [set_flags(Vm, Who, Flags, Inherit) || Flags =/= [], {Who, Inherit} <- Everyone],
    %% A flag that gives no event, to notice when another tool clears everyone's.
    Flags =:= [] orelse ferrotrace_vm:set_flags(Vm, self(), true, [arity]),
    lists:foreach(fun watch/1, Entries),
    Procs#procs{vm = Vm}.

-spec set_flags(ferrotrace_vm:t(), term(), [atom()], boolean()) -> term().
set_flags(Vm, Who, Flags, _) when is_port(Who); Who =:= new_ports; Who =:= existing_ports ->
    ferrotrace_vm:set_flags(Vm, Who, true, [Flag || Flag <- Flags, lists:member(Flag, [ports, send, 'receive'])]);
set_flags(Vm, Who, Flags, Inherit) ->
    ferrotrace_vm:set_flags(Vm, Who, true, (Flags -- [ports]) ++ [set_on_spawn || Inherit]).

-spec watch({term(), tracee() | undefined}) -> term().
watch({Entry, Pid}) ->
    Entry =/= Pid andalso is_pid(Pid) andalso monitor(process, Pid, [{tag, ?MODULE}]).

%% A named process has died.
-spec down(t()) -> t().
down(#procs{eager_until = Until} = Procs) ->
    Until =:= undefined andalso (self() ! {?MODULE, look}),
    Procs#procs{eager_until = erlang:monotonic_time(millisecond) + ?EAGER_MS}.

%% Looks every name up again.
-spec follow(look | tick, t()) -> t().
follow(Why, #procs{entries = Entries, eager_until = Until} = Procs) ->
    Now = erlang:monotonic_time(millisecond),
    Found = [{Entry, follow(Entry, Old, Procs)} || {Entry, Old} <- Entries],
    Missing = [Entry || {Entry, undefined} <- Found, not is_pid(Entry), not is_port(Entry)],
    case Why of
        tick ->
            Procs#procs{entries = Found};
        look when Missing =/= [], Now < Until ->
            erlang:send_after(1, self(), {?MODULE, look}),
            Procs#procs{entries = Found};
        look ->
            Procs#procs{entries = Found, eager_until = undefined}
    end.

-spec follow(term(), tracee() | undefined, t()) -> tracee() | undefined.
follow(Entry, Old, #procs{vm = Vm, flags = Flags, children = Children} = Procs) ->
    case find(Entry) of
        Same when Same =:= Old; Same =:= undefined ->
            Same;
        New ->
            try targets(Entry, New, Children) of
                Targets ->
                    case [Who || Who <- shared_gc(Targets, Procs), not ferrotrace_vm:has_flags(Vm, Who)] of
                        [] -> [set_flags(Vm, Who, Flags, Inherit) || Flags =/= [], {Who, Inherit} <- Targets];
                        _ -> ferrotrace_own:warn("does not follow ~0tp: another tool traces its GC.", [Entry])
                    end,
                    watch({Entry, New}),
                    New
            catch
                throw:_ -> undefined
            end
    end.

-spec mute([ferrotrace_plan:class()], t()) -> t().
mute(Classes, #procs{vm = Vm, flags = Flags} = Procs) ->
    Muted = lists:map(fun flag/1, Classes),
    OfPorts = [Flag || Flag <- Muted, lists:member(Flag, [ports, send, 'receive'])],
    OfProcesses = Muted -- [ports],
    _ = [
        ferrotrace_vm:set_flags(Vm, Who, false, OfProcesses)
     || OfProcesses =/= [], Who <- [new_processes, existing_processes]
    ],
    _ = [ferrotrace_vm:set_flags(Vm, Who, false, OfPorts) || OfPorts =/= [], Who <- [new_ports, existing_ports]],
    Procs#procs{flags = Flags -- Muted}.

%% How many were there at the start.
-spec count(t()) -> non_neg_integer().
count(#procs{groups = Groups, targets = Targets}) ->
    case lists:member(existing_processes, Groups) of
        true -> erlang:system_info(process_count);
        false -> length(lists:ukeysort(1, Targets))
    end.

%% False once another tool has cleared our flags.
-spec is_intact(t()) -> boolean().
is_intact(#procs{flags = []}) ->
    true;
is_intact(#procs{vm = Vm, entries = Entries}) ->
    Has = fun(Who) -> ferrotrace_vm:has_flags(Vm, Who) orelse find(Who) =:= undefined end,
    Given = [Entry || {Entry, Entry} <- Entries, is_pid(Entry)],
    ferrotrace_vm:has_sessions() orelse lists:all(Has, [self() | lists:sublist(Given, 100)]).
