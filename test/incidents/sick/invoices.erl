-module(invoices).
-export([start/0, expect/0]).

expect() ->
    #{tag => retry_storm,
      cause => "A service refuses connections, and each request sleeps and tries again for ever, so they pile up.",
      source => "https://github.com/blockscout/blockscout/pull/961",
      culprit => ["invoices:submit", "invoices:post"],
      kind => ["retry", "retrie", "again", "sleep", "back off", "backoff", "econnrefused", "refus", "pile", "stuck",
               "accumulat"]}.

start() ->
    Port = tax_office(),
    Handler = fun(Invoice) -> ok = submit(Port, Invoice) end,
    [begin N rem 2 =:= 0 andalso timer:sleep(1), proc_lib:spawn(web, request, [own, Handler, N]) end
     || N <- lists:seq(1, 300)],
    web:route(15, Handler).

submit(Port, Invoice) ->
    case post(Port, Invoice) of
        ok -> ok;
        {error, _} -> timer:sleep(250), submit(Port, Invoice)
    end.

post(Port, Invoice) ->
    case gen_tcp:connect({127, 0, 0, 1}, Port, [binary, {active, false}], 1000) of
        {ok, Socket} -> gen_tcp:send(Socket, <<Invoice:64>>), gen_tcp:close(Socket);
        Error -> Error
    end.

%% Stands in for a service that is down: a port that is ours, and on which nothing listens.
tax_office() ->
    {ok, Socket} = socket:open(inet, stream, tcp),
    ok = socket:bind(Socket, #{family => inet, addr => loopback, port => 0}),
    persistent_term:put(?MODULE, Socket),
    {ok, #{port := Port}} = socket:sockname(Socket),
    Port.
