%% The NIFs that read files, rings and live traces, a batch at a time, and that word lines.
-module(ferrotrace_reader).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([open/2, next/1, lines/2, remark/2, close/1, fold/3]).

-export_type([t/0, origin/0, view/0, batch/0]).

-type t() :: ferrotrace_tracer:handle().
-type origin() ::
    {files, [binary()]} | {ring, ferrotrace_recorder:t()} | {live, ferrotrace_recorder:t(), Queue :: non_neg_integer()}.
%% The items of a batch are events under `plain`, requests under `requests`, and the questions that `lines/2`
%% needs answered under `lines`. A profile or a digest is one item, at the end.
-type view() ::
    plain
    | requests
    | {lines, Style :: map(), Choices :: map(), ferrotrace_options:shown()}
    | {profile, map()}
    | {digest, {memory | processes | stacks | report, map()}, IsElixir :: boolean()}.
-type batch() :: #{next := more | wait | done, items := [term()], atom() => term()}.

-spec open(origin(), view()) -> {ok, t()} | ferrotrace:error().
open({files, _} = Files, View) ->
    ferrotrace_tracer:reader_open(Files, View, atom_room());
open({ring, Recorder}, View) ->
    ferrotrace_tracer:reader_open({ring, ferrotrace_recorder:handle(Recorder)}, View, 0);
open({live, Recorder, Queue}, View) ->
    ferrotrace_tracer:reader_open({live, ferrotrace_recorder:handle(Recorder), Queue}, View, 0).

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

%% The latest batch as text. The line of one of Ferrotrace's own records has no time.
-spec lines(t(), Answers :: [term()]) -> [{binary(), Time :: integer() | nil}].
lines(Reader, Answers) ->
    {ok, Lines} = ferrotrace_tracer:reader_lines(Reader, Answers),
    Lines.

%% A line that is not an event's.
-spec remark(tuple(), Style :: map()) -> binary().
remark(Remark, Style) ->
    ferrotrace_tracer:word_remark(Remark, Style).

-spec close(t()) -> ok.
close(Reader) ->
    ferrotrace_tracer:reader_close(Reader).

%% Folds over the items of each batch, up to the end of the input.
-spec fold(fun(([term()], Acc) -> Acc), Acc, t()) -> {ok, Acc, ferrotrace:read_info()} | ferrotrace:error().
fold(Fun, Acc, Reader) ->
    case next(Reader) of
        {ok, #{next := more, items := Items}} -> fold(Fun, Fun(Items, Acc), Reader);
        {ok, #{items := Items} = Last} -> {ok, Fun(Items, Acc), info(Last)};
        {error, _} = Error -> Error
    end.

-spec info(batch()) -> ferrotrace:read_info().
info(#{problems := Problems, traces := Traces} = Last) ->
    (maps:with([events, dropped, problems], Last))#{
        complete => Problems =:= [],
        traces => [#{header => maps:from_list(Header), 'end' => maps:from_list(End)} || {Header, End} <- Traces]
    }.
