%% Parses argument patterns and guards, and has them compiled to match specs. It runs no code.
-module(ferrotrace_pattern).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([compile/3, expressions/3, from_shell_fun/2, check/1]).

-export_type([context/0]).

-define(MAX_LENGTH, 4096).
%% The scanner makes an atom of every name. This is how many new ones all specs together may make.
-define(ATOM_QUOTA, 2000).
%% For regular expressions: a string, a character, and the inside of a quoted atom.
-define(STRING, "\"(?:[^\"\\\\]|\\\\.)*\"").
-define(CHARACTER, "\\$\\\\?.").
-define(QUOTED, "(?:[^'\\\\]|\\\\.)*").

-type spelling() :: erlang | elixir | {likely, erlang | elixir}.
%% The module is the one whose records the text can use.
-type context() :: {spelling(), Module :: binary() | none}.
-type result() :: {ok, [ferrotrace_clause:t()]} | {error, io_lib:chars()}.
-type guard() :: [[erl_parse:abstract_expr()]].

-spec compile(context(), Arguments :: string() | none, Guard :: string() | none) -> result().
compile({Spelling, Module}, Arguments, Guard) ->
    Parts = [Part || Part <- [Arguments, Guard], Part =/= none],
    checked(fun() ->
        case length(lists:append(Parts)) =< ?MAX_LENGTH of
            true -> ok;
            false -> throw("a pattern and its guard take at most 4096 characters")
        end,
        Language = language(Spelling, Parts),
        Clause = {clause, erl_anno:new(1), [parse_arguments(Language, Arguments)], parse_guard(Language, Guard), []},
        ferrotrace_clause:compile(Clause, Module, #{})
    end).

%% Expressions that are separated by commas, in terms of the patterns' variables. They are compiled as
%% part of a guard, so they can do nothing that a guard cannot.
-spec expressions(context(), Arguments :: string() | none, string()) -> {ok, [term()]} | {error, io_lib:chars()}.
expressions(Context, Arguments, Text) ->
    case compile(Context, Arguments, "is_tuple({" ++ Text ++ "})") of
        {ok, Clauses} ->
            case [lists:last(Guards) || {_, Guards, _} <- Clauses] of
                [{is_tuple, {Expressions}}] -> {ok, tuple_to_list(Expressions)};
                _ -> {error, "expected values that are made of the pattern's variables"}
            end;
        {error, _} = Error ->
            Error
    end.

%% As recon takes them: fun([N]) when N > 1 -> return_trace() end, typed in the Erlang shell or in IEx.
-spec from_shell_fun(function(), Module :: binary() | none) -> result().
from_shell_fun(Fun, Module) ->
    case erl_eval:fun_data(Fun) of
        {fun_data, Bindings, Clauses} ->
            Known = maps:from_list(erl_eval:bindings(Bindings)),
            Compile = fun(Clause) -> ferrotrace_clause:compile(Clause, Module, Known) end,
            checked(fun() -> lists:flatmap(Compile, Clauses) end);
        _ ->
            {error, "only a fun typed in a shell can stand for a match spec; "
                "use a string such as \"m:f(X) when X > 1\""}
    end.

-spec checked(fun(() -> [ferrotrace_clause:t()])) -> result().
checked(Compile) ->
    try Compile() of
        Clauses ->
            case check([{without_tail(Head), Guards, Body} || {Head, Guards, Body} <- Clauses]) of
                ok -> {ok, Clauses};
                {error, _} = Error -> Error
            end
    catch
        throw:Why -> {error, Why}
    end.

-spec without_tail(term()) -> term().
without_tail([Last | '_']) -> [Last];
without_tail([First | Rest]) -> [First | without_tail(Rest)];
without_tail(Other) -> Other.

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

-spec language(spelling(), [string()]) -> erlang | elixir.
language({likely, Syntax}, Parts) -> ferrotrace_elixir:spelling(lists:append(lists:join(" ", Parts)), Syntax);
language(Language, _) -> Language.

%% They are parsed as an expression, so that redbug's `#{a => 1}` and `module#record{}` get through.
-spec parse_arguments(erlang | elixir, string() | none) -> erl_parse:abstract_expr().
parse_arguments(_, none) -> {var, erl_anno:new(1), '_'};
parse_arguments(elixir, Text) -> parse_arguments(erlang, ferrotrace_elixir:to_erlang(pattern, Text));
parse_arguments(erlang, Text) -> parse(scan(["[", Text, "\n]."])).

-spec parse_guard(erlang | elixir, string() | none) -> guard().
parse_guard(_, none) ->
    [];
parse_guard(elixir, Text) ->
    ferrotrace_elixir:rewrite(alternatives(scan_guard(ferrotrace_elixir:to_erlang(guard, Text))));
parse_guard(erlang, Text) ->
    %% In redbug's guards, `and` and `or` bind more loosely than a comparison, which in Erlang's they do not.
    Tokens = join_in_parentheses(scan_guard(Text), []),
    try
        Guard = alternatives(Tokens),
        case compares_a_condition(Guard) of
            false -> Guard;
            true -> throw(misread)
        end
    catch
        throw:_ -> alternatives(lists:map(fun loosened/1, Tokens))
    end.

-spec scan_guard(io_lib:chars()) -> [erl_scan:token()].
scan_guard(Text) ->
    scan(["if ", Text, "\n-> true end."]).

-spec alternatives([erl_scan:token()]) -> guard().
alternatives(Tokens) ->
    case parse(Tokens) of
        {'if', _, [{clause, _, [], Guard, _}]} -> Guard;
        _ -> throw("expected patterns and a guard")
    end.

%% redbug takes `;` and `,` between parentheses too. `Open` says what each open bracket began.
-spec join_in_parentheses([erl_scan:token()], Open :: [group | other]) -> [erl_scan:token()].
join_in_parentheses([{atom, _, _} = Name, {'(', _} = Bracket | Rest], Open) ->
    [Name, Bracket | join_in_parentheses(Rest, [other | Open])];
join_in_parentheses([Token | Rest], Open) ->
    case {element(1, Token), Open} of
        {'(', _} -> [Token | join_in_parentheses(Rest, [group | Open])];
        {Mark, _} when Mark =:= '['; Mark =:= '{'; Mark =:= '<<' -> [Token | join_in_parentheses(Rest, [other | Open])];
        {Mark, [_ | Outer]} when Mark =:= ')'; Mark =:= ']'; Mark =:= '}'; Mark =:= '>>' ->
            [Token | join_in_parentheses(Rest, Outer)];
        {';', [group | _]} -> [setelement(1, Token, 'orelse') | join_in_parentheses(Rest, Open)];
        {',', [group | _]} -> [setelement(1, Token, 'andalso') | join_in_parentheses(Rest, Open)];
        _ -> [Token | join_in_parentheses(Rest, Open)]
    end;
join_in_parentheses([], _) ->
    [].

%% Whether `and` or `or` is an operand of a comparison, as in `is_atom(A) and B == 2`.
-spec compares_a_condition(term()) -> boolean().
compares_a_condition({op, _, Operator, Left, Right}) ->
    Joined = [Inner || {op, _, Inner, _, _} <- [Left, Right], Inner =:= 'and' orelse Inner =:= 'or'],
    (Joined =/= [] andalso erl_internal:comp_op(Operator, 2)) orelse compares_a_condition([Left, Right]);
compares_a_condition(Form) when is_tuple(Form) -> compares_a_condition(tuple_to_list(Form));
compares_a_condition(Forms) when is_list(Forms) -> lists:any(fun compares_a_condition/1, Forms);
compares_a_condition(_) -> false.

-spec loosened(erl_scan:token()) -> erl_scan:token().
loosened({'and', At}) -> {'andalso', At};
loosened({'or', At}) -> {'orelse', At};
loosened(Token) -> Token.

%% A pid has no syntax of its own, and is written as a call that `ferrotrace_clause` knows.
-spec scan(io_lib:chars()) -> [erl_scan:token()].
scan(Text) ->
    Pid = "(?:" ?STRING "|" ?CHARACTER "|'" ?QUOTED "')(*SKIP)(*FAIL)|<[0-9]+\\.[0-9]+\\.[0-9]+>",
    Code = re:replace(Text, Pid, "'$pid'(\"&\")", [global, unicode, dotall, {return, list}]),
    charge_for_atoms(Code),
    try erl_scan:string(Code) of
        {ok, Tokens, _} -> Tokens;
        {error, Info, _} -> throw(syntax_error(Info))
    catch
        %% From OTP 28 on a float can have a base, and the scanner raises if such a one overflows.
        error:badarith -> throw("a float in the pattern or guard is too big")
    end.

-spec parse([erl_scan:token()]) -> erl_parse:abstract_expr().
parse(Tokens) ->
    case erl_parse:parse_exprs(Tokens) of
        {ok, [Form]} -> Form;
        {ok, _} -> throw("expected patterns and a guard");
        {error, Info} -> throw(syntax_error(Info))
    end.

-spec syntax_error(erl_scan:error_info()) -> io_lib:chars().
syntax_error({_, Module, Why}) ->
    [Module:format_error(Why), " in the pattern or guard (a guard runs to '->' or the end)"].

-spec charge_for_atoms(string()) -> ok.
charge_for_atoms(Code) ->
    Tokens = ?STRING "|" ?CHARACTER "|\\d[\\w#]*|'(" ?QUOTED ")'|([\\w@]+)",
    Found =
        case re:run(Code, Tokens, [global, unicode, ucp, dotall, {capture, all_but_first, list}]) of
            {match, Groups} -> lists:append(Groups);
            nomatch -> []
        end,
    New = length([Name || Name <- lists:usort(Found), not is_atom_already(Name)]),
    Spent = New + persistent_term:get({ferrotrace, atoms_made}, 0),
    if
        New =:= 0 -> ok;
        Spent =< ?ATOM_QUOTA -> persistent_term:put({ferrotrace, atoms_made}, Spent);
        true ->
            throw("it has names that this node has never seen, and specs have made 2000 such atoms already; "
                "check its spelling")
    end.

-spec is_atom_already(string()) -> boolean().
is_atom_already(Name) ->
    try is_atom(list_to_existing_atom(Name)) catch error:_ -> false end.
