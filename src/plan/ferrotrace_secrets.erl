%% The keys whose values the option `redact` keeps out of a trace, as far as options, specs and errors need them.
%% native/format/src/secrets has the list of the usual ones, and takes the values out of events.
-module(ferrotrace_secrets).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([is_valid/1, settings/1, test/1, hide/2, hide_in_error/2]).

-export_type([option/0, settings/0]).

-define(MAX_KEYS, 64).
-define(LEFT_OUT, "(...)").

-type option() :: [term()] | common | {common, [term()]}.
%% The library compares names by itself. Other keys, and strings beyond ASCII, it takes in the external format.
-type settings() :: {Names :: [binary()], HasCommon :: boolean(), Others :: [binary()]}.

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

-spec keys(option()) -> [term()].
keys(common) -> [];
keys({common, Keys}) -> Keys;
keys(Keys) -> Keys.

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

-spec settings(option()) -> settings().
settings(Option) ->
    Named = [{Key, name(Key)} || Key <- keys(Option)],
    Names = [unicode:characters_to_binary(Name) || {_, {ok, Name}} <- Named],
    Others = [Key || {Key, error} <- Named] ++ [Name || {_, {ok, Name}} <- Named, lists:max([0 | Name]) >= 128],
    {lists:usort(Names), not is_list(Option), lists:map(fun term_to_binary/1, Others)}.

%% Says of a key whether it is secret.
-spec test(option()) -> fun((term()) -> boolean()).
test([]) ->
    fun(_) -> false end;
test(Option) ->
    Settings = settings(Option),
    fun(Key) ->
        case name(Key) of
            {ok, Name} -> ferrotrace_tracer:is_secret_name(unicode:characters_to_binary(Name), Settings);
            error -> lists:member(Key, keys(Option))
        end
    end.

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
