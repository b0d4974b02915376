-module(leases).
-export([start/0, expect/0, init/1, handle_call/3, handle_cast/2, handle_info/2]).

expect() ->
    #{tag => well_many_timers,
      cause => "No fault: a server has one timer for each of 30,000 leases, and cancels it when the lease is renewed.",
      healthy => true,
      tolerate => []}.

-define(COUNT, 30000).
-define(TERM_MS, 120000).

start() ->
    {ok, _} = gen_server:start({local, lease_office}, ?MODULE, [], []),
    web:route(300, fun(_) -> ok = gen_server:call(lease_office, {renew, rand:uniform(?COUNT)}) end).

init([]) ->
    {ok, maps:from_list([{Id, erlang:start_timer(rand:uniform(?TERM_MS), self(), Id)} || Id <- lists:seq(1, ?COUNT)])}.

handle_call({renew, Id}, _, Timers) -> {reply, ok, grant(Id, Timers)}.

handle_cast(_, Timers) -> {noreply, Timers}.

%% A lease that runs out goes to the next tenant.
handle_info({timeout, _, Id}, Timers) -> {noreply, grant(Id, Timers)}.

grant(Id, Timers) ->
    erlang:cancel_timer(maps:get(Id, Timers)),
    Timers#{Id := erlang:start_timer(?TERM_MS, self(), Id)}.
