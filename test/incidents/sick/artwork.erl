-module(artwork).
-export([start/0, expect/0]).

expect() ->
    #{tag => file_server_busy,
      cause => "Every request lists a large folder, and the node's one file server does all the listings in turn.",
      source => "https://github.com/basho/bitcask/issues/85",
      culprit => ["file_server_2", "artwork:variants"],
      kind => ["wait", "block", "queue", "mailbox", "bottleneck", "stuck", "behind", "busy", "serial"]}.

start() ->
    Folder = "artwork" ++ os:getpid(),
    ok = filelib:ensure_path(Folder),
    [ok = file:write_file(filename:join(Folder, integer_to_list(N) ++ "-small.png"), <<>>, [raw])
     || N <- lists:seq(1, 4000)],
    %% A connection collects its garbage between requests, as web servers do.
    web:clients(80, 20, fun(N) -> [_] = variants(Folder, N rem 4000 + 1), garbage_collect() end).

variants(Folder, Picture) ->
    {ok, Names} = file:list_dir(Folder),
    Prefix = integer_to_list(Picture) ++ "-",
    [Name || Name <- Names, lists:prefix(Prefix, Name)].
