%% What Linux says of the VM's file descriptors and of its container's memory. Elsewhere there is nothing.
-module(ferrotrace_os).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([levels/0, container/1]).

%% Files are read on the dirty I/O schedulers, which can all be taken.
-define(PATIENCE_MS, 200).
%% Version 1 of control groups has a number above this for no limit.
-define(NO_LIMIT, (1 bsl 60)).

-type level() :: {Used :: non_neg_integer(), Limit :: pos_integer()}.

-spec levels() -> #{descriptors | container_memory => level()}.
levels() ->
    case ferrotrace_own:within(?PATIENCE_MS, fun() -> maps:merge(descriptors(), container("")) end) of
        {ok, Levels} -> Levels;
        {error, _} -> #{}
    end.

%% Listing them takes one more.
-spec descriptors() -> #{descriptors => level()}.
descriptors() ->
    [Limit | _] = [Most || Poller <- erlang:system_info(check_io), {max_fds, Most} <- Poller],
    case prim_file:list_dir("/proc/self/fd") of
        {ok, Names} -> #{descriptors => {length(Names) - 1, Limit}};
        {error, emfile} -> #{descriptors => {Limit, Limit}};
        {error, _} -> #{}
    end.

%% The kernel gives up the inactive pages of files before it kills for memory, so they do not count. In a container
%% the group is mostly the root of what is mounted, whatever its path is outside.
-spec container(Root :: string()) -> #{container_memory => level()}.
container(Root) ->
    Groups = [binary:split(Line, <<":">>, [global]) || Line <- words(Root ++ "/proc/self/cgroup", <<"\n">>)],
    Versions = [
        {<<>>, "", "max", "current", <<"inactive_file">>},
        {<<"memory">>, "/memory", "limit_in_bytes", "usage_in_bytes", <<"total_inactive_file">>}
    ],
    Levels = [
        {container_memory, {max(0, Used - after_word(Inactive, words(Folder ++ "stat", [<<" ">>, <<"\n">>]))), Limit}}
     || {Controller, Mount, LimitFile, UsedFile, Inactive} <- Versions,
        [_, Its, Group] <- Groups, Its =:= Controller,
        Path <- lists:uniq(["/", binary_to_list(Group)]),
        Folder <- [Root ++ "/sys/fs/cgroup" ++ Mount ++ Path ++ "/memory."],
        Limit <- number(Folder ++ LimitFile), Limit > 0, Limit < ?NO_LIMIT,
        Used <- number(Folder ++ UsedFile)
    ],
    maps:from_list(Levels).

-spec words(Path :: string(), Separators :: binary() | [binary()]) -> [binary()].
words(Path, Separators) ->
    case prim_file:read_file(Path) of
        {ok, Text} -> binary:split(Text, Separators, [global, trim_all]);
        {error, _} -> []
    end.

%% None for a file that is missing, or says `max`.
-spec number(Path :: string()) -> [integer()].
number(Path) ->
    try lists:map(fun binary_to_integer/1, words(Path, <<"\n">>)) catch error:badarg -> [] end.

-spec after_word(binary(), [binary()]) -> integer().
after_word(Word, [Word, Number | _]) -> binary_to_integer(Number);
after_word(Word, [_ | Words]) -> after_word(Word, Words);
after_word(_, []) -> 0.
