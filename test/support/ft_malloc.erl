%% The module of ft_malloc.c.
-module(ft_malloc).

-export([in_use/0, trim/0]).

-on_load(load/0).

load() ->
    erlang:load_nif(filename:rootname(code:which(?MODULE)), 0).

in_use() ->
    erlang:nif_error(not_loaded).

trim() ->
    erlang:nif_error(not_loaded).
