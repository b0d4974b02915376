%% Connects to a node, and finds out why if that fails: the VM only says `false`.
-module(ferrotrace_connect).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([connect/2, name_at/1]).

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
                _ -> throw(diagnose(Node, locate(Name, Host)))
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

%% The name of the node on this host that listens on one of these ports. Throws.
-spec name_at([inet:port_number()]) -> binary().
name_at(Ports) ->
    Loopback = case uses("inet6") of true -> {0, 0, 0, 0, 0, 0, 0, 1}; false -> {127, 0, 0, 1} end,
    Known = case erl_epmd:names(Loopback) of {ok, Names} -> Names; {error, _} -> [] end,
    case [Entry || {_, Port} = Entry <- Known, lists:member(Port, Ports)] of
        [{Name, Port} | _] ->
            case uses("tls") orelse greet(Loopback, Port) of
                {name, Whole} -> Whole;
                _ -> unicode:characters_to_binary([Name, "@", element(2, inet:gethostname())])
            end;
        [] ->
            throw(no_name)
    end.

%% Where the node listens. Throws if that is not known.
-spec locate(Name :: string(), Host :: string()) -> {inet:ip_address(), inet:port_number()}.
locate(Name, Host) ->
    Epmd = net_kernel:epmd_module(),
    Family = case uses("inet6") of true -> inet6; false -> inet end,
    case erlang:function_exported(Epmd, address_please, 3) andalso Epmd:address_please(Name, Host, Family) of
        {ok, Address, Port, _} -> {Address, Port};
        {error, {unknown_host, _} = Reason} -> throw(Reason);
        _ -> ask_epmd(Epmd, Name, Host)
    end.

-spec ask_epmd(module(), Name :: string(), Host :: string()) -> {inet:ip_address(), inet:port_number()}.
ask_epmd(Epmd, Name, Host) ->
    Address = case address(Host) of {ok, Known} -> Known; {error, _} -> throw({unknown_host, Host}) end,
    case Epmd:port_please(Name, Address) of
        {port, Port, _} ->
            {Address, Port};
        _ ->
            case Epmd:names(Address) of
                {ok, Others} -> throw({unknown_node, lists:sort([Other || {Other, _} <- Others])});
                {error, _} -> throw({no_epmd, Host})
            end
    end.

%% If the node gives the name that we asked for, then it was the next step that failed.
-spec diagnose(node(), {inet:ip_address(), inet:port_number()}) -> term().
diagnose(Node, {Address, Port}) ->
    Wanted = atom_to_binary(Node),
    case greet(Address, Port) of
        {name, Wanted} -> bad_cookie;
        {name, Other} -> {other_name, Other};
        Reason -> Reason
    end.

%% This node's distribution takes only one family of addresses.
-spec address(string()) -> {ok, inet:ip_address()} | {error, inet:posix()}.
address(Host) ->
    case {inet:getaddr(Host, inet), inet:getaddr(Host, inet6)} of
        {Ipv4, {error, _}} -> Ipv4;
        {Ipv4, Ipv6} ->
            case {uses("inet6"), Ipv4} of
                {true, _} -> Ipv6;
                {false, {ok, _}} -> Ipv4;
                {false, {error, _}} -> throw(ipv6)
            end
    end.

%% Whether the name of this node's protocol for distribution has this part.
-spec uses(string()) -> boolean().
uses(Part) ->
    case init:get_argument(proto_dist) of
        {ok, Given} -> lists:any(fun(Name) -> string:find(Name, Part) =/= nomatch end, lists:append(Given));
        error -> false
    end.

%% A node gives its own name in the first step of the handshake, before any cookie is used. Over TLS that
%% step is encrypted, so only the port is tried.
-spec greet(inet:ip_address(), inet:port_number()) -> {name, binary()} | Reason :: term().
greet(Address, Port) ->
    case gen_tcp:connect(Address, Port, [list, {packet, 2}, {active, false}], ?PATIENCE_MS) of
        {ok, Socket} ->
            Answer = case uses("tls") of true -> refused_over_tls; false -> ask_name(Socket) end,
            gen_tcp:close(Socket),
            Answer;
        {error, Posix} ->
            {unreachable, Port, Posix}
    end.

-spec ask_name(gen_tcp:socket()) -> {name, binary()} | timeout | refused.
ask_name(Socket) ->
    %% The capabilities that OTP 25 to 29 demand.
    {Flags, Own} = {16#1403070f94, atom_to_binary(node())},
    _ = gen_tcp:send(Socket, <<$N, Flags:64, 1:32, (byte_size(Own)):16, Own/binary>>),
    Status = gen_tcp:recv(Socket, 0, ?PATIENCE_MS),
    case Status =:= {ok, "sok"} andalso gen_tcp:recv(Socket, 0, ?PATIENCE_MS) of
        {ok, [$N | Challenge]} when length(Challenge) > 18 ->
            %% After the flags, the challenge and the creation comes the name, with its length.
            [High, Low | Name] = lists:nthtail(16, Challenge),
            {name, list_to_binary(lists:sublist(Name, High * 256 + Low))};
        {error, timeout} -> timeout;
        %% With one of these statuses, it has yet to finish with the connection that was tried before.
        false when Status =:= {error, timeout}; Status =:= {ok, "snok"}; Status =:= {ok, "salive"};
            Status =:= {ok, "sok_simultaneous"} -> timeout;
        _ -> refused
    end.
