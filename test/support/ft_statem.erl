%% A gen_statem that sleeps when it is told to, in either callback mode.
-module(ft_statem).

-export([start/1, init/1, callback_mode/0, idle/3, handle_event/4]).

start(Mode) ->
    {ok, Pid} = gen_statem:start(?MODULE, Mode, []),
    Pid.

init(Mode) ->
    put(mode, Mode),
    {ok, idle, none}.

callback_mode() ->
    get(mode).

idle(Event, Message, _) ->
    react(Event, Message).

handle_event(Event, Message, _, _) ->
    react(Event, Message).

react(cast, {sleep, Ms}) ->
    ft_subject:sleep(Ms),
    keep_state_and_data;
react({call, From}, {sleep, Ms}) ->
    {keep_state_and_data, {reply, From, ft_subject:sleep(Ms)}}.
