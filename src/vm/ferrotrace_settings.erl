%% All that a trace has set in the VM, and the one way to change it.
%%
%% `want/3` says what the VM is to have, and `work/2` makes the changes for a short time, so that the
%% trace's process can answer in between. What is wanted may change again before they are all made.
-module(ferrotrace_settings).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/1, vm/1, want/3, hurry/2, work/2, pending/1]).
-export([forget/2, is_traced_on_load/1, find_lost/3, is_intact/2]).

-export_type([t/0]).

-record(settings, {
    vm :: ferrotrace_vm:t(),
    patterns :: ferrotrace_patterns:t(),
    %% Those of the entry functions, and whether the recorder is to be the `seq_trace` tracer.
    entries :: ferrotrace_patterns:t(),
    is_following = false :: boolean(),
    flags :: ferrotrace_flags:t(),
    has_flags = false :: boolean(),
    %% Whether the flags for calls are to go while their patterns stay.
    is_stopping_calls = false :: boolean(),
    on_load = false :: ferrotrace_vm:setting(),
    %% The filters on messages that are set, and those among them that are no longer wanted.
    filters = #{} :: #{send | 'receive' => [tuple()]},
    unwanted_filters = [] :: [send | 'receive']
}).

-opaque t() :: #settings{}.

-spec new(ferrotrace_vm:t()) -> t().
new(Vm) ->
    Settings = #settings{
        vm = Vm,
        patterns = ferrotrace_patterns:new(Vm),
        entries = ferrotrace_patterns:new(Vm),
        flags = ferrotrace_flags:new(Vm)
    },
    case ferrotrace_vm:entry(Vm) of
        none ->
            Settings;
        Entry ->
            ferrotrace_vm:set_messages(Entry, send, ferrotrace_follow:send_filter()),
            Settings#settings{entries = ferrotrace_patterns:new(Entry)}
    end.

-spec vm(t()) -> ferrotrace_vm:t().
vm(#settings{vm = Vm}) ->
    Vm.

%% A filter on messages is set before the flag that it goes with, and removed after it.
-spec want(ferrotrace_target:wanted(), ferrotrace_patterns:tolerance(), t()) -> t().
want(#{kind := Kind, patterns := Patterns, population := Population, flags := Flags} = Wanted, Tolerance, Settings) ->
    #{on_load := OnLoad, filters := Filters, entries := Entries, is_following := IsFollowing} = Wanted,
    Ready = set_on_load(OnLoad, set_filters(Filters, set_following(IsFollowing, Settings))),
    Ready#settings{
        patterns = ferrotrace_patterns:want(Kind, Patterns, Tolerance, Ready#settings.patterns),
        entries = ferrotrace_patterns:want(meta, Entries, none, Ready#settings.entries),
        flags = ferrotrace_flags:want(Population, Flags, Ready#settings.flags),
        is_stopping_calls = Kind =:= local andalso not lists:member(call, Flags),
        has_flags = Flags -- [ports] =/= []
    }.

%% The changes to these modules are made first.
-spec hurry([module()], t()) -> t().
hurry(Modules, #settings{patterns = Patterns} = Settings) ->
    Settings#settings{patterns = ferrotrace_patterns:hurry(Modules, Patterns)}.

-spec set_following(boolean(), t()) -> t().
set_following(Same, #settings{is_following = Same} = Settings) ->
    Settings;
set_following(IsFollowing, #settings{vm = Vm} = Settings) ->
    ferrotrace_tokens:listen(ferrotrace_vm:id(Vm), IsFollowing),
    Settings#settings{is_following = IsFollowing}.

-spec set_filters(ferrotrace_plan:filters(), t()) -> t().
set_filters(Classes, #settings{vm = Vm, filters = Old} = Settings) ->
    Wanted = maps:filter(fun(_, Filter) -> Filter =/= true end, Classes),
    Set = fun({Event, Filter}) -> ferrotrace_vm:set_messages(Vm, Event, Filter) end,
    lists:foreach(Set, maps:to_list(Wanted) -- maps:to_list(Old)),
    Settings#settings{filters = maps:merge(Old, Wanted), unwanted_filters = maps:keys(Old) -- maps:keys(Wanted)}.

-spec set_on_load(ferrotrace_vm:setting(), t()) -> t().
set_on_load(Same, #settings{on_load = Same} = Settings) ->
    Settings;
set_on_load(false, #settings{vm = Vm} = Settings) ->
    true = ferrotrace_vm:set_on_load(Vm, false),
    Traced = [Module || Module <- erlang:loaded(), ferrotrace_vm:is_set(Vm, {Module, module_info, 0}, local)],
    (forget(Traced, Settings))#settings{on_load = false};
set_on_load(MatchSpec, #settings{vm = Vm} = Settings) ->
    case ferrotrace_vm:set_on_load(Vm, MatchSpec) of
        true -> Settings#settings{on_load = MatchSpec};
        false -> Settings
    end.

%% Makes changes until none is left, or the milliseconds are over.
-spec work(pos_integer(), t()) -> {more | done, t()}.
work(Ms, Settings) ->
    work_until(erlang:monotonic_time(millisecond) + Ms, Settings).

-spec work_until(integer(), t()) -> {more | done, t()}.
work_until(Deadline, Settings) ->
    case step(Settings) of
        done ->
            {done, Settings};
        {more, Next} ->
            case erlang:monotonic_time(millisecond) < Deadline of
                true -> work_until(Deadline, Next);
                false -> {more, Next}
            end
    end.

%% Patterns are quicker to change while no process has the flag for them. So they come before flags, unless
%% that flag is to go.
-spec step(t()) -> {more, t()} | done.
step(#settings{is_stopping_calls = true} = Settings) ->
    case step_flags(Settings) of
        done -> {more, Settings#settings{is_stopping_calls = false}};
        More -> More
    end;
step(#settings{patterns = Patterns} = Settings) ->
    case ferrotrace_patterns:step(Patterns) of
        {more, Next} -> {more, Settings#settings{patterns = Next}};
        done -> step_entries(Settings)
    end.

-spec step_entries(t()) -> {more, t()} | done.
step_entries(#settings{entries = Entries} = Settings) ->
    case ferrotrace_patterns:step(Entries) of
        {more, Next} -> {more, Settings#settings{entries = Next}};
        done -> step_flags(Settings)
    end.

-spec step_flags(t()) -> {more, t()} | done.
step_flags(#settings{vm = Vm, flags = Flags, filters = Filters} = Settings) ->
    case {ferrotrace_flags:step(Flags), Settings#settings.unwanted_filters} of
        {{more, Next}, _} ->
            {more, Settings#settings{flags = Next}};
        {done, [Event | Rest]} ->
            ferrotrace_vm:set_messages(Vm, Event, true),
            {more, Settings#settings{filters = maps:remove(Event, Filters), unwanted_filters = Rest}};
        {done, []} ->
            done
    end.

%% How many modules, and how many processes and ports, are still to be dealt with.
-spec pending(t()) -> #{modules := non_neg_integer(), processes := non_neg_integer()}.
pending(#settings{patterns = Patterns, flags = Flags}) ->
    #{modules => ferrotrace_patterns:pending(Patterns), processes => ferrotrace_flags:pending(Flags)}.

%% These modules were loaded anew or removed, so the VM has dropped their patterns.
-spec forget([module()], t()) -> t().
forget(Modules, #settings{patterns = Patterns, entries = Entries, on_load = OnLoad} = Settings) ->
    Settings#settings{
        patterns = ferrotrace_patterns:forget([{Module, OnLoad} || Module <- Modules], Patterns),
        entries = ferrotrace_patterns:forget([{Module, false} || Module <- Modules], Entries)
    }.

%% Whether the VM itself traces each module from the moment that it is loaded.
-spec is_traced_on_load(t()) -> boolean().
is_traced_on_load(#settings{on_load = OnLoad}) ->
    OnLoad =/= false.

%% Those of the modules that have lost a pattern. It looks at up to `Probes` functions of each.
-spec find_lost([module()], Probes :: pos_integer(), t()) -> [module()].
find_lost(Modules, Probes, #settings{patterns = Patterns, entries = Entries}) ->
    lists:uniq([Module || Some <- [Patterns, Entries], Module <- ferrotrace_patterns:find_lost(Modules, Probes, Some)]).

%% False if another tool has cleared the flags of all processes or of one of these, or has taken the place
%% of the `seq_trace` tracer.
-spec is_intact([pid()], t()) -> boolean().
is_intact(Pids, #settings{vm = Vm, has_flags = HasFlags, flags = Flags, is_following = IsFollowing}) ->
    KeepsFlags = not HasFlags orelse not ferrotrace_flags:is_settled(Flags) orelse ferrotrace_vm:keeps_flags(Vm, Pids),
    KeepsFlags andalso (not IsFollowing orelse ferrotrace_tokens:is_listening(ferrotrace_vm:id(Vm))).
