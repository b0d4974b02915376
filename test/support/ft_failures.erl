%% Code that crashes, each function in its own way.
-module(ft_failures).

-export([pay/0, count/0, init/1, handle_event/2]).

pay() -> error(declined).

%% The innermost frame is OTP's.
count() -> [binary_to_integer(atom_to_binary(node()))].

init([]) -> {ok, none}.

handle_event(Event, _) -> error({unknown, Event}).
