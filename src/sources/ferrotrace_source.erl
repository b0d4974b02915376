%% What a trace samples by itself, beside the events that the VM brings it.
%%
%% A source is a module with these callbacks, and a line in `ferrotrace_sources`, which gives it a
%% process of its own.
-module(ferrotrace_source).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export_type([context/0, occasion/0]).

-type context() :: #{
    recorder := ferrotrace_recorder:t(), plan := ferrotrace_plan:t(), account := ferrotrace_account:t()
}.
%% A source is asked when the trace starts, at each interval, before a snapshot, and at the end.
-type occasion() :: first | periodic | snapshot | last.

%% The milliseconds between its samples, or `off` if a trace with these options has no use for it.
-callback interval(ferrotrace_options:t()) -> pos_integer() | off.
-callback init(context()) -> State :: term().
%% Writes to the recorder what it has to say now.
-callback sample(occasion(), State) -> State.
