%% Compiles argument patterns and guards to match specs, with OTP's own tools. It runs no code.
-module(ferrotrace_pattern).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([compile/3, expressions/3, from_shell_fun/1, check/1]).

-export_type([spelling/0]).

-define(MAX_LENGTH, 4096).
%% The scanner makes an atom of every name. This is how many new ones all specs together may make.
-define(ATOM_QUOTA, 2000).

-type spelling() :: erlang | elixir | {likely, erlang | elixir}.
-type result() :: {ok, [tuple()]} | {error, io_lib:chars()}.

-spec compile(spelling(), string() | none, string() | none) -> result().
compile(Spelling, Arguments, Guard) ->
    Parts = [Part || Part <- [Arguments, Guard], Part =/= none],
    try
        case length(lists:append(Parts)) =< ?MAX_LENGTH of
            true -> ok;
            false -> throw("a pattern and its guard take at most 4096 characters")
        end,
        Translate =
            case is_elixir(Spelling, Parts) of
                true -> fun ferrotrace_elixir:to_erlang/1;
                false -> fun(Text) -> Text end
            end,
        Head = if Arguments =:= none -> "_"; true -> ["[", Translate(Arguments), "\n]"] end,
        Code = lists:flatten(["fun(", Head, ")", [[" when ", Translate(Guard)] || Guard =/= none], "\n-> true end."]),
        charge_for_atoms(Code),
        MatchSpec = [{Pattern, Guards, []} || {Pattern, Guards, _} <- transform(parse(Code), [])],
        case check(MatchSpec) of
            ok -> {ok, MatchSpec};
            {error, _} = Error -> Error
        end
    catch
        throw:Why -> {error, Why}
    end.

%% Expressions that are separated by commas, in terms of the patterns' variables. They are compiled as
%% part of a guard, so they can do nothing that a guard cannot.
-spec expressions(spelling(), Arguments :: string() | none, string()) -> {ok, [term()]} | {error, io_lib:chars()}.
expressions(Spelling, Arguments, Text) ->
    case compile(Spelling, Arguments, "is_tuple({" ++ Text ++ "})") of
        {ok, [{_, [{is_tuple, {Expressions}}], _}]} -> {ok, tuple_to_list(Expressions)};
        {ok, _} -> {error, "expected values that are made of the pattern's variables"};
        {error, _} = Error -> Error
    end.

-spec is_elixir(spelling(), [string()]) -> boolean().
is_elixir({likely, Syntax}, Parts) ->
    ferrotrace_elixir:spelling(lists:append(lists:join(" ", Parts)), Syntax) =:= elixir;
is_elixir(Spelling, _) -> Spelling =:= elixir.

%% As recon takes them: fun([N]) when N > 1 -> return_trace() end, typed in the shell.
-spec from_shell_fun(function()) -> result().
from_shell_fun(Fun) ->
    case erl_eval:fun_data(Fun) of
        {fun_data, Bindings, Clauses} -> try {ok, transform(Clauses, Bindings)} catch throw:Why -> {error, Why} end;
        _ ->
            {error, "only a fun typed in the Erlang shell can stand for a match spec; "
                "use a string such as \"m:f(X) when X > 1\""}
    end.

-spec check(term()) -> ok | {error, io_lib:chars()}.
check(MatchSpec) ->
    %% With a head that nothing matches, the VM compiles the clause and runs none of it.
    Inert = fun({Head, Guards, Body}) -> [{Head, [false | Guards], Body}] end,
    try [Why || Clause <- MatchSpec, {error, [{_, Why} | _]} <- [erlang:match_spec_test([], Inert(Clause), trace)]] of
        [] -> ok;
        [Why | _] -> {error, ["the VM does not take this match spec: ", string:trim(Why, trailing, ".")]}
    catch
        error:_ -> {error, "a match spec is a list of {Head, Guards, Body}"}
    end.

-spec charge_for_atoms(string()) -> ok.
charge_for_atoms(Code) ->
    Tokens = "\"(?:[^\"\\\\]|\\\\.)*\"|\\$\\\\?.|\\d[\\w#]*|'((?:[^'\\\\]|\\\\.)*)'|([\\w@]+)",
    {match, Found} = re:run(Code, Tokens, [global, unicode, ucp, dotall, {capture, all_but_first, list}]),
    New = length([Name || Name <- lists:usort(lists:append(Found)), not is_atom_already(Name)]),
    Spent = New + application:get_env(ferrotrace, atoms_made, 0),
    if
        New =:= 0 -> ok;
        Spent =< ?ATOM_QUOTA -> application:set_env(ferrotrace, atoms_made, Spent);
        true ->
            throw("it has names that this node has never seen, and specs have made 2000 such atoms already; "
                "check its spelling")
    end.

-spec is_atom_already(string()) -> boolean().
is_atom_already(Name) ->
    try is_atom(list_to_existing_atom(Name)) catch error:_ -> false end.

-spec parse(string()) -> [erl_parse:abstract_clause()].
parse(Code) ->
    Parsed =
        case erl_scan:string(Code) of
            {ok, Tokens, _} -> erl_parse:parse_exprs(Tokens);
            {error, Info, _} -> {error, Info}
        end,
    case Parsed of
        {ok, [{'fun', _, {clauses, [Clause]}}]} -> [screen(Clause)];
        {ok, _} -> throw("expected patterns and a guard");
        {error, {_, Module, Why}} ->
            throw([Module:format_error(Why), " in the pattern or guard "
                "(a guard runs to '->' or the end, and a record is written as its tuple)"])
    end.

%% Refuses what ms_transform would spend unbounded memory on or crash over, and has Elixir's guard
%% functions rewritten.
-spec screen(term()) -> term().
screen({bin_element, _, Value, Size, Type}) ->
    IsLiteral = lists:member(element(1, Value), [integer, char, string, float]),
    IsSmall = case Size of default -> true; {integer, _, Bits} -> Bits =< 256; _ -> false end,
    case IsLiteral andalso IsSmall of
        true -> {bin_element, element(2, Value), Value, Size, Type};
        false -> throw("the VM can match only a whole binary, written out in full")
    end;
screen({op, _, Operator, _, _} = Node) when Operator =:= 'bsl' ->
    case Node of
        {op, _, _, _, {integer, _, Bits}} when Bits =< 256 -> list_to_tuple(screen(tuple_to_list(Node)));
        _ -> throw("a shift in a spec is by a number up to 256")
    end;
screen({map_field_assoc, Anno, Key, Value}) when Anno =:= 1 ->
    %% Line 1 is the head, where redbug takes => for := too.
    {map_field_exact, Anno, screen(Key), screen(Value)};
screen({string, _, _} = Node) ->
    Node;
screen(Node) when is_tuple(Node) ->
    ferrotrace_elixir:rewrite(list_to_tuple(screen(tuple_to_list(Node))));
screen(Nodes) when is_list(Nodes) ->
    lists:map(fun screen/1, Nodes);
screen(Leaf) ->
    Leaf.

-spec transform([erl_parse:abstract_clause()], erl_eval:binding_struct()) -> [tuple()].
transform(Clauses, Bindings) ->
    try ms_transform:transform_from_shell(dbg, Clauses, Bindings) of
        {error, [{_, [{_, Module, Why} | _]} | _], _} -> throw(Module:format_error(Why));
        MatchSpec -> MatchSpec
    catch
        Class:_ when Class =/= throw -> throw("the VM can match only literals, variables, tuples, lists and maps")
    end.
