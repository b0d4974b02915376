%% Functions to trace.
-module(ft_subject).

-export([id/1, pair/2, nothing/0, outer/1, fail/1, caught/1, wait/0, repeat/2, count/2]).
-export([attempt/1, loop/1, around/1, sleep/1, tail/1, body/1, point/1]).

-record(point, {x, y}).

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

attempt(Fun) ->
    try ft_subject:around(Fun) catch _:Reason -> Reason end.

wait() ->
    receive stop -> ok end.

%% Calls id(Term), N times.
repeat(0, _) -> ok;
repeat(N, Term) -> _ = ?MODULE:id(Term), repeat(N - 1, Term).

%% Calls id(From) to id(To).
count(From, To) when From > To -> ok;
count(From, To) -> _ = ?MODULE:id(From), count(From + 1, To).

%% An endless tail loop, with a helper that returns.
loop(N) ->
    _ = id(N),
    receive stop -> ok after 0 -> loop(N + 1) end.

around(Fun) -> {Fun()}.

sleep(Ms) -> receive after Ms -> Ms end.

tail(0) -> id(done);
tail(N) -> tail(N - 1).

body(0) -> [];
body(N) -> [N | body(N - 1)].

point(#point{x = X}) -> X.
