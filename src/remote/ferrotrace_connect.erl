%% Connects to a node, and finds out why if that fails: the VM only says `false`.
-module(ferrotrace_connect).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([connect/2]).

-define(PATIENCE_MS, 2000).

%% Throws the cause.
-spec connect(node(), ferrotrace_remote:tick()) -> ok.
connect(Node, Tick) ->
    case lists:member(Node, nodes([this, connected])) of
        true ->
            ok;
        false ->
            [Name, Host] = string:split(atom_to_list(Node), "@"),
            check_name(Host),
            Connected = net_kernel:connect_node(Node),
            Tick(),
            case Connected of
                true -> ok;
                _ -> throw(diagnose(Node, Name, Host))
            end
    end.

%% Long and short names cannot connect. An IPv6 address will do for either.
-spec check_name(Host :: string()) -> ok.
check_name(Host) ->
    Domain = maps:get(name_domain, net_kernel:get_state(), undefined),
    Fits = lists:member($:, Host) orelse lists:member($., Host) =:= (Domain =:= longnames),
    case is_alive() of
        false -> throw(not_distributed);
        true when Fits -> ok;
        true -> throw({name_domain, Domain})
    end.

-spec diagnose(node(), string(), string()) -> term().
diagnose(Node, Name, Host) ->
    Epmd = net_kernel:epmd_module(),
    case address(Host) of
        {ok, Address} ->
            case Epmd:port_please(Name, Address) of
                {port, Port, _} -> greet(Node, Address, Port);
                _ ->
                    case Epmd:names(Address) of
                        {ok, Others} -> {unknown_node, lists:sort([Other || {Other, _} <- Others])};
                        {error, _} -> {no_epmd, Host}
                    end
            end;
        {error, _} ->
            {unknown_host, Host}
    end.

%% This node's distribution takes only one family of addresses.
-spec address(string()) -> {ok, inet:ip_address()} | {error, inet:posix()}.
address(Host) ->
    case {inet:getaddr(Host, inet), inet:getaddr(Host, inet6)} of
        {Ipv4, {error, _}} -> Ipv4;
        {Ipv4, Ipv6} ->
            case {uses_ipv6(), Ipv4} of
                {true, _} -> Ipv6;
                {false, {ok, _}} -> Ipv4;
                {false, {error, _}} -> throw(ipv6)
            end
    end.

-spec uses_ipv6() -> boolean().
uses_ipv6() ->
    case init:get_argument(proto_dist) of
        {ok, Given} -> lists:any(fun(Name) -> lists:prefix("inet6", Name) end, lists:append(Given));
        error -> false
    end.

%% A node gives its own name in the first step of the handshake, before any cookie is used. If that
%% is the name that we asked for, then it was the next step that failed.
-spec greet(node(), inet:ip_address(), inet:port_number()) -> term().
greet(Node, Address, Port) ->
    case gen_tcp:connect(Address, Port, [binary, {packet, 2}, {active, false}], ?PATIENCE_MS) of
        {ok, Socket} ->
            %% The capabilities that OTP 25 to 29 demand.
            {Flags, Own, Wanted} = {16#1403070f94, atom_to_binary(node()), atom_to_binary(Node)},
            _ = gen_tcp:send(Socket, <<$N, Flags:64, 1:32, (byte_size(Own)):16, Own/binary>>),
            Status = gen_tcp:recv(Socket, 0, ?PATIENCE_MS),
            Answer = Status =:= {ok, <<"sok">>} andalso gen_tcp:recv(Socket, 0, ?PATIENCE_MS),
            gen_tcp:close(Socket),
            case Answer of
                {ok, <<$N, _:128, Size:16, Wanted:Size/binary, _/binary>>} -> bad_cookie;
                {ok, <<$N, _:128, Size:16, Other:Size/binary, _/binary>>} -> {other_name, Other};
                false when Status =:= {error, timeout} -> timeout;
                _ -> refused
            end;
        {error, Posix} ->
            {unreachable, Port, Posix}
    end.
