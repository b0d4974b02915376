%% A function of twenty lines, each of which works, and one of them far more.
-module(ft_lines).

-export([start/0, work/1, hot_line/0]).

-define(COLD(N), erlang:phash2({N, Seed})).

start() ->
    persistent_term:put(?MODULE, 1 bsl 20000 - 1),
    spawn(ft_work, loop, [fun() -> work(self()) end]).

hot_line() -> ?LINE + 15.

work(Seed) ->
    Long = persistent_term:get(?MODULE),
    A = ?COLD(1),
    B = ?COLD(A),
    C = ?COLD(B),
    D = ?COLD(C),
    E = ?COLD(D),
    F = ?COLD(E),
    G = ?COLD(F),
    H = ?COLD(G),
    I = ?COLD(H),
    J = ?COLD(I),
    K = ?COLD(J),
    L = Long * (Long + K),
    M = ?COLD(is_integer(L)),
    N = ?COLD(M),
    O = ?COLD(N),
    P = ?COLD(O),
    Q = ?COLD(P),
    R = ?COLD(Q),
    [R, L].
