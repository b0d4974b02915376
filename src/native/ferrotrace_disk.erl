%% Temporary files and folders. It does without the file server, which can be stuck.
-module(ferrotrace_disk).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([temporary_folders/0, temporary/1, working_folder/0, make_private_folder/1, list/1, delete/1]).
-export([delete_folder/1]).

%% As OTP documents it. Its header is not in every installation that has a compiler.
-record(file_info, {size, type, access, atime, mtime, ctime, mode, links, major_device, minor_device, inode, uid, gid}).

%% Those of the usual places that can be written, the best first.
-spec temporary_folders() -> [string()].
temporary_folders() ->
    Given = fun(Name) -> os:getenv(Name, "") end,
    Places = [Given("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm", Given("RELEASE_TMP"), working_folder(), Given("HOME")],
    lists:uniq([
        Place
     || Place <- Places,
        {ok, #file_info{type = directory, access = read_write}} <- [file:read_file_info(Place, [raw])]
    ]).

%% A path that nobody else has. Where nothing can be written, using it says so.
-spec temporary(Suffix :: string()) -> string().
temporary(Suffix) ->
    Unique = erlang:phash2({os:getpid(), os:perf_counter(), make_ref()}, 1 bsl 32),
    hd(temporary_folders() ++ ["/tmp"]) ++ "/ferrotrace-" ++ integer_to_list(Unique, 36) ++ Suffix.

%% Where it is gone, the OS gets to say so.
-spec working_folder() -> string().
working_folder() ->
    case prim_file:get_cwd() of
        {ok, Folder} -> Folder;
        {error, _} -> "."
    end.

%% It fails for one that is there already, which could be anybody's.
-spec make_private_folder(string()) -> ok | {error, file:posix() | badarg}.
make_private_folder(Folder) ->
    case prim_file:make_dir(Folder) of
        ok -> file:write_file_info(Folder, #file_info{mode = 8#700}, [raw]);
        {error, _} = Error -> Error
    end.

%% The names in a folder, sorted.
-spec list(string()) -> [string()].
list(Folder) ->
    case prim_file:list_dir(Folder) of
        {ok, Names} -> lists:sort(Names);
        {error, _} -> []
    end.

-spec delete(file:filename_all()) -> ok.
delete(Path) ->
    _ = file:delete(Path, [raw]),
    ok.

%% For one that has only files in it.
-spec delete_folder(string()) -> ok.
delete_folder(Folder) ->
    lists:foreach(fun(Name) -> delete(Folder ++ "/" ++ Name) end, list(Folder)),
    _ = prim_file:del_dir(Folder),
    ok.
