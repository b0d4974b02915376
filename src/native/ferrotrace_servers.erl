%% Tells whether the servers of OTP's kernel answer. On a sick node any of them can be stuck.
-module(ferrotrace_servers).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([answers/2, is_behind/1, stuck/1]).

-export_type([name/0]).

-define(NAMES, [application_controller, code_server, file_server_2, logger]).

-type name() :: application_controller | code_server | file_server_2 | logger.

-spec answers(name(), timeout()) -> boolean().
answers(Name, Ms) ->
    element(1, ferrotrace_own:within(Ms, fun() -> ping(Name) end)) =:= ok.

%% A request that changes nothing.
-spec ping(name()) -> term().
ping(application_controller) -> application:which_applications(infinity);
ping(code_server) -> code:lib_dir(kernel);
ping(file_server_2) -> file:get_cwd();
ping(logger) -> logger:remove_primary_filter(?MODULE).

%% Whether it has requests that it has not yet taken.
-spec is_behind(name()) -> boolean().
is_behind(Name) ->
    case info(Name, message_queue_len) of
        {_, Length} -> Length > 0;
        undefined -> false
    end.

%% Those that do not answer in this time, and not because they wait for their turn on a busy node.
-spec stuck(Ms :: pos_integer()) -> [name()].
stuck(Ms) ->
    Caller = self(),
    Ask = fun(Name) -> ferrotrace_own:spawn(fun() -> Caller ! {Name, answers(Name, Ms)} end, [{priority, high}]) end,
    lists:foreach(Ask, ?NAMES),
    IsStuck = fun(Name) ->
        receive {Name, HasAnswered} -> not HasAnswered end andalso
            lists:member(info(Name, status), [{status, waiting}, {status, suspended}])
    end,
    lists:filter(IsStuck, ?NAMES).

-spec info(name(), message_queue_len | status) -> {atom(), term()} | undefined.
info(Name, Item) ->
    case whereis(Name) of
        Pid when is_pid(Pid) -> process_info(Pid, Item);
        _ -> undefined
    end.
