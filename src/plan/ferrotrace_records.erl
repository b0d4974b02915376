%% Reads the definitions of Erlang records from a module's debug info.
-module(ferrotrace_records).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([of_module/1, imported_modules/1]).

-export_type([definition/0]).

-type definition() :: {Name :: atom(), Fields :: [atom()]}.

%% A module that was compiled without `debug_info`, or has been stripped, has none.
-spec of_module(module() | binary()) -> [definition()].
of_module(Module) ->
    case chunk(Module, debug_info) of
        {debug_info_v1, erl_abstract_code, {Forms, _}} when is_list(Forms) ->
            [{Name, lists:map(fun field/1, Fields)} || {attribute, _, record, {Name, Fields}} <- Forms];
        _ ->
            []
    end.

%% The modules that it calls by name.
-spec imported_modules(module()) -> [module()].
imported_modules(Module) ->
    lists:usort([Called || {Called, _, _} <- chunk(Module, imports)]).

-spec field(tuple()) -> atom().
field({typed_record_field, Field, _}) -> field(Field);
field(Field) -> element(3, element(3, Field)).

-spec chunk(module() | binary(), debug_info | imports) -> term().
chunk(Module, Name) ->
    case [beam_lib:chunks(Path, [Name]) || Path <- object_file(Module)] of
        [{ok, {_, [{Name, Chunk}]}}] -> Chunk;
        _ -> []
    end.

%% A cover-compiled module does not know its file, which is then looked for on the code path.
-spec object_file(module() | binary()) -> [string()].
object_file(Name) when is_binary(Name) ->
    try binary_to_existing_atom(Name) of Module -> object_file(Module) catch error:_ -> on_code_path(Name) end;
object_file(Module) ->
    case code:which(Module) of
        [_ | _] = Path -> [Path];
        cover_compiled -> on_code_path(atom_to_binary(Module));
        _ -> []
    end.

-spec on_code_path(binary()) -> [string()].
on_code_path(Name) ->
    case code:where_is_file(unicode:characters_to_list([Name, ".beam"])) of
        non_existing -> [];
        Path -> [Path]
    end.
