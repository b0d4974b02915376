%% Ferrotrace's own processes, modules and log, none of which it traces.
-module(ferrotrace_own).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([spawn/2, spawn_server/1, spawn_or_run/1, within/2, while_set/3, enter/0, hide/1]).
-export([copy/0, modules/0, version/0, warn/2]).

-export_type([copy/0]).

-compile({no_auto_import, [spawn/2]}).

%% How long a warning may wait for the node's log handlers.
-define(LOG_MS, 500).

%% What a controller has brought to a node that lacks Ferrotrace. A module is loaded when it is first called.
-type copy() :: #{version := string(), modules := #{module() => binary()}}.

%% The process is hidden before it does anything, and ends if its parent is killed before that.
-spec spawn(fun(() -> term()), [link | {priority, high} | {max_heap_size, map()}]) -> pid().
spawn(Fun, Options) ->
    spawn_hidden(fun erlang:spawn_opt/2, Fun, Options).

%% The same for a linked process of high priority, which can enter the loop of a `gen_server`.
-spec spawn_server(fun(() -> term())) -> pid().
spawn_server(Fun) ->
    spawn_hidden(fun proc_lib:spawn_opt/2, Fun, [link, {priority, high}]).

-spec spawn_hidden(fun((function(), list()) -> term()), fun(() -> term()), list()) -> pid().
spawn_hidden(Spawn, Fun, Options) ->
    Parent = self(),
    Start = fun() ->
        Monitor = monitor(process, Parent),
        receive
            {?MODULE, hidden} -> demonitor(Monitor, [flush]), use_autoload(), Fun();
            {'DOWN', Monitor, _, _, _} -> ok
        end
    end,
    Pid = Spawn(Start, Options),
    try hide(Pid) after Pid ! {?MODULE, hidden} end,
    Pid.

%% Runs the fun in a process of high priority, and gives up on it after so many milliseconds. It is for all
%% that asks one of the node's servers, which can be stuck.
-spec within(timeout(), fun(() -> Result)) -> {ok, Result} | {error, timeout | {crashed, term()}}.
within(Ms, Fun) ->
    Alias = alias([reply]),
    Run = fun() -> Alias ! {Alias, try {ok, Fun()} catch _:Reason -> {error, {crashed, Reason}} end} end,
    Helper = spawn_or_run(Run),
    receive
        {Alias, Result} -> Result
    after Ms ->
        _ = is_pid(Helper) andalso exit(Helper, kill),
        unalias(Alias),
        receive {Alias, Result} -> Result after 0 -> {error, timeout} end
    end.

%% Runs the fun while something is set in the VM. A helper sets and unsets that, and so unsets it also if the
%% caller is killed. Where it cannot be set, the fun runs all the same.
-spec while_set(Set :: fun(() -> State), Unset :: fun((State) -> term()), fun(() -> Result)) -> Result.
while_set(Set, Unset, Fun) ->
    Caller = self(),
    Keep = fun() ->
        Monitor = monitor(process, Caller),
        State = Set(),
        Caller ! {self(), set},
        receive {Caller, done} -> ok; {'DOWN', Monitor, _, _, _} -> ok end,
        Unset(State)
    end,
    try spawn(Keep, [{priority, high}]) of Helper -> while_kept(Helper, Fun) catch error:system_limit -> Fun() end.

-spec while_kept(Helper :: pid(), fun(() -> Result)) -> Result.
while_kept(Helper, Fun) ->
    Watch = monitor(process, Helper),
    receive
        {Helper, set} ->
            try Fun() after Helper ! {self(), done}, receive {'DOWN', Watch, _, _, _} -> ok end end;
        {'DOWN', Watch, _, _, _} ->
            Fun()
    end.

%% In a process of high priority, or in the caller where the node has room for no more processes.
-spec spawn_or_run(fun(() -> term())) -> pid() | done.
spawn_or_run(Fun) ->
    try spawn(Fun, [{priority, high}]) catch error:system_limit -> _ = Fun(), done end.

%% Makes the calling process one of Ferrotrace's own.
-spec enter() -> ok.
enter() ->
    use_autoload(),
    hide(self()).

-spec use_autoload() -> term().
use_autoload() ->
    erlang:module_loaded(ferrotrace_autoload) andalso process_flag(error_handler, ferrotrace_autoload).

-spec hide(pid()) -> ok.
hide(Pid) ->
    %% A node that only controls others has no need of the library.
    case erlang:module_loaded(ferrotrace_tracer) of
        true -> ferrotrace_tracer:hide(Pid);
        false -> ok
    end.

%% Ferrotrace in the node's own release is none.
-spec copy() -> copy() | none.
copy() ->
    persistent_term:get({ferrotrace, copy}, none).

-spec modules() -> [module()].
modules() ->
    case {copy(), application:get_key(ferrotrace, modules)} of
        {#{modules := Modules}, _} -> maps:keys(Modules);
        {none, {ok, Modules}} -> Modules;
        {none, undefined} -> []
    end.

-spec version() -> string().
version() ->
    case copy() of
        #{version := Version} -> Version;
        none -> element(2, {ok, _} = application:get_key(ferrotrace, vsn))
    end.

%% With no domain: OTP's default handler drops every domain but its own.
-spec warn(string(), [term()]) -> ok.
warn(Format, Arguments) ->
    _ = within(?LOG_MS, fun() -> logger:warning("Ferrotrace " ++ Format, Arguments, #{application => ferrotrace}) end),
    ok.
