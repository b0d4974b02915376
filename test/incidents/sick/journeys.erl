-module(journeys).
-export([start/0, expect/0, init/1, handle_call/3, handle_cast/2]).

expect() ->
    #{tag => dictionary_growth,
      cause => "A long-lived server puts each request's context in its process dictionary, and never erases it.",
      source => "https://github.com/getsentry/sentry-elixir/issues/188",
      culprit => ["trip_router", "journeys:add_context", "journeys:handle_call"],
      kind => ["grow", "grew", "leak", "memory", "heap", "dictionary"]}.

start() ->
    {ok, _} = gen_server:start({local, trip_router}, ?MODULE, [], []),
    web:route(1000, fun(Trip) -> {ok, _} = gen_server:call(trip_router, {plan, Trip}) end).

init([]) ->
    lists:foreach(fun(Trip) -> add_context(-Trip, stops(Trip)) end, lists:seq(1, 15000)),
    {ok, 0}.

handle_call({plan, Trip}, _, Planned) ->
    Stops = stops(Trip),
    add_context(Trip, Stops),
    {reply, {ok, length(Stops)}, Planned + 1}.

handle_cast(_, Planned) -> {noreply, Planned}.

stops(Trip) -> [{stop, Trip + N, N * 60} || N <- lists:seq(1, 40)].

add_context(Trip, Stops) -> put({context, Trip}, #{at => os:timestamp(), stops => Stops}).
