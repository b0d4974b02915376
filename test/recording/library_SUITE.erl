%% The native library's life in a node: reload, upgrade, purge, absence.
-module(library_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({linux, [upgrade_to_another_copy]}).

all() ->
    [
        reload_under_load, upgrade_to_another_copy, missing_library, recording_across_reloads, purge_while_reading,
        deletion_during_the_first_start, deletion_in_a_release
    ].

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
        {ok, Trace} = ferrotrace:start("ft_subject:id", #{file => Copy ++ "/old.ftr"}),
        ft_subject:id(1),
        upgrade(Copy),
        ?assertMatch(#{reason := unloaded}, ft_record:ended(Trace)),
        ?assertMatch({ok, 1, #{complete := true}}, ferrotrace:fold(fun(_, N) -> N + 1 end, 0, Copy ++ "/old.ftr")),
        ft_record:assert_clean(),
        ?assertMatch({ok, 2, #{events := 1}}, ferrotrace:run(fun() -> ft_subject:id(2) end, "ft_subject:id", #{})),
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
        ?assertMatch({error, {nif_not_loaded, _}}, ferrotrace:start("lists")),
        ?assertEqual(ok, ferrotrace:mark(note)),
        %% What an embedded boot demands of every module.
        ?assertEqual({module, ferrotrace_tracer}, code:ensure_loaded(ferrotrace_tracer))
    end).

recording_across_reloads(_) ->
    ft_peer:run(fun() ->
        {ok, Trace} = ferrotrace:start("ft_subject:id"),
        [begin
            ft_subject:id(N),
            {module, _} = code:load_file(ferrotrace_tracer),
            ft:until(fun() -> code:soft_purge(ferrotrace_tracer) end)
        end || N <- lists:seq(1, 20)],
        ?assertEqual(lists:seq(1, 20), ft_record:arguments(Trace)),
        code:delete(ferrotrace_tracer),
        code:purge(ferrotrace_tracer),
        ft_subject:id(unseen),
        ?assertMatch({ok, #{}}, ferrotrace:stop(Trace)),
        ?assertMatch({ok, 1, #{events := 1}}, ferrotrace:run(fun() -> ft_subject:id(1) end, "ft_subject:id", #{})),
        ft_record:assert_clean()
    end).

%% The purge kills the reader, but its dirty NIF goes on. The VM's own allocators are off, so that
%% memory which is used after it is freed shows.
purge_while_reading(_) ->
    Path = filename:join(os:getenv("FERROTRACE_ROOT"), "test/fixtures/v1.ftr"),
    ft_peer:run(#{args => ["+Mea", "min"], env => [{"MALLOC_PERTURB_", "165"}]}, fun() ->
        Reader = spawn(fun() -> ferrotrace:fold(fun(_, N) -> N end, 0, lists:duplicate(50000, Path)) end),
        ft:until(fun() ->
            process_info(Reader, current_function) =:= {current_function, {ferrotrace_tracer, reader_open, 3}}
        end),
        code:delete(ferrotrace_tracer),
        code:purge(ferrotrace_tracer),
        ft:until(fun() -> lists:last(statistics(active_tasks_all)) =:= 0 end),
        assert_forwards()
    end).

%% The server measures the cost of a callback at the first start, for which it needs the library.
deletion_during_the_first_start(_) ->
    with_a_lasting_server(fun(Server) ->
        ok = sys:suspend(Server),
        {_, Starter} = spawn_monitor(fun() -> exit(ferrotrace:start("ft_subject:id")) end),
        ft:until(fun() -> process_info(Server, message_queue_len) =:= {message_queue_len, 1} end),
        without_the_tracer(fun() ->
            ok = sys:resume(Server),
            receive {'DOWN', Starter, _, _, Result} -> ?assertMatch({error, {crashed, _}}, Result) end
        end),
        ?assertMatch({ok, 1, #{events := 1}}, ferrotrace:run(fun() -> ft_subject:id(1) end, "ft_subject:id", #{}))
    end).

deletion_in_a_release(Config) ->
    Path = ft:path("deleted.ftr", Config),
    [with_a_lasting_server(fun(_) ->
        {ok, Trace} = ferrotrace:start("ft_subject:id", Options#{file => Path, overwrite => true}),
        without_the_tracer(fun() ->
            _ = ferrotrace:stop(Trace),
            ?assertMatch(#{reason := unloaded}, ft_record:ended(Trace))
        end),
        ft:until(fun() -> map_get(complete, element(3, ferrotrace:fold(fun(_, N) -> N end, 0, Path))) end)
    end) || Options <- [#{events => [procs], sample_cpu => true}, #{follow => "ft_subject:pair"}]].

with_a_lasting_server(Fun) ->
    ft_peer:run(["-kernel", "logger_level", "none"], fun() ->
        {ok, _} = application:ensure_all_started(ferrotrace),
        Server = whereis(ferrotrace_server),
        Fun(Server),
        ?assertEqual(Server, whereis(ferrotrace_server)),
        ft_record:assert_clean()
    end).

%% As in a release, whose VM does not load a deleted module again on demand.
without_the_tracer(Fun) ->
    Folders = code:get_path(),
    true = code:set_path([Folder || Folder <- Folders, not filelib:is_file(Folder ++ "/ferrotrace_tracer.beam")]),
    %% OTP 25 also searches the path that it booted with.
    ok = erl_prim_loader:set_path([]),
    true = code:delete(ferrotrace_tracer),
    code:purge(ferrotrace_tracer),
    Fun(),
    false = erlang:module_loaded(ferrotrace_tracer),
    true = code:set_path(Folders).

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
