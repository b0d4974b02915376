%% Finds the processes and ports that the `procs` option stands for, and follows names across restarts.
-module(ferrotrace_procs).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([resolve/1, population/1, tracees/1, given_pids/1, count/1, shared_gc/2]).
-export([monitor_names/1, follow/2, is_missing_any/1]).

-export_type([t/0]).

-define(SUPERVISOR_MS, 1000).

-type tracee() :: pid() | port().

%% One item of the `procs` list.
-record(entry, {
    given :: term(),
    %% Who it stands for now.
    found :: tracee() | undefined,
    %% Who gets flags for it, and whether their children inherit them.
    targets = [] :: [{tracee(), boolean()}]
}).

-record(procs, {
    id :: reference(),
    group :: all | new | existing | none,
    entries :: [#entry{}],
    children :: boolean(),
    %% How many there were at first.
    count :: non_neg_integer()
}).

-opaque t() :: #procs{}.

%% Throws if a process does not exist.
-spec resolve(ferrotrace_options:t()) -> t().
resolve(#{procs := Procs, children := Children}) ->
    {Group, Listed} = split(Procs),
    Resolve = fun(Given) ->
        case find(Given) of
            undefined -> throw({no_process, Given});
            Found -> #entry{given = Given, found = Found, targets = targets(Given, Found, Children)}
        end
    end,
    Entries = lists:map(Resolve, Listed),
    Count =
        case Group of
            _ when Group =:= all; Group =:= existing -> erlang:system_info(process_count);
            _ -> map_size(listed(Entries))
        end,
    #procs{id = make_ref(), group = Group, entries = Entries, children = Children, count = Count}.

%% In a list, `all`, `new` and `existing` are groups, unless a process has that name.
-spec split(term()) -> {all | new | existing | none, Listed :: [term()]}.
split(Group) when is_atom(Group) ->
    {Group, []};
split(Entries) ->
    IsGroup = fun(Entry) -> lists:member(Entry, [all, new, existing]) andalso whereis(Entry) =:= undefined end,
    {Groups, Listed} = lists:partition(IsGroup, Entries),
    {case lists:usort(Groups) of [] -> none; [One] -> One; _ -> all end, Listed}.

-spec listed([#entry{}]) -> #{tracee() => boolean()}.
listed(Entries) ->
    %% Of one that is listed twice, the entry that inherits counts.
    maps:from_list(lists:sort([Target || #entry{targets = Targets} <- Entries, Target <- Targets])).

-spec population(t()) -> ferrotrace_flags:population().
population(#procs{id = Id, group = Group, entries = Entries, children = Children}) ->
    IsSupervisor = fun(#entry{given = {supervisor, _}}) -> true; (_) -> false end,
    #{id => Id, group => Group, listed => listed(Entries), inherit => Children orelse lists:any(IsSupervisor, Entries)}.

%% Everyone who would get flags now, as the VM names them.
-spec tracees(t()) -> [ferrotrace_vm:who()].
tracees(#procs{group = all}) -> [new_processes, existing_processes];
tracees(#procs{group = new, entries = Entries}) -> [new_processes | maps:keys(listed(Entries))];
tracees(#procs{group = existing}) -> [existing_processes];
tracees(#procs{entries = Entries}) -> maps:keys(listed(Entries)).

%% Those that the option has as pids.
-spec given_pids(t()) -> [pid()].
given_pids(#procs{entries = Entries}) ->
    [Given || #entry{given = Given} <- Entries, is_pid(Given)].

-spec count(t()) -> non_neg_integer().
count(#procs{count = Count}) ->
    Count.

%% Those whose collections another tool traces, and that could get our flags too. Where flags can
%% spread to processes that do not exist yet, that is all of them.
-spec shared_gc(t(), ferrotrace_vm:t()) -> [ferrotrace_vm:who()].
shared_gc(Procs, Vm) ->
    case population(Procs) of
        #{group := none, inherit := false, listed := Listed} ->
            [Who || Who <- ferrotrace_vm:gc_tracees(Vm), is_map_key(Who, Listed)];
        #{} ->
            ferrotrace_vm:gc_tracees(Vm)
    end.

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

%% The calling process gets a `{ferrotrace_procs, _, process, _, _}` when a name's process dies.
-spec monitor_names(t()) -> ok.
monitor_names(#procs{entries = Entries}) ->
    lists:foreach(fun monitor_name/1, Entries).

-spec monitor_name(#entry{}) -> term().
monitor_name(#entry{given = Given, found = Pid}) when is_pid(Pid), Given =/= Pid ->
    monitor(process, Pid, [{tag, ?MODULE}]);
monitor_name(#entry{}) ->
    ok.

%% Looks every name up again. `IsSafe` says whether a name's new processes may get flags.
-spec follow(fun((t()) -> boolean()), t()) -> t().
follow(IsSafe, #procs{entries = Entries} = Procs) ->
    Procs#procs{entries = [follow_entry(IsSafe, Entry, Procs) || Entry <- Entries]}.

-spec follow_entry(fun((t()) -> boolean()), #entry{}, t()) -> #entry{}.
follow_entry(IsSafe, #entry{given = Given, found = Old} = Entry, #procs{children = Children} = Procs) ->
    case find(Given) of
        Same when Same =:= Old; Same =:= undefined ->
            Entry#entry{found = Same};
        New ->
            try Entry#entry{found = New, targets = targets(Given, New, Children)} of
                Successor ->
                    monitor_name(Successor),
                    case IsSafe(Procs#procs{entries = [Successor]}) of
                        true ->
                            Successor;
                        false ->
                            ferrotrace_own:warn("does not follow ~0tp: another tool traces its GC.", [Given]),
                            Successor#entry{targets = []}
                    end
            catch
                throw:_ -> Entry#entry{found = undefined}
            end
    end.

%% Whether some name has no process just now.
-spec is_missing_any(t()) -> boolean().
is_missing_any(#procs{entries = Entries}) ->
    IsMissing = fun(#entry{given = Given, found = Found}) ->
        Found =:= undefined andalso not is_pid(Given) andalso not is_port(Given)
    end,
    lists:any(IsMissing, Entries).
