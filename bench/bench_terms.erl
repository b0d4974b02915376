%% What one recorded call costs when its argument is huge.
-module(bench_terms).

-export([run/0]).

-spec run() -> ok.
run() ->
    io:format("~nA recorded call with a huge argument, in microseconds (median of 101)~n"),
    Worker = spawn(fun() ->
        receive go -> ok end,
        {ok, Trace} = ferrotrace:start("bench_load:step/1", #{procs => [self()], budget => infinity}),
        _ = [
            bench:row(atom_to_list(Name), bench:median([time(Term) || _ <- lists:seq(1, 101)]) / 1000, {at_most, 200})
         || {Name, Term} <- ft_terms:huge()
        ],
        {ok, #{dropped := 0}} = ferrotrace:stop(Trace)
    end),
    bench_load:finish([Worker]).

-spec time(term()) -> integer().
time(Term) ->
    bench:timed(fun() -> bench_load:step(Term) end).
