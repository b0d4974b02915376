%% Measures, once for the life of the node, the part of an event's cost that cannot be timed in place:
%% the VM's way from a traced function to a callback, and back.
-module(ferrotrace_calibration).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([prepare/1, callback_cost/0, probe/1]).

-define(STEPS, 500).
-define(ROUNDS, 7).

%% Measures the cost, if the plan has a budget and it is not known yet.
-spec prepare(ferrotrace_plan:t()) -> ok | ferrotrace:error().
prepare(#{uses_vm := true, options := #{budget := Budget}}) when is_number(Budget) ->
    case persistent_term:get(?MODULE, none) of
        %% This fails if the library is unloaded meanwhile, which must not end the registry.
        none -> try calibrate() catch error:Reason -> {error, {crashed, Reason}} end;
        _ -> ok
    end;
prepare(_) ->
    ok.

%% In nanoseconds. Call this only after `prepare/1`.
-spec callback_cost() -> float().
callback_cost() ->
    persistent_term:get(?MODULE).

-spec calibrate() -> ok | ferrotrace:error().
calibrate() ->
    {ok, Plan} = ferrotrace_plan:new(open, [], #{suspended => true, ring => 1 bsl 16, buffer => 1 bsl 16}),
    case ferrotrace_recording:open(Plan, ferrotrace_recording:new(Plan)) of
        {ok, #{recorder := Recorder}} -> persistent_term:put(?MODULE, measure(Recorder));
        {error, _} = Error -> Error
    end.

-spec measure(ferrotrace_recorder:t()) -> float().
measure(Recorder) ->
    Vm = ferrotrace_vm:open(ferrotrace_recorder:id(Recorder)),
    try
        Untraced = step(),
        ferrotrace_vm:set_functions(Vm, {?MODULE, probe, 1}, meta, []),
        %% The VM makes two callbacks for a call that is discarded.
        max(10.0, (step() - Untraced) / 2)
    after
        ferrotrace_vm:close(Vm),
        ferrotrace_recorder:finish(Recorder, stopped)
    end.

%% The quickest round is the one that was disturbed least.
-spec step() -> float().
step() ->
    Round = fun() ->
        Start = erlang:monotonic_time(nanosecond),
        loop(?STEPS),
        erlang:monotonic_time(nanosecond) - Start
    end,
    lists:min([Round() || _ <- lists:seq(1, ?ROUNDS)]) / ?STEPS.

-spec loop(non_neg_integer()) -> ok.
loop(0) -> ok;
loop(Steps) -> ?MODULE:probe(Steps), loop(Steps - 1).

-spec probe(term()) -> ok.
probe(_) ->
    ok.
