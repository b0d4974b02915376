-module(scoreboard).
-export([start/0, expect/0, init/1, handle_call/3, handle_cast/2, handle_info/2]).

expect() ->
    #{tag => well_long_poll,
      cause => "No fault: 300 long polls wait in a call to one idle server, which answers each after two seconds.",
      healthy => true,
      tolerate => []}.

start() ->
    {ok, _} = gen_server:start({local, score_hub}, ?MODULE, [], []),
    web:clients(300, 5, fun(_) -> no_news = long_poll() end).

long_poll() -> gen_server:call(score_hub, wait_for_news, 30000).

init([]) -> {ok, #{}}.

handle_call(wait_for_news, From, Polls) ->
    {noreply, Polls#{erlang:start_timer(1500 + rand:uniform(1000), self(), expire) => From}}.

handle_cast({news, News}, Polls) ->
    maps:foreach(fun(Timer, From) -> erlang:cancel_timer(Timer), gen_server:reply(From, News) end, Polls),
    {noreply, #{}}.

handle_info({timeout, Timer, expire}, Polls) ->
    is_map_key(Timer, Polls) andalso gen_server:reply(map_get(Timer, Polls), no_news),
    {noreply, maps:remove(Timer, Polls)}.
