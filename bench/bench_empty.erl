%% The module of bench_empty.c.
-module(bench_empty).

-export([enabled/3, trace/5]).

-on_load(load/0).

-spec load() -> ok | {error, term()}.
load() ->
    erlang:load_nif(bench:scratch("bench_empty"), 0).

-spec enabled(atom(), term(), term()) -> trace.
enabled(_, _, _) ->
    erlang:nif_error(not_loaded).

-spec trace(atom(), term(), term(), term(), map()) -> trace.
trace(_, _, _, _, _) ->
    erlang:nif_error(not_loaded).
