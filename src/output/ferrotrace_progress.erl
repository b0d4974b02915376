%% What a slow start still has to do, and that in words.
-module(ferrotrace_progress).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([text/1]).

-export_type([t/0]).

%% It is loading code, or has so many modules and processes still to change.
-type t() :: loading | #{modules := non_neg_integer(), processes := non_neg_integer()}.

-spec text(t()) -> io_lib:chars().
text(loading) -> "starting: loading code and finding what to trace";
text(#{modules := 0, processes := Processes}) -> io_lib:format("starting: processes to go: ~b", [Processes]);
text(#{modules := Modules}) -> io_lib:format("starting: modules to go: ~b", [Modules]).
