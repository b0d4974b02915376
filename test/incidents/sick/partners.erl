-module(partners).
-export([start/0, expect/0, start/2, stop/1, init/1]).

expect() ->
    #{tag => application_start_hangs,
      cause => "An application hangs in its start/2, and every request waits for it in ensure_all_started.",
      culprit => ["partners:start", "partners:fetch_catalogue", "partners:offers", "partner_sync"],
      kind => ["wait", "block", "queue", "mailbox", "bottleneck", "stuck", "behind", "hang", "hung", "pile"]}.

start() ->
    ok = application:load({application, partner_sync, [{vsn, "1"}, {mod, {?MODULE, []}}]}),
    web:route(15, fun(_) -> [_ | _] = offers() end).

offers() ->
    {ok, _} = application:ensure_all_started(partner_sync),
    application:get_all_env(partner_sync).

start(normal, []) ->
    ok = application:set_env(partner_sync, catalogue, fetch_catalogue(backend:connect())),
    supervisor:start_link(?MODULE, []).

stop(_) -> ok.

init([]) -> {ok, {#{}, []}}.

fetch_catalogue(Socket) ->
    {ok, Catalogue} = backend:call(Socket, {work, 600000}),
    gen_tcp:close(Socket),
    Catalogue.
