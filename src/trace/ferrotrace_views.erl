%% Shows a whole source, as the command does. It turns the options of each view into what
%% native/nif/src/reading/request.rs reads, and prints the lines that come back.
-module(ferrotrace_views).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([analyze/1, show/3, stacks/3, prepare/2, print/2]).

-export_type([t/0]).

-define(MAX_ROWS, (1 bsl 60)).

%% `of_fun` is `top` for a trace that has ended with its fun. `stacks` has the path of its file.
-type kind() :: top | of_fun | overview | memory | processes | report | dump | spans | {stacks, ferrotrace:path()}.
-opaque t() :: {ferrotrace_reader:view(), ferrotrace_options:t()}.

-spec analyze(ferrotrace:source()) -> {ok, [ferrotrace:row()], ferrotrace:read_info()} | ferrotrace:error().
analyze(Source) ->
    case ferrotrace_read:items(Source, rows) of
        {ok, [Missing, Keys | Rows], Info} ->
            {ok, [maps:from_list(lists:zip(Keys, Values)) || Values <- Rows], maps:merge(Info, Missing)};
        {error, _} = Error ->
            Error
    end.

-spec stacks(ferrotrace:source(), ferrotrace:path(), ferrotrace:options()) -> ok | ferrotrace:error().
stacks(Source, Path, Options) ->
    case ferrotrace_path:is_path(Path) of
        true -> show({stacks, Path}, Source, Options);
        false -> {error, {bad_path, Path}}
    end.

-spec show(kind(), ferrotrace:source(), ferrotrace:options()) -> ok | ferrotrace:error().
show(Kind, Source, Options) ->
    try prepare(Kind, Options) of View -> print(View, Source) catch throw:Reason -> {error, Reason} end.

%% Throws what is wrong with the options.
-spec prepare(kind(), ferrotrace:options()) -> t().
prepare(overview, Options) ->
    {{top, Table}, Checked} = prepare(top, Options),
    Limit = case ferrotrace_options:as_map(Options) of #{limit := _} -> map_get(limit, Table); #{} -> nil end,
    {{overview, Table#{limit := Limit}}, Checked};
prepare(of_fun, Options) ->
    {{top, Table}, Checked} = prepare(top, Options),
    {{top, Table#{of_fun := true}}, Checked};
prepare({stacks, Path}, Options) ->
    #{overwrite := Overwrite} = Checked = ok(ferrotrace_options:check(stacks, Options)),
    Target = #{path => ferrotrace_path:native(Path), overwrite => Overwrite},
    {{stacks, (maps:with([samples, waiting, running], Checked))#{target => Target}}, Checked};
prepare(Kind, Options) ->
    Checked = ok(ferrotrace_options:check(Kind, Options)),
    {{Kind, settings(Kind, Checked)}, Checked}.

-spec settings(top | memory | processes | report | dump | spans, ferrotrace_options:t()) -> map().
settings(top, #{by := By, limit := Limit} = Checked) ->
    #{
        by => By,
        callers => lists:map(fun callee/1, ok(ferrotrace_spec:parse(maps:get(callers, Checked, [])))),
        sort => maps:get(sort, Checked, nil),
        samples => maps:get(samples, Checked, false),
        waiting => maps:get(waiting, Checked, false),
        of_fun => false,
        limit => min(Limit, ?MAX_ROWS)
    };
settings(memory, #{limit := Limit} = Checked) ->
    Interval = case Checked of #{interval := Ms} -> Ms * 1000000; #{} -> nil end,
    #{limit => min(Limit, ?MAX_ROWS), interval => Interval};
settings(processes, #{limit := Limit} = Checked) ->
    #{limit => min(Limit, ?MAX_ROWS), sort => maps:get(sort, Checked, nil)};
settings(Kind, Checked) when Kind =:= dump; Kind =:= spans ->
    #{limit => min(maps:get(limit, Checked, ?MAX_ROWS), ?MAX_ROWS)};
settings(report, #{redact := Redact, overwrite := Overwrite} = Checked) ->
    Page =
        case Checked of
            #{file := Path} -> #{path => ferrotrace_path:expand(Path, 0), overwrite => Overwrite};
            #{} -> nil
        end,
    #{redact => ferrotrace_secrets:settings(Redact), page => Page}.

-spec callee(ferrotrace_rule:t()) -> {binary() | nil, binary() | nil, arity() | nil}.
callee(#{source := Source, modules := Modules, function := Function, arity := Arity, negated := Negated}) ->
    Name = fun
        (any) when not Negated -> nil;
        ({Kind, Text}) when not Negated, (Kind =:= name orelse Kind =:= variable) -> Text;
        (_) -> throw({bad_spec, Source, "'callers' takes modules and functions by name"})
    end,
    {Name(Modules), Name(Function), if Arity =:= any -> nil; true -> Arity end}.

-spec ok({ok, Value} | ferrotrace:error()) -> Value.
ok({ok, Value}) -> Value;
ok({error, Reason}) -> throw(Reason).

-spec print(t(), ferrotrace:source()) -> ok | ferrotrace:error().
print({{Kind, _}, Options}, _) when not is_map_key(print, Options), (Kind =:= top orelse Kind =:= overview) ->
    ok;
print({{Kind, _} = View, #{syntax := Syntax} = Options}, Source) ->
    case ferrotrace_read:items(Source, {view, Syntax, View}) of
        {ok, [{nothing, _}], _} when Kind =:= stacks -> {error, no_stacks};
        {ok, [{nothing, _}], _} when Kind =:= report -> {error, empty_trace};
        {ok, [{nothing, Why}], #{problems := Problems}} -> put_lines([], [Why | Problems], Options);
        {ok, Lines, #{problems := Problems}} -> put_lines(Lines, Problems, Options);
        {error, _} = Error -> Error
    end.

-spec put_lines([binary()], Notices :: [binary()], ferrotrace_options:t()) -> ok.
put_lines(Lines, Notices, #{print := _} = Options) ->
    ferrotrace_printer:put_lines(Lines, Notices, ferrotrace_printer:new(Options));
put_lines(_, _, #{}) ->
    ok.
