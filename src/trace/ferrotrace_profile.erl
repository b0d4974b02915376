%% Records a fun, or the whole node for a while, and prints where the time went. Or it records the node
%% once, and prints where its processes are.
-module(ferrotrace_profile).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([profile/2, profile_node/2, dump/1]).

-define(EVENTS, [running, gc, procs]).

-spec profile(fun(() -> Result), ferrotrace:options()) -> {ok, Result} | ferrotrace:error().
profile(Fun, Options) ->
    with_file(Options, of_fun, fun(Given, View) -> run(Fun, Given, View) end).

-spec profile_node(pos_integer(), ferrotrace:options()) -> {ok, ferrotrace:summary()} | ferrotrace:error().
profile_node(Ms, Options) ->
    case with_file(Options, overview, fun(Given, View) -> sample(Ms, Given, View) end) of
        {ok, #{files := Files} = Summary} -> {ok, Summary#{files := lists:filter(fun filelib:is_file/1, Files)}};
        {error, _} = Error -> Error
    end.

-spec dump(ferrotrace:options()) -> ok | ferrotrace:error().
dump(Options) ->
    try
        View = ferrotrace_views:prepare(dump, Options),
        ferrotrace_run:with_file(#{}, fun(WithFile) -> sample_once(WithFile, View) end)
    of
        {ok, _} -> ok;
        {error, _} = Error -> Error
    catch
        throw:Reason -> {error, Reason}
    end.

%% Parts the options of the table from those of the trace, which gets a temporary file if it has none.
-spec with_file(ferrotrace:options(), of_fun | overview, fun((map(), ferrotrace_views:t()) -> Result)) ->
    Result | ferrotrace:error().
with_file(Options, Kind, Record) ->
    try
        {All, ForTable} = {ferrotrace_options:as_map(Options), ferrotrace_options:known(top) -- [waiting]},
        {ferrotrace_views:prepare(Kind, maps:with(ForTable, All)), maps:without(ForTable, All)}
    of
        {View, Given} -> ferrotrace_run:with_file(Given, fun(WithFile) -> Record(WithFile, View) end)
    catch
        throw:Reason -> {error, Reason}
    end.

-spec sample(pos_integer(), map(), ferrotrace_views:t()) ->
    {ok, ferrotrace:summary()} | ferrotrace:error().
sample(Ms, Given, View) ->
    Defaults = (ferrotrace_preset:profile(Ms))#{owner => self()},
    case ferrotrace_launch:start(start, maps:get(spec, Given, []), maps:merge(Defaults, maps:remove(spec, Given)), 0) of
        {ok, Trace} ->
            %% The time counts from here, as the start takes a moment. A refusal means that it has ended.
            _ = ferrotrace_launch:update(Trace, #{max_time => Ms}, apply),
            _ = ferrotrace_registry:await_end(Trace),
            print_after(ferrotrace_registry:stop(Trace), View);
        {error, _} = Error ->
            Error
    end.

-spec sample_once(map(), ferrotrace_views:t()) -> {ok, ferrotrace:summary()} | ferrotrace:error().
sample_once(Given, View) ->
    Options = (ferrotrace_preset:dump())#{owner => self()},
    case ferrotrace_launch:start(start, [], maps:merge(Given, Options), 0) of
        {ok, Trace} ->
            _ = ferrotrace_registry:await_end(Trace),
            print_after(ferrotrace_registry:stop(Trace), View);
        {error, _} = Error ->
            Error
    end.

-spec print_after({ok, ferrotrace:summary()} | ferrotrace:error(), ferrotrace_views:t()) ->
    {ok, ferrotrace:summary()} | ferrotrace:error().
print_after({ok, #{files := Files} = Summary}, View) ->
    case ferrotrace_views:print(View, Files) of
        ok -> {ok, Summary};
        {error, _} = Error -> Error
    end;
print_after({error, _} = Error, _) ->
    Error.

-spec run(fun(() -> Result), map(), ferrotrace_views:t()) ->
    {ok, Result} | ferrotrace:error().
run(Fun, Given, View) ->
    Defaults = #{call_tree => true, detail => minimal, events => ?EVENTS},
    %% Work that ends in an exception has its table too.
    Attempt = fun() -> try {ok, Fun()} catch Class:Reason:Stack -> {Class, Reason, Stack} end end,
    Options = with_procs(maps:merge(Defaults, maps:remove(spec, Given))),
    case ferrotrace_run:run(Attempt, maps:get(spec, Given, all), Options) of
        {ok, Outcome, #{files := Files}} ->
            case {ferrotrace_views:print(View, Files), Outcome} of
                {_, {Class, Reason, Stack}} -> erlang:raise(Class, Reason, Stack);
                {ok, _} -> Outcome;
                {{error, _} = Error, _} -> Error
            end;
        {error, {already_traced, {gc, _}}} when not is_map_key(events, Given) ->
            run(Fun, Given#{events => ?EVENTS -- [gc]}, View);
        {error, _} = Error ->
            Error
    end.

%% Spawns and exits tell which processes outlive the fun. A bad `events` is left for the trace to refuse.
-spec with_procs(map()) -> map().
with_procs(#{events := Events} = Options) when length(Events) >= 0 ->
    case lists:member(procs, Events) of
        true -> Options;
        false -> Options#{events := Events ++ [procs]}
    end;
with_procs(Options) ->
    Options.
