%% One POST with OTP's HTTP client, whose applications a node needs only for this.
-module(ferrotrace_http).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([post/3]).

-define(TIMEOUT_MS, 10000).

%% Gives the status, or else why there is none. That has no part of the request, which may be secret.
-spec post(Url :: iodata(), ferrotrace_push_option:headers(), Body :: binary()) -> pos_integer() | binary().
post(Url, Headers, Body) ->
    try
        request(binary_to_list(iolist_to_binary(Url)), Headers, Body)
    catch
        throw:Why -> iolist_to_binary(Why);
        _:_ -> <<"the request has failed">>
    end.

%% A redirection would take the headers to another host. The client's own timeout does not cover its pauses after a 503.
-spec request(string(), ferrotrace_push_option:headers(), binary()) -> pos_integer().
request(Url, Headers, Body) ->
    start(inets),
    Options = [{timeout, ?TIMEOUT_MS}, {autoredirect, false}, {ssl, tls_options(Url)}],
    Fields = [{"connection", "close"} | [{binary_to_list(Name), binary_to_list(Value)} || {Name, Value} <- Headers]],
    {ok, Id} = httpc:request(post, {Url, Fields, "application/octet-stream", Body}, Options, [{sync, false}]),
    receive
        {http, {Id, {{_, Status, _}, _, _}}} -> Status;
        {http, {Id, {error, Reason}}} -> throw(failure(Reason))
    after ?TIMEOUT_MS ->
        httpc:cancel_request(Id),
        throw(failure(timeout))
    end.

-spec start(inets | ssl) -> ok.
start(Application) ->
    case application:ensure_all_started(Application) of
        {ok, _} -> ok;
        {error, _} -> throw(["the release lacks the application ", atom_to_list(Application)])
    end.

%% Before OTP 26 no certificate is verified unless that is asked for.
-spec tls_options(string()) -> [tuple()].
tls_options("https:" ++ _) ->
    start(ssl),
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
