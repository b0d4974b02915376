-module(statements).
-export([start/0, expect/0, render/1]).

expect() ->
    #{tag => heap_limit_kills,
      cause => "The statements of large accounts outgrow their worker's max_heap_size, so the VM kills one in five.",
      source => "https://github.com/emqx/emqx/issues/6132",
      culprit => ["statements:render", "statements:lines", "statements:download"],
      kind => ["kill", "max_heap_size", "heap limit", "maximum heap", "crash", "exit", "die", "terminat"]}.

start() -> web:route(40, fun download/1).

download(Account) ->
    Limit = #{size => 200000, kill => true, error_logger => true},
    {_, Monitor} = spawn_opt(?MODULE, render, [{self(), Account}], [monitor, {max_heap_size, Limit}]),
    receive
        {statement, Size} -> demonitor(Monitor, [flush]), {200, Size};
        {'DOWN', Monitor, _, _, _} -> {500, 0}
    end.

render({Caller, Account}) ->
    {ok, _} = pool:query(db_pool, 1),
    Caller ! {statement, iolist_size(lines(case Account rem 5 of 0 -> 50000; _ -> 100 end))}.

lines(Count) -> [[integer_to_list(N), ";", integer_to_list(N * 37), "\n"] || N <- lists:seq(1, Count)].
