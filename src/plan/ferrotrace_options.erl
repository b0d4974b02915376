%% Checks options and fills in their defaults. It runs in the caller.
-module(ferrotrace_options).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([check/2, check_changes/2, with_ring/1, known/1, as_map/1, is_durable/1]).
-export([keeps_samples/1, is_counting/1, shown/1]).

-export_type([mode/0, stream/0, t/0, shown/0]).

-type mode() ::
    {calls, ferrotrace:limit()} | {follow, Count :: pos_integer()} | stats | start | {run, Runner :: pid()} | open
    | {stream, stream()} | print | top | memory | processes | stacks | report | dump | spans.
%% A controller that pulls the trace's bytes, and the destinations that it has for them. It becomes the
%% option `stream`, which users cannot give.
-type stream() :: {pid(), [file | print | subscriber, ...]}.
%% With every default. An option that is off is absent.
-type t() :: #{atom() => term()}.
-type shown() :: all | {slower_than, Nanoseconds :: integer()} | exceptions.

-define(KiB, 1024).
-define(MiB, (1024 * ?KiB)).
-define(GiB, (1024 * ?MiB)).
-define(RING, (16 * ?MiB)).
%% How long a trace that is typed for a quick look runs.
-define(BRIEF_MS, 15000).
%% A row of a tree has more beside its terms than a line has.
-define(TREE_WIDTH, 72).

-define(PRINTING, [print, syntax, tree, only, width, fields, strings, inspect]).
-define(PROCESS_COLUMNS, [mailbox, memory, reductions]).
-define(TABULATING, [print, syntax, by, callers, sort, limit, samples]).
-define(SAMPLING, [sample_memory, sample_processes, sample_cpu, spans]).
-define(FOLLOWING, [follow, follow_rate, max_requests]).
%% Those that set something in the VM, which `open` does not do.
-define(SETTING, [procs, children, events, call_tree, budget, within, telemetry_keys | ?FOLLOWING]).
%% Those that `update` can change.
-define(CHANGEABLE, [procs, events, budget, max_time]).

-spec check(mode(), term()) -> {ok, t()} | ferrotrace:error().
check(Mode, Options) ->
    try
        Given = maps:from_list([check_one(Mode, Option) || Option <- pairs(Options)]),
        Checked = maps:filter(fun is_on/2, maps:merge(defaults(Mode, Given), Given)),
        {ok, check_together(Checked)}
    catch
        throw:Reason -> {error, Reason}
    end.

%% The options among the changes of `update`, for a trace that was made in this mode. Throws.
-spec check_changes(start | open, map()) -> t().
check_changes(Mode, Changes) ->
    case maps:keys(maps:without(?CHANGEABLE, Changes)) of
        [] -> maps:from_list([check_one(Mode, Change) || Change <- pairs(Changes)]);
        [Key | _] -> throw({unknown_option, Key})
    end.

%% Adds a ring of the usual size, where there is none.
-spec with_ring(t()) -> t().
with_ring(Options) ->
    maps:merge(#{ring => ?RING}, Options).

%% Whether events are kept anywhere but on their way to a live reader.
-spec is_durable(t()) -> boolean().
is_durable(Options) ->
    maps:with([file, ring, stream], Options) =/= #{}.

%% Whether the trace samples anything, and has somewhere to put it.
-spec keeps_samples(t()) -> boolean().
keeps_samples(Options) ->
    maps:with([follow | ?SAMPLING], Options) =/= #{} andalso
        lists:member(map_get(detail, Options), [full, minimal, stats]).

%% Whether events are only counted, and reach no destination.
-spec is_counting(t()) -> boolean().
is_counting(#{detail := Detail}) ->
    Detail =:= count orelse Detail =:= stats.

%% The option `only`, as the library takes it.
-spec shown(t()) -> shown().
shown(#{only := {slower_than, Ms}}) -> {slower_than, round(Ms * 1000000)};
shown(Options) -> maps:get(only, Options, all).

%% Unchecked. Throws if they are no options at all.
-spec as_map(term()) -> map().
as_map(Options) ->
    maps:from_list([case Pair of {_, _} -> Pair; _ -> throw({bad_options, Pair}) end || Pair <- pairs(Options)]).

-spec pairs(term()) -> [term()].
pairs(Options) when is_map(Options) -> lists:sort(maps:to_list(Options));
pairs(Options) when length(Options) >= 0 -> Options;
pairs(Options) -> throw({bad_options, ferrotrace_push_option:hide(Options)}).

-spec is_on(atom(), term()) -> boolean().
is_on(Key, false) when Key =:= print; Key =:= sample_cpu; Key =:= spans -> false;
is_on(_, _) -> true.

-spec check_one(mode(), term()) -> {atom(), term()}.
check_one(Mode, {push, Value}) ->
    require(lists:member(push, known(Mode)), {unknown_option, push}),
    {push, ferrotrace_push_option:check(Value)};
check_one(Mode, {Key, Value}) ->
    require(lists:member(Key, known(Mode)), {unknown_option, Key}),
    require(Mode =/= open orelse not lists:member(Key, ?SETTING), {not_for_open, Key}),
    require(ferrotrace_values:is_valid(Key, Value) andalso suits(Mode, Key, Value), {bad_option, Key, Value}),
    {Key, ferrotrace_values:normal(Key, Value)};
check_one(_, Other) ->
    throw({bad_options, ferrotrace_push_option:hide(Other)}).

-spec suits(mode(), atom(), term()) -> boolean().
suits(Mode, sort, Column) -> lists:member(Column, ?PROCESS_COLUMNS) =:= (Mode =:= processes);
suits(_, _, _) -> true.

-spec require(boolean(), Otherwise :: term()) -> ok.
require(true, _) -> ok;
require(false, Reason) -> throw(Reason).

-spec known(mode()) -> [atom()].
known(print) ->
    [match, exclude, last | ?PRINTING];
known(top) ->
    [waiting | ?TABULATING];
known(Mode) when Mode =:= dump; Mode =:= spans ->
    [print, syntax, limit];
known(memory) ->
    [print, syntax, limit, interval];
known(processes) ->
    [print, syntax, limit, sort];
known(report) ->
    [print, syntax, file, overwrite, redact];
known(stacks) ->
    [print, syntax, overwrite, samples, waiting, running];
known(_) ->
    [file, overwrite, rotate, ring, ring_file, subscriber, detail, max_term_bytes, redact, buffer,
        suspended, max_events, max_time, max_bytes, max_rate, owner, name, triggers, interval, sample_budget, push
        | ?SAMPLING ++ ?PRINTING ++ ?SETTING].

-spec defaults(mode(), t()) -> t().
defaults(print, Given) ->
    Width = case Given of #{tree := true} -> ?TREE_WIDTH; #{} -> 200 end,
    #{print => group_leader(), syntax => erlang, tree => false, width => Width};
defaults(top, _) ->
    #{print => group_leader(), syntax => erlang, by => function, limit => 20};
defaults(Mode, _) when Mode =:= memory; Mode =:= processes ->
    #{print => group_leader(), syntax => erlang, limit => map_get(Mode, #{memory => 8, processes => 20})};
defaults(report, _) ->
    #{print => group_leader(), syntax => erlang, overwrite => false, redact => common};
defaults(stacks, _) ->
    #{print => group_leader(), syntax => erlang, overwrite => false, samples => false, waiting => false,
        running => false};
defaults(Mode, _) when Mode =:= dump; Mode =:= spans ->
    #{print => group_leader(), syntax => erlang};
defaults(open, Given) ->
    Prints = lists:any(fun(Key) -> maps:get(Key, Given, false) =/= false end, [print, only, tree]),
    Keeps = lists:member(maps:get(detail, Given, full), [full, minimal, stats]),
    HasOther = Prints orelse maps:with([file, subscriber, stream, push], Given) =/= #{},
    Base = #{
        overwrite => false, detail => full, max_term_bytes => 4096, redact => common, buffer => 32 * ?MiB,
        suspended => false, max_events => infinity, max_time => infinity, max_bytes => ?GiB,
        max_rate => infinity, owner => group_leader(), triggers => []
    },
    Printing = if Prints -> defaults(print, Given); true -> #{} end,
    Counting = case Given of #{detail := stats} -> #{interval => 1000}; #{} -> #{} end,
    All = merge([Base, Printing, Counting | [#{sample_cpu => true} || is_map_key(push, Given)]]),
    case is_map_key(ring_file, Given) orelse (Keeps andalso not HasOther) of
        true -> with_ring(All);
        false -> All
    end;
defaults(start, #{follow := _} = Given) ->
    Usual = defaults(start, maps:remove(follow, Given)),
    Drawing = case Usual of #{print := _} -> #{tree => true, width => ?TREE_WIDTH}; #{} -> #{} end,
    %% What is slow or fails is often rare, and the budget keeps the cost of looking for it down.
    Rate = case Given of #{only := _} -> 2000; #{} -> 10 end,
    merge([Usual, Drawing, #{follow_rate => Rate, max_requests => infinity, call_tree => false}]);
defaults(start, Given) ->
    Setting = #{procs => all, children => false, events => [], budget => 5},
    merge([defaults(open, Given), Setting, #{call_tree => maps:get(tree, Given, false)}]);
defaults({stream, Stream}, Given) ->
    (defaults(start, Given#{stream => Stream}))#{stream => Stream};
defaults({calls, Limit}, Given) ->
    {Count, Ms} = case Limit of {_, _} -> Limit; _ -> {Limit, 1} end,
    require(ferrotrace_values:is_count(Count) andalso ferrotrace_values:is_time(Ms), {bad_limit, Limit}),
    merge([defaults(start, maps:merge(#{print => true}, Given)), #{max_time => ?BRIEF_MS}]);
defaults({follow, Count}, Given) ->
    require(ferrotrace_values:is_count(Count), {bad_count, Count}),
    Usual = defaults(start, maps:merge(#{print => true}, Given)),
    %% The ring keeps the requests for a closer look.
    Keeping = case Given of #{file := _} -> Usual; #{} -> with_ring(Usual) end,
    Keeping#{max_time => ?BRIEF_MS, max_requests => Count, events => [telemetry, log]};
defaults(stats, Given) ->
    Chosen = #{print => true, detail => stats},
    merge([defaults(start, maps:merge(Chosen, Given)), #{detail => stats, max_time => ?BRIEF_MS}]);
defaults({run, Runner}, Given) ->
    merge([defaults(start, Given), #{procs => [Runner], children => true, budget => infinity, owner => self()}]).

-spec merge([t()]) -> t().
merge(Layers) ->
    lists:foldl(fun(Layer, Below) -> maps:merge(Below, Layer) end, #{}, Layers).

-spec check_together(t()) -> t().
check_together(Options) ->
    case Options of
        #{rotate := _, file := File} -> require(ferrotrace_path:is_numbered(File), {needs_sequence, File});
        #{rotate := _} -> throw({needs_option, rotate, file});
        #{} -> ok
    end,
    case {maps:keys(maps:with(?SAMPLING, Options)), keeps_samples(Options)} of
        {[Key | _], false} -> throw({keeps_nothing, Key});
        _ -> check_following(Options)
    end.

%% A followed request has a tree whatever `call_tree` says, as its calls are timed by their results. It goes wherever
%% its messages go, so `procs` and `children` only say where it may begin.
-spec check_following(t()) -> t().
check_following(#{follow := _, procs := Procs} = Options) ->
    Entries = [{entry_procs, maps:with([procs, children], Options)} || Procs =/= all],
    maps:merge(Options#{call_tree := false, procs := all, children := false}, maps:from_list(Entries));
check_following(Options) ->
    case maps:keys(maps:with(?FOLLOWING, Options)) of
        [] -> Options;
        [Key | _] -> throw({needs_option, Key, follow})
    end.
