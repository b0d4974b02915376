%% Stands in for epmd in the command, where `--address` says at which host and port the node listens.
-module(ferrotrace_epmd).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([set_address/2, start_link/0, address_please/3]).

%% The version of the distribution protocol that all releases since OTP 23 speak.
-define(VERSION, 6).

-spec set_address(Host :: string(), inet:port_number()) -> ok.
set_address(Host, Port) ->
    persistent_term:put(?MODULE, {Host, Port}).

-spec start_link() -> ignore.
start_link() ->
    ignore.

-spec address_please(Name :: string(), Host :: string(), inet:address_family()) ->
    {ok, inet:ip_address(), inet:port_number(), ?VERSION} | {error, {unknown_host, string()}}.
address_please(_, _, Family) ->
    {Host, Port} = persistent_term:get(?MODULE),
    case inet:getaddr(Host, Family) of
        {ok, Address} -> {ok, Address, Port, ?VERSION};
        {error, _} -> {error, {unknown_host, Host}}
    end.
