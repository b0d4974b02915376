-module(subscriptions).
-export([start/0, expect/0, renewer/0]).

expect() ->
    #{tag => dictionary_growth_in_pool,
      cause => "Eight long-lived workers each keep a span for every job in their process dictionary, for ever.",
      source => "https://github.com/newrelic/elixir_agent/pull/263",
      culprit => ["subscriptions:renewer", "subscriptions:note_span", "subscriptions:work"],
      kind => ["grow", "grew", "leak", "memory", "heap", "dictionary"]}.

start() ->
    Workers = list_to_tuple([proc_lib:spawn(?MODULE, renewer, []) || _ <- lists:seq(1, 8)]),
    web:route(400, fun(N) -> renew(element(N rem 8 + 1, Workers), N) end).

renew(Worker, Id) ->
    Tag = make_ref(),
    Worker ! {renew, self(), Tag, Id},
    receive {Tag, Result} -> Result end.

renewer() ->
    lists:foreach(fun note_span/1, lists:seq(1, 1000)),
    work().

work() ->
    receive {renew, From, Tag, Id} -> note_span(Id), From ! {Tag, ok} end,
    work().

note_span(Id) ->
    put({span, make_ref()}, [{step, Step, integer_to_list(Id), os:system_time()} || Step <- lists:seq(1, 25)]).
