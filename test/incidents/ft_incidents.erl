%% What scripts/incidents runs. Each case is a module with `start/0` and `expect/0`, which runs on top of the healthy
%% application in `world`. The cases and their expected answers are model-labelled.
%%
%% Only the `text` of a finding is scored, and doubts count as findings that come last.
%%
%%   first    the first finding has a culprit and a kind      wrong    there are findings, but no such one
%%   listed   the second or third has                         silent   there is none
%%   quiet    a healthy case has no finding, or only those that it tolerates; else false_alarm
%%   broken   the node or the command failed, which gives the exit code 1
-module(ft_incidents).

-export([main/0]).

-define(SICKEN_MS, 3000).
-define(SCORES, [first, listed, wrong, silent, quiet, false_alarm, broken]).

main() ->
    {Results, Observe, Names} =
        case init:get_plain_arguments() of
            [Folder, "--rescore" | Some] -> {Folder, fun read_again/2, Some};
            [Folder | Some] -> start_epmd(), {Folder, fun observe/2, Some}
        end,
    Score = fun(Case) ->
        Stem = filename:join(Results, map_get(tag, Case:expect())),
        _ = file:delete(Stem ++ ".json"),
        Observe(Case, Stem),
        report(Case, Stem)
    end,
    Scores = lists:map(Score, cases(Names)),
    Counts = [io_lib:format("~s ~b", [Name, length([Name || Its <- Scores, Its =:= Name])]) || Name <- ?SCORES],
    io:format("~s~n", [lists:join(", ", Counts)]),
    halt(case lists:member(broken, Scores) of true -> 1; false -> 0 end).

%% The sick ones come first.
cases(Names) ->
    Modules = [list_to_atom(filename:rootname(File)) || File <- filelib:wildcard("*.beam")],
    All = lists:sort([
        {is_map_key(healthy, Expect), atom_to_list(Tag), Case}
     || Case <- Modules, {module, _} <- [code:ensure_loaded(Case)], erlang:function_exported(Case, expect, 0),
        #{tag := Tag} = Expect <- [Case:expect()]
    ]),
    Find = fun(Name) ->
        case [Case || {_, Tag, Case} <- All, Name =:= Tag orelse Name =:= atom_to_list(Case)] of
            [Case] -> Case;
            _ -> io:format(standard_error, "there is no case ~ts~n", [Name]), halt(2)
        end
    end,
    if Names =:= [] -> [Case || {_, _, Case} <- All]; true -> lists:map(Find, Names) end.

%%% Running a case. All that is started here ends when its standard input closes.

start_epmd() ->
    {ok, Socket} = gen_tcp:listen(0, [{ip, loopback}]),
    {ok, Port} = inet:port(Socket),
    ok = gen_tcp:close(Socket),
    os:putenv("ERL_EPMD_PORT", integer_to_list(Port)),
    os:putenv("ERL_EPMD_ADDRESS", "127.0.0.1"),
    os:putenv("FERROTRACE_COOKIE", binary_to_list(binary:encode_hex(crypto:strong_rand_bytes(16)))),
    Epmd = shell("epmd & until epmd -names >/dev/null 2>&1; do :; done; echo up; read _; kill $!", []),
    {found, _} = read(Epmd, "up").

shell(Script, Arguments) ->
    Options = [{args, ["-c", Script, "sh" | Arguments]}, {line, 4096}, exit_status, stderr_to_stdout],
    open_port({spawn_executable, "/bin/sh"}, Options).

%% The log has how the requests fared, as a check that a case is as sick or as well as it claims.
observe(Case, Stem) ->
    Name = "app" ++ integer_to_list(erlang:unique_integer([positive])) ++ "@127.0.0.1",
    Logger = "[{handler,default,logger_std_h,#{config=>#{file=>\"app.log\",max_no_bytes=>20000000}}}]",
    Node = shell("ulimit -Sn 8192; exec erl -setcookie \"$FERROTRACE_COOKIE\" \"$@\"",
        ["-noshell", "+S", "2:2", "+sbwt", "none", "+sbwtdcpu", "none", "+sbwtdio", "none",
            "-pa", filename:absname("."), "-name", Name,
            "-start_epmd", "false", "-kernel", "inet_dist_use_interface", "{127,0,0,1}",
            "-kernel", "logger", Logger, "-s", "shop", "main", atom_to_list(Case)]),
    Lines =
        case read(Node, "ready") of
            {found, _} ->
                timer:sleep(?SICKEN_MS),
                Kept = ["-o", Stem ++ ".ftr", "--overwrite"],
                Said = command(["profile", "--node", Name, "--max-time", "5s" | Kept], Stem),
                _ = try port_command(Node, "\n") catch error:badarg -> ended end,
                Said ++ element(2, read(Node, none));
            {ended, Said} ->
                Said
        end,
    _ = try port_close(Node) catch error:badarg -> ended end,
    ok = file:write_file(Stem ++ ".log", [[Line, $\n] || Line <- Lines]).

read_again(_, Stem) ->
    command(["report", Stem ++ ".ftr"], Stem).

command(Arguments, Stem) ->
    Script = "out=$1; shift; \"$FERROTRACE_CLI\" \"$@\" --json >\"$out\" </dev/null",
    element(2, read(shell(Script, [Stem ++ ".json" | Arguments]), none)).

read(Port, Wanted) ->
    receive
        {Port, {data, {_, Wanted}}} -> {found, []};
        {Port, {data, {_, Line}}} -> {How, Lines} = read(Port, Wanted), {How, [Line | Lines]};
        {Port, {exit_status, _}} -> {ended, []}
    after 60000 -> {ended, ["no answer in a minute"]}
    end.

%%% Scoring

report(Case, Stem) ->
    #{tag := Tag} = Expect = Case:expect(),
    Score =
        try
            {ok, Json} = file:read_file(Stem ++ ".json"),
            [#{findings := Findings, doubts := Doubts}] = ft_json:decode(Json),
            score(Expect, [Text || #{text := Text} <- Findings ++ Doubts])
        catch
            error:{badmatch, _} -> broken
        end,
    io:format("~-28s ~s~n", [Tag, Score]),
    Score.

score(#{healthy := true, tolerate := Words}, Texts) ->
    case lists:all(fun(Text) -> has(string:lowercase(Text), Words) end, Texts) of
        true -> quiet;
        false -> false_alarm
    end;
score(_, []) ->
    silent;
score(#{culprit := Culprits, kind := Kinds}, Texts) ->
    Names = fun(Text) -> has(Text, Culprits) andalso has(string:lowercase(Text), Kinds) end,
    case [Place || {Place, Text} <- lists:enumerate(lists:sublist(Texts, 3)), Names(Text)] of
        [1 | _] -> first;
        [_ | _] -> listed;
        [] -> wrong
    end.

%% Each has to begin a word.
has(Text, Words) ->
    Pattern = fun([First | _] = Word) -> [["(?<![A-Za-z0-9_])" || First >= $A], "\\Q", Word, "\\E"] end,
    lists:any(fun(Word) -> re:run(Text, Pattern(Word), [unicode]) =/= nomatch end, Words).
