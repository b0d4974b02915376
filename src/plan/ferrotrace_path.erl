%% Paths as users give them, and as the OS wants them.
-module(ferrotrace_path).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([is_path/1, is_numbered/1, expand/2, rotation/1, native/1, like/2, literal/1, unused/2]).

-spec is_path(term()) -> boolean().
is_path(Path) ->
    try encode(Path) of
        Bytes -> Bytes =/= <<>> andalso binary:match(Bytes, <<0>>) =:= nomatch
    catch
        error:_ -> false
    end.

%% Whether the file's own name has the one %i.
-spec is_numbered(ferrotrace:path()) -> boolean().
is_numbered(Path) ->
    Count = fun(Bytes) -> length([Code || <<"%i">> = Code <- pieces(Bytes)]) end,
    {Count(encode(Path)), Count(filename:basename(encode(Path)))} =:= {1, 1}.

%% The absolute path, with %n, %p, %t, %i and %% filled in.
-spec expand(ferrotrace:path(), non_neg_integer() | binary()) -> binary().
expand(Path, Sequence) when is_integer(Sequence) ->
    expand(Path, integer_to_binary(Sequence));
expand(Path, Sequence) ->
    native(<< <<(fill(Piece, Sequence))/binary>> || Piece <- pieces(encode(Path)) >>).

%% The folder, and the text before and after the sequence number.
-spec rotation(ferrotrace:path()) -> {binary(), binary(), binary()}.
rotation(Path) ->
    [Front, After] = binary:split(expand(Path, <<"\0">>), <<0>>),
    [Folder, Before] = string:split(Front, "/", trailing),
    {<<Folder/binary, "/">>, Before, After}.

%% The absolute path as it stands.
-spec native(ferrotrace:path()) -> binary().
native(Path) ->
    Bytes = encode(Path),
    case filename:pathtype(Bytes) of
        absolute -> Bytes;
        _ -> <<(encode(ferrotrace_disk:working_folder()))/binary, "/", Bytes/binary>>
    end.

%% A native path as a string or binary, whichever the user gave.
-spec like(ferrotrace:path(), binary()) -> ferrotrace:path().
like(Given, Native) when is_list(Given) ->
    case unicode:characters_to_list(Native) of
        Text when is_list(Text) -> Text;
        _ -> Native
    end;
like(_, Native) ->
    Native.

%% The path that expands to just this one.
-spec literal(ferrotrace:path()) -> binary().
literal(Path) ->
    binary:replace(encode(Path), <<"%">>, <<"%%">>, [global]).

%% The absolute path of a trace file in the folder. Its name gets a number if it is taken.
-spec unused(Folder :: ferrotrace:path(), Name :: unicode:chardata()) -> binary().
unused(Folder, Name) ->
    Plain = binary:replace(unicode:characters_to_binary(Name), <<"/">>, <<"_">>, [global]),
    first_unused(filename:join(native(Folder), Plain), 0).

-spec first_unused(binary(), non_neg_integer()) -> binary().
first_unused(Stem, Number) ->
    Path = iolist_to_binary([Stem, [[$- | integer_to_list(Number)] || Number > 0], ".ftr"]),
    case filelib:is_file(Path) of
        true -> first_unused(Stem, Number + 1);
        false -> Path
    end.

-spec encode(ferrotrace:path()) -> binary().
encode(Path) when is_binary(Path) ->
    Path;
encode(Path) when is_list(Path) ->
    %% In a Latin-1 locale, the VM's own file names are bytes, and a name beyond them is UTF-8.
    case unicode:characters_to_binary(Path, unicode, file:native_name_encoding()) of
        Bytes when is_binary(Bytes) -> Bytes;
        _ -> iolist_to_binary(unicode:characters_to_binary(Path))
    end.

-spec pieces(binary()) -> [binary()].
pieces(Path) ->
    re:split(Path, "(%[npti%])", [{return, binary}]).

-spec fill(binary(), binary()) -> binary().
fill(<<"%n">>, _) -> atom_to_binary(node());
fill(<<"%p">>, _) -> list_to_binary(os:getpid());
fill(<<"%i">>, Sequence) -> Sequence;
fill(<<"%%">>, _) -> <<"%">>;
fill(<<"%t">>, _) ->
    Time = calendar:system_time_to_rfc3339(erlang:system_time(millisecond), [{unit, millisecond}, {offset, "Z"}]),
    <<<<Char>> || Char <- Time, Char =/= $-, Char =/= $:>>;
fill(Text, _) -> Text.
