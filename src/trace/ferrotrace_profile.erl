%% Says where the time of a recording went.
-module(ferrotrace_profile).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([analyze/1, top/2, profile/2, profile_node/2]).

-define(REPORT, #{
    by => function, callers => [], sort => nil, elixir => false, samples => false, overview => nil, limit => nil,
    of_fun => false
}).
%% How many functions the profile of a node shows, so that all of it fits on a screen.
-define(NODE_ROWS, 10).
-define(EVENTS, [running, gc, procs]).

-type print() :: fun((ferrotrace:source()) -> ok | ferrotrace:error()).

-spec analyze(ferrotrace:source()) -> {ok, [ferrotrace:row()], ferrotrace:read_info()} | ferrotrace:error().
analyze(Source) ->
    case read(Source, ?REPORT) of
        {ok, [{Rows, Notes}], Info} -> {ok, Rows, Info#{notes => Notes}};
        {ok, [{Rows, Notes, Unattributed}], Info} -> {ok, Rows, Info#{notes => Notes, unattributed_ns => Unattributed}};
        {error, _} = Error -> Error
    end.

-spec top(ferrotrace:source(), ferrotrace:options()) -> ok | ferrotrace:error().
top(Source, Options) ->
    try table(Options) of Print -> Print(Source) catch throw:Reason -> {error, Reason} end.

%% Throws what is wrong with the options.
-spec table(ferrotrace:options()) -> print().
table(Options) ->
    table(Options, #{}).

-spec table(ferrotrace:options(), Report :: map()) -> print().
table(Options, Given) ->
    #{by := By, limit := Limit, syntax := Syntax} = Checked = ok(ferrotrace_options:check(top, Options)),
    Report = #{
        by => By,
        callers => lists:map(fun callee/1, ok(ferrotrace_spec:parse(maps:get(callers, Checked, [])))),
        sort => maps:get(sort, Checked, nil),
        elixir => Syntax =:= elixir,
        samples => maps:get(samples, Checked, false),
        overview => nil,
        of_fun => false,
        limit => min(Limit, 1 bsl 60)
    },
    fun(Source) -> print(Source, maps:merge(Report, Given), Checked) end.

-spec print(ferrotrace:source(), map(), ferrotrace_options:t()) -> ok | ferrotrace:error().
print(Source, Report, #{print := _} = Options) ->
    case read_with_findings(Source, Report) of
        {ok, [Lines], #{problems := Problems}} ->
            ferrotrace_printer:put_lines(Lines, Problems, ferrotrace_printer:new(Options));
        {error, _} = Error ->
            Error
    end;
print(_, _, #{}) ->
    ok.

-spec read_with_findings(ferrotrace:source(), map()) -> {ok, [term()], ferrotrace:read_info()} | ferrotrace:error().
read_with_findings(Source, #{overview := nil} = Report) ->
    read(Source, Report);
read_with_findings(Source, #{elixir := IsElixir} = Report) ->
    case ferrotrace_digest:findings(Source, IsElixir) of
        {ok, Lines} -> read(Source, Report#{overview := Lines});
        {error, _} = Error -> Error
    end.

-spec ok({ok, Value} | ferrotrace:error()) -> Value.
ok({ok, Value}) -> Value;
ok({error, Reason}) -> throw(Reason).

-spec callee(ferrotrace_rule:t()) -> {binary() | nil, binary() | nil, arity() | nil}.
callee(#{source := Source, modules := Modules, function := Function, arity := Arity, negated := Negated}) ->
    Name = fun
        (any) when not Negated -> nil;
        ({Kind, Text}) when not Negated, (Kind =:= name orelse Kind =:= variable) -> Text;
        (_) -> throw({bad_spec, Source, "'callers' takes modules and functions by name"})
    end,
    {Name(Modules), Name(Function), if Arity =:= any -> nil; true -> Arity end}.

-spec read(ferrotrace:source(), map()) -> {ok, [term()], ferrotrace:read_info()} | ferrotrace:error().
read(Source, Report) ->
    ferrotrace_read:result(Source, {profile, Report}).

-spec profile(fun(() -> Result), ferrotrace:options()) -> {ok, Result} | ferrotrace:error().
profile(Fun, Options) ->
    Table = fun(Given) -> table(Given, #{of_fun => true}) end,
    with_file(Options, Table, fun(Given, Print) -> run(Fun, Given, Print) end).

-spec profile_node(pos_integer(), ferrotrace:options()) -> {ok, ferrotrace:summary()} | ferrotrace:error().
profile_node(Ms, Options) ->
    Table = fun(Given) -> table(maps:merge(#{limit => ?NODE_ROWS}, Given), #{samples => true, overview => []}) end,
    case with_file(Options, Table, fun(Given, Print) -> sample(Ms, Given, Print) end) of
        {ok, #{files := Files} = Summary} -> {ok, Summary#{files := lists:filter(fun filelib:is_file/1, Files)}};
        {error, _} = Error -> Error
    end.

%% Parts the options of the table from those of the trace, which gets a temporary file if it has none.
-spec with_file(ferrotrace:options(), fun((map()) -> Print), fun((map(), Print) -> Result)) ->
    Result | ferrotrace:error().
with_file(Options, Table, Record) ->
    try
        {All, ForTable} = {ferrotrace_options:as_map(Options), ferrotrace_options:known(top)},
        {Table(maps:with(ForTable, All)), maps:without(ForTable, All)}
    of
        {Print, Given} -> ferrotrace_run:with_file(Given, fun(WithFile) -> Record(WithFile, Print) end)
    catch
        throw:Reason -> {error, Reason}
    end.

-spec sample(pos_integer(), map(), print()) ->
    {ok, ferrotrace:summary()} | ferrotrace:error().
sample(Ms, Given, Print) ->
    Interval = max(100, min(1000, Ms div 5)),
    Defaults = #{
        sample_cpu => true, sample_processes => Interval, sample_memory => Interval, events => [log],
        owner => self()
    },
    case ferrotrace_launch:start(start, maps:get(spec, Given, []), maps:merge(Defaults, maps:remove(spec, Given)), 0) of
        {ok, Trace} ->
            %% The time counts from here, as the start takes a moment. A refusal means that it has ended.
            _ = ferrotrace_launch:update(Trace, #{max_time => Ms}, apply),
            _ = ferrotrace_registry:await_end(Trace),
            print_after(ferrotrace_registry:stop(Trace), Print);
        {error, _} = Error ->
            Error
    end.

-spec print_after({ok, ferrotrace:summary()} | ferrotrace:error(), print()) ->
    {ok, ferrotrace:summary()} | ferrotrace:error().
print_after({ok, #{files := Files} = Summary}, Print) ->
    case Print(Files) of
        ok -> {ok, Summary};
        {error, _} = Error -> Error
    end;
print_after({error, _} = Error, _) ->
    Error.

-spec run(fun(() -> Result), map(), print()) ->
    {ok, Result} | ferrotrace:error().
run(Fun, Given, Print) ->
    Defaults = #{call_tree => true, detail => minimal, events => ?EVENTS},
    %% Work that ends in an exception has its table too.
    Attempt = fun() -> try {ok, Fun()} catch Class:Reason:Stack -> {Class, Reason, Stack} end end,
    Options = with_procs(maps:merge(Defaults, maps:remove(spec, Given))),
    case ferrotrace_run:run(Attempt, maps:get(spec, Given, all), Options) of
        {ok, Outcome, #{files := Files}} ->
            case {Print(Files), Outcome} of
                {_, {Class, Reason, Stack}} -> erlang:raise(Class, Reason, Stack);
                {ok, _} -> Outcome;
                {{error, _} = Error, _} -> Error
            end;
        {error, {already_traced, {gc, _}}} when not is_map_key(events, Given) ->
            run(Fun, Given#{events => ?EVENTS -- [gc]}, Print);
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
