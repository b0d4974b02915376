%% Profiles: counts, times and stacks.
-module(profile_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

all() -> ft:cases(?MODULE).

record(Program, Options, Config) ->
    record(Program, "ft_stacks", Options#{call_tree => true}, Config).

record(Program, Spec, Options, Config) ->
    Path = ft:path("run.ftr", Config),
    {ok, _, _} = ferrotrace:run(fun() -> ft_stacks:main(Program) end, Spec, Options#{file => Path}),
    Path.

rows(Source) ->
    {ok, Rows, _} = ferrotrace:analyze(Source),
    maps:from_list([{Name, Row} || #{mfa := {_, Name, _}} = Row <- Rows]).

%% The stacks that end in leaf/0, without main/1 and that.
stacks(Path) ->
    Stacks = [string:lexemes(re:replace(Line, "ft_stacks:|/\\d+| \\d+$", "", [global, {return, list}]), ";")
        || Line <- ft_record:text(["export", "--to", "folded", "-o", "-", Path])],
    lists:sort([string:join(lists:droplast(Stack) -- ["main"], " ") || Stack <- Stacks, lists:last(Stack) =:= "leaf"]).

t_known_stacks(Config) ->
    Known = [
        {nested, ["nested", "nested middle"]},
        {tails, ["tails first second"]},
        {recursing, ["recursing", "recursing deep"]},
        {branching, ["branching"]},
        {mutual, ["mutual even odd even odd even"]},
        {throwing, ["throwing", "throwing above thrower"]},
        {throwing_out, ["throwing_out", "throwing_out above thrower"]},
        {through, ["through", "through each"]},
        {twice_through, ["twice_through", "twice_through outer between", "twice_through outer between row each"]}
    ],
    Ways = [{"ft_stacks", #{call_tree => true}}, {"ft_stacks -> return", #{}},
        {"ft_stacks -> return", #{call_tree => true}}],
    [?assertEqual(Stacks, stacks(record(Program, Spec, Options, Config)), {Program, Spec, Options})
        || {Program, Stacks} <- Known, {Spec, Options} <- Ways],
    ?assertEqual(["looping ping"], stacks(record(looping, #{}, Config))).

t_hibernation_ends_the_calls(Config) ->
    Path = record(hibernating, #{events => [running]}, Config),
    #{sleeper := #{total_ns := Sleeper}, hibernating := #{total_ns := Whole}} = rows(Path),
    ?assert(Sleeper =< Whole - 50000000),
    {0, Folded} = ft_record:cli(["export", "--to", "folded", "-o", "-", Path]),
    ?assertMatch({match, _}, re:run(Folded, "(?m)^ft_stacks:woken/0;ft_stacks:leaf/0;")),
    ?assertMatch([_], [Stack || Stack <- stacks(record(hibernating, #{}, Config)), lists:suffix("woken", Stack)]).

t_known_sleeps(Config) ->
    #{nap := Nap, spin := Spin, main := Main} = rows(record(sleeps, #{events => [running, gc]}, Config)),
    #{calls := 4, own_ns := Own, total_ns := Own, wait_ns := Wait, p50_ns := Median, max_ns := Max} = Nap,
    %% A nap's timer starts before its process is scheduled out.
    ?assert(Wait >= 60000000 andalso Wait =< Own andalso Max >= 60000000 andalso Median >= 5000000
        andalso Median < Max),
    ?assertMatch(#{gc_ns := Gc, run_ns := Run} when Gc > 0 andalso Run > 0, Spin),
    #{total_ns := Total, run_ns := Running, wait_ns := Waiting, gc_ns := Collecting, own_wait_ns := OwnWait} = Main,
    ?assertEqual(Total, Running + Waiting + Collecting),
    ?assert(Waiting - OwnWait >= Wait).

t_a_death_that_the_trace_does_not_show_adds_no_time(Config) ->
    [begin
        #{doomed := #{total_ns := Doomed, unfinished := Unfinished}, dying := #{total_ns := Whole}} =
            rows(record(dying, #{events => Events}, Config)),
        ?assertEqual({true, Expected}, {Doomed =< Whole - 100000000, Unfinished})
    end || {Events, Expected} <- [{[], 1}, {[running], 1}, {[procs], 0}]].

t_a_trace_that_begins_and_ends_inside_calls(_) ->
    Worker = spawn(fun() ->
        ft_subject:around(fun ft_subject:wait/0),
        {ft_subject:outer(1), ft_subject:around(fun ft_subject:wait/0)}
    end),
    IsWaiting = fun() ->
        process_info(Worker, [status, current_function]) =:=
            [{status, waiting}, {current_function, {ft_subject, wait, 0}}]
    end,
    ft:until(IsWaiting),
    {ok, Trace} = ferrotrace:start("ft_subject", #{procs => [Worker], call_tree => true, events => [running]}),
    Worker ! stop,
    ft:until(IsWaiting),
    receive after 30 -> ferrotrace:mark(now) end,
    ?assertMatch(#{outer := #{calls := 1, unfinished := 0},
        wait := #{calls := 1, unfinished := 1, wait_ns := Stuck}} when Stuck >= 30000000, rows(Trace)),
    ferrotrace:stop(Trace),
    exit(Worker, kill).

t_the_compiler_against_call_count(Config) ->
    Path = ft:path("compiler.ftr", Config),
    ft_peer:run(fun() ->
        {ok, {_, [{_, {_, Forms}}]}} = beam_lib:chunks(code:which(ft_stacks), [abstract_code]),
        Compile = fun() -> ft_subject:around(fun() -> compile:forms(Forms, [no_spawn_compiler_process]) end) end,
        {{ok, _, _}} = Compile(),
        ok = application:load(compiler),
        {ok, Modules} = application:get_key(compiler, modules),
        ok = code:ensure_modules_loaded(Modules),
        [erlang:trace_pattern({Module, '_', '_'}, true, [call_count]) || Module <- Modules],
        Options = #{file => Path, call_tree => true, detail => minimal, events => [running, gc], buffer => 256 bsl 20},
        {ok, _, #{dropped := 0}} = ferrotrace:run(Compile, "app(compiler), ft_subject:around", Options),
        Counted = [{{M, F, A}, Count} || M <- Modules, {F, A} <- erlang:get_module_info(M, functions),
            {call_count, Count} <- [erlang:trace_info({M, F, A}, call_count)], Count > 0],
        {ok, Rows, #{complete := true, notes := []}} = ferrotrace:analyze(Path),
        {[Root], Others} = lists:partition(fun(#{mfa := MFA}) -> MFA =:= {ft_subject, around, 1} end, Rows),
        ?assert(length(Counted) > 1000),
        ?assertEqual(lists:sort(Counted), lists:sort([{MFA, Calls} || #{mfa := MFA, calls := Calls} <- Others])),
        ?assertEqual(map_get(total_ns, Root), lists:sum([Own || #{own_ns := Own} <- Rows]))
    end).

t_the_shell_and_the_cli_give_one_table(Config) ->
    Path = record(nested, #{events => [running]}, Config),
    [begin
        Shell = ft_record:output(fun(Device) -> ok = ferrotrace:top(Path, Options#{print => Device}) end),
        ?assertEqual(ft_record:text(["top", Path | Flags]), Shell),
        ?assertMatch({match, _}, re:run(lists:nth(2, Shell), First), Shell)
    end || {Options, Flags, First} <- [
        {#{}, [], " ft_stacks:"},
        {#{sort => calls}, ["--sort", "calls"], "^ +2 .* ft_stacks:leaf/0$"},
        {#{sort => total, limit => 1, syntax => elixir}, ["--sort", "total", "-n", "1", "--syntax", "elixir"],
            ":ft_stacks.main/1$"},
        {#{by => module}, ["--by", "module"], "^ +5 .* 100.0 .* ft_stacks$"},
        {#{by => process}, ["--by", "process"], pid_to_list(self())},
        {#{callers => "ft_stacks:middle"}, ["--callers", "ft_stacks:middle"],
            "ft_stacks:nested/0 -> ft_stacks:middle/0$"}
    ]],
    ?assertEqual({error, {bad_option, by, pid}}, ferrotrace:top(Path, #{by => pid})),
    ?assertMatch({error, {file, "none.ftr", enoent}}, ferrotrace:analyze("none.ftr")).

t_a_process_is_named_in_the_chosen_syntax(Config) ->
    Path = ft:path("run.ftr", Config),
    Pid = proc_lib:spawn(fun() -> put('$initial_call', {'Elixir.My.App', 'run!', 2}), ft_subject:wait() end),
    ft:until(fun() -> process_info(Pid, status) =:= {status, waiting} end),
    {ok, Trace} = ferrotrace:start([], #{file => Path, procs => [Pid], events => [running, procs]}),
    exit(Pid, kill),
    ft:await(Pid),
    {ok, _} = ferrotrace:stop(Trace),
    Label = fun(Syntax) ->
        [_, Row | _] = ft_record:text(["top", "--by", "process", "--syntax", Syntax, Path]),
        lists:last(string:lexemes(Row, " "))
    end,
    ?assertEqual(["'Elixir.My.App':'run!'/2", "My.App.run!/2"], lists:map(Label, ["erlang", "elixir"])).

t_a_window_inside_one_call(Config) ->
    Path = ft:path("run.ftr", Config),
    Work = fun() -> ft_subject:id(1), ft_subject:around(fun() -> ft_subject:sleep(100) end) end,
    {ok, _, _} = ferrotrace:run(Work, ft_subject, #{file => Path, call_tree => true, events => [running]}),
    {match, [Offset]} = re:run(ft_record:text(["print", "--json", "--only", "*:sleep", Path]), "offset_ns\":(\\d+)",
        [{capture, [1], list}]),
    Window = [lists:concat([Flag, list_to_integer(Offset) + Ms * 1000000, "ns"])
        || {Flag, Ms} <- [{"--since=", 60}, {"--until=", 90}]],
    Stacks = [Line || Line <- ft_record:text(["export", "--to", "folded", "-o", "-", Path | Window]),
        not lists:prefix("ferrotrace", Line)],
    ?assertEqual(["ft_subject:around/1;ft_subject:sleep/1;[waiting] 30000000"], Stacks),
    ?assertMatch([_, _, _, "0 calls, 2 functions, 30.0ms of own time" | _], ft_record:text(["top", Path | Window])).

t_counts_without_times(Config) ->
    [begin
        {ok, Rows, #{notes := [Note]}} = ferrotrace:analyze(record(nested, "ft_stacks", #{detail => Detail}, Config)),
        ?assertMatch([#{mfa := {_, leaf, 0}, calls := 2, total_ns := 0}, _, _, _], Rows),
        ?assertMatch(<<"5 calls not timed", _/binary>>, Note)
    end || Detail <- [full, count]].

t_profile_sees_code_that_is_loaded_meanwhile(Config) ->
    Folder = filename:dirname(ft:path("x", Config)),
    ft_peer:run(#{env => [{"TMPDIR", Folder}]}, fun() ->
        false = code:is_loaded(ft_stacks),
        %% Every row: the loader's functions are in the table too, and its order is by time.
        Profile = fun(Fun, Device) -> ferrotrace:profile(Fun, #{print => Device, limit => infinity}) end,
        Lines = ft_record:output(fun(Device) ->
            ?assertEqual({ok, {{{ok}, ok}}}, Profile(fun() -> ft_stacks:main(nested) end, Device))
        end),
        ?assertMatch([_], [Line || Line <- Lines, re:run(Line, "^ +2 .* ft_stacks:leaf/0$") =/= nomatch], Lines),
        Raising = fun(Device) -> ?assertThrow(up, Profile(fun() -> ft_subject:fail(throw) end, Device)) end,
        ?assertMatch({match, _}, re:run(ft_record:output(Raising), "ft_subject:fail/1")),
        ?assertEqual({error, {unknown_option, sorted}}, ferrotrace:profile(fun() -> ok end, [{sorted, own}])),
        {module, _} = code:ensure_loaded(shop),
        ft_record:assert_clean()
    end),
    ?assertEqual({ok, []}, file:list_dir(Folder)).
