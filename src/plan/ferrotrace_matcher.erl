%% A pattern that the recorder matches by itself, where the VM takes no match spec: on exit reasons.
%%
%% It is the part of a match spec whose work does not grow with the term.
%% native/nif/src/vm/exit_reasons.rs runs it.
-module(ferrotrace_matcher).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/2]).

-export_type([t/0]).

%% The recorder decodes and runs it by recursion, also on the small stack of a dirty scheduler.
-define(GUARDS, "a guard on a reason can test a variable's type, or compare it with a constant on its right").
-define(MAX_DEPTH, 20).
-define(MAX_VARIABLES, 16).
-define(TYPES, [is_atom, is_binary, is_integer, is_list, is_map, is_number, is_pid, is_tuple]).

%% A term matches if it matches any of the clauses.
-type t() :: [{pattern(), guard()}].
-type pattern() ::
    any
    | {variable, non_neg_integer()}
    | {constant, term()}
    | {tuple, [pattern()]}
    | {cell, [pattern()]}
    | {map, [{Key :: term(), pattern()}]}.
-type guard() ::
    {all | one_of | none_of, [guard()]}
    | {type, atom(), Variable :: non_neg_integer()}
    | {identical, Variable :: non_neg_integer(), term()}
    | {ordered, Variable :: non_neg_integer(), term(), Orders :: [-1..1]}.

%% Throws what is wrong with the text.
-spec new(unicode:chardata(), erlang | elixir) -> t().
new(Text, Syntax) ->
    Clauses = ferrotrace_spec_text:parse_pattern(Text, Syntax),
    try
        [{once_each(pattern(Head, 0)), {all, guards(Guards, 0)}} || {[Head], Guards, _} <- Clauses]
    catch
        throw:Why -> throw({bad_spec, Text, Why})
    end.

-spec pattern(term(), Depth :: non_neg_integer()) -> pattern().
pattern(_, Depth) when Depth > ?MAX_DEPTH ->
    throw("a pattern for a reason can nest at most 20 deep");
pattern('_', _) ->
    any;
pattern(Tuple, Depth) when is_tuple(Tuple) ->
    {tuple, [pattern(Element, Depth + 1) || Element <- tuple_to_list(Tuple)]};
pattern([Head | Tail] = List, Depth) ->
    case io_lib:char_list(List) of
        true -> {constant, List};
        false -> {cell, [pattern(Head, Depth + 1), pattern(Tail, Depth + 1)]}
    end;
pattern(Map, Depth) when is_map(Map) ->
    {map, [{Key, pattern(Value, Depth + 1)} || {Key, Value} <- maps:to_list(Map)]};
pattern(Term, _) ->
    operand(Term).

-spec once_each(pattern()) -> pattern().
once_each(Pattern) ->
    Variables = variables(Pattern),
    case lists:uniq(Variables) of
        Variables -> Pattern;
        _ -> throw("a pattern for a reason can have each variable only once")
    end.

-spec variables(pattern()) -> [non_neg_integer()].
variables({variable, Number}) -> [Number];
variables({Kind, Parts}) when Kind =:= tuple; Kind =:= cell -> lists:flatmap(fun variables/1, Parts);
variables({map, Pairs}) -> lists:flatmap(fun({_, Value}) -> variables(Value) end, Pairs);
variables(_) -> [].

-spec operand(term()) -> {variable, non_neg_integer()} | {constant, term()} | other.
operand(Atom) when is_atom(Atom) ->
    case re:run(atom_to_binary(Atom), "^\\$([0-9]+)$", [{capture, all_but_first, list}]) of
        {match, [Digits]} -> variable(list_to_integer(Digits));
        nomatch -> {constant, Atom}
    end;
operand(Term) ->
    case is_number(Term) orelse is_bitstring(Term) orelse io_lib:char_list(Term) of
        true -> {constant, Term};
        false -> other
    end.

-spec variable(non_neg_integer()) -> {variable, non_neg_integer()}.
variable(Number) when Number >= 1, Number =< ?MAX_VARIABLES -> {variable, Number - 1};
variable(_) -> throw("a pattern for a reason can have at most 16 variables").

-spec guards([term()], Depth :: non_neg_integer()) -> [guard()].
guards(_, Depth) when Depth > ?MAX_DEPTH -> throw("a guard on a reason can nest at most 20 deep");
guards(Guards, Depth) -> [guard(Guard, Depth + 1) || Guard <- Guards].

-spec guard(term(), non_neg_integer()) -> guard().
guard(Call, Depth) when tuple_size(Call) > 0 ->
    case tuple_to_list(Call) of
        [And | _] when And =:= 'and'; And =:= 'andalso' -> {all, guards(chain(And, Call), Depth)};
        [Or | _] when Or =:= 'or'; Or =:= 'orelse' -> {one_of, guards(chain(Or, Call), Depth)};
        ['not', Guard] -> {none_of, guards([Guard], Depth)};
        [Name | Operands] -> test(Name, lists:map(fun operand/1, Operands))
    end;
guard(_, _) ->
    throw(?GUARDS).

%% The operands of a run of one operator.
-spec chain(atom(), term()) -> [term()].
chain(Operator, Call) when element(1, Call) =:= Operator ->
    lists:flatmap(fun(Operand) -> chain(Operator, Operand) end, tl(tuple_to_list(Call)));
chain(_, Operand) ->
    [Operand].

-spec test(term(), list()) -> guard().
test('=:=', [{variable, Number}, {constant, Term}]) ->
    {identical, Number, Term};
test('=/=', Operands) ->
    {none_of, [test('=:=', Operands)]};
test(Name, Operands) ->
    Orders = #{'<' => [-1], '=<' => [-1, 0], '==' => [0], '/=' => [-1, 1], '>=' => [0, 1], '>' => [1]},
    case {lists:member(Name, ?TYPES), Orders, Operands} of
        {true, _, [{variable, Number}]} ->
            {type, Name, Number};
        {_, #{Name := Accepted}, [{variable, Number}, {constant, Term}]} ->
            {ordered, Number, Term, Accepted};
        _ ->
            throw(?GUARDS)
    end.
