-module(rentals).
-export([start/0, expect/0, tenant/0, init/1, handle_call/3, handle_cast/2, handle_info/2]).

expect() ->
    #{tag => well_leases,
      cause => "No fault: a server has a monitor and a timer for each of 8,000 holders, and replaces both on renewal.",
      healthy => true,
      tolerate => []}.

start() ->
    {ok, _} = gen_server:start({local, lease_keeper}, ?MODULE, [], []),
    Tenants = list_to_tuple([proc_lib:spawn(?MODULE, tenant, []) || _ <- lists:seq(1, 8000)]),
    [renew(Pid) || Pid <- tuple_to_list(Tenants)],
    persistent_term:put(tenants, Tenants),
    web:route(300, fun(N) -> renew(element(N rem 8000 + 1, persistent_term:get(tenants))) end).

tenant() -> receive expired -> ok end.

renew(Pid) -> ok = gen_server:call(lease_keeper, {renew, Pid}).

init([]) -> {ok, #{}}.

handle_call({renew, Pid}, _, Leases) ->
    Rest = release(Pid, Leases),
    {reply, ok, Rest#{Pid => {monitor(process, Pid), erlang:send_after(120000, Pid, expired)}}}.

handle_cast(_, Leases) -> {noreply, Leases}.

handle_info({'DOWN', _, process, Pid, _}, Leases) -> {noreply, release(Pid, Leases)}.

release(Pid, Leases) ->
    case maps:take(Pid, Leases) of
        {{Monitor, Timer}, Rest} -> demonitor(Monitor, [flush]), erlang:cancel_timer(Timer), Rest;
        error -> Leases
    end.
