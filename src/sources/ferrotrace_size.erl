%% Measures a process's memory, or estimates it where measuring would hold a scheduler for long.
%%
%% For `memory`, the VM walks the process's messages, links and monitors without a break, at some 40 ns a
%% message and 350 ns a monitor. A mailbox's length is known beforehand. The number of links and monitors is
%% not, but their allocators say whether the node as a whole has many.
-module(ferrotrace_size).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([has_few_monitors/0, bookkeeping_bytes/0, glance/2, items/2, read/3, contents/1]).

-export_type([contents/0]).

-define(LONG_MAILBOX, 100000).
%% The least that a message takes, and about what a process takes beside its heap.
-define(MESSAGE_BYTES, 88).
-define(PROCESS_BYTES, 800).
%% About 50,000 monitors.
-define(MONITOR_BYTES, (8 bsl 20)).

%% In bytes. The binaries are those that the process refers to, each counted whole for every reference. What is in
%% use of its heaps has garbage in it, and so has what its last collection left there, as far as that is old.
-type contents() :: {Binaries :: non_neg_integer(), Stack :: non_neg_integer(), InUse :: non_neg_integer(),
    Survived :: non_neg_integer()}.

%% With no answer there may be many.
-spec has_few_monitors() -> boolean().
has_few_monitors() ->
    case bookkeeping_bytes() of
        unknown -> false;
        Bytes -> Bytes < ?MONITOR_BYTES
    end.

%% About what the node's monitors, links and timers take. Asking the allocators waits for every scheduler, and
%% takes the longer the more processes there are. One that is switched off does not know.
-spec bookkeeping_bytes() -> non_neg_integer() | unknown.
bookkeeping_bytes() ->
    %% Those between nodes are in another allocator.
    Allocators = [fix_alloc | [std_alloc || nodes() =/= []]],
    Ask = fun(_) -> {lists:sum(lists:map(fun block_bytes/1, Allocators)), erlang:system_info(process_count)} end,
    case ferrotrace_ask:each(Ask, [allocators]) of
        {[{_, {Bytes, Processes}}], _} when Bytes > 0 -> max(0, Bytes - ?PROCESS_BYTES * Processes);
        _ -> unknown
    end.

-spec block_bytes(atom()) -> non_neg_integer().
block_bytes(Allocator) ->
    lists:sum([
        element(2, Size)
     || [_ | _] = Instances <- [erlang:system_info({allocator_sizes, Allocator})], {instance, _, Carriers} <- Instances,
        {_, Info} <- Carriers, {blocks, ByType} <- Info, {_, Sizes} <- ByType, Size <- Sizes, element(1, Size) =:= size
    ]).

%% Sizes that the VM gives without waking the process, which takes ten times as long. They are as the answers to
%% `items/2`, but leave out links and monitors.
-spec glance(pid(), Length :: non_neg_integer()) -> [{atom(), term()}, ...] | undefined.
glance(Pid, Length) when Length > ?LONG_MAILBOX ->
    process_info(Pid, [heap_size]);
glance(Pid, _) ->
    case process_info(Pid, garbage_collection_info) of
        {_, Sizes} = Answer ->
            Words = words(heap_block_size, Sizes) + words(old_heap_block_size, Sizes) + words(mbuf_size, Sizes),
            [{total_heap_size, Words}, Answer];
        undefined ->
            undefined
    end.

%% What can be asked of a process with a mailbox of this length.
-spec items(Length :: non_neg_integer(), HasFewMonitors :: boolean()) -> [atom(), ...].
items(Length, _) when Length > ?LONG_MAILBOX -> [heap_size];
items(_, true) -> [memory, garbage_collection_info];
items(_, false) -> [total_heap_size, garbage_collection_info].

%% From the answers to those. An estimate goes on from the earlier length and memory.
-spec read([{atom(), term()}, ...], Length :: non_neg_integer(), Earlier :: {non_neg_integer(), non_neg_integer()}) ->
    {Memory :: non_neg_integer(), IsEstimated :: boolean()}.
read([{memory, Bytes} | _], _, _) ->
    {Bytes, false};
read([{total_heap_size, Words} | _], _, _) ->
    {?PROCESS_BYTES + bytes(Words), true};
read([{heap_size, Words}], Length, {Before, Bytes}) ->
    Continued =
        if
            Length >= Before -> Bytes + ?MESSAGE_BYTES * (Length - Before);
            true -> Bytes * Length div Before
        end,
    {max(Continued, bytes(Words) + ?MESSAGE_BYTES * Length), true}.

%% From the same answers.
-spec contents([{atom(), term()}, ...]) -> contents().
contents([_, {garbage_collection_info, Sizes}]) ->
    Sum = fun(Young, Old) -> bytes(words(Young, Sizes) + words(Old, Sizes)) end,
    Stack = bytes(words(stack_size, Sizes)),
    {Sum(bin_vheap_size, bin_old_vheap_size), Stack, Sum(heap_size, old_heap_size), Sum(recent_size, old_heap_size)};
contents(_) ->
    {0, 0, 0, 0}.

-spec words(atom(), [{atom(), non_neg_integer()}]) -> non_neg_integer().
words(Key, Sizes) ->
    element(2, lists:keyfind(Key, 1, Sizes)).

-spec bytes(Words :: non_neg_integer()) -> non_neg_integer().
bytes(Words) ->
    Words * erlang:system_info(wordsize).
