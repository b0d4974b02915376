-module(tickets).
-export([start/0, expect/0, callback_mode/0, init/1, connecting/3, connected/3]).

expect() ->
    #{tag => postponed_for_ever,
      cause => "A state machine never retries a refused login, and postpones every call, with its mailbox empty.",
      source => "https://github.com/tsloughter/grpcbox/issues/9",
      culprit => ["helpdesk_client", "tickets:connecting"],
      kind => ["wait", "block", "queue", "mailbox", "bottleneck", "stuck", "behind",
               "hang", "hung", "postpon", "pile", "unanswered", "never"]}.

start() ->
    {ok, _} = gen_statem:start({local, helpdesk_client}, ?MODULE, [], []),
    web:route(20, fun(N) -> {ok, _} = gen_statem:call(helpdesk_client, {open, N}) end).

callback_mode() -> state_functions.

init([]) -> {ok, connecting, backend:connect(), {next_event, internal, log_in}}.

connecting(internal, log_in, Socket) ->
    case backend:call(Socket, {work, 5}) of
        {ok, welcome} -> {next_state, connected, Socket};
        {ok, _} -> keep_state_and_data
    end;
connecting({call, _}, _, _) ->
    {keep_state_and_data, postpone}.

connected({call, From}, {open, _}, Socket) -> {keep_state_and_data, {reply, From, backend:call(Socket, {work, 1})}}.
