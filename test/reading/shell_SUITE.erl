%% The shell has the command's views, explains itself, and captures events for tests.
-module(shell_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({linux, [t_a_terminal_and_a_pipe_get_the_language_of_the_trace]}).

all() -> ft:cases(?MODULE).

%% The two have to agree, and to say something.
both(Function, Path, Options, Flags) ->
    Shell = ft_record:output(fun(Device) -> ok = ferrotrace:Function(Path, Options#{print => Device}) end),
    {0, Text} = ft_record:cli([atom_to_list(Function), Path | Flags]),
    ?assertEqual(ft_record:lines(Text), Shell),
    ?assertNotEqual([], Shell),
    Shell.

t_each_view_is_the_same_in_the_shell_and_the_command(Config) ->
    [Path, Folded] = [ft:path(Name, Config) || Name <- ["run.ftr", "run.folded"]],
    Work = fun() -> {ft_subject:outer(1), ft_subject:sleep(120), ft_subject:caught(throw), ft_subject:id([7, 8])} end,
    Options = #{file => Path, call_tree => true, sample_memory => 20, sample_processes => 20},
    {ok, _, _} = ferrotrace:run(Work, "ft_subject -> return", Options),
    [both(View, Path, Given#{syntax => Syntax}, ["--syntax", atom_to_list(Syntax) | Flags]) ||
        Syntax <- [erlang, elixir],
        {View, Given, Flags} <- [
            {print, #{}, []},
            {print, #{tree => true}, ["--tree"]},
            {print, #{tree => true, only => {slower_than, 100}}, ["--tree", "--slower-than", "100ms"]},
            {print, #{match => "inner|id", exclude => [<<"->">>]}, ["--match", "inner|id", "--exclude=->"]},
            {print, #{last => 3}, ["--last", "3"]},
            {print, #{strings => false, width => 30}, ["--no-strings", "--width", "30"]},
            {top, #{by => module}, ["--by", "module"]},
            {memory, #{}, []},
            {memory, #{limit => 2, interval => 50}, ["-n", "2", "--interval", "50ms"]},
            {processes, #{}, []},
            {processes, #{sort => memory, limit => 3}, ["--sort", "memory", "-n", "3"]}
        ]],
    ok = ferrotrace:stacks(Path, Folded),
    {ok, Stacks} = file:read_file(Folded),
    ?assertEqual({0, Stacks}, ft_record:cli(["export", Path, "--to", "folded", "-o", "-"])),
    ?assertEqual({error, {file, iolist_to_binary(Folded), eexist}}, ferrotrace:stacks(Path, Folded)),
    ?assertEqual({error, no_stacks}, ferrotrace:stacks(Path, Folded, #{samples => true})),
    ?assertEqual({error, {bad_regex, <<"id(">>}}, ferrotrace:print(Path, #{match => "id("})),
    ?assertEqual({error, {bad_option, sort, own}}, ferrotrace:processes(Path, #{sort => own})).

t_a_live_tree_of_slow_calls_has_parents_first(_) ->
    Work = fun() -> ft_subject:outer(1) end,
    Lines = print_SUITE:printed("ft_subject", 1, #{tree => true, only => {slower_than, 0}}, Work),
    ?assertMatch({match, _}, re:run(Lines, "^[^(]*outer\\(1\\).*inner.*id", [unicode]), Lines).

t_a_file_names_the_fields_of_records(Config) ->
    Path = ft:path("run.ftr", Config),
    Folder = filename:dirname(Path),
    ft:compile(Folder, ft_owner, "-record(user, {id, name, age}). f(Id) -> #user{id = Id}.", [debug_info]),
    ft:compile(Folder, ft_courier, "f(new) -> ft_owner:f(1); f(User) -> User.", []),
    ft:compile(Folder, ft_covered, "-record(guest, {nick, city}). f(#guest{} = Guest) -> Guest.", [debug_info]),
    ft_peer:run(fun() ->
        true = code:add_patha(Folder),
        {ok, _} = cover:compile_beam(ft_covered),
        Work = fun() -> {ft_courier:f({user, 7, a, b}), ft_covered:f({guest, a, b})} end,
        {ok, _, _} = ferrotrace:run(Work, "ft_courier:f, ft_covered:f", #{file => Path})
    end),
    ?assertEqual(["ft_courier:f(#user{id = 7,name = a,age = b})", "ft_covered:f(#guest{nick = a,city = b})"],
        both(print, Path, #{}, [])),
    ?assertMatch(["ft_courier:f(#user{age = b,…})", _], both(print, Path, #{fields => #{user => [age]}},
        ["--fields", "user=age"])).

t_a_terminal_and_a_pipe_get_the_language_of_the_trace(Config) ->
    Path = ft:path("run.ftr", Config),
    {ok, _, _} = ferrotrace:run(fun() -> ft_subject:id(ok) end, "ft_subject:id", #{file => Path, syntax => elixir}),
    Command = os:getenv("FERROTRACE_CLI") ++ " print " ++ Path,
    ?assertNotEqual(nomatch, string:find(os:cmd("script -qc '" ++ Command ++ "' /dev/null"), ":ft_subject.id(:ok)")),
    ?assertNotEqual(nomatch, string:find(os:cmd(Command), ":ft_subject.id(:ok)")).

t_a_refusal_explains_itself_only_in_a_shell(_) ->
    Call = "ferrotrace:calls(\"lists:sqe\", 1)",
    Erl = "erl -pa " ++ filename:dirname(code:which(ferrotrace)),
    Typed = os:cmd("printf '%s.\\nhalt().\\n' '" ++ Call ++ "' | " ++ Erl),
    ?assertMatch({match, _}, re:run(Typed, "did you mean seq\\?\\s+{error,{no_match,\"lists:sqe\"}}"), Typed),
    ?assertEqual("", os:cmd(Erl ++ " -noshell -eval '" ++ Call ++ ", halt().'")).

t_capture(_) ->
    Self = self(),
    Work = fun() -> ft:await(spawn(fun() -> Self ! ft_subject:id(1) end)), ft_subject:id(2) end,
    {ok, 2, Events} = ferrotrace:capture(Work, "ft_subject:id, send"),
    ?assertMatch([
        {trace_ts, Child, call, {ft_subject, id, [1]}, _}, {trace_ts, Child, send, 1, Self, _},
        {trace_ts, Self, call, {ft_subject, id, [2]}, _}
    ], Events),
    ?assertMatch({ok, ok, []}, ferrotrace:capture(fun() -> ok end, "ft_subject:id")),
    ?assertThrow(up, ferrotrace:capture(fun() -> throw(up) end, "ft_subject:id")),
    ?assertMatch({error, {no_match, _}}, ferrotrace:capture(Work, "ft_subject:idd")),
    ft_record:assert_clean().

t_a_caller_that_subscribes_is_told_that_it_is_not_traced(_) ->
    Warnings = fun(Options) ->
        {ok, Summary} = ferrotrace:stop(element(2, ferrotrace:start("ft_subject:id", Options#{subscriber => self()}))),
        maps:get(warnings, Summary, [])
    end,
    ?assertMatch([<<"the subscriber is never traced", _/binary>>], Warnings(#{})),
    ?assertEqual([], Warnings(#{procs => new})).

t_an_interrupted_export_leaves_no_file(Config) ->
    [Pipe, Output] = [ft:path(Name, Config) || Name <- ["pipe.ftr", "out.pftrace"]],
    "" = os:cmd("mkfifo " ++ Pipe),
    Port = open_port({spawn_executable, os:getenv("FERROTRACE_CLI")},
        [{args, ["export", Pipe, "--to", "perfetto", "-o", Output]}, exit_status, stderr_to_stdout]),
    %% It waits for its input from now on.
    {ok, Writer} = file:open(Pipe, [write, raw]),
    ft_cluster:signal("INT", element(2, erlang:port_info(Port, os_pid))),
    receive {Port, {exit_status, Status}} -> ?assertNotEqual(0, Status) end,
    file:close(Writer),
    ?assertEqual({ok, ["pipe.ftr"]}, file:list_dir(filename:dirname(Pipe))).

t_the_help_of_start_names_every_option(_) ->
    Documented = fun(File) ->
        {ok, Text} = file:read_file(filename:join(os:getenv("FERROTRACE_ROOT"), File)),
        {match, [Help]} = re:run(Text, "Records the events that(.*?)spec start\\(", [dotall, {capture, [1], binary}]),
        [Key || Key <- ferrotrace_options:known(start), re:run(Help, ["`:?", atom_to_list(Key), "\\b"]) =:= nomatch]
    end,
    ?assertEqual({[], []}, {Documented("src/ferrotrace.erl"), Documented("lib/ferrotrace.ex")}).
