%% The processes that carry a running trace's events to its printer and its subscriber.
%%
%% Each pulls from a bounded queue of its own in the recorder, so a slow one gets gaps and holds
%% nothing else up. Readers spend what the trace's events leave of its budget, and wait when that is gone.
-module(ferrotrace_live).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([start/5, was_last/2, wind_down/1, is_drained/1, delivered/1, close/2, tell_done/3]).

-export_type([t/0]).

-define(POLL_MS, 20).
%% After the trace's end, how long a subscriber may take nothing before it is given up on.
-define(PATIENCE_MS, 1000).
-define(CLOSE_MS, 400).
%% Readers leave this much of the account's credit to the events. With less, a reader still gets this
%% part of what the account earns, so that it can say what was muted.
-define(RESERVE, 0.5).
-define(TRICKLE, 0.05).

%% The slots of a reader's progress.
-define(EVENTS, 1).
-define(DROPPED, 2).
-define(DRAINED, 3).

-opaque t() :: {pid(), atomics:atomics_ref()}.

-record(subscriber, {
    trace :: ferrotrace:trace(),
    pid :: pid(),
    %% The most bytes of events that may lie in its mailbox.
    allowance :: pos_integer(),
    %% The sizes of the batches that may still lie there, newest first.
    unread = [] :: [non_neg_integer()]
}).

-record(reader, {
    parent :: pid(),
    source :: ferrotrace_reader:t(),
    progress :: atomics:atomics_ref(),
    account :: ferrotrace_account:t(),
    %% When its last batch is paid for, if there is no credit. In monotonic milliseconds.
    paid_at :: integer(),
    sink :: #subscriber{} | {printer, ferrotrace_printer:t()},
    %% Once the trace has ended: when the sink last took anything.
    ended_at :: integer() | undefined
}).

%% Returns once the printer has said what matched. The printer has the recorder's first queue.
-spec start(ferrotrace:trace(), ferrotrace_plan:t(), map(), ferrotrace_recorder:t(), ferrotrace_account:t()) ->
    [t()].
start(Trace, #{options := #{buffer := Buffer} = Options} = Plan, Matched, Recorder, Account) ->
    Printer = fun() ->
        Begun = ferrotrace_printer:begin_live(Plan, Matched),
        {ferrotrace_printer:request(Begun), {printer, Begun}}
    end,
    Subscriber = fun() ->
        Pid = map_get(subscriber, Options),
        monitor(process, Pid),
        {plain, #subscriber{trace = Trace, pid = Pid, allowance = Buffer div 2}}
    end,
    Sinks = [Sink || {Key, Sink} <- [{print, Printer}, {subscriber, Subscriber}], is_map_key(Key, Options)],
    [start_reader({live, Recorder, Number - 1}, Sink, Account) || {Number, Sink} <- lists:enumerate(Sinks)].

-spec start_reader(
    {live, ferrotrace_recorder:t(), non_neg_integer()},
    fun(() -> {ferrotrace_reader:request(), term()}),
    ferrotrace_account:t()
) -> t().
start_reader(Queue, MakeSink, Account) ->
    {Parent, Progress} = {self(), atomics:new(3, [])},
    Read = fun() ->
        try
            {Request, Sink} = MakeSink(),
            Parent ! {ready, self()},
            {ok, Source} = ferrotrace_reader:open(Queue, Request),
            Reader = #reader{
                parent = Parent,
                source = Source,
                progress = Progress,
                account = Account,
                paid_at = milliseconds(),
                sink = Sink
            },
            loop(Reader, 0)
        catch
            %% The device is gone, or the library was replaced.
            error:Reason when Reason =:= terminated; Reason =:= badarg -> ok
        end
    end,
    Pid = ferrotrace_own:spawn(Read, [link]),
    receive {ready, Pid} -> ok after ?PATIENCE_MS -> ok end,
    {Pid, Progress}.

%% Whether the process that has exited was the last of the readers.
-spec was_last(pid(), [t()]) -> boolean().
was_last(Exited, Readers) ->
    lists:keymember(Exited, 1, Readers) andalso not lists:any(fun({Pid, _}) -> is_process_alive(Pid) end, Readers).

-spec wind_down([t()]) -> ok.
wind_down(Readers) ->
    lists:foreach(fun({Pid, _}) -> Pid ! ended end, Readers).

-spec is_drained(t()) -> boolean().
is_drained({Pid, Progress}) ->
    atomics:get(Progress, ?DRAINED) =/= 0 orelse not is_process_alive(Pid).

%% Halts the readers, and gives the most events that any has delivered.
-spec delivered([t()]) -> non_neg_integer() | all.
delivered(Readers) ->
    Halt = fun({Pid, _}) ->
        Pid ! halt,
        receive {drained, Pid} -> ok after ?CLOSE_MS -> ok end
    end,
    lists:foreach(Halt, [Reader || Reader <- Readers, not is_drained(Reader)]),
    Counts = [case atomics:get(Progress, ?EVENTS) of -1 -> all; Count -> Count end || {_, Progress} <- Readers],
    lists:max([0 | Counts]).

-spec close([t()], ferrotrace:summary()) -> ok.
close(Readers, Summary) ->
    lists:foreach(
        fun({Pid, _}) ->
            Monitor = monitor(process, Pid),
            Pid ! {summary, Summary},
            receive {'DOWN', Monitor, _, _, _} -> ok after ?CLOSE_MS -> exit(Pid, kill) end
        end,
        Readers
    ).

%% For a trace whose readers died with its process.
-spec tell_done(ferrotrace:trace(), ferrotrace_plan:t(), ferrotrace:summary()) -> ok.
tell_done(Trace, #{options := #{subscriber := Pid}}, Summary) ->
    Pid ! {ferrotrace, Trace, {done, Summary}},
    ok;
tell_done(_, _, _) ->
    ok.

-spec loop(#reader{}, timeout()) -> ok.
loop(#reader{sink = Sink, ended_at = EndedAt} = Reader, Pause) ->
    receive
        ended -> loop(Reader#reader{ended_at = milliseconds()}, 0);
        halt -> drained(Reader);
        {'DOWN', _, process, _, _} -> ok
    after Pause ->
        case can_afford(Reader) andalso has_room(Sink) of
            {true, Ready} -> deliver(Reader#reader{sink = Ready});
            false when is_integer(EndedAt) -> give_up_or_wait(Reader, milliseconds() - EndedAt);
            false -> loop(Reader, ?POLL_MS)
        end
    end.

%% Once the trace has ended, what is left in the queue is all that there is to pay for.
-spec can_afford(#reader{}) -> boolean().
can_afford(#reader{ended_at = undefined, account = Account, paid_at = PaidAt}) ->
    milliseconds() >= PaidAt orelse ferrotrace_account:lowest_credit(Account) >= ?RESERVE;
can_afford(#reader{}) ->
    true.

-spec paid_at(Nanoseconds :: non_neg_integer(), ferrotrace_account:t()) -> integer().
paid_at(Took, Account) ->
    case ferrotrace_account:rate(Account) of
        Rate when Rate > 0 -> milliseconds() + round(Took / 1.0e6 / (?TRICKLE * Rate));
        _ -> milliseconds()
    end.

-spec give_up_or_wait(#reader{}, integer()) -> ok.
give_up_or_wait(Reader, Waited) when Waited > ?PATIENCE_MS -> drained(Reader);
give_up_or_wait(Reader, _) -> loop(Reader, 1).

-spec milliseconds() -> integer().
milliseconds() ->
    erlang:monotonic_time(millisecond).

-spec has_room(Sink) -> {true, Sink} | false.
has_room(#subscriber{pid = Pid, allowance = Allowance, unread = Unread} = Subscriber) ->
    Left =
        case lists:sum(Unread) < Allowance of
            true -> Unread;
            false -> lists:sublist(Unread, queue_length(Pid))
        end,
    lists:sum(Left) < Allowance andalso {true, Subscriber#subscriber{unread = Left}};
has_room(Printer) ->
    {true, Printer}.

-spec queue_length(pid()) -> non_neg_integer().
queue_length(Pid) ->
    Timeout = if node(Pid) =:= node() -> infinity; true -> ?CLOSE_MS div 2 end,
    try erpc:call(node(Pid), erlang, process_info, [Pid, message_queue_len], Timeout) of
        {message_queue_len, Length} -> Length;
        undefined -> 0
    catch
        error:{erpc, _} -> 1 bsl 30
    end.

-spec deliver(#reader{}) -> ok.
deliver(#reader{parent = Parent, source = Source, progress = Progress, sink = Sink, ended_at = EndedAt} = Reader) ->
    Pass = fun() ->
        {ok, Batch} = ferrotrace_reader:next(Source),
        {Batch, take(Batch, Source, Sink)}
    end,
    {Took, {Batch, Outcome}} = ferrotrace_account:timed(Reader#reader.account, Pass),
    #{next := Next, events := Events, dropped := Dropped} = Batch,
    case Outcome of
        {ok, Later} ->
            atomics:put(Progress, ?EVENTS, Events),
            atomics:put(Progress, ?DROPPED, Dropped),
            LastTaken = if is_integer(EndedAt) -> milliseconds(); true -> undefined end,
            Updated = Reader#reader{sink = Later, ended_at = LastTaken, paid_at = paid_at(Took, Reader#reader.account)},
            case Next of
                more -> loop(Updated, 0);
                wait -> loop(Updated, if is_integer(EndedAt) -> 1; true -> ?POLL_MS end);
                done -> drained(Updated)
            end;
        {limit, Reason} ->
            %% What comes after the limit is not wanted, so it is not lost either.
            atomics:put(Progress, ?EVENTS, -1),
            Parent ! {limit, Reason},
            drained(Reader)
    end.

-spec take(ferrotrace_reader:batch(), ferrotrace_reader:t(), Sink) -> {ok, Sink} | {limit, max_events | max_rate}.
take(#{bytes := 0}, _, Sink) ->
    {ok, Sink};
take(#{items := Events, bytes := Bytes}, _, #subscriber{trace = Trace, pid = Pid, unread = Unread} = Subscriber) ->
    Pid ! {ferrotrace, Trace, {events, Events}},
    %% A floor on each batch's weight bounds their number too.
    {ok, Subscriber#subscriber{unread = [max(Bytes, 4096) | Unread]}};
take(#{items := Questions}, Source, {printer, Printer}) ->
    case ferrotrace_printer:print_batch(Source, Questions, Printer) of
        {ok, Later} -> {ok, {printer, Later}};
        {limit, _} = Limit -> Limit
    end.

-spec drained(#reader{}) -> ok.
drained(#reader{parent = Parent, source = Source, progress = Progress, sink = Sink}) ->
    atomics:put(Progress, ?DRAINED, 1),
    Parent ! {drained, self()},
    ferrotrace_reader:close(Source),
    receive {summary, #{events := Events, dropped := Dropped} = Summary} ->
        Missing =
            case {Summary, atomics:get(Progress, ?EVENTS)} of
                {#{options := #{detail := Detail}}, _} when Detail =:= count; Detail =:= stats -> 0;
                {_, -1} -> 0;
                {_, Delivered} -> Events + Dropped - Delivered - atomics:get(Progress, ?DROPPED)
            end,
        conclude(Sink, Missing, Summary)
    end.

-spec conclude(#subscriber{} | {printer, ferrotrace_printer:t()}, integer(), ferrotrace:summary()) -> ok.
conclude(#subscriber{trace = Trace, pid = Pid} = Subscriber, Missing, Summary) when Missing > 0 ->
    Gap = {ferrotrace, gap, #{count => Missing, cause => slow_reader}, erlang:monotonic_time(nanosecond)},
    Pid ! {ferrotrace, Trace, {events, [Gap]}},
    conclude(Subscriber, 0, Summary);
conclude(#subscriber{trace = Trace, pid = Pid}, _, Summary) ->
    Pid ! {ferrotrace, Trace, {done, Summary}},
    ok;
conclude({printer, Printer}, _, Summary) ->
    ferrotrace_printer:end_live(Summary, Printer).
