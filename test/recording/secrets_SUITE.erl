%% What `redact` keeps out of files, headers, exports and errors.
-module(secrets_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-define(SECRET, "hunter2").

all() -> ft:cases(?MODULE).

holders() ->
    Secret = <<?SECRET>>,
    Login = #{user => kept, password => Secret},
    [
        Login,
        [{<<"Authorization">>, Secret}],
        {ok, [#{"X-Api-Key" => [Secret]}]},
        #{'__struct__' => 'Elixir.User', reset_token => {Secret}},
        maps:next(maps:iterator(#{password => Secret})),
        maps:next(maps:iterator(Login#{a => 1, z => 2})),
        maps:iterator(Login),
        maps:merge(Login, maps:from_keys(lists:seq(1, 100), x))
    ].

work() ->
    [self() ! ft_subject:id(Holder) || Holder <- holders()],
    ferrotrace:mark(#{secret => <<?SECRET>>}),
    ft:flush().

has_secret(Text) ->
    string:find(Text, ?SECRET) =/= nomatch.

%% Atoms and text are not compressed in a file.
file_has_secret(Path) ->
    binary:match(element(2, {ok, _} = file:read_file(Path)), <<?SECRET>>) =/= nomatch.

spec() ->
    ["ft_subject:id -> return, send, ft_subject:pair(#{password := <<\"" ?SECRET "\">>}, _)",
        {ft_subject, point, [{[#{password => '$1'}], [{'=/=', '$1', <<?SECRET>>}], [{message, '$1'}]}]}].

t_no_file_or_export_has_a_secret(Config) ->
    [Plain, Redacted, Scrubbed, Export] = [ft:path(Name, Config) || Name <- ["a.ftr", "b.ftr", "c.ftr", "export"]],
    {ok, _, _} = ferrotrace:run(fun work/0, spec(), #{file => Plain, redact => []}),
    {ok, _, _} = ferrotrace:run(fun work/0, spec(), #{file => Redacted}),
    {0, _} = ft_record:cli(["export", Plain, "--to", "ftr", "-o", Scrubbed]),
    ?assertEqual([true, false, false], lists:map(fun file_has_secret/1, [Plain, Redacted, Scrubbed])),
    ?assertEqual(ft_record:arguments(Redacted), ft_record:arguments(Scrubbed)),
    ?assertMatch([#{user := kept} | _], ft_record:arguments(Scrubbed)),
    [begin
        {0, _} = ft_record:cli(["export", Plain, "--to", Format, "-o", Export]),
        ?assertNot(file_has_secret(Export), Format)
    end || Format <- ["perfetto", "mermaid", "dbg"]].

t_a_match_spec_does_not_carry_a_secret_out(_) ->
    Work = fun() -> try ft_subject:point(#{password => other}) catch error:_ -> ok end end,
    {ok, _, [Event]} = ferrotrace:capture(Work, spec(), #{redact => ["PASSWORD"]}),
    ?assertEqual(nomatch, string:find(io_lib:format("~p", [Event]), "other")).

t_no_update_or_refusal_has_a_secret(Config) ->
    Path = ft:path("run.ftr", Config),
    Pattern = "(#{password := <<\"" ?SECRET "\">>})",
    Triggers = [#{on => {call, "ft_subject:id" ++ Pattern}, do => resume}],
    {ok, Trace} = ferrotrace:start([], #{file => Path, redact => [password], triggers => Triggers, procs => []}),
    ok = ferrotrace:update(Trace, #{spec => spec()}),
    Refusals = [ferrotrace:update(Trace, #{spec => "ft_subject:idd" ++ Pattern}) |
        [ferrotrace:start(Spec) || Spec <- ["nowhere:f" ++ Pattern, "m:f" ++ Pattern ++ ")"]]],
    {ok, _} = ferrotrace:stop(Trace),
    ?assertNot(file_has_secret(Path)),
    [?assertNot(has_secret(io_lib:format("~p ~ts", [Reason, ferrotrace:format_error(Reason)])), Reason)
        || Refusal <- Refusals, Reason <- [element(2, {error, _} = Refusal)]],
    ?assertNotEqual(nomatch, string:find(ferrotrace:format_error(hd(Refusals)), "did you mean id?")).

%% The list stands once in the code, and once in the manual.
t_the_manual_has_the_usual_keys(_) ->
    Words = fun(File, Pattern) ->
        {ok, Text} = file:read_file(filename:join(os:getenv("FERROTRACE_ROOT"), File)),
        {match, [List]} = re:run(Text, Pattern, [dotall, {capture, all_but_first, binary}]),
        lists:sort(lists:append(element(2, re:run(List, "[a-z]+", [global, {capture, first, binary}]))))
    end,
    Names = "native/format/src/secrets/names.rs",
    ?assertEqual(lists:merge(Words(Names, "const COMMON: .*? = (.*?);"), Words(Names, "const SESSIONS: .*? = (.*?);")),
        Words("docs/secrets.md", "```text\n(.*?)```")).

t_a_trace_is_cut_by_the_filters_of_print(Config) ->
    [Whole, Cut] = [ft:path(Name, Config) || Name <- ["whole.ftr", "cut.ftr"]],
    Work = fun() -> [{ft_subject:id(N), ft_subject:point({point, N, N})} || N <- lists:seq(1, 500)] end,
    {ok, _, _} = ferrotrace:run(Work, "ft_subject:id, ft_subject:point", #{file => Whole}),
    Filter = ["--only", "ft_subject:point", "--match", "= 7,"],
    {0, _} = ft_record:cli(["export", Whole, "--to", "ftr", "-o", Cut | Filter]),
    ?assertEqual(ft_record:text(["print", Whole | Filter]), ft_record:text(["print", "--strict", Cut])),
    ?assertMatch([_], ft_record:events(Cut)),
    ?assert(filelib:file_size(Cut) < filelib:file_size(Whole) div 2).
