%% Sends a trace's CPU samples to Pyroscope. native/push makes the requests, and says when each is due.
%%
%% A helper sends each request, so that a silent server holds nothing up.
-module(ferrotrace_push).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(ferrotrace_source).

-export([interval/1, init/1, sample/2]).

%% The recorder's queue is emptied at least this often.
-define(READ_MS, 3000).
%% At the trace's end, this long is left for the recorder and then for the server.
-define(FLUSH_MS, 100).
-define(LAST_MS, 350).
%% The ids of recorders that run at once differ modulo this.
-define(MAX_RECORDERS, 64).

-record(push, {
    option :: ferrotrace_push_option:t(),
    recorder :: ferrotrace_recorder:t(),
    queue :: non_neg_integer(),
    pusher :: ferrotrace_tracer:handle(),
    %% How many samples make a profile, and how many have been taken.
    per_profile :: pos_integer(),
    samples = 0 :: non_neg_integer(),
    %% The monitor of the helper, while there is one.
    sending = none :: reference() | none
}).

-spec interval(ferrotrace_options:t()) -> pos_integer() | off.
interval(#{push := #{interval := Ms}}) -> Ms div ceil(Ms / ?READ_MS);
interval(#{}) -> off.

-spec init(ferrotrace_source:context()) -> #push{}.
init(#{recorder := Recorder, plan := #{options := #{push := Option} = Options}}) ->
    #{service := Service, labels := Labels, headers := Headers, interval := Ms} = Option,
    {ok, Pusher} = ferrotrace_tracer:push_open(Service, Labels),
    %% The HTTP client's processes are traced as any other is.
    Hide = fun(Secret) -> ferrotrace_tracer:recorder_add_cookie(ferrotrace_recorder:handle(Recorder), Secret) end,
    lists:foreach(Hide, [lists:last(string:split(Value, " ")) || {_, Value} <- Headers(), byte_size(Value) >= 12]),
    Queue = map_size(maps:with([print, subscriber], Options)),
    #push{option = Option, recorder = Recorder, queue = Queue, pusher = Pusher, per_profile = ceil(Ms / ?READ_MS)}.

-spec sample(ferrotrace_source:occasion(), #push{}) -> #push{}.
sample(periodic, #push{samples = Samples, per_profile = PerProfile} = Push) ->
    _ = read((Samples + 1) rem PerProfile =:= 0, Push),
    count(send(await(0, Push#push{samples = Samples + 1})), false);
sample(last, #push{recorder = Recorder} = Push) ->
    _ = ferrotrace_recorder:flush(Recorder, ?FLUSH_MS),
    _ = read(true, Push),
    count(await(?LAST_MS, send(await(0, count(Push, true)))), true);
sample(_, Push) ->
    Push.

-spec read(IsComplete :: boolean(), #push{}) -> boolean().
read(IsComplete, #push{pusher = Pusher, recorder = Recorder, queue = Queue}) ->
    ferrotrace_tracer:push_read(Pusher, ferrotrace_recorder:handle(Recorder), Queue, IsComplete).

%% The helper goes on for as long as requests are due.
-spec send(#push{}) -> #push{}.
send(#push{sending = none, pusher = Pusher} = Push) ->
    case ferrotrace_tracer:push_next(Pusher) of
        nil -> Push;
        Request ->
            case ferrotrace_own:spawn_or_run(fun() -> send_all(Request, Push) end) of
                done -> Push;
                Helper -> Push#push{sending = monitor(process, Helper, [{tag, sent}])}
            end
    end;
send(Push) ->
    Push.

-spec send_all({binary(), binary()} | nil, #push{}) -> ok.
send_all(nil, _) ->
    ok;
send_all({Target, Body}, #push{pusher = Pusher, recorder = Recorder, option = Option} = Push) ->
    process_flag(priority, normal),
    #{url := Root, headers := Headers} = Option,
    Client = list_to_atom(lists:concat([?MODULE, ferrotrace_recorder:id(Recorder) rem ?MAX_RECORDERS])),
    case ferrotrace_tracer:push_answered(Pusher, ferrotrace_http:post(Client, [Root, Target], Headers(), Body)) of
        nil -> ok;
        Warning -> ferrotrace_own:warn("~ts.", [Warning])
    end,
    send_all(ferrotrace_tracer:push_next(Pusher), Push).

-spec await(timeout(), #push{}) -> #push{}.
await(_, #push{sending = none} = Push) ->
    Push;
await(Ms, #push{sending = Monitor} = Push) ->
    receive {sent, Monitor, _, _, _} -> Push#push{sending = none} after Ms -> Push end.

%% At the end, what has not been sent is dropped.
-spec count(#push{}, IsLast :: boolean()) -> #push{}.
count(#push{pusher = Pusher, option = #{counts := Counts}} = Push, IsLast) ->
    {Sent, Dropped, Unsent} = ferrotrace_tracer:push_counts(Pusher),
    Values = if IsLast -> [Sent, Dropped + Unsent, 0]; true -> [Sent, Dropped, Unsent] end,
    lists:foreach(fun({Place, Value}) -> counters:put(Counts, Place, Value) end, lists:enumerate(Values)),
    Push.
