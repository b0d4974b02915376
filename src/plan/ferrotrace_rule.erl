%% One part of a spec, which adds functions or messages to a trace, or takes them away.
-module(ferrotrace_rule).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/2, is_about_messages/1]).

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
    stack := boolean()
}.

%% The fields that are not given select every call.
-spec new(term(), map()) -> t().
new(Source, Fields) ->
    Plain = #{
        negated => false, function => any, arity => any, clauses => [{'_', [], []}], return => false, stack => false
    },
    maps:merge(Plain#{source => Source}, Fields).

-spec is_about_messages(t()) -> boolean().
is_about_messages(#{modules := Modules}) ->
    Modules =:= send orelse Modules =:= 'receive'.
