%% Respells Elixir's patterns and guards as Erlang's, so that one compiler serves both, on a node
%% with or without Elixir.
-module(ferrotrace_elixir).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([spelling/2, to_erlang/2, rewrite/1]).

-define(STRING, "\"(?:[^\"\\\\]|\\\\.)*\"").
-define(CHARS, "'(?:[^'\\\\]|\\\\.)*'").
-define(NAME, "[\\p{Ll}\\p{Lo}_][\\w@]*[?!]?").
-define(MODIFIER, "\\w+(?:\\(\\w+\\))?").
-define(ALIAS, "[A-Z]\\w*(?:\\.[A-Z]\\w*)*").
%% As IEx prints one, or as Ferrotrace does.
%% The atoms that Elixir writes without quotes although they are no words.
-define(OPERATOR_ATOM, ":(?:%?\\{\\}|<<>>|%|[-+*/=!<>|&^~.]+)").
-define(PID, "(?:#PID)?<\\d+\\.\\d+\\.\\d+>").
-define(BAD_ESCAPE, "an escape is \\xHH, \\uHHHH or \\u{H}, with hexadecimal digits").

%% What an open bracket began. `pair` is one `key: value` of a keyword list.
-type open() :: map | binary | pair | keywords | other.

%% The language that the text shows itself to be in, or else the default.
-spec spelling(string(), erlang | elixir) -> erlang | elixir.
spelling(Text, Default) ->
    Without = fun(Literals) -> re:replace(Text, Literals, "\"", [global, unicode, {return, list}]) end,
    Has = fun(Marks, Literals) -> re:run(Without(Literals), Marks, [unicode, ucp]) =/= nomatch end,
    IsElixir = Has("(?<![\\w\"]):[\\w\"{%<]|%[\\w.]*{|\\w:\\s", ?STRING "|" ?CHARS "|\\$."),
    IsErlang = Has("'|#{", ?STRING),
    if
        IsElixir -> elixir;
        IsErlang -> erlang;
        true -> Default
    end.

%% Throws a sentence on what it cannot respell.
-spec to_erlang(pattern | guard, string()) -> io_lib:chars().
to_erlang(Part, Text) ->
    Token =
        "(?:" ?NAME "|" ?STRING "):(?=\\s)|:?" ?STRING "|~c" ?STRING "|" ?CHARS "|"
        ?PID "|::\\s*" ?MODIFIER "(?:\\s*-\\s*" ?MODIFIER ")*|:[\\w@]+[?!]?|" ?OPERATOR_ATOM "|%(?:" ?ALIAS "|" ?NAME ")?\\s*{|"
        ?ALIAS "|" ?NAME "(?:\\." ?NAME ")*\\(?|0[xob]\\w+|\\d[\\d_]*(?:\\.[\\d_]+(?:[eE][-+]?\\d+)?)?|\\?\\\\?.|"
        "===|!==|==|!=|<=|>=|=>|<<|>>|<>|\\+\\+|--|\\.\\.|\\S",
    case re:run(Text, Token, [global, unicode, ucp, dotall, {capture, first, list}]) of
        {match, Found} -> lists:join(" ", respell([allowed(Part, One) || [One] <- Found], [other]));
        nomatch -> []
    end.

%% `++` and `--` stand for other operators in the respelling, so a guard may not have them itself.
-spec allowed(pattern | guard, Token :: string()) -> string().
allowed(guard, Operator) when Operator =:= "++"; Operator =:= "--"; Operator =:= "<>" ->
    throw(["a guard cannot use ", Operator]);
allowed(guard, [$%, First | _]) when First >= $A, First =< $Z ->
    throw("a guard cannot build a struct; match it in the pattern, or use is_struct");
allowed(_, Token) ->
    Token.

-spec respell([string()], [open()]) -> [io_lib:chars()].
respell([], [pair | Open]) -> ["}" | respell([], Open)];
respell([], [keywords | Open]) -> ["]" | respell([], Open)];
respell([], _) -> [];
respell([Token | _] = Tokens, [pair | Open]) when Token =:= ","; Token =:= "]"; Token =:= "}"; Token =:= ")" ->
    ["}" | respell(Tokens, Open)];
respell([Token | _] = Tokens, [keywords | Open]) when Token =:= "}"; Token =:= ")" ->
    ["]" | respell(Tokens, Open)];
respell(["not", "in" | Tokens], Open) -> ["++ 'elixir not' ++" | respell(Tokens, Open)];
respell(["\"" ++ _ = String, "::" ++ Type | Tokens], [binary | _] = Open) ->
    case lists:member(string:trim(Type), ["binary", "bytes", "utf8"]) of
        true -> respell([String | Tokens], Open);
        false -> throw("a string in a binary can only be binary or utf8")
    end;
respell(["[", Key | Tokens], Open) when length(Key) > 1 ->
    %% A keyword list in its brackets needs no more of them.
    case lists:last(Key) of
        $: when hd(Key) =/= $? -> ["[", "{", atom(lists:droplast(Key)), "," | respell(Tokens, [pair, list | Open])];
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
        {$:, map} when Token =/= ":", hd(Token) =/= $? -> [atom(lists:droplast(Token)), ":=" | respell(Tokens, Open)];
        {$:, _} when Token =/= ":", hd(Token) =/= $? ->
            IsFirst = Inside =/= keywords andalso Inside =/= list,
            Deeper = [pair | [keywords || IsFirst]] ++ Open,
            [["[" || IsFirst], "{", atom(lists:droplast(Token)), "," | respell(Tokens, Deeper)];
        {$(, _} when hd(Token) =/= $? -> [call(lists:droplast(Token)), "(" | respell(Tokens, [other | Open])];
        _ -> [single(Token, Inside) | respell(Tokens, Open)]
    end.

-spec single(string(), open() | list) -> io_lib:chars().
single(Quote, _) when Quote =:= "'"; Quote =:= "\"" -> throw("a quote is never closed");
single("\"" ++ _ = String, binary) -> io_lib:write_string(binary_to_list(unquoted(String)));
single("\"" ++ _ = String, _) -> ["<<", single(String, binary), ">>"];
single("~c" ++ String, _) -> io_lib:write_string(characters(unquoted(String)));
single("'" ++ _ = String, _) -> io_lib:write_string(characters(unquoted(String)));
single("#PID" ++ Pid, _) -> Pid;
single("::" ++ Modifiers, _) -> segment_type(string:lexemes(Modifiers, [$-, $\s, $\t, $\r, $\n, "\r\n"]));
single(":" ++ Name, _) when Name =/= [] -> atom(Name);
single([$?, $\\, Char], _) -> integer_to_list(escaped(Char));
single([$?, Char], _) -> integer_to_list(Char);
single("0x" ++ Digits, _) -> ["16#", Digits];
single("0o" ++ Digits, _) -> ["8#", Digits];
single("0b" ++ Digits, _) -> ["2#", Digits];
single("~", _) -> throw("a spec can have no sigil but ~c");
single("=", _) -> throw("the VM cannot name a part of a pattern with =; test the variable in a guard");
single("%", _) -> throw("expected a map or struct after %");
single("^", _) -> throw("a spec has no variables to pin; write the value out");
single([First | _] = Name, _) when First >= $A, First =< $Z -> module_name(Name);
single([First | _] = Token, _) ->
    Same = #{
        "===" => "=:=", "!==" => "=/=", "!=" => "/=", "<=" => "=<", "=>" => ":=", "and" => "andalso", "or" => "orelse",
        "not" => "not", "when" => ";", "in" => "++", ".." => "--", "<>" => "++",
        "true" => "true", "false" => "false", "nil" => "nil", "_" => "_"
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
atom("\"" ++ _ = Quoted) -> atom_text(characters(unquoted(Quoted)));
atom(Name) -> atom_text(Name).

-spec atom_text(string()) -> io_lib:chars().
atom_text(Name) ->
    [$', [if Char =:= $'; Char =:= $\\ -> [$\\, Char]; true -> Char end || Char <- Name], $'].

%% `16-little` is `:16/little`.
-spec segment_type([string()]) -> io_lib:chars().
segment_type(Modifiers) ->
    Respell = fun
        ("size(" ++ Size) -> {size, lists:droplast(Size)};
        ("unit(" ++ Unit) -> {type, "unit:" ++ lists:droplast(Unit)};
        ([Digit | _] = Size) when Digit =< $9 -> {size, Size};
        (Type) -> {type, Type}
    end,
    Parts = lists:map(Respell, Modifiers),
    Types = [Type || {type, Type} <- Parts],
    [[[":", single(Size, other)] || {size, Size} <- Parts], [["/" | lists:join("-", Types)] || Types =/= []]].

%% The bytes between a literal's quotes. Elixir's escapes are not Erlang's.
-spec unquoted(string()) -> binary().
unquoted([_ | Text]) ->
    iolist_to_binary(unescape(lists:droplast(Text))).

-spec unescape(string()) -> iolist().
unescape([]) -> [];
unescape("#{" ++ _) -> throw("a spec cannot interpolate");
unescape("\\\n" ++ Rest) -> unescape(Rest);
unescape("\\u{" ++ Text) ->
    {Digits, Rest} = lists:splitwith(fun(Char) -> Char =/= $} end, Text),
    [utf8(hexadecimal(Digits)) | unescape(string:slice(Rest, 1))];
unescape([$\\, $u, A, B, C, D | Rest]) -> [utf8(hexadecimal([A, B, C, D])) | unescape(Rest)];
unescape([$\\, $x, A, B | Rest]) -> [hexadecimal([A, B]) | unescape(Rest)];
unescape([$\\, Letter | _]) when Letter =:= $u; Letter =:= $x -> throw(?BAD_ESCAPE);
unescape([$\\, Char | Rest]) -> [utf8(escaped(Char)) | unescape(Rest)];
unescape([Char | Rest]) -> [utf8(Char) | unescape(Rest)].

-spec escaped(char()) -> char().
escaped(Char) ->
    Controls = #{$0 => 0, $a => 7, $b => 8, $d => 127, $e => 27, $f => 12, $n => 10, $r => 13, $s => 32, $t => 9},
    maps:get(Char, Controls#{$v => 11}, Char).

-spec hexadecimal(string()) -> non_neg_integer().
hexadecimal(Digits) ->
    case re:run(Digits, "^[[:xdigit:]]{1,6}\\z", [unicode]) of
        {match, _} -> list_to_integer(Digits, 16);
        nomatch -> throw(?BAD_ESCAPE)
    end.

-spec utf8(non_neg_integer()) -> binary().
utf8(Char) ->
    try <<Char/utf8>> catch error:badarg -> throw(?BAD_ESCAPE) end.

-spec characters(binary()) -> string().
characters(Bytes) ->
    case unicode:characters_to_list(Bytes) of
        Chars when is_list(Chars) -> Chars;
        _ -> throw("an atom or a charlist has to be UTF-8")
    end.

%% Finishes a parsed guard, where a respelling alone cannot. `++` stands for `in`, and `--` for `..`.
-spec rewrite(Form) -> Form.
rewrite({call, At, {atom, _, Name} = Function, Given}) ->
    Guard = fun(Called, Arguments) -> {call, At, {atom, At, Called}, Arguments} end,
    Struct = {atom, At, '__struct__'},
    IsStruct = fun(Term) -> {op, At, 'andalso', Guard(is_map, [Term]), Guard(is_map_key, [Struct, Term])} end,
    case {Name, rewrite(Given)} of
        {'elixir is_nil', [Term]} -> {op, At, '=:=', Term, {atom, At, nil}};
        {'elixir is_map_key', [Map, Key]} -> Guard(is_map_key, [Key, Map]);
        {'elixir elem', [Tuple, Index]} -> Guard(element, [{op, At, '+', Index, {integer, At, 1}}, Tuple]);
        {'elixir div', [A, B]} -> {op, At, 'div', A, B};
        {'elixir rem', [A, B]} -> {op, At, 'rem', A, B};
        {'elixir is_struct', [Term]} -> IsStruct(Term);
        {'elixir is_struct', [Term, Module]} ->
            {op, At, 'andalso', IsStruct(Term), {op, At, '=:=', Guard(map_get, [Struct, Term]), Module}};
        {_, Arguments} -> {call, At, Function, Arguments}
    end;
rewrite({op, At, '++', Term, {op, _, '++', {atom, _, 'elixir not'}, Collection}}) ->
    {op, At, 'not', member(At, rewrite(Term), Collection)};
%% Elixir reads `not x in list` as `x not in list`.
rewrite({op, At, '++', {op, _, 'not', Term}, Collection}) ->
    {op, At, 'not', member(At, rewrite(Term), Collection)};
rewrite({op, At, '++', Term, Collection}) ->
    member(At, rewrite(Term), Collection);
rewrite(Form) when is_tuple(Form) ->
    list_to_tuple(rewrite(tuple_to_list(Form)));
rewrite(Forms) when is_list(Forms) ->
    lists:map(fun rewrite/1, Forms);
rewrite(Leaf) ->
    Leaf.

-spec member(erl_anno:anno(), erl_parse:abstract_expr(), erl_parse:abstract_expr()) -> erl_parse:abstract_expr().
member(At, Term, {op, _, '--', First, Last}) ->
    Between = fun(Low, High) -> {op, At, 'andalso', {op, At, '>=', Term, Low}, {op, At, '=<', Term, High}} end,
    [From, To] = rewrite([First, Last]),
    IsInteger = {call, At, {atom, At, is_integer}, [Term]},
    {op, At, 'andalso', IsInteger, {op, At, 'orelse', Between(From, To), Between(To, From)}};
member(At, Term, {string, _, Chars}) when Chars =/= [] ->
    member(At, Term, {cons, At, {integer, At, hd(Chars)}, {string, At, tl(Chars)}});
member(At, Term, {cons, _, Head, {nil, _}}) ->
    {op, At, '=:=', Term, rewrite(Head)};
member(At, Term, {cons, _, Head, Tail}) ->
    {op, At, 'orelse', {op, At, '=:=', Term, rewrite(Head)}, member(At, Term, Tail)};
member(At, _, Empty) when element(1, Empty) =:= nil; element(1, Empty) =:= string ->
    {atom, At, false};
member(_, _, _) ->
    throw("after 'in' comes a list that is written out, or a range").
