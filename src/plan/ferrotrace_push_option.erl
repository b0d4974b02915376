%% Checks the option `push`. What may be secret in it goes into a fun, so that no summary, header or log shows it.
-module(ferrotrace_push_option).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([check/1, hide/1]).

-export_type([t/0, headers/0]).

-define(KEYS, [url, service, labels, headers, interval]).
-define(HEADER_NAME, "^[-!#$%&'*+.^_`|~0-9A-Za-z]+\\z").

-type headers() :: [{Name :: binary(), Value :: binary()}].
-type t() :: #{
    url := binary(), service := binary(), labels := [{binary(), binary()}], interval := pos_integer(),
    headers := fun(() -> headers()),
    %% The profiles that were sent, dropped, and neither.
    counts := counters:counters_ref()
}.

%% Throws what is wrong. An option that has been checked passes again.
-spec check(term()) -> t().
check(#{headers := Hidden, counts := _} = Checked) when is_function(Hidden, 0) ->
    check((maps:remove(counts, Checked))#{headers := Hidden()});
check(Given) ->
    Push = maps:from_list(pairs(Given, "it is a map with url and service")),
    require(maps:without(?KEYS, Push) =:= #{}, "its keys are url, service, labels, headers and interval"),
    {Url, Login} = url(text(maps:get(url, Push, <<>>))),
    Service = text(maps:get(service, Push, <<>>)),
    Labels = texts(maps:get(labels, Push, []), "labels are a map of names and values"),
    Headers = Login ++ texts(maps:get(headers, Push, []), "headers are a map of names and values"),
    require(lists:all(fun is_header/1, Headers), "a header has a plain name, and a value of one line"),
    Interval = maps:get(interval, Push, 15000),
    require(is_integer(Interval) andalso Interval >= 100 andalso Interval =< 600000,
        "interval is from 100 to 600000 milliseconds"),
    _ = ferrotrace_tracer:loaded() =:= ok andalso check_names(Service, Labels),
    #{url => Url, service => Service, labels => Labels, interval => Interval, headers => fun() -> Headers end,
        counts => counters:new(3, [])}.

-spec check_names(binary(), [{binary(), binary()}]) -> true.
check_names(Service, Labels) ->
    case ferrotrace_tracer:push_open(Service, Labels) of
        {ok, _} -> true;
        {error, Why} -> throw({bad_push, unicode:characters_to_list(Why)})
    end.

%% Any term that may hold options, with the value of each `push` in it left out.
-spec hide(term()) -> term().
hide({push, _}) -> {push, hidden};
hide([First | Rest]) -> [hide(First) | hide(Rest)];
hide(Tuple) when is_tuple(Tuple) -> list_to_tuple(lists:map(fun hide/1, tuple_to_list(Tuple)));
hide(Map) when is_map(Map) -> maps:from_list(hide(maps:to_list(Map)));
hide(Other) -> Other.

%% A user and a password in it become a header.
-spec url(binary()) -> {binary(), headers()}.
url(Text) ->
    case uri_string:normalize(Text, [return_map]) of
        #{scheme := Scheme, host := Host} = Parts when
            Scheme =:= <<"http">> orelse Scheme =:= <<"https">>, Host =/= <<>>, not is_map_key(query, Parts)
        ->
            Root = string:trim(uri_string:recompose(maps:without([userinfo, fragment], Parts)), trailing, "/"),
            Basic = fun(Login) -> <<"Basic ", (base64:encode(uri_string:unquote(Login)))/binary>> end,
            {iolist_to_binary(Root), [{<<"authorization">>, Basic(Login)} || #{userinfo := Login} <- [Parts]]};
        _ ->
            throw({bad_push, "url is the server's root, such as https://pyroscope.example:4040"})
    end.

-spec is_header({binary(), binary()}) -> boolean().
is_header({Name, Value}) ->
    re:run(Name, ?HEADER_NAME) =/= nomatch andalso re:run(Value, "[\\x00-\\x1f]") =:= nomatch.

-spec texts(term(), Otherwise :: string()) -> [{binary(), binary()}].
texts(Given, Otherwise) ->
    [{text(Name), text(Value)} || {Name, Value} <- pairs(Given, Otherwise)].

-spec pairs(term(), Otherwise :: string()) -> [{term(), term()}].
pairs(Map, _) when is_map(Map) -> maps:to_list(Map);
pairs([{_, _} = Pair | Rest], Otherwise) -> [Pair | pairs(Rest, Otherwise)];
pairs([], _) -> [];
pairs(_, Otherwise) -> throw({bad_push, Otherwise}).

%% A value that was read from a file often ends in a newline.
-spec text(term()) -> binary().
text(Atom) when is_atom(Atom), Atom =/= nil, Atom =/= undefined, Atom =/= false -> atom_to_binary(Atom);
text(Number) when is_integer(Number) -> integer_to_binary(Number);
text(Text) ->
    try string:trim(iolist_to_binary(unicode:characters_to_binary(Text))) catch
        error:_ -> throw({bad_push, "a value in it is no text, as with a variable that is not set"})
    end.

-spec require(boolean(), Otherwise :: string()) -> ok.
require(true, _) -> ok;
require(false, Why) -> throw({bad_push, Why}).
