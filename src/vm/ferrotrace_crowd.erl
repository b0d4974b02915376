%% Says whether the node has so many processes that their flags have to be changed one at a time.
-module(ferrotrace_crowd).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([is_crowded/0]).

%% Changing the flags of all processes at once stops the node for about a microsecond for each.
-define(MOST_AT_ONCE, 10000).

-spec is_crowded() -> boolean().
is_crowded() ->
    erlang:system_info(process_count) > ?MOST_AT_ONCE.
