-module(ferrotrace_tracer).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(
    "A tracer module for `erlang:trace/3` and everything built on it.\n\n"
    "With a local pid or port as its state, it delivers exactly what `erl_tracer` delivers:\n\n"
    "    erlang:trace(Pid, true, [call, {tracer, ferrotrace_tracer, self()}])"
).

%% Earlier releases have the behaviour but do not declare its callbacks.
-if(?OTP_RELEASE >= 27).
-behaviour(erl_tracer).
-endif.

-export([enabled/3, trace/5, enabled_running_procs/3, trace_running_procs/5]).

%% For Ferrotrace's other modules. The VM ties a library to one module, so they have to be here.
-export([
    recorder_open/1, recorder_end/2, recorder_release/1, recorder_suspend/2, recorder_hold/2,
    recorder_flush/2, recorder_stats/1, recorder_totals/1, recorder_reading/1, recorder_clock/2,
    recorder_undescribed/2, recorder_describe/3, recorder_snapshot/4, recorder_note/4,
    recorder_signal/1, recorder_check_slow_calls/1, hide/1, reader_open/3, reader_next/1, reader_close/1,
    recorder_guard_frames/1, recorder_sample/4, recorder_node/2, reader_items/2, protect_tracer/1,
    recorder_forget_frames/1, recorder_limit_terms/2, recorder_update/3,
    reader_lines/2, format_remark/2, mark/1, loaded/0, recorder_hit/4, log/4, os_cpu_time/0, is_hidden/1,
    recorder_new_modules/1, recorder_define/3, dirty_schedulers_are_quiet/0,
    recorder_statistics/1, recorder_end_interval/1, recorder_review_requests/1, read_heap/1,
    recorder_add_cookie/2, recorder_add_configuration/2, recorder_set_code_path/2, is_secret_name/2, read_records/1,
    recorder_mute/3, recorder_take_log_time/1, hidden/0, recorder_add_secret_key/2, recorder_pull/1,
    load_library/1, is_alive/1, recorder_take_spans/4, recorder_request_processes/1, recorder_choose_entries/2,
    push_open/2, push_read/4, push_next/1, push_answered/2, push_counts/1,
    cpu_prepare/0, cpu_check/3, cpu_start/3, cpu_tick/2, cpu_handler_time/0
]).

-export_type([handle/0]).

-on_load(load/0).

-type handle() :: reference().

-define(HUGE_INTEGER, (1 bsl (8 * 4096))).
-define(LOAD_ERROR, {?MODULE, load_error}).

?DOC("Called by the VM to ask whether an event is wanted.").
-spec enabled(Tag :: atom(), State :: term(), Tracee :: term()) -> trace | discard | remove.
enabled(_Tag, _State, _Tracee) ->
    erlang:nif_error(not_loaded()).

?DOC("Called by the VM with each wanted event.").
-spec trace(Tag :: atom(), State :: term(), Tracee :: term(), Message :: term(), map()) -> ok.
trace(_Tag, _State, _Tracee, _Message, _Options) ->
    erlang:nif_error(not_loaded()).

%% The behaviour's declaration demands this pair. The VM calls NIFs only, so it never uses them.
?DOC(false).
-spec enabled_running_procs(atom(), term(), term()) -> trace | discard | remove.
enabled_running_procs(Tag, State, Tracee) ->
    enabled(Tag, State, Tracee).

?DOC(false).
-spec trace_running_procs(atom(), term(), term(), term(), map()) -> ok.
trace_running_procs(Tag, State, Tracee, Message, Options) ->
    trace(Tag, State, Tracee, Message, Options).

?DOC(false).
-spec recorder_open(map()) -> {ok, pos_integer(), handle()} | {error, term()}.
recorder_open(_Settings) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_end(handle(), atom()) -> ok.
recorder_end(_Handle, _Reason) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_release(handle()) -> ok.
recorder_release(_Handle) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_pull(handle()) -> binary().
recorder_pull(_Handle) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_suspend(handle(), boolean()) -> ok.
recorder_suspend(_Handle, _Suspended) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_hold(handle(), boolean()) -> ok.
recorder_hold(_Handle, _Held) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_update(handle(), map(), [{binary(), binary()}]) -> ok.
recorder_update(_Handle, _Selection, _Header) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_limit_terms(handle(), non_neg_integer()) -> ok.
recorder_limit_terms(_Handle, _Bytes) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_forget_frames(handle()) -> ok.
recorder_forget_frames(_Handle) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_guard_frames(handle()) -> boolean().
recorder_guard_frames(_Handle) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_flush(handle(), non_neg_integer()) -> boolean().
recorder_flush(_Handle, _Timeout) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_stats(handle()) -> #{atom() => term()}.
recorder_stats(_Handle) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_totals(handle()) -> [{mfa() | atom(), pos_integer()}].
recorder_totals(_Handle) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_statistics(handle()) -> [map()].
recorder_statistics(_Handle) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_end_interval(handle()) -> ok.
recorder_end_interval(_Handle) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_mute(handle(), [term()], boolean()) -> ok.
recorder_mute(_Handle, _Mutes, _IsMuted) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_take_log_time(handle()) -> non_neg_integer().
recorder_take_log_time(_Handle) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_add_cookie(handle(), binary()) -> ok.
recorder_add_cookie(_Handle, _Cookie) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_add_secret_key(handle(), binary()) -> ok.
recorder_add_secret_key(_Handle, _Name) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_add_configuration(handle(), {Key :: term(), Value :: term()}) -> ok.
recorder_add_configuration(_Handle, _Entry) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_set_code_path(handle(), [{Folder :: binary(), IsOtp :: boolean()}]) -> ok.
recorder_set_code_path(_Handle, _Folders) -> erlang:nif_error(not_loaded()).

%% This is asked while a spec is parsed, which is before a missing library is reported.
?DOC(false).
-spec is_secret_name(binary(), {[binary()], boolean(), [binary()]}) -> boolean().
is_secret_name(_Name, _Keys) -> loaded() =/= ok.

?DOC(false).
-spec read_records(binary()) -> [{Name :: binary(), Fields :: [binary()]}].
read_records(_Path) -> erlang:nif_error(not_loaded()).

%% For tests. Gives the kinds of term that are read straight from the heap from now on.
?DOC(false).
-spec read_heap(boolean()) -> [binary()].
read_heap(_IsAllowed) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_reading(handle()) -> map().
recorder_reading(_Handle) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_clock(handle(), {Monotonic :: integer(), Wall :: integer()}) -> ok.
recorder_clock(_Handle, _Clock) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_node(handle(), {node(), Creation :: integer()}) -> ok.
recorder_node(_Handle, _Identity) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_undescribed(handle(), pos_integer()) -> [pid()].
recorder_undescribed(_Handle, _Most) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_describe(handle(), pid() | port(), [{binary(), binary()}]) -> ok.
recorder_describe(_Handle, _Pid, _Known) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_new_modules(handle()) -> [module()].
recorder_new_modules(_Handle) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_define(handle(), atom(), {binary(), binary(), [binary()]}) -> ok.
recorder_define(_Handle, _Name, _Definition) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_snapshot(handle(), binary(), boolean(), {integer(), integer()}) ->
    {ok, Events :: integer(), Dropped :: integer(), Bytes :: integer(), Span :: integer()}
    | {error, term()}.
recorder_snapshot(_Handle, _Path, _Overwrite, _Clock) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_note(handle(), atom(), pid() | undefined, map()) -> ok.
recorder_note(_Handle, _Kind, _About, _Data) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_sample(handle(), atom(), pid() | undefined, map()) -> ok.
recorder_sample(_Handle, _Kind, _About, _Data) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_hit(handle(), pos_integer(), pid() | undefined, integer()) -> boolean().
recorder_hit(_Handle, _Trigger, _About, _Value) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_review_requests(handle()) -> map().
recorder_review_requests(_Handle) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_request_processes(handle()) -> [pid()].
recorder_request_processes(_Handle) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_choose_entries(handle(), [pid()]) -> ok.
recorder_choose_entries(_Handle, _Pids) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_take_spans(handle(), pos_integer(), boolean(), boolean()) -> [map()].
recorder_take_spans(_Handle, _Unit, _HasSessions, _IsLast) -> erlang:nif_error(not_loaded()).

%% With no library there is no trace to tell.
?DOC(false).
-spec log(Severity :: 0..7, pid(), map(), Label :: term()) -> ok.
log(_Severity, _Logger, _Event, _Label) -> ok.

?DOC(false).
-spec os_cpu_time() -> non_neg_integer().
os_cpu_time() -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec dirty_schedulers_are_quiet() -> boolean().
dirty_schedulers_are_quiet() -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec push_open(binary(), [{binary(), binary()}]) -> {ok, handle()} | {error, binary()}.
push_open(_Service, _Labels) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec push_read(handle(), handle(), non_neg_integer(), boolean()) -> boolean().
push_read(_Pusher, _Recorder, _Queue, _IsComplete) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec push_next(handle()) -> {Target :: binary(), Body :: binary()} | nil.
push_next(_Pusher) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec push_answered(handle(), pos_integer() | binary()) -> binary() | nil.
push_answered(_Pusher, _Outcome) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec push_counts(handle()) -> {non_neg_integer(), non_neg_integer(), non_neg_integer()}.
push_counts(_Pusher) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec cpu_prepare() -> {ok, handle()} | {error, atom()}.
cpu_prepare() -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec cpu_check(handle(), [mfa()], mfa()) -> boolean().
cpu_check(_Prepared, _Stack, _InitialCall) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec cpu_start(handle(), handle(), pos_integer()) -> ok | {error, atom()}.
cpu_start(_Handle, _Prepared, _Hertz) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec cpu_tick(non_neg_integer(), non_neg_integer()) -> ok | {error, atom()}.
cpu_tick(_AtomCount, _Purges) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec cpu_handler_time() -> non_neg_integer().
cpu_handler_time() -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_signal(handle()) -> ok.
recorder_signal(_Handle) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec recorder_check_slow_calls(handle()) -> ok.
recorder_check_slow_calls(_Handle) -> erlang:nif_error(not_loaded()).

%% With no library there is no trace to hide from.
?DOC(false).
-spec hide(pid()) -> ok.
hide(_Pid) -> ok.

?DOC(false).
-spec hidden() -> [pid()].
hidden() -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec is_hidden(pid()) -> boolean().
is_hidden(_Pid) -> erlang:nif_error(not_loaded()).

%% Unlike `is_process_alive/1`, it never waits for the process.
?DOC(false).
-spec is_alive(pid()) -> boolean().
is_alive(_Pid) -> erlang:nif_error(not_loaded()).

%% With no library there is no tracer to protect.
?DOC(false).
-spec protect_tracer(pid() | none) -> ok.
protect_tracer(_Pid) -> ok.

?DOC(false).
-spec reader_open(tuple(), term(), non_neg_integer()) -> {ok, handle()} | {error, term()}.
reader_open(_Origin, _Request, _AtomRoom) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec reader_next(handle()) -> {ok, map()} | {error, term()}.
reader_next(_Reader) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec reader_items(handle(), non_neg_integer()) -> {ok, {[term()], Problems :: [binary()]}} | {error, term()}.
reader_items(_Reader, _AtomRoom) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec reader_lines(handle(), [term()]) -> {ok, [{binary(), integer() | nil}]}.
reader_lines(_Reader, _Answers) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec format_remark(tuple(), map()) -> binary().
format_remark(_Remark, _Style) -> erlang:nif_error(not_loaded()).

?DOC(false).
-spec reader_close(handle()) -> ok.
reader_close(_Reader) -> erlang:nif_error(not_loaded()).

%% With no library there is no trace to mark.
?DOC(false).
-spec mark(term()) -> ok.
mark(_Term) -> ok.

?DOC(false).
-spec loaded() -> ok | {error, {nif_not_loaded, binary()}}.
loaded() ->
    case persistent_term:get(?LOAD_ERROR, none) of
        none -> ok;
        _ -> {error, not_loaded()}
    end.

%% Always succeeds: a failing on_load stops a release in embedded mode from booting. A copy that a
%% controller has brought has no priv folder, and `ferrotrace_loader` gives it the library afterwards.
-spec load() -> ok.
load() ->
    case get(ferrotrace_loader) =:= installing orelse load_library(filename:join(priv_dir(), "ferrotrace_nif")) of
        {error, Why} ->
            Text = unicode:characters_to_binary(io_lib:format(
                "Ferrotrace's native library did not load (~ts). "
                "Build it for this platform with 'mix deps.compile ferrotrace --force' or "
                "'rebar3 compile', and ship the application's priv folder.",
                [Why]
            )),
            persistent_term:put(?LOAD_ERROR, Text);
        _ ->
            ok
    end.

?DOC(false).
-spec load_library(file:filename()) -> ok | {error, Why :: string()}.
load_library(Library) ->
    %% Terms for the library to check its idea of their layout on: literals, and some on the heap.
    Samples = [atom, self(), list_to_port("#Port<0.0>"), -5, 1 bsl 58, [], [x], {}],
    Closure = fun() -> Library end,
    Shapes = [{self()}, {a, b}, erlang:make_tuple(70, Library), [self(), b], #{a => self()}, 1.5, 1 bsl 70, make_ref(),
        <<"a">>, <<1:1>>, binary:copy(<<0>>, 100), Closure, fun lists:seq/2],
    Boxed = boxed_samples(Library),
    %% And terms that it compares with.
    Bounds = [-?HUGE_INTEGER, ?HUGE_INTEGER, <<>>],
    Alias = alias(),
    true = unalias(Alias),
    Identifiers = [self(), list_to_port("#Port<0.70000>"), make_ref(), Alias],
    case erlang:load_nif(Library, {Samples, Shapes, Bounds, Closure, Identifiers, Boxed}) of
        ok ->
            true = keep_resource_type(),
            _ = persistent_term:erase(?LOAD_ERROR),
            ok;
        {error, {_, Why}} ->
            {error, Why}
    end.

%% Terms of each kind that the library may read from the heap, if it finds them laid out as it expects.
%% The first of each list is its model.
-spec boxed_samples(term()) ->
    {[map()], [float()], [bitstring()], [reference()], [function()], [bitstring()]}.
boxed_samples(Any) ->
    Monitor = monitor(process, self(), [{alias, demonitor}]),
    true = demonitor(Monitor),
    Big = binary:copy(<<"sample">>, 100),
    Closure = fun(Held) -> fun() -> Held end end,
    {
        [#{a => self(), b => Any, {c} => 1}, #{}, #{1 => 2} | [maps:from_keys(lists:seq(1, N), Any) || N <- [32, 33]]],
        [float(length(Any)), -1.5e300],
        [binary:copy(<<"sample">>, N) || N <- [2, 0, 1, 10, 100]] ++ [<<(length(Any)):13>>],
        [make_ref(), Monitor, atomics:new(1, []), make_ref()],
        [Closure(Any), Closure(self()), fun() -> {Any} end, fun lists:seq/2],
        [Big | parts(Big)]
    }.

%% native/nif/src/term/off_heap.rs says which. With no `split_binary/2` for bits, these have to be matched,
%% after which the compiler may have the whole only as a part of itself.
-spec parts(binary()) -> [bitstring()].
parts(Whole) ->
    <<_:59, Shifted:2400/bits, _/bits>> = Whole,
    <<_:56, Longer:2405/bits, _/bits>> = Whole,
    [binary_part(Whole, 7, 300), Shifted, Longer].

-spec keep_resource_type() -> true.
keep_resource_type() -> erlang:nif_error(not_loaded).

-spec priv_dir() -> file:filename().
priv_dir() ->
    case code:priv_dir(ferrotrace) of
        {error, bad_name} ->
            %% A checkout or copy whose folder is not named after the application.
            Beam = code:where_is_file(?MODULE_STRING ".beam"),
            filename:join(filename:dirname(filename:dirname(Beam)), "priv");
        Dir ->
            Dir
    end.

-spec not_loaded() -> {nif_not_loaded, binary()}.
not_loaded() ->
    {nif_not_loaded, persistent_term:get(?LOAD_ERROR)}.
