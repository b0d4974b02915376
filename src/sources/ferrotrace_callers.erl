%% Finds the code that makes atoms, timers or the like, by a short trace of the functions that do that.
%% It gives the `callers` records.
-module(ferrotrace_callers).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([find/1]).

-export_type([topic/0]).

%% A trace ends at the first of these.
-define(MOST_CALLS, 1000).
-define(MOST_MS, 300).
-define(RECORDED, 4).

-type topic() :: atoms | persistent_terms | ports | files | tables | monitors | timers.
%% A call that makes one has its stack, and for a timer its delay. A call that takes one back has `undo`, and one
%% that makes a timer of no interest has `other`.
-type call() :: {pid(), {Delay :: non_neg_integer(), Stack :: term()} | undo | other}.

%% Traces all at once, each in a process of its own.
-spec find([topic()]) -> [map()].
find(Topics) ->
    Caller = self(),
    Start = fun(Topic) ->
        Trace = fun() -> Caller ! {self(), try [record(Topic)] catch error:system_limit -> [] end} end,
        ferrotrace_own:spawn(Trace, [link, {priority, high}])
    end,
    lists:append([receive {Helper, Records} -> Records end || Helper <- lists:map(Start, Topics)]).

%% Only a timer with a constant message can be the same one again.
-spec patterns(topic(), Stack :: tuple()) -> [{mfa(), ferrotrace_match_spec:t()}].
patterns(Topic, Stack) ->
    Makes = [{'_', [], [{message, {{0, Stack}}}]}],
    Undoes = [{'_', [], [{message, undo}]}],
    Repeats = fun(Head) ->
        [{Head, [{is_integer, '$1'}, {is_atom, '$2'}], [{message, {{'$1', Stack}}}]}, {'_', [], [{message, other}]}]
    end,
    Each = fun(Functions, MatchSpec) -> [{Function, MatchSpec} || Function <- Functions] end,
    case Topic of
        atoms -> Each([{erlang, list_to_atom, 1}, {erlang, binary_to_atom, 2}, {erlang, binary_to_term, 1}], Makes);
        persistent_terms -> Each([{persistent_term, put, 2}, {persistent_term, erase, 1}], Makes);
        ports -> Each([{gen_tcp, connect, 4}, {gen_udp, open, 2}, {erlang, open_port, 2}], Makes);
        files -> Each([{file, open, 2}, {socket, open, 4}], Makes);
        tables -> Each([{ets, new, 2}], Makes);
        monitors ->
            Each([{erlang, monitor, N} || N <- [2, 3]], Makes) ++ Each([{erlang, demonitor, N} || N <- [1, 2]], Undoes);
        timers ->
            Each([{erlang, send_after, 3}, {erlang, start_timer, 3}], Repeats(['$1', '_', '$2'])) ++
                Each([{erlang, send_after, 4}], Repeats(['$1', '_', '$2', []])) ++
                Each([{erlang, cancel_timer, N} || N <- [1, 2]], Undoes)
    end.

-spec record(topic()) -> map().
record(Topic) ->
    Stack = case erlang:system_info(otp_release) of "25" -> {caller_line}; _ -> {current_stacktrace} end,
    Caller = self(),
    %% Once the collector has ended, the VM's calls of the tracer do nothing.
    Collector = ferrotrace_own:spawn(fun() -> Caller ! {self(), collect()} end, [link, {priority, high}]),
    Await = fun() -> Collector ! begun, receive {Collector, Collected} -> Collected end end,
    {Calls, Ns} = ferrotrace_spot:while_traced(patterns(Topic, Stack), Collector, Await),
    #{topic => Topic, ns => Ns, callers => callers(Calls)}.

%% Calls count from the moment at which all patterns are set.
-spec collect() -> {[call()], Nanoseconds :: integer()}.
collect() ->
    receive
        begun ->
            Start = erlang:monotonic_time(nanosecond),
            erlang:send_after(?MOST_MS, self(), over),
            Calls = collect(?MOST_CALLS),
            {Calls, erlang:monotonic_time(nanosecond) - Start};
        _ ->
            collect()
    end.

-spec collect(Room :: non_neg_integer()) -> [call()].
collect(0) ->
    [];
collect(Room) ->
    receive
        {Pid, _} = Call -> [Call || not ferrotrace_tracer:is_hidden(Pid)] ++ collect(Room - 1);
        over -> []
    end.

%% What the processes of a place undo is first set against what they make elsewhere.
-spec callers([call()]) -> [map()].
callers(Calls) ->
    Places = maps:groups_from_list(fun({_, {_, Stack}}) -> Stack end, [Call || {_, {_, _}} = Call <- Calls]),
    Entry = fun({Stack, Some}) ->
        Pids = maps:groups_from_list(fun({Pid, _}) -> Pid end, Some),
        Theirs = [What || {Pid, What} <- Calls, is_map_key(Pid, Pids)],
        {Undos, Made} = lists:partition(fun(What) -> What =:= undo end, Theirs),
        Undone = max(0, length(Undos) - (length(Made) - length(Some))),
        {length(Some) - min(Undone, length(Some) - 1), #{
            stack => frames(Stack),
            pid => element(1, hd(Some)),
            processes => map_size(Pids),
            calls => length(Some),
            undone => Undone,
            delay_ms => lists:sum([max(0, Delay) || {_, {Delay, _}} <- Some]) div length(Some)
        }}
    end,
    [Caller || {_, Caller} <- ferrotrace_census:greatest(1, ?RECORDED, lists:map(Entry, maps:to_list(Places)))].

%% OTP 25 gives only the caller.
-spec frames(term()) -> ferrotrace_stack:t().
frames({Module, Name, Arity, {File, Line}}) -> frames([{Module, Name, Arity, [{file, File}, {line, Line}]}]);
frames({Module, Name, Arity, undefined}) -> [{Module, Name, Arity}];
frames(Stack) when is_list(Stack) -> ferrotrace_stack:frames({current_stacktrace, Stack});
frames(_) -> [].
