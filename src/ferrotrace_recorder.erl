%% A trace's native recorder, and the summary that its counts make.
-module(ferrotrace_recorder).
-include("ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([open/1, open_probe/0, tracer/1, handle/1, is_durable/1, stats/1, report/2]).
-export([hold/2, suspend/2, note/4, signal/1, patrol/1, take_heat/1, with_short_terms/2]).
-export([sample/2, set_clock/1, set_node/1, with_skew/3, strangers/2, describe/3, flush/2]).
-export([finish/2, abandon/1, release/1]).
-export([current_summary/1, final_summary/3, snapshot/2, flush/1]).

-export_type([t/0, stats/0]).

-type t() :: #{
    id := pos_integer(),
    handle := ferrotrace_tracer:handle(),
    options := ferrotrace_options:t(),
    %% The part of the summary that the trace's process knows.
    report := #{atom() => term()},
    %% The snapshots so far, and the skew of the wall clock.
    numbers := atomics:atomics_ref()
}.
-type stats() :: #{atom() => term()}.

-define(SNAPSHOTS, 1).
-define(SKEW, 2).
-define(FLUSH_MS, 2000).
-define(MAX_PRINTER_BYTES, (1 bsl 20)).

-spec open(ferrotrace_plan:t()) -> {ok, t()} | ferrotrace:error().
open(#{options := Options, skew := Skew} = Plan) ->
    case ferrotrace_tracer:recorder_open(settings(Plan)) of
        {ok, Id, Handle} ->
            Report = #{functions => 0, processes => 0, muted => [], muted_events => []},
            Numbers = atomics:new(2, []),
            atomics:put(Numbers, ?SKEW, Skew),
            {ok, #{id => Id, handle => Handle, options => Options, report => Report, numbers => Numbers}};
        {error, {file, Path, Posix}} ->
            file_error(as_given(Path, Options), Posix);
        {error, _} = Error ->
            Error
    end.

%% A small recorder that measures what events cost.
-spec open_probe() -> {ok, t()} | ferrotrace:error().
open_probe() ->
    {ok, Options} = ferrotrace_options:check(open, #{ring => 1 bsl 20, buffer => 8 bsl 20}),
    open(ferrotrace_plan:new(open, [], [], Options)).

-spec settings(ferrotrace_plan:t()) -> map().
settings(#{managed := Managed, options := Options, triggers := Triggers, limit := Limit} = Plan) ->
    #{buffer := Buffer, max_events := MaxEvents, max_rate := MaxRate} = Options,
    Now = erlang:monotonic_time(nanosecond),
    Taps = [min(Buffer div 8, ?MAX_PRINTER_BYTES) || is_map_key(print, Options)] ++
        [Buffer div 4 || is_map_key(subscriber, Options)],
    Threads = [schedulers, dirty_cpu_schedulers, dirty_io_schedulers],
    (maps:with([detail, buffer, max_term_bytes, suspended], Options))#{
        threads => lists:sum([erlang:system_info(Kind) || Kind <- Threads]),
        header => header(Plan, Now),
        clock => clock(Now, map_get(skew, Plan)),
        node => this_node(),
        redact => lists:usort(lists:flatmap(fun spellings/1, map_get(redact, Options))),
        max_events => case Limit of
            {recorder, Count} when is_integer(Count) -> min(Count, MaxEvents);
            _ -> finite(MaxEvents)
        end,
        max_rate => if MaxRate =:= infinity -> nil; true -> {MaxRate, 1000000000} end,
        end_rate => case Limit of {recorder, {Count, Ms}} -> {Count, Ms * 1000000}; _ -> nil end,
        file => file_settings(Options),
        ring => maps:get(ring, Options, nil),
        ring_file => case Options of #{ring_file := Path} -> ferrotrace_path:expand(Path, 0); #{} -> nil end,
        taps => Taps,
        managed => Managed,
        metered => is_map_key(costs, Plan),
        sampled => is_map_key(sample_memory, Options),
        hidden => if Managed; Taps =/= [] -> ferrotrace_live:hidden(Options); true -> nil end,
        frames => ferrotrace_plan:has_frames(Plan),
        within => is_map_key(within, Options),
        triggers => lists:map(fun ferrotrace_triggers:settings/1, Triggers),
        unselected => ferrotrace_plan:unselected(Plan)
    }.

-spec finite(non_neg_integer() | infinity) -> non_neg_integer() | nil.
finite(infinity) -> nil;
finite(Count) -> Count.

-spec file_settings(ferrotrace_options:t()) -> map() | nil.
file_settings(#{file := Path, overwrite := Overwrite, rotate := {Bytes, Files}}) ->
    {Folder, Before, After} = ferrotrace_path:rotation(Path),
    #{path => Folder, overwrite => Overwrite, max_bytes => Bytes, rotation => {Before, After, Files}};
file_settings(#{file := Path, overwrite := Overwrite, max_bytes := Bytes}) ->
    Native = ferrotrace_path:expand(Path, 0),
    #{path => Native, overwrite => Overwrite, max_bytes => min(Bytes, 1 bsl 62), rotation => nil};
file_settings(#{}) ->
    nil.

%% A name is kept secret as an atom, a binary and a string alike.
-spec spellings(term()) -> [term()].
spellings(Key) ->
    try if is_atom(Key) -> atom_to_list(Key); true -> unicode:characters_to_list(Key) end of
        Name when is_list(Name) ->
            [Key, Name, unicode:characters_to_binary(Name) | [list_to_atom(Name) || length(Name) < 256]];
        _ -> [Key]
    catch
        error:badarg -> [Key]
    end.

-spec header(ferrotrace_plan:t(), integer()) -> [{binary(), binary()}].
header(#{managed := Managed, spec := Spec, options := Options, skew := Skew}, Now) ->
    Written = fun(Term) -> io_lib:format("~0tp", [Term], [{chars_limit, 2000}]) end,
    {ok, Host} = inet:gethostname(),
    {ok, Version} = application:get_key(ferrotrace, vsn),
    Pairs =
        [
            {format, "1"},
            {trace, binary:encode_hex(element(1, rand:bytes_s(8, rand:seed_s(exsss))))},
            {node, atom_to_list(node())},
            {host, Host},
            {os_pid, os:getpid()},
            {otp, erlang:system_info(otp_release)},
            {erts, erlang:system_info(version)},
            {word_size, integer_to_list(erlang:system_info(wordsize))},
            {ferrotrace, Version},
            {start, integer_to_list(Now)},
            {options, Written(Options)}
        ] ++
            [{spec, Written(Spec)} || Managed] ++
            [{clock_offset, integer_to_list(Skew)} || Skew =/= 0] ++
            [{call_tree, "true"} || maps:get(call_tree, Options, false)],
    [{atom_to_binary(Key), unicode:characters_to_binary(Text)} || {Key, Text} <- Pairs].

-spec tracer(t()) -> {ferrotrace_tracer, pos_integer()}.
tracer(#{id := Id}) ->
    {ferrotrace_tracer, Id}.

-spec handle(t()) -> ferrotrace_tracer:handle().
handle(#{handle := Handle}) ->
    Handle.

%% Whether events are kept anywhere but on their way to a live reader.
-spec is_durable(t()) -> boolean().
is_durable(#{options := Options}) ->
    is_map_key(file, Options) orelse is_map_key(ring, Options).

-spec report(#{atom() => term()}, t()) -> t().
report(News, #{report := Report} = Recorder) ->
    Recorder#{report := maps:merge(Report, News)}.

%% After an upgrade to another build of the library, that one knows none of the earlier handles.
-spec native(atom(), t(), [term()], term()) -> term().
native(Function, #{handle := Handle}, Arguments, Unloaded) ->
    try apply(ferrotrace_tracer, Function, [Handle | Arguments]) catch error:badarg -> Unloaded end.

-spec hold(t(), boolean()) -> ok.
hold(#{handle := Handle}, Held) ->
    %% Directly: the caller is traced by now, and `apply` would be its first event.
    try ferrotrace_tracer:recorder_hold(Handle, Held) catch error:badarg -> ok end.

-spec suspend(t(), boolean()) -> ok.
suspend(Recorder, Suspended) ->
    native(recorder_suspend, Recorder, [Suspended], ok).

-spec note(t(), atom(), pid() | undefined, map()) -> ok.
note(Recorder, Kind, About, Data) ->
    native(recorder_note, Recorder, [Kind, About, Data], ok).

-spec sample(t(), map()) -> ok.
sample(Recorder, Memory) ->
    native(recorder_sample, Recorder, [Memory], ok).

-spec clock(integer(), integer()) -> {Monotonic :: integer(), Wall :: integer()}.
clock(Now, Skew) ->
    {Now, Now + erlang:time_offset(nanosecond) + Skew}.

%% The VM's time has warped.
-spec set_clock(t()) -> ok.
set_clock(#{numbers := Numbers} = Recorder) ->
    native(recorder_clock, Recorder, [clock(erlang:monotonic_time(nanosecond), atomics:get(Numbers, ?SKEW))], ok).

%% The node's name changes when distribution starts or stops.
-spec set_node(t()) -> ok.
set_node(Recorder) ->
    native(recorder_node, Recorder, [this_node()], ok).

-spec this_node() -> {node(), Creation :: non_neg_integer()}.
this_node() ->
    {node(), erlang:system_info(creation)}.

%% Runs the fun with the wall clock set to another node's.
-spec with_skew(t(), integer(), fun(() -> Result)) -> Result.
with_skew(#{numbers := Numbers} = Recorder, Skew, Fun) ->
    Own = atomics:exchange(Numbers, ?SKEW, Skew),
    set_clock(Recorder),
    try Fun() after atomics:put(Numbers, ?SKEW, Own), set_clock(Recorder) end.

%% Some of the processes in the trace that are not described yet.
-spec strangers(t(), pos_integer()) -> [pid()].
strangers(Recorder, Most) ->
    native(recorder_strangers, Recorder, [Most], []).

-spec describe(t(), pid() | port(), [{binary(), binary()}]) -> ok.
describe(Recorder, Process, Known) ->
    native(recorder_describe, Recorder, [Process, Known], ok).

-spec signal(t()) -> ok.
signal(Recorder) ->
    native(recorder_signal, Recorder, [], ok).

-spec patrol(t()) -> ok.
patrol(Recorder) ->
    native(recorder_patrol, Recorder, [], ok).

%% The calls by function and the other events by tag, since this was last asked.
-spec take_heat(t()) -> [{mfa() | atom(), pos_integer()}].
take_heat(Recorder) ->
    native(recorder_heat, Recorder, [], []).

%% Every change of a pattern waits for each scheduler's time slice to end, and recording big terms
%% makes those slices many times longer.
-spec with_short_terms(t(), fun(() -> Result)) -> Result.
with_short_terms(#{options := #{max_term_bytes := Bytes}} = Recorder, Fun) ->
    native(recorder_limit_terms, Recorder, [min(Bytes, 16)], ok),
    try Fun() after native(recorder_limit_terms, Recorder, [Bytes], ok) end.

%% Returns at once. The process that opened the recorder hears when it is done.
-spec finish(t(), atom()) -> ok.
finish(Recorder, Reason) ->
    native(recorder_end, Recorder, [Reason], ok).

-spec release(t()) -> ok.
release(Recorder) ->
    native(recorder_release, Recorder, [], ok).

%% Waits until the destinations have everything so far.
-spec flush(t()) -> boolean().
flush(Recorder) ->
    flush(Recorder, ?FLUSH_MS).

-spec flush(t(), non_neg_integer()) -> boolean().
flush(Recorder, Ms) ->
    native(recorder_flush, Recorder, [Ms], true).

%% Ends the recorder of a trace whose process is gone.
-spec abandon(t()) -> ferrotrace:summary().
abandon(Recorder) ->
    finish(Recorder, crashed),
    _ = flush(Recorder),
    final_summary(Recorder, stats(Recorder), all).

-spec stats(t()) -> stats().
stats(Recorder) ->
    Counts = [accepted, refused, kept, lost, overwritten, bytes, untracked, callbacks, raw_bytes],
    Unloaded = (maps:from_keys(Counts, 0))#{files => [], ring_span => nil, reason => unloaded},
    native(recorder_stats, Recorder, [], Unloaded).

-spec current_summary(t()) -> ferrotrace:summary().
current_summary(#{options := #{detail := Detail} = Options} = Recorder) ->
    %% Totals and the ring's span are as of the last sweep.
    _ = (Detail =:= count orelse is_map_key(ring, Options)) andalso flush(Recorder, 200),
    #{accepted := Accepted, lost := Lost} = Stats = stats(Recorder),
    summary(Recorder, Stats, Accepted - Lost).

%% `Delivered` is the most events that any live reader got. It counts where nothing else keeps them.
-spec final_summary(t(), stats(), non_neg_integer() | all) -> ferrotrace:summary().
final_summary(#{options := Options} = Recorder, #{kept := Kept} = Stats, Delivered) ->
    Durable = is_durable(Recorder) orelse map_get(detail, Options) =:= count,
    summary(Recorder, Stats, if Durable -> Kept; true -> min(Kept, Delivered) end).

-spec summary(t(), stats(), non_neg_integer()) -> ferrotrace:summary().
summary(#{options := Options, report := Report} = Recorder, Stats, Events) ->
    #{accepted := Accepted, refused := Refused, files := Files, ring_span := Span} = Stats,
    Ring = maps:from_list([{ring_seconds, Span / 1.0e9} || Span =/= nil]),
    (maps:merge(maps:merge(Report, Ring), maps:with([overwritten, bytes, untracked, reason], Stats)))#{
        events => Events,
        dropped => Accepted + Refused - Events,
        counts => maps:from_list(native(recorder_totals, Recorder, [], [])),
        files => [as_given(File, Options) || File <- Files],
        options => Options
    }.

-spec as_given(binary(), ferrotrace_options:t()) -> ferrotrace:path().
as_given(Native, Options) ->
    ferrotrace_path:like(maps:get(file, Options, maps:get(ring_file, Options, "")), Native).

-spec snapshot(t(), term()) -> {ok, ferrotrace:summary()} | ferrotrace:error().
snapshot(#{options := #{ring := _}} = Recorder, Path) ->
    case {ferrotrace_path:is_path(Path), flush(Recorder)} of
        {false, _} ->
            {error, {bad_path, Path}};
        {true, false} ->
            {error, timeout};
        {true, true} ->
            ferrotrace_names:learn_now(Recorder),
            save(Recorder, Path)
    end;
snapshot(_, _) ->
    {error, no_ring}.

%% A numbered path passes over the files that an earlier run has left.
-spec save(t(), ferrotrace:path()) -> {ok, ferrotrace:summary()} | ferrotrace:error().
save(#{options := #{overwrite := Overwrite}, numbers := Numbers} = Recorder, Path) ->
    IsNumbered = ferrotrace_path:is_numbered(Path),
    Number = if IsNumbered -> atomics:add_get(Numbers, ?SNAPSHOTS, 1) - 1; true -> 0 end,
    Native = ferrotrace_path:expand(Path, Number),
    File = ferrotrace_path:like(Path, Native),
    case native(recorder_snapshot, Recorder, [Native, Overwrite], {error, {ended, unloaded}}) of
        {ok, Events, Dropped, Bytes, Span} ->
            Counts = #{events => Events, dropped => Dropped, bytes => Bytes, ring_seconds => Span / 1.0e9},
            {ok, maps:merge(summary(Recorder, stats(Recorder), 0), Counts#{files => [File]})};
        {error, {file, _, eexist}} when IsNumbered ->
            save(Recorder, Path);
        {error, {file, _, Posix}} ->
            file_error(File, Posix);
        {error, _} = Error ->
            Error
    end.

%% To the OS a folder merely exists, which would suggest overwriting it.
-spec file_error(ferrotrace:path(), atom()) -> ferrotrace:error().
file_error(Path, Posix) ->
    {error, {file, Path, case Posix =:= eexist andalso filelib:is_dir(Path) of true -> eisdir; false -> Posix end}}.
