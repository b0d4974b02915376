%% What the Erlang half of the command says to native/cli/src/remote/message.rs.
%%
%% Each packet is a term: `{Tag, Node, Fields}`, where the fields are a map and every text is a binary.
-module(ferrotrace_reply).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([open/1, bytes/3, started/2, notice/2, stuck/2, report/2, done/0]).

-define(BUSY_MS, 10).

-spec open(port()) -> true.
open(Port) ->
    register(?MODULE, Port).

%% The next bytes of a node's trace. A slow reader of what the command prints is no silence of the node's.
-spec bytes(node(), binary(), ferrotrace_remote:tick()) -> ok.
bytes(_, <<>>, _) ->
    ok;
bytes(Node, Bytes, Tick) ->
    case port_command(?MODULE, term_to_binary({bytes, Node, #{bytes => Bytes}}), [nosuspend]) of
        true -> ok;
        false -> Tick(), receive after ?BUSY_MS -> bytes(Node, Bytes, Tick) end
    end.

%% A trace that prints has its warnings in its opening.
-spec started(node(), ferrotrace:summary()) -> ok.
started(Node, #{functions := Functions} = Summary) ->
    _ = is_map_key(opening, Summary) orelse warnings(Node, Summary),
    send(started, Node, #{functions => Functions, opening => lists:map(fun text/1, maps:get(opening, Summary, []))}).

-spec notice(node(), unicode:chardata()) -> ok.
notice(Node, Text) ->
    send(notice, Node, #{text => text(Text)}).

-spec stuck(node(), ferrotrace_servers:name()) -> ok.
stuck(Node, Server) ->
    notice(Node, ["warning: its ", atom_to_list(Server), " is stuck, so ", consequence(Server)]).

-spec consequence(ferrotrace_servers:name()) -> string().
consequence(application_controller) -> "no application can start or stop, or change its configuration";
consequence(code_server) -> "a process that calls a module which is not loaded hangs";
consequence(file_server_2) -> "most calls to the module file hang";
consequence(logger) -> "the log's settings cannot change, and what is logged is not in this trace".

%% What a command has made of a node.
-spec report(node(), term()) -> ok.
report(Node, {error, Reason, Text}) ->
    Said = if Text =:= none -> ferrotrace_error:format(Reason); true -> Text end,
    send(failed, Node, #{text => text(Said), too_sick => is_too_sick(Reason)});
report(Node, {named, Name}) ->
    send(named, Node, #{name => Name});
report(Node, {traces, Traces}) ->
    send(status, Node, #{traces => [(figures(Summary))#{name => Name} || {Name, Summary} <- Traces]});
report(Node, {left, {Name, #{folder := Folder} = Summary}}) ->
    warnings(Node, Summary),
    send(left, Node, (figures(Summary))#{name => Name, folder => text(Folder)});
report(Node, {updated, {Name, Summary}}) ->
    warnings(Node, Summary),
    send(updated, Node, (figures(Summary))#{name => Name});
report(Node, {stopped, Name, #{files := Files} = Summary}) ->
    send(stopped, Node, (figures(Summary))#{name => Name, files => lists:map(fun text/1, Files)});
report(Node, {unloaded, HadCopy}) ->
    send(unloaded, Node, #{had_copy => HadCopy});
report(Node, {ok, #{reason := crashed}}) ->
    send(failed, Node, #{text => <<"The trace has crashed. The node's log may say why.">>, too_sick => false});
report(Node, {ok, #{counts := Counts, reason := Reason} = Summary}) ->
    lists:foreach(fun(Why) -> notice(Node, ["the trace has ended early, as ", Why]) end, why_early(Reason)),
    send(recorded, Node, (figures(Summary))#{counts => maps:to_list(Counts)}).

%% The ends that nobody has asked for.
-spec why_early(Reason :: term()) -> [string()].
why_early(budget) -> ["all that it traced was too hot for its budget. Count with stats, or give --ring or --budget"];
why_early(cleared) -> ["another tool has cleared its settings"];
why_early(unloaded) -> ["Ferrotrace's library was replaced"];
why_early(_) -> [].

%% Whether it is the node's own state that has kept the command out, so that it may be read from outside.
-spec is_too_sick(Reason :: term()) -> boolean().
is_too_sick({no_room, _, _, _}) -> true;
is_too_sick({stuck, _}) -> true;
is_too_sick({cannot_load, library, _}) -> true;
is_too_sick(Reason) -> Reason =:= silent.

%% There is nothing more to say.
-spec done() -> ok.
done() ->
    send(done, node(), #{}).

-spec warnings(node(), ferrotrace:summary()) -> ok.
warnings(Node, Summary) ->
    lists:foreach(fun(Text) -> notice(Node, ["warning: ", Text]) end, maps:get(warnings, Summary, [])).

-spec figures(ferrotrace:summary()) -> #{atom() => term()}.
figures(#{reason := Reason, muted := Muted, muted_events := Classes, muted_now := MutedNow} = Summary) ->
    (maps:with([events, dropped, bytes, functions, deaf_triggers, snapshots], Summary))#{
        reason => text(io_lib:format("~0tp", [Reason])),
        destinations => destinations(map_get(options, Summary)),
        muted => length(Muted ++ Classes),
        muted_now => length(MutedNow)
    }.

-spec destinations(ferrotrace_options:t()) -> [atom()].
destinations(Options) ->
    {_, OfController} = maps:get(stream, Options, {none, []}),
    All = [file, ring, ring_file, print, subscriber],
    [Key || Key <- All, is_map_key(Key, Options) orelse lists:member(Key, OfController)].

-spec send(atom(), node(), #{atom() => term()}) -> ok.
send(Tag, Node, Fields) ->
    true = port_command(?MODULE, term_to_binary({Tag, Node, Fields})),
    ok.

%% A path need not be UTF-8.
-spec text(unicode:chardata()) -> binary().
text(Text) ->
    case unicode:characters_to_binary(Text) of
        Bytes when is_binary(Bytes) -> Bytes;
        _ -> unicode:characters_to_binary(Text, latin1)
    end.
