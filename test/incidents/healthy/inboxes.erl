-module(inboxes).
-export([start/0, expect/0, init/1, handle_call/3, handle_cast/2, handle_info/2]).

expect() ->
    #{tag => well_long_polling,
      cause => "No fault: 600 long polls wait in a call for an event, or for 8 s, and then come back.",
      healthy => true,
      tolerate => []}.

start() ->
    {ok, _} = gen_server:start({local, inbox_hub}, ?MODULE, [], []),
    [proc_lib:spawn(fun() -> browser(User, rand:uniform(8000)) end) || User <- lists:seq(1, 600)],
    web:route(background, 60, fun(N) -> gen_server:cast(inbox_hub, {mail, rand:uniform(600), N}) end).

%% Each poll is a new process, and its end brings the next.
browser(User, Ms) ->
    web:request(own, fun(_) -> {ok, _} = poll(User, Ms) end, User),
    erase('$ancestors'),
    proc_lib:spawn(fun() -> browser(User, 8000) end).

poll(User, Ms) -> {ok, gen_server:call(inbox_hub, {poll, User, Ms}, Ms + 5000)}.

init([]) -> {ok, #{}}.

handle_call({poll, User, Ms}, From, Polls) -> {noreply, Polls#{User => {From, erlang:start_timer(Ms, self(), User)}}}.

handle_cast({mail, User, Mail}, Polls) -> {noreply, answer(User, [Mail], Polls)}.

handle_info({timeout, Timer, User}, Polls) ->
    case Polls of
        #{User := {_, Timer}} -> {noreply, answer(User, [], Polls)};
        _ -> {noreply, Polls}
    end.

answer(User, Mails, Polls) ->
    case maps:take(User, Polls) of
        {{From, Timer}, Rest} -> erlang:cancel_timer(Timer), gen_server:reply(From, Mails), Rest;
        error -> Polls
    end.
