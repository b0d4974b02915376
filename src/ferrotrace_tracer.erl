-module(ferrotrace_tracer).
-include("ferrotrace_doc.hrl").
?MODULEDOC(
    "A tracer module for `erlang:trace/3` and everything built on it.\n\n"
    "With a local pid or port as its state, it delivers exactly what `erl_tracer` delivers:\n\n"
    "    erlang:trace(Pid, true, [call, {tracer, ferrotrace_tracer, self()}])"
).

%% Earlier releases have the behaviour but do not declare its callbacks.
-if(?OTP_RELEASE >= 27).
-behaviour(erl_tracer).
-endif.

-export([enabled/3, trace/5, enabled_running_procs/3, trace_running_procs/5]).

-on_load(load/0).

-define(LOAD_ERROR, {?MODULE, load_error}).

?DOC("Called by the VM to ask whether an event is wanted.").
-spec enabled(Tag :: atom(), State :: term(), Tracee :: term()) -> trace | discard | remove.
enabled(_Tag, _State, _Tracee) ->
    erlang:nif_error(not_loaded()).

?DOC("Called by the VM with each wanted event.").
-spec trace(Tag :: atom(), State :: term(), Tracee :: term(), Message :: term(), map()) -> ok.
trace(_Tag, _State, _Tracee, _Message, _Options) ->
    erlang:nif_error(not_loaded()).

%% The behaviour's declaration demands this pair. The VM calls NIFs only, so it never uses them.
?DOC(false).
-spec enabled_running_procs(atom(), term(), term()) -> trace | discard | remove.
enabled_running_procs(Tag, State, Tracee) ->
    enabled(Tag, State, Tracee).

?DOC(false).
-spec trace_running_procs(atom(), term(), term(), term(), map()) -> ok.
trace_running_procs(Tag, State, Tracee, Message, Options) ->
    trace(Tag, State, Tracee, Message, Options).

%% Always succeeds: a failing on_load stops a release in embedded mode from booting.
-spec load() -> ok.
load() ->
    Library = filename:join(priv_dir(), "ferrotrace_nif"),
    case erlang:load_nif(Library, 0) of
        ok ->
            ok;
        {error, {_, Why}} ->
            Text = unicode:characters_to_binary(io_lib:format(
                "Ferrotrace cannot trace, because its native library did not load (~ts). "
                "Build it for this platform with 'mix deps.compile ferrotrace --force' or "
                "'rebar3 compile', and ship the application's priv folder.",
                [Why]
            )),
            persistent_term:put(?LOAD_ERROR, Text),
            logger:warning("~ts", [Text], #{domain => [otp, ferrotrace]})
    end.

-spec priv_dir() -> file:filename().
priv_dir() ->
    case code:priv_dir(ferrotrace) of
        {error, bad_name} ->
            %% A checkout or copy whose folder is not named after the application.
            Beam = code:where_is_file(?MODULE_STRING ".beam"),
            filename:join(filename:dirname(filename:dirname(Beam)), "priv");
        Dir ->
            Dir
    end.

-spec not_loaded() -> {nif_not_loaded, binary()}.
not_loaded() ->
    {nif_not_loaded, persistent_term:get(?LOAD_ERROR)}.
