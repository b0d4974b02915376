%% The module of ft_dirty.c.
-module(ft_dirty).

-export([send/2, flood/1]).

-on_load(load/0).

load() ->
    erlang:load_nif(filename:rootname(code:which(?MODULE)), 0).

send(_Pid, _Message) ->
    erlang:nif_error(not_loaded).

flood(_Pid) ->
    erlang:nif_error(not_loaded).
