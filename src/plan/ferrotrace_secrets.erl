%% The keys whose values the option `redact` keeps out of a trace. native/nif/src/secrets.rs applies them.
-module(ferrotrace_secrets).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([is_valid/1, settings/1, for_reader/1, test/1, hide/2, hide_in_error/2]).

-export_type([option/0]).

-define(MAX_KEYS, 64).
-define(LEFT_OUT, "(...)").
%% Under `common`, a key is secret if its name ends in one of these. Case, `_` and `-` do not count.
%% native/format/src/secrets.rs has the same list, as the command has no Erlang.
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

%% As the recorder takes the option. It compares ASCII names by itself, and other keys as terms.
-spec settings(option()) -> #{redact := [term()], secret_names := [binary()], has_common_secrets := boolean()}.
settings(Option) ->
    IsAscii = fun(Key) -> case name(Key) of {ok, Name} -> lists:max([0 | Name]) < 128; error -> false end end,
    {Names, Others} = lists:partition(IsAscii, keys(Option)),
    #{
        redact => Others,
        secret_names => lists:filter(fun is_binary/1, Names),
        has_common_secrets => not is_list(Option)
    }.

%% As a reader takes the option. It goes only by names.
-spec for_reader(option()) -> #{secret_names := [binary()], has_common_secrets := boolean()}.
for_reader(Option) ->
    Names = [unicode:characters_to_binary(Name) || Key <- keys(Option), {ok, Name} <- [name(Key)]],
    #{secret_names => lists:usort(Names), has_common_secrets => not is_list(Option)}.

%% Says of a key whether it is secret.
-spec test(option()) -> fun((term()) -> boolean()).
test(Option) ->
    Keys = lists:map(fun without_case/1, keys(Option)),
    fun(Key) -> lists:member(without_case(Key), Keys) orelse (not is_list(Option) andalso is_common(name(Key))) end.

-spec without_case(term()) -> term().
without_case(Key) ->
    case name(Key) of
        {ok, Name} -> string:lowercase(Name);
        error -> Key
    end.

-spec is_common({ok, string()} | error) -> boolean().
is_common({ok, Name}) ->
    Bare = [Char || Char <- string:lowercase(Name), Char =/= $_, Char =/= $-],
    lists:any(fun(Ending) -> lists:suffix(binary_to_list(Ending), Bare) end, ?COMMON);
is_common(error) ->
    false.

%% A spec, a trigger or a map of options as it may be written down. Patterns that name a secret key are left
%% out whole, as a guard can have the value too.
-spec hide(term(), option()) -> term().
hide(Term, []) -> Term;
hide(Term, Option) -> hide_with(test(Option), Term).

-spec hide_with(fun((term()) -> boolean()), term()) -> term().
hide_with(IsSecret, Text) when is_binary(Text); is_integer(hd(Text)) ->
    Chars = case name(Text) of {ok, Name} -> Name; error -> "" end,
    {Before, Patterns} = lists:splitwith(fun(Char) -> not lists:member(Char, "({[") end, Chars),
    case lists:any(IsSecret, re:split(Patterns, "[^\\w-]+", [unicode, ucp, {return, list}])) of
        true -> Before ++ ?LEFT_OUT;
        false -> Text
    end;
hide_with(IsSecret, {Module, Function, [{_, _, _} | _] = MatchSpec}) ->
    Written = unicode:characters_to_binary(io_lib:format("~0tp", [MatchSpec])),
    {Module, Function, case hide_with(IsSecret, Written) of Written -> MatchSpec; _ -> ?LEFT_OUT end};
hide_with(IsSecret, {Key, Value}) ->
    {hide_with(IsSecret, Key), case IsSecret(Key) of true -> ?LEFT_OUT; false -> hide_with(IsSecret, Value) end};
hide_with(IsSecret, Tuple) when is_tuple(Tuple) ->
    list_to_tuple([hide_with(IsSecret, Element) || Element <- tuple_to_list(Tuple)]);
hide_with(IsSecret, Map) when is_map(Map) ->
    maps:from_list(hide_with(IsSecret, maps:to_list(Map)));
hide_with(IsSecret, [Head | Tail]) ->
    [hide_with(IsSecret, Head) | hide_with(IsSecret, Tail)];
hide_with(_, Other) ->
    Other.

%% A refusal often ends up in a log. What selects nothing does so by its names, which can be parsed again.
-spec hide_in_error(term(), option()) -> term().
hide_in_error({no_match, Source} = Reason, Option) ->
    case hide(Source, Option) of
        Source -> Reason;
        {Module, Function, _} -> {no_match, {Module, Function, '_'}};
        Text -> {no_match, lists:sublist(Text, length(Text) - length(?LEFT_OUT))}
    end;
hide_in_error({Kind, Where, Why} = Reason, Option) when Kind =:= bad_spec; Kind =:= bad_trigger ->
    case hide(Where, Option) of
        Where -> Reason;
        %% A syntax error can quote a string.
        Hidden -> {Kind, Hidden, lists:takewhile(fun(Char) -> Char =/= $" end, Why)}
    end;
hide_in_error(Reason, _) ->
    Reason.
