%% Makes the fixture of a new format version: a real trace, and the events that it holds.
%% The fixture of a released version is never made again.
-module(ft_fixture).

-export([write/1, write_samples/1, write_causes/1, portable/1, assert_same/2]).

%% Name is "v1", say. The files are written to the current folder.
write(Name) ->
    Path = Name ++ ".ftr",
    rand:seed(exsss, 1),
    Terms = [ft_terms:random(N rem 3) || N <- lists:seq(1, 60)],
    Options = #{
        file => Path, ring => 65536, ring_file => Name ++ "-ring.ftr", name => fixture,
        events => [send, 'receive', procs, gc, running], call_tree => true, redact => [password],
        max_term_bytes => 600, triggers => [#{on => {exception, "ft_subject:fail"}, do => resume}]
    },
    Work = fun() ->
        register(fixture, self()),
        [ft_subject:id(Term) || Term <- Terms],
        ft_subject:pair(#{password => 1, f => fun() -> Terms end}, {binary:copy(<<"big">>, 1000), lists:seq(1, 900)}),
        ft_subject:caught(error),
        ferrotrace:mark({note, 1}),
        Child = spawn_link(ft_subject, wait, []),
        Child ! stop,
        ft:await(Child),
        garbage_collect()
    end,
    {ok, _, _} = ferrotrace:run(Work, "ft_subject, ft_subject:caught -> return, ft_subject:fail -> return,stack",
        Options),
    {ok, _} = ferrotrace:snapshot(fixture, Name ++ "-snapshot.ftr"),
    write_terms(Name).

%% Has what the other lacks: samples, statistics, a request, a log event, an update, and a record's definition.
write_samples(Name) ->
    _ = ft_service:start(),
    Steps = [{call, pricer}, fun() -> ft_subject:point({point, 1, 2}), ft_sick:hot(9000000), logger:error("x") end],
    %% Loading code inside the request would put this machine's paths in the file.
    logger:set_handler_config(default, level, none),
    ft:await(spawn(ft_service, request, [0, Steps])),
    Sampling = #{sample_cpu => 200, sample_processes => 60000, sample_memory => 60000},
    {ok, Trace} = ferrotrace:start("ft_subject:point",
        Sampling#{file => Name ++ ".ftr", follow => "ft_service:request(Id, _) -> show(Id)", events => [log]}),
    ft:await(spawn(ft_service, request, [7, Steps])),
    ok = ferrotrace:update(Trace, #{budget => 50}),
    {ok, _} = ferrotrace:stop(Trace),
    write_terms(Name),
    {ok, _, _} = ferrotrace:run(fun() -> [ft_subject:pair(N rem 2, N) || N <- lists:seq(1, 9)] end,
        "ft_subject:pair(K, N) -> show(K), sum(N), duration", #{file => Name ++ "-stats.ftr", detail => stats}),
    write_terms(Name ++ "-stats").

%% Has the records of waits, leaks, spans and lines, and those of a request that pauses.
write_causes(Name) ->
    _ = ft_service:start(),
    ft_service:load_telemetry(),
    {ok, Jam} = gen_server:start({local, jam}, ft_ailments, [], []),
    ok = sys:suspend(Jam),
    [spawn(gen_server, call, [Jam, {get, Number}, infinity]) || Number <- lists:seq(1, 5)],
    Steps = [fun() -> ft_telemetry:route("/a", 1, 200, 3000), timer:sleep(60), ft_sick:hot(9000000) end],
    ft:await(spawn(ft_service, request, [0, Steps])),
    Sampling = #{sample_cpu => 200, sample_processes => 200, spans => true},
    {ok, Trace} = ferrotrace:start([], Sampling#{file => Name ++ ".ftr", follow => "ft_service:request/2"}),
    ft:await(spawn(ft_service, request, [7, Steps])),
    [put(list_to_atom(lists:concat([leaked_, Number])), timer:sleep(1)) || Number <- lists:seq(1, 1000)],
    {ok, _} = ferrotrace:stop(Trace),
    write_terms(Name).

write_terms(Name) ->
    {ok, Events, _} = ferrotrace:fold(fun(Event, Acc) -> [Event | Acc] end, [], Name ++ ".ftr"),
    Text = io_lib:format("~0tp.~n", [portable(lists:reverse(Events))]),
    file:write_file(Name ++ ".terms", unicode:characters_to_binary(Text)).

%% What file:consult/1 can read, and every OTP release writes alike.
portable([Head | Tail]) -> [portable(Head) | portable(Tail)];
portable(Tuple) when is_tuple(Tuple) -> list_to_tuple(portable(tuple_to_list(Tuple)));
portable(Map) when is_map(Map) -> {map, lists:sort(portable(maps:to_list(Map)))};
portable(Id) when is_pid(Id); is_port(Id); is_reference(Id) ->
    {id, node(Id), binary_part(term_to_binary(Id), byte_size(term_to_binary(Id)), -8)};
portable(Fun) when is_function(Fun) -> {function, erlang:fun_info_mfa(Fun)};
portable(Other) -> Other.

%% The fixture is from OTP 27, some of whose aliases and maps an earlier VM does not accept.
assert_same({id, nonode@nohost, _}, {'$ferrotrace_cut', term, _, _}) -> true = ft:otp() < 27;
assert_same({map, _}, {'$ferrotrace_cut', map, {map, []}, _}) -> true = ft:otp() < 27;
assert_same([A | As], [B | Bs]) -> assert_same(A, B), assert_same(As, Bs);
assert_same(A, B) when tuple_size(A) =:= tuple_size(B) -> assert_same(tuple_to_list(A), tuple_to_list(B));
assert_same(A, B) -> A = B.
