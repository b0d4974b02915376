%% Turns a parsed clause into the clauses of a match spec. It throws a sentence on what the VM cannot do.
%%
%% `ms_transform` is not used, as it knows fewer guards than the VM has, and no prefix of a binary.
-module(ferrotrace_clause).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([compile/3, with_arity/2]).

-export_type([t/0]).

-define(MAX_BITS, 256).

%% Its head can be an improper list, which stands for any number of further arguments.
-type t() :: {Head :: term(), Guards :: [term()], Body :: [term()]}.
-type form() :: erl_parse:abstract_expr().
%% Unlike a clause of a function, it can have an empty body.
-type parsed() :: {clause, erl_anno:anno(), Patterns :: [form()], Guard :: [[form()]], Body :: [form()]}.

-record(scope, {
    %% Where a record is looked for that does not name its module.
    module :: binary() | none,
    %% The expression that each variable of the head stands for.
    variables = #{} :: #{atom() => term()},
    %% Those of the shell, which the head's hide.
    bindings :: #{atom() => term()},
    numbered = 0 :: non_neg_integer(),
    %% The guards that do what the head cannot, the last first.
    tests = [] :: [term()]
}).

%% The clause has one pattern, for the list of arguments. Each alternative of its guard becomes a clause.
-spec compile(parsed(), Module :: binary() | none, Bindings :: #{atom() => term()}) -> [t()].
compile({clause, _, [Arguments], Alternatives, Body}, Module, Bindings) ->
    {Head, #scope{tests = Tests} = Scope} = arguments(Arguments, '$_', #scope{module = Module, bindings = Bindings}),
    Actions = [action(Action, Scope) || Action <- Body],
    Clause = fun(Guards) -> {Head, lists:reverse(Tests, [guard(Guard, Scope) || Guard <- Guards]), Actions} end,
    lists:map(Clause, case Alternatives of [] -> [[]]; _ -> Alternatives end).

%% The clause for a function of this arity, if it fits one.
-spec with_arity(t(), arity()) -> [t()].
with_arity({Head, _, _} = Clause, _) when is_atom(Head) ->
    [Clause];
with_arity({Head, Guards, Body}, Arity) ->
    Fill = fun
        Fill([First | Rest], Left) -> [First | Fill(Rest, Left - 1)];
        Fill('_', Left) -> lists:duplicate(max(0, Left), '_');
        Fill([], _) -> []
    end,
    [{Whole, Guards, Body} || Whole <- [Fill(Head, Arity)], length(Whole) =:= Arity].

%%% Patterns

%% `Place` is the expression for the arguments from here on.
-spec arguments(form(), Place :: term(), #scope{}) -> {term(), #scope{}}.
arguments({cons, _, First, Rest}, Place, Scope) ->
    {Pattern, Inner} = pattern(First, Scope),
    {Others, Last} = arguments(Rest, {tl, Place}, Inner),
    {[Pattern | Others], Last};
arguments({nil, _}, _, Scope) ->
    {[], Scope};
arguments({var, _, Name}, Place, Scope) ->
    {'_', bind(Name, Place, Scope)};
arguments({atom, _, '_'}, _, Scope) ->
    {'_', Scope};
arguments({match, _, {var, _, Name}, Other}, Place, Scope) ->
    arguments(Other, Place, bind(Name, Place, Scope));
arguments({match, At, Other, {var, _, _} = Variable}, Place, Scope) ->
    arguments({match, At, Variable, Other}, Place, Scope);
arguments(_, _, _) ->
    throw("expected a list of arguments, as in fun([A, B]) -> return_trace() end").

-spec pattern(form(), #scope{}) -> {term(), #scope{}}.
pattern({var, _, '_'}, Scope) ->
    {'_', Scope};
pattern({var, _, Name}, #scope{variables = Variables} = Scope) ->
    case Variables of
        #{Name := Known} when is_atom(Known), Known =/= '$_' ->
            {Known, Scope};
        #{} ->
            {Variable, Numbered} = new_variable(Scope),
            {Variable, bind(Name, Variable, Numbered)}
    end;
pattern({atom, At, Atom}, Scope) ->
    case is_variable(Atom) of
        true -> pattern({var, At, Atom}, Scope);
        false -> {Atom, Scope}
    end;
pattern({cons, _, Head, Tail}, Scope) ->
    {[First, Rest], Later} = patterns([Head, Tail], Scope),
    {[First | Rest], Later};
pattern({tuple, _, Elements}, Scope) ->
    {Patterns, Later} = patterns(Elements, Scope),
    {list_to_tuple(Patterns), Later};
pattern({map, _, Pairs}, Scope) ->
    {Values, Later} = patterns([Value || {_, _, _, Value} <- Pairs], Scope),
    Keys = [literal(Key) || {_, _, Key, _} <- Pairs],
    case maps:from_list(lists:zip(Keys, Values)) of
        Map when map_size(Map) =:= length(Pairs) -> {Map, Later};
        _ -> throw("a map pattern can have each key only once")
    end;
pattern({record, At, {atom, _, Module}, Name, Fields}, Scope) ->
    pattern(as_tuple(At, Name, Fields, record(atom_to_binary(Module), Name)), Scope);
pattern({record, At, Name, Fields}, #scope{module = Module} = Scope) ->
    pattern(as_tuple(At, Name, Fields, record(Module, Name)), Scope);
pattern({op, At, '++', {bin, _, Prefix}, Rest}, Scope) ->
    pattern({bin, At, Prefix ++ segments(Rest)}, Scope);
pattern({op, _, '++', Prefix, Rest}, Scope) ->
    case {pattern(Prefix, Scope), Rest} of
        {{Items, Inner}, _} when length(Items) >= 0 ->
            {Tail, Later} = pattern(Rest, Inner),
            {Items ++ Tail, Later};
        _ ->
            throw("only a list or a binary that is written out can stand before ++ or <>")
    end;
pattern({bin, At, [_ | _] = Segments} = Whole, Scope) ->
    case lists:last(Segments) of
        {bin_element, _, {var, _, Name}, default, [Type]} when Type =:= binary; Type =:= bytes ->
            prefixed(literal({bin, At, lists:droplast(Segments)}), Name, Scope);
        _ ->
            {literal(Whole), Scope}
    end;
pattern({match, _, _, _}, _) ->
    throw("the VM cannot name a part of a pattern with =; test the variable in a guard");
pattern(Other, Scope) ->
    {literal(Other), Scope}.

-spec patterns([form()], #scope{}) -> {[term()], #scope{}}.
patterns(Forms, Scope) ->
    lists:mapfoldl(fun pattern/2, Scope, Forms).

-spec new_variable(#scope{}) -> {atom(), #scope{}}.
new_variable(#scope{numbered = Count} = Scope) ->
    {list_to_atom([$$ | integer_to_list(Count + 1)]), Scope#scope{numbered = Count + 1}}.

%% A variable that is bound already has to have the same value here.
-spec bind(Name :: atom(), Expression :: term(), #scope{}) -> #scope{}.
bind('_', _, Scope) ->
    Scope;
bind(Name, Expression, #scope{variables = Variables, tests = Tests} = Scope) ->
    case Variables of
        #{Name := Earlier} -> Scope#scope{tests = [{'=:=', Earlier, Expression} | Tests]};
        #{} -> Scope#scope{variables = Variables#{Name => Expression}}
    end.

%% As in a match spec, '$1' is a variable.
-spec is_variable(atom()) -> boolean().
is_variable(Atom) ->
    re:run(atom_to_binary(Atom), "^\\$[0-9]+\\z") =/= nomatch.

%% What follows Elixir's `<>`.
-spec segments(form()) -> [tuple()].
segments({op, _, '++', {bin, _, Segments}, Rest}) -> Segments ++ segments(Rest);
segments({bin, _, Segments}) -> Segments;
segments(Rest) -> [{bin_element, element(2, Rest), Rest, default, [binary]}].

-spec prefixed(bitstring(), Rest :: atom(), #scope{}) -> {atom(), #scope{}}.
prefixed(Prefix, Rest, Scope) when is_binary(Prefix) ->
    {{Whole, #scope{tests = Tests} = Numbered}, Size} = {new_variable(Scope), byte_size(Prefix)},
    Tested = Numbered#scope{tests = [{'=:=', {binary_part, Whole, 0, Size}, Prefix}, {is_binary, Whole} | Tests]},
    {Whole, bind(Rest, {binary_part, Whole, Size, {'-', {byte_size, Whole}, Size}}, Tested)};
prefixed(_, _, _) ->
    throw("the start of a binary has to be whole bytes").

-spec record(Module :: binary() | none, Name :: atom() | {module(), atom()}) -> Fields :: [binary()].
record(_, {_, _}) ->
    throw("a native record cannot be matched in a trace; put _ in its place");
record(Module, Name) ->
    case Module =/= none andalso lists:keyfind(atom_to_binary(Name), 1, ferrotrace_records:of_module(Module)) of
        {_, Fields} ->
            Fields;
        false ->
            Why = "the record ~tw is not known here; name a module with debug_info that defines it, and that has "
                "not been compiled again since it was loaded, as in module#~tw{}, or write it as a tuple",
            throw(io_lib:format(Why, [Name, Name]))
    end.

-spec as_tuple(erl_anno:anno(), Name :: atom(), Given :: [tuple()], Fields :: [binary()]) -> form().
as_tuple(At, Name, Given, Fields) ->
    Values = [{atom_to_binary(element(3, Field)), Value} || {record_field, _, Field, Value} <- Given],
    Others = proplists:get_value(<<"_">>, Values, {var, At, '_'}),
    case [Field || {Field, _} <- Values] -- [<<"_">> | Fields] of
        [] ->
            {tuple, At, [{atom, At, Name} | [proplists:get_value(Field, Values, Others) || Field <- Fields]]};
        [Field | _] ->
            no_field(Name, Fields, Field)
    end.

-spec no_field(Record :: atom(), Fields :: [binary()], Missing :: binary()) -> no_return().
no_field(Name, Fields, Field) ->
    throw(io_lib:format("the record ~tw has the fields [~ts], and no ~ts", [Name, lists:join(",", Fields), Field])).

%%% Constants

-spec literal(form()) -> term().
literal({call, _, {atom, _, '$pid'}, [{string, _, Text}]}) ->
    try list_to_pid(Text) catch error:badarg -> throw([Text, " is no pid that this node knows"]) end;
literal(Form) ->
    check_sizes(Form),
    try
        erl_parse:normalise(Form)
    catch
        error:_ when element(1, Form) =:= bin ->
            throw("the VM can match a binary only whole or by its start, as in <<\"GET \", _/binary>>");
        error:_ ->
            throw("the VM can match only literals, variables, tuples, lists, maps and records")
    end.

%% Refuses a binary that would take unbounded memory to make.
-spec check_sizes(term()) -> ok.
check_sizes({bin_element, _, _, Size, _}) when
    Size =/= default, not (element(1, Size) =:= integer andalso element(3, Size) =< ?MAX_BITS)
->
    throw("a part of a binary has to be written out, with a size of at most 256");
check_sizes(Form) when is_tuple(Form) -> check_sizes(tuple_to_list(Form));
check_sizes(Forms) when length(Forms) >= 0 -> lists:foreach(fun check_sizes/1, Forms);
check_sizes(_) -> ok.

%%% Guards and actions

%% `integer(X)` and the like are tests only here.
-spec guard(form(), #scope{}) -> term().
guard({call, At, {atom, _, Name}, Arguments} = Call, Scope) ->
    case erl_internal:old_type_test(Name, length(Arguments)) of
        true -> expression({call, At, {atom, At, list_to_atom("is_" ++ atom_to_list(Name))}, Arguments}, Scope);
        false -> expression(Call, Scope)
    end;
guard(Form, Scope) ->
    expression(Form, Scope).

%% Elixir has no call that could stand for `return_trace()`, so its users write an atom.
-spec action(form(), #scope{}) -> term().
action({atom, _, Name}, _) when Name =:= return; Name =:= return_trace; Name =:= exception_trace ->
    {return_trace};
action({call, _, {atom, _, Name}, Arguments}, Scope) when Name =/= object, Name =/= bindings ->
    list_to_tuple([Name | [action(Argument, Scope) || Argument <- Arguments]]);
action({tuple, _, Elements}, Scope) ->
    {list_to_tuple([action(Element, Scope) || Element <- Elements])};
action({cons, _, Head, Tail}, Scope) ->
    [action(Head, Scope) | action(Tail, Scope)];
action(Form, Scope) ->
    expression(Form, Scope).

-spec expression(form(), #scope{}) -> term().
expression({var, _, Name}, #scope{variables = Variables, bindings = Bindings}) ->
    case {Variables, Bindings} of
        {#{Name := Expression}, _} -> Expression;
        {_, #{Name := Value}} -> {const, Value};
        _ -> throw(["the variable ", atom_to_list(Name), " is unbound"])
    end;
expression({atom, At, Atom}, Scope) ->
    case is_variable(Atom) of
        true -> expression({var, At, Atom}, Scope);
        false -> Atom
    end;
expression({cons, _, Head, Tail}, Scope) ->
    [expression(Head, Scope) | expression(Tail, Scope)];
expression({tuple, _, Elements}, Scope) ->
    {list_to_tuple([expression(Element, Scope) || Element <- Elements])};
expression({map, _, Pairs}, Scope) ->
    maps:from_list([{expression(Key, Scope), expression(Value, Scope)} || {_, _, Key, Value} <- Pairs]);
expression({op, _, '-', {Kind, _, _}} = Negative, _) when Kind =:= integer; Kind =:= float ->
    literal(Negative);
expression({op, _, Operator, Operand}, Scope) ->
    call(Operator, [Operand], Scope);
expression({op, _, Operator, Left, Right}, Scope) ->
    call(Operator, [Left, Right], Scope);
expression({call, _, {atom, _, Name}, Arguments}, Scope) when Name =/= '$pid' ->
    call(Name, Arguments, Scope);
expression({call, _, {remote, _, {atom, _, erlang}, {atom, _, Name}}, Arguments}, Scope) ->
    call(Name, Arguments, Scope);
expression({call, _, {remote, _, {atom, _, Module}, {atom, _, Name}}, Arguments}, _) ->
    throw(io_lib:format("a guard cannot call ~tw:~tw/~b", [Module, Name, length(Arguments)]));
expression({record_index, _, Name, {atom, _, Field}}, #scope{module = Module}) ->
    Fields = record(Module, Name),
    case lists:keyfind(atom_to_binary(Field), 2, lists:enumerate(Fields)) of
        {Index, _} -> Index + 1;
        false -> no_field(Name, Fields, atom_to_binary(Field))
    end;
expression({record_field, _, _, _, _}, _) ->
    throw("a guard cannot read a record's field; match the field in the pattern");
expression(Other, _) ->
    literal(Other).

-spec call(atom(), [form()], #scope{}) -> term().
call(object, [], _) ->
    '$_';
call(bindings, [], _) ->
    '$$';
call(is_record, [Term, {atom, _, Name}], #scope{module = Module} = Scope) ->
    {is_record, expression(Term, Scope), Name, 1 + length(record(Module, Name))};
call('bsl', [_, Bits], _) when not (element(1, Bits) =:= integer andalso element(3, Bits) =< ?MAX_BITS) ->
    throw("a shift in a spec is by a number up to 256");
call(Name, Arguments, Scope) ->
    Arity = length(Arguments),
    Kinds = [guard_bif, arith_op, bool_op, comp_op],
    IsSpecial = lists:member({Name, Arity}, [{'andalso', 2}, {'orelse', 2}, {is_seq_trace, 0}, {get_tcw, 0}]),
    case IsSpecial orelse lists:any(fun(Kind) -> erl_internal:Kind(Name, Arity) end, Kinds) of
        true -> list_to_tuple([Name | [expression(Argument, Scope) || Argument <- Arguments]]);
        false -> throw(io_lib:format("a guard cannot use ~ts/~b", [Name, Arity]))
    end.
