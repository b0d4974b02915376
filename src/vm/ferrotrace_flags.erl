%% Brings the flags on processes and ports in line with those that are wanted, a few at a time.
%%
%% Flags spread by themselves, to new processes and to children, and the VM keeps no list of who has
%% them. So a change first reviews everyone who may have flags, and then enrols those who are to get them.
-module(ferrotrace_flags).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/1, want/3, step/1, pending/1, is_settled/1]).

-export_type([t/0, population/0]).

-define(PORT_FLAGS, [ports, send, 'receive']).

-type tracee() :: pid() | port().
%% Who is to have flags. Its `id` stays the same when only a name's process changes.
-type population() :: #{
    id := reference(),
    group := all | new | existing | none,
    %% Those that `procs` lists, and whether each one's children inherit its flags.
    listed := #{tracee() => boolean()},
    %% The same for any other that has flags.
    inherit := boolean()
}.
%% `newcomers` stands for the processes that were born since the list was made.
-type task() :: ferrotrace_vm:who() | {newcomers, [pid()]}.

-record(flags, {
    vm :: ferrotrace_vm:t(),
    population :: population() | undefined,
    wanted = [] :: [atom()],
    %% The flags that someone may still have from before.
    stale = [] :: [atom()],
    to_review = [] :: [task()],
    %% Whether the review takes all flags from those who are not in the population.
    is_evicting = false :: boolean(),
    to_enrol = [] :: [task()],
    %% While no flag at all is wanted, nothing else says who is in the population.
    parked = [] :: [ferrotrace_vm:who()]
}).

-opaque t() :: #flags{}.

-spec new(ferrotrace_vm:t()) -> t().
new(Vm) ->
    #flags{vm = Vm}.

%% The flags for new processes and ports change at once, and all others in `step/1`.
-spec want(population(), [atom()], t()) -> t().
want(#{id := Id} = New, Wanted, #flags{population = #{id := Id} = Old} = Flags) ->
    Successors = maps:keys(maps:without(maps:keys(map_get(listed, Old)), map_get(listed, New))),
    Followed = Flags#flags{population = New, to_enrol = Successors ++ Flags#flags.to_enrol},
    case Flags#flags.wanted of
        Wanted -> Followed;
        _ -> change_flags(Wanted, Followed)
    end;
want(New, Wanted, Flags) ->
    change_population(New, Wanted, Flags).

-spec change_flags([atom()], t()) -> t().
change_flags(Wanted, #flags{population = #{group := Group} = Population} = Flags) ->
    Changed = set_for_new(replace(Wanted, Flags#flags{parked = []})),
    Unflagged = Flags#flags.parked ++ Flags#flags.to_enrol,
    case Group of
        all -> Changed#flags{to_review = [], to_enrol = existing(Group)};
        existing -> Changed#flags{to_review = holders(Population, Flags), to_enrol = [existing_ports | Unflagged]};
        _ -> Changed#flags{to_review = holders(Population, Flags), to_enrol = Unflagged}
    end.

-spec change_population(population(), [atom()], t()) -> t().
change_population(#{group := Group, listed := Listed} = New, Wanted, #flags{population = Old} = Flags) ->
    Holders =
        case Group of
            _ when Group =:= all; Group =:= existing -> [];
            %% Those that are born from now on are in the new population, and stay.
            new -> [Who || Who <- holders(Old, Flags), not is_tuple(Who)];
            none -> holders(Old, Flags)
        end,
    Changed = set_for_new(replace(Wanted, Flags#flags{population = New})),
    Changed#flags{
        to_review = Holders ++ [Who || Who <- Flags#flags.to_review, not is_tuple(Who)],
        is_evicting = Group =:= new orelse Group =:= none,
        to_enrol = existing(Group) ++ maps:keys(Listed),
        parked = []
    }.

-spec replace([atom()], t()) -> t().
replace(Wanted, #flags{wanted = Old, stale = Stale} = Flags) ->
    Flags#flags{wanted = Wanted, stale = lists:usort(Old ++ Stale)}.

-spec existing(all | new | existing | none) -> [ferrotrace_vm:who()].
existing(Group) when Group =:= all; Group =:= existing -> [existing_processes, existing_ports];
existing(_) -> [].

%% Everyone who may have flags now.
-spec holders(population() | undefined, t()) -> [task()].
holders(_, #flags{wanted = [], stale = []}) ->
    [];
holders(#{group := none, inherit := false, listed := Listed}, #flags{is_evicting = false}) ->
    maps:keys(Listed);
holders(_, _) ->
    Processes = processes(),
    erlang:ports() ++ Processes ++ [{newcomers, Processes}].

-spec set_for_new(t()) -> t().
set_for_new(#flags{population = #{group := Group}, wanted = Wanted} = Flags) ->
    ForNew = case Group of _ when Group =:= all; Group =:= new -> Wanted; _ -> [] end,
    lists:foreach(fun(Who) -> set(Who, ForNew, Flags) end, [new_processes, new_ports]),
    Flags.

%% How many processes and ports are still to be looked at.
-spec pending(t()) -> non_neg_integer().
pending(#flags{to_review = Review, to_enrol = Enrol}) ->
    length(Review) + length(Enrol).

-spec is_settled(t()) -> boolean().
is_settled(#flags{to_review = Review, to_enrol = Enrol}) ->
    Review =:= [] andalso Enrol =:= [].

%% Deals with one process or port, or with one group.
-spec step(t()) -> {more, t()} | done.
step(#flags{to_review = [{newcomers, Known} | Rest]} = Flags) ->
    {more, Flags#flags{to_review = (processes() -- Known) ++ Rest}};
step(#flags{to_review = [Who | Rest], vm = Vm} = Flags) ->
    case ferrotrace_vm:has_flags(Vm, Who) of
        true -> {more, review(Who, Flags#flags{to_review = Rest})};
        false -> {more, Flags#flags{to_review = Rest}}
    end;
step(#flags{to_enrol = [existing_processes | Rest]} = Flags) ->
    case ferrotrace_crowd:is_crowded() of
        true -> {more, Flags#flags{to_enrol = processes() ++ Rest}};
        false -> {more, enrol(existing_processes, Flags#flags{to_enrol = Rest})}
    end;
step(#flags{to_enrol = [Who | Rest]} = Flags) ->
    {more, enrol(Who, Flags#flags{to_enrol = Rest})};
step(#flags{stale = [], is_evicting = false}) ->
    done;
step(Flags) ->
    {more, Flags#flags{stale = [], is_evicting = false}}.

-spec review(tracee(), t()) -> t().
review(Who, #flags{is_evicting = true, population = #{listed := Listed}} = Flags) when not is_map_key(Who, Listed) ->
    set(Who, [], Flags),
    Flags;
review(Who, Flags) ->
    enrol(Who, Flags).

-spec enrol(ferrotrace_vm:who(), t()) -> t().
enrol(Who, #flags{wanted = Wanted, parked = Parked, population = #{group := Group}} = Flags) ->
    set(Who, Wanted, Flags),
    case Wanted of
        [] when Group =/= all -> Flags#flags{parked = [Who | Parked]};
        _ -> Flags
    end.

%% Flags are added before others are taken away, so that the tracer stays on a process throughout. For new
%% processes and ports it is the other way round, as taking any flag from those takes the tracer too.
-spec set(ferrotrace_vm:who(), [atom()], t()) -> ok.
set(Who, Wanted, #flags{vm = Vm, stale = Stale, population = #{listed := Listed, inherit := Inherit}}) ->
    {On, Former} =
        case is_port(Who) orelse Who =:= new_ports orelse Who =:= existing_ports of
            true when is_map_key(Who, Listed) -> {for_ports(Wanted), for_ports(Stale)};
            true -> {for_unlisted_ports(Wanted), for_ports(Stale)};
            false -> {for_process(Wanted, maps:get(Who, Listed, Inherit)), for_process(Stale, true)}
        end,
    Change = fun
        ({_, []}) -> ok;
        ({How, Some}) -> ferrotrace_vm:set_flags(Vm, Who, How, Some)
    end,
    case Who =:= new_processes orelse Who =:= new_ports of
        true -> lists:foreach(Change, [{false, Former -- On}, {true, On}]);
        false -> lists:foreach(Change, [{true, On}, {false, Former -- On}])
    end.

-spec for_ports([atom()]) -> [atom()].
for_ports(Flags) ->
    [Flag || Flag <- Flags, lists:member(Flag, ?PORT_FLAGS)].

%% A port that `procs` does not list is traced only with the class `ports`.
-spec for_unlisted_ports([atom()]) -> [atom()].
for_unlisted_ports(Flags) ->
    case lists:member(ports, Flags) of
        true -> for_ports(Flags);
        false -> []
    end.

-spec for_process([atom()], Inherit :: boolean()) -> [atom()].
for_process([], _) -> [];
for_process(Flags, true) -> [set_on_spawn | Flags -- [ports]];
for_process(Flags, false) -> Flags -- [ports].
