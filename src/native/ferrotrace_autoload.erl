%% The error handler of Ferrotrace's own processes, which loads a module when it is first called.
%%
%% A module of a copy that a controller has brought comes from memory, so a node gets the atoms of only what
%% it runs. One of OTP's comes from the code server, or straight from its file if that does not answer.
%% Nothing here may call a module that can be missing.
-module(ferrotrace_autoload).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([undefined_function/3, undefined_lambda/3, breakpoint/3, load_copy/0, load/1]).

-define(PATIENCE_MS, 100).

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

%% It leaves a module that it cannot find to the code server.
-spec load(module()) -> ok.
load(Module) ->
    case erlang:module_loaded(Module) orelse ferrotrace_own:copy() of
        true -> ok;
        #{modules := #{Module := Code}} -> load_once(Module, Code);
        _ -> lists:foreach(fun(Code) -> load_once(Module, Code) end, without_code_server(Module))
    end.

-spec without_code_server(module()) -> [binary()].
without_code_server(Module) ->
    Path = fun(Application) ->
        {ok, Version} = application:get_key(Application, vsn),
        lists:concat([os:getenv("ROOTDIR", ""), "/lib/", Application, "-", Version, "/ebin/", Module, ".beam"])
    end,
    case ferrotrace_servers:is_behind(code_server) orelse not ferrotrace_servers:answers(code_server, ?PATIENCE_MS) of
        true -> [Code || Application <- [stdlib, kernel], {ok, Code} <- [prim_file:read_file(Path(Application))]];
        false -> []
    end.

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
