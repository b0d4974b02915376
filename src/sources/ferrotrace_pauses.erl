%% The source of the `request_wait` records, which say where a followed request stands while no event does.
-module(ferrotrace_pauses).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(ferrotrace_source).

-export([interval/1, init/1, sample/2]).

-define(INTERVAL_MS, 20).
%% So many processes are asked at a time. They change places from one time to the next.
-define(MOST, 20).

-spec interval(ferrotrace_options:t()) -> pos_integer() | off.
interval(#{follow := _}) -> ?INTERVAL_MS;
interval(#{}) -> off.

-spec init(ferrotrace_source:context()) -> ferrotrace_recorder:t().
init(#{recorder := Recorder}) ->
    Recorder.

-spec sample(ferrotrace_source:occasion(), ferrotrace_recorder:t()) -> ferrotrace_recorder:t().
sample(_, Recorder) ->
    Now = erlang:monotonic_time(),
    Shuffled = lists:sort([{erlang:phash2({Now, Pid}), Pid} || Pid <- ferrotrace_recorder:request_processes(Recorder)]),
    Look = fun() -> [look_at(Pid, Recorder) || {_, Pid} <- lists:sublist(Shuffled, ?MOST), is_pid(Pid)] end,
    _ = Shuffled =/= [] andalso ferrotrace_stack:deeply(Look),
    Recorder.

-spec look_at(pid(), ferrotrace_recorder:t()) -> ok.
look_at(Pid, Recorder) ->
    Words = case process_info(Pid, stack_size) of {_, Size} -> Size; undefined -> 0 end,
    case process_info(Pid, [status, ferrotrace_stack:item(Words)]) of
        [{status, Status}, Answer] ->
            Stack = ferrotrace_stack:frames(Answer),
            ferrotrace_recorder:sample(Recorder, request_wait, Pid, #{
                pid => Pid, status => Status, stack => Stack,
                idle => ferrotrace_stack:is_idle(Stack), calling => ferrotrace_stack:is_calling(Stack)
            });
        undefined ->
            ok
    end.
