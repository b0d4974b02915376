%% Writes a term in Erlang's syntax, on one line and within a width.
-module(ferrotrace_term).
-include("ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([write/3, atom/1, learn_records/2]).

-export_type([records/0]).

-define(MORE, "…").
-define(MAX_MODULES, 200).

%% Each known record's fields by its name and size, and the modules that were looked in.
-type records() :: #{{atom(), pos_integer()} => [atom()], module() => looked}.

-spec write(term(), integer(), records()) -> unicode:chardata().
write({'$ferrotrace_cut', Type, Prefix, Size}, Width, Records) ->
    cut(Type, Prefix, Size, Width, Records);
write(Tuple, Width, Records) when is_map_key({element(1, Tuple), tuple_size(Tuple)}, Records) ->
    [Name | Values] = tuple_to_list(Tuple),
    Fields = lists:zip(map_get({Name, tuple_size(Tuple)}, Records), Values),
    Field = fun({Key, Value}, Left) -> [atom(Key), " = ", write(Value, Left - 8, Records)] end,
    ["#", atom(Name), "{", items(Field, Fields, Width - 10), "}"];
write(Tuple, Width, Records) when is_tuple(Tuple) ->
    ["{", terms(tuple_to_list(Tuple), Width - 2, Records), "}"];
write(Map, Width, Records) when is_map(Map) ->
    ["#{", pairs(Map, Width - 3, Records), "}"];
write(List, Width, Records) when is_list(List) ->
    case is_text(List) of
        true -> quote(List, Width);
        false -> ["[", terms(List, Width - 2, Records), "]"]
    end;
write(Binary, Width, _) when is_binary(Binary) ->
    binary(Binary, byte_size(Binary), Width);
write(Atom, _, _) when is_atom(Atom) ->
    atom(Atom);
write(Other, Width, _) ->
    io_lib:format("~w", [Other], [{chars_limit, max(Width, 60)}]).

-spec atom(atom()) -> unicode:chardata().
atom(Atom) ->
    io_lib:write_atom(Atom).

-spec terms(maybe_improper_list(), integer(), records()) -> unicode:chardata().
terms(Terms, Width, Records) ->
    items(fun(Term, Left) -> write(Term, Left, Records) end, Terms, Width).

-spec pairs(map(), integer(), records()) -> unicode:chardata().
pairs(Map, Width, Records) ->
    Pair = fun({Key, Value}, Left) ->
        Written = write(Key, Left div 2, Records),
        [Written, " => ", write(Value, Left - string:length(Written) - 4, Records)]
    end,
    items(Pair, lists:sort(maps:to_list(Map)), Width).

-spec items(fun((term(), integer()) -> unicode:chardata()), term(), integer()) -> unicode:chardata().
items(_, [], _) ->
    [];
items(_, [_ | _], Width) when Width =< 0 ->
    ?MORE;
items(Write, [Item | Items], Width) ->
    Written = Write(Item, Width),
    Left = Width - string:length(Written) - 1,
    case Items of
        [] -> Written;
        [_ | _] -> [Written, "," | items(Write, Items, Left)];
        Tail -> [Written, "|" | Write(Tail, Left)]
    end.

%% Any list of integers is some Unicode text. One with an ASCII letter in it probably is meant so.
-spec is_text(maybe_improper_list()) -> boolean().
is_text(List) ->
    IsLetter = fun(Char) -> Char bor 32 >= $a andalso Char bor 32 =< $z end,
    IsWide = fun() -> io_lib:printable_unicode_list(List) andalso lists:any(IsLetter, List) end,
    List =/= [] andalso (io_lib:printable_list(List) orelse IsWide()).

-spec quote(string(), integer()) -> unicode:chardata().
quote(Text, Width) ->
    Kept = lists:sublist(Text, max(Width - 2, 8)),
    [io_lib:write_string(Kept) | [?MORE || Kept =/= Text]].

-spec binary(binary(), non_neg_integer(), integer()) -> unicode:chardata().
binary(Prefix, Size, Width) ->
    Room = max(Width - 18, 12),
    Rest = fun(Shown) -> [[",", ?MORE, integer_to_list(Size), " bytes"] || Shown < Size] end,
    Text =
        case unicode:characters_to_list(Prefix) of
            {incomplete, Chars, _} when byte_size(Prefix) < Size -> Chars;
            Chars -> Chars
        end,
    case is_list(Text) andalso Text =/= [] andalso io_lib:printable_unicode_list(Text) of
        true ->
            Kept = lists:sublist(Text, if length(Text) =< Width - 6 -> Width; true -> Room end),
            Shown = byte_size(unicode:characters_to_binary(Kept)),
            ["<<", io_lib:write_string(Kept), ["/utf8" || Shown > length(Kept)], Rest(Shown), ">>"];
        false when Prefix =:= <<>>, Size > 0 ->
            ["<<", ?MORE, integer_to_list(Size), " bytes>>"];
        false ->
            Bytes = binary_to_list(binary_part(Prefix, 0, min(byte_size(Prefix), Room div 3))),
            ["<<", lists:join(",", lists:map(fun integer_to_list/1, Bytes)), Rest(length(Bytes)), ">>"]
    end.

-spec cut(term(), term(), term(), integer(), records()) -> unicode:chardata().
cut(binary, Prefix, Size, Width, _) when is_binary(Prefix), is_integer(Size) ->
    binary(Prefix, Size, Width);
cut(list, Prefix, _, Width, Records) when is_list(Prefix) ->
    case is_text(Prefix) of
        true -> [io_lib:write_string(lists:sublist(Prefix, max(Width - 3, 8))), ?MORE];
        false -> ["[", more(terms(Prefix, Width - 4, Records), ""), "]"]
    end;
cut(tuple, Prefix, Size, Width, Records) when is_tuple(Prefix), is_integer(Size) ->
    ["{", more(terms(tuple_to_list(Prefix), Width - 20, Records), [integer_to_list(Size), " elements"]), "}"];
cut(map, Prefix, Size, Width, Records) when is_map(Prefix), is_integer(Size) ->
    ["#{", more(pairs(Prefix, Width - 20, Records), [integer_to_list(Size), " keys"]), "}"];
cut(term, _, _, _, _) ->
    ?MORE;
cut(Type, Name, _, _, _) when is_binary(Name), Name =/= <<>> ->
    Text =
        case unicode:characters_to_list(Name) of
            {_, Valid, _} -> Valid;
            Valid -> Valid
        end,
    [Text | ["{" ?MORE "}" || Type =:= record]];
cut(Type, _, _, _, _) ->
    io_lib:format("<~tw>", [Type], [{chars_limit, 40}]).

%% Items that are known to go on, and by how much.
-spec more(unicode:chardata(), unicode:chardata()) -> unicode:chardata().
more(Written, Size) ->
    case lists:reverse(unicode:characters_to_list(Written)) of
        [] -> [?MORE, Size];
        ?MORE "," ++ _ -> [Written, Size];
        ?MORE -> [Written, Size];
        _ -> [Written, ",", ?MORE, Size]
    end.

%% Adds a module's record definitions, if it was compiled with debug_info.
-spec learn_records(module(), records()) -> records().
learn_records(Module, Records) when is_map_key(Module, Records); map_size(Records) > 20 * ?MAX_MODULES ->
    Records;
learn_records(Module, Records) ->
    Forms =
        try
            {ok, {_, [{debug_info, {debug_info_v1, erl_abstract_code, {Found, _}}}]}} =
                beam_lib:chunks([_ | _] = code:which(Module), [debug_info]),
            [_ | _] = Found
        catch
            error:_ -> []
        end,
    Own = [
        {{Name, length(Fields) + 1}, lists:map(fun field/1, Fields)}
     || {attribute, _, record, {Name, Fields}} <- Forms
    ],
    maps:merge(Records, maps:from_list([{Module, looked} | Own])).

-spec field(tuple()) -> atom().
field({typed_record_field, Field, _}) -> field(Field);
field(Field) -> element(3, element(3, Field)).
