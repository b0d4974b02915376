-module(ferrotrace).
-include("ferrotrace_doc.hrl").
?MODULEDOC(
    "Traces a live node, within limits that make it safe to do so.\n\n"
    "    ferrotrace:calls(\"lists:seq/2 -> return\", 10).\n\n"
    "The application starts itself on first use. Paths are strings or binaries, times are\n"
    "milliseconds and sizes are bytes. Failure is `{error, Reason}`; see `format_error/1`."
).

-export([calls/2, calls/3, start/1, start/2, open/1, tracer/1, run/3, profile/1, profile/2]).
-export([update/2, stop/1, stop_all/0, info/1, list/0, suspend/1, resume/1, snapshot/2, mark/1]).
-export([stats/1, stats/2, follow/2, follow/3, requests/1, capture/2, capture/3]).
-export([fold/3, print/1, print/2, analyze/1, top/1, top/2, format_error/1]).
-export([spans/1, spans/2]).
-export([memory/1, memory/2, processes/1, processes/2, stacks/2, stacks/3, report/1, report/2]).
-export([dump/0, dump/1]).

-import(ferrotrace_shell, [explained/1]).

-export_type([trace/0, trace_ref/0, spec/0, limit/0, options/0, option/0, summary/0]).
-export_type([source/0, event/0, read_info/0, row/0, request/0, hop/0, path/0, error/0]).

%% Opaque to users.
-type trace() :: ferrotrace_registry:trace().
-type trace_ref() :: trace() | Name :: atom().
-type spec() ::
    unicode:chardata()
    | module()
    | function()
    | {module(), atom(), arity() | '_' | return_trace | [tuple()] | function()}
    | [spec()].
-type limit() :: pos_integer() | {pos_integer(), Milliseconds :: pos_integer()}.
%% Each function takes some of the options, as a list or as a map with the same keys.
-type options() :: [option()] | #{atom() => term()}.
-type option() :: destination_option() | subject_option() | limit_option() | print_option() | view_option().
-type destination_option() ::
    {file | ring_file, path()}
    | {overwrite, boolean()}
    | {rotate, {Bytes :: pos_integer(), Files :: pos_integer()}}
    | {ring | buffer, Bytes :: pos_integer()}
    | {subscriber, pid()}
    | {name, atom()}.
-type subject_option() ::
    {spec | within | follow, spec()}
    | {procs, term()}
    | {children | call_tree | suspended, boolean()}
    | {events, [send | 'receive' | procs | running | gc | ports | telemetry | log]}
    | {telemetry_keys, [atom() | [atom()]]}
    | {detail, full | minimal | stats | count | null}
    | {interval | sample_memory | sample_processes, Ms :: pos_integer()}
    | {sample_processes, once}
    | {sample_cpu, boolean() | 1..1000}
    | {spans, boolean()}
    | {sample_budget, Percent :: number() | infinity}
    | {push, #{atom() => term()} | [{atom(), term()}]}
    | {redact, [term()] | common | {common, [term()]}}
    | {triggers, [map() | [{atom(), term()}]]}.
-type limit_option() ::
    {max_events | max_time | max_bytes | max_rate | max_requests | follow_rate, pos_integer() | infinity}
    | {max_term_bytes, non_neg_integer()}
    | {budget, Percent :: number() | infinity}
    | {owner, pid() | none}.
-type print_option() ::
    {print, boolean() | io:device()}
    | {syntax, erlang | elixir}
    | {tree | strings, boolean()}
    | {only, {slower_than, Ms :: number()} | exceptions}
    | {width, pos_integer() | infinity}
    | {fields, [{atom(), [atom()]}] | #{atom() => [atom()]}}
    | {inspect, [{atom(), term()}]}.
-type view_option() ::
    {match | exclude, term()}
    | {last | limit, pos_integer() | infinity}
    | {by, function | line | module | process}
    | {callers, spec()}
    | {sort, atom()}
    | {samples | waiting | running, boolean()}
    %% These two are those of `ferrotrace_cluster`.
    | {load, boolean()}
    | {timeout, pos_integer()}.
-type path() :: string() | binary().
-type source() :: path() | [path()] | trace_ref().
-type event() :: tuple().
-type error() :: {error, Reason :: term()}.
-type summary() :: #{
    events := non_neg_integer(),
    dropped := non_neg_integer(),
    overwritten := non_neg_integer(),
    bytes := non_neg_integer(),
    functions := non_neg_integer(),
    muted := [{module(), atom(), arity() | '_'}],
    muted_now := [{module(), atom(), arity() | '_'} | atom()],
    deaf_triggers := [pos_integer()],
    counts := #{mfa() | atom() => pos_integer()},
    files := [path()],
    options := #{atom() => term()},
    reason := atom() | {write_error, file:posix()},
    atom() => term()
}.
-type read_info() :: #{
    complete := boolean(),
    events := non_neg_integer(),
    dropped := non_neg_integer(),
    problems := [binary()],
    atom() => term()
}.
%% Waiting, running, GC and unknown are parts of `total_ns`, and those with `own_` of `own_ns`.
%% A row of CPU samples has `samples` in place of `calls`, `wait_ns` and `max_ns`.
-type row() :: #{
    mfa := mfa(),
    calls => non_neg_integer(),
    own_ns := non_neg_integer(),
    total_ns := non_neg_integer(),
    wait_ns => non_neg_integer(),
    max_ns => non_neg_integer(),
    samples => non_neg_integer(),
    atom() => term()
}.
%% `time` is when it began, in nanoseconds since 1970. `duration_ns` is `undefined` if the entry call's end
%% is not in the trace, and `cut` says why anything else is missing.
-type request() :: #{
    entry := mfa(),
    shown := [term()],
    time := integer(),
    duration_ns := non_neg_integer() | undefined,
    processes := [pid()],
    hops := [hop()],
    cut => atom(),
    atom() => term()
}.
%% For a message that was not seen to be taken, `to` is as it was addressed, and `queued_ns` is `undefined`.
-type hop() :: #{
    kind := call | reply | cast | send,
    from := pid(),
    to := term(),
    message := term(),
    offset_ns := integer(),
    queued_ns := non_neg_integer() | undefined
}.

?DOC("As `calls/3` with no options.").
-spec calls(spec(), limit()) -> {ok, trace()} | error().
calls(Spec, Limit) ->
    calls(Spec, Limit, #{}).

?DOC(
    "Prints the events that `Spec` selects, for at most 15 seconds.\n\n"
    "`Limit` is a number of events, or `{Count, Ms}`, which ends the trace above that rate."
).
-spec calls(spec(), limit(), options()) -> {ok, trace()} | error().
calls(Spec, Limit, Options) ->
    explained(ferrotrace_launch:start({calls, Limit}, Spec, Options, 0)).

?DOC("As `stats/2` with no options.").
-spec stats(spec()) -> {ok, trace()} | error().
stats(Spec) ->
    stats(Spec, #{}).

?DOC(
    "Counts the calls that `Spec` selects, and prints a table of them every `interval`, for at most 15 seconds.\n\n"
    "    ferrotrace:stats(\"ets:lookup(Table, _) -> show(Table), duration\")."
).
-spec stats(spec(), options()) -> {ok, trace()} | error().
stats(Spec, Options) ->
    explained(ferrotrace_launch:start(stats, Spec, Options, 0)).

?DOC("As `follow/3` with no options.").
-spec follow(spec(), pos_integer()) -> {ok, trace()} | error().
follow(Entry, Count) ->
    follow(Entry, Count, #{}).

?DOC(
    "Follows the next `Count` calls that `Entry` selects through every process, and prints a tree for each.\n"
    "It runs for at most 15 seconds.\n\n"
    "    ferrotrace:follow(\"shop:request/1\", 3, #{only => {slower_than, 100}}).\n\n"
    "The options are those of `start/2`, and `spec`, whose calls inside a request are shown too."
).
-spec follow(spec(), pos_integer(), options()) -> {ok, trace()} | error().
follow(Entry, Count, Options) ->
    explained(ferrotrace_launch:follow(Entry, Count, Options)).

?DOC("As `start/2` with no options. `start/2` lists them.").
-spec start(spec()) -> {ok, trace()} | error().
start(Spec) ->
    start(Spec, #{}).

?DOC(
    "Records the events that `Spec` selects. With no destination, it keeps a 16 MiB ring.\n\n"
    "Where the events go:\n\n"
    "- `file` is a path, with `overwrite`, and `rotate => {Bytes, Files}`.\n"
    "- `ring` is the bytes of memory that keep the latest events. `ring_file` mirrors them in a file.\n"
    "- `subscriber` is a pid that gets them as messages.\n"
    "- `print` is `true` or a device. `syntax`, `tree`, `only`, `width`, `fields`, `strings` and `inspect`\n"
    "  are as for `print/2`.\n\n"
    "What is recorded:\n\n"
    "- `procs` is `all`, `new`, `existing`, or a list of pids and names. `children` adds what they spawn.\n"
    "- `events` is any of `send`, `'receive'`, `procs`, `running`, `gc`, `ports`, `telemetry` and `log`.\n"
    "  `telemetry_keys` names more of `telemetry`'s metadata.\n"
    "- `call_tree` records enough to rebuild stacks.\n"
    "- `detail` is `full`, `minimal`, `count`, `null`, or `stats`, which are written every `interval`.\n"
    "- `sample_cpu` is `true` or a rate. `sample_processes` and `sample_memory` are intervals.\n"
    "- `spans` counts the spans of `telemetry`, such as routes, queries and jobs.\n"
    "- `sample_budget` is the percent of one core that samples of processes and memory may take.\n"
    "- `push` sends CPU profiles to Pyroscope. It has `url`, `service`, `labels`, `headers` and `interval`.\n"
    "- `follow` is a spec whose calls begin requests, at most `follow_rate` a second and `max_requests` in all.\n"
    "- `within` is a spec, outside whose calls nothing is recorded.\n"
    "- `triggers` is a list of `#{on => Condition, do => Action}`. With `suspended`, recording waits for one.\n"
    "- `redact` says which values are never recorded: the usual secrets with `common`, which is the default,\n"
    "  those and more with `{common, Keys}`, or only those under a list of keys.\n\n"
    "Limits:\n\n"
    "- `budget` is the percent of the node's CPU that the trace may take, 5 by default.\n"
    "- `max_events`, `max_time` and `max_bytes` end the trace. `max_rate` drops events above so many a second.\n"
    "- `max_term_bytes` cuts an event's terms, and `buffer` is the memory for events on their way.\n"
    "- `owner` is a pid with which the trace ends, or `none`. `name` is an atom that stands for the trace."
).
-spec start(spec(), options()) -> {ok, trace()} | error().
start(Spec, Options) ->
    explained(ferrotrace_launch:start(start, Spec, Options, 0)).

?DOC("Starts a recorder that sets nothing in the VM. Give its `tracer/1` to `erlang:trace/3`.").
-spec open(options()) -> {ok, trace()} | error().
open(Options) ->
    explained(ferrotrace_launch:start(open, [], Options, 0)).

?DOC("The tracer module and state that lead to a trace's recorder.").
-spec tracer(trace_ref()) -> {ferrotrace_tracer, State :: term()} | error().
tracer(Trace) ->
    while_running(Trace, fun ferrotrace_recorder:tracer/1).

?DOC("Traces `Fun` and the processes that it spawns. What it raises is raised again afterwards.").
-spec run(fun(() -> Result), spec(), options()) -> {ok, Result, summary()} | error().
run(Fun, Spec, Options) when is_function(Fun, 0) ->
    explained(ferrotrace_run:run(Fun, Spec, Options));
run(Other, _, _) ->
    explained({error, {bad_fun, 0, Other}}).

?DOC("As `capture/3` with no options.").
-spec capture(fun(() -> Result), spec()) -> {ok, Result, [event()]} | error().
capture(Fun, Spec) ->
    capture(Fun, Spec, #{}).

?DOC(
    "Runs `Fun` as `run/3` does, and gives its events, for a test to assert on.\n"
    "Unless it also writes a `file`, it redacts nothing by default.\n\n"
    "    {ok, 3, [{trace_ts, _, call, {lists, sum, [[1, 2]]}, _}]} =\n"
    "        ferrotrace:capture(fun() -> lists:sum([1, 2]) end, \"lists:sum/1\")."
).
-spec capture(fun(() -> Result), spec(), options()) -> {ok, Result, [event()]} | error().
capture(Fun, Spec, Options) when is_function(Fun, 0) ->
    explained(ferrotrace_run:capture(Fun, Spec, Options));
capture(Other, _, _) ->
    explained({error, {bad_fun, 0, Other}}).

?DOC("As `profile/2` with no options.").
-spec profile
    (Ms :: pos_integer()) -> {ok, summary()} | error();
    (fun(() -> Result)) -> {ok, Result} | error().
profile(MsOrFun) ->
    profile(MsOrFun, #{}).

?DOC(
    "Prints what the node does for the next `Ms`, from samples of its CPU and its processes. The options\n"
    "are those of `start/2` and `top/2`, and `spec`, which is none by default.\n\n"
    "With a `Fun`, runs that, and prints where it and the processes that it spawns spent their time. The\n"
    "options are those of `run/3` and `top/2`, and `spec`, which is every function by default."
).
-spec profile
    (Ms :: pos_integer(), options()) -> {ok, summary()} | error();
    (fun(() -> Result), options()) -> {ok, Result} | error().
profile(Fun, Options) when is_function(Fun, 0) ->
    explained(ferrotrace_profile:profile(Fun, Options));
profile(Ms, Options) when is_integer(Ms) ->
    case ferrotrace_values:is_valid(max_time, Ms) of
        true -> explained(ferrotrace_profile:profile_node(Ms, Options));
        false -> explained({error, {bad_option, max_time, Ms}})
    end;
profile(Other, _) ->
    explained({error, {bad_fun, 0, Other}}).

?DOC(
    "Changes a running trace. Its ring and files go on, and after an error it is as it was.\n\n"
    "`Changes` has any of `spec`, `procs`, `events`, `budget` and `max_time`, which counts from now."
).
-spec update(trace_ref(), Changes :: options()) -> ok | error().
update(Trace, Changes) ->
    explained(ferrotrace_launch:update(Trace, Changes, apply)).

?DOC("Ends a trace, and returns once all is written. The last 100 ended traces answer too.").
-spec stop(trace_ref()) -> {ok, summary()} | error().
stop(Trace) ->
    explained(ferrotrace_registry:stop(Trace)).

?DOC("Ends every trace of Ferrotrace's, and nobody else's.").
-spec stop_all() -> ok.
stop_all() ->
    ferrotrace_registry:stop_all().

?DOC("The summary so far.").
-spec info(trace_ref()) -> summary() | error().
info(Trace) ->
    explained(ferrotrace_registry:info(Trace)).

?DOC("The running traces, oldest first.").
-spec list() -> [trace()].
list() ->
    ferrotrace_registry:list().

?DOC("Closes the gate: events are neither recorded nor counted. Triggers still see them.").
-spec suspend(trace_ref()) -> ok | error().
suspend(Trace) ->
    while_running(Trace, fun(Recorder) -> ferrotrace_recorder:suspend(Recorder, true) end).

?DOC("Opens the gate.").
-spec resume(trace_ref()) -> ok | error().
resume(Trace) ->
    while_running(Trace, fun(Recorder) -> ferrotrace_recorder:suspend(Recorder, false) end).

?DOC("Writes the ring as an ordinary trace file, while recording goes on.").
-spec snapshot(trace_ref(), path()) -> {ok, summary()} | error().
snapshot(Trace, Path) ->
    explained(ferrotrace_read:snapshot(Trace, Path)).

?DOC("Puts a note of the program's own in every running trace. Nearly free when there is none.").
-spec mark(term()) -> ok.
mark(Term) ->
    ferrotrace_tracer:mark(Term).

?DOC(
    "Folds over the events of files or of a ring, in time order.\n\n"
    "An event is the tuple that `erl_tracer` sends with `monotonic_timestamp`, or one of\n"
    "Ferrotrace's own records, `{ferrotrace, Kind, Data, Time}`."
).
-spec fold(fun((event(), Acc) -> Acc), Acc, source()) -> {ok, Acc, read_info()} | error().
fold(Fun, Acc, Source) when is_function(Fun, 2) ->
    explained(ferrotrace_read:fold(Fun, Acc, Source));
fold(Other, _, _) ->
    explained({error, {bad_fun, 2, Other}}).

?DOC("The requests that a trace has followed, with their hops, in the order in which they began.").
-spec requests(source()) -> {ok, [request()], read_info()} | error().
requests(Source) ->
    explained(ferrotrace_read:requests(Source)).

?DOC("As `print/2` with no options.").
-spec print(source()) -> ok | error().
print(Source) ->
    print(Source, #{}).

?DOC(
    "Prints files or a ring.\n\n"
    "- `print` is a device, and `syntax` is `erlang` or `elixir`.\n"
    "- `tree` draws each call or request with all that it did.\n"
    "- `only` is `{slower_than, Ms}` or `exceptions`.\n"
    "- `match` and `exclude` are regular expressions, and `last` is a number of lines or trees.\n"
    "- `width` is about how many characters a line's terms get.\n"
    "- `fields` names those to show of a record or struct, as in `#{user => [id, name]}`.\n"
    "- `strings => false` writes every list of integers as numbers. `inspect` has options for Elixir's `inspect/2`."
).
-spec print(source(), options()) -> ok | error().
print(Source, Options) ->
    explained(ferrotrace_read:print(Source, Options)).

?DOC("A row for each function of files or a ring, with its calls and times, the most own time first.").
-spec analyze(source()) -> {ok, [row()], read_info()} | error().
analyze(Source) ->
    explained(ferrotrace_views:analyze(Source)).

?DOC("As `top/2` with no options.").
-spec top(source()) -> ok | error().
top(Source) ->
    top(Source, #{}).

?DOC(
    "Prints where the time went, or with `waiting` where processes waited.\n\n"
    "The other options are `by`, `callers`, `sort`, `limit`, `samples`, `print` and `syntax`."
).
-spec top(source(), options()) -> ok | error().
top(Source, Options) ->
    explained(ferrotrace_views:show(top, Source, Options)).

?DOC("As `memory/2` with no options.").
-spec memory(source()) -> ok | error().
memory(Source) ->
    memory(Source, #{}).

?DOC("Prints what grew, and who holds it. The options are `limit`, `interval`, `print` and `syntax`.").
-spec memory(source(), options()) -> ok | error().
memory(Source, Options) ->
    explained(ferrotrace_views:show(memory, Source, Options)).

?DOC("As `processes/2` with no options.").
-spec processes(source()) -> ok | error().
processes(Source) ->
    processes(Source, #{}).

?DOC(
    "Prints the processes that lead in the samples of `sample_processes`.\n\n"
    "The options are `sort` (`mailbox`, `memory` or `reductions`), `limit`, `print` and `syntax`."
).
-spec processes(source(), options()) -> ok | error().
processes(Source, Options) ->
    explained(ferrotrace_views:show(processes, Source, Options)).

?DOC("As `spans/2` with no options.").
-spec spans(source()) -> ok | error().
spans(Source) ->
    spans(Source, #{}).

?DOC(
    "Prints the routes, queries, jobs and other spans that `spans => true` has counted, the most time first.\n\n"
    "The options are `limit`, `print` and `syntax`."
).
-spec spans(source(), options()) -> ok | error().
spans(Source, Options) ->
    explained(ferrotrace_views:show(spans, Source, Options)).

?DOC("As `dump/1` with no options.").
-spec dump() -> ok | error().
dump() ->
    dump(#{}).

?DOC(
    "Prints every process of this node, grouped by its stack and with whom it waits for, the biggest group first.\n\n"
    "The options are `limit`, which is a number of groups, `print` and `syntax`."
).
-spec dump(options()) -> ok | error().
dump(Options) ->
    explained(ferrotrace_profile:dump(Options)).

?DOC("As `stacks/3` with no options.").
-spec stacks(source(), path()) -> ok | error().
stacks(Source, Path) ->
    stacks(Source, Path, #{}).

?DOC(
    "Writes the folded stacks of a flame graph to a file, as speedscope and `flamegraph.pl` read them.\n\n"
    "The options are `samples`, `waiting`, `running`, `overwrite`, `syntax`, and `print`, for notes."
).
-spec stacks(source(), path(), options()) -> ok | error().
stacks(Source, Path, Options) ->
    explained(ferrotrace_views:stacks(Source, Path, Options)).

?DOC("As `report/2` with no options.").
-spec report(source()) -> ok | error().
report(Source) ->
    report(Source, #{}).

?DOC(
    "Prints what is wrong in files or a ring. With `file`, it also writes a page to share, which opens offline.\n\n"
    "The other options are `overwrite`, `redact`, which is `common` by default, `print` and `syntax`."
).
-spec report(source(), options()) -> ok | error().
report(Source, Options) ->
    explained(ferrotrace_views:show(report, Source, Options)).

?DOC("One sentence on a `Reason` or `{error, Reason}`: what is wrong, and the fix.").
-spec format_error(term()) -> string().
format_error(Reason) ->
    ferrotrace_error:format(Reason).

-spec while_running(trace_ref(), fun((ferrotrace_recorder:t()) -> Result)) -> Result | error().
while_running(Trace, Fun) ->
    case ferrotrace_registry:recorder(Trace) of
        {ok, Recorder} -> Fun(Recorder);
        {error, _} = Error -> explained(Error)
    end.
