%% Sends Ferrotrace to a node that lacks it, if the node can run it and has room, and takes it away again.
-module(ferrotrace_payload).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([own/0, probe/3, provide/3, unload/2]).

-export_type([t/0]).

%% Only a controller needs these.
-define(CONTROLLING, [
    ferrotrace_app, ferrotrace_cluster, ferrotrace_command, ferrotrace_connect, ferrotrace_epmd, ferrotrace_payload,
    ferrotrace_platform, ferrotrace_remote, ferrotrace_reply, ferrotrace_rpc
]).
%% The command reads, prints and pushes by itself.
-define(READING, [
    ferrotrace_http, ferrotrace_lines, ferrotrace_printer, ferrotrace_profile, ferrotrace_reader, ferrotrace_run,
    ferrotrace_shell, ferrotrace_views
]).
%% With the modules of OTP that it may load, a first start adds under half as many atoms.
-define(ATOMS_NEEDED, 8000).
-define(PROCESSES_NEEDED, 30).
-define(CODE_SERVER_MS, 1000).
%% What earlier releases gave as the file of their copies' modules, and as their application's description.
-define(ORIGIN, "loaded by Ferrotrace").

%% The build is a hash of the rest. A whole copy is loaded at once, as the node's own processes may call it.
-type t() :: #{
    version := string(), build := string(), modules := #{module() => binary()}, library := binary(),
    is_whole := boolean()
}.
%% What a node has: Ferrotrace in its own release, a copy that a controller has brought, or at most parts of one.
-type presence() :: own | {copy, Build :: string()} | none.
-type survey() :: #{atom() => term()}.

%% All of Ferrotrace, from this node's own files.
-spec own() -> t().
own() ->
    _ = application:load(ferrotrace),
    Modules = [
        {Module, element(2, code:get_object_code(Module))}
     || Module <- ferrotrace_own:modules(),
        lists:prefix("ferrotrace", atom_to_list(Module)) orelse Module =:= 'Elixir.Ferrotrace.Format'
    ],
    Path = os:getenv("FERROTRACE_NIF", filename:join(code:priv_dir(ferrotrace), "ferrotrace_nif.so")),
    case file:read_file(Path) of
        {ok, Library} -> new(ferrotrace_own:version(), maps:from_list(Modules), Library, true);
        {error, Posix} -> throw({file, Path, Posix})
    end.

%% Only what recording needs.
-spec probe(Version :: string(), [{module(), binary()}], Library :: binary()) -> t().
probe(Version, Modules, Library) ->
    new(Version, maps:without(?READING, maps:from_list(Modules)), Library, false).

-spec new(string(), #{module() => binary()}, binary(), boolean()) -> t().
new(Version, Modules, Library, IsWhole) ->
    Sent = maps:without(?CONTROLLING, Modules),
    Hash = erlang:md5([Library | [Code || {_, Code} <- lists:sort(maps:to_list(Sent))]]),
    Build = binary_to_list(binary:encode_hex(Hash)),
    #{version => Version, build => Build, modules => Sent, library => Library, is_whole => IsWhole}.

%% Sees to it that the node has a Ferrotrace to start, or throws why not. A copy of another build is replaced,
%% unless it is in use.
-spec provide(node(), ferrotrace_remote:payload(), ferrotrace_remote:tick()) -> ok.
provide(Node, Payload, Tick) ->
    #{has_agent := HasAgent, free_processes := Processes} = Survey = survey(Node),
    Tick(),
    require_room(process_limit, Processes, ?PROCESSES_NEEDED),
    case {presence(Node, Survey), Payload} of
        {own, _} when HasAgent -> ok;
        {own, _} -> require_atoms(Survey);
        {{copy, _}, none} -> require_atoms(Survey);
        {none, none} -> throw(not_installed);
        {Presence, _} ->
            case Payload() of
                #{build := Build} when Presence =:= {copy, Build} -> require_atoms(Survey);
                Ours -> install(Node, Ours, Survey, Tick)
            end
    end.

-spec survey(node()) -> survey().
survey(Node) ->
    Items = [otp_release, system_architecture, atom_limit, atom_count, process_limit, process_count],
    Modules = [ferrotrace_agent, ferrotrace_tracer, ferrotrace_loader],
    [Build, Description, Loader, Registry, Otp, Architecture, AtomLimit, Atoms, ProcessLimit, Processes | AreLoaded] =
        ferrotrace_rpc:all(Node, [
            {fun persistent_term:get/2, [{ferrotrace, build}, none]},
            {fun application:get_key/2, [ferrotrace, description]},
            {fun erlang:whereis/1, [ferrotrace_loader]},
            {fun erlang:whereis/1, [ferrotrace_server]}
            | [{fun erlang:system_info/1, [Item]} || Item <- Items] ++
                [{fun erlang:module_loaded/1, [Module]} || Module <- Modules]
        ]),
    [HasAgent, HasTracer, HasLoader] = AreLoaded,
    #{
        build => Build, description => Description, otp => list_to_integer(Otp), architecture => Architecture,
        free_atoms => AtomLimit - Atoms, free_processes => ProcessLimit - Processes,
        has_agent => HasAgent, has_tracer => HasTracer, has_loader => HasLoader,
        is_loading => is_pid(Loader), is_running => is_pid(Registry)
    }.

%% A release need not have loaded the application yet, and then only the code server knows of it.
-spec presence(node(), survey()) -> presence().
presence(_, #{build := Build}) when Build =/= none ->
    {copy, Build};
presence(_, #{description := {ok, Description}, is_running := IsRunning}) ->
    %% An earlier release's copy that is in use has to be left alone, just as the node's own.
    if Description =:= ?ORIGIN, not IsRunning -> none; true -> own end;
presence(_, #{is_loading := true}) ->
    none;
presence(Node, #{has_tracer := HasTracer}) ->
    case ferrotrace_rpc:call(Node, fun code:which/1, [ferrotrace], ?CODE_SERVER_MS) of
        {ok, Path} when Path =:= non_existing; Path =:= ?ORIGIN -> none;
        {ok, _} -> own;
        timeout when HasTracer -> throw({stuck, code_server});
        timeout -> none
    end.

%% A VM dies when its table of atoms is full. A copy loads its modules as it needs them, so this holds each time.
-spec require_atoms(survey()) -> ok.
require_atoms(#{free_atoms := Free, build := Build}) ->
    require_room(atom_limit, Free, if Build =:= none -> ?ATOMS_NEEDED; true -> ?ATOMS_NEEDED div 2 end).

-spec require_room(atom_limit | process_limit, Free :: integer(), Needed :: pos_integer()) -> ok.
require_room(Limit, Free, Needed) when Free < Needed -> throw({no_room, Limit, Free, Needed});
require_room(_, _, _) -> ok.

-spec install(node(), t(), survey(), ferrotrace_remote:tick()) -> ok.
install(Node, #{modules := #{ferrotrace_loader := Loader}, library := Library} = Payload, Survey, Tick) ->
    #{otp := Otp, architecture := Architecture} = Survey,
    require_atoms(Survey),
    Mismatch = {cannot_load, otp, ?OTP_RELEASE, Otp},
    case {ferrotrace_platform:of_library(Library), ferrotrace_platform:of_node(Architecture)} of
        {Ours, Theirs} when Ours =/= Theirs -> throw({cannot_load, platform, Ours, Theirs});
        _ when Otp < ?OTP_RELEASE -> throw(Mismatch);
        _ -> ok
    end,
    case load_loader(Node, Loader) of
        ok ->
            case ferrotrace_rpc:call_patiently(Node, fun ferrotrace_loader:install/1, [Payload], Tick) of
                ok -> ok;
                {error, badfile} -> throw(Mismatch);
                {error, Reason} -> throw(Reason)
            end;
        in_use ->
            ok;
        badfile ->
            throw(Mismatch)
    end.

%% Other controllers may be doing the same, and running it already. So old code is purged only while the node
%% has a loader that is not ours.
-spec load_loader(node(), binary()) -> ok | in_use | badfile.
load_loader(Node, Code) ->
    Call = fun(Function, Arguments) -> ferrotrace_rpc:call(Node, Function, [ferrotrace_loader | Arguments]) end,
    {ok, {_, Hash}} = beam_lib:md5(Code),
    IsOurs = fun() ->
        Call(fun erlang:module_loaded/1, []) andalso Call(fun erlang:get_module_info/2, [md5]) =:= Hash
    end,
    IsInUse = fun() -> ferrotrace_rpc:call(Node, fun erlang:whereis/1, [ferrotrace_server]) =/= undefined end,
    case IsOurs() orelse (IsInUse() andalso in_use) of
        true ->
            ok;
        in_use ->
            in_use;
        false ->
            case Call(fun erlang:load_module/2, [Code]) of
                {module, _} -> ok;
                {error, not_purged} -> _ = IsOurs() orelse purge_loader(Node), load_loader(Node, Code);
                {error, _} -> badfile
            end
    end.

%% Says whether there was a copy, or what one has left. Throws if it cannot go.
-spec unload(node(), ferrotrace_remote:tick()) -> boolean().
unload(Node, Tick) ->
    #{has_loader := HasLoader} = Survey = survey(Node),
    Unload = fun() -> ferrotrace_rpc:call_patiently(Node, fun ferrotrace_loader:unload/0, [], Tick) end,
    case HasLoader andalso presence(Node, Survey) =/= own andalso Unload() of
        false ->
            false;
        ok ->
            _ = purge_loader(Node),
            _ = ferrotrace_rpc:call(Node, fun erlang:delete_module/1, [ferrotrace_loader]),
            _ = purge_loader(Node),
            true;
        {error, Reason} ->
            throw(Reason)
    end.

-spec purge_loader(node()) -> boolean().
purge_loader(Node) ->
    ferrotrace_rpc:call(Node, fun erlang:check_old_code/1, [ferrotrace_loader]) andalso
        ferrotrace_rpc:call(Node, fun erlang:purge_module/1, [ferrotrace_loader]).
