-module(themes).
-export([start/0, expect/0]).

-include_lib("kernel/include/file.hrl").

expect() ->
    #{tag => file_server_bottleneck,
      cause => "Each request checks hundreds of files for changes, and all the checks go through the one file server.",
      source => "https://github.com/ninenines/cowboy/issues/704",
      culprit => ["themes:newest_asset", "themes:modified"],
      kind => ["wait", "block", "queue", "mailbox", "bottleneck", "stuck", "behind", "serial"]}.

%% The object files of stdlib stand in for the assets.
start() ->
    Files = filelib:wildcard(filename:join([code:lib_dir(stdlib), "ebin", "*.beam"])),
    Assets = lists:append(lists:duplicate(4, Files)),
    web:clients(40, 20, fun(_) -> erlang:phash2(newest_asset(Assets)) end).

newest_asset(Assets) -> lists:max([modified(Path) || Path <- Assets]).

modified(Path) ->
    {ok, Info} = file:read_file_info(Path, [{time, posix}]),
    Info#file_info.mtime.
