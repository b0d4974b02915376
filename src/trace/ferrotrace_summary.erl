%% The summary that `info` and `stop` give, from a recorder's counts and what the trace's process knows.
-module(ferrotrace_summary).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([current/1, final/3, of_stats/3]).

%% How long `info` waits for the drain's counts to catch up.
-define(FLUSH_MS, 200).

-spec current(ferrotrace_recording:t()) -> ferrotrace:summary().
current(#{recorder := none} = Recording) ->
    of_stats(Recording, ferrotrace_recorder:no_stats(), 0);
current(#{recorder := Recorder, options := Options} = Recording) ->
    %% Totals and the ring's span are as of the last sweep.
    _ =
        case Options of
            #{detail := Detail} when Detail =:= count; Detail =:= stats ->
                ferrotrace_recorder:flush(Recorder, ?FLUSH_MS);
            #{ring := _} -> ferrotrace_recorder:flush(Recorder, ?FLUSH_MS);
            #{} -> true
        end,
    #{accepted := Accepted, lost := Lost} = Stats = ferrotrace_recorder:stats(Recorder),
    of_stats(Recording, Stats, Accepted - Lost).

%% `Delivered` is the most events that any live reader got. It counts where nothing else keeps them.
-spec final(ferrotrace_recording:t(), ferrotrace_recorder:stats(), non_neg_integer() | all) -> ferrotrace:summary().
final(#{options := Options} = Recording, #{kept := Kept} = Stats, Delivered) ->
    case ferrotrace_options:is_durable(Options) orelse ferrotrace_options:is_counting(Options) of
        true -> of_stats(Recording, Stats, Kept);
        false -> of_stats(Recording, Stats, min(Kept, Delivered))
    end.

%% `Events` is how many of the events that passed the gates count as recorded.
-spec of_stats(ferrotrace_recording:t(), ferrotrace_recorder:stats(), Events :: non_neg_integer()) ->
    ferrotrace:summary().
of_stats(#{options := Options, report := Report} = Recording, Stats, Events) ->
    #{accepted := Accepted, refused := Refused} = Stats,
    Summary = (maps:merge(Report, maps:with([overwritten, bytes, untracked, reason], Stats)))#{
        events => Events,
        dropped => Accepted + Refused - Events,
        counts => counts(Recording),
        files => ferrotrace_recording:paths(Stats, Recording),
        options => Options
    },
    Optional = [
        ring_seconds(Stats), starting(Recording, Stats), counted(Recording), warnings(Recording), pushed(Options)
    ],
    lists:foldl(fun maps:merge/2, Summary, Optional).

-spec pushed(ferrotrace_options:t()) -> #{push => #{sent | dropped | queued => integer()}}.
pushed(#{push := #{counts := Counts}}) ->
    #{push => maps:map(fun(_, Place) -> counters:get(Counts, Place) end, #{sent => 1, dropped => 2, queued => 3})};
pushed(#{}) ->
    #{}.

-spec warnings(ferrotrace_recording:t()) -> #{warnings => [binary()]}.
warnings(#{warnings := []}) -> #{};
warnings(#{warnings := Warnings}) -> #{warnings => Warnings}.

-spec counted(ferrotrace_recording:t()) -> #{stats => [map()]}.
counted(#{options := #{detail := stats}, recorder := none}) -> #{stats => []};
counted(#{options := #{detail := stats}, recorder := Recorder}) ->
    #{stats => ferrotrace_recorder:statistics(Recorder)};
counted(#{}) -> #{}.

-spec ring_seconds(ferrotrace_recorder:stats()) -> #{ring_seconds => float()}.
ring_seconds(#{ring_span := nil}) -> #{};
ring_seconds(#{ring_span := Span}) -> #{ring_seconds => Span / 1.0e9}.

-spec starting(ferrotrace_recording:t(), ferrotrace_recorder:stats()) -> #{starting => ferrotrace_progress:t()}.
starting(#{starting := Progress}, #{reason := running}) when Progress =/= none -> #{starting => Progress};
starting(_, _) -> #{}.

-spec counts(ferrotrace_recording:t()) -> #{mfa() | atom() => pos_integer()}.
counts(#{recorder := none}) -> #{};
counts(#{recorder := Recorder}) -> maps:from_list(ferrotrace_recorder:totals(Recorder)).
