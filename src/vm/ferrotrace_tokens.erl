%% The two things that following requests needs, and of which a node has only one: the `seq_trace` system
%% tracer, and the trace control word, which here is the number of requests that may still begin.
%%
%% Tokens themselves are left where they are, as the one way to clear them would clear other tools' too.
-module(ferrotrace_tokens).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([taken/0, listen/2, is_listening/1, allow/2, release/1]).

%% The specs of `seq_trace` do not know that a tracer can be a module.
-dialyzer({nowarn_function, [is_free/1, listen/2, set_tracer/1, await_quiet/1, is_listening/1]}).

-define(MAX_WORD, (1 bsl 30)).
-define(PATIENCE_MS, 2000).

%% What another tool has of the two.
-spec taken() -> [{seq_trace, Tracer :: term()} | {trace_control_word, pos_integer()}].
taken() ->
    Tracer = seq_trace:get_system_tracer(),
    Word = erlang:system_info(trace_control_word),
    [{seq_trace, Tracer} || not is_free(Tracer)] ++ [{trace_control_word, Word} || Word =/= 0].

%% The VM keeps a tracer that has died or ended until it next has an event for it.
-spec is_free(term()) -> boolean().
is_free(Pid) when is_pid(Pid) -> not is_process_alive(Pid);
is_free({ferrotrace_tracer, State}) -> ferrotrace_tracer:enabled(trace_status, State, undefined) =:= remove;
is_free(Tracer) -> Tracer =:= false.

%% Makes the recorder the system tracer, or ends that. Another tool's tracer is left alone.
-spec listen(RecorderId :: pos_integer(), boolean()) -> ok.
listen(Id, true) ->
    case is_free(seq_trace:get_system_tracer()) of
        true -> set_tracer({ferrotrace_tracer, Id});
        false -> ok
    end;
listen(Id, false) ->
    case is_listening(Id) of
        true -> set_tracer(false);
        false -> ok
    end.

-spec set_tracer(false | {ferrotrace_tracer, pos_integer()}) -> ok.
set_tracer(Tracer) ->
    await_quiet(erlang:monotonic_time(millisecond) + ?PATIENCE_MS),
    _ = seq_trace:set_system_tracer(Tracer),
    ok.

%% native/nif/src/dirty.rs says why. It cannot wait for ever, as a tracer must not outlast its module.
-spec await_quiet(Deadline :: integer()) -> ok.
await_quiet(Deadline) ->
    IsQuiet = try ferrotrace_tracer:dirty_schedulers_are_quiet() catch error:_ -> true end,
    case IsQuiet orelse erlang:monotonic_time(millisecond) >= Deadline of
        true -> ok;
        false -> receive after 20 -> await_quiet(Deadline) end
    end.

-spec is_listening(pos_integer()) -> boolean().
is_listening(Id) ->
    seq_trace:get_system_tracer() =:= {ferrotrace_tracer, Id}.

%% A tool that has taken the tracer's place may be using the word too.
-spec allow(RecorderId :: pos_integer(), Requests :: non_neg_integer() | infinity) -> ok.
allow(Id, Requests) ->
    case is_listening(Id) orelse is_free(seq_trace:get_system_tracer()) of
        true -> _ = erlang:system_flag(trace_control_word, min(Requests, ?MAX_WORD)), ok;
        false -> ok
    end.

-spec release(pos_integer()) -> ok.
release(Id) ->
    allow(Id, 0),
    listen(Id, false).
