%% Tells a recorder that redacts what it cannot see in events: the node's cookies, the secrets in its
%% configuration, the fields that its Ecto schemas redact, and where the code is whose records and
%% arguments have secret names.
%%
%% A trace does that once before its first event. As a source, this does it again when the node gets
%% another name or loads code.
-module(ferrotrace_hints).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(ferrotrace_source).

-export([gather/1, give/2, give_configuration/2]).
-export([interval/1, init/1, sample/2]).

-export_type([t/0]).

-define(INTERVAL_MS, 1000).
%% How long it waits for `auth` and for the code server.
-define(PATIENCE_MS, 2000).

-type t() :: [{cookie | key, atom()} | {code_path, [{Folder :: binary(), IsOtp :: boolean()}]}].

-record(hints, {
    recorder :: ferrotrace_recorder:t(),
    node :: node(),
    code :: code_version() | unknown
}).

-type code_version() :: {Modules :: pos_integer(), Purges :: non_neg_integer()}.

%% It asks servers of the node's, and so can take seconds.
-spec gather(ferrotrace_options:t()) -> t().
gather(Options) ->
    case redacts(Options) of
        true ->
            Path = case patiently(fun code_path/0) of [] -> path_at_boot(); Known -> Known end,
            patiently(fun cookies/0) ++ patiently(fun redacted_fields/0) ++ Path;
        false ->
            []
    end.

-spec give(t(), ferrotrace_recorder:t()) -> ok.
give(Hints, Recorder) ->
    Give = fun
        ({cookie, Cookie}) -> ferrotrace_recorder:add_cookie(Recorder, Cookie);
        ({key, Key}) -> ferrotrace_recorder:add_secret_key(Recorder, Key);
        ({code_path, Folders}) -> ferrotrace_recorder:set_code_path(Recorder, Folders)
    end,
    lists:foreach(Give, Hints).

%% The environments of the applications and of the OS process. Reading them waits for no server.
-spec give_configuration(ferrotrace_options:t(), ferrotrace_recorder:t()) -> ok.
give_configuration(Options, Recorder) ->
    case redacts(Options) of
        true ->
            Give = fun(Entry) -> ferrotrace_recorder:add_configuration(Recorder, Entry) end,
            GiveAll = fun({Name, _, _}) -> lists:foreach(Give, application:get_all_env(Name)) end,
            lists:foreach(GiveAll, application:loaded_applications()),
            lists:foreach(Give, os:env());
        false ->
            ok
    end.

-spec redacts(ferrotrace_options:t()) -> boolean().
redacts(#{redact := Redact, detail := Detail}) ->
    Redact =/= [] andalso Detail =/= null.

-spec patiently(fun(() -> t())) -> t().
patiently(Ask) ->
    case ferrotrace_own:within(?PATIENCE_MS, Ask) of
        {ok, Hints} -> Hints;
        {error, _} -> []
    end.

%% A cookie that is also the name of a module or a process is in every trace anyway, and hiding that name
%% would only give it away.
-spec cookies() -> t().
cookies() ->
    Cookies = lists:usort([erlang:get_cookie(Node) || Node <- nodes(known)]) -- [nocookie],
    [{cookie, Cookie} || Cookie <- Cookies, not erlang:module_loaded(Cookie), whereis(Cookie) =:= undefined].

%% Those that a schema gives `redact: true`.
-spec redacted_fields() -> t().
redacted_fields() ->
    Schemas = [Module || Module <- erlang:loaded(), erlang:function_exported(Module, '__schema__', 1)],
    Fields = fun(Schema) ->
        try [Field || Field <- Schema:'__schema__'(redact_fields), is_atom(Field)] catch error:_ -> [] end
    end,
    [{key, Field} || Field <- lists:usort(lists:flatmap(Fields, Schemas))].

%% A module can have been loaded from a folder that is not on the path.
-spec code_path() -> t().
code_path() ->
    OfLoaded = lists:usort([filename:dirname(File) || {_, [_ | _] = File} <- code:all_loaded()]),
    as_hint(code:get_path() ++ OfLoaded).

%% What is known of it without the code server: the applications of the release, and the folders in the VM's flags.
-spec path_at_boot() -> t().
path_at_boot() ->
    Libraries = os:getenv("ROOTDIR", "") ++ "/lib/",
    OfFlags = fun() -> [Folder || Flag <- [pa, pz], {ok, Uses} <- [init:get_argument(Flag)], Folder <- Uses] end,
    Given = case ferrotrace_own:within(?PATIENCE_MS, OfFlags) of {ok, Lists} -> lists:append(Lists); _ -> [] end,
    as_hint(Given ++ [Libraries ++ Name ++ "/ebin" || Name <- ferrotrace_disk:list(Libraries)]).

-spec as_hint([file:filename()]) -> t().
as_hint(Folders) ->
    [{code_path, [{ferrotrace_path:native(Folder), is_platform(Folder)} || Folder <- lists:uniq(Folders)]}].

%% A folder is such as `lib/stdlib-5.2/ebin`.
-spec is_platform(file:filename()) -> boolean().
is_platform(Folder) ->
    [Application | _] = string:split(filename:basename(filename:dirname(Folder)), "-"),
    lists:any(fun(Name) -> atom_to_list(Name) =:= Application end, ferrotrace_select:platform()).

-spec interval(ferrotrace_options:t()) -> pos_integer() | off.
interval(Options) ->
    case redacts(Options) of
        true -> ?INTERVAL_MS;
        false -> off
    end.

%% A code server that has not answered `gather/1` still has that request, and is asked again.
-spec init(ferrotrace_source:context()) -> #hints{}.
init(#{recorder := Recorder}) ->
    Code = case ferrotrace_servers:is_behind(code_server) of true -> unknown; false -> code_version() end,
    #hints{recorder = Recorder, node = node(), code = Code}.

-spec sample(ferrotrace_source:occasion(), #hints{}) -> #hints{}.
sample(periodic, #hints{recorder = Recorder, node = Node, code = Code} = Hints) ->
    Now = Hints#hints{node = node(), code = code_version()},
    _ = Now#hints.node =:= Node orelse give(patiently(fun cookies/0), Recorder),
    case Now#hints.code of
        Code ->
            ok;
        _ ->
            give(patiently(fun redacted_fields/0), Recorder),
            give(code_path(), Recorder)
    end,
    Now;
sample(_, Hints) ->
    Hints.

-spec code_version() -> code_version().
code_version() ->
    {length(erlang:loaded()), ferrotrace_sampler:purges()}.
