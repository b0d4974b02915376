%% Turns a spec, in any of its forms, into rules. docs/reference.md has the grammar.
-module(ferrotrace_spec).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([parse/1, parse/2, function_rules/1]).

-spec parse(term()) -> {ok, [ferrotrace_rule:t()]} | ferrotrace:error().
parse(Spec) ->
    parse(Spec, erlang).

%% `Syntax` is for the patterns of messages, where they could be either language's.
-spec parse(term(), erlang | elixir) -> {ok, [ferrotrace_rule:t()]} | ferrotrace:error().
parse(Spec, Syntax) ->
    try
        Rules = rules(Spec, Syntax),
        case Rules =/= [] andalso lists:all(fun(#{negated := Negated}) -> Negated end, Rules) of
            true -> refuse(Spec, "it only takes away; begin with what to trace, as in \"lists, -lists:reverse\"");
            false -> {ok, Rules}
        end
    catch
        throw:{bad_spec, _, _} = Reason -> {error, Reason}
    end.

%% For a spec that has to name functions and nothing else. Throws.
-spec function_rules(term()) -> [ferrotrace_rule:t()].
function_rules(Spec) ->
    case parse(Spec) of
        {ok, Rules} ->
            case Rules =:= [] orelse lists:any(fun ferrotrace_rule:is_about_messages/1, Rules) of
                true -> refuse(Spec, "here the spec has to name functions; for messages use {event, Tag}");
                false -> Rules
            end;
        {error, Reason} ->
            throw(Reason)
    end.

-spec rules(term(), erlang | elixir) -> [ferrotrace_rule:t()].
rules(Text, Syntax) when is_integer(hd(Text)); is_binary(Text) ->
    ferrotrace_spec_text:parse(Text, Syntax);
rules(Specs, Syntax) when length(Specs) >= 0 ->
    lists:flatmap(fun(Spec) -> rules(Spec, Syntax) end, Specs);
rules(Term, _) ->
    rules(Term).

-spec rules(term()) -> [ferrotrace_rule:t()].
rules(Keyword) when Keyword =:= send; Keyword =:= 'receive'; Keyword =:= program ->
    [ferrotrace_rule:new(Keyword, #{modules => Keyword})];
rules(all) ->
    [ferrotrace_rule:new(all, #{modules => any})];
rules(Module) when is_atom(Module) ->
    [ferrotrace_rule:new(Module, #{modules => name(Module)})];
rules(Fun) when is_function(Fun) ->
    case maps:from_list(erlang:fun_info(Fun)) of
        #{type := external, module := M, name := F, arity := A} -> [tuple_rule(Fun, M, F, A)];
        #{} -> refuse(Fun, "only a named function, such as fun lists:seq/2 or &Map.get/2, can be traced")
    end;
rules({M, F} = Tuple) when is_atom(M), is_atom(F) ->
    [tuple_rule(Tuple, M, F, '_')];
rules({M, F, Arguments} = Tuple) when is_atom(M), is_atom(F) ->
    [tuple_rule(Tuple, M, F, Arguments)];
rules(Other) ->
    refuse(Other, "a spec is a string, a module, {Module, Function, Arity}, or a list of these").

-spec name(atom()) -> ferrotrace_rule:name().
name('_') -> any;
name(Atom) -> {name, atom_to_binary(Atom)}.

-spec tuple_rule(term(), module(), atom(), term()) -> ferrotrace_rule:t().
tuple_rule(Source, M, F, Arguments) ->
    ferrotrace_rule:new(Source, (arguments(Source, M, Arguments))#{modules => name(M), function => name(F)}).

-spec arguments(term(), module(), term()) -> map().
arguments(_, _, Any) when Any =:= '_'; Any =:= [] ->
    #{};
arguments(_, _, Arity) when is_integer(Arity), Arity >= 0, Arity =< 255 ->
    #{arity => Arity};
arguments(_, _, Action) when Action =:= return; Action =:= return_trace; Action =:= exception_trace ->
    #{return => true};
arguments(Source, Module, Fun) when is_function(Fun, 1) ->
    case ferrotrace_pattern:from_shell_fun(Fun, atom_to_binary(Module)) of
        {ok, MatchSpec} -> from_match_spec(Source, MatchSpec);
        {error, Why} -> refuse(Source, Why)
    end;
arguments(Source, _, MatchSpec) when length(MatchSpec) > 0 ->
    case ferrotrace_pattern:check(MatchSpec) of
        ok -> from_match_spec(Source, MatchSpec);
        {error, Why} -> refuse(Source, Why)
    end;
arguments(Source, _, _) ->
    refuse(Source, "the third element is an arity, '_', return_trace or a match spec").

-spec from_match_spec(term(), [ferrotrace_clause:t()]) -> map().
from_match_spec(Source, MatchSpec) ->
    IsReturn = fun(Action) -> Action =:= {return_trace} orelse Action =:= {exception_trace} end,
    Clauses = [{Head, Guards, [A || A <- Body, not IsReturn(A)]} || {Head, Guards, Body} <- MatchSpec],
    #{
        clauses => [plain_clause(Source, Clause) || Clause <- Clauses],
        return => lists:any(fun({_, _, Body}) -> lists:any(IsReturn, Body) end, MatchSpec)
    }.

%% Keeps the last `message` of the body. Refuses what would outlast the event.
-spec plain_clause(term(), {term(), [term()], [term()]}) -> {term(), [term()], [term()]}.
plain_clause(Source, {Head, Guards, Body}) ->
    Messages = [Message || {message, _} = Message <- Body],
    case effects(Guards ++ (Body -- Messages) ++ [Term || {message, Term} <- Messages]) of
        [] ->
            {Head, Guards, lists:sublist(lists:reverse(Messages), 1)};
        [Action | _] ->
            Why = "a match spec's actions can be message, return_trace and exception_trace, but not ~w here",
            refuse(Source, io_lib:format(Why, [Action]))
    end.

%% The calls in an expression that change the VM or the event, or whose cost has no bound.
-spec effects(term()) -> [atom()].
effects({const, _}) ->
    [];
effects({Tuple}) when is_tuple(Tuple) ->
    effects(tuple_to_list(Tuple));
effects(Call) when tuple_size(Call) > 0 ->
    [Name | Arguments] = tuple_to_list(Call),
    Effects = [enable_trace, disable_trace, trace, silent, set_seq_token, set_tcw, display, process_dump,
        message, return_trace, exception_trace],
    [Name || lists:member(Name, Effects)] ++ effects(Arguments);
effects([Head | Tail]) ->
    effects(Head) ++ effects(Tail);
effects(Map) when is_map(Map) ->
    effects(maps:keys(Map) ++ maps:values(Map));
effects(_) ->
    [].

-spec refuse(term(), io_lib:chars()) -> no_return().
refuse(Where, Why) ->
    throw({bad_spec, Where, lists:flatten(Why)}).
