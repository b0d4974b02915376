%% Checks options and fills in their defaults. It runs in the caller.
-module(ferrotrace_options).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).
-include("../ferrotrace_bits.hrl").

-export([check/2, check_changes/2, with_ring/1, known/1, expected/1, is_valid/2, as_map/1, is_durable/1]).
-export([keeps_samples/1, is_counting/1, shown/1]).

-export_type([mode/0, t/0, shown/0]).

-type mode() ::
    {calls, ferrotrace:limit()} | {follow, Count :: pos_integer()} | stats | start | {run, Runner :: pid()} | open
    | print | top.
%% With every default. An option that is off is absent.
-type t() :: #{atom() => term()}.
-type shown() :: all | {slower_than, Nanoseconds :: integer()} | exceptions.

-define(KiB, 1024).
-define(MiB, (1024 * ?KiB)).
-define(GiB, (1024 * ?MiB)).
-define(RING, (16 * ?MiB)).
%% How long a trace that is typed for a quick look runs.
-define(BRIEF_MS, 15000).
%% Counts and times stay within what the recorder and the VM's timers take.
-define(MAX_COUNT, (1 bsl 60)).
-define(MAX_MS, (1 bsl 40)).

-define(PRINTING, [print, syntax, tree, only, width]).
-define(TABULATING, [print, syntax, by, callers, sort, limit, samples]).
-define(SAMPLING, [sample_memory, sample_processes, sample_cpu]).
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
    is_map_key(file, Options) orelse is_map_key(ring, Options).

%% Whether the trace samples anything, and has somewhere to put it.
-spec keeps_samples(t()) -> boolean().
keeps_samples(Options) ->
    maps:with(?SAMPLING, Options) =/= #{} andalso lists:member(map_get(detail, Options), [full, minimal, stats]).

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
pairs(Options) -> throw({bad_options, Options}).

-spec is_on(atom(), term()) -> boolean().
is_on(Key, false) when Key =:= print; Key =:= sample_cpu -> false;
is_on(_, _) -> true.

-spec check_one(mode(), term()) -> {atom(), term()}.
check_one(Mode, {Key, Value}) ->
    require(lists:member(Key, known(Mode)), {unknown_option, Key}),
    require(Mode =/= open orelse not lists:member(Key, ?SETTING), {not_for_open, Key}),
    require(is_valid(Key, Value), {bad_option, Key, Value}),
    {Key, normal(Key, Value)};
check_one(_, Other) ->
    throw({bad_options, Other}).

-spec require(boolean(), Otherwise :: term()) -> ok.
require(true, _) -> ok;
require(false, Reason) -> throw(Reason).

-spec known(mode()) -> [atom()].
known(print) ->
    ?PRINTING;
known(top) ->
    ?TABULATING;
known(_) ->
    [file, overwrite, rotate, ring, ring_file, subscriber, detail, max_term_bytes, redact, buffer,
        suspended, max_events, max_time, max_bytes, max_rate, owner, name, triggers, interval
        | ?SAMPLING ++ ?PRINTING ++ ?SETTING].

%% What the option takes, in words.
-spec expected(atom()) -> string().
expected(Key) ->
    element(1, rule(Key)).

-spec is_valid(atom(), term()) -> boolean().
is_valid(Key, Value) ->
    (element(2, rule(Key)))(Value).

-spec rule(atom()) -> {string(), fun((term()) -> boolean())}.
rule(Key) when Key =:= file; Key =:= ring_file ->
    {"a path, as a string or binary", fun ferrotrace_path:is_path/1};
rule(Key) when
    Key =:= overwrite; Key =:= tree; Key =:= children; Key =:= call_tree; Key =:= suspended; Key =:= samples
->
    {"true or false", fun is_boolean/1};
rule(rotate) ->
    {"{Bytes, Files}, with at least 4096 bytes and 1 to 100000 files", fun
        ({Bytes, Files}) -> in(Bytes, 4 * ?KiB, ?MAX_COUNT) andalso in(Files, 1, 100000);
        (_) -> false
    end};
rule(ring) ->
    {"a number of bytes from 16 KiB to 2 GiB", fun(Bytes) -> in(Bytes, 16 * ?KiB, 2 * ?GiB) end};
rule(buffer) ->
    {"a number of bytes from 64 KiB to 4 GiB", fun(Bytes) -> in(Bytes, 64 * ?KiB, 4 * ?GiB) end};
rule(max_term_bytes) ->
    {"a number of bytes up to 1 MiB", fun(Bytes) -> in(Bytes, 0, ?MiB) end};
rule(max_bytes) ->
    {"a number of bytes from 4096, or infinity", fun(Bytes) -> up_to_infinity(Bytes, 4 * ?KiB, ?MAX_COUNT) end};
rule(Key) when
    Key =:= max_events; Key =:= max_rate; Key =:= width; Key =:= limit; Key =:= follow_rate; Key =:= max_requests
->
    {"a positive integer, or infinity", fun(Count) -> up_to_infinity(Count, 1, ?MAX_COUNT) end};
rule(max_time) ->
    {"a positive number of milliseconds, or infinity", fun(Ms) -> up_to_infinity(Ms, 1, ?MAX_MS) end};
rule(sample_cpu) ->
    {"true, false, or from 1 to 1000 samples a second", fun(Rate) -> is_boolean(Rate) orelse in(Rate, 1, 1000) end};
rule(Key) when Key =:= sample_memory; Key =:= sample_processes; Key =:= interval ->
    {"a number of milliseconds from 10", fun(Ms) -> in(Ms, 10, ?MAX_MS) end};
rule(by) ->
    {"function, module or process", fun(By) -> lists:member(By, [function, module, process]) end};
rule(sort) ->
    {"own, running, waiting, total, calls or max", fun(Column) ->
        lists:member(Column, [own, running, waiting, total, calls, max])
    end};
rule(budget) ->
    {"a percentage above 0 and up to 100, or infinity", fun(Percent) ->
        Percent =:= infinity orelse (is_number(Percent) andalso Percent > 0 andalso Percent =< 100)
    end};
rule(print) ->
    {"true, false, or a live I/O device", fun(Device) ->
        is_pid(Device) orelse lists:member(Device, [true, false, standard_io])
            orelse (is_atom(Device) andalso is_pid(whereis(Device)))
    end};
rule(syntax) ->
    {"erlang, or elixir on a node that has Ferrotrace's Elixir modules", fun
        (elixir) -> code:ensure_loaded('Elixir.Ferrotrace.Format') =:= {module, 'Elixir.Ferrotrace.Format'};
        (Syntax) -> Syntax =:= erlang
    end};
rule(only) ->
    {"{slower_than, Ms} or exceptions", fun
        ({slower_than, Ms}) -> is_number(Ms) andalso Ms >= 0 andalso Ms =< ?MAX_MS;
        (Only) -> Only =:= exceptions
    end};
rule(subscriber) ->
    {"a pid", fun is_pid/1};
rule(owner) ->
    {"a pid, or none", fun(Owner) -> is_pid(Owner) orelse Owner =:= none end};
rule(name) ->
    {"an atom", fun is_atom/1};
rule(detail) ->
    {"full, minimal, stats, count or null", fun(Detail) ->
        lists:member(Detail, [full, minimal, stats, count, null])
    end};
rule(redact) ->
    {"a list of up to 64 small keys, such as [password, \"token\"], or common, or {common, Keys}",
        fun ferrotrace_secrets:is_valid/1};
rule(events) ->
    {"a list of send, 'receive', procs, running, gc, ports, telemetry and log", fun(Events) ->
        all(fun(Event) -> lists:member(Event, [telemetry, log | ferrotrace_class:all()]) end, Events)
    end};
rule(telemetry_keys) ->
    {"a list of up to 20 keys of metadata, each an atom or a list of atoms such as [conn, host]", fun(Keys) ->
        IsKey = fun(Key) -> is_atom(Key) orelse (Key =/= [] andalso all(fun is_atom/1, Key)) end,
        all(IsKey, Keys) andalso length(Keys) =< 20
    end};
rule(procs) ->
    {"all, new, existing, or a list of this node's pids and ports, names, {global, Name}, "
        "{via, Module, Name} and {supervisor, Supervisor}", fun(Procs) ->
        is_process(Procs) orelse all(fun is_process/1, Procs)
    end};
rule(triggers) ->
    {"a list of up to 24 triggers", fun
        (Triggers) when length(Triggers) =< ?MAX_TRIGGERS -> true;
        (_) -> false
    end};
rule(Key) when Key =:= within; Key =:= follow; Key =:= callers ->
    {"a spec of functions", fun(_) -> true end}.

-spec in(term(), integer(), integer()) -> boolean().
in(Value, Least, Most) ->
    is_integer(Value) andalso Value >= Least andalso Value =< Most.

-spec up_to_infinity(term(), integer(), integer()) -> boolean().
up_to_infinity(Value, Least, Most) ->
    Value =:= infinity orelse in(Value, Least, Most).

-spec all(fun((term()) -> boolean()), term()) -> boolean().
all(IsValid, Values) when length(Values) >= 0 -> lists:all(IsValid, Values);
all(_, _) -> false.

-spec is_process(term()) -> boolean().
is_process(Id) when is_pid(Id); is_port(Id) -> node(Id) =:= node();
is_process({global, _}) -> true;
is_process({via, Module, _}) -> is_atom(Module);
is_process({supervisor, Supervisor}) -> is_process(Supervisor);
is_process(Name) -> is_atom(Name).

-spec normal(atom(), term()) -> term().
normal(print, Device) when Device =:= true; Device =:= standard_io -> group_leader();
normal(procs, Which) when Which =:= all; Which =:= new; Which =:= existing; is_list(Which) -> Which;
normal(procs, One) -> [One];
normal(_, Value) -> Value.

-spec defaults(mode(), t()) -> t().
defaults(print, _) ->
    #{print => group_leader(), syntax => erlang, tree => false, width => 200};
defaults(top, _) ->
    #{print => group_leader(), syntax => erlang, by => function, limit => 20};
defaults(open, Given) ->
    Prints = lists:any(fun(Key) -> maps:get(Key, Given, false) =/= false end, [print, only, tree]),
    Keeps = lists:member(maps:get(detail, Given, full), [full, minimal, stats]),
    HasOther = Prints orelse is_map_key(file, Given) orelse is_map_key(subscriber, Given),
    Base = #{
        overwrite => false, detail => full, max_term_bytes => 4096, redact => [], buffer => 32 * ?MiB,
        suspended => false, max_events => infinity, max_time => infinity, max_bytes => ?GiB,
        max_rate => infinity, owner => group_leader(), triggers => []
    },
    Printing = if Prints -> defaults(print, Given); true -> #{} end,
    Counting = case Given of #{detail := stats} -> #{interval => 1000}; #{} -> #{} end,
    case is_map_key(ring_file, Given) orelse (Keeps andalso not HasOther) of
        true -> with_ring(merge([Base, Printing, Counting]));
        false -> merge([Base, Printing, Counting])
    end;
defaults(start, #{follow := _} = Given) ->
    Usual = defaults(start, maps:remove(follow, Given)),
    Drawing = case Usual of #{print := _} -> #{tree => true}; #{} -> #{} end,
    merge([Usual, Drawing, #{follow_rate => 10, max_requests => infinity, redact => common, call_tree => false}]);
defaults(start, Given) ->
    Setting = #{procs => all, children => false, events => [], budget => 5},
    merge([defaults(open, Given), Setting, #{call_tree => maps:get(tree, Given, false)}]);
defaults({calls, Limit}, Given) ->
    {Count, Ms} = case Limit of {_, _} -> Limit; _ -> {Limit, 1} end,
    require(in(Count, 1, ?MAX_COUNT) andalso in(Ms, 1, ?MAX_MS), {bad_limit, Limit}),
    merge([defaults(start, maps:merge(#{print => true}, Given)), #{max_time => ?BRIEF_MS}]);
defaults({follow, Count}, Given) ->
    require(in(Count, 1, ?MAX_COUNT), {bad_count, Count}),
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

%% A followed request has a tree whatever `call_tree` says, as its calls are timed by their results.
-spec check_following(t()) -> t().
check_following(#{follow := _} = Options) ->
    Options#{call_tree := false};
check_following(Options) ->
    case maps:keys(maps:with(?FOLLOWING, Options)) of
        [] -> Options;
        [Key | _] -> throw({needs_option, Key, follow})
    end.
