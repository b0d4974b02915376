%% What the Erlang half of the command says to native/cli/src/remote/results.rs.
%%
%% Each line is fields between NULs: a tag, a node, and what the tag says.
-module(ferrotrace_reply).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([subscriber/1, stop_subscriber/1, device/1, report/2, warnings/2, write/3]).

%% Passes a node's records on.
-spec subscriber(node()) -> ok.
subscriber(Node) ->
    receive
        {ferrotrace, _, {events, Events}} ->
            Write = fun({Kind, Data}) -> write(record, Node, [atom_to_list(Kind), binary:encode_hex(Data)]) end,
            lists:foreach(Write, [{Kind, term_to_binary(Data)} || {ferrotrace, Kind, Data, _} <- Events]),
            subscriber(Node);
        stop ->
            ok
    end.

%% Its node has sent the last records before it answered `stop`.
-spec stop_subscriber(pid()) -> ok.
stop_subscriber(Pid) ->
    Monitor = monitor(process, Pid),
    Pid ! stop,
    receive {'DOWN', Monitor, _, _, _} -> ok end.

%% An I/O device that passes a node's printed lines on.
-spec device(node()) -> no_return().
device(Node) ->
    Write = fun(Line) -> write(line, Node, [Line]) end,
    receive {io_request, From, Reference, Request} ->
        Reply =
            case Request of
                {put_chars, unicode, Text} -> lists:foreach(Write, string:lexemes(Text, "\n"));
                getopts -> [{encoding, unicode}];
                _ -> {error, enotsup}
            end,
        From ! {io_reply, Reference, Reply},
        device(Node)
    end.

%% What a command has made of a node.
-spec report(node(), term()) -> term().
report(Node, {error, Reason, Text}) ->
    write(error, Node, [if Text =:= none -> ferrotrace_error:format(Reason); true -> Text end]);
report(Node, {traces, Traces}) ->
    write(node, Node, []),
    [write(trace, Node, [Name | figures(Summary)]) || {Name, Summary} <- Traces];
report(Node, {left, {Name, #{folder := Folder} = Summary}}) ->
    warnings(Node, Summary),
    write(left, Node, [Name, Folder | figures(Summary)]);
report(Node, {updated, {Name, Summary}}) ->
    warnings(Node, Summary),
    write(updated, Node, [Name | figures(Summary)]);
report(Node, {stopped, Name, #{files := Files} = Summary}) ->
    write(stopped, Node, [Name | figures(Summary)]),
    [write(fetched, Node, [Path]) || Path <- Files];
report(Node, {unloaded, HadCopy}) ->
    write(unloaded, Node, [atom_to_list(HadCopy)]);
report(Node, {ok, #{files := Files} = Summary}) ->
    write(done, Node, [length(Files) | figures(Summary)]).

-spec warnings(node(), ferrotrace:summary()) -> ok.
warnings(Node, Summary) ->
    lists:foreach(fun(Text) -> write(progress, Node, [["warning: ", Text]]) end, maps:get(warnings, Summary, [])).

-spec figures(ferrotrace:summary()) -> [integer() | unicode:chardata()].
figures(#{reason := Reason, muted := Muted, muted_events := Classes, options := Options} = Summary) ->
    Destinations = [atom_to_list(Key) || Key <- [file, ring, ring_file, print, subscriber], is_map_key(Key, Options)],
    #{muted_now := MutedNow, deaf_triggers := Triggers} = Summary,
    Deaf = lists:map(fun integer_to_list/1, Triggers),
    Texts = [io_lib:format("~0tp", [Reason]), lists:join(",", Destinations), lists:join(",", Deaf)],
    Counts = [map_get(Key, Summary) || Key <- [events, dropped, bytes, functions]],
    Texts ++ [length(Muted ++ Classes), length(MutedNow) | Counts] ++ maps:values(maps:with([snapshots], Summary)).

-spec write(atom(), node(), [integer() | unicode:chardata()]) -> ok.
write(Tag, Node, Fields) ->
    Text = fun
        (Number) when is_integer(Number) -> integer_to_list(Number);
        (Chars) -> [if Char =:= 0; Char =:= $\n -> $\s; true -> Char end || Char <- characters(Chars)]
    end,
    io:put_chars([lists:join([0], [atom_to_list(Tag), atom_to_list(Node) | lists:map(Text, Fields)]), $\n]).

%% A path need not be UTF-8.
-spec characters(unicode:chardata()) -> string().
characters(Text) ->
    case unicode:characters_to_list(Text) of
        Chars when is_list(Chars) -> Chars;
        _ -> unicode:characters_to_list(Text, latin1)
    end.
