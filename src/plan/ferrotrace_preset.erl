%% The options that a function and the command of the same name both record with, unless they are given others.
-module(ferrotrace_preset).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([profile/1, live/0, dump/0]).

%% For a profile of a node that lasts so long. It gets five samples of processes and memory, or one a second.
-spec profile(Milliseconds :: pos_integer()) -> map().
profile(Ms) ->
    Interval = max(100, min(1000, Ms div 5)),
    #{sample_cpu => true, sample_processes => Interval, sample_memory => Interval, spans => true, events => [log]}.

%% For the live view, which may be left open for hours.
-spec live() -> map().
live() ->
    (profile(5000))#{sample_budget => 1}.

%% The trace ends with its one sample. The time is for a node on which that cannot be taken.
-spec dump() -> map().
dump() ->
    #{sample_processes => once, max_time => 60000}.
