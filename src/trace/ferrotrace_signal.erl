%% Hears SIGUSR2, for as long as a trigger waits for it.
-module(ferrotrace_signal).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(gen_event).

-export([listen/1, init/1, handle_event/2, handle_call/2]).

%% The calling process gets `{ferrotrace_signal, sigusr2}` for each signal.
%%
%% The signal stays handled for good, and OTP then ignores it. Its earlier setting cannot be read, and by
%% default it kills the VM, which whoever has learnt to send it for a snapshot does not expect.
-spec listen(boolean()) -> ok.
listen(true) ->
    ok = gen_event:add_sup_handler(erl_signal_server, ?MODULE, self()),
    os:set_signal(sigusr2, handle);
listen(false) ->
    _ = gen_event:delete_handler(erl_signal_server, ?MODULE, []),
    ok.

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
