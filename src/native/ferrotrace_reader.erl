%% The NIFs that read files, rings and live traces, a batch at a time, and that put lines into words.
%% native/nif/src/reading has the other half.
-module(ferrotrace_reader).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([open/2, next/1, lines/2, remark/2, close/1, fold/3]).

-export_type([t/0, origin/0, request/0, view/0, batch/0]).

-type t() :: ferrotrace_tracer:handle().
-type origin() ::
    {files, [binary()]} | {ring, ferrotrace_recorder:t()} | {live, ferrotrace_recorder:t(), Queue :: non_neg_integer()}.
%% The items of a batch are events under `plain`, requests under `requests`, and the questions that `lines/2`
%% needs answered under `lines`. At the end, `rows` gives what is missing, the keys and the values of `analyze/1`,
%% and a view gives its lines or `{nothing, Why}`.
-type request() ::
    plain | requests | rows | {lines, Style :: map(), Choices :: map()} | {view, erlang | elixir, view()}.
-type view() :: {top | overview | memory | processes | stacks | report, Options :: map()}.
-type batch() :: #{next := more | wait | done, items := [term()], atom() => term()}.

-spec open(origin(), request()) -> {ok, t()} | ferrotrace:error().
open({files, _} = Files, Request) ->
    ferrotrace_tracer:reader_open(Files, Request, atom_room());
open({ring, Recorder}, Request) ->
    ferrotrace_tracer:reader_open({ring, ferrotrace_recorder:handle(Recorder)}, Request, 0);
open({live, Recorder, Queue}, Request) ->
    ferrotrace_tracer:reader_open({live, ferrotrace_recorder:handle(Recorder), Queue}, Request, 0).

%% A file may take half of the atoms that the node has left.
-spec atom_room() -> non_neg_integer().
atom_room() ->
    Limit = erlang:system_info(atom_limit),
    max(0, min((Limit - erlang:system_info(atom_count)) div 2, Limit * 9 div 10 - erlang:system_info(atom_count))).

-spec next(t()) -> {ok, batch()} | ferrotrace:error().
next(Reader) ->
    case ferrotrace_tracer:reader_next(Reader) of
        {ok, Batch} -> with_items(Batch, ferrotrace_tracer:reader_items(Reader, atom_room()));
        {error, _} = Error -> Error
    end.

-spec with_items(map(), {ok, {[term()], [binary()]}} | ferrotrace:error()) -> {ok, batch()} | ferrotrace:error().
with_items(Batch, {ok, {Items, Problems}}) ->
    {ok, Batch#{items => Items, problems => Problems}};
with_items(_, {error, _} = Error) ->
    Error.

%% The latest batch as text. The line of one of Ferrotrace's own records has no time.
-spec lines(t(), Answers :: [term()]) -> [{binary(), Time :: integer() | nil}].
lines(Reader, Answers) ->
    {ok, Lines} = ferrotrace_tracer:reader_lines(Reader, Answers),
    Lines.

%% A line that is not an event's.
-spec remark(tuple(), Style :: map()) -> binary().
remark(Remark, Style) ->
    ferrotrace_tracer:format_remark(Remark, Style).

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
