%% The error handler of Ferrotrace's own processes, which loads a module when it is first called.
%%
%% A module of a copy that a controller has brought comes from memory, so a node gets the atoms of only what
%% it runs. One of OTP's comes from the code server, or straight from its file if that does not answer.
%% Nothing here may call a module that can be missing.
-module(ferrotrace_autoload).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([undefined_function/3, undefined_lambda/3, breakpoint/3, load_copy/0, load/1]).

-define(PATIENCE_MS, 500).
%% For so long after the code server has not answered, it is not asked again while it has requests waiting.
-define(REMEMBERED_SECONDS, 30).

-spec undefined_function(module(), atom(), [term()]) -> term().
undefined_function(Module, Function, Arguments) ->
    load(Module),
    case erlang:function_exported(Module, Function, length(Arguments)) of
        true -> apply(Module, Function, Arguments);
        false -> error_handler:undefined_function(Module, Function, Arguments)
    end.

-spec undefined_lambda(module(), function(), [term()]) -> term().
undefined_lambda(Module, Fun, Arguments) ->
    error_handler:undefined_lambda(Module, Fun, Arguments).

-spec breakpoint(module(), atom(), [term()]) -> term().
breakpoint(Module, Function, Arguments) ->
    error_handler:breakpoint(Module, Function, Arguments).

%% All of a copy. A trace that sets patterns needs that first, or it would take a module of ours for the program's.
-spec load_copy() -> ok.
load_copy() ->
    case ferrotrace_own:copy() of
        #{modules := Modules} -> lists:foreach(fun load/1, maps:keys(Modules));
        none -> ok
    end.

-spec load(module()) -> ok.
load(Module) ->
    case erlang:module_loaded(Module) orelse ferrotrace_own:copy() of
        true -> ok;
        #{modules := #{Module := Code}} -> load_once(Module, Code);
        _ -> load_from_otp(Module)
    end.

%% A code server refuses its caller a module of OTP's that appears while it is loading that. So this goes past
%% only one that is stuck.
-spec load_from_otp(module()) -> ok.
load_from_otp(Module) ->
    case is_code_server_stuck() of
        true -> lists:foreach(fun(Code) -> load_once(Module, Code) end, read(Module));
        false -> _ = code:ensure_loaded(Module), ok
    end.

-spec is_code_server_stuck() -> boolean().
is_code_server_stuck() ->
    Now = erlang:monotonic_time(second),
    WasStuck = Now < persistent_term:get(?MODULE, Now),
    case WasStuck andalso ferrotrace_servers:is_behind(code_server) of
        true ->
            true;
        false ->
            IsStuck = not ferrotrace_servers:answers(code_server, ?PATIENCE_MS),
            _ = IsStuck andalso persistent_term:put(?MODULE, Now + ?REMEMBERED_SECONDS),
            IsStuck
    end.

-spec read(module()) -> [binary()].
read(Module) ->
    Path = fun(Application) ->
        {ok, Version} = application:get_key(Application, vsn),
        lists:concat([os:getenv("ROOTDIR", ""), "/lib/", Application, "-", Version, "/ebin/", Module, ".beam"])
    end,
    [Code || Application <- [stdlib, kernel], {ok, Code} <- [prim_file:read_file(Path(Application))]].

%% Loading a module twice would leave old code, so one process at a time, which has this module's name, loads.
-spec load_once(module(), binary()) -> ok.
load_once(Module, Code) ->
    Caller = self(),
    Load = fun() ->
        %% With the process table full, this runs in the caller, which can have a name already.
        IsLocked = self() =/= Caller andalso register(?MODULE, self()),
        _ = erlang:module_loaded(Module) orelse erlang:load_module(Module, Code),
        IsLocked andalso unregister(?MODULE)
    end,
    case ferrotrace_own:within(infinity, Load) of
        {ok, _} -> ok;
        {error, _} -> receive after 1 -> load_once(Module, Code) end
    end.
