%% Says which functions a rule selects.
-module(ferrotrace_select).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([resolve/1, resolve_leniently/1, covers/2, applying/3, functions/1, traceable/1, explain/1]).
-export([platform/0, program/0, is_program_in_elixir/0, has_gleam/0]).

-export_type([t/0]).

%% A rule, with its names made into tests.
-type t() :: #{
    rule := ferrotrace_rule:t(),
    module := fun((module()) -> boolean()),
    function := fun((atom()) -> boolean())
}.

-define(PLATFORM, [
    asn1, common_test, compiler, crypto, debugger, dialyzer, diameter, edoc, eldap, erl_docgen, erl_interface, erts,
    et, eunit, ftp, inets, jinterface, kernel, megaco, mnesia, observer, odbc, os_mon, parsetools, public_key,
    reltool, runtime_tools, sasl, snmp, ssh, ssl, stdlib, syntax_tools, tftp, tools, wx, xmerl,
    eex, elixir, ex_unit, hex, iex, logger, mix, ferrotrace
]).

%% Loads the modules that the rules name. Throws for a rule that selects nothing.
-spec resolve([ferrotrace_rule:t()]) -> [t()].
resolve(Rules) ->
    Resolved = resolve_leniently(Rules),
    Loaded = traceable(erlang:loaded()),
    case lists:search(fun(Rule) -> not selects_any(Rule, Loaded) end, Resolved) of
        {value, #{rule := #{source := Source}}} -> throw({no_match, Source});
        false -> Resolved
    end.

%% The same, for rules that may select nothing yet.
-spec resolve_leniently([ferrotrace_rule:t()]) -> [t()].
resolve_leniently(Rules) ->
    Resolve = fun(#{modules := Modules, function := Function} = Rule) ->
        IsModule = module_test(Modules),
        #{rule => Rule, module => IsModule, function => function_test(Function, IsModule)}
    end,
    lists:map(Resolve, Rules).

-spec function_test(ferrotrace_rule:name() | {variable, binary()}, fun((module()) -> boolean())) ->
    fun((atom()) -> boolean()).
function_test({variable, Name}, IsModule) ->
    IsNamed = name_test({name, Name}),
    case [Known || Module <- erlang:loaded(), IsModule(Module), {Known, _} <- functions(Module), IsNamed(Known)] of
        [] -> name_test(any);
        _ -> IsNamed
    end;
function_test(Name, _) ->
    name_test(Name).

-spec selects_any(t(), [module()]) -> boolean().
selects_any(#{module := IsModule} = Rule, Modules) ->
    Selects = fun(Module) -> IsModule(Module) andalso lists:any(fun(F) -> selects(Rule, F) end, functions(Module)) end,
    lists:any(Selects, Modules).

%% The applications of OTP and Elixir, and this one.
-spec platform() -> [atom()].
platform() ->
    ?PLATFORM.

-spec traceable([module()]) -> [module()].
traceable(Modules) ->
    Modules -- ferrotrace_own:modules().

-spec functions(module()) -> [{atom(), arity()}].
functions(Module) ->
    try erlang:get_module_info(Module, functions) catch error:badarg -> [] end.

%% Those of the rules that are about the module.
-spec covers([t()], module()) -> [t()].
covers(Rules, Module) ->
    [Rule || #{module := IsModule} = Rule <- Rules, IsModule(Module)].

%% The rules that trace a function: those that select it, since the last that took it away.
-spec applying([t()], atom(), arity()) -> [ferrotrace_rule:t()].
applying(Rules, Name, Arity) ->
    Apply = fun
        (#{rule := #{negated := true}}, _) -> [];
        (#{rule := Rule}, Earlier) -> Earlier ++ [Rule#{clauses := clauses_for(Rule, Arity)}]
    end,
    lists:foldl(Apply, [], [Rule || Rule <- Rules, selects(Rule, {Name, Arity})]).

-spec selects(t(), {atom(), arity()}) -> boolean().
selects(#{rule := #{arity := Wanted} = Rule, function := IsFunction}, {Name, Arity}) ->
    (Wanted =:= any orelse Wanted =:= Arity) andalso IsFunction(Name) andalso clauses_for(Rule, Arity) =/= [].

-spec clauses_for(ferrotrace_rule:t(), arity()) -> [tuple()].
clauses_for(#{clauses := Clauses}, Arity) ->
    lists:flatmap(fun(Clause) -> ferrotrace_clause:with_arity(Clause, Arity) end, Clauses).

-spec module_test(ferrotrace_rule:modules()) -> fun((module()) -> boolean()).
module_test({name, Name}) ->
    lists:foreach(fun code:ensure_loaded/1, known_name(Name, ".beam")),
    name_test({name, Name});
module_test({below, Name}) ->
    {Itself, Below} = {module_test({name, Name}), name_test({glob, <<Name/binary, ".*">>})},
    fun(Module) -> Itself(Module) orelse Below(Module) end;
module_test({app, Name}) ->
    Applications = known_name(Name, ".app"),
    _ = [application:load(One) || One <- Applications, application:get_key(One, vsn) =:= undefined],
    applications_test(Applications);
module_test(program) ->
    applications_test(program());
module_test(Name) ->
    name_test(Name).

%% The loaded applications that are not OTP's, Elixir's or ours.
-spec program() -> [atom()].
program() ->
    [Name || {Name, _, _} <- application:loaded_applications()] -- ?PLATFORM.

%% A script has no application of its own, and is told by the module that runs the `elixir` command.
-spec is_program_in_elixir() -> boolean().
is_program_in_elixir() ->
    case [Needs || Name <- program(), {ok, Needs} <- [application:get_key(Name, applications)]] of
        [] -> erlang:module_loaded('Elixir.Kernel.CLI');
        Needs -> lists:member(elixir, lists:append(Needs))
    end.

-spec has_gleam() -> boolean().
has_gleam() ->
    lists:any(fun(Module) -> lists:prefix("gleam@", atom_to_list(Module)) end, erlang:loaded()).

%% The name as an atom, if it is one already or a file on the code path has it. So a typo makes none.
-spec known_name(binary(), Extension :: string()) -> [atom()].
known_name(Name, Extension) ->
    case existing(Name) of
        [] when byte_size(Name) < 256 ->
            case code:where_is_file(unicode:characters_to_list([Name, Extension])) of
                non_existing -> [];
                _ -> [binary_to_atom(Name)]
            end;
        Known ->
            Known
    end.

-spec applications_test([atom()]) -> fun((module()) -> boolean()).
applications_test(Applications) ->
    Modules = lists:append([Own || Name <- Applications, {ok, Own} <- [application:get_key(Name, modules)]]),
    Missing = [Module || Module <- Modules, not erlang:module_loaded(Module)],
    _ = Missing =:= [] orelse code:ensure_modules_loaded(Missing),
    Set = maps:from_keys(Modules, []),
    fun(Module) -> is_map_key(Module, Set) end.

-spec name_test(ferrotrace_rule:name()) -> fun((atom()) -> boolean()).
name_test(any) ->
    fun(_) -> true end;
name_test({name, Name}) ->
    fun(Atom) -> atom_to_binary(Atom) =:= Name end;
name_test({glob, Glob}) ->
    [First | Rest] = binary:split(Glob, <<"*">>, [global]),
    fun(Atom) -> glob(First, Rest, atom_to_binary(Atom)) end.

-spec glob(binary(), [binary()], binary()) -> boolean().
glob(Prefix, Pieces, Text) ->
    case Text of
        <<Prefix:(byte_size(Prefix))/binary, Rest/binary>> -> glob(Pieces, Rest);
        _ -> false
    end.

-spec glob([binary()], binary()) -> boolean().
glob([Last], Text) ->
    binary:longest_common_suffix([Last, Text]) =:= byte_size(Last);
glob([<<>> | Pieces], Text) ->
    glob(Pieces, Text);
glob([Piece | Pieces], Text) ->
    case binary:split(Text, Piece) of
        [_, Rest] -> glob(Pieces, Rest);
        [_] -> false
    end.

-spec existing(binary()) -> [atom()].
existing(Name) ->
    try [binary_to_existing_atom(Name)] catch error:_ -> [] end.

%% Why a rule selects nothing, and what was perhaps meant.
-spec explain(ferrotrace_rule:t()) -> unicode:chardata().
explain(#{modules := {app, Name}}) ->
    Known = [atom_to_binary(Application) || {Application, _, _} <- application:loaded_applications()],
    ["there is no such application", suggest(Name, Known)];
explain(#{modules := program}) ->
    "no application of your own is loaded; name your modules instead, as in my_* or My.*";
explain(#{modules := {name, Name}, function := Function}) ->
    Own = ferrotrace_own:modules(),
    case {[Module || Module <- existing(Name), erlang:module_loaded(Module)], Function} of
        {[], _} ->
            Known = [unicode:characters_to_binary(Module) || {Module, _, _} <- code:all_available()],
            ["there is no such module", suggest(Name, Known)];
        {[Module], _} ->
            case lists:member(Module, Own) of
                true -> "Ferrotrace never traces itself";
                false -> explain_function(Module, Function)
            end
    end;
explain(_) ->
    "a glob or wildcard sees only code that is loaded; name the module or use app(Name) to load it".

-spec explain_function(module(), ferrotrace_rule:name() | {variable, binary()}) -> unicode:chardata().
explain_function(Module, {name, Name}) ->
    case lists:sort([Arity || {Known, Arity} <- functions(Module), atom_to_binary(Known) =:= Name]) of
        [] ->
            Names = [atom_to_binary(Known) || {Known, _} <- functions(Module)],
            ["the module has no such function", suggest(Name, Names)];
        Arities -> ["that function has arity ", lists:join(" or ", lists:map(fun integer_to_list/1, Arities))]
    end;
explain_function(_, _) ->
    "the module has no such function".

-spec suggest(binary(), [binary()]) -> unicode:chardata().
suggest(Name, Known) ->
    case ferrotrace_typo:nearest(Name, Known) of
        [<<"Elixir.", Alias/binary>>] -> ["; did you mean ", Alias, "?"];
        Near -> [["; did you mean ", One, "?"] || One <- Near]
    end.
