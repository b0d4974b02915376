-module(locations).
-export([start/0, expect/0, init/1, handle_call/3, handle_cast/2]).

expect() ->
    #{tag => raw_file_leak,
      cause => "A server opens its data file in raw mode for each lookup and never closes it.",
      source => "https://github.com/ip2location/ip2location-erlang/pull/2",
      culprit => ["region_finder", "locations:read_region", "locations:handle_call", "regions.bin"],
      kind => ["descriptor", "fd", "open files", "files open", "file handle", "raw file", "emfile", "unclosed"]}.

start() ->
    File = filename:join("locations" ++ os:getpid(), "regions.bin"),
    ok = filelib:ensure_dir(File),
    ok = file:write_file(File, << <<N:32>> || N <- lists:seq(0, 999) >>),
    {ok, _} = gen_server:start({local, region_finder}, ?MODULE, File, []),
    web:route(50, fun(N) -> {ok, _} = gen_server:call(region_finder, {region, N}) end).

%% Over half of the 8,192 descriptors that `run' allows are gone at the start.
init(File) ->
    {ok, {File, [element(2, read_region(File, N)) || N <- lists:seq(1, 4500)]}}.

handle_call({region, Address}, _, {File, Readers}) ->
    {Region, Reader} = read_region(File, Address),
    {reply, {ok, Region}, {File, [Reader | Readers]}}.

handle_cast(_, State) -> {noreply, State}.

read_region(File, Address) ->
    {ok, Reader} = file:open(File, [read, raw, binary]),
    {ok, <<Region:32>>} = file:pread(Reader, Address rem 1000 * 4, 4),
    {Region, Reader}.
