%% Measures, once for the life of the node, what tracing costs on this machine.
-module(ferrotrace_calibration).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([prepare/1, costs/0, probe/1]).

-export_type([costs/0]).

-define(STEPS, 500).
-define(ROUNDS, 7).

%% In nanoseconds.
-type costs() :: #{callback := float(), event := float(), byte := float()}.

%% Measures the costs, if the plan has a budget and they are not known yet.
-spec prepare(ferrotrace_plan:t()) -> ok | ferrotrace:error().
prepare(#{options := #{budget := Budget}}) when is_number(Budget) ->
    case persistent_term:get(?MODULE, none) of
        none -> calibrate();
        _ -> ok
    end;
prepare(_) ->
    ok.

%% Call this only after `prepare/1`.
-spec costs() -> costs().
costs() ->
    persistent_term:get(?MODULE).

-spec calibrate() -> ok | ferrotrace:error().
calibrate() ->
    {ok, Plan} = ferrotrace_plan:new(open, [], #{ring => 1 bsl 20, buffer => 8 bsl 20}),
    case ferrotrace_recording:open(Plan, ferrotrace_recording:new(Plan)) of
        {ok, #{recorder := Recorder}} -> persistent_term:put(?MODULE, measure(Recorder));
        {error, _} = Error -> Error
    end.

-spec measure(ferrotrace_recorder:t()) -> costs().
measure(Recorder) ->
    Vm = ferrotrace_vm:open(ferrotrace_recorder:id(Recorder)),
    try
        Untraced = step(x),
        ferrotrace_vm:set_functions(Vm, {?MODULE, probe, 1}, meta, []),
        {Small, Large} = {step(x), step(lists:seq(1, 100))},
        ferrotrace_recorder:suspend(Recorder, true),
        %% The VM makes two callbacks for a call that is discarded.
        Discarded = step(x),
        #{
            callback => max(10.0, (Discarded - Untraced) / 2),
            event => max(10.0, Small - Discarded),
            byte => max(0.0, (Large - Small) / 100)
        }
    after
        ferrotrace_vm:close(Vm),
        ferrotrace_recorder:finish(Recorder, stopped)
    end.

%% The quickest round is the one that was disturbed least.
-spec step(term()) -> float().
step(Argument) ->
    Round = fun() ->
        Start = erlang:monotonic_time(nanosecond),
        loop(?STEPS, Argument),
        erlang:monotonic_time(nanosecond) - Start
    end,
    lists:min([Round() || _ <- lists:seq(1, ?ROUNDS)]) / ?STEPS.

-spec loop(non_neg_integer(), term()) -> ok.
loop(0, _) -> ok;
loop(Steps, Argument) -> ?MODULE:probe(Argument), loop(Steps - 1, Argument).

-spec probe(term()) -> ok.
probe(_) ->
    ok.
