%% Programs whose stacks and sleeps are known.
-module(ft_stacks).
-compile([export_all, nowarn_export_all]).

main(Name) -> {?MODULE:Name()}.

leaf() -> receive after 1 -> ok end.

nested() -> {middle(), leaf()}.
middle() -> {leaf()}.

tails() -> first().
first() -> second().
second() -> leaf().

looping() -> ping(100).
ping(0) -> leaf();
ping(N) -> pong(N).
pong(N) -> ping(N - 1).

recursing() -> {deep(1000), leaf()}.
deep(0) -> [leaf()];
deep(N) -> [N | deep(N - 1)].

%% Its second call to itself is a tail call, which the VM's events do not show.
branching() -> {walk(5, []), leaf()}.
walk(0, Acc) -> Acc;
walk(N, Acc) -> walk(N - 1, walk(N - 1, [N | Acc])).

mutual() -> {even(4)}.
even(0) -> {leaf()};
even(N) -> {odd(N - 1)}.
odd(N) -> {even(N - 1)}.

throwing() -> {try above() catch throw:_ -> ok end, leaf()}.
above() -> {thrower()}.
thrower() -> leaf(), throw(up).

%% Caught by a function that is not traced.
throwing_out() -> {ft_subject:attempt(fun ?MODULE:above/0), leaf()}.

through() -> {lists:map(fun ?MODULE:each/1, [1, 2]), leaf()}.
each(_) -> {leaf()}.

%% The inner fun looks like a tail call from the outer one.
twice_through() -> {lists:foreach(fun ?MODULE:outer/1, [1]), leaf()}.
outer(_) -> {between()}.
between() -> {lists:foreach(fun ?MODULE:row/1, [1]), leaf()}.
row(_) -> {lists:foreach(fun ?MODULE:each/1, [1])}.

hibernating() ->
    {Pid, Monitor} = spawn_monitor(?MODULE, sleeper, []),
    ft:until(fun() -> process_info(Pid, current_function) =:= {current_function, {erlang, hibernate, 3}} end),
    receive after 50 -> Pid ! wake end,
    receive {'DOWN', Monitor, _, _, _} -> ok end.
sleeper() -> {dozing()}.
dozing() -> erlang:hibernate(?MODULE, woken, []).
woken() -> {leaf()}.

sleeps() -> {[nap(Ms) || Ms <- [5, 5, 5, 60]], spin(200000)}.
nap(Ms) -> receive after Ms -> ok end.
spin(N) -> length(lists:seq(1, N)).

dying() -> ft:await(spawn(?MODULE, doomed, [])), nap(100).
doomed() -> {exit(normal)}.

'<a href="x">&;
</a>'() -> leaf().
odd_name() -> {'<a href="x">&;\n</a>'()}.
