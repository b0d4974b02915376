%% A trace session, on OTP 27 and later. No other tool can see or change what is set in it.
-module(ferrotrace_session).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(ferrotrace_vm).

-export([open/1, close/1, set_functions/4, set_on_load/2, set_messages/3, set_flags/4, is_set/3, has_flags/2]).
-export([taken/2, foreign_functions/3, gc_tracees/1, set_canaries/1, watch_module/2, was_cleared/2, keeps_flags/2]).

-type t() :: {TracerState :: integer() | {caller | spans, pid()}, Session :: term()} | none.

%% Through `apply`, as the module does not exist before OTP 27.
-spec trace(atom(), [term()]) -> term().
trace(Function, Arguments) ->
    erlang:apply(binary_to_atom(<<"trace">>), Function, Arguments).

-spec open(integer() | {caller | spans, pid()} | none) -> t().
open(none) -> none;
open(Id) -> {Id, trace(session_create, [ferrotrace, {ferrotrace_tracer, Id}, []])}.

-spec close(t()) -> ok.
close(none) ->
    ok;
close({_, Session}) ->
    _ = trace(session_destroy, [Session]),
    ok.

%% No other tool can clear a session.
-spec set_canaries(t()) -> ok.
set_canaries(_) ->
    ok.

-spec set_functions(t(), ferrotrace_vm:pattern(), ferrotrace_vm:kind(), ferrotrace_vm:setting()) -> term().
set_functions({_, Session}, Pattern, Kind, Setting) ->
    trace(function, [Session, Pattern, Setting, [Kind]]).

-spec set_on_load(t(), ferrotrace_vm:setting()) -> true.
set_on_load({_, Session}, Setting) ->
    _ = trace(function, [Session, on_load, Setting, [local]]),
    true.

-spec set_messages(t(), send | 'receive', true | [tuple()]) -> term().
set_messages({_, Session}, send, Filter) -> trace(send, [Session, Filter, []]);
set_messages({_, Session}, 'receive', Filter) -> trace(recv, [Session, Filter, []]).

-spec set_flags(t(), ferrotrace_vm:who(), boolean(), [atom()]) -> term().
set_flags({_, Session}, Who, On, Flags) ->
    {Function, Target} =
        case Who of
            existing_processes -> {process, existing};
            new_processes -> {process, new};
            existing_ports -> {port, existing};
            new_ports -> {port, new};
            _ when is_pid(Who) -> {process, Who};
            _ -> {port, Who}
        end,
    try trace(Function, [Session, Target, On, Flags]) catch error:badarg when not is_atom(Who) -> 0 end.

-spec is_set(t(), mfa(), ferrotrace_vm:kind()) -> boolean().
is_set({_, Session}, Function, local) -> info(Session, Function, traced) =:= local;
is_set({Id, Session}, Function, meta) -> info(Session, Function, meta) =:= {ferrotrace_tracer, Id}.

-spec has_flags(t(), ferrotrace_vm:who()) -> boolean().
has_flags(none, _) -> false;
has_flags({Id, Session}, Who) -> info(Session, Who, tracer) =:= {ferrotrace_tracer, Id}.

%% The legacy tracer is listed as a session, but answers only to `erlang:trace_info/2`.
-spec info(term(), term(), atom()) -> term().
info({legacy, default}, What, Item) -> value(erlang:trace_info(What, Item));
info(Session, What, Item) -> value(trace(info, [Session, What, Item])).

-spec value(tuple() | undefined) -> term().
value({_, Module, State}) -> {Module, State};
value({_, Value}) -> Value;
value(undefined) -> undefined.

-spec gc_tracees(t()) -> [ferrotrace_vm:who()].
gc_tracees(State) ->
    Others = [Session || Session <- trace(session_info, [all]), not is_ours(Session, State)],
    [Who || Who <- [new_processes | processes()], lists:any(fun(Session) -> traces_gc(Session, Who) end, Others)].

%% A session's handle holds the weak one, which is what the VM lists.
-spec is_ours(term(), t()) -> boolean().
is_ours(Listed, {_, {_, Weak}}) -> Listed =:= Weak;
is_ours(_, _) -> false.

%% The session may have just ended.
-spec traces_gc(term(), ferrotrace_vm:who()) -> boolean().
traces_gc(Session, Who) ->
    try lists:member(garbage_collection, info(Session, Who, flags)) catch error:badarg -> false end.

-spec taken(t(), ferrotrace_vm:wish()) -> [].
taken(_, _) -> [].

-spec foreign_functions(t(), module(), ferrotrace_vm:kind()) -> [].
foreign_functions(_, _, _) -> [].

-spec watch_module(t(), module()) -> ok.
watch_module(_, _) -> ok.

-spec was_cleared(t(), module()) -> false.
was_cleared(_, _) -> false.

-spec keeps_flags(t(), [pid()]) -> true.
keeps_flags(_, _) -> true.
