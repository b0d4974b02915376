%% Parses a string of rules, in Erlang or Elixir spelling.
%%
%% Each step takes the rest of the text and gives what it found and the new rest. An error is thrown
%% with the rest at which it stands, whose length tells the column.
-module(ferrotrace_spec_text).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([parse/2, parse_pattern/2]).

-define(MAX_LENGTH, 65536).
-define(MAX_VALUES, 32).
-define(IS_UPPER(Char), (Char >= $A andalso Char =< $Z)).

-type compile() :: fun((string()) -> {ok, [term()]} | {error, io_lib:chars()}).

-spec parse(unicode:chardata(), erlang | elixir) -> [ferrotrace_rule:t()].
parse(Given, Syntax) ->
    with_text(Given, fun(Text, AsGiven) -> rules(Text, Syntax, AsGiven) end).

%% The pattern of one term, perhaps with a guard, as a match spec for one argument.
-spec parse_pattern(unicode:chardata(), erlang | elixir) -> [tuple()].
parse_pattern(Given, Syntax) ->
    with_text(Given, fun(Text, _) ->
        Rest = code(Text, 0, fun([Char | After]) -> Char =< $\s andalso element(1, word(After)) =:= "when" end),
        Guard = case word(skip(Rest)) of {"when", Code} -> Code; _ -> none end,
        case ferrotrace_pattern:compile({{likely, Syntax}, none}, between(Text, Rest), Guard) of
            {ok, [{[_], _, _} | _] = Clauses} -> Clauses;
            {ok, _} -> fail(Text, "expected one pattern, such as {timeout, _}");
            {error, Why} -> fail(Text, Why)
        end
    end).

-spec with_text(unicode:chardata(), fun((string(), AsGiven :: fun((string()) -> term())) -> Parsed)) -> Parsed.
with_text(Given, Parse) ->
    Text =
        try unicode:characters_to_list(Given) of
            Chars when length(Chars) =< ?MAX_LENGTH -> Chars;
            Chars when is_list(Chars) ->
                throw({bad_spec, lists:sublist(Chars, 40), "a string of rules takes at most 65536 characters"});
            _ -> throw({bad_spec, Given, "it is not UTF-8"})
        catch
            error:badarg -> throw({bad_spec, Given, "it mixes characters with other things"})
        end,
    AsGiven = fun(Part) -> if is_binary(Given) -> unicode:characters_to_binary(Part); true -> Part end end,
    try
        Parse(skip(Text), AsGiven)
    catch
        throw:{at, Rest, Why} -> throw({bad_spec, {AsGiven(Text), length(Text) - length(Rest) + 1}, lists:flatten(Why)})
    end.

-spec fail(string(), io_lib:chars()) -> no_return().
fail(Rest, Why) ->
    throw({at, Rest, Why}).

-spec skip(string()) -> string().
skip([Char | Rest]) when Char =< $\s; Char =:= 16#A0; Char =:= 16#FEFF -> skip(Rest);
skip(Rest) -> Rest.

%% The text from Start up to Rest.
-spec between(string(), string()) -> string().
between(Start, Rest) ->
    string:trim(lists:sublist(Start, length(Start) - length(Rest))).

-spec rules(string(), erlang | elixir, fun((string()) -> term())) -> [ferrotrace_rule:t()].
rules([], _, _) ->
    [];
rules(Text, Syntax, AsGiven) ->
    {Fields, Rest} = rule(Text, Syntax),
    Rule = ferrotrace_rule:new(AsGiven(between(Text, Rest)), Fields),
    case Rest of
        [] -> [Rule];
        "," ++ More -> [Rule | rules(skip(More), Syntax, AsGiven)];
        _ -> fail(Rest, "expected a comma before the next rule, 'when', or '->'")
    end.

-spec rule(string(), erlang | elixir) -> {map(), string()}.
rule("-" ++ Text, Syntax) ->
    case rule(skip(Text), Syntax) of
        {Fields, Rest} when
            not is_map_key(negated, Fields), not is_map_key(clauses, Fields), not is_map_key(return, Fields)
        ->
            {Fields#{negated => true}, Rest};
        _ ->
            fail(Text, "a rule that takes away can have no pattern, guard or action; use a guard on the rule that adds")
    end;
rule(Text, Syntax) ->
    {Spelling, Target, AfterTarget} = target(Text),
    Language = if Spelling =:= either -> {likely, Syntax}; true -> Spelling end,
    Context = {Language, case Target of #{modules := {name, Module}} -> Module; #{} -> none end},
    {Filter, AfterFilter} = filter(Context, Target, AfterTarget),
    Compile = fun(Values) -> ferrotrace_pattern:expressions(Context, element(1, arguments(AfterTarget)), Values) end,
    {Actions, Rest} = actions(AfterFilter, Compile),
    Fields = maps:merge(maps:merge(Target, Filter), Actions),
    case Actions =/= #{} andalso lists:member(map_get(modules, Target), [send, 'receive']) of
        true -> fail(AfterFilter, "a message has no result or stack, and takes no action");
        false -> {Fields, Rest}
    end.

-spec target(string()) -> {erlang | elixir | either, map(), string()}.
target([Char | _] = Text) when ?IS_UPPER(Char) ->
    elixir_module(Text, []);
target(":" ++ Text) ->
    {Module, Rest} = name(skip(Text), "a module"),
    function(elixir, #{modules => Module}, Rest);
target(Text) ->
    case {hd(Text ++ " "), name(Text, "a module, or app(Name), program, all, send or receive")} of
        {$', {Module, Rest}} -> function(erlang, #{modules => Module}, Rest);
        {_, {Module, [$:, Next | _] = Rest}} when Next =/= $: -> function(erlang, #{modules => Module}, Rest);
        {_, {{name, <<"all">>}, Rest}} -> {erlang, #{modules => any}, Rest};
        {_, {{name, <<"program">>}, Rest}} -> {erlang, #{modules => program}, Rest};
        {_, {{name, <<"send">>}, Rest}} -> {either, #{modules => send}, Rest};
        {_, {{name, <<"receive">>}, Rest}} -> {either, #{modules => 'receive'}, Rest};
        {_, {{name, <<"app">>}, "(" ++ Rest}} -> application(skip(Rest));
        {_, {{name, Folder}, [$/, Next | _] = Rest}} when Next >= $a, Next =< $z -> gleam_module(Folder, Rest);
        {_, {_, "." ++ _ = Rest}} -> fail(Rest, "write lists:seq, or in Elixir's spelling :lists.seq");
        {_, {Module, Rest}} -> function(erlang, #{modules => Module}, Rest)
    end.

-spec application(string()) -> {erlang, map(), string()}.
application(Text) ->
    case name(case Text of ":" ++ Bare -> skip(Bare); _ -> Text end, "an application") of
        {{name, Name}, ")" ++ Rest} -> {erlang, #{modules => {app, Name}}, skip(Rest)};
        _ -> fail(Text, "expected one application's name and a closing parenthesis")
    end.

%% Gleam's `app/orders` is the module `app@orders`. Its patterns are written as Erlang's.
-spec gleam_module(Before :: binary(), string()) -> {erlang | elixir, map(), string()}.
gleam_module(Before, "/" ++ Text) ->
    {Segment, Rest} = word(Text),
    gleam_module(unicode:characters_to_binary([Before, $@, Segment]), Rest);
gleam_module(Name, "." ++ Text) ->
    function(erlang, #{modules => classify(Name)}, ":" ++ Text);
gleam_module(Name, Rest) ->
    function(erlang, #{modules => classify(Name)}, Rest).

-spec elixir_module(string(), [string()]) -> {elixir, map(), string()}.
elixir_module(Text, Before) ->
    {Segment, Rest} = word(Text),
    Segments = Before ++ [Segment],
    Name = unicode:characters_to_binary(lists:join(".", ["Elixir" || hd(Segments) =/= "Elixir"] ++ Segments)),
    Next = case Rest of "." ++ More -> skip(More); _ -> [] end,
    case {Next, word(Next), Rest} of
        {[Char | _], _, _} when ?IS_UPPER(Char) -> elixir_module(Next, Segments);
        {_, {"*", After}, _} -> function(elixir, #{modules => {below, Name}}, After);
        {_, _, [$:, Char | _]} when Char =/= $: ->
            fail(Rest, "write Map.get for Elixir, and quote an Erlang module in upper case");
        _ -> function(elixir, #{modules => classify(Name)}, Rest)
    end.

-spec function(erlang | elixir, map(), string()) -> {erlang | elixir, map(), string()}.
function(Spelling, Target, "::" ++ _ = Rest) ->
    {Spelling, Target, Rest};
function(Spelling, Target, [Separator | Text]) when
    {Spelling, Separator} =:= {erlang, $:}; {Spelling, Separator} =:= {elixir, $.}
->
    case {skip(Text), name(skip(Text), "a function, or _ for any")} of
        {[First | _], {{name, Name}, Rest}} when Spelling =:= erlang, ?IS_UPPER(First) ->
            arity(Spelling, Target#{function => {variable, Name}}, Rest);
        {_, {Function, Rest}} ->
            arity(Spelling, Target#{function => Function}, Rest)
    end;
function(Spelling, Target, Rest) ->
    {Spelling, Target, Rest}.

-spec arity(erlang | elixir, map(), string()) -> {erlang | elixir, map(), string()}.
arity(Spelling, Target, "/" ++ Text) ->
    {Word, Rest} = word(skip(Text)),
    case string:to_integer(Word) of
        {Arity, []} when Arity =< 255 -> {Spelling, Target#{arity => Arity}, Rest};
        %% A variable is any arity, as in redbug and Rexbug.
        {error, _} when hd(Word) =:= $_; ?IS_UPPER(hd(Word)); Word =:= "any"; Spelling =:= elixir, Word =/= [] ->
            {Spelling, Target, Rest};
        _ -> fail(skip(Text), "expected an arity from 0 to 255")
    end;
arity(Spelling, Target, Rest) ->
    {Spelling, Target, Rest}.

-spec word(string()) -> {string(), string()}.
word(Text) ->
    IsPart = fun(Char) ->
        (Char >= $a andalso Char =< $z) orelse ?IS_UPPER(Char) orelse (Char >= $0 andalso Char =< $9) orelse
            lists:member(Char, "_@*?!") orelse (Char >= 16#C0 andalso Char =/= 16#FEFF)
    end,
    {Word, Rest} = lists:splitwith(IsPart, Text),
    {Word, skip(Rest)}.

-spec name(string(), string()) -> {ferrotrace_rule:name(), string()}.
name([Quote | Inside] = Text, _) when Quote =:= $'; Quote =:= $" ->
    Rest = close_quote(Quote, Inside, Text),
    Quoted = lists:sublist(Inside, length(Inside) - length(Rest) - 1),
    case re:replace(Quoted, "\\\\(.)", "\\1", [global, unicode, {return, binary}]) of
        <<"_">> -> {any, skip(Rest)};
        Name -> {{name, Name}, skip(Rest)}
    end;
name(Text, What) ->
    case word(Text) of
        {[], _} -> fail(Text, "expected " ++ What);
        {Word, Rest} -> {classify(unicode:characters_to_binary(Word)), Rest}
    end.

-spec classify(binary()) -> ferrotrace_rule:name().
classify(Any) when Any =:= <<"_">>; Any =:= <<"*">> ->
    any;
classify(Name) ->
    {case binary:match(Name, <<"*">>) of nomatch -> name; _ -> glob end, Name}.

-spec close_quote(char(), string(), Opening :: string()) -> string().
close_quote(Quote, [Quote | Rest], _) -> Rest;
close_quote(Quote, [$\\, _ | Rest], Opening) -> close_quote(Quote, Rest, Opening);
close_quote(Quote, [_ | Rest], Opening) -> close_quote(Quote, Rest, Opening);
close_quote(_, [], Opening) -> fail(Opening, "this quote is never closed").

%% Steps over code to where IsEnd holds outside all brackets and quotes, or to the end.
-spec code(string(), integer(), fun((string()) -> boolean())) -> string().
code([], _, _) ->
    [];
code([Char | Rest] = Text, Depth, IsEnd) ->
    case Depth =:= 0 andalso IsEnd(Text) orelse Text of
        true -> Text;
        [$$, $\\, _ | After] -> code(After, Depth, IsEnd);
        [$$, _ | After] -> code(After, Depth, IsEnd);
        _ when Char =:= $'; Char =:= $" -> code(close_quote(Char, Rest, Text), Depth, IsEnd);
        "<<" ++ After -> code(After, Depth + 1, IsEnd);
        ">>" ++ After -> code(After, Depth - 1, IsEnd);
        _ when Char =:= $( -> code(Rest, Depth + 1, IsEnd);
        _ when Char =:= $) -> code(Rest, Depth - 1, IsEnd);
        _ -> code(Rest, Depth, IsEnd)
    end.

-spec filter(ferrotrace_pattern:context(), map(), string()) -> {map(), string()}.
filter(Context, #{modules := Modules} = Target, Text) ->
    {Arguments, AfterArguments} = arguments(Text),
    {Guard, Rest} =
        case word(AfterArguments) of
            {"when", Code} ->
                End = code(Code, 0, fun(Here) -> lists:prefix("->", Here) orelse lists:prefix("::", Here) end),
                {between(Code, End), End};
            _ ->
                {none, AfterArguments}
        end,
    IsMessage = Modules =:= send orelse Modules =:= 'receive',
    TakesArguments = IsMessage orelse (is_map_key(function, Target) andalso not is_map_key(arity, Target)),
    case Arguments =:= none orelse TakesArguments of
        true -> ok;
        false -> fail(Text, "argument patterns follow a function's name, with no arity: lists:seq(1, _)")
    end,
    case {Arguments, Guard} =/= {none, none} andalso ferrotrace_pattern:compile(Context, Arguments, Guard) of
        false -> {#{}, Rest};
        {ok, Clauses} when IsMessage ->
            check_message_guards(Modules, Clauses, Text),
            {#{clauses => [message_clause(Modules, Clause, Text) || Clause <- Clauses]}, Rest};
        {ok, Clauses} -> {#{clauses => Clauses}, Rest};
        {error, Why} -> fail(Text, Why)
    end.

-spec arguments(string()) -> {string() | none, string()}.
arguments("(" ++ Inside = Text) ->
    case code(Inside, 0, fun([Char | _]) -> Char =:= $) end) of
        ")" ++ Rest = End -> {between(Inside, End), skip(Rest)};
        [] -> fail(Text, "this parenthesis is never closed")
    end;
arguments(Text) ->
    {none, Text}.

-spec check_message_guards(send | 'receive', [ferrotrace_clause:t()], string()) -> ok.
check_message_guards(Class, Clauses, Text) ->
    Guards = [Some || {_, Some, _} <- Clauses],
    case Class =:= 'receive' andalso lists:member(is_seq_trace, ferrotrace_rule:leaves(Guards)) of
        true -> fail(Text, "the VM cannot test is_seq_trace() on a receive; test it on the send");
        false -> ok
    end.

%% The VM matches a send as [To, Message], and a receive as [Node, From, Message].
-spec message_clause(send | 'receive', tuple(), string()) -> tuple().
message_clause(_, {'_', _, _} = Clause, _) -> Clause;
message_clause(send, {[Message], Guards, Body}, _) -> {['_', Message], Guards, Body};
message_clause(send, {[_To, _Message], _, _} = Clause, _) -> Clause;
message_clause('receive', {[Message], Guards, Body}, _) -> {['_', '_', Message], Guards, Body};
message_clause(send, _, Text) -> fail(Text, "expected send(Message) or send(To, Message)");
message_clause('receive', _, Text) -> fail(Text, "expected one pattern, for the message").

%% Rexbug has `::` for the arrow.
-spec actions(string(), compile()) -> {map(), string()}.
actions([A, B | Text], Compile) when [A, B] =:= "->"; [A, B] =:= "::" ->
    actions(skip(Text), Compile, #{return => false});
actions(Rest, _) ->
    {#{}, Rest}.

-spec actions(string(), compile(), map()) -> {map(), string()}.
actions(Text, Compile, Earlier) ->
    {Actions, Rest} = action(Text, Compile, Earlier),
    case Rest of
        ";" ++ More ->
            actions(skip(More), Compile, Actions);
        "," ++ More ->
            case is_action(word(skip(More))) of
                true -> actions(skip(More), Compile, Actions);
                false -> {Actions, Rest}
            end;
        _ ->
            {Actions, Rest}
    end.

%% After a comma comes another action, or the next rule.
-spec is_action({Word :: string(), After :: string()}) -> boolean().
is_action({_, ":" ++ _}) -> false;
is_action({Word, After}) when Word =:= "show"; Word =:= "sum" -> lists:prefix("(", After);
is_action({"duration", _}) -> not is_module(duration);
is_action({Word, _}) -> lists:member(Word, ["return", "stack", "count", "time"]).

%% A code server that is stuck knows of none but those that are loaded.
-spec is_module(module()) -> boolean().
is_module(Name) ->
    HasFile = fun() -> is_list(code:which(Name)) end,
    erlang:module_loaded(Name) orelse ferrotrace_own:within(1000, HasFile) =:= {ok, true}.

-spec action(string(), compile(), map()) -> {map(), string()}.
action(Text, Compile, Earlier) ->
    case word(Text) of
        {"return", After} -> {Earlier#{return => true}, After};
        {"duration", After} -> {Earlier#{duration => true}, After};
        {"stack", After} -> {Earlier#{stack => true}, After};
        {"show", "(" ++ _ = Values} when not is_map_key(show, Earlier) ->
            {Written, Expressions, After} = values(Values, Compile),
            {Earlier#{show => {[Char || Char <- Written, Char > $\s], Expressions}}, After};
        {"sum", "(" ++ _ = Value} when not is_map_key(sum, Earlier) ->
            case values(Value, Compile) of
                {_, [Expression], After} -> {Earlier#{sum => [Expression]}, After};
                _ -> fail(Value, "sum takes one value")
            end;
        {Word, "(" ++ _} when Word =:= "show"; Word =:= "sum" -> fail(Text, ["a rule can have only one ", Word]);
        {"count", _} -> fail(Text, "for redbug's count, use the option detail => count");
        {"time", _} -> fail(Text, "for redbug's time, use return or duration, which give each call's duration");
        _ -> fail(Text, "expected return or stack, duration, show(Values) or sum(Value)")
    end.

-spec values(string(), compile()) -> {Written :: string(), Expressions :: [term()], Rest :: string()}.
values(Text, Compile) ->
    {Written, Rest} = arguments(Text),
    case Compile(Written) of
        {ok, Expressions} when length(Expressions) =< ?MAX_VALUES -> {Written, Expressions, Rest};
        {ok, _} -> fail(Text, "show takes at most 32 values");
        {error, Why} -> fail(Text, Why)
    end.
