%% Reads what a user names as a source: a path, a list of paths, or a trace with a ring.
-module(ferrotrace_read).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([fold/3, requests/1, print/2, items/2, open/2, snapshot/2]).

-spec snapshot(ferrotrace:trace_ref(), term()) -> {ok, ferrotrace:summary()} | ferrotrace:error().
snapshot(Trace, Path) ->
    case ferrotrace_registry:ring(Trace) of
        {ok, Recording} -> ferrotrace_snapshot:take(Recording, Path);
        {error, _} = Error -> Error
    end.

-spec fold(fun((ferrotrace:event(), Acc) -> Acc), Acc, ferrotrace:source()) ->
    {ok, Acc, ferrotrace:read_info()} | ferrotrace:error().
fold(Fun, Acc, Source) ->
    FoldBatch = fun(Events, Inner) -> lists:foldl(Fun, Inner, Events) end,
    with_reader(Source, plain, fun(Reader) -> ferrotrace_reader:fold(FoldBatch, Acc, Reader) end).

%% A reader gives them in the order in which they end.
-spec requests(ferrotrace:source()) -> {ok, [ferrotrace:request()], ferrotrace:read_info()} | ferrotrace:error().
requests(Source) ->
    case items(Source, requests) of
        {ok, Requests, Info} -> {ok, lists:sort(fun(#{time := A}, #{time := B}) -> A =< B end, Requests), Info};
        {error, _} = Error -> Error
    end.

-spec print(ferrotrace:source(), ferrotrace:options()) -> ok | ferrotrace:error().
print(Source, Options) ->
    case ferrotrace_options:check(print, Options) of
        {ok, Checked} ->
            Printer = ferrotrace_printer:new(Checked),
            Print = fun(Reader) -> ferrotrace_printer:print_all(Reader, Printer) end,
            with_reader(Source, ferrotrace_printer:request(Printer), Print);
        {error, _} = Error ->
            Error
    end.

%% All the items of all batches, in order.
-spec items(ferrotrace:source(), ferrotrace_reader:request()) ->
    {ok, [term()], ferrotrace:read_info()} | ferrotrace:error().
items(Source, Request) ->
    case with_reader(Source, Request, fun(Reader) -> ferrotrace_reader:fold(fun lists:reverse/2, [], Reader) end) of
        {ok, Reversed, Info} -> {ok, lists:reverse(Reversed), Info};
        {error, _} = Error -> Error
    end.

-spec with_reader(ferrotrace:source(), ferrotrace_reader:request(), fun((ferrotrace_reader:t()) -> Result)) ->
    Result | ferrotrace:error().
with_reader(Source, Request, Fun) ->
    case open(Source, Request) of
        {ok, Reader} -> try as_given(Fun(Reader), Source) after ferrotrace_reader:close(Reader) end;
        {error, _} = Error -> Error
    end.

-spec open(ferrotrace:source(), ferrotrace_reader:request()) -> {ok, ferrotrace_reader:t()} | ferrotrace:error().
open(Source, Request) ->
    case {ferrotrace_tracer:loaded(), origin(Source)} of
        {{error, _} = Error, _} -> Error;
        {ok, {error, _} = Error} -> Error;
        {ok, Origin} -> as_given(ferrotrace_reader:open(Origin, Request), Source)
    end.

-spec origin(term()) -> ferrotrace_reader:origin() | ferrotrace:error().
origin(Trace) when is_atom(Trace); element(1, Trace) =:= ferrotrace ->
    case ferrotrace_registry:ring(Trace) of
        {ok, #{recorder := Recorder}} ->
            case ferrotrace_recorder:flush(Recorder) of
                true -> {ring, Recorder};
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
