%% Runs each of a trace's sources in a process, so that a slow one holds nothing else up. They have high
%% priority, as they matter most on a node where a process of normal priority waits long for its turn.
-module(ferrotrace_sources).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([start/1, sample/2, stop/1]).

-export_type([t/0]).

-define(SOURCES, [
    ferrotrace_cpu,
    ferrotrace_definitions,
    ferrotrace_entries,
    ferrotrace_hints,
    ferrotrace_intervals,
    ferrotrace_levels,
    ferrotrace_memory,
    ferrotrace_names,
    ferrotrace_pauses,
    ferrotrace_processes,
    ferrotrace_push,
    ferrotrace_spans
]).
%% How long a trace waits for the samples that it asks for.
-define(PATIENCE_MS, 500).
%% These keep house, and do so no more often than the trace's pulse.
-define(HOUSEKEEPERS, [ferrotrace_cpu, ferrotrace_definitions, ferrotrace_names]).

-type t() :: [pid()].

-record(runner, {
    source :: module(),
    state :: term(),
    interval :: pos_integer(),
    %% When the last periodic sample was due, in monotonic milliseconds.
    due :: integer()
}).

%% Returns once the first samples are taken. The sources end with the calling process.
-spec start(ferrotrace_source:context()) -> t().
start(#{plan := #{options := Options} = Plan} = Context) ->
    {Trace, Pulse} = {self(), ferrotrace_plan:pulse(Plan)},
    Run = fun(Source, Own) ->
        monitor(process, Trace),
        Interval = case lists:member(Source, ?HOUSEKEEPERS) of true -> max(Own, Pulse); false -> Own end,
        %% Samples fall on the moments at which traces tick, so that a scheduler wakes once for all.
        Due = Pulse * floor(erlang:monotonic_time(millisecond) / Pulse),
        loop(#runner{source = Source, state = Source:init(Context), interval = Interval, due = Due})
    end,
    Wanted = [{Source, Source:interval(Options)} || Source <- ?SOURCES],
    Sources = [
        ferrotrace_own:spawn(fun() -> Run(Source, Interval) end, [{priority, high}])
     || {Source, Interval} <- Wanted, Interval =/= off
    ],
    sample(first, Sources),
    Sources.

-spec stop(t()) -> ok.
stop(Sources) ->
    sample(last, Sources),
    lists:foreach(fun(Pid) -> exit(Pid, kill) end, Sources).

%% Asks all sources at once, and waits a short time for them.
-spec sample(ferrotrace_source:occasion(), t()) -> ok.
sample(Occasion, Sources) ->
    Ask = fun(Pid) ->
        Alias = monitor(process, Pid, [{alias, reply_demonitor}]),
        Pid ! {sample, Occasion, Alias},
        Alias
    end,
    Deadline = erlang:monotonic_time(millisecond) + ?PATIENCE_MS,
    lists:foreach(fun(Alias) -> await(Alias, Deadline) end, lists:map(Ask, Sources)).

-spec await(reference(), integer()) -> term().
await(Alias, Deadline) ->
    receive
        Alias -> ok;
        {'DOWN', Alias, _, _, _} -> ok
    after max(0, Deadline - erlang:monotonic_time(millisecond)) ->
        demonitor(Alias, [flush]),
        receive Alias -> ok after 0 -> ok end
    end.

%% Samples that are overdue are left out, and the later ones keep their times.
-spec loop(#runner{}) -> ok.
loop(#runner{source = Source, state = State, interval = Interval, due = Last} = Runner) ->
    Now = erlang:monotonic_time(millisecond),
    Next = Last + Interval * (1 + max(0, Now - Last) div Interval),
    Timer = erlang:start_timer(Next, self(), sample, [{abs, true}]),
    receive
        {timeout, Timer, sample} ->
            loop(Runner#runner{state = take(Source, periodic, State), due = Next});
        {sample, Occasion, Alias} ->
            Sampled = take(Source, Occasion, State),
            Alias ! Alias,
            _ = erlang:cancel_timer(Timer),
            receive {timeout, Timer, sample} -> ok after 0 -> ok end,
            loop(Runner#runner{state = Sampled});
        {'DOWN', _, _, _, _} ->
            ok
    end.

%% A node at its limit on processes has no room for a helper just then, and may have at the next sample.
-spec take(module(), ferrotrace_source:occasion(), State) -> State.
take(Source, Occasion, State) ->
    try Source:sample(Occasion, State) catch error:system_limit -> State end.
