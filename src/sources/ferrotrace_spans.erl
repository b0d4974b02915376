%% The source of the `spans` records.
-module(ferrotrace_spans).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(ferrotrace_source).

-export([interval/1, init/1, sample/2]).

-define(INTERVAL_MS, 1000).
%% So many rows always fit in a record.
-define(ROWS, 3).

-type state() :: {ferrotrace_recorder:t(), Since :: integer()}.

-spec interval(ferrotrace_options:t()) -> pos_integer() | off.
interval(#{spans := true}) -> ?INTERVAL_MS;
interval(#{}) -> off.

-spec init(ferrotrace_source:context()) -> state().
init(#{recorder := Recorder}) ->
    _ = take(Recorder, false),
    {Recorder, erlang:monotonic_time(nanosecond)}.

-spec sample(ferrotrace_source:occasion(), state()) -> state().
sample(first, State) ->
    _ = ferrotrace_tap:use(),
    State;
sample(Occasion, {Recorder, Since}) ->
    {IsBlocked, Now} = {ferrotrace_tap:use(), erlang:monotonic_time(nanosecond)},
    Rows = [
        maps:filter(fun(_, Value) -> Value =/= nil end, Row#{kind := binary_to_atom(Kind)})
     || #{kind := Kind} = Row <- take(Recorder, Occasion =:= last)
    ],
    write(Recorder, maps:from_list([{ns, Now - Since} | [{blocked, true} || IsBlocked]]), Rows),
    _ = Occasion =:= last andalso ferrotrace_tap:leave(),
    {Recorder, Now}.

-spec take(ferrotrace_recorder:t(), IsLast :: boolean()) -> [map()].
take(Recorder, IsLast) ->
    ferrotrace_recorder:take_spans(Recorder, ferrotrace_vm:has_sessions(), IsLast).

-spec write(ferrotrace_recorder:t(), map(), [map()]) -> ok.
write(Recorder, Data, Rows) ->
    {First, Later} = lists:split(min(?ROWS, length(Rows)), Rows),
    ferrotrace_recorder:sample(Recorder, spans, undefined, Data#{rows => First}),
    case Later of [] -> ok; _ -> write(Recorder, #{}, Later) end.
