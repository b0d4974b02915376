%% Respells Elixir's patterns and guards as Erlang's, so that one compiler serves both, on a node
%% with or without Elixir.
-module(ferrotrace_elixir).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([spelling/2, to_erlang/1, rewrite/1]).

-define(STRING, "\"(?:[^\"\\\\]|\\\\.)*\"").
-define(CHARS, "'(?:[^'\\\\]|\\\\.)*'").
-define(NAME, "[\\p{Ll}\\p{Lo}_][\\w@]*[?!]?").
-define(ALIAS, "[A-Z]\\w*(?:\\.[A-Z]\\w*)*").

%% What an open bracket began. `pair` is one `key: value` of a keyword list.
-type open() :: map | binary | pair | keywords | other.

%% The language that the text shows itself to be in, or else the default.
-spec spelling(string(), erlang | elixir) -> erlang | elixir.
spelling(Text, Default) ->
    Without = fun(Literals) -> re:replace(Text, Literals, "\"", [global, unicode, {return, list}]) end,
    Has = fun(Marks, Literals) -> re:run(Without(Literals), Marks, [unicode, ucp]) =/= nomatch end,
    IsElixir = Has("(?<![\\w\"]):[\\w\"]|%[\\w.]*{|\\w:\\s", ?STRING "|" ?CHARS "|\\$."),
    IsErlang = Has("'|#{", ?STRING),
    if
        IsElixir -> elixir;
        IsErlang -> erlang;
        true -> Default
    end.

%% Throws a sentence on what it cannot respell.
-spec to_erlang(string()) -> io_lib:chars().
to_erlang(Text) ->
    Token =
        "(?:" ?NAME "|" ?STRING "):(?=\\s)|:?" ?STRING "|~c" ?STRING "|" ?CHARS "|"
        "::\\s*[\\w-]+|:[\\w@]+[?!]?|%(?:" ?ALIAS "|" ?NAME ")?\\s*{|"
        ?ALIAS "|" ?NAME "(?:\\." ?NAME ")*\\(?|0[xob]\\w+|\\d[\\d_]*(?:\\.\\d+(?:[eE]-?\\d+)?)?|\\?\\\\?.|"
        "===|!==|==|!=|<=|>=|=>|<<|>>|<>|\\.\\.|\\S",
    case re:run(Text, Token, [global, unicode, ucp, dotall, {capture, first, list}]) of
        {match, Tokens} -> lists:join(" ", respell(lists:append(Tokens), [other]));
        nomatch -> []
    end.

-spec respell([string()], [open()]) -> [io_lib:chars()].
respell([], [pair | Open]) -> ["}" | respell([], Open)];
respell([], [keywords | Open]) -> ["]" | respell([], Open)];
respell([], _) -> [];
respell([Token | _] = Tokens, [pair | Open]) when Token =:= ","; Token =:= "]"; Token =:= "}"; Token =:= ")" ->
    ["}" | respell(Tokens, Open)];
respell([Token | _] = Tokens, [keywords | Open]) when Token =:= "}"; Token =:= ")" ->
    ["]" | respell(Tokens, Open)];
respell(["not", "in" | Tokens], Open) -> ["--" | respell(Tokens, Open)];
respell([From, "..", To | Tokens], Open) ->
    ["{", single(From, other), ",", single(To, other), "}" | respell(Tokens, Open)];
respell(["[", Key | Tokens], Open) when length(Key) > 1 ->
    %% A keyword list in its brackets needs no more of them.
    case lists:last(Key) of
        $: -> ["[", "{", atom(lists:droplast(Key)), "," | respell(Tokens, [pair, list | Open])];
        _ -> ["[" | respell([Key | Tokens], [other | Open])]
    end;
respell([Token | Tokens], Open) when Token =:= "("; Token =:= "["; Token =:= "{" ->
    [Token | respell(Tokens, [other | Open])];
respell(["<<" | Tokens], Open) -> ["<<" | respell(Tokens, [binary | Open])];
respell([Token | Tokens], [_, Outer | Open]) when Token =:= ")"; Token =:= "]"; Token =:= "}"; Token =:= ">>" ->
    [Token | respell(Tokens, [Outer | Open])];
respell(["%" ++ Struct | Tokens], Open) when Struct =/= [] ->
    Name = string:trim(lists:droplast(Struct)),
    Field = [["'__struct__' := ", single(Name, map), ["," || hd(Tokens ++ [""]) =/= "}"]] || Name =/= []],
    ["#{", Field | respell(Tokens, [map | Open])];
respell([Token | Tokens], [Inside | _] = Open) ->
    case {lists:last(Token), Inside} of
        {$:, map} when Token =/= ":" -> [atom(lists:droplast(Token)), ":=" | respell(Tokens, Open)];
        {$:, _} when Token =/= ":", hd(Token) =/= $? ->
            IsFirst = Inside =/= keywords andalso Inside =/= list,
            Deeper = [pair | [keywords || IsFirst]] ++ Open,
            [["[" || IsFirst], "{", atom(lists:droplast(Token)), "," | respell(Tokens, Deeper)];
        {$(, _} when hd(Token) =/= $? -> [call(lists:droplast(Token)), "(" | respell(Tokens, [other | Open])];
        _ -> [single(Token, Inside) | respell(Tokens, Open)]
    end.

-spec single(string(), open() | list) -> io_lib:chars().
single(Quote, _) when Quote =:= "'"; Quote =:= "\"" -> throw("a quote is never closed");
single("\"" ++ _ = String, Inside) ->
    case {string:find(String, "#{"), Inside} of
        {nomatch, binary} -> [String, "/utf8"];
        {nomatch, _} -> ["<<", String, "/utf8>>"];
        _ -> throw("a spec cannot interpolate")
    end;
single("~c" ++ String, _) -> String;
single("'" ++ Chars, _) -> [$", string:replace(lists:droplast(Chars), "\"", "\\\"", all), $"];
single("::" ++ Type, _) ->
    case string:trim(Type) of
        [Digit | _] = Size when Digit =< $9 -> [":", Size];
        Name -> ["/", Name]
    end;
single(":" ++ Name, _) when Name =/= [] -> atom(Name);
single("?" ++ Char, _) -> [$$ | Char];
single("0x" ++ Digits, _) -> ["16#", Digits];
single("0o" ++ Digits, _) -> ["8#", Digits];
single("0b" ++ Digits, _) -> ["2#", Digits];
single("<>", _) -> throw("the VM can match only a whole binary, written out in full");
single("=", _) -> throw("the VM cannot name a part of a pattern with =; test the variable in a guard");
single("%", _) -> throw("expected a map or struct after %");
single("^", _) -> throw("a spec has no variables to pin; write the value out");
single([First | _] = Name, _) when First >= $A, First =< $Z -> module_name(Name);
single([First | _] = Token, _) ->
    Same = #{
        "===" => "=:=", "!==" => "=/=", "!=" => "/=", "<=" => "=<", "=>" => ":=", "and" => "andalso", "or" => "orelse",
        "not" => "not", "when" => ";", "in" => "++", "true" => "true", "false" => "false", "nil" => "nil", "_" => "_"
    },
    IsName = First =:= $_ orelse (First >= $a andalso First =< $z) orelse First > 127,
    maps:get(Token, Same, if IsName -> variable(string:split(Token, ".", all)); true -> Token end).

%% `user.name` in a guard is a lookup in a map.
-spec variable([string()]) -> io_lib:chars().
variable([Name | Keys]) ->
    Allowed = fun
        (Char) when Char > 255; Char =:= $?; Char =:= $! -> integer_to_list(Char);
        (Char) -> Char
    end,
    Variable = ["_" | lists:map(Allowed, Name)],
    lists:foldl(fun(Key, Map) -> ["map_get(", atom(Key), ",", Map, ")"] end, Variable, Keys).

-spec call(string()) -> io_lib:chars().
call(Operator) when Operator =:= "not"; Operator =:= "and"; Operator =:= "or"; Operator =:= "in" ->
    single(Operator, other);
call(Name) ->
    case lists:member(Name, ["is_nil", "is_struct", "is_map_key", "elem", "div", "rem"]) of
        true -> ["'elixir ", Name, "'"];
        false -> atom(Name)
    end.

-spec module_name(string()) -> io_lib:chars().
module_name("Elixir." ++ _ = Name) -> atom(Name);
module_name(Name) -> atom("Elixir." ++ Name).

-spec atom(string()) -> io_lib:chars().
atom("\"" ++ Quoted) -> [$', string:replace(lists:droplast(Quoted), "'", "\\'", all), $'];
atom(Name) -> [$', Name, $'].

%% Finishes the guards that a respelling alone cannot give. `++` and `--`, which no Erlang guard
%% may use, stand for `in` and `not in`, and a pair after them for a range.
-spec rewrite(tuple()) -> tuple().
rewrite({call, At, {atom, _, Name}, Arguments} = Call) ->
    Guard = fun(Function, Given) -> {call, At, {atom, At, Function}, Given} end,
    Struct = {atom, At, '__struct__'},
    case {Name, Arguments} of
        {'elixir is_nil', [Term]} -> {op, At, '=:=', Term, {atom, At, nil}};
        {'elixir is_map_key', [Map, Key]} -> Guard(is_map_key, [Key, Map]);
        {'elixir elem', [Tuple, Index]} -> Guard(element, [{op, At, '+', Index, {integer, At, 1}}, Tuple]);
        {'elixir div', [A, B]} -> {op, At, 'div', A, B};
        {'elixir rem', [A, B]} -> {op, At, 'rem', A, B};
        {'elixir is_struct', [Term]} -> {op, At, 'andalso', Guard(is_map, [Term]), Guard(is_map_key, [Struct, Term])};
        {'elixir is_struct', [Term, Module]} ->
            IsStruct = rewrite(Guard('elixir is_struct', [Term])),
            {op, At, 'andalso', IsStruct, {op, At, '=:=', Guard(map_get, [Struct, Term]), Module}};
        _ -> Call
    end;
rewrite({op, At, '--', Term, List}) when At > 1 -> {op, At, 'not', rewrite({op, At, '++', Term, List})};
rewrite({op, At, '++', Term, {tuple, _, [From, To]}}) when At > 1 ->
    Between = {op, At, 'andalso', {op, At, '>=', Term, From}, {op, At, '=<', Term, To}},
    {op, At, 'andalso', {call, At, {atom, At, is_integer}, [Term]}, Between};
rewrite({op, At, '++', _, {nil, _}}) when At > 1 -> {atom, At, false};
rewrite({op, At, '++', Term, {cons, _, Head, Tail}}) when At > 1 ->
    {op, At, 'orelse', {op, At, '=:=', Term, Head}, rewrite({op, At, '++', Term, Tail})};
rewrite(Node) ->
    Node.
