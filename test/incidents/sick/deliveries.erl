-module(deliveries).
-export([start/0, expect/0, init/1, handle_event/2, handle_call/2]).

expect() ->
    #{tag => slow_event_handler,
      cause => "One of an event manager's three handlers makes a network call for each event, so events back up.",
      source => "https://github.com/rabbitmq/rabbitmq-event-exchange/pull/36",
      culprit => ["parcel_events", "deliveries:text_customer", "deliveries:handle_event"],
      kind => ["wait", "block", "queue", "mailbox", "bottleneck", "stuck", "behind", "backlog", "slow"]}.

start() ->
    {ok, _} = gen_event:start({local, parcel_events}),
    [ok = gen_event:add_handler(parcel_events, {?MODULE, Id}, Id) || Id <- [count, sms, latest]],
    web:route(300, fun(N) -> gen_event:notify(parcel_events, {scanned, N, <<"depot north">>}) end).

init(count) -> {ok, {count, 0}};
init(sms) -> {ok, {sms, backend:connect()}};
init(latest) -> {ok, {latest, none}}.

handle_event(_, {count, Count}) -> {ok, {count, Count + 1}};
handle_event(Event, {sms, Socket}) -> text_customer(Socket, Event), {ok, {sms, Socket}};
handle_event(Event, {latest, _}) -> {ok, {latest, Event}}.

handle_call(_, State) -> {ok, State, State}.

text_customer(Socket, {scanned, Parcel, _}) ->
    {ok, Receipt} = backend:call(Socket, {work, 15}),
    {Parcel, Receipt}.
