%% One part of a spec, which adds functions or messages to a trace, or takes them away.
-module(ferrotrace_rule).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/2, is_about_messages/1, is_choosing/1, redact/2]).

-export_type([t/0, name/0, modules/0]).

%% Names stay text until they are known to exist, so that a typo makes no atom.
-type name() :: any | {name, binary()} | {glob, binary()}.
-type modules() :: name() | {below, binary()} | {app, binary()} | program | send | 'receive'.
-type t() :: #{
    %% As the user wrote it.
    source := term(),
    negated := boolean(),
    modules := modules(),
    function := name(),
    arity := arity() | any,
    %% A match spec. Its bodies hold at most a `message` action.
    clauses := [{term(), [term()], [term()]}],
    return := boolean(),
    duration := boolean(),
    stack := boolean(),
    %% These two are in terms of the head that all its clauses then share. The text tells shows apart.
    show := {Text :: string(), [Expression :: term()]} | none,
    sum := [Expression :: term()]
}.

%% The fields that are not given select every call.
-spec new(term(), map()) -> t().
new(Source, Fields) ->
    Plain = #{
        negated => false, function => any, arity => any, clauses => [{'_', [], []}],
        return => false, duration => false, stack => false, show => none, sum => []
    },
    maps:merge(Plain#{source => Source}, Fields).

-spec is_about_messages(t()) -> boolean().
is_about_messages(#{modules := Modules}) ->
    Modules =:= send orelse Modules =:= 'receive'.

%% Whether it takes values out of a call's arguments.
-spec is_choosing(t()) -> boolean().
is_choosing(#{show := Show, sum := Sum}) ->
    Show =/= none orelse Sum =/= [].

%% Keeps what stands under one of these keys out of `show` and `sum`. The recorder sees only the values
%% that they take, and no longer where those stood.
-spec redact(t(), Keys :: [term()]) -> t().
redact(#{clauses := [{Head, _, _} | _], show := Show, sum := Sum} = Rule, Keys) ->
    Secrets = secret_variables(Head, Keys),
    Hide = fun(Expression) ->
        case reveals(Expression, Secrets, Keys) of
            true -> '$ferrotrace_redacted';
            false -> Expression
        end
    end,
    Shown = case Show of {Text, Expressions} -> {Text, lists:map(Hide, Expressions)}; none -> none end,
    Rule#{show := Shown, sum := lists:map(Hide, Sum)}.

-spec secret_variables(term(), [term()]) -> [atom()].
secret_variables(Map, Keys) when is_map(Map) ->
    secret_variables(maps:to_list(Map), Keys);
secret_variables(Pattern, Keys) ->
    case is_tuple(Pattern) andalso tuple_size(Pattern) =:= 2 andalso lists:member(element(1, Pattern), Keys) of
        true -> [Atom || Atom <- leaves(element(2, Pattern)), is_atom(Atom), lists:prefix("$", atom_to_list(Atom))];
        false -> lists:flatmap(fun(Part) -> secret_variables(Part, Keys) end, parts(Pattern))
    end.

-spec reveals(term(), [atom()], [term()]) -> boolean().
reveals(Expression, Secrets, Keys) ->
    Key = case Expression of {map_get, Looked, _} -> [Looked]; _ -> [] end,
    lists:member(Expression, Secrets) orelse Key -- Keys =/= Key orelse
        lists:any(fun(Part) -> reveals(Part, Secrets, Keys) end, parts(Expression)).

-spec leaves(term()) -> [term()].
leaves(Term) ->
    case parts(Term) of
        [] -> [Term];
        Parts -> lists:flatmap(fun leaves/1, Parts)
    end.

-spec parts(term()) -> [term()].
parts([Head | Tail]) -> [Head, Tail];
parts(Tuple) when is_tuple(Tuple) -> tuple_to_list(Tuple);
parts(Map) when is_map(Map) -> maps:keys(Map) ++ maps:values(Map);
parts(_) -> [].
