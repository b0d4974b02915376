%% The native library's life in a node: reload, upgrade, purge, absence.
-module(library_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

all() ->
    [reload_under_load, upgrade_to_another_copy, missing_library].

reload_under_load(_) ->
    ft_peer:run(fun() ->
        Sink = spawn_link(fun Sink() -> receive _ -> Sink() end end),
        Busy = spawn_link(fun Busy() -> Sink ! x, erlang:yield(), Busy() end),
        [begin
            erlang:trace(Busy, true, [send, running, {tracer, ferrotrace_tracer, Sink}]),
            N rem 3 =:= 0 andalso code:delete(ferrotrace_tracer),
            code:purge(ferrotrace_tracer),
            {module, _} = code:load_file(ferrotrace_tracer),
            code:purge(ferrotrace_tracer)
        end || N <- lists:seq(1, 60)],
        assert_forwards()
    end).

upgrade_to_another_copy(Config) ->
    Copy = copy_application(["ebin", "priv"], Config),
    ft_peer:run(fun() ->
        assert_forwards(),
        upgrade(Copy),
        assert_forwards(),
        code:purge(ferrotrace_tracer),
        assert_forwards(),
        {ok, Mapped} = file:read_file("/proc/self/maps"),
        ?assertNotEqual(nomatch, string:find(Mapped, Copy))
    end).

missing_library(Config) ->
    Copy = copy_application(["ebin"], Config),
    ft_peer:run(fun() ->
        logger:set_primary_config(level, error),
        true = code:replace_path(ferrotrace, Copy ++ "/ebin"),
        try erlang:trace(self(), true, [send, {tracer, ferrotrace_tracer, whereis(init)}]) of
            _ -> error(traced)
        catch
            error:{nif_not_loaded, Text} ->
                ?assertNotEqual(nomatch, string:find(Text, "rebar3 compile"))
        end,
        %% What an embedded boot demands of every module.
        ?assertEqual({module, ferrotrace_tracer}, code:ensure_loaded(ferrotrace_tracer))
    end).

upgrade(Copy) ->
    true = code:replace_path(ferrotrace, Copy ++ "/ebin"),
    {module, _} = code:load_file(ferrotrace_tracer).

copy_application(Folders, Config) ->
    Copy = ft:path("ferrotrace", Config),
    [begin
        ok = filelib:ensure_dir(filename:join(Copy, File)),
        {ok, _} = file:copy(filename:join(code:lib_dir(ferrotrace), File), filename:join(Copy, File))
    end || Folder <- Folders, File <- filelib:wildcard(Folder ++ "/*", code:lib_dir(ferrotrace))],
    Copy.

assert_forwards() ->
    ?assertEqual(
        ft_oracle:forwarded(erl_tracer, process, returns, []),
        ft_oracle:forwarded(ferrotrace_tracer, process, returns, [])
    ).
