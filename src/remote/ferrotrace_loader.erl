%% On a node that lacks Ferrotrace: loads a copy, runs it for as long as anybody holds it, and unloads it.
%%
%% Purging a module visits every process, which costs a big node far more than any trace. So a copy stays,
%% with nothing running, until it is asked to go. One process at a time, which has this module's name, does
%% any of these. This module comes first and goes last, so it uses another only once it has loaded that.
-module(ferrotrace_loader).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([install/1, build/0, hold/0, unload/0]).

-define(ORIGIN, "loaded by Ferrotrace").
%% For the first request, whose sender can have been killed.
-define(PATIENCE_MS, 5000).

-type request() :: {install, ferrotrace_payload:t()} | hold | unload.
-type holders() :: #{Monitor :: reference() => pid()}.

-spec install(ferrotrace_payload:t()) -> ok | ferrotrace:error().
install(Payload) ->
    ask({install, Payload}).

%% Which copy the node has. Ferrotrace in the node's own release is none.
-spec build() -> string() | none.
build() ->
    case {application:get_key(ferrotrace, description), application:get_key(ferrotrace, id)} of
        {{ok, ?ORIGIN}, {ok, Build}} -> Build;
        _ -> none
    end.

%% Has a copy, if this is one, run for as long as the caller lives.
-spec hold() -> ok | ferrotrace:error().
hold() ->
    case build() of
        none -> ok;
        _ -> ask(hold)
    end.

%% The caller is still in this module when it returns, and so has to purge it.
-spec unload() -> ok | ferrotrace:error().
unload() ->
    ask(unload).

-spec ask(request()) -> ok | ferrotrace:error().
ask(Request) ->
    Server = case whereis(?MODULE) of undefined -> spawn(fun serve/0); Running -> Running end,
    Alias = monitor(process, Server, [{alias, reply_demonitor}]),
    Server ! {Request, self(), Alias},
    receive
        {Alias, Reply} -> Reply;
        {'DOWN', Alias, _, _, Reason} when Reason =:= normal; Reason =:= noproc -> ask(Request);
        {'DOWN', Alias, _, _, Reason} -> {error, {crashed, Reason}}
    end.

%% It gives the name up before it answers, as the caller's next request needs a new process.
-spec serve() -> term().
serve() ->
    try register(?MODULE, self()) catch error:badarg -> exit(normal) end,
    group_leader(whereis(init), self()),
    receive
        {hold, Holder, Alias} -> run(Holder, Alias);
        {Request, _, Alias} -> Reply = change(Request), unregister(?MODULE), Alias ! {Alias, Reply}
    after ?PATIENCE_MS ->
        ok
    end.

-spec change(request()) -> ok | ferrotrace:error().
change({install, #{modules := Modules} = Payload}) ->
    try
        %% Another controller can have been quicker.
        case build() of none -> load(Payload); _ -> ok end
    catch
        Class:Reason ->
            purge([Module || {Module, _} <- Modules]),
            {error, if Class =:= throw -> Reason; true -> {crashed, Reason} end}
    end;
change(unload) ->
    IsTracing = ferrotrace_registry:is_running() andalso ferrotrace_registry:list() =/= [],
    case IsTracing orelse ferrotrace_tokens:is_lingering() of
        true when IsTracing -> {error, {cannot_unload, in_use}};
        true -> {error, {cannot_unload, dirty_nif}};
        false -> purge(ferrotrace_own:modules() -- [?MODULE])
    end.

-spec load(ferrotrace_payload:t()) -> ok.
load(#{version := Version, build := Build, modules := Modules, library := Library}) ->
    {value, Tracer, Others} = lists:keytake(ferrotrace_tracer, 1, Modules),
    {ForElixir, Plain} = lists:partition(fun({Module, _}) -> Module =:= 'Elixir.Ferrotrace.Format' end, Others),
    load_together(Plain),
    %% Elixir's module can be too new for the node's Elixir.
    Optional = [Entry || code:which(elixir) =/= non_existing, Entry <- ForElixir, load_module(Entry) =:= ok],
    load_tracer(Tracer, Library),
    Names = [?MODULE | [Module || {Module, _} <- [Tracer | Optional ++ Plain]]],
    ok = application:load({application, ferrotrace, [
        {description, ?ORIGIN}, {id, Build}, {vsn, Version}, {modules, Names}, {applications, [kernel, stdlib]},
        {mod, {ferrotrace_app, []}}
    ]}),
    case ferrotrace_tracer:loaded() of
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

%% The supervisor is started without the application, each of whose ends the node would log. A shell on the
%% node can have started that, though.
-spec run(Holder :: pid(), Alias :: reference()) -> ok.
run(Holder, Alias) ->
    ferrotrace_own:hide(self()),
    Started = [ferrotrace_app:start(normal, []) || not ferrotrace_registry:is_running()],
    Alias ! {Alias, ok},
    keep(#{monitor(process, Holder) => Holder}),
    lists:foreach(fun({ok, Supervisor}) -> gen_server:stop(Supervisor) end, Started).

%% Returns when nobody holds the copy.
-spec keep(holders()) -> ok.
keep(Holders) when map_size(Holders) =:= 0 ->
    ok;
keep(Holders) ->
    receive
        {hold, Pid, Alias} ->
            Alias ! {Alias, ok},
            keep(Holders#{monitor(process, Pid) => Pid});
        {unload, _, Alias} ->
            keep_if_held(Holders, fun() -> Alias ! {Alias, {error, {cannot_unload, in_use}}} end);
        {{install, _}, _, Alias} ->
            Alias ! {Alias, ok},
            keep(Holders);
        {release, From} ->
            keep_if_held(Holders, fun() -> From ! {?MODULE, held} end);
        {'DOWN', Monitor, _, _, _} ->
            keep(maps:remove(Monitor, Holders))
    end.

%% If it is not, this process ends, which is the answer.
-spec keep_if_held(holders(), SaySo :: fun(() -> term())) -> ok.
keep_if_held(Holders, SaySo) ->
    Alive = maps:filter(fun(_, Pid) -> is_process_alive(Pid) end, Holders),
    _ = map_size(Alive) > 0 andalso SaySo(),
    keep(Alive).

-spec purge([module()]) -> ok.
purge(Modules) ->
    _ = application:stop(ferrotrace),
    _ = application:unload(ferrotrace),
    Keys = [{ferrotrace_tracer, load_error}, ferrotrace_calibration, ferrotrace_account],
    lists:foreach(fun persistent_term:erase/1, Keys),
    _ = [code:Step(Module) || Module <- Modules, Step <- [purge, delete, purge]],
    ok.
