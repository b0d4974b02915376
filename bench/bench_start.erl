%% What a call costs through `start`, on terms as programs have them, over an empty C tracer that the
%% VM calls in the same way.
%%
%% The options are the defaults, but for a budget that is measured and never reached. A run is timed
%% until the ring has everything, or `erl_tracer`'s process has taken it.
-module(bench_start).

-export([run/0]).

-define(STEPS, 50000).
-define(ROUNDS, 21).
-define(CALL, "bench_load:step/1").
-define(SHOW, "bench_load:step(#{method := M, request_path := P}) -> show(M, P)").

-type tracer() :: {ours, map()} | empty_c | erl_tracer.

-spec run() -> ok.
run() ->
    io:format("~nA call through start, over an empty C tracer with the same match spec~n"),
    Terms = [
        {"a request of 14 nodes", bench_load:argument(), 1.7},
        {"a gen_server:call message", message(), 1.7},
        {"a map like a Plug.Conn", conn(), 4.5}
    ],
    compare("no argument (minimal)", ?CALL, #{detail => minimal}, bench_load:argument(), {at_most, 1.25}),
    [compare(Name, ?CALL, #{}, Term, {at_most, Most}) || {Name, Term, Most} <- Terms],
    [compare([Name, ", with its result"], ?CALL " -> return", #{}, Term, none) || {Name, Term, _} <- Terms],
    compare("show of two fields of that map", ?SHOW, #{}, conn(), {at_most, 1.25}),
    compare("stats with that show and duration", ?SHOW ", duration", #{detail => stats}, conn(), {at_most, 1.25}).

-spec compare(iodata(), string(), map(), term(), bench:target()) -> ok.
compare(Label, Spec, Options, Argument, Target) ->
    Tracers = [{ours, {ours, Options}}, {empty_c, empty_c}, {erl_tracer, erl_tracer}],
    Rounds = bench:rounds(?ROUNDS, [{Name, fun() -> once(Tracer, Spec, Argument) end} || {Name, Tracer} <- Tracers]),
    Floor = round(bench:median([Took || #{empty_c := Took} <- Rounds]) / ?STEPS),
    bench:row([Label, " (", integer_to_list(Floor), " ns)"], bench:ratio(ours, empty_c, Rounds), Target),
    bench:row("  over erl_tracer to a process", bench:ratio(ours, erl_tracer, Rounds), {at_most, 1}).

%% The nanoseconds that one run takes.
-spec once(tracer(), string(), term()) -> integer().
once({ours, Options}, Spec, Argument) ->
    Workers = bench_load:workers(1, {call, Argument}, ?STEPS),
    {ok, Trace} = ferrotrace:start(Spec, Options#{budget => 100}),
    {ok, Recorder} = ferrotrace_registry:recorder(Trace),
    Took = bench:timed(fun() -> bench_load:finish(Workers), true = ferrotrace_recorder:flush(Recorder) end),
    {ok, #{dropped := 0, muted := [], events := Events}} = ferrotrace:stop(Trace),
    true = Events >= ?STEPS,
    Took;
once(empty_c, Spec, Argument) ->
    {module, _} = code:ensure_loaded(bench_empty),
    with_pattern({bench_empty, 0}, Spec, Argument, fun() -> ok end);
once(erl_tracer, Spec, Argument) ->
    Sink = bench_load:sink(),
    with_pattern({erl_tracer, Sink}, Spec, Argument, fun() -> bench_load:drain(Sink) end).

-spec with_pattern({module(), term()}, string(), term(), fun(() -> ok)) -> integer().
with_pattern({Module, State}, Spec, Argument, Finish) ->
    Workers = bench_load:workers(1, {call, Argument}, ?STEPS),
    {ok, Rules} = ferrotrace_spec:parse(Spec),
    MatchSpec = ferrotrace_match_spec:build(ferrotrace_match_spec:of_rules(Rules), false),
    1 = erlang:trace_pattern({bench_load, step, 1}, MatchSpec, [{meta, Module, State}]),
    Took = bench:timed(fun() -> bench_load:finish(Workers), Finish() end),
    1 = erlang:trace_pattern({bench_load, step, 1}, false, [meta]),
    Took.

-spec message() -> term().
message() ->
    Alias = monitor(process, self(), [{alias, demonitor}]),
    true = demonitor(Alias),
    {'$gen_call', {self(), [alias | Alias]}, {get_order, 4711, <<"customer-90210">>}}.

%% Nested maps, 44 binaries, two references and two funs.
-spec conn() -> map().
conn() ->
    Text = fun(Prefix, Number) -> iolist_to_binary([Prefix, integer_to_list(Number)]) end,
    Headers = fun(Prefix, Count) ->
        [{Text(Prefix, N), Text("a value of the usual length, ", N)} || N <- lists:seq(1, Count)]
    end,
    Params = maps:from_list([{Text("param", N), Text("value", N)} || N <- lists:seq(1, 3)]),
    Socket = #{pid => self(), ref => make_ref(), streamid => 1, peer => {{127, 0, 0, 1}, 51234}, version => 'HTTP/1.1'},
    #{
        '__struct__' => 'Elixir.Plug.Conn',
        adapter => {'Elixir.Plug.Cowboy.Conn', Socket},
        assigns => #{user => #{id => 90210, name => Text("user", 1), admin => false}, request => make_ref()},
        body_params => #{},
        cookies => #{Text("session", 1) => binary:copy(<<"c00kie">>, 20)},
        halted => false,
        host => Text("shop.example", 1),
        method => <<"GET">>,
        owner => self(),
        params => Params,
        path_info => [Text("orders", 1), Text("", 4711)],
        port => 4000,
        private => #{before_send => [fun(Conn) -> {Conn, Text} end, fun(Conn) -> [Conn, Params] end], format => json},
        query_string => Text("page=", 2),
        remote_ip => {127, 0, 0, 1},
        req_headers => Headers("request-header-", 11),
        request_path => Text("/orders/", 4711),
        resp_body => nil,
        resp_cookies => #{},
        resp_headers => Headers("response-header-", 3),
        scheme => http,
        script_name => [],
        secret_key_base => binary:copy(<<"s">>, 64),
        state => unset,
        status => nil
    }.
