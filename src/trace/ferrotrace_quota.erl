%% Says how many more requests a trace may begin to follow, and when it has followed enough.
%%
%% The entry function's match spec counts that number down by itself, so it is only topped up here.
-module(ferrotrace_quota).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/2, tick/3]).

-export_type([t/0]).

-define(WINDOW_MS, 1000).
%% So many processes lose their flag at one tick. The others do at their next entry call, or at the end.
-define(RELEASES, 100).

-record(quota, {
    recorder :: ferrotrace_recorder:t(),
    rate :: pos_integer() | infinity,
    most :: pos_integer() | infinity,
    %% Whether every request counts towards the most, so that no more than those need to begin.
    wants_all :: boolean(),
    %% How many had begun at each tick of the last second and at the one before it, the newest first.
    history = [] :: [{Milliseconds :: integer(), Begun :: non_neg_integer()}]
}).

-opaque t() :: #quota{} | none.

-spec new(ferrotrace_plan:t(), ferrotrace_recorder:t()) -> t().
new(#{options := #{follow_rate := Rate, max_requests := Most} = Options}, Recorder) ->
    #quota{recorder = Recorder, rate = Rate, most = Most, wants_all = not is_map_key(only, Options)};
new(#{}, _) ->
    none.

%% `enough` means that `max_requests` have been followed to their ends.
-spec tick(ferrotrace_vm:t(), IsMuted :: boolean(), t()) -> {ok | enough, t()}.
tick(_, _, none) ->
    {ok, none};
tick(Vm, IsMuted, #quota{recorder = Recorder, most = Most, history = History} = Quota) ->
    #{begun := Begun, wanted := Wanted, is_waiting := IsWaiting, released := Released} =
        ferrotrace_recorder:review_requests(Recorder),
    Release = fun(Pid) -> ferrotrace_vm:set_flags(ferrotrace_vm:entry(Vm), Pid, false, [send]) end,
    lists:foreach(Release, lists:sublist(Released, ?RELEASES)),
    Now = erlang:monotonic_time(millisecond),
    {Recent, Older} = lists:splitwith(fun({At, _}) -> At > Now - ?WINDOW_MS end, [{Now, Begun} | History]),
    Ticked = Quota#quota{history = Recent ++ lists:sublist(Older, 1)},
    case IsMuted orelse Wanted >= Most of
        true -> ferrotrace_tokens:allow(ferrotrace_vm:id(Vm), 0);
        false -> ferrotrace_tokens:allow(ferrotrace_vm:id(Vm), allowance(Begun, Ticked))
    end,
    {if Wanted >= Most, not IsWaiting -> enough; true -> ok end, Ticked}.

-spec allowance(Begun :: non_neg_integer(), #quota{}) -> non_neg_integer() | infinity.
allowance(Begun, #quota{rate = Rate, most = Most, wants_all = WantsAll, history = History}) ->
    {_, Before} = lists:last(History),
    min(left(Rate, Begun - Before), if WantsAll -> left(Most, Begun); true -> infinity end).

-spec left(pos_integer() | infinity, Used :: non_neg_integer()) -> non_neg_integer() | infinity.
left(infinity, _) -> infinity;
left(Limit, Used) -> max(0, Limit - Used).
