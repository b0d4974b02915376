%% The NIFs of a trace's recorder.
%%
%% After an upgrade to another build of the library, that build knows none of the earlier handles. And in a
%% release, nothing loads the module again once it is deleted. Each function here then gives what fits a
%% recorder that has ended.
-module(ferrotrace_recorder).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([request_processes/1, choose_entries/2, take_spans/3]).
-export([open/1, id/1, tracer/1, handle/1, update/3, finish/2, release/1, pull/1]).
-export([hold/2, suspend/2, limit_terms/2, signal/1, check_slow_calls/1, guard_frames/1, forget_frames/1]).
-export([add_cookie/2, add_secret_key/2, add_configuration/2, set_code_path/2, mute/3, take_log_time/1]).
-export([note/4, sample/4, hit/4, review_requests/1]).
-export([set_clock/2, set_node/1, this_node/0, take_undescribed/2, describe/3, take_new_modules/1, define/3]).
-export([stats/1, no_stats/0, totals/1, statistics/1, end_interval/1, take_reading/1, flush/1, flush/2, snapshot/4]).

-export_type([t/0, stats/0, reading/0, review/0, clock/0, text_pairs/0]).

-define(IS_UNLOADED(Why), (Why =:= badarg orelse Why =:= undef)).
-define(FLUSH_MS, 2000).

-opaque t() :: {pos_integer(), ferrotrace_tracer:handle()}.
%% native/recorder/src/stats.rs explains the keys.
-type stats() :: #{atom() => term()}.
%% Times are nanoseconds. native/recorder/src/capture/meter.rs says how they are measured.
-type reading() :: #{
    callbacks := non_neg_integer(),
    refused_calls := non_neg_integer(),
    events := non_neg_integer(),
    timed := non_neg_integer(),
    own_threads := non_neg_integer(),
    %% A sample of the events, by function or tag.
    heat := [{mfa() | atom(), Events :: non_neg_integer(), Timed :: non_neg_integer()}]
}.
%% native/recorder/src/requests/mod.rs explains the keys.
-type review() :: #{
    begun := non_neg_integer(), wanted := non_neg_integer(), is_waiting := boolean(), released := [pid()]
}.
%% A monotonic time, and the wall time that it was, in nanoseconds.
-type clock() :: {integer(), integer()}.
-type text_pairs() :: [{binary(), binary()}].
%% The records that Erlang code writes. native/format/src/kinds.rs has all kinds.
-type note_kind() :: muted | unmuted | reloaded | updated | stack.
-type sample_kind() :: memory | processes | cpu | kinds | waits | levels | callers | spans | request_wait | details.

%% The calling process gets the recorder's notices, as `{ferrotrace_recorder, Notice}`.
-spec open(Settings :: map()) -> {ok, t()} | ferrotrace:error().
open(Settings) ->
    case ferrotrace_tracer:recorder_open(Settings) of
        {ok, Id, Handle} -> {ok, {Id, Handle}};
        {error, _} = Error -> Error
    end.

%% The tracer state that leads to the recorder.
-spec id(t()) -> pos_integer().
id({Id, _}) ->
    Id.

-spec tracer(t()) -> {ferrotrace_tracer, pos_integer()}.
tracer({Id, _}) ->
    {ferrotrace_tracer, Id}.

-spec handle(t()) -> ferrotrace_tracer:handle().
handle({_, Handle}) ->
    Handle.

-spec native(atom(), t(), [term()], IfUnloaded :: term()) -> term().
native(Function, {_, Handle}, Arguments, IfUnloaded) ->
    try
        apply(ferrotrace_tracer, Function, [Handle | Arguments])
    catch
        error:Why when ?IS_UNLOADED(Why) -> IfUnloaded
    end.

%% Changes what the recorder expects of the VM, and keys of the header of later files.
-spec update(t(), Selection :: map(), Header :: text_pairs()) -> ok.
update(Recorder, Selection, Header) ->
    native(recorder_update, Recorder, [Selection, Header], ok).

%% Returns at once. The process that opened the recorder hears when it is done.
-spec finish(t(), Reason :: atom()) -> ok.
finish(Recorder, Reason) ->
    native(recorder_end, Recorder, [Reason], ok).

%% Frees the ring and the queues of a recorder that has ended.
-spec release(t()) -> ok.
release(Recorder) ->
    native(recorder_release, Recorder, [], ok).

%% The next bytes of its stream, which together are an ordinary trace.
-spec pull(t()) -> binary().
pull(Recorder) ->
    native(recorder_pull, Recorder, [], <<>>).

%% While it is held, a recorder records no event and fires no trigger.
-spec hold(t(), boolean()) -> ok.
hold({_, Handle}, Held) ->
    %% The caller is traced by now, and `apply` would be its first event.
    try ferrotrace_tracer:recorder_hold(Handle, Held) catch error:Why when ?IS_UNLOADED(Why) -> ok end.

-spec suspend(t(), boolean()) -> ok.
suspend(Recorder, Suspended) ->
    native(recorder_suspend, Recorder, [Suspended], ok).

%% Cuts terms at this many bytes, which may never be more than `max_term_bytes`.
-spec limit_terms(t(), non_neg_integer()) -> ok.
limit_terms(Recorder, Bytes) ->
    native(recorder_limit_terms, Recorder, [Bytes], ok).

%% Holds the return frames against the node's bound, and forgets dead processes. True if there are so
%% few that functions can have their results traced again.
-spec guard_frames(t()) -> boolean().
guard_frames(Recorder) ->
    native(recorder_guard_frames, Recorder, [], false).

%% Takes the open return frames for closed. Call it only while no process is traced.
-spec forget_frames(t()) -> ok.
forget_frames(Recorder) ->
    native(recorder_forget_frames, Recorder, [], ok).

%% Hits the triggers on `sigusr2`.
-spec signal(t()) -> ok.
signal(Recorder) ->
    native(recorder_signal, Recorder, [], ok).

%% Hits the triggers on slow calls that are still running.
-spec check_slow_calls(t()) -> ok.
check_slow_calls(Recorder) ->
    native(recorder_check_slow_calls, Recorder, [], ok).

%% Writes a rare record, of which a ring keeps a second copy. It is kept even if the buffer is full.
-spec note(t(), note_kind(), About :: pid() | undefined, map()) -> ok.
note(Recorder, Kind, About, Data) ->
    native(recorder_note, Recorder, [Kind, About, Data], ok).

%% Writes a periodic record, also while the recorder is held.
-spec sample(t(), sample_kind(), About :: pid() | undefined, map()) -> ok.
sample(Recorder, Kind, About, Data) ->
    native(recorder_sample, Recorder, [Kind, About, Data], ok).

%% Hits the trigger with this number, for a measured value. False while the recorder is held.
-spec hit(t(), Trigger :: pos_integer(), About :: pid() | undefined, Value :: integer()) -> boolean().
hit(Recorder, Trigger, About, Value) ->
    native(recorder_hit, Recorder, [Trigger, About, Value], false).

%% Ends the followed requests whose time is up, and says what has become of all of them.
-spec review_requests(t()) -> review().
review_requests(Recorder) ->
    native(recorder_review_requests, Recorder, [], #{begun => 0, wanted => 0, is_waiting => false, released => []}).

%% The processes whose stacks would say where a followed request stands.
-spec request_processes(t()) -> [pid()].
request_processes(Recorder) ->
    native(recorder_request_processes, Recorder, [], []).

%% From now on, requests begin only in these processes.
-spec choose_entries(t(), [pid()]) -> ok.
choose_entries(Recorder, Pids) ->
    native(recorder_choose_entries, Recorder, [Pids], ok).

%% The rows of the spans that have ended since the last call. The first call begins the counting.
-spec take_spans(t(), HasSessions :: boolean(), IsLast :: boolean()) -> [map()].
take_spans(Recorder, HasSessions, IsLast) ->
    native(recorder_take_spans, Recorder, [erlang:convert_time_unit(1, native, nanosecond), HasSessions, IsLast], []).

-spec set_clock(t(), clock()) -> ok.
set_clock(Recorder, Clock) ->
    native(recorder_clock, Recorder, [Clock], ok).

%% The node's name changes when distribution starts or stops.
-spec set_node(t()) -> ok.
set_node(Recorder) ->
    native(recorder_node, Recorder, [this_node()], ok).

-spec this_node() -> {node(), Creation :: non_neg_integer()}.
this_node() ->
    {node(), erlang:system_info(creation)}.

%% Some of the processes that events have named, and that are not described yet.
-spec take_undescribed(t(), pos_integer()) -> [pid()].
take_undescribed(Recorder, Most) ->
    native(recorder_undescribed, Recorder, [Most], []).

-spec describe(t(), pid() | port(), text_pairs()) -> ok.
describe(Recorder, Process, Known) ->
    native(recorder_describe, Recorder, [Process, Known], ok).

%% The modules whose functions have had their first event since this was last asked.
-spec take_new_modules(t()) -> [module()].
take_new_modules(Recorder) ->
    native(recorder_new_modules, Recorder, [], []).

%% A file gets the record's definition once an event has had its name.
-spec define(t(), module(), ferrotrace_records:definition()) -> ok.
define(Recorder, Module, {Name, Fields}) ->
    %% With no such atom on the node, no event can have the record.
    try binary_to_existing_atom(Name) of
        Tag -> native(recorder_define, Recorder, [Tag, {atom_to_binary(Module), Name, Fields}], ok)
    catch
        error:badarg -> ok
    end.

%% This atom is a secret wherever it stands, and so is its text.
-spec add_cookie(t(), atom()) -> ok.
add_cookie(Recorder, Cookie) ->
    native(recorder_add_cookie, Recorder, [atom_to_binary(Cookie)], ok).

-spec add_secret_key(t(), atom()) -> ok.
add_secret_key(Recorder, Key) ->
    native(recorder_add_secret_key, Recorder, [atom_to_binary(Key)], ok).

%% The secrets in this entry of an environment are known from now on, also where they come with no key.
-spec add_configuration(t(), {Key :: term(), Value :: term()}) -> ok.
add_configuration(Recorder, Entry) ->
    native(recorder_add_configuration, Recorder, [Entry], ok).

-spec set_code_path(t(), [{Folder :: binary(), IsOtp :: boolean()}]) -> ok.
set_code_path(Recorder, Folders) ->
    native(recorder_set_code_path, Recorder, [Folders], ok).

%% From this moment statistics do not count these calls, and a muted `log` is not recorded, or the reverse.
-spec mute(t(), Mutes :: [term()], IsMuted :: boolean()) -> ok.
mute(Recorder, Mutes, IsMuted) ->
    native(recorder_mute, Recorder, [Mutes, IsMuted], ok).

%% The nanoseconds that recording log events has taken since this was last asked.
-spec take_log_time(t()) -> non_neg_integer().
take_log_time(Recorder) ->
    native(recorder_take_log_time, Recorder, [], 0).

-spec stats(t()) -> stats().
stats(Recorder) ->
    native(recorder_stats, Recorder, [], (no_stats())#{reason := unloaded}).

%% The stats of a recorder that has done nothing.
-spec no_stats() -> stats().
no_stats() ->
    Counts = [accepted, refused, kept, lost, overwritten, bytes, untracked],
    (maps:from_keys(Counts, 0))#{file_numbers => {0, 0}, ring_span => nil, is_held => false, reason => running}.

%% Under `detail => count`: the calls by function, and the other events by tag.
-spec totals(t()) -> [{mfa() | atom(), pos_integer()}].
totals(Recorder) ->
    native(recorder_totals, Recorder, [], []).

%% Under `detail => stats`: a row for each key, as of the last flush.
-spec statistics(t()) -> [map()].
statistics(Recorder) ->
    native(recorder_statistics, Recorder, [], []).

-spec end_interval(t()) -> ok.
end_interval(Recorder) ->
    native(recorder_end_interval, Recorder, [], ok).

%% What a trace with a budget has cost since this was last asked.
-spec take_reading(t()) -> reading().
take_reading(Recorder) ->
    Nothing = maps:from_keys([callbacks, refused_calls, events, timed, own_threads], 0),
    native(recorder_reading, Recorder, [], Nothing#{heat => []}).

%% Waits until the destinations have everything so far. False on a timeout.
-spec flush(t()) -> boolean().
flush(Recorder) ->
    flush(Recorder, ?FLUSH_MS).

-spec flush(t(), non_neg_integer()) -> boolean().
flush(Recorder, Ms) ->
    native(recorder_flush, Recorder, [Ms], true).

%% Writes the ring to a file, which gets this clock.
-spec snapshot(t(), binary(), Overwrite :: boolean(), clock()) ->
    {ok, Events :: integer(), Dropped :: integer(), Bytes :: integer(), Span :: integer()} | ferrotrace:error().
snapshot(Recorder, Path, Overwrite, Clock) ->
    native(recorder_snapshot, Recorder, [Path, Overwrite, Clock], {error, {ended, unloaded}}).
