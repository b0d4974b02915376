%% Hears SIGUSR2, for as long as a trigger waits for it.
-module(ferrotrace_signal).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(gen_event).

-export([listen/1, init/1, handle_event/2, handle_call/2]).

%% The calling process gets `{ferrotrace_signal, sigusr2}` for each signal.
-spec listen(boolean()) -> ok.
listen(true) ->
    ok = gen_event:add_sup_handler(erl_signal_server, ?MODULE, self()),
    os:set_signal(sigusr2, handle);
listen(false) ->
    _ = gen_event:delete_handler(erl_signal_server, ?MODULE, []),
    %% The earlier setting cannot be read, and by default the signal kills the VM. So where a
    %% handler that is not OTP's own might want the signal, it stays handled.
    case gen_event:which_handlers(erl_signal_server) -- [erl_signal_handler, prim_tty_sighandler] of
        [] -> os:set_signal(sigusr2, default);
        _ -> ok
    end.

-spec init(pid()) -> {ok, pid()}.
init(Listener) ->
    {ok, Listener}.

-spec handle_event(atom(), pid()) -> {ok, pid()}.
handle_event(sigusr2, Listener) ->
    Listener ! {?MODULE, sigusr2},
    {ok, Listener};
handle_event(_, Listener) ->
    {ok, Listener}.

-spec handle_call(term(), pid()) -> {ok, ok, pid()}.
handle_call(_, Listener) ->
    {ok, ok, Listener}.
