%% A real pseudo-terminal with a shell in it: a tmux server of this test's own.
-module(ft_terminal).

-export([start/3, stop/1, type/2, keys/2, tmux/2, screen/1, await/2]).

%% The command runs in the folder, and the terminal stays afterwards.
start(Command, Folder, Env) ->
    Terminal = lists:concat(["ferrotrace-", os:getpid(), "-", erlang:unique_integer([positive])]),
    Variables = lists:append([["-e", Name ++ "=" ++ Value] || {Name, Value} <- Env, is_list(Value)]),
    Script = Command ++ "; echo \"exit code $?\"; stty -a; exec cat",
    tmux(Terminal, ["new-session", "-d", "-x", "80", "-y", "24", "-c", Folder | Variables] ++ ["sh", "-c", Script]),
    Terminal.

stop(Terminal) ->
    tmux(Terminal, ["kill-server"]).

tmux(Terminal, Arguments) ->
    Port = open_port({spawn_executable, os:find_executable("tmux")},
        [{args, ["-u", "-L", Terminal, "-f", "/dev/null" | Arguments]}, exit_status, binary, stderr_to_stdout]),
    element(2, {0, _} = ft_record:cli_output(Port, <<>>)).

type(Terminal, Text) ->
    tmux(Terminal, ["send-keys", "-l", Text]).

%% By tmux's names for them, such as `Enter`.
keys(Terminal, Keys) ->
    tmux(Terminal, ["send-keys" | Keys]).

screen(Terminal) ->
    tmux(Terminal, ["capture-pane", "-p"]).

%% Gives the screen once it matches.
await(Terminal, Pattern) ->
    Matching = fun() ->
        timer:sleep(50),
        Screen = screen(Terminal),
        re:run(Screen, Pattern, [unicode, multiline, dotall]) =/= nomatch andalso Screen
    end,
    try ft:until(Matching) catch
        error:{never_true, _} -> io:format(user, "~ts~n", [screen(Terminal)]), error({not_on_the_screen, Pattern})
    end.
