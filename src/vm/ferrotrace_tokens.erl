%% The two things that following requests needs, and of which a node has only one: the `seq_trace` system
%% tracer, and the trace control word, which here is the number of requests that may still begin.
%%
%% Tokens themselves are left where they are. `seq_trace:reset_trace/0` would clear the program's too, races
%% with dirty NIFs, and on OTP 25 and 26 aborts the VM if a process is just being asked for its mailbox's length.
-module(ferrotrace_tokens).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([taken/0, listen/2, is_listening/1, is_lingering/0, allow/2, release/1]).

%% The specs of `seq_trace` do not know that a tracer can be a module.
-dialyzer({nowarn_function, [is_free/1, listen/2, leave/1, is_quiet/0, is_listening/1, is_lingering/0]}).

-define(MAX_WORD, (1 bsl 30)).
%% The end of a trace waits this long for the tracer to go, which may then take as long as it needs.
-define(PATIENCE_MS, 1000).
-define(RETRY_MS, 50).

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

%% Makes the recorder the system tracer, or ends that if it is safe. Another tool's tracer is left alone.
-spec listen(RecorderId :: pos_integer(), boolean()) -> ok.
listen(Id, true) ->
    _ = is_free(seq_trace:get_system_tracer()) andalso seq_trace:set_system_tracer({ferrotrace_tracer, Id}),
    ok;
listen(Id, false) ->
    _ = is_listening(Id) andalso is_quiet() andalso seq_trace:set_system_tracer(false),
    ok.

%% native/nif/src/callbacks/dirty.rs says why this matters.
-spec is_quiet() -> boolean().
is_quiet() ->
    try ferrotrace_tracer:dirty_schedulers_are_quiet() catch error:_ -> true end.

%% Whether a recorder of ours is the tracer. Its module may not be taken away then.
-spec is_lingering() -> boolean().
is_lingering() ->
    case seq_trace:get_system_tracer() of
        {ferrotrace_tracer, _} -> true;
        _ -> false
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
    Leave = fun() ->
        %% An application that stops kills the processes of its group.
        group_leader(whereis(init), self()),
        leave(Id)
    end,
    Monitor = monitor(process, ferrotrace_own:spawn(Leave, [{priority, high}])),
    receive
        {'DOWN', Monitor, _, _, _} -> ok
    after ?PATIENCE_MS ->
        demonitor(Monitor, [flush]),
        ok
    end.

%% Until it can go, the tracer discards every event, as its recorder has ended.
-spec leave(pos_integer()) -> ok.
leave(Id) ->
    listen(Id, false),
    case is_listening(Id) of
        true -> receive after ?RETRY_MS -> leave(Id) end;
        false -> ok
    end.
