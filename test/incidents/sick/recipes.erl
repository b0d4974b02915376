-module(recipes).
-export([start/0, expect/0, init/1, handle_call/3, handle_cast/2]).

expect() ->
    #{tag => table_leak,
      cause => "A server builds a digraph for each request and never deletes it, so small ETS tables pile up.",
      source => "https://github.com/erlang/rebar3/pull/720",
      culprit => ["recipe_planner", "recipes:order_steps", "vertices", "neighbours"],
      kind => ["tables", "ets", "digraph"]}.

start() ->
    {ok, _} = gen_server:start({local, recipe_planner}, ?MODULE, [], []),
    [plan(N) || N <- lists:seq(1, 500)],
    web:route(40, fun plan/1).

plan(N) -> [_ | _] = gen_server:call(recipe_planner, {plan, 4 + N rem 5}).

init([]) -> {ok, none}.

handle_call({plan, Steps}, _, State) -> {reply, order_steps(Steps), State}.

handle_cast(_, State) -> {noreply, State}.

order_steps(Steps) ->
    Graph = digraph:new([acyclic]),
    [digraph:add_vertex(Graph, Step) || Step <- lists:seq(1, Steps)],
    [digraph:add_edge(Graph, Step div 2, Step) || Step <- lists:seq(2, Steps)],
    digraph_utils:topsort(Graph).
