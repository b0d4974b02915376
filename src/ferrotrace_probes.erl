%% All that a trace has set in the VM, from the checks before it to clearing up after it.
-module(ferrotrace_probes).
-include("ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([prepare/1, set/2, handle/2, report/1, clear/1]).

-export_type([t/0, prepared/0]).

%% How often to look for new and reloaded code, and for settings that another tool has cleared.
-define(POLL_MS, 300).

-opaque prepared() :: {ferrotrace_plan:t(), ferrotrace_code:t(), ferrotrace_procs:t()}.

-record(probes, {
    vm :: ferrotrace_vm:t(),
    recorder :: ferrotrace_recorder:t(),
    code :: ferrotrace_code:t(),
    procs :: ferrotrace_procs:t(),
    processes :: non_neg_integer(),
    classes :: [ferrotrace_plan:class()],
    budget :: ferrotrace_budget:t() | none,
    %% Whether a printer tells the user what is muted. Else the log does.
    printed :: boolean(),
    muted = [] :: [ferrotrace_code:muted()],
    muted_events = [] :: [ferrotrace_plan:class()],
    polled :: integer()
}).

-opaque t() :: #probes{}.

%% Sets nothing. Throws the reason if the trace cannot be had.
-spec prepare(ferrotrace_plan:t()) -> prepared().
prepare(#{classes := Classes} = Plan) ->
    Procs = ferrotrace_procs:prepare(Plan),
    Taken = ferrotrace_vm:taken_messages(Classes),
    Taken =:= [] orelse throw({already_traced, Taken}),
    {Plan, ferrotrace_code:prepare(Plan), Procs}.

-spec set(prepared(), ferrotrace_recorder:t()) -> t().
set({#{classes := Classes, options := Options} = Plan, Code, Procs}, Recorder) ->
    Vm = ferrotrace_vm:open(ferrotrace_recorder:tracer(Recorder), ferrotrace_procs:kind(Procs)),
    ferrotrace_server:publish_vm(Vm),
    _ = [ferrotrace_vm:set_messages(Vm, Event, Filter) || {Event, Filter} <- maps:to_list(Classes), Filter =/= true],
    %% Only a tool that clears everything touches this one.
    ferrotrace_vm:set_witness(Vm, ?MODULE),
    Traced = ferrotrace_code:set(Code, Vm),
    #probes{
        vm = Vm,
        recorder = Recorder,
        code = Traced,
        procs = ferrotrace_procs:set(Procs, Vm),
        processes = ferrotrace_procs:count(Procs),
        classes = ferrotrace_plan:seen_classes(Plan),
        budget = if is_map_key(costs, Plan) -> ferrotrace_budget:new(Plan, Recorder); true -> none end,
        printed = is_map_key(print, Options),
        polled = erlang:monotonic_time()
    }.

-spec clear(t()) -> ok.
clear(#probes{vm = Vm}) ->
    ferrotrace_vm:close(Vm).

%% This module's part of the summary.
-spec report(t()) -> #{atom() => term()}.
report(#probes{code = Code, processes = Processes, muted = Muted, muted_events = Events}) ->
    {Functions, _} = ferrotrace_code:count(Code),
    #{functions => Functions, processes => Processes, muted => Muted, muted_events => Events}.

%% Takes a message of the trace's process. Anything but `ok` is a reason to end.
-spec handle(term(), t()) -> {ok | budget | cleared, t()}.
handle(tick, #probes{procs = Procs} = Probes) ->
    case poll(Probes#probes{procs = ferrotrace_procs:follow(tick, Procs)}) of
        {ok, Polled} -> keep_budget(Polled);
        {cleared, _} = Cleared -> Cleared
    end;
handle({ferrotrace_procs, look}, #probes{procs = Procs} = Probes) ->
    {ok, Probes#probes{procs = ferrotrace_procs:follow(look, Procs)}};
handle({ferrotrace_procs, _Monitor, process, _, _}, #probes{procs = Procs} = Probes) ->
    {ok, Probes#probes{procs = ferrotrace_procs:down(Procs)}};
handle({ferrotrace_recorder, {frames, MFA}}, #probes{code = Code} = Probes) ->
    case ferrotrace_code:drop_frames(MFA, Code) of
        false -> {ok, Probes};
        Lighter -> {ok, announce(return_frames, [MFA], [], Probes#probes{code = Lighter})}
    end;
handle(_, Probes) ->
    {ok, Probes}.

-spec poll(t()) -> {ok | cleared, t()}.
poll(#probes{code = Code, procs = Procs, recorder = Recorder, polled = Since} = Probes) ->
    Now = erlang:monotonic_time(),
    IsDue = erlang:convert_time_unit(Now - Since, native, millisecond) >= ?POLL_MS,
    MayPickUp = ferrotrace_vm:has_sessions() orelse ferrotrace_vm:has_witness(?MODULE),
    case IsDue andalso (ferrotrace_procs:is_intact(Procs) andalso ferrotrace_code:poll(Code, MayPickUp)) of
        false when not IsDue ->
            {ok, Probes};
        {ok, Modules, Polled} ->
            %% Calls to these modules since the last poll may be missing.
            Data = #{since => erlang:convert_time_unit(Since, native, nanosecond)},
            _ = [ferrotrace_recorder:note(Recorder, reloaded, undefined, Data#{module => Module}) || Module <- Modules],
            {ok, Probes#probes{code = Polled, polled = Now}};
        _ ->
            {cleared, Probes}
    end.

-spec keep_budget(t()) -> {ok | budget, t()}.
keep_budget(#probes{budget = none} = Probes) ->
    {ok, Probes};
keep_budget(#probes{budget = Budget, recorder = Recorder, code = Code, classes = Classes} = Probes) ->
    case ferrotrace_budget:tick(Recorder, Budget) of
        {ok, Next} ->
            {ok, Probes#probes{budget = Next}};
        hopeless ->
            {budget, Probes};
        {over, Excess, Heat, Next} ->
            mute(ferrotrace_budget:choose(Excess, Heat, Code, Classes), Probes#probes{budget = Next})
    end.

-spec mute({[ferrotrace_code:muted()], [ferrotrace_plan:class()]}, t()) -> {ok | budget, t()}.
mute({[], []}, Probes) ->
    {ok, Probes};
mute({Functions, Classes}, #probes{code = Code, procs = Procs, recorder = Recorder, budget = Budget} = Probes) ->
    Mute = fun() -> ferrotrace_code:mute(Functions, Code) end,
    #probes{code = Lighter, classes = Left} = Muted = announce(budget, Functions, Classes, Probes#probes{
        code = case Functions of [_, _, _ | _] -> ferrotrace_recorder:with_short_terms(Recorder, Mute); _ -> Mute() end,
        procs = if Classes =:= [] -> Procs; true -> ferrotrace_procs:mute(Classes, Procs) end,
        classes = Probes#probes.classes -- Classes
    }),
    case {ferrotrace_code:count(Lighter), Left} of
        {{_, 0}, []} -> {budget, Muted};
        _ -> {ok, Muted#probes{budget = ferrotrace_budget:restart(Recorder, Budget)}}
    end.

-spec announce(budget | return_frames, [ferrotrace_code:muted()], [ferrotrace_plan:class()], t()) -> t().
announce(Cause, Functions, Classes, #probes{recorder = Recorder, muted = Muted, muted_events = Events} = Probes) ->
    Data = #{cause => Cause, functions => Functions, events => Classes},
    _ = [ferrotrace_recorder:note(Recorder, muted, undefined, Data#{functions := Some}) || Some <- batches(Functions)],
    Probes#probes.printed orelse ferrotrace_own:warn("~ts.", [ferrotrace_line:muted(Data)]),
    Probes#probes{muted = lists:uniq(Muted ++ Functions), muted_events = Events ++ Classes}.

%% So many as fit in a record, whatever `max_term_bytes` is.
-spec batches([Item]) -> [[Item]].
batches(Items) when length(Items) =< 50 ->
    [Items];
batches(Items) ->
    {Batch, Rest} = lists:split(50, Items),
    [Batch | batches(Rest)].
