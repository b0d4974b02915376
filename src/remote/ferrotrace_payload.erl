%% Sends Ferrotrace to a node that lacks it, if the node can run it.
-module(ferrotrace_payload).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([own/0, new/3, install/3]).

-export_type([t/0]).

%% Only a controller needs these.
-define(LEFT_OUT, [
    ferrotrace_cluster, ferrotrace_command, ferrotrace_connect, ferrotrace_payload, ferrotrace_remote, ferrotrace_say
]).

-type t() :: #{version := string(), modules := [{module(), binary()}], library := binary()}.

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
            #{version => Version, modules => Sent, library => Bytes};
        {error, Posix} ->
            throw({file, Library, Posix})
    end.

%% Throws what does not match. It stays until the caller and every agent are gone.
-spec install(node(), t(), ferrotrace_remote:tick()) -> ok.
install(Node, #{modules := Modules, library := Library} = Payload, Tick) ->
    [Otp, Architecture] = [erpc:call(Node, erlang, system_info, [Item]) || Item <- [otp_release, system_architecture]],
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
    case erpc:call(Node, ferrotrace_loader, start, [Others, self()]) of
        ok -> ok;
        {error, badfile} -> throw(Mismatch);
        {error, Reason} -> throw(Reason)
    end.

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
