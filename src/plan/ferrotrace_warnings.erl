%% Says where a trace will be silent about what its user expects to see.
-module(ferrotrace_warnings).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([of_plan/1]).

%% Beside guard functions and operators, Erlang's compiler turns these into instructions.
-define(INLINED, [
    {maps, get, 2}, {maps, is_key, 2}, {maps, size, 1}, {erlang, get, 1}, {erlang, apply, 2}, {erlang, apply, 3}
]).

%% Call it once the modules that the plan names are loaded.
-spec of_plan(ferrotrace_plan:t()) -> [binary()].
of_plan(#{rules := Rules} = Plan) ->
    Inlined = lists:flatmap(fun about_inlining/1, lists:usort(lists:flatmap(fun named_functions/1, Rules))),
    lists:map(fun unicode:characters_to_binary/1, Inlined ++ about_subscriber(Plan)).

-spec about_subscriber(ferrotrace_plan:t()) -> [string()].
about_subscriber(#{caller := Caller, uses_vm := true, options := #{subscriber := Caller, procs := Procs}}) ->
    IsAmong = Procs =:= all orelse Procs =:= existing orelse (is_list(Procs) andalso lists:member(Caller, Procs)),
    ["the subscriber is never traced, so what the caller does gives no event; capture/2 records that" || IsAmong];
about_subscriber(#{}) ->
    [].

-spec named_functions(ferrotrace_rule:t()) -> [mfa()].
named_functions(#{negated := false, modules := {name, ModuleName}, function := {name, Name}, arity := Wanted}) ->
    [
        {Module, Function, Arity}
     || Module <- erlang:loaded(), atom_to_binary(Module) =:= ModuleName,
        {Function, Arity} <- erlang:get_module_info(Module, exports),
        atom_to_binary(Function) =:= Name, Wanted =:= any orelse Wanted =:= Arity
    ];
named_functions(#{}) ->
    [].

-spec about_inlining(mfa()) -> [unicode:chardata()].
about_inlining({Module, Function, Arity} = MFA) ->
    Text = "the compiler replaces most calls of ~ts/~b, so they give no event",
    case atom_to_list(Module) of
        "Elixir." ++ Alias ->
            [
                [io_lib:format(Text, [[Alias, $., atom_to_list(Function)], Arity]) | way_out(Other)]
             || Other <- [as_elixir_compiles(MFA)], Other =/= MFA
            ];
        _ ->
            [io_lib:format(Text, [io_lib:format("~tw:~tw", [Module, Function]), Arity]) || is_instruction(MFA)]
    end.

-spec way_out(mfa()) -> unicode:chardata().
way_out({Module, Function, Arity} = MFA) ->
    [io_lib:format("; trace :~ts.~ts/~b instead", [Module, Function, Arity]) || not is_instruction(MFA)].

%% Only Elixir's compiler knows, and a rebar3 build cannot name it.
-spec as_elixir_compiles(mfa()) -> mfa().
as_elixir_compiles({Module, Function, Arity} = MFA) ->
    Arguments = lists:duplicate(Arity, {argument, [], nil}),
    try erlang:apply(binary_to_atom(<<"elixir_rewrite">>), rewrite, [Module, [], Function, [], Arguments]) of
        {{'.', _, [OtherModule, OtherFunction]}, _, Others} -> {OtherModule, OtherFunction, length(Others)};
        _ -> MFA
    catch
        error:_ -> MFA
    end.

-spec is_instruction(mfa()) -> boolean().
is_instruction({Module, Function, Arity} = MFA) ->
    Kinds = [guard_bif, arith_op, bool_op, comp_op, send_op],
    lists:member(MFA, ?INLINED) orelse
        (Module =:= erlang andalso lists:any(fun(Kind) -> erl_internal:Kind(Function, Arity) end, Kinds)).
