%% One POST with OTP's HTTP client, whose applications a node needs only for this.
-module(ferrotrace_http).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([post/4]).

-define(TIMEOUT_MS, 10000).

%% Gives the status, or else why there is none. That has no part of the request, which may be secret.
%%
%% After a 503 the client sends a request again by itself, without end before OTP 28, and that cannot be cancelled. So
%% each request has a client of its own, which ends with it. Two that run at once need different names.
-spec post(Name :: atom(), Url :: iodata(), ferrotrace_push_option:headers(), binary()) -> pos_integer() | binary().
post(Name, Url, Headers, Body) ->
    try
        _ = code:ensure_loaded(httpc) =:= {module, httpc} orelse throw("the release lacks the application inets"),
        {ok, Client} = inets:start(httpc, [{profile, Name}], stand_alone),
        try
            request(Client, binary_to_list(iolist_to_binary(Url)), Headers, Body)
        after
            gen_server:stop(Client)
        end
    catch
        throw:Why -> iolist_to_binary(Why);
        _:_ -> <<"the request has failed">>
    end.

%% A redirection would take the headers to another host.
-spec request(pid(), string(), ferrotrace_push_option:headers(), binary()) -> pos_integer().
request(Client, Url, Headers, Body) ->
    Options = [{timeout, ?TIMEOUT_MS}, {autoredirect, false}, {ssl, tls_options(Url)}],
    Fields = [{"connection", "close"} | [{binary_to_list(Name), binary_to_list(Value)} || {Name, Value} <- Headers]],
    {ok, Id} = httpc:request(post, {Url, Fields, "application/octet-stream", Body}, Options, [{sync, false}], Client),
    receive
        {http, {Id, {{_, Status, _}, _, _}}} -> Status;
        {http, {Id, {error, Reason}}} -> throw(failure(Reason))
    after ?TIMEOUT_MS ->
        throw(failure(timeout))
    end.

%% Before OTP 26 no certificate is verified unless that is asked for.
-spec tls_options(string()) -> [tuple()].
tls_options("https:" ++ _) ->
    _ = element(1, application:ensure_all_started(ssl)) =:= ok orelse throw("the release lacks the application ssl"),
    Trusted =
        case os:getenv("SSL_CERT_FILE", "") of
            "" -> {cacerts, try public_key:cacerts_get() catch error:_ -> throw("this system has no certificates") end};
            File -> {cacertfile, File}
        end,
    Wildcards = [{match_fun, public_key:pkix_verify_hostname_match_fun(https)}],
    [{verify, verify_peer}, Trusted, {depth, 10}, {customize_hostname_check, Wildcards}, {log_level, none}];
tls_options(_) ->
    [{verify, verify_none}].

-spec failure(term()) -> iodata().
failure(timeout) ->
    "it has not answered in 10 seconds";
failure({failed_connect, Steps}) ->
    case lists:last(Steps) of
        {_, _, {tls_alert, {Alert, _}}} -> ["its certificate or its TLS was not accepted (", atom_to_list(Alert), ")"];
        {_, _, Posix} when is_atom(Posix) -> ["the connection has failed (", atom_to_list(Posix), ")"];
        _ -> "the connection has failed"
    end;
failure(_) ->
    "the request has failed".
