%% Reads what a user names as a source: a path, a list of paths, or a trace with a ring.
-module(ferrotrace_read).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([fold/3, requests/1, print/2, result/2, open/2, snapshot/2]).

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
    case with_reader(Source, requests, fun(Reader) -> ferrotrace_reader:fold(fun erlang:'++'/2, [], Reader) end) of
        {ok, Requests, Info} -> {ok, lists:sort(fun(#{time := A}, #{time := B}) -> A =< B end, Requests), Info};
        {error, _} = Error -> Error
    end.

-spec print(ferrotrace:source(), ferrotrace:options()) -> ok | ferrotrace:error().
print(Source, Options) ->
    case ferrotrace_options:check(print, Options) of
        {ok, Checked} ->
            Printer = ferrotrace_printer:new(Checked),
            Print = fun(Reader) -> ferrotrace_printer:print_all(Reader, Printer) end,
            with_reader(Source, ferrotrace_printer:view(Printer), Print);
        {error, _} = Error ->
            Error
    end.

%% For a view that has one item, at the end.
-spec result(ferrotrace:source(), ferrotrace_reader:view()) ->
    {ok, [term()], ferrotrace:read_info()} | ferrotrace:error().
result(Source, View) ->
    with_reader(Source, View, fun(Reader) -> ferrotrace_reader:fold(fun(Items, _) -> Items end, [], Reader) end).

-spec with_reader(ferrotrace:source(), ferrotrace_reader:view(), fun((ferrotrace_reader:t()) -> Result)) ->
    Result | ferrotrace:error().
with_reader(Source, View, Fun) ->
    case open(Source, View) of
        {ok, Reader} -> try as_given(Fun(Reader), Source) after ferrotrace_reader:close(Reader) end;
        {error, _} = Error -> Error
    end.

-spec open(ferrotrace:source(), ferrotrace_reader:view()) -> {ok, ferrotrace_reader:t()} | ferrotrace:error().
open(Source, View) ->
    case {ferrotrace_tracer:loaded(), origin(Source)} of
        {{error, _} = Error, _} -> Error;
        {ok, {error, _} = Error} -> Error;
        {ok, Origin} -> as_given(ferrotrace_reader:open(Origin, View), Source)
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
