%% On a node that lacks Ferrotrace: loads a copy, and takes it away when nobody holds it any more.
%%
%% It comes first and goes last, so it uses another module of ours only once it has loaded that.
-module(ferrotrace_loader).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([start/2, hold/0]).

-define(ORIGIN, "loaded by Ferrotrace").

%% Returns once the application runs. The holder is a process of the controller's.
-spec start(ferrotrace_payload:t(), pid()) -> ok | ferrotrace:error().
start(Payload, Holder) ->
    Caller = self(),
    {Keeper, Monitor} = spawn_monitor(fun() ->
        register(?MODULE, self()),
        group_leader(whereis(init), self()),
        Result = try load(Payload) catch throw:Reason -> {error, Reason}; _:Why -> {error, {crashed, Why}} end,
        Caller ! {self(), Result},
        case Result of
            ok -> keep(#{monitor(process, Holder) => Holder}, Payload);
            {error, _} -> unload(Payload)
        end
    end),
    receive
        {Keeper, Result} -> Result;
        {'DOWN', Monitor, _, _, Reason} -> {error, {crashed, Reason}}
    end.

%% Keeps a loaded copy, if this is one, for as long as the caller lives.
-spec hold() -> term().
hold() ->
    case whereis(?MODULE) of
        undefined -> ok;
        Keeper -> Keeper ! {hold, self()}
    end.

-spec load(ferrotrace_payload:t()) -> ok.
load(#{version := Version, modules := Modules, library := Library}) ->
    {value, Tracer, Others} = lists:keytake(ferrotrace_tracer, 1, Modules),
    {ForElixir, Plain} = lists:partition(fun({Module, _}) -> Module =:= 'Elixir.Ferrotrace.Format' end, Others),
    load_together(Plain),
    %% Elixir's module can be too new for the node's Elixir.
    Optional = [Entry || code:which(elixir) =/= non_existing, Entry <- ForElixir, load_module(Entry) =:= ok],
    load_tracer(Tracer, Library),
    ferrotrace_own:hide(self()),
    Names = [?MODULE | [Module || {Module, _} <- [Tracer | Optional ++ Plain]]],
    Keys = [{vsn, Version}, {modules, Names}, {applications, [kernel, stdlib]}, {mod, {ferrotrace_app, []}}],
    ok = application:load({application, ferrotrace, Keys}),
    case ferrotrace_launch:ensure_started() of
        ok -> ok;
        {error, Reason} -> throw(Reason)
    end.

%% Every load waits for all schedulers, which takes long on a busy node. This waits once.
-spec load_together([{module(), binary()}]) -> ok.
load_together(Modules) ->
    case code:atomic_load([{Module, ?ORIGIN, Code} || {Module, Code} <- Modules]) of
        ok -> ok;
        {error, [{_, Why} | _]} -> throw(Why)
    end.

-spec load_module({module(), binary()}) -> ok | {error, term()}.
load_module({Module, Code}) ->
    case code:load_binary(Module, ?ORIGIN, Code) of
        {module, _} -> ok;
        {error, _} = Error -> Error
    end.

%% The library stays mapped for the life of the node. By the same path a later load gets that
%% mapping again, and not another. Its file is needed only while it loads.
-spec load_tracer({module(), binary()}, binary()) -> ok.
load_tracer(Tracer, Library) ->
    Folder = make_folder(erlang:phash2({os:getpid(), erlang:system_info(start_time), erlang:md5(Library)}, 1 bsl 32)),
    {Ebin, Path} = {Folder ++ "/ferrotrace/ebin", Folder ++ "/ferrotrace/priv/ferrotrace_nif.so"},
    Check = fun(ok) -> ok; ({error, Posix}) -> throw({file, Folder, Posix}) end,
    try
        Check(file:change_mode(Folder, 8#700)),
        Check(filelib:ensure_path(Ebin)),
        Check(filelib:ensure_dir(Path)),
        Check(file:write_file(Path, Library, [raw])),
        true = code:add_pathz(Ebin),
        case load_module(Tracer) of
            ok -> ok;
            {error, Why} -> throw(Why)
        end
    after
        _ = code:del_path(Ebin),
        file:del_dir_r(Folder)
    end.

%% Never one that is there already, which could be anybody's.
-spec make_folder(non_neg_integer()) -> string().
make_folder(Number) ->
    Folder = ferrotrace_path:in_temporary_folder(Number),
    case file:make_dir(Folder) of
        ok -> Folder;
        {error, eexist} -> make_folder(rand:uniform(1 bsl 56));
        {error, Posix} -> throw({file, Folder, Posix})
    end.

-spec keep(#{reference() => pid()}, ferrotrace_payload:t()) -> term().
keep(Holders, Payload) when map_size(Holders) =:= 0 ->
    unload(Payload);
keep(Holders, Payload) ->
    receive
        {hold, Pid} ->
            keep(Holders#{monitor(process, Pid) => Pid}, Payload);
        {'DOWN', Monitor, _, _, _} ->
            keep(maps:remove(Monitor, Holders), Payload);
        {release, From} ->
            Holds = fun(_, Pid) -> Pid =/= From andalso (node(Pid) =/= node() orelse is_process_alive(Pid)) end,
            Others = maps:filter(Holds, Holders),
            case map_size(Others) of
                0 -> unload(Payload);
                _ -> From ! {?MODULE, held}, keep(Others, Payload)
            end
    end.

%% Purging this module ends the process.
-spec unload(ferrotrace_payload:t()) -> term().
unload(#{modules := Modules}) ->
    _ = application:stop(ferrotrace),
    _ = application:unload(ferrotrace),
    Keys = [{ferrotrace_tracer, load_error}, ferrotrace_calibration, ferrotrace_account],
    lists:foreach(fun persistent_term:erase/1, Keys),
    Names = [Module || {Module, _} <- Modules] ++ [?MODULE],
    [code:Step(Module) || Module <- Names, Step <- [purge, delete, purge]].
