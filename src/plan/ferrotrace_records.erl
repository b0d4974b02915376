%% The definitions of Erlang records, from the debug info of a module's file. Reading them makes no atom.
-module(ferrotrace_records).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([of_module/1, in_file/1, is_file_loaded/1, called_modules/1]).

-export_type([definition/0]).

-type definition() :: {Name :: binary(), Fields :: [binary()]}.

%% A module that was compiled without `debug_info`, or has been stripped, has none. Nor has one that was
%% compiled again since it was loaded, as its file may have other fields than the code that runs.
-spec of_module(module() | binary()) -> [definition()].
of_module(Name) when is_binary(Name) ->
    try binary_to_existing_atom(Name) of Module -> of_module(Module) catch error:_ -> read(on_code_path(Name)) end;
of_module(Module) ->
    Definitions = in_file(Module),
    case Definitions =/= [] andalso is_file_loaded(Module) of
        true -> Definitions;
        false -> []
    end.

%% Those in the module's file, whether or not that is the code that runs.
-spec in_file(module()) -> [definition()].
in_file(Module) ->
    read(object_file(Module)).

%% Whether the module's file has the code that runs, or that will once the module is loaded.
-spec is_file_loaded(module()) -> boolean().
is_file_loaded(Module) ->
    case erlang:module_loaded(Module) andalso code:which(Module) of
        [_ | _] = Path -> beam_lib:md5(Path) =:= {ok, {Module, erlang:get_module_info(Module, md5)}};
        _ -> true
    end.

%% For a module that is loaded. Any other file could have new atoms in it.
-spec called_modules(module()) -> [module()].
called_modules(Module) ->
    lists:usort([
        Called
     || erlang:module_loaded(Module), is_file_loaded(Module), [_ | _] = Path <- [code:which(Module)],
        {ok, {_, [{imports, Imports}]}} <- [beam_lib:chunks(Path, [imports])], {Called, _, _} <- Imports
    ]).

-spec read({ok, string()} | error) -> [definition()].
read({ok, Path}) ->
    case ferrotrace_tracer:loaded() of
        ok -> ferrotrace_tracer:read_records(ferrotrace_path:native(Path));
        {error, _} -> []
    end;
read(error) ->
    [].

%% A cover-compiled module does not know its file, which is then looked for on the code path.
-spec object_file(module()) -> {ok, string()} | error.
object_file(Module) ->
    case code:which(Module) of
        [_ | _] = Path -> {ok, Path};
        cover_compiled -> on_code_path(atom_to_binary(Module));
        _ -> error
    end.

-spec on_code_path(binary()) -> {ok, string()} | error.
on_code_path(Name) ->
    case code:where_is_file(unicode:characters_to_list([Name, ".beam"])) of
        non_existing -> error;
        Path -> {ok, Path}
    end.
