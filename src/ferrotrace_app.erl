%% The application and its supervisor.
-module(ferrotrace_app).
-include("ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(application).
-behaviour(supervisor).

-export([start/2, stop/1, init/1]).

-spec start(application:start_type(), term()) -> {ok, pid()}.
start(_Type, _Arguments) ->
    %% Asking loads the tracer module, which trace:session_create/3 does not do.
    case ferrotrace_tracer:loaded() of
        ok -> ok;
        {error, Reason} -> ferrotrace_own:warn("cannot trace. ~ts", [ferrotrace:format_error(Reason)])
    end,
    %% Loading code sends messages, which a trace would show if that were left until it runs.
    _ = code:ensure_modules_loaded(ferrotrace_own:modules() -- [ferrotrace_tracer]),
    {ok, Supervisor} = supervisor:start_link({local, ferrotrace_sup}, ?MODULE, []),
    case application:get_env(ferrotrace, traces, []) of
        Entries when length(Entries) >= 0 -> lists:foreach(fun boot/1, Entries);
        Other -> boot_failed(Other, "'traces' has to be a list of {Spec, Options}.")
    end,
    {ok, Supervisor}.

-spec stop(term()) -> ok.
stop(_State) ->
    ok.

-spec init([]) -> {ok, {supervisor:sup_flags(), [supervisor:child_spec()]}}.
init([]) ->
    ferrotrace_registry:create_tables(),
    ferrotrace_own:hide(self()),
    Server = #{id => server, start => {ferrotrace_registry, start_link, []}, shutdown => 10000},
    {ok, {#{intensity => 10, period => 1}, [Server]}}.

%% The caller's group leader, which owns the trace by default, is this application's.
-spec boot(term()) -> ok.
boot({Spec, Options} = Entry) ->
    case ferrotrace:start(Spec, Options) of
        {ok, _} -> ok;
        {error, Reason} -> boot_failed(Entry, ferrotrace:format_error(Reason))
    end;
boot(Entry) ->
    boot_failed(Entry, "An entry of 'traces' has to be {Spec, Options}.").

-spec boot_failed(term(), string()) -> ok.
boot_failed(Entry, Why) ->
    ferrotrace_own:warn("did not start the boot trace ~0tP. ~ts", [ferrotrace_push_option:hide(Entry), 20, Why]).
