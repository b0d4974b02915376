%% Ferrotrace's own processes, modules and log, none of which it traces.
-module(ferrotrace_own).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([spawn/2, spawn_server/1, hide/1, modules/0, warn/2]).

-compile({no_auto_import, [spawn/2]}).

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
            {?MODULE, hidden} -> demonitor(Monitor, [flush]), Fun();
            {'DOWN', Monitor, _, _, _} -> ok
        end
    end,
    Pid = Spawn(Start, Options),
    try hide(Pid) after Pid ! {?MODULE, hidden} end,
    Pid.

-spec hide(pid()) -> ok.
hide(Pid) ->
    %% A node that only controls others has no need of the library.
    case erlang:module_loaded(ferrotrace_tracer) andalso ferrotrace_tracer:loaded() of
        ok -> ferrotrace_tracer:hide(Pid);
        _ -> ok
    end.

-spec modules() -> [module()].
modules() ->
    case application:get_key(ferrotrace, modules) of
        {ok, Modules} -> Modules;
        undefined -> []
    end.

%% With no domain: OTP's default handler drops every domain but its own.
-spec warn(string(), [term()]) -> ok.
warn(Format, Arguments) ->
    logger:warning("Ferrotrace " ++ Format, Arguments, #{application => ferrotrace}).
