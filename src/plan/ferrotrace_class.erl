%% The classes of events: the values of the `events` option, with the VM's flag and tags for each.
%% native/format/src/kinds.rs has the same for Rust.
-module(ferrotrace_class).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([all/0, flag/1, tags/1, of_tag/1]).

-export_type([t/0]).

-type t() :: send | 'receive' | procs | running | gc | ports.

-spec table() -> [{t(), Flag :: atom(), Tags :: [atom()]}].
table() ->
    [
        {send, send, [send, send_to_non_existing_process]},
        {'receive', 'receive', ['receive']},
        {procs, procs, [spawn, spawned, exit, link, unlink, getting_linked, getting_unlinked, register, unregister]},
        {running, running_procs, [in, out]},
        {gc, garbage_collection, [gc_minor_start, gc_minor_end, gc_major_start, gc_major_end, gc_max_heap_size]},
        {ports, ports, [open, closed]}
    ].

-spec all() -> [t()].
all() ->
    [Class || {Class, _, _} <- table()].

%% The trace flag that makes the VM give the class's events.
-spec flag(t()) -> atom().
flag(Class) ->
    {_, Flag, _} = lists:keyfind(Class, 1, table()),
    Flag.

-spec tags(t()) -> [atom()].
tags(Class) ->
    {_, _, Tags} = lists:keyfind(Class, 1, table()),
    Tags.

%% The events about calls are in no class: they come from a spec.
-spec of_tag(term()) -> {ok, t()} | calls | unknown.
of_tag(Tag) when Tag =:= call; Tag =:= return_to; Tag =:= return_from; Tag =:= exception_from ->
    calls;
of_tag(Tag) ->
    case [Class || {Class, _, Tags} <- table(), lists:member(Tag, Tags)] of
        [Class] -> {ok, Class};
        [] -> unknown
    end.
