%% One part of a spec, which adds functions or messages to a trace, or takes them away.
-module(ferrotrace_rule).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/2, is_about_messages/1, is_choosing/1, timed/1, redact/2, leaves/1]).

-export_type([t/0, name/0, modules/0]).

%% Names stay text until they are known to exist, so that a typo makes no atom.
-type name() :: any | {name, binary()} | {glob, binary()}.
-type modules() :: name() | {below, binary()} | {app, binary()} | program | send | 'receive'.
-type is_secret() :: fun((Key :: term()) -> boolean()).
-type t() :: #{
    %% As the user wrote it.
    source := term(),
    negated := boolean(),
    modules := modules(),
    %% redbug's `lists:X` is any function, unless there is one of that name.
    function := name() | {variable, binary()},
    arity := arity() | any,
    %% A match spec. Its bodies hold at most a `message` action.
    clauses := [ferrotrace_clause:t()],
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

%% The same with the end of each call, which shows its result unless the rule says `duration`.
-spec timed(t()) -> t().
timed(#{return := Return, duration := Duration} = Rule) ->
    Rule#{return := Return orelse not Duration}.

%% Keeps what stands under a secret key out of `show`, `sum` and a match spec's `message`. The recorder sees
%% only the values that they take, and no longer where those stood.
-spec redact(t(), is_secret()) -> t().
redact(#{clauses := [{Shared, _, _} | _] = Clauses, show := Show, sum := Sum} = Rule, IsSecret) ->
    HideAll = fun(Expressions) -> [hide(Expression, Shared, IsSecret) || Expression <- Expressions] end,
    Rule#{
        show := case Show of {Text, Shown} -> {Text, HideAll(Shown)}; none -> none end,
        sum := HideAll(Sum),
        clauses := [
            {Head, Guards, [{message, hide(Message, Head, IsSecret)} || {message, Message} <- Body]}
         || {Head, Guards, Body} <- Clauses
        ]
    }.

-spec hide(Expression :: term(), Head :: term(), is_secret()) -> term().
hide(Expression, Head, IsSecret) ->
    Secrets = secret_variables(Head, IsSecret),
    case reveals(Expression, ['$$' || Secrets =/= []] ++ Secrets, IsSecret) of
        true -> '$ferrotrace_redacted';
        false -> Expression
    end.

-spec secret_variables(term(), is_secret()) -> [atom()].
secret_variables(Map, IsSecret) when is_map(Map) ->
    secret_variables(maps:to_list(Map), IsSecret);
secret_variables(Pattern, IsSecret) ->
    case is_tuple(Pattern) andalso tuple_size(Pattern) =:= 2 andalso IsSecret(element(1, Pattern)) of
        true -> [Atom || Atom <- leaves(element(2, Pattern)), is_atom(Atom), lists:prefix("$", atom_to_list(Atom))];
        false -> lists:flatmap(fun(Part) -> secret_variables(Part, IsSecret) end, parts(Pattern))
    end.

-spec reveals(term(), [atom()], is_secret()) -> boolean().
reveals(Expression, Secrets, IsSecret) ->
    IsLookUp =
        case Expression of
            {map_get, {const, Key}, _} -> IsSecret(Key);
            {map_get, Key, _} -> IsSecret(Key);
            _ -> false
        end,
    IsLookUp orelse lists:member(Expression, Secrets) orelse
        lists:any(fun(Part) -> reveals(Part, Secrets, IsSecret) end, parts(Expression)).

%% The parts of a term that have none of their own.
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
