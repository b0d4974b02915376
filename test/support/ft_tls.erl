%% Certificates for distribution over TLS, in which each side checks the other's.
-module(ft_tls).

-export([options_file/1]).

%% Gives the path of a file for `-ssl_dist_optfile`.
options_file(Folder) ->
    Key = [{key, {namedCurve, secp256r1}}, {digest, sha256}],
    SubjectAltName = {'Extension', {2, 5, 29, 17}, false, [{dNSName, "127.0.0.1"}, {iPAddress, [127, 0, 0, 1]}]},
    Chain = #{root => Key, intermediates => [], peer => [{extensions, [SubjectAltName]} | Key]},
    #{server_config := Server, client_config := Client} =
        public_key:pkix_test_data(#{server_chain => Chain, client_chain => Chain}),
    Options = [
        {server, [{verify, verify_peer}, {fail_if_no_peer_cert, true} | Server]},
        {client, [{verify, verify_peer} | Client]}
    ],
    Path = filename:join(Folder, "tls.conf"),
    ok = file:write_file(Path, io_lib:format("~w.~n", [Options])),
    Path.
