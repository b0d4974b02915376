%% Reads files, rings and live traces, a batch of events at a time.
-module(ferrotrace_reader).
-include("ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([open/2, open_tap/3, next/1, close/1, fold/4]).

-export_type([t/0, view/0, batch/0]).

-type t() :: ferrotrace_tracer:handle().
%% `plain` gives events. A profile is one item, at the end. The others give ferrotrace_line:item().
-type view() :: plain | placed | {slower_than, Nanoseconds :: integer()} | exceptions | {profile, map()}.
-type batch() :: #{next := more | wait | done, items := [term()], atom() => term()}.

-spec open(ferrotrace:source(), view()) -> {ok, t()} | ferrotrace:error().
open(Source, View) ->
    case ferrotrace_tracer:loaded() =:= ok andalso origin(Source) of
        false -> ferrotrace_tracer:loaded();
        {error, _} = Error -> Error;
        Origin -> as_given(ferrotrace_tracer:reader_open(Origin, View, atom_room()), Source)
    end.

-spec open_tap(ferrotrace_recorder:t(), non_neg_integer(), view()) -> t().
open_tap(Recorder, Tap, View) ->
    {ok, Reader} = ferrotrace_tracer:reader_open({tap, ferrotrace_recorder:handle(Recorder), Tap}, View, 0),
    Reader.

-spec origin(term()) -> tuple().
origin(Trace) when is_atom(Trace); element(1, Trace) =:= ferrotrace ->
    case ferrotrace_server:ring(Trace) of
        {ok, Recorder} ->
            case ferrotrace_recorder:flush(Recorder) of
                true -> {ring, ferrotrace_recorder:handle(Recorder)};
                false -> {error, timeout}
            end;
        {error, _} = Error ->
            Error
    end;
origin(Source) ->
    Paths = paths(Source),
    case Paths =/= [] andalso lists:all(fun ferrotrace_path:is_path/1, Paths) of
        true -> {files, lists:map(fun ferrotrace_path:native/1, Paths)};
        false -> {error, {bad_source, Source}}
    end.

-spec paths(term()) -> [term()].
paths([First | _] = Paths) when not is_integer(First), length(Paths) > 0 -> Paths;
paths(Path) -> [Path].

%% An error names a file as the user did.
-spec as_given(Result, ferrotrace:source()) -> Result.
as_given({error, Reason}, Source) when is_binary(element(2, Reason)) ->
    Given = [
        Path
     || Path <- paths(Source), ferrotrace_path:is_path(Path), ferrotrace_path:native(Path) =:= element(2, Reason)
    ],
    {error, setelement(2, Reason, hd(Given ++ [element(2, Reason)]))};
as_given(Result, _) ->
    Result.

%% A file may take half of the atoms that the node has left.
-spec atom_room() -> non_neg_integer().
atom_room() ->
    Limit = erlang:system_info(atom_limit),
    max(0, min((Limit - erlang:system_info(atom_count)) div 2, Limit * 9 div 10 - erlang:system_info(atom_count))).

-spec next(t()) -> {ok, batch()} | ferrotrace:error().
next(Reader) ->
    case ferrotrace_tracer:reader_next(Reader, atom_room()) of
        {ok, Batch} -> with_events(Batch, ferrotrace_tracer:reader_events(Reader, atom_room()));
        {error, _} = Error -> Error
    end.

-spec with_events(map(), {ok, {[term()], [binary()]}} | ferrotrace:error()) -> {ok, batch()} | ferrotrace:error().
with_events(#{items := Items} = Batch, {ok, {Events, Problems}}) ->
    {ok, Batch#{items := Items ++ Events, problems => Problems}};
with_events(_, {error, _} = Error) ->
    Error.

-spec close(t()) -> ok.
close(Reader) ->
    ferrotrace_tracer:reader_close(Reader).

-spec fold(fun(([term()], Acc) -> Acc), Acc, ferrotrace:source(), view()) ->
    {ok, Acc, ferrotrace:read_info()} | ferrotrace:error().
fold(Fun, Acc, Source, View) ->
    case open(Source, View) of
        {ok, Reader} -> try as_given(fold_batches(Fun, Acc, Reader), Source) after close(Reader) end;
        {error, _} = Error -> Error
    end.

-spec fold_batches(fun(([term()], Acc) -> Acc), Acc, t()) -> {ok, Acc, ferrotrace:read_info()} | ferrotrace:error().
fold_batches(Fun, Acc, Reader) ->
    case next(Reader) of
        {ok, #{next := more, items := Items}} -> fold_batches(Fun, Fun(Items, Acc), Reader);
        {ok, #{items := Items} = Last} -> {ok, Fun(Items, Acc), info(Last)};
        {error, _} = Error -> Error
    end.

-spec info(batch()) -> ferrotrace:read_info().
info(#{problems := Problems, traces := Traces} = Last) ->
    (maps:with([events, dropped, problems], Last))#{
        complete => Problems =:= [],
        traces => [#{header => maps:from_list(Header), 'end' => maps:from_list(End)} || {Header, End} <- Traces]
    }.
