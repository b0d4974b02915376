%% The VM's trace flags and patterns, behind one behaviour.
%%
%% From OTP 27 on each trace has a session of its own, which is `ferrotrace_session`. Before that all
%% tools on a node share one tracer, which is `ferrotrace_legacy`.
-module(ferrotrace_vm).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([has_sessions/0, unopened/0, open/1, open_following/1, entry/1, id/1, close/1]).
-export([set_functions/4, set_on_load/2, set_messages/3, set_flags/4]).
-export([is_set/3, has_flags/2, taken/2, foreign_functions/3, gc_tracees/1]).
-export([set_canaries/1, watch_module/2, was_cleared/2, keeps_flags/2]).

-export_type([t/0, kind/0, pattern/0, setting/0, who/0, wish/0]).

-record(vm, {
    backend :: module(),
    state :: term(),
    id :: integer() | none,
    %% For a trace that follows requests: the backend's state for its entry functions.
    entry = none :: t() | none
}).

-opaque t() :: #vm{}.
%% A `meta` pattern needs no flag on any process, and so costs nothing to those that never hit it.
-type kind() :: meta | local.
-type pattern() :: {module(), atom(), arity() | '_'}.
%% `false` clears.
-type setting() :: ferrotrace_match_spec:t() | false.
-type who() :: pid() | port() | existing_processes | existing_ports | new_processes | new_ports.
%% Something that a trace is about to set.
-type wish() :: {functions, [mfa()]} | {messages, ferrotrace_plan:filters()} | {flags, [who()]}.

%% With `none` for the recorder's id, the state can only be asked what other tools trace. The id is
%% negated for entry functions. It sets nothing that would outlast the caller.
-callback open(RecorderId :: integer() | none) -> State :: term().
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
%% Sets what `was_cleared` and `keeps_flags` go by.
-callback set_canaries(State :: term()) -> term().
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

-spec open(integer() | none) -> t().
open(RecorderId) ->
    Backend = case has_sessions() of true -> ferrotrace_session; false -> ferrotrace_legacy end,
    #vm{backend = Backend, state = Backend:open(RecorderId), id = RecorderId}.

%% Entry functions have a tracer state of their own. native/nif/src/callbacks/following.rs says why.
-spec open_following(pos_integer()) -> t().
open_following(RecorderId) ->
    Vm = open(RecorderId),
    Vm#vm{entry = open(-RecorderId)}.

%% Where the patterns of the entry functions go, with the `send` flags that they set and its filter.
-spec entry(t()) -> t() | none.
entry(#vm{entry = Entry}) ->
    Entry.

-spec id(t()) -> integer() | none.
id(#vm{id = Id}) ->
    Id.

-spec close(t()) -> ok.
close(#vm{entry = none, backend = Backend, state = State}) ->
    Backend:close(State);
close(#vm{entry = Entry, id = Id} = Vm) ->
    ferrotrace_tokens:allow(Id, 0),
    close(Entry),
    ferrotrace_tokens:release(Id),
    close(Vm#vm{entry = none}).

-spec set_functions(t(), pattern(), kind(), setting()) -> term().
set_functions(#vm{backend = Backend, state = State}, Pattern, Kind, To) ->
    Backend:set_functions(State, Pattern, Kind, To).

-spec set_on_load(t(), setting()) -> boolean().
set_on_load(#vm{backend = Backend, state = State}, To) ->
    Backend:set_on_load(State, To).

-spec set_messages(t(), send | 'receive', true | [tuple()]) -> term().
set_messages(#vm{backend = Backend, state = State}, Event, Filter) ->
    Backend:set_messages(State, Event, Filter).

-spec set_flags(t(), who(), boolean(), [atom()]) -> term().
set_flags(#vm{backend = Backend, state = State}, Who, On, Flags) ->
    Backend:set_flags(State, Who, On, Flags).

-spec is_set(t(), mfa(), kind()) -> boolean().
is_set(#vm{backend = Backend, state = State}, Function, Kind) ->
    Backend:is_set(State, Function, Kind).

-spec has_flags(t(), who()) -> boolean().
has_flags(#vm{backend = Backend, state = State}, Who) ->
    Backend:has_flags(State, Who).

-spec taken(t(), wish()) -> [term()].
taken(#vm{backend = Backend, state = State}, Wish) ->
    Backend:taken(State, Wish).

-spec foreign_functions(t(), module(), kind()) -> [{atom(), arity()}].
foreign_functions(#vm{backend = Backend, state = State}, Module, Kind) ->
    Backend:foreign_functions(State, Module, Kind).

-spec gc_tracees(t()) -> [who()].
gc_tracees(#vm{backend = Backend, state = State}) ->
    Backend:gc_tracees(State).

-spec set_canaries(t()) -> term().
set_canaries(#vm{entry = none, backend = Backend, state = State}) ->
    Backend:set_canaries(State);
set_canaries(#vm{entry = Entry} = Vm) ->
    set_canaries(Vm#vm{entry = none}),
    set_canaries(Entry).

-spec watch_module(t(), module()) -> term().
watch_module(#vm{backend = Backend, state = State}, Module) ->
    Backend:watch_module(State, Module).

-spec was_cleared(t(), module()) -> boolean().
was_cleared(#vm{backend = Backend, state = State}, Module) ->
    Backend:was_cleared(State, Module).

-spec keeps_flags(t(), [pid()]) -> boolean().
keeps_flags(#vm{backend = Backend, state = State}, Pids) ->
    Backend:keeps_flags(State, Pids).
