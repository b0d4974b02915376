%% On a node that lacks Ferrotrace: takes a copy in, runs it for as long as anybody holds it, and unloads it.
%%
%% It does without the code server, the file server and the application controller, and runs at high priority.
%% Purging a module visits every process, which costs a big node far more than any trace. So a copy stays,
%% with nothing running, until it is asked to go. One process at a time, which has this module's name, does
%% any of these. This module comes first and goes last, so it uses another only once it has loaded that.
-module(ferrotrace_loader).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([install/1, hold/0, unload/0]).

%% By OTP's spec the tracer of `seq_trace` is never a module, and so never lingers.
-dialyzer({no_match, hindrance/0}).

%% For the first request, whose sender can have been killed, and for the application controller.
-define(PATIENCE_MS, 5000).
%% Controllers of every release read this key, to tell which copy a node has.
-define(BUILD, {ferrotrace, build}).
-define(COPY, {ferrotrace, copy}).
%% With these, the others load when they are called.
-define(FIRST, [ferrotrace_own, ferrotrace_servers, ferrotrace_autoload]).
%% These are called from processes that are not yet Ferrotrace's own.
-define(ENTRIES, [ferrotrace_agent]).

-type request() :: {install, ferrotrace_payload:t()} | hold | unload.
-type holders() :: #{Monitor :: reference() => pid()}.

%% It replaces a copy of another build, unless that is in use.
-spec install(ferrotrace_payload:t()) -> ok | ferrotrace:error().
install(Payload) ->
    ask({install, Payload}).

%% Has a copy, if this is one, run for as long as the caller lives.
-spec hold() -> ok | ferrotrace:error().
hold() ->
    case ferrotrace_own:copy() of
        none -> ok;
        _ -> ask(hold)
    end.

%% The caller is still in this module when it returns, and so has to purge it.
-spec unload() -> ok | ferrotrace:error().
unload() ->
    ask(unload).

-spec ask(request()) -> ok | ferrotrace:error().
ask(Request) ->
    Server = case whereis(?MODULE) of undefined -> spawn_opt(fun serve/0, [{priority, high}]); Running -> Running end,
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
        {hold, Holder, Alias} -> supervise(Holder, Alias);
        {Request, _, Alias} -> Reply = change(Request), unregister(?MODULE), Alias ! {Alias, Reply}
    after ?PATIENCE_MS ->
        ok
    end.

-spec change(request()) -> ok | ferrotrace:error().
change({install, #{build := Build, modules := Modules} = Payload}) ->
    %% Another controller can have been quicker.
    case persistent_term:get(?BUILD, none) =:= Build orelse hindrance() =/= none of
        true ->
            ok;
        false ->
            try
                _ = retire(maps:keys(Modules)),
                load(Payload)
            catch
                Class:Reason ->
                    _ = retire([]),
                    {error, if Class =:= throw -> Reason; true -> {crashed, Reason} end}
            end
    end;
change(unload) ->
    case hindrance() of
        none -> lists:foreach(fun purge/1, retire([]));
        Hindrance -> {error, {cannot_unload, Hindrance}}
    end.

%% Why the copy that is here cannot go.
-spec hindrance() -> in_use | dirty_nif | none.
hindrance() ->
    HasTokens = lists:all(fun erlang:module_loaded/1, [ferrotrace_tokens | ?FIRST]),
    IsLingering = HasTokens andalso ferrotrace_own:enter() =:= ok andalso ferrotrace_tokens:is_lingering(),
    case whereis(ferrotrace_server) of
        undefined when IsLingering -> dirty_nif;
        undefined -> none;
        _ -> in_use
    end.

%% Makes old code of these modules and of those of an earlier copy, and gives them all. Earlier releases
%% listed theirs in an application.
-spec retire([module()]) -> [module()].
retire(Incoming) ->
    OfCopy = case persistent_term:get(?COPY, none) of #{modules := Copy} -> maps:keys(Copy); none -> [] end,
    OfApplication = case application:get_key(ferrotrace, modules) of {ok, Listed} -> Listed; undefined -> [] end,
    Keys = [?BUILD, {ferrotrace_tracer, load_error}, ferrotrace_calibration, ferrotrace_account, ?COPY],
    lists:foreach(fun persistent_term:erase/1, [ferrotrace_autoload | Keys]),
    process_flag(error_handler, error_handler),
    Modules = lists:usort(Incoming ++ OfCopy ++ OfApplication) -- [?MODULE],
    Delete = fun(Module) -> _ = purge(Module), erlang:delete_module(Module) end,
    lists:foreach(Delete, lists:filter(fun erlang:module_loaded/1, Modules)),
    Modules.

-spec purge(module()) -> boolean().
purge(Module) ->
    erlang:check_old_code(Module) andalso erlang:purge_module(Module).

-spec load(ferrotrace_payload:t()) -> ok.
load(#{version := Version, build := Build, modules := Modules, library := Library, is_whole := IsWhole}) ->
    persistent_term:put(?COPY, #{version => Version, modules => Modules}),
    lists:foreach(fun(Module) -> load_now(Module, map_get(Module, Modules)) end, ?FIRST),
    ferrotrace_own:enter(),
    load_library(map_get(ferrotrace_tracer, Modules), Library, Build),
    lists:foreach(fun(Module) -> load_now(Module, map_get(Module, Modules)) end, ?ENTRIES),
    _ = application:get_key(ferrotrace, vsn) =:= undefined orelse
        ferrotrace_own:within(?PATIENCE_MS, fun() -> application:unload(ferrotrace) end),
    _ = IsWhole andalso ferrotrace_autoload:load_copy(),
    persistent_term:put(?BUILD, Build).

-spec load_now(module(), binary()) -> true.
load_now(Module, Code) ->
    case erlang:load_module(Module, Code) of
        {module, _} ->
            true;
        {error, on_load} ->
            put(?MODULE, installing),
            erlang:finish_after_on_load(Module, erlang:call_on_load_function(Module) =:= ok);
        {error, Why} ->
            throw(Why)
    end.

%% The library stays mapped for the life of the node. By the same path a later load gets that
%% mapping again, and not another. Its file is needed only while it loads.
-spec load_library(Tracer :: binary(), Library :: binary(), Build :: string()) -> ok.
load_library(Tracer, Library, Build) ->
    Number = erlang:phash2({os:getpid(), erlang:system_info(start_time), Build}, 1 bsl 32),
    load_now(ferrotrace_tracer, Tracer),
    load_from(ferrotrace_disk:temporary_folders(), Number, Library, []).

-spec load_from([string()], non_neg_integer(), binary(), Tried :: [{string(), string()}]) -> ok.
load_from([], _, _, Tried) ->
    throw({cannot_load, library, lists:reverse(Tried)});
load_from([Place | Others] = Places, Number, Library, Tried) ->
    Folder = Place ++ "/ferrotrace-" ++ integer_to_list(Number, 36),
    Outcome =
        case ferrotrace_disk:make_private_folder(Folder) of
            ok -> try write_and_load(Folder, Library) after ferrotrace_disk:delete_folder(Folder) end;
            {error, _} = Error -> Error
        end,
    case Outcome of
        ok -> ok;
        {error, eexist} -> load_from(Places, Number + 1, Library, Tried);
        {error, Why} -> load_from(Others, Number, Library, [{Place, lists:concat([Why])} | Tried])
    end.

-spec write_and_load(string(), binary()) -> ok | {error, atom() | string()}.
write_and_load(Folder, Library) ->
    Stem = Folder ++ "/ferrotrace_nif",
    case file:write_file(Stem ++ ".so", Library, [raw, exclusive]) of
        ok -> ferrotrace_tracer:load_library(Stem);
        {error, _} = Error -> Error
    end.

%% This process stands in for the application's supervisor, which would start at normal priority.
-spec supervise(Holder :: pid(), Alias :: reference()) -> ok.
supervise(Holder, Alias) ->
    ferrotrace_own:enter(),
    process_flag(trap_exit, true),
    case ferrotrace_registry:is_running() of
        true -> ok;
        false -> ferrotrace_registry:create_tables(), start_registry()
    end,
    Alias ! {Alias, ok},
    keep(#{monitor(process, Holder) => Holder}),
    {links, Children} = process_info(self(), links),
    lists:foreach(fun(Pid) -> exit(Pid, shutdown), receive {'EXIT', Pid, _} -> ok end end, Children).

-spec start_registry() -> ok.
start_registry() ->
    {ok, _} = ferrotrace_registry:start_link(),
    ok.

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
            keep_if_held(Holders, fun() -> Alias ! {Alias, ok} end);
        {release, From} ->
            keep_if_held(Holders, fun() -> From ! {?MODULE, held} end);
        {'DOWN', Monitor, _, _, _} ->
            keep(maps:remove(Monitor, Holders));
        {'EXIT', _, _} ->
            start_registry(),
            keep(Holders)
    end.

%% If it is not, this process ends, which is the answer.
-spec keep_if_held(holders(), SaySo :: fun(() -> term())) -> ok.
keep_if_held(Holders, SaySo) ->
    Alive = maps:filter(fun(_, Pid) -> is_process_alive(Pid) end, Holders),
    _ = map_size(Alive) > 0 andalso SaySo(),
    keep(Alive).
