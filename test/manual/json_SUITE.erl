%% The whole shape of every command's JSON, which programs are written against. Add to these, and never take away.
-module(json_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-import(ft_json, [assert_shape/2, of_command/1]).

-needs({stacks, [t_profile]}).

all() -> ft:cases(?MODULE).

init_per_testcase(_, Config) -> ft_cluster:start(Config).
end_per_testcase(_, Config) -> ft_cluster:stop(Config).

fixture(Name) -> filename:join([os:getenv("FERROTRACE_ROOT"), "test/fixtures", Name ++ ".ftr"]).

%%% The parts that several commands have

merged(Maps) -> lists:foldl(fun maps:merge/2, #{}, Maps).
integers(Keys) -> maps:from_keys(Keys, integer).
or_null(Shape) -> {either, [Shape, null]}.
strings() -> {any_number_of, string}.
gauge() -> integers([first, last, min, max, growth]).
function() -> #{module => string, function => string, arity => integer}.
with_notes(Shape) -> Shape#{dropped => integer, complete => boolean, muted => strings(), notes => strings()}.

call_row(Subject) ->
    Figures = integers([calls, own_ns, own_run_ns, own_wait_ns, own_gc_ns, own_unknown_ns, unattributed_ns, total_ns,
        run_ns, wait_ns, gc_ns, unknown_ns, max_ns, unfinished]),
    Percentiles = maps:from_keys([p50_ns, p90_ns, p99_ns], or_null(integer)),
    merged([#{name => string, muted => boolean}, Figures, Percentiles, Subject]).

%% The VM's own work has rows with no subject.
sample_rows(Subject) ->
    Row = (integers([samples, own_ns, own_gc_ns, total_samples, total_ns]))#{name => string},
    [{either, [maps:merge(Row, Subject), Row]}].

sampled_processes() -> #{pid => or_null(string), processes => integer, hottest => or_null(string)}.

process_table() ->
    ByScheduler = fun(Shape) -> maps:from_keys([normal, dirty_cpu, dirty_io], Shape) end,
    #{
        nodes => [#{node => string, duration_ns => integer, samples => integer, processes => gauge(),
            busy => ByScheduler(or_null(number)), run_queues => ByScheduler(gauge())}],
        processes => [#{name => string, pid => or_null(string), processes => integer, mailbox => gauge(),
            memory => gauge(), reductions => gauge(), reduction_rate => integer, status => or_null(string),
            stack => strings(), current => boolean, estimated => boolean}]
    }.

findings() ->
    #{
        findings => {any_number_of,
            #{kind => string, subject => string, text => string, evidence => strings(), next => string}},
        doubts => {any_number_of, #{text => string, next => string}},
        unseen => [#{what => string, option => string}]
    }.

statistics() ->
    Row = (function())#{name => string, key => strings(), calls => integer, rate => number, counted_ns => integer,
        sum => number, exceptions => integer, histogram => [integers([from_ns, calls])]},
    #{duration_ns => integer, rows => [maps:merge(Row, integers([p50_ns, p90_ns, p99_ns, max_ns]))]}.

request_row() ->
    #{text => string, count => integer, duration_ns => or_null(integer), queued_ns => or_null(integer),
        critical => boolean, outlasts_reply => boolean, children => {any_number_of, fun request_row/0}}.

figures() ->
    (integers([muted, muted_now, events, dropped, bytes, functions]))#{
        reason => string, destinations => [string], deaf_triggers => {any_number_of, integer}}.

%%% Files

timed(Config) ->
    Path = ft:path("timed.ftr", Config),
    Work = fun() -> ft_subject:id(1), ft_subject:point({point, 1, 2}), self() ! sent, receive sent -> ok end end,
    Spec = "ft_subject:id -> return, ft_subject:point(Point) -> show(Point)",
    {ok, _, _} = ferrotrace:run(Work, Spec, #{file => Path, events => [send]}),
    Path.

with_a_gap(Config) ->
    Path = ft:path("gap.ftr", Config),
    Options = #{file => Path, max_rate => 1},
    {ok, _, _} = ferrotrace:run(fun() -> ft_subject:count(1, 100) end, "ft_subject:id", Options),
    Path.

t_info(Config) ->
    Trace = #{file => string, header => {values, string}, reason => string, overwritten => integer, totals => #{}},
    assert_shape(#{events => integer, dropped => integer, complete => boolean, first => string, last => string,
        duration_ns => integer, counts => {values, integer}, records => {values, integer},
        gaps => [#{offset_ns => integer, count => integer, cause => string}], traces => [Trace]},
        of_command(["info", with_a_gap(Config)])).

t_print(Config) ->
    {0, Text} = ft_record:cli(["print", "--json", "--tree", timed(Config)]),
    [Call, Return, Shown, Send] = [maps:remove(initial_call, Event) || Event <- ft_json:decode(Text)],
    Event = #{time => string, offset_ns => integer, monotonic_ns => integer, node => string, pid => string,
        event => string, depth => integer, text => string},
    assert_shape(merged([Event, function(), #{args => [string]}]), Call),
    assert_shape(merged([Event, function(), #{extra => string, duration_ns => integer}]), Return),
    assert_shape(merged([Event, function(), #{shown => [string], match_result => string}]), Shown),
    assert_shape(Event#{message => string, extra => string}, Send).

t_print_of_a_gap_and_of_a_followed_message(Config) ->
    First = fun(Tag, Path) ->
        {0, Text} = ft_record:cli(["print", "--json", "--event", Tag, Path]),
        hd(ft_json:decode(Text))
    end,
    Event = #{time => string, offset_ns => integer, monotonic_ns => integer, node => string, event => string,
        message => string, text => string},
    assert_shape(Event#{dropped => integer}, First("gap", with_a_gap(Config))),
    assert_shape(Event#{pid => string, label => string},
        First("seq_trace", fixture("v1-samples"))).

t_top_of_calls(Config) ->
    Path = timed(Config),
    Check = fun(Flags, Subject) ->
        assert_shape(with_notes(#{rows => [call_row(Subject)], unattributed_ns => integer}),
            of_command(["top", Path | Flags]))
    end,
    Check([], function()),
    Check(["--by", "module"], #{module => string}),
    Check(["--by", "process"], #{pid => string}),
    Check(["--callers", "*"], (function())#{caller => or_null(string)}).

t_top_of_samples(_) ->
    Check = fun(Flags, Subject) ->
        #{rows := Rows} = Table = of_command(["top", "--samples", fixture("v1-samples") | Flags]),
        assert_shape(with_notes(#{rows => sample_rows(Subject), samples => integer, cpu_ns => integer}), Table),
        ?assert(lists:any(fun(Row) -> maps:keys(Subject) -- maps:keys(Row) =:= [] end, Rows))
    end,
    Check([], function()),
    Check(["--by", "module"], #{module => string}),
    Check(["--by", "process"], sampled_processes()),
    Check(["--callers", "*"], (function())#{caller => or_null(string)}).

t_memory(_) ->
    Allocator = maps:merge(maps:from_keys([blocks, block_bytes, carriers, carrier_bytes], gauge()),
        integers([allocs, frees, reallocs])),
    Trace = #{node => string, unexplained => or_null(integer), interval_ns => integer,
        intervals => [#{offset_ns => integer, samples => integer, kinds => {values, gauge()}}],
        kinds => [#{name => string, bytes => gauge()}],
        allocators => [Allocator#{name => string}],
        tables => [#{name => string, owner => string, bytes => gauge(), binaries => gauge(), measure => string,
            rows => gauge()}],
        processes => [#{name => string, heap => gauge(), binaries => gauge(), collections => integer,
            mailbox => or_null(gauge())}]},
    assert_shape(with_notes(#{traces => [Trace]}), of_command(["memory", fixture("v1-samples")])).

t_processes(_) ->
    assert_shape(with_notes(process_table()), of_command(["processes", fixture("v1-samples")])).

t_stats_of_a_file(_) ->
    assert_shape(with_notes(statistics()), of_command(["stats", fixture("v1-samples-stats")])).

t_report(_) ->
    #{findings := [_ | _]} = Report = of_command(["report", fixture("v1-secrets")]),
    assert_shape(with_notes((findings())#{file => null}), Report).

span_row() ->
    #{kind => string, name => string, calls => integer, errors => integer, total_ns => integer, p50_ns => integer,
        p99_ns => integer, max_ns => integer}.

t_diff(Config) ->
    Path = timed(Config),
    Row = #{name => string, before_ns => integer, after_ns => integer, noise => boolean},
    Span = #{kind => string, name => string, before => or_null(span_row()), 'after' => or_null(span_row()), noise => boolean},
    Shape = #{measure => string, rows => [Row], spans => {any_number_of, Span}, notes => strings()},
    assert_shape(Shape, of_command(["diff", Path, Path])).

t_flame_and_export(_) ->
    Output = ["-o", "/dev/null", fixture("v1-samples")],
    assert_shape(with_notes(#{file => string}), of_command(["flame" | Output])),
    assert_shape(with_notes(#{file => string}), of_command(["export", "--to", "perfetto" | Output])).

%%% Nodes

%% The values on standard output.
of_node(Command, Arguments, Config) ->
    {_, Text} = detached_SUITE:cli(Command, ["--json" | Arguments], Config),
    ft_json:decode(re:replace(Text, "(?m)^ferrotrace: .*$", "", [global])).

by_node(Shape) -> [#{nodes => {values, Shape}}].

serve(Config) ->
    ft_peer:call(ft_cluster:node(a, with, Config), fun() ->
        spawn(fun Loop() -> ?MODULE:request(), timer:sleep(5), Loop() end)
    end).

request() -> application:which_applications(), lists:sum(lists:seq(1, 100000)).

t_profile(Config) ->
    serve(Config),
    Cpu = #{rows => sample_rows(function()), samples => integer, cpu_ns => integer,
        cpu_by_process => sample_rows(sampled_processes()), spans => {any_number_of, span_row()},
        waits => {any_number_of, #{processes => number, wait_ns => or_null(integer), kind => string, doing => string,
            place => string}}},
    assert_shape([with_notes(merged([Cpu, process_table(), findings()]))],
        of_node("profile", ["--max-time", "1s", "--sample-cpu", "1000"], Config)).

t_dump(Config) ->
    Members = #{name => string, processes => integer, pid => or_null(string)},
    Frame = #{function => string, file => or_null(string), line => or_null(integer)},
    Group = #{node => string, processes => integer, kinds => [Members], status => string, doing => string,
        waits_for => or_null(string), mailbox => or_null(integer), stack => {any_number_of, Frame}},
    serve(Config),
    assert_shape([with_notes(#{groups => [Group]})], of_node("dump", [], Config)).

t_follow(Config) ->
    serve(Config),
    Hop = #{kind => string, from => string, to => string, message => string, offset_ns => integer,
        queued_ns => or_null(integer)},
    Request = #{entry => string, shown => strings(), time => string, duration_ns => integer, cut => or_null(string),
        processes => [string], hops => [Hop], tree => request_row()},
    assert_shape([#{requests => [Request]}], of_node("follow", ["json_SUITE:request", "-n", "1"], Config)).

t_stats_of_a_node(Config) ->
    serve(Config),
    Tables = of_node("stats", ["json_SUITE:request -> duration", "--max-time", "1s", "--interval", "10s"], Config),
    assert_shape((statistics())#{total => boolean}, lists:last(Tables)).

t_record(Config) ->
    serve(Config),
    Arguments = ["json_SUITE:request", "--max-events", "1", "-o", ft:path("run.ftr", Config)],
    assert_shape(by_node((figures())#{file => string}), of_node("record", Arguments, Config)).

t_start_update_status_snapshot_stop_and_unload(Config) ->
    ft_cluster:node(a, with, Config),
    Trace = (figures())#{name => string, snapshots => integer},
    Check = fun(Command, Arguments, Shape) -> assert_shape(by_node(Shape), of_node(Command, Arguments, Config)) end,
    Check("start", ["--name", "night", "ft_subject:id"], Trace#{folder => string}),
    Check("update", ["night", "ft_subject:point"], Trace),
    Check("status", [], #{traces => [Trace]}),
    Check("snapshot", ["-o", ft:path("now.ftr", Config)], (figures())#{file => string}),
    Check("stop", ["-o", ft:path("fetched", Config)], (figures())#{name => string, files => [string]}),
    Check("unload", [], #{unloaded => boolean}).

t_a_node_that_fails(Config) ->
    assert_shape(by_node(#{error => string}), of_node("status", [], Config)).
