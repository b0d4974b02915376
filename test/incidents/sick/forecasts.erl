-module(forecasts).
-export([start/0, expect/0, planner/0]).

expect() ->
    #{tag => priority_starvation,
      cause => "Two planners compute at high priority for 600 ms of each second, and no request runs meanwhile.",
      culprit => ["demand_planner", "supply_planner", "forecasts:planner", "forecasts:refine", "forecasts:simulate"],
      kind => ["priorit", "starv"]}.

start() ->
    [register(Name, proc_lib:spawn(?MODULE, planner, [])) || Name <- [demand_planner, supply_planner]],
    web:clients(4, 0, fun(_) -> {ok, _} = pool:query(db_pool, 20) end).

planner() ->
    process_flag(priority, high),
    Now = erlang:monotonic_time(millisecond),
    Next = Now + 1000 - (Now rem 1000 + 1000) rem 1000,
    timer:sleep(Next - Now),
    put(estimate, refine(1, Next + 600)),
    planner().

refine(Estimate, Deadline) ->
    case erlang:monotonic_time(millisecond) < Deadline of
        true -> refine(simulate(Estimate, 20000), Deadline);
        false -> Estimate
    end.

simulate(Level, 0) -> Level;
simulate(Level, Days) -> simulate((Level * 48271 + Days) rem 2147483647, Days - 1).
