%% The VM's trace flags and patterns, behind one behaviour.
%%
%% From OTP 27 on each trace has a session of its own, which is `ferrotrace_session`. Before that all
%% tools on a node share one tracer, which is `ferrotrace_legacy`.
-module(ferrotrace_vm).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([has_sessions/0, unopened/0, open/1, close/1]).
-export([set_functions/4, set_on_load/2, set_messages/3, set_flags/4]).
-export([is_set/3, has_flags/2, taken/2, foreign_functions/3, gc_tracees/1]).
-export([watch_module/2, was_cleared/2, keeps_flags/2]).

-export_type([t/0, kind/0, pattern/0, setting/0, who/0, wish/0]).

-opaque t() :: {Backend :: module(), State :: term()}.
%% A `meta` pattern needs no flag on any process, and so costs nothing to those that never hit it.
-type kind() :: meta | local.
-type pattern() :: {module(), atom(), arity() | '_'}.
%% `false` clears.
-type setting() :: ferrotrace_match_spec:t() | false.
-type who() :: pid() | port() | existing_processes | existing_ports | new_processes | new_ports.
%% Something that a trace is about to set.
-type wish() :: {functions, [mfa()]} | {messages, ferrotrace_plan:filters()} | {flags, [who()]}.

%% With `none` for the recorder's id, the state can only be asked what other tools trace.
-callback open(RecorderId :: pos_integer() | none) -> State :: term().
%% Clears all that was set. Any process may call it, also after the setter was killed halfway.
-callback close(State :: term()) -> ok.
-callback set_functions(State :: term(), pattern(), kind(), setting()) -> term().
%% Traces every function of each module from the moment that it is loaded. False if another tool does.
-callback set_on_load(State :: term(), setting()) -> boolean().
-callback set_messages(State :: term(), send | 'receive', true | [tuple()]) -> term().
%% A process that has just died, or that another tool has just taken, is passed over.
-callback set_flags(State :: term(), who(), On :: boolean(), [atom()]) -> term().
-callback is_set(State :: term(), mfa(), kind()) -> boolean().
-callback has_flags(State :: term(), who()) -> boolean().
%% The parts of the wish that another tool has, and that cannot be shared.
-callback taken(State :: term(), wish()) -> [term()].
%% The module's functions where setting or clearing our pattern would change another tool's.
-callback foreign_functions(State :: term(), module(), kind()) -> [{atom(), arity()}].
%% The processes whose collections another session traces. A second one on any crashes the VM.
-callback gc_tracees(State :: term()) -> [who()].
%% Prepares `was_cleared` to tell a reload of the module from another tool's doing.
-callback watch_module(State :: term(), module()) -> term().
%% For a module that has lost our patterns: whether another tool took them, and not a reload.
-callback was_cleared(State :: term(), module()) -> boolean().
%% False if another tool has cleared the flags of all processes, or of one of these.
-callback keeps_flags(State :: term(), [pid()]) -> boolean().

%% This is asked of the running VM, as the code may have been compiled by an earlier release.
-spec has_sessions() -> boolean().
has_sessions() ->
    list_to_integer(erlang:system_info(otp_release)) >= 27.

-spec unopened() -> t().
unopened() ->
    open(none).

-spec open(pos_integer() | none) -> t().
open(RecorderId) ->
    Backend = case has_sessions() of true -> ferrotrace_session; false -> ferrotrace_legacy end,
    {Backend, Backend:open(RecorderId)}.

-spec close(t()) -> ok.
close({Backend, State}) -> Backend:close(State).

-spec set_functions(t(), pattern(), kind(), setting()) -> term().
set_functions({Backend, State}, Pattern, Kind, To) -> Backend:set_functions(State, Pattern, Kind, To).

-spec set_on_load(t(), setting()) -> boolean().
set_on_load({Backend, State}, To) -> Backend:set_on_load(State, To).

-spec set_messages(t(), send | 'receive', true | [tuple()]) -> term().
set_messages({Backend, State}, Event, Filter) -> Backend:set_messages(State, Event, Filter).

-spec set_flags(t(), who(), boolean(), [atom()]) -> term().
set_flags({Backend, State}, Who, On, Flags) -> Backend:set_flags(State, Who, On, Flags).

-spec is_set(t(), mfa(), kind()) -> boolean().
is_set({Backend, State}, Function, Kind) -> Backend:is_set(State, Function, Kind).

-spec has_flags(t(), who()) -> boolean().
has_flags({Backend, State}, Who) -> Backend:has_flags(State, Who).

-spec taken(t(), wish()) -> [term()].
taken({Backend, State}, Wish) -> Backend:taken(State, Wish).

-spec foreign_functions(t(), module(), kind()) -> [{atom(), arity()}].
foreign_functions({Backend, State}, Module, Kind) -> Backend:foreign_functions(State, Module, Kind).

-spec gc_tracees(t()) -> [who()].
gc_tracees({Backend, State}) -> Backend:gc_tracees(State).

-spec watch_module(t(), module()) -> term().
watch_module({Backend, State}, Module) -> Backend:watch_module(State, Module).

-spec was_cleared(t(), module()) -> boolean().
was_cleared({Backend, State}, Module) -> Backend:was_cleared(State, Module).

-spec keeps_flags(t(), [pid()]) -> boolean().
keeps_flags({Backend, State}, Pids) -> Backend:keeps_flags(State, Pids).
