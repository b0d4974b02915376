%% What the shell and the CLI print.
-module(print_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

all() -> ft:cases(?MODULE).

printed(Spec, Limit, Options, Work) ->
    ft_record:output(fun(Device) ->
        Worker = ft:idle(Work),
        {ok, Trace} = ferrotrace:calls(Spec, Limit, Options#{print => Device, procs => [Worker]}),
        ft:go(Worker),
        ferrotrace:stop(Trace)
    end).

%% The shell and the CLI have to agree.
from_file(Path, Options, Flags) ->
    Shell = ft_record:output(fun(Device) -> ok = ferrotrace:print(Path, Options#{print => Device}) end),
    {0, Text} = ft_record:cli(["print", Path | Flags]),
    ?assertEqual(Shell, ft_record:lines(Text)),
    Shell.

t_calls(_) ->
    Work = fun() ->
        ft_subject:pair(1, "two"),
        ft_subject:caught(error),
        ft_subject:point({point, 1, 2}),
        ft_subject:id(3)
    end,
    ?assertEqual([
        "ferrotrace: 3 functions, 1 process; stops at 5 events or 15s",
        "ft_subject:pair(1, \"two\")",
        "ft_subject:pair/2 -> {1,\"two\"}  ",
        "ft_subject:fail(error)",
        "ft_subject:fail/1 raised error wrong  ",
        "ft_subject:point(#point{x = 1,y = 2})",
        "ferrotrace: ended (max_events), 0 dropped, 0 muted"
    ], printed("ft_subject:pair -> return, ft_subject:fail -> return, ft_subject:point", 5, #{}, Work)).

t_a_rate_as_the_limit(_) ->
    Lines = printed("ft_subject:id", {3, 60000}, #{}, fun() -> ft_subject:count(1, 10) end),
    ?assertMatch(["ferrotrace: 1 function, 1 process; stops above 3 events in 60s or after 15s", _, _, _,
        "ferrotrace: ended (max_rate)" ++ _], Lines).

t_only(_) ->
    Work = fun() -> [ft_subject:sleep(Ms) || Ms <- [0, 150, 0, 151, 152]], ft_subject:caught(throw) end,
    ?assertMatch(
        [_, "ft_subject:sleep(150) -> 150  ", "ft_subject:sleep(151) -> 151  ", "ferrotrace: ended (" ++ _],
        printed("ft_subject:sleep", 2, #{only => {slower_than, 100}}, Work)
    ),
    ?assertMatch([_, "ft_subject:fail(throw) raised throw up  ", _],
        printed("ft_subject", 2, #{only => exceptions}, Work)).

t_trees_match_known_stacks(Config) ->
    Path = ft:path("tree.ftr", Config),
    Work = fun() ->
        {ft_subject:outer(1), ft_subject:tail(2), ft_subject:body(2), ft_subject:caught(exit), ft_subject:nothing()}
    end,
    Indented = fun() -> ft_record:lines(element(2, ft_record:cli(["print", "--tree", "--follow", Path]))) end,
    Tree = [
        "ft_subject:outer(1)", "  ft_subject:inner(1)", "    ft_subject:id(1)", "  ft_subject:inner(2)",
        "    ft_subject:id(2)",
        "ft_subject:tail(2)", "ft_subject:tail(1)", "ft_subject:tail(0)", "ft_subject:id(done)",
        "ft_subject:body(2)", "  ft_subject:body(1)", "    ft_subject:body(0)",
        "ft_subject:caught(exit)", "  ft_subject:fail(exit)",
        "ft_subject:nothing()"
    ],
    ?assertEqual(Tree, lists:droplast(tl(printed("ft_subject", 100, #{tree => true, file => Path}, Work)))),
    ?assertEqual(Tree, Indented()),
    {ok, _, _} = ferrotrace:run(fun() -> ft_subject:outer(1) end, "ft_subject:outer -> return, ft_subject:id",
        #{file => Path, overwrite => true}),
    ?assertEqual(
        ["ft_subject:outer(1)", "  ft_subject:id(1)", "  ft_subject:id(2)", "ft_subject:outer/1 -> [{1},{2}]  "],
        Indented()
    ).

t_terms(Config) ->
    Path = ft:path("terms.ftr", Config),
    Terms = [
        {[1.0e20, -2.5, 1 bsl 70, 'Quoted', 'end', größe | tail],
            "[1.0e20,-2.5,1180591620717411303424,'Quoted','end',größe|tail]"},
        {#{b => <<>>, a => <<"né"/utf8>>}, "#{a => <<\"né\"/utf8>>,b => <<>>}"},
        {{"naïve 日本", <<1, 2:3>>, fun lists:map/2}, "{\"naïve 日本\",<<1,2:3>>,fun lists:map/2}"},
        {['\e[2J', "\e]0;x\n", <<"a\rb">>, 'a\x{202E}b', <<155>>],
            "['\\e[2J',\"\\e]0;x\\n\",<<\"a\\rb\">>,'a\\x{202E}b',<<155>>]"},
        {[{password, 1}], "[{password,<redacted>}]"}
    ],
    Huge = [binary:copy(<<0>>, 262144), binary:copy(<<"ab">>, 9000), lists:seq(1, 9000), erlang:make_tuple(9000, x)],
    ft_record:calls(#{file => Path, redact => [password]},
        [fun() -> [ft_subject:id(Term) || Term <- [T || {T, _} <- Terms] ++ Huge] end]),
    Shell = ft_record:output(fun(Device) -> ferrotrace:print(Path, #{print => Device, width => 90}) end),
    [begin
        {Exact, Cut} = lists:split(length(Terms), Lines),
        ?assertEqual(["ft_subject:id(" ++ Text ++ ")" || {_, Text} <- Terms], Exact),
        [?assert(lists:suffix(End, Line) andalso length(Line) < 130, Line)
            || {Line, End} <- lists:zip(Cut,
                ["0,…262144 bytes>>)", "\",…18000 bytes>>)", ",…])", "x,…9000 elements})"])]
    end || Lines <- [Shell, ft_record:lines(element(2, ft_record:cli(["print", "--width", "90", Path])))]].

t_any_term_prints_as_one_bounded_line(Config) ->
    [Path, Log] = [ft:path(Name, Config) || Name <- ["terms.ftr", "latin1.log"]],
    rand:seed(exsss, 7),
    Lookalikes = [{'$ferrotrace_cut', Type, Prefix, Size}
        || Type <- [binary, list, map, record, 1], Prefix <- [<<255>>, [a | b], x], Size <- [-1, unknown]],
    Terms = Lookalikes ++ [ft_terms:random(N rem 5) || N <- lists:seq(1, 400)],
    ft_record:calls(#{file => Path, max_term_bytes => 300}, [fun() -> lists:map(fun ft_subject:id/1, Terms) end]),
    {ok, Latin1} = file:open(Log, [write]),
    ok = ferrotrace:print(Path, #{print => Latin1}),
    Shell = fun(Syntax) ->
        ft_record:output(fun(To) -> ferrotrace:print(Path, #{print => To, syntax => Syntax}) end)
    end,
    Cli = fun(Syntax) ->
        ft_record:lines(element(2, ft_record:cli(["print", "--syntax", atom_to_list(Syntax), Path])))
    end,
    [?assertEqual({length(Terms), []},
        {length(Lines), [Line || Line <- Lines, length(Line) > 480 orelse lists:min(Line) < $\s]})
        || Print <- [Shell, Cli], Syntax <- [erlang, elixir], Lines <- [Print(Syntax)]].

t_every_kind_of_event_has_a_line(Config) ->
    Path = ft:path("all.ftr", Config),
    ft_peer:run(fun() ->
        {ok, Trace} = ferrotrace:open(#{file => Path}),
        [ft_scenarios:run(Scenario, ferrotrace:tracer(Trace), []) || Scenario <- ft_scenarios:all() -- [messages]],
        ferrotrace:mark({note, 1}),
        {ok, #{events := Events}} = ferrotrace:stop(Trace),
        ?assertEqual(Events + 1, length(from_file(Path, #{}, [])))
    end).

t_filters(Config) ->
    Path = ft:path("run.ftr", Config),
    Work = fun() -> ft_subject:id(1), ft_subject:sleep(300), self() ! ft_subject:pair(2, 3), ferrotrace:mark(here) end,
    register(ft_named, self()),
    {ok, _, _} = ferrotrace:run(Work, "ft_subject:id, ft_subject:pair, ft_subject:sleep -> return, send",
        #{file => Path}),
    Events = fun(Flags) ->
        {0, Text} = ft_record:cli(["print", "--json", Path | Flags]),
        Found = re:run(Text, "\"event\":\"(\\w+)\"(?:,\"module\":\"\\w+\",\"function\":\"(\\w+))?",
            [global, {capture, all_but_first, list}]),
        [list_to_atom(lists:last(Parts)) || {match, All} <- [Found], Parts <- All]
    end,
    {0, <<Clock:15/binary, _/binary>>} = ft_record:cli(["print", "--only", "ft_subject:pair", Path]),
    Everything = [id, sleep, sleep, pair, send, mark],
    [?assertEqual(Expected, Events(Flags), Flags) || {Flags, Expected} <- [
        {[], Everything},
        {["--pid", pid_to_list(self())], Everything},
        {["--pid", "ft_named"], Everything},
        {["--pid", "#PID<0.1.0>"], []},
        {["--only", "ft_subject:p*", "--only", ":ft_subject.id/1"], [id, pair]},
        {["--event", "return,mark"], [sleep, mark]},
        {["--match", "2.*3", "--exclude", "^send"], [pair]},
        {["--since", "300ms"], [sleep, pair, send, mark]},
        {["--until", "2000-01-01T00:00:00+01:00"], []},
        {["--since", Clock, "--event", "call"], [pair]},
        {["--last", "2"], [send, mark]},
        {["--slower-than", "0.2s"], [sleep, mark]}
    ]].

t_info_and_exit_codes(Config) ->
    [Path, Cut] = [ft:path(Name, Config) || Name <- ["run.ftr", "cut.ftr"]],
    {_, #{events := Events, dropped := Dropped}} =
        ft_record:calls(#{file => Path, max_rate => 10}, [fun() -> ft_subject:count(1, 50) end]),
    {0, Json} = ft_record:cli(["info", "--json", Path]),
    ?assertMatch({match, _},
        re:run(Json, io_lib:format("\"events\": ~b,\\s+\"dropped\": ~b,\\s+\"complete\": true", [Events, Dropped]))),
    {ok, Bytes} = file:read_file(Path),
    ok = file:write_file(Cut, binary_part(Bytes, 0, byte_size(Bytes) - 5)),
    [begin
        {Status, Text} = ft_record:cli(Arguments),
        ?assertEqual({Expected, true}, {Status, string:find(Text, Hint) =/= nomatch}, Text)
    end || {Arguments, Expected, Hint} <- [
        {["info", Path], 0, "(max_rate)"},
        {["print", Cut], 0, "cut off"},
        {["print", "--strict", Cut], 1, "--strict"},
        {["info", Path ++ "x"], 1, "No such file"},
        {["info", code:which(?MODULE)], 1, "not a Ferrotrace trace"},
        {["print", Path, "--since", "5"], 2, "1.5s"},
        {["print", Path, "--event", "cal"], 2, "call"},
        {["print"], 2, "FILE"}
    ]].

t_follow_across_a_rotation_and_a_closed_pipe(Config) ->
    {ok, Trace} = ferrotrace:start("ft_subject:id",
        #{file => ft:path("run-%i.ftr", Config), rotate => {8000, 1000}, budget => infinity}),
    #{files := [First]} = ferrotrace:info(Trace),
    Port = open_port({spawn_executable, os:getenv("FERROTRACE_CLI")},
        [{args, ["print", "--follow", First]}, {line, 200}, exit_status]),
    Line = fun() ->
        receive {Port, {data, {eol, Text}}} -> hd(ft_record:lines(Text)) after 20000 -> error(no_line) end
    end,
    [begin
        ft_subject:count(From, From + 2999),
        [?assertEqual("ft_subject:id(" ++ integer_to_list(N) ++ ")", Line()) || N <- lists:seq(From, From + 2999)]
    end || From <- [1, 3001]],
    {ok, #{files := [_, _, _ | _] = Files}} = ferrotrace:stop(Trace),
    ?assertEqual({exit_status, 0}, receive {Port, Last} -> Last end),
    ?assertEqual("1\n",
        os:cmd(lists:join(" ", [os:getenv("FERROTRACE_CLI"), "print" | Files]) ++ " | head -n 1 | wc -l")).

t_a_folder_is_not_taken_for_a_pipe(Config) ->
    {1, Text} = ft_record:cli(["print", "--last", "3", filename:dirname(ft:path("x", Config))]),
    ?assertNotEqual(nomatch, string:find(Text, "Is a directory"), Text).
