%% Functions to trace.
-module(ft_subject).

-export([id/1, pair/2, nothing/0, outer/1, fail/1, caught/1, wait/0, repeat/2, count/2]).

id(X) -> X.

pair(A, B) -> {A, B}.

nothing() -> undefined.

outer(X) -> [inner(X), inner(X + 1)].

inner(X) -> {id(X)}.

fail(throw) -> throw(up);
fail(exit) -> exit(out);
fail(error) -> error(wrong).

caught(Class) ->
    try fail(Class) catch Class:Reason -> Reason end.

wait() ->
    receive stop -> ok end.

%% Calls id(Term), N times.
repeat(0, _) -> ok;
repeat(N, Term) -> _ = ?MODULE:id(Term), repeat(N - 1, Term).

%% Calls id(From) to id(To).
count(From, To) when From > To -> ok;
count(From, To) -> _ = ?MODULE:id(From), count(From + 1, To).
