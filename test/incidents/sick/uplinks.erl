-module(uplinks).
-export([start/0, expect/0, init/1, callback_mode/0, connecting/3, sensor/1]).

expect() ->
    #{tag => postponed_events,
      cause => "A state machine that never connects postpones every event, and so keeps all of them in its heap.",
      culprit => ["uplinks"],
      kind => ["memory", "heap", "leak", "grew"]}.

start() ->
    {ok, _} = gen_statem:start({local, ?MODULE}, ?MODULE, [], []),
    [proc_lib:spawn(?MODULE, sensor, [Id]) || Id <- lists:seq(1, 20)].

callback_mode() -> state_functions.

init([]) -> {ok, connecting, #{}}.

connecting(cast, {send, _}, _) -> {keep_state_and_data, [postpone]}.

sensor(Id) ->
    gen_statem:cast(?MODULE, {send, #{id => Id, readings => lists:seq(1, 150)}}),
    timer:sleep(10),
    sensor(Id).
