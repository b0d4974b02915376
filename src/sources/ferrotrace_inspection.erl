%% Answers the live view's questions about one process, in `details` records. So an answer is cut and redacted as
%% everything else in a trace is.
%%
%% A process copies what it is asked for, and stands still meanwhile. So a big one is not asked.
-module(ferrotrace_inspection).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([ask/3]).

-export_type([question/0]).

-define(PATIENCE_MS, 1000).
-define(SHOWN, 10).
-define(MAX_MESSAGES, 10000).
%% Links, monitors and messages all count in the memory of a process.
-define(MAX_BYTES, (4 bsl 20)).
%% Shared terms can grow beyond all bounds when they are copied.
-define(HELPER_WORDS, 4000000).
%% A gen_event would reply with a copy of every handler's state.
-define(BEHAVIOURS, [gen_server, gen_statem, gen_fsm, gen_server2, p1_server, p1_fsm]).
%% With these functions of theirs, any process is the client of a server.
-define(CLIENT_CALLS, [call, call_clean, call_dirty, multi_call, do_multi_call, stop, wait_response, receive_response,
    check_response, sync_send_event, sync_send_all_state_event]).

-type question() :: process | state | messages.

%% Returns at once.
-spec ask(question(), pid(), ferrotrace_recorder:t()) -> ok.
ask(Question, Pid, Recorder) ->
    Write = fun(Data) -> ferrotrace_recorder:sample(Recorder, details, Pid, Data#{pid => Pid, asked => Question}) end,
    Answer = fun() ->
        process_flag(max_heap_size, #{size => ?HELPER_WORDS, kill => true, error_logger => false}),
        answer(Question, Pid, Recorder, Write)
    end,
    Await = fun() ->
        case ferrotrace_own:within(?PATIENCE_MS, Answer) of
            {ok, ok} -> ok;
            {ok, Why} -> Write(#{refused => Why});
            {error, timeout} -> Write(#{refused => timeout});
            {error, _} -> Write(#{refused => gone})
        end
    end,
    try ferrotrace_own:spawn(Await, [{priority, high}]) of _ -> ok catch error:system_limit -> ok end.

%% It fails if the process has ended.
-spec answer(question(), pid(), ferrotrace_recorder:t(), fun((map()) -> ok)) -> ok | too_big | no_behaviour.
answer(process, Pid, Recorder, Write) ->
    [{_, Status}, {_, Length}] = process_info(Pid, [status, message_queue_len]),
    Known = #{status => Status, mailbox => Length, stack => stack(Pid)},
    case small_size(Pid) of
        {ok, Bytes} ->
            [{_, Links}, {_, Monitors}] = process_info(Pid, [links, monitors]),
            Others = #{links => some(Links, Recorder), monitors => some([Who || {_, Who} <- Monitors], Recorder)},
            Write(maps:merge(Known#{memory => Bytes}, Others));
        too_big ->
            Write(Known)
    end;
answer(messages, Pid, _, Write) ->
    case small_size(Pid) of
        {ok, _} -> Write(#{messages => lists:sublist(element(2, process_info(Pid, messages)), ?SHOWN)});
        too_big -> too_big
    end;
answer(state, Pid, _, Write) ->
    case runs_a_behaviour(lists:reverse(stack(Pid))) of
        true -> write_state(Pid, Write);
        false -> no_behaviour
    end.

%% Any other process could take a system message for one of its own. The outermost frame comes first.
-spec runs_a_behaviour(ferrotrace_stack:t()) -> boolean().
runs_a_behaviour([Start, Loop | _]) when element(1, Start) =:= proc_lib ->
    lists:member(element(1, Loop), ?BEHAVIOURS) andalso not lists:member(element(2, Loop), ?CLIENT_CALLS);
runs_a_behaviour(_) ->
    false.

%% `sys:get_state/1` would copy the state, whatever its size. This has the process write it, as far as a record has
%% room. A fun that raises leaves the state as it is, and is not answered with a copy.
-spec write_state(pid(), fun((map()) -> ok)) -> ok.
write_state(Pid, Write) ->
    try sys:replace_state(Pid, fun(State) -> throw(Write(#{state => State})) end, infinity) of
        _ -> ok
    catch
        error:{callback_failed, _, _} -> ok
    end.

-spec stack(pid()) -> ferrotrace_stack:t().
stack(Pid) ->
    {_, Words} = process_info(Pid, stack_size),
    ferrotrace_stack:frames(ferrotrace_stack:deeply(fun() -> process_info(Pid, ferrotrace_stack:item(Words)) end)).

%% Measuring a long mailbox takes long too.
-spec small_size(pid()) -> {ok, Bytes :: non_neg_integer()} | too_big.
small_size(Pid) ->
    {_, Length} = process_info(Pid, message_queue_len),
    case Length =< ?MAX_MESSAGES andalso process_info(Pid, memory) of
        {_, Bytes} when Bytes =< ?MAX_BYTES -> {ok, Bytes};
        _ -> too_big
    end.

%% The trace gets the names of those that are shown.
-spec some([term()], ferrotrace_recorder:t()) -> {Count :: non_neg_integer(), [term()]}.
some(All, Recorder) ->
    Shown = lists:sublist(All, ?SHOWN),
    Local = [Pid || Pid <- Shown, is_pid(Pid), node(Pid) =:= node()],
    _ = ferrotrace_ask:each(fun(Pid) -> ferrotrace_names:learn(Recorder, Pid) end, Local),
    {length(All), Shown}.
