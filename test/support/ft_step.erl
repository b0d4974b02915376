%% Has the CPU sampler take a sample at every instruction. Use it in a peer with one scheduler, while a trace samples.
-module(ft_step).

-export([through/1]).

-on_load(load/0).

load() ->
    erlang:load_nif(filename:rootname(code:where_is_file("ft_step.beam")), 0).

start() -> erlang:nif_error(not_loaded).
stop() -> erlang:nif_error(not_loaded).

%% Each step takes milliseconds, so the fun has the scheduler to itself.
through(Fun) ->
    Priority = process_flag(priority, max),
    ok = start(),
    _ = Fun(),
    ok = stop(),
    process_flag(priority, Priority).
