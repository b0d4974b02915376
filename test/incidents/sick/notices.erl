-module(notices).
-export([start/0, expect/0, init/1, handle_event/2, handle_call/2]).

expect() ->
    #{tag => slow_sync_notify,
      cause => "One handler of an event manager makes a network call for each event, and 12 notifiers wait for it.",
      source => "https://github.com/ahmednawras/log4erl/issues/24",
      culprit => ["notice_bus", "notices:export", "notices:handle_event"],
      kind => ["wait", "block", "queue", "mailbox", "bottleneck", "stuck", "behind", "serial", "slow"]}.

start() ->
    {ok, _} = gen_event:start({local, notice_bus}),
    [ok = gen_event:add_handler(notice_bus, {?MODULE, Role}, Role) || Role <- [counter, exporter]],
    web:clients(12, 20, fun(N) -> ok = gen_event:sync_notify(notice_bus, {viewed, N}) end).

init(counter) -> {ok, {counter, 0}};
init(exporter) -> {ok, {exporter, backend:connect()}}.

handle_event(_, {counter, Count}) -> {ok, {counter, Count + 1}};
handle_event(_, {exporter, Socket} = State) -> ok = export(Socket), {ok, State}.

handle_call(_, State) -> {ok, ok, State}.

export(Socket) ->
    {ok, _} = backend:call(Socket, {work, 45}),
    ok.
