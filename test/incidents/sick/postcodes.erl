-module(postcodes).
-export([start/0, expect/0, init/1, handle_call/3, handle_cast/2]).

expect() ->
    #{tag => file_leak,
      cause => "A server opens its data file for each lookup and never closes it, so descriptors are running out.",
      source => "https://github.com/ip2location/ip2location-erlang/pull/2",
      culprit => ["postcode_server", "postcodes:read_entry", "postcodes.beam"],
      kind => ["descriptor", "fd", "open file", "files", "handles", "unclosed", "emfile", "file_io_server"]}.

%% The module's own object file stands in for the data file, so that there is nothing to clean up.
start() ->
    {ok, _} = gen_server:start({local, postcode_server}, ?MODULE, code:which(?MODULE), []),
    [town(N) || N <- lists:seq(1, 1500)],
    web:route(50, fun town/1).

town(Code) -> {ok, _} = gen_server:call(postcode_server, {town, Code}).

init(Path) -> {ok, Path}.

handle_call({town, Code}, _, Path) -> {reply, read_entry(Path, Code), Path}.

handle_cast(_, Path) -> {noreply, Path}.

read_entry(Path, Code) ->
    {ok, File} = file:open(Path, [read, binary]),
    file:pread(File, Code rem 500, 16).
