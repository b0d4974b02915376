%% The keys whose values the option `redact` keeps out of a trace. native/nif/src/secrets.rs applies them.
-module(ferrotrace_secrets).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([is_valid/1, keys/1, endings/1, test/1]).

-export_type([option/0]).

-define(MAX_KEYS, 64).
%% Under `common`, a key is secret if its name ends in one of these. Case, `_` and `-` do not count.
-define(COMMON, [
    <<"password">>, <<"passwordconfirmation">>, <<"passwordhash">>, <<"passwd">>, <<"passphrase">>,
    <<"secret">>, <<"secretkey">>, <<"secretkeybase">>, <<"privatekey">>, <<"accesskey">>, <<"apikey">>,
    <<"token">>, <<"authorization">>, <<"credentials">>, <<"cookie">>, <<"cookies">>, <<"session">>,
    <<"creditcard">>, <<"cardnumber">>, <<"cvv">>, <<"ssn">>
]).

-type option() :: [term()] | common | {common, [term()]}.

-spec is_valid(term()) -> boolean().
is_valid(common) -> true;
is_valid({common, Keys}) -> are_keys(Keys);
is_valid(Keys) -> are_keys(Keys).

-spec are_keys(term()) -> boolean().
are_keys([]) ->
    true;
are_keys(Keys) when length(Keys) =< ?MAX_KEYS ->
    lists:all(fun(Key) -> erlang:external_size(Key) < 1200 end, Keys) andalso not io_lib:printable_latin1_list(Keys);
are_keys(_) ->
    false.

%% The keys that the user has named, in every spelling.
-spec keys(option()) -> [term()].
keys(common) -> [];
keys({common, Keys}) -> keys(Keys);
keys(Keys) -> lists:usort(lists:flatmap(fun spellings/1, Keys)).

%% A name is kept secret as an atom, a binary and a string alike.
-spec spellings(term()) -> [term()].
spellings(Key) ->
    case name(Key) of
        {ok, Name} -> [Key, Name, unicode:characters_to_binary(Name) | [list_to_atom(Name) || length(Name) < 256]];
        error -> [Key]
    end.

-spec name(term()) -> {ok, string()} | error.
name(Key) when is_atom(Key) ->
    {ok, atom_to_list(Key)};
name(Key) ->
    try unicode:characters_to_list(Key) of
        Name when is_list(Name) -> {ok, Name};
        _ -> error
    catch
        error:badarg -> error
    end.

%% The endings of the names that are secret beside those.
-spec endings(option()) -> [binary()].
endings(Keys) when is_list(Keys) -> [];
endings(_) -> ?COMMON.

%% Says of a key whether it is secret.
-spec test(option()) -> fun((term()) -> boolean()).
test(Option) ->
    {Keys, Endings} = {keys(Option), endings(Option)},
    fun(Key) -> lists:member(Key, Keys) orelse has_ending(name(Key), Endings) end.

-spec has_ending({ok, string()} | error, [binary()]) -> boolean().
has_ending({ok, Name}, Endings) ->
    Bare = [Char || Char <- string:lowercase(Name), Char =/= $_, Char =/= $-],
    lists:any(fun(Ending) -> lists:suffix(binary_to_list(Ending), Bare) end, Endings);
has_ending(error, _) ->
    false.
