%% A server on loopback that takes requests as Pyroscope's `/ingest` does, and sends each to the test.
-module(ft_pyroscope).

-export([start/2, check/1, recipe/2]).

%% The options that docs/operations.md gives for production.
recipe(Url, Snapshot) ->
    #{
        name => always, ring => 16 bsl 20, events => [log], spans => true, sample_cpu => 49, sample_processes => 5000,
        sample_memory => 10000, sample_budget => 0.1, push => #{url => Url, service => shop}, overwrite => true,
        triggers => [#{on => On, do => {snapshot, Snapshot}} || On <- [{log, error}, {mailbox, 10000}]]
    }.

%% The answers are statuses or `silence`, of which the last is repeated. Gives the root, and for TLS a file of the
%% certificates that vouch for the server.
start(Scheme, Answers) ->
    Options = [binary, {ip, loopback}, {active, false}, {packet, http_bin}],
    {Transport, {ok, Listening}, Authorities} = listen(Scheme, Options),
    {ok, {_, Port}} = case Transport of ssl -> ssl:sockname(Listening); _ -> inet:sockname(Listening) end,
    Test = self(),
    spawn_link(fun() -> serve(Transport, Listening, Answers, Test) end),
    {lists:concat([Scheme, "://localhost:", Port]), Authorities}.

listen(http, Options) ->
    {gen_tcp, gen_tcp:listen(0, Options), <<>>};
listen(https, Options) ->
    {ok, _} = application:ensure_all_started(ssl),
    Root = certificate("-subj /CN=root"),
    File = string:trim(os:cmd("mktemp")),
    ok = file:write_file(File, Root),
    Leaf = "-subj /CN=localhost -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
    [{Type, Key, _}, {_, Certificate, _}] = public_key:pem_decode(certificate(Leaf ++ " -CA " ++ File)),
    ok = file:delete(File),
    Trusted = public_key:pem_encode(tl(public_key:pem_decode(Root))),
    {ssl, ssl:listen(0, [{log_level, none}, {key, {Type, Key}}, {cert, Certificate} | Options]), Trusted}.

%% A new key and its certificate. Those of `public_key:pkix_test_data/1` are not accepted by the command's TLS library.
certificate(Arguments) ->
    list_to_binary(os:cmd("openssl req -x509 -newkey rsa:2048 -nodes -keyout - " ++ Arguments ++ " 2>/dev/null")).

accept(gen_tcp, Listening) ->
    gen_tcp:accept(Listening);
accept(ssl, Listening) ->
    case ssl:transport_accept(Listening) of
        {ok, Socket} -> case ssl:handshake(Socket) of {ok, _} = Done -> Done; _ -> accept(ssl, Listening) end;
        Closed -> Closed
    end.

serve(Transport, Listening, [Answer | Later], Test) ->
    case accept(Transport, Listening) of
        {ok, Socket} ->
            {ok, {http_request, Method, {abs_path, Target}, _}} = Transport:recv(Socket, 0),
            #{<<"content-length">> := Length} = Headers = headers(Transport, Socket),
            ok = (case Transport of ssl -> ssl; _ -> inet end):setopts(Socket, [{packet, raw}]),
            {ok, Body} = Transport:recv(Socket, binary_to_integer(Length)),
            Test ! {ingest, Answer, #{method => Method, target => Target, headers => Headers, body => Body}},
            Fields = "content-length: 0\r\nretry-after: 1\r\nconnection: close\r\n\r\n",
            Reply = io_lib:format("HTTP/1.1 ~w X\r\n~s", [Answer, Fields]),
            _ = Answer =:= silence orelse {Transport:send(Socket, Reply), Transport:close(Socket)},
            serve(Transport, Listening, if Later =:= [] -> [Answer]; true -> Later end, Test);
        {error, _} ->
            ok
    end.

headers(Transport, Socket) ->
    case Transport:recv(Socket, 0) of
        {ok, {http_header, _, _, Name, Value}} -> (headers(Transport, Socket))#{string:lowercase(Name) => Value};
        {ok, http_eoh} -> #{}
    end.

%% Fails where Pyroscope would refuse the request. Gives its service and its labels.
check(#{method := 'POST', target := <<"/ingest?", Query/binary>>}) ->
    #{<<"format">> := <<"pprof">>, <<"name">> := Name, <<"from">> := From, <<"until">> := Until} =
        maps:from_list(uri_string:dissect_query(Query)),
    true = binary_to_integer(From) < binary_to_integer(Until),
    true = abs(binary_to_integer(Until) - os:system_time(second)) < 600,
    {match, [Service, Labels]} = re:run(Name, "^([-./\\w]+){(.*)}$", [{capture, all_but_first, binary}]),
    Label = fun(Text) ->
        {match, [Key, Value]} = re:run(Text, "^([.\\w]+)=([^{}=]+)$", [{capture, all_but_first, binary}]),
        {Key, Value}
    end,
    {Service, maps:from_list(lists:map(Label, string:split(Labels, ",", all)))}.
