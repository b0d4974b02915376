%% The views of a whole source that the command has too: memory, processes, a flame graph's stacks,
%% and a report.
%% native/nif/src/digests.rs makes them.
-module(ferrotrace_digest).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([memory/2, processes/2, stacks/3, report/2, findings/2]).

-define(MAX_ROWS, (1 bsl 60)).

-spec memory(ferrotrace:source(), ferrotrace:options()) -> ok | ferrotrace:error().
memory(Source, Options) ->
    show(memory, Source, Options, fun(#{limit := Limit} = Checked) ->
        Interval = case Checked of #{interval := Ms} -> Ms * 1000000; #{} -> nil end,
        #{limit => min(Limit, ?MAX_ROWS), interval => Interval}
    end).

-spec processes(ferrotrace:source(), ferrotrace:options()) -> ok | ferrotrace:error().
processes(Source, Options) ->
    show(processes, Source, Options, fun(#{limit := Limit} = Checked) ->
        #{limit => min(Limit, ?MAX_ROWS), sort => maps:get(sort, Checked, nil)}
    end).

-spec stacks(ferrotrace:source(), ferrotrace:path(), ferrotrace:options()) -> ok | ferrotrace:error().
stacks(Source, Path, Options) ->
    Settings = fun(#{overwrite := Overwrite} = Checked) ->
        Target = #{path => ferrotrace_path:native(Path), overwrite => Overwrite},
        (maps:with([samples, running], Checked))#{target => Target}
    end,
    case ferrotrace_path:is_path(Path) of
        true -> show(stacks, Source, Options, Settings);
        false -> {error, {bad_path, Path}}
    end.

-spec report(ferrotrace:source(), ferrotrace:options()) -> ok | ferrotrace:error().
report(Source, Options) ->
    show(report, Source, Options, fun(#{redact := Redact, overwrite := Overwrite} = Checked) ->
        Page =
            case Checked of
                #{file := Path} -> #{path => ferrotrace_path:expand(Path, 0), overwrite => Overwrite};
                #{} -> nil
            end,
        #{redact => ferrotrace_secrets:settings(Redact), page => Page, is_bare => false}
    end).

%% Only the lines of the findings, for a trace that has just been recorded with the redaction that was wanted.
-spec findings(ferrotrace:source(), IsElixir :: boolean()) -> {ok, [binary()]} | ferrotrace:error().
findings(Source, IsElixir) ->
    Settings = #{redact => ferrotrace_secrets:settings([]), page => nil, is_bare => true},
    case ferrotrace_read:result(Source, {digest, {report, Settings}, IsElixir}) of
        {ok, [{lines, Lines}], _} -> {ok, Lines};
        {error, _} = Error -> Error
    end.

-spec show(ferrotrace_options:mode(), ferrotrace:source(), ferrotrace:options(), fun((map()) -> map())) ->
    ok | ferrotrace:error().
show(Kind, Source, Options, Settings) ->
    case ferrotrace_options:check(Kind, Options) of
        {ok, #{syntax := Syntax} = Checked} ->
            case ferrotrace_read:result(Source, {digest, {Kind, Settings(Checked)}, Syntax =:= elixir}) of
                {ok, [{nothing, _}], _} when Kind =:= stacks -> {error, no_stacks};
                {ok, [{nothing, _}], _} when Kind =:= report -> {error, empty_trace};
                {ok, [{nothing, Why}], #{problems := Problems}} -> print([], [Why | Problems], Checked);
                {ok, [{lines, Lines}], #{problems := Problems}} -> print(Lines, Problems, Checked);
                {error, _} = Error -> Error
            end;
        {error, _} = Error ->
            Error
    end.

-spec print([binary()], Notices :: [binary()], ferrotrace_options:t()) -> ok.
print(Lines, Notices, #{print := _} = Options) ->
    ferrotrace_printer:put_lines(Lines, Notices, ferrotrace_printer:new(Options));
print(_, _, #{}) ->
    ok.
