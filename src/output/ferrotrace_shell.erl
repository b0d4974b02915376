%% Explains a refusal to someone who has typed the call in a shell.
-module(ferrotrace_shell).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([explained/1]).

%% Gives the result as it is.
-spec explained(Result) -> Result.
explained({error, Reason} = Error) ->
    {current_stacktrace, Stack} = process_info(self(), current_stacktrace),
    case shell(Stack) of
        none -> ok;
        Shell -> io:format("ferrotrace: ~ts~n", [sentence(Shell, Reason)])
    end,
    Error;
explained(Result) ->
    Result.

%% Elixir's functions that raise have the sentence in their exception.
-spec shell(erlang:stacktrace()) -> erlang | elixir | none.
shell(Stack) ->
    Raises = [Name || {'Elixir.Ferrotrace', Name, _, _} <- Stack, lists:suffix("!", atom_to_list(Name))] =/= [],
    case {get(iex_evaluator), lists:keymember(shell, 1, Stack)} of
        {undefined, true} -> erlang;
        {undefined, false} -> none;
        {_, _} when Raises -> none;
        {_, _} -> elixir
    end.

%% Through `apply`, as a rebar3 build has no Elixir modules.
-spec sentence(erlang | elixir, term()) -> unicode:chardata().
sentence(erlang, Reason) ->
    ferrotrace_error:format(Reason);
sentence(elixir, Reason) ->
    try
        erlang:apply(binary_to_atom(<<"Elixir.Ferrotrace">>), format_error, [Reason])
    catch
        error:undef -> sentence(erlang, Reason)
    end.
