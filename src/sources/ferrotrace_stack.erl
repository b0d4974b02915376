%% The stack of another process, as `process_info` gives it, and what its innermost frames say.
-module(ferrotrace_stack).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([deeply/1, item/1, place/1, frames/1, is_idle/1, is_calling/1, is_starting_child/1, uses_socket/1]).

-export_type([t/0, frame/0, place/0, answer/0]).

%% To find its frames the VM can walk all of a stack, so one of more words than this gives only its top.
-define(DEEP_STACK, 1000000).
%% The most frames that the VM can be told to give.
-define(MOST_FRAMES, 64).

%% The file is without its folder.
-type frame() :: mfa() | {module(), atom(), arity(), File :: binary(), Line :: non_neg_integer()}.
%% The innermost frame first.
-type t() :: [frame()].
%% A small term that is equal for equal stacks.
-type place() :: non_neg_integer() | none.
-type answer() :: {current_stacktrace, [tuple()]} | {current_function, mfa() | undefined}.

%% By default the VM gives eight frames, which a library's client can fill before the application's own.
%% So the limit is raised while the fun runs. A limit that somebody else sets meanwhile is kept.
-spec deeply(fun(() -> Result)) -> Result.
deeply(Fun) ->
    Restore = fun
        (?MOST_FRAMES) ->
            ok;
        (Before) ->
            Meanwhile = erlang:system_flag(backtrace_depth, Before),
            Meanwhile =:= ?MOST_FRAMES orelse erlang:system_flag(backtrace_depth, Meanwhile)
    end,
    ferrotrace_own:while_set(fun() -> erlang:system_flag(backtrace_depth, ?MOST_FRAMES) end, Restore, Fun).

%% What to ask a process whose stack has this size.
-spec item(Words :: non_neg_integer()) -> current_stacktrace | current_function.
item(Words) when Words > ?DEEP_STACK -> current_function;
item(_) -> current_stacktrace.

-spec place(answer()) -> place().
place({current_stacktrace, [_ | _] = Stack}) ->
    Lines = [{Module, Name, Arity, lists:keyfind(line, 1, Where)} || {Module, Name, Arity, Where} <- Stack],
    erlang:phash2(hd(Lines)) bsl 32 + erlang:phash2(Lines, 1 bsl 32);
place({current_function, {_, _, _} = Function}) ->
    erlang:phash2(Function);
place(_) ->
    none.

%% A process that hibernates has none.
-spec frames(answer()) -> t().
frames({current_stacktrace, Stack}) -> [frame(Frame) || {_, _, Arity, _} = Frame <- Stack, is_integer(Arity)];
frames({current_function, {_, _, _} = Function}) -> [Function];
frames({current_function, undefined}) -> [].

-spec frame({module(), atom(), arity(), list()}) -> frame().
frame({Module, Name, Arity, [{file, Path}, {line, Line} | _]}) ->
    File = lists:reverse(lists:takewhile(fun(Char) -> Char =/= $/ end, lists:reverse(Path))),
    {Module, Name, Arity, unicode:characters_to_binary(File), Line};
frame({Module, Name, Arity, _}) ->
    {Module, Name, Arity}.

%% Whether it is in a loop of one of OTP's behaviours, and takes any message.
-spec is_idle(t()) -> boolean().
is_idle(Stack) ->
    case innermost(Stack) of
        none -> true;
        {erlang, hibernate} -> true;
        {gen_event, fetch_msg} -> true;
        {gen_statem, loop_receive} -> true;
        {Module, Name} when Name =:= loop; Name =:= loop_hibernate ->
            lists:member(Module, [gen_server, gen_statem, gen_fsm, gen_event]);
        _ -> false
    end.

%% Whether it is known to wait for an answer. A hand-written request is not.
-spec is_calling(t()) -> boolean().
is_calling(Stack) ->
    case innermost(Stack) of
        {Module, _} when Module =:= gen; Module =:= erpc; Module =:= io; Module =:= 'Elixir.Task' -> true;
        Function -> Function =:= {code_server, call} orelse Function =:= {dets, req} orelse is_starting_child(Stack)
    end.

-spec is_starting_child(t()) -> boolean().
is_starting_child(Stack) ->
    case innermost(Stack) of
        {proc_lib, Name} -> lists:prefix("sync_start", atom_to_list(Name));
        _ -> false
    end.

%% Whose socket it is at, if any. With TLS it calls the process that has the socket.
-spec uses_socket(t()) -> own | callee | none.
uses_socket(Stack) ->
    Modules = [element(1, Frame) || Frame <- lists:sublist(Stack, 3)],
    Has = fun(Some) -> Modules -- Some =/= Modules end,
    case {Has([prim_inet, socket]), Has([ssl, ssl_gen_statem, tls_sender, gen_tcp_socket])} of
        {true, _} -> own;
        {_, true} -> callee;
        _ -> none
    end.

-spec innermost(t()) -> {module(), atom()} | none.
innermost([Frame | _]) -> {element(1, Frame), element(2, Frame)};
innermost([]) -> none.
