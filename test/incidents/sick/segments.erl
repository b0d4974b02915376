-module(segments).
-export([start/0, expect/0, init/1, handle_call/3, handle_cast/2]).

-record(state, {threshold, members}).

expect() ->
    #{tag => closure_copy,
      cause => "A server spawns a fun that reads one field of its state, so every spawn copies the whole large state.",
      source => "https://github.com/erlang/otp/issues/3533",
      culprit => ["segment_server", "segments:score_later", "segments:handle_call"],
      kind => ["cpu", "hot", "busy", "copy", "copies", "copied", "large", "closure"]}.

start() ->
    {ok, _} = gen_server:start({local, segment_server}, ?MODULE, [], []),
    web:clients(8, 10, fun(N) -> gen_server:call(segment_server, {score, N}) end).

init([]) ->
    Members = maps:from_list([{N, {member, N, "regular"}} || N <- lists:seq(1, 150000)]),
    {ok, #state{threshold = 50, members = Members}}.

handle_call({score, Visitor}, From, State) ->
    score_later(Visitor, From, State),
    {noreply, State}.

handle_cast({join, Id}, #state{members = Members} = State) ->
    {noreply, State#state{members = Members#{Id => {member, Id, "new"}}}}.

score_later(Visitor, From, State) ->
    spawn(fun() -> gen_server:reply(From, Visitor rem 100 > State#state.threshold) end),
    ok.
