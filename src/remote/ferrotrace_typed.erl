%% Reads a term that was typed as the value of a flag.
-module(ferrotrace_typed).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([term/1]).

%% It is Erlang, with or without the full stop, but may have Elixir's `:atom` and `Module.Name` too.
-spec term(unicode:chardata()) -> {ok, term()} | error.
term(Text) ->
    Bare = string:trim(unicode:characters_to_list(Text), trailing, [$., $\s, $\t, $\n, "\r\n"]),
    try
        {ok, Tokens, _} = erl_scan:string(Bare ++ " ."),
        {ok, _} = erl_parse:parse_term(with_atoms(Tokens))
    catch
        %% Besides a syntax error, it can have a float with a base that overflows, or an alias too long for an atom.
        error:_ -> error
    end.

-spec with_atoms(erl_scan:tokens()) -> erl_scan:tokens().
with_atoms([{':', _}, {atom, _, _} = Atom | Tokens]) ->
    [Atom | with_atoms(Tokens)];
with_atoms([{var, Place, Outer}, {'.', _}, {var, _, Inner} | Tokens]) ->
    with_atoms([{var, Place, list_to_atom(lists:concat([Outer, ".", Inner]))} | Tokens]);
with_atoms([{var, Place, Alias} | Tokens]) ->
    [{atom, Place, list_to_atom("Elixir." ++ atom_to_list(Alias))} | with_atoms(Tokens)];
with_atoms([Token | Tokens]) ->
    [Token | with_atoms(Tokens)];
with_atoms([]) ->
    [].
