%% Measures a process's memory, or estimates it where measuring would hold a scheduler for long.
%%
%% For `memory`, the VM walks the process's messages, links and monitors without a break, at some 40 ns a
%% message and 350 ns a monitor. A mailbox's length is known beforehand. The number of links and monitors is
%% not, but their allocators say whether the node as a whole has many.
-module(ferrotrace_size).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([has_few_monitors/0, measure/3]).

-export_type([t/0]).

-define(LONG_MAILBOX, 100000).
%% The least that a message takes, and about what a process takes beside its heap.
-define(MESSAGE_BYTES, 88).
-define(PROCESS_BYTES, 800).
%% About 50,000 monitors.
-define(MONITOR_BYTES, (8 bsl 20)).

-type t() :: #{mailbox := non_neg_integer(), memory := non_neg_integer(), estimated => true}.

%% Asking the allocators waits for every scheduler. With no answer there may be many.
-spec has_few_monitors() -> boolean().
has_few_monitors() ->
    %% Those between nodes are in another allocator.
    Allocators = [fix_alloc | [std_alloc || nodes() =/= []]],
    case ferrotrace_ask:each(fun(_) -> lists:sum(lists:map(fun block_bytes/1, Allocators)) end, [self()]) of
        {[{_, Bytes}], _} -> Bytes - ?PROCESS_BYTES * erlang:system_info(process_count) < ?MONITOR_BYTES;
        {[], _} -> false
    end.

-spec block_bytes(atom()) -> non_neg_integer().
block_bytes(Allocator) ->
    lists:sum([
        element(2, Size)
     || [_ | _] = Instances <- [erlang:system_info({allocator_sizes, Allocator})], {instance, _, Carriers} <- Instances,
        {_, Info} <- Carriers, {blocks, ByType} <- Info, {_, Sizes} <- ByType, Size <- Sizes, element(1, Size) =:= size
    ]).

%% Also gives the process's reductions. `Earlier` is its last size, which an estimate goes on from.
-spec measure(pid(), HasFewMonitors :: boolean(), Earlier :: t() | none) -> {t(), non_neg_integer()} | undefined.
measure(Pid, HasFewMonitors, Earlier) ->
    case process_info(Pid, [message_queue_len, reductions]) of
        [{_, Length}, {_, Reductions}] ->
            Item = if Length > ?LONG_MAILBOX -> heap_size; HasFewMonitors -> memory; true -> total_heap_size end,
            case process_info(Pid, Item) of
                undefined -> undefined;
                Answer -> {size(Answer, Length, Earlier), Reductions}
            end;
        undefined ->
            undefined
    end.

-spec size({atom(), non_neg_integer()}, Length :: non_neg_integer(), t() | none) -> t().
size({memory, Bytes}, Length, _) ->
    #{mailbox => Length, memory => Bytes};
size({total_heap_size, Words}, Length, _) ->
    #{mailbox => Length, memory => ?PROCESS_BYTES + bytes(Words), estimated => true};
size({heap_size, Words}, Length, Earlier) ->
    Continued =
        case Earlier of
            #{mailbox := Before, memory := Bytes} when Length >= Before -> Bytes + ?MESSAGE_BYTES * (Length - Before);
            #{mailbox := Before, memory := Bytes} -> Bytes * Length div Before;
            none -> 0
        end,
    #{mailbox => Length, memory => max(Continued, bytes(Words) + ?MESSAGE_BYTES * Length), estimated => true}.

-spec bytes(Words :: non_neg_integer()) -> non_neg_integer().
bytes(Words) ->
    Words * erlang:system_info(wordsize).
