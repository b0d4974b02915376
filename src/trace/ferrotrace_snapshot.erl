%% Writes a trace's ring to a file. It runs in the caller.
-module(ferrotrace_snapshot).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([take/2]).

%% The file's wall times have the recording's skew.
-spec take(ferrotrace_recording:t(), term()) -> {ok, ferrotrace:summary()} | ferrotrace:error().
take(#{options := #{ring := _}, recorder := Recorder, sources := Sources} = Recording, Path) ->
    case {ferrotrace_path:is_path(Path), ferrotrace_recorder:flush(Recorder)} of
        {false, _} ->
            {error, {bad_path, Path}};
        {true, false} ->
            {error, timeout};
        {true, true} ->
            ferrotrace_sources:sample(snapshot, Sources),
            save(Recording, Path)
    end;
take(_, _) ->
    {error, no_ring}.

%% A numbered path passes over the files that an earlier run has left.
-spec save(ferrotrace_recording:t(), ferrotrace:path()) -> {ok, ferrotrace:summary()} | ferrotrace:error().
save(#{recorder := Recorder, options := #{overwrite := Overwrite}, skew := Skew} = Recording, Path) ->
    IsNumbered = ferrotrace_path:is_numbered(Path),
    Number = if IsNumbered -> atomics:add_get(map_get(snapshots, Recording), 1, 1) - 1; true -> 0 end,
    Native = ferrotrace_path:expand(Path, Number),
    File = ferrotrace_path:like(Path, Native),
    case ferrotrace_recorder:snapshot(Recorder, Native, Overwrite, ferrotrace_recording:clock(Skew)) of
        {ok, Events, Dropped, Bytes, Span} ->
            Summary = ferrotrace_summary:of_stats(Recording, ferrotrace_recorder:stats(Recorder), 0),
            Counted = Summary#{events := Events, dropped := Dropped, bytes := Bytes},
            {ok, Counted#{ring_seconds => Span / 1.0e9, files := [File]}};
        {error, {file, _, eexist}} when IsNumbered ->
            save(Recording, Path);
        {error, {file, _, Posix}} ->
            ferrotrace_recording:file_error(File, Posix);
        {error, _} = Error ->
            Error
    end.
