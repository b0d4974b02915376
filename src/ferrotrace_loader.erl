%% On a node that lacks Ferrotrace: loads a copy, and takes it away when nobody holds it any more.
%%
%% It comes first and goes last, so it uses no other module of ours.
-module(ferrotrace_loader).
-include("ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([start/2, hold/0, temporary/1]).

%% Returns once the application runs. The holder is a process of the controller's.
-spec start(ferrotrace_payload:t(), pid()) -> ok | ferrotrace:error().
start(Payload, Holder) ->
    Caller = self(),
    {Keeper, Monitor} = spawn_monitor(fun() ->
        register(?MODULE, self()),
        group_leader(whereis(init), self()),
        Result = try load(Payload) catch throw:Reason -> {error, Reason}; _:Why -> {error, {crashed, Why}} end,
        Caller ! {self(), Result},
        keep(maps:from_list([{monitor(process, Holder), Holder} || Result =:= ok]), Payload)
    end),
    receive
        {Keeper, Result} -> Result;
        {'DOWN', Monitor, _, _, Reason} -> {error, {crashed, Reason}}
    end.

%% Keeps a loaded copy, if this is one, for as long as the caller lives.
-spec hold() -> term().
hold() ->
    [Keeper ! {hold, self()} || Keeper <- [whereis(?MODULE)], is_pid(Keeper)].

%% A path in the OS's folder for temporary files.
-spec temporary(non_neg_integer()) -> string().
temporary(Number) ->
    Folder = case os:getenv("TMPDIR", "") of "" -> "/tmp"; Given -> Given end,
    filename:join(Folder, "ferrotrace-" ++ integer_to_list(Number, 36)).

%% The library stays mapped for the life of the node. By the same path a later load gets that
%% mapping again, and not another. Its file is needed only while it loads.
-spec load(ferrotrace_payload:t()) -> ok.
load(#{version := Version, modules := Modules, library := Library}) ->
    Folder = make_folder(erlang:phash2({os:getpid(), erlang:system_info(start_time), erlang:md5(Library)}, 1 bsl 32)),
    {Ebin, Path} = {Folder ++ "/ferrotrace/ebin", Folder ++ "/ferrotrace/priv/ferrotrace_nif.so"},
    HasElixir = code:which(elixir) =/= non_existing,
    Loadable = [Entry || {Module, _} = Entry <- Modules, HasElixir orelse Module =/= 'Elixir.Ferrotrace.Format'],
    [] = try
        Check = fun(ok) -> ok; ({error, Posix}) -> throw({file, Folder, Posix}) end,
        Check(file:change_mode(Folder, 8#700)),
        Check(filelib:ensure_path(Ebin)),
        Check(filelib:ensure_dir(Path)),
        Check(file:write_file(Path, Library, [raw])),
        true = code:add_pathz(Ebin),
        [
            throw(Why)
         || {Module, Code} <- Loadable, {error, Why} <- [code:load_binary(Module, "loaded by Ferrotrace", Code)],
            Module =/= 'Elixir.Ferrotrace.Format'
        ]
    after
        _ = code:del_path(Ebin),
        file:del_dir_r(Folder)
    end,
    Names = [?MODULE | [Module || {Module, _} <- Loadable]],
    Keys = [{vsn, Version}, {modules, Names}, {applications, [kernel, stdlib]}, {mod, {ferrotrace_app, []}}],
    ok = application:load({application, ferrotrace, Keys}),
    case ferrotrace_tracer:loaded() =:= ok andalso application:start(ferrotrace) of
        ok -> ok;
        false -> throw(element(2, ferrotrace_tracer:loaded()));
        {error, Reason} -> throw({not_started, Reason})
    end.

%% Never one that is there already, which could be anybody's.
-spec make_folder(non_neg_integer()) -> string().
make_folder(Number) ->
    case file:make_dir(temporary(Number)) of
        ok -> temporary(Number);
        {error, eexist} -> make_folder(rand:uniform(1 bsl 56));
        {error, Posix} -> throw({file, temporary(Number), Posix})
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
            _ = [From ! {?MODULE, held} || map_size(Others) > 0],
            keep(Others, Payload)
    end.

%% Purging this module ends the process.
-spec unload(ferrotrace_payload:t()) -> term().
unload(#{modules := Modules}) ->
    _ = [application:Step(ferrotrace) || Step <- [stop, unload]],
    _ = [persistent_term:erase(Key) || Key <- [{ferrotrace_tracer, load_error}, ferrotrace_calibration]],
    Names = [Module || {Module, _} <- Modules] ++ [?MODULE],
    [code:Step(Module) || Module <- Names, Step <- [purge, delete, purge]].
