%% Sends Ferrotrace to a node that lacks it, if the node can run it and has room, and takes it away again.
-module(ferrotrace_payload).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([own/0, new/3, require_room/1, install/3, renew/3, unload/2]).

-export_type([t/0]).

%% Only a controller needs these.
-define(LEFT_OUT, [
    ferrotrace_cluster, ferrotrace_command, ferrotrace_connect, ferrotrace_payload, ferrotrace_remote, ferrotrace_reply
]).

%% With the modules of OTP that it may load, a first start adds under half as many atoms, and then needs under
%% half as many processes.
-define(ROOM, [{atom_count, atom_limit, 8000}, {process_count, process_limit, 30}]).
-define(TICK_MS, 200).

%% The build is a hash of the rest.
-type t() :: #{version := string(), build := string(), modules := [{module(), binary()}], library := binary()}.

%% From this node's own files.
-spec own() -> t().
own() ->
    _ = application:load(ferrotrace),
    {ok, Version} = application:get_key(ferrotrace, vsn),
    Modules = [
        {Module, element(2, code:get_object_code(Module))}
     || Module <- ferrotrace_own:modules(),
        lists:prefix("ferrotrace", atom_to_list(Module)) orelse Module =:= 'Elixir.Ferrotrace.Format'
    ],
    new(Version, Modules, os:getenv("FERROTRACE_NIF", filename:join(code:priv_dir(ferrotrace), "ferrotrace_nif.so"))).

-spec new(string(), [{module(), binary()}], file:filename_all()) -> t().
new(Version, Modules, Library) ->
    case file:read_file(Library) of
        {ok, Bytes} ->
            Sent = [Entry || {Module, _} = Entry <- Modules, not lists:member(Module, ?LEFT_OUT)],
            Build = binary_to_list(binary:encode_hex(erlang:md5([Bytes | [Code || {_, Code} <- lists:sort(Sent)]]))),
            #{version => Version, build => Build, modules => Sent, library => Bytes};
        {error, Posix} ->
            throw({file, Library, Posix})
    end.

%% Throws unless Ferrotrace's modules fit in. A VM dies when its table of atoms is full.
-spec require_room(node()) -> ok.
require_room(Node) ->
    Require = fun({Count, Limit, Needed}) ->
        Free = erpc:call(Node, erlang, system_info, [Limit]) - erpc:call(Node, erlang, system_info, [Count]),
        Free >= Needed orelse throw({no_room, Limit, Free, Needed})
    end,
    lists:foreach(Require, ?ROOM).

%% Throws what does not match.
-spec install(node(), t(), ferrotrace_remote:tick()) -> ok.
install(Node, #{modules := Modules, library := Library} = Payload, Tick) ->
    [Otp, Architecture] = [erpc:call(Node, erlang, system_info, [Item]) || Item <- [otp_release, system_architecture]],
    require_room(Node),
    {Ours, Theirs} = {built_for(Library), runs_on(Architecture)},
    Release = list_to_integer(Otp),
    Mismatch = {cannot_load, otp, ?OTP_RELEASE, Release},
    case erpc:call(Node, erlang, whereis, [ferrotrace_loader]) of
        _ when Ours =/= Theirs -> throw({cannot_load, platform, Ours, Theirs});
        _ when Release < ?OTP_RELEASE -> throw(Mismatch);
        undefined -> ok;
        %% Another controller's copy is just coming or going.
        _ -> throw(timeout)
    end,
    {_, Loader} = lists:keyfind(ferrotrace_loader, 1, Modules),
    case erpc:call(Node, code, load_binary, [ferrotrace_loader, "loaded by Ferrotrace", Loader]) of
        {module, _} -> Tick();
        {error, _} -> throw(Mismatch)
    end,
    Others = Payload#{modules := lists:keydelete(ferrotrace_loader, 1, Modules)},
    case erpc:call(Node, ferrotrace_loader, install, [Others]) of
        ok -> ok;
        {error, Reason} -> purge_loader(Node), throw(if Reason =:= badfile -> Mismatch; true -> Reason end)
    end.

%% Replaces a copy that another build has left, unless that is in use.
-spec renew(node(), fun(() -> t()), ferrotrace_remote:tick()) -> ok.
renew(Node, Payload, Tick) ->
    case build(Node) of
        none ->
            ok;
        Theirs ->
            #{build := Ours} = New = Payload(),
            case Ours =/= Theirs andalso remove(Node, Tick) of
                ok -> install(Node, New, Tick);
                _ -> ok
            end
    end.

%% Says whether there was a copy. Throws if it cannot go.
-spec unload(node(), ferrotrace_remote:tick()) -> boolean().
unload(Node, Tick) ->
    case build(Node) =/= none andalso remove(Node, Tick) of
        ok -> true;
        false -> false;
        {error, Reason} -> throw(Reason)
    end.

-spec build(node()) -> string() | none.
build(Node) ->
    case erpc:call(Node, erlang, function_exported, [ferrotrace_loader, build, 0]) of
        true -> erpc:call(Node, ferrotrace_loader, build, []);
        false -> none
    end.

-spec remove(node(), ferrotrace_remote:tick()) -> ok | ferrotrace:error().
remove(Node, Tick) ->
    case await(erpc:send_request(Node, ferrotrace_loader, unload, []), Node, Tick) of
        ok -> purge_loader(Node);
        {error, _} = Error -> Error
    end.

%% Purging takes as long as it takes, if only the node answers meanwhile.
-spec await(erpc:request_id(), node(), ferrotrace_remote:tick()) -> term().
await(Request, Node, Tick) ->
    case erpc:wait_response(Request, ?TICK_MS) of
        {response, Reply} -> Reply;
        no_response -> Node = erpc:call(Node, erlang, node, []), Tick(), await(Request, Node, Tick)
    end.

-spec purge_loader(node()) -> ok.
purge_loader(Node) ->
    lists:foreach(fun(Step) -> erpc:call(Node, code, Step, [ferrotrace_loader]) end, [purge, delete, purge]).

%% Both give the names that scripts/platform does.
-spec built_for(binary()) -> string().
built_for(<<127, "ELF", _:14/binary, Machine:16/little, _/binary>> = Library) ->
    %% By the library that it needs. One for musl can have the names of glibc's versions in it too.
    Libc = case binary:match(Library, <<"libc.so.6", 0>>) of nomatch -> "musl"; _ -> "gnu" end,
    maps:get(Machine, #{62 => "x86_64", 183 => "aarch64"}, "other") ++ "-linux-" ++ Libc;
built_for(<<16#feedfacf:32/little, Cpu, _/binary>>) ->
    maps:get(Cpu, #{7 => "x86_64", 12 => "aarch64"}, "other") ++ "-darwin";
built_for(_) ->
    "no known platform".

-spec runs_on(string()) -> string().
runs_on(Architecture) ->
    Has = fun(Part) -> string:find(Architecture, Part) =/= nomatch end,
    Cpu = hd(string:split(Architecture, "-")),
    case {Has("darwin"), Has("linux"), Has("musl")} of
        {true, _, _} when Cpu =:= "arm" -> "aarch64-darwin";
        {true, _, _} -> Cpu ++ "-darwin";
        {_, true, true} -> Cpu ++ "-linux-musl";
        {_, true, false} -> Cpu ++ "-linux-gnu";
        _ -> Architecture
    end.
