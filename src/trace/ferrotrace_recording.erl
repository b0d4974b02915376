%% A trace's recorder with all that is known of it: what other processes need to give its summary or
%% take a snapshot, without asking the trace's process.
-module(ferrotrace_recording).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/1, open/2, update/2, set_budget/2, set_clock/1, clock/1, paths/2, file_error/2]).

-export_type([t/0]).

-define(MAX_PRINTER_BYTES, (1 bsl 20)).
-define(NO_LIMIT, (1 bsl 62)).

-type t() :: #{
    %% There is none while the trace is still loading code, as the start may yet be refused.
    recorder := ferrotrace_recorder:t() | none,
    options := ferrotrace_options:t(),
    skew := integer(),
    account := ferrotrace_account:t(),
    %% The part of the summary that the trace's process knows.
    report := #{atom() => term()},
    warnings := [binary()],
    %% How far the start is, while it goes on.
    starting := ferrotrace_progress:t() | none,
    sources := ferrotrace_sources:t(),
    %% The recorder's settings for `file` and `ring_file`, whose paths are filled in.
    files := #{file := map() | nil, ring_file := binary() | nil},
    %% The number of the next snapshot.
    snapshots := atomics:atomics_ref()
}.

-spec new(ferrotrace_plan:t()) -> t().
new(#{options := Options, skew := Skew}) ->
    #{
        recorder => none,
        options => Options,
        skew => Skew,
        account => ferrotrace_account:new(),
        report => #{
            functions => 0, processes => 0, muted => [], muted_events => [], muted_now => [], deaf_triggers => []
        },
        warnings => [],
        starting => loading,
        sources => [],
        files => #{file => nil, ring_file => nil},
        snapshots => atomics:new(1, [])
    }.

%% Makes the files, and starts the recorder. Its notices go to the calling process.
-spec open(ferrotrace_plan:t(), t()) -> {ok, t()} | ferrotrace:error().
open(#{options := Options} = Plan, Recording) ->
    Settings = settings(Plan),
    case ferrotrace_recorder:open(Settings) of
        {ok, Recorder} ->
            Files = maps:with([file, ring_file], Settings),
            {ok, Recording#{recorder := Recorder, files := Files, warnings := ferrotrace_warnings:of_plan(Plan)}};
        {error, {file, Path, Posix}} ->
            file_error(as_given(Path, Options), Posix);
        {error, _} = Error ->
            Error
    end.

%% Tells the recorder of an updated plan.
-spec update(ferrotrace_plan:t(), t()) -> t().
update(#{options := Options} = Plan, #{recorder := Recorder} = Recording) ->
    ferrotrace_recorder:update(Recorder, selection(Plan), as_text(header_of_plan(Plan))),
    Recording#{options := Options, warnings := ferrotrace_warnings:of_plan(Plan)}.

%% The number of CPUs can change, so call this at each tick.
-spec set_budget(ferrotrace_plan:t(), t()) -> ok.
set_budget(#{options := Options, has_default_budget := IsDefault}, #{account := Account}) ->
    ferrotrace_account:set_budget(Account, maps:get(budget, Options, infinity), IsDefault).

%% native/nif/src/control/settings.rs reads these.
-spec settings(ferrotrace_plan:t()) -> map().
settings(#{managed := Managed, options := Options, triggers := Triggers, limit := Limit, skew := Skew} = Plan) ->
    #{buffer := Buffer, max_events := MaxEvents, max_rate := MaxRate} = Options,
    {Now, _} = Clock = clock(Skew),
    Queues = [{print, min(Buffer div 8, ?MAX_PRINTER_BYTES)}, {subscriber, Buffer div 4}, {push, Buffer div 8}],
    LiveQueues = [Bytes || {Key, Bytes} <- Queues, is_map_key(Key, Options)],
    Threads = [schedulers, dirty_cpu_schedulers, dirty_io_schedulers],
    (maps:with([detail, buffer, max_term_bytes, suspended], Options))#{
        redact => ferrotrace_secrets:settings(map_get(redact, Options)),
        budget => case maps:get(budget, Options, infinity) of
            infinity -> nil;
            Percent -> Percent * ferrotrace_account:cpus() / 100
        end,
        threads => lists:sum([erlang:system_info(Kind) || Kind <- Threads]),
        header => as_text(header_of_node(Now, Skew) ++ header_of_plan(Plan) ++ header_of_start(Options)),
        clock => Clock,
        node => ferrotrace_recorder:this_node(),
        max_events => case Limit of
            {recorder, Count} when is_integer(Count) -> min(Count, MaxEvents);
            _ -> finite(MaxEvents)
        end,
        max_rate => if MaxRate =:= infinity -> nil; true -> {MaxRate, 1000000000} end,
        end_rate => case Limit of {recorder, {Count, Ms}} -> {Count, Ms * 1000000}; _ -> nil end,
        file => file_settings(Options),
        ring => maps:get(ring, Options, nil),
        ring_file => case Options of #{ring_file := Path} -> ferrotrace_path:expand(Path, 0); #{} -> nil end,
        live_queues => LiveQueues,
        stream => stream_settings(Options),
        managed => Managed,
        pulse => ferrotrace_plan:pulse(Plan),
        sampled => ferrotrace_options:keeps_samples(Options),
        hidden => if Managed; LiveQueues =/= [] -> ferrotrace_io_path:of_options(Options); true -> nil end,
        within => is_map_key(within, Options),
        follows => case Options of #{follow := _} -> ferrotrace_options:shown(Options); #{} -> nil end,
        telemetry_keys => ferrotrace_follow:telemetry_keys(Options),
        triggers => lists:map(fun ferrotrace_triggers:settings/1, Triggers),
        selection => selection(Plan)
    }.

%% The settings that an update can change.
-spec selection(ferrotrace_plan:t()) -> map().
selection(#{options := Options} = Plan) ->
    Unrecorded = ferrotrace_plan:trigger_classes(Plan) -- maps:keys(ferrotrace_plan:recorded_classes(Plan)),
    RecordsLog = ferrotrace_plan:records_log(Plan),
    #{
        metered => is_number(maps:get(budget, Options, infinity)),
        frames => ferrotrace_plan:has_frames(Plan),
        unrecorded => lists:flatmap(fun ferrotrace_class:tags/1, Unrecorded) ++ [log || not RecordsLog]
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
    #{path => Native, overwrite => Overwrite, max_bytes => min(Bytes, ?NO_LIMIT), rotation => nil};
file_settings(#{}) ->
    nil.

%% The bytes that may wait for the controller, and the most that it wants in all.
-spec stream_settings(ferrotrace_options:t()) -> {pos_integer(), pos_integer()} | nil.
stream_settings(#{stream := {_, Destinations}, buffer := Buffer, max_bytes := MaxBytes}) ->
    case lists:member(file, Destinations) of
        true -> {Buffer div 4, min(MaxBytes, ?NO_LIMIT)};
        false -> {min(Buffer div 8, ?MAX_PRINTER_BYTES), ?NO_LIMIT}
    end;
stream_settings(#{}) ->
    nil.

%% What an update does not change.
-spec header_of_start(ferrotrace_options:t()) -> [{atom(), unicode:chardata()}].
header_of_start(Options) ->
    Origins = case ferrotrace_options:keeps_samples(Options) of true -> ferrotrace_origins:header(); false -> [] end,
    Release = [{release, Version} || Origins =/= [], Version <- release_version()],
    [{within, "true"} || is_map_key(within, Options)] ++ Origins ++ Release.

%% A node that is no release has OTP's own boot script.
-spec release_version() -> [string()].
release_version() ->
    case ferrotrace_own:within(100, fun init:script_id/0) of
        {ok, {Name, Version}} when Name =/= "Erlang/OTP" -> [Version || io_lib:char_list(Version)];
        _ -> []
    end.

-spec header_of_node(integer(), integer()) -> [{atom(), unicode:chardata()}].
header_of_node(Now, Skew) ->
    {ok, Host} = inet:gethostname(),
    [
        {format, "1"},
        {trace, binary:encode_hex(element(1, rand:bytes_s(8, rand:seed_s(exsss))))},
        {node, atom_to_list(node())},
        {host, Host},
        {os_pid, os:getpid()},
        {otp, erlang:system_info(otp_release)},
        {erts, erlang:system_info(version)},
        {word_size, integer_to_list(erlang:system_info(wordsize))},
        {ferrotrace, ferrotrace_own:version()},
        {start, integer_to_list(Now)}
        | [{clock_offset, integer_to_list(Skew)} || Skew =/= 0]
    ].

-spec header_of_plan(ferrotrace_plan:t()) -> [{atom(), unicode:chardata()}].
header_of_plan(#{managed := Managed, spec := Spec, options := #{redact := Redact} = Options}) ->
    Written = fun(Term) -> io_lib:format("~0tp", [ferrotrace_secrets:hide(Term, Redact)], [{chars_limit, 2000}]) end,
    IsElixir = maps:get(syntax, Options, erlang) =:= elixir orelse ferrotrace_select:is_program_in_elixir(),
    Optional = [
        {IsElixir, {language, "elixir"}},
        {not IsElixir andalso ferrotrace_select:has_gleam(), {language, "gleam"}},
        {Managed, {spec, Written(Spec)}},
        {maps:get(call_tree, Options, false), {call_tree, "true"}},
        {is_map_key(follow, Options), {follow, Written(maps:get(follow, Options, []))}}
    ],
    [{options, Written(Options)} | [Pair || {true, Pair} <- Optional]].

-spec as_text([{atom(), unicode:chardata()}]) -> ferrotrace_recorder:text_pairs().
as_text(Pairs) ->
    [{atom_to_binary(Key), unicode:characters_to_binary(Text)} || {Key, Text} <- Pairs].

%% The time now, with the wall clock set ahead by the skew.
-spec clock(Skew :: integer()) -> ferrotrace_recorder:clock().
clock(Skew) ->
    Now = erlang:monotonic_time(nanosecond),
    {Now, Now + erlang:time_offset(nanosecond) + Skew}.

%% Call this when the VM's time has warped.
-spec set_clock(t()) -> ok.
set_clock(#{recorder := Recorder, skew := Skew}) ->
    ferrotrace_recorder:set_clock(Recorder, clock(Skew)).

%% The files that exist, oldest first.
-spec paths(ferrotrace_recorder:stats(), t()) -> [ferrotrace:path()].
paths(#{file_numbers := {First, End}}, #{files := #{file := File, ring_file := RingFile}, options := Options}) ->
    Written =
        case File of
            nil -> [];
            #{rotation := nil, path := Path} -> [Path];
            #{rotation := {Before, After, _}, path := Folder} ->
                [iolist_to_binary([Folder, Before, integer_to_list(N), After]) || N <- lists:seq(First, End - 1)]
        end,
    [as_given(Native, Options) || Native <- Written ++ [RingFile], Native =/= nil].

-spec as_given(binary(), ferrotrace_options:t()) -> ferrotrace:path().
as_given(Native, Options) ->
    ferrotrace_path:like(maps:get(file, Options, maps:get(ring_file, Options, "")), Native).

%% To the OS a folder merely exists, which would suggest overwriting it.
-spec file_error(ferrotrace:path(), atom()) -> ferrotrace:error().
file_error(Path, Posix) ->
    {error, {file, Path, case Posix =:= eexist andalso filelib:is_dir(Path) of true -> eisdir; false -> Posix end}}.
