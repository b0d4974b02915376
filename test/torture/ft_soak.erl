%% A busy node, random traces, and upheavals of the code under them. It checks each trace, that a
%% flight recorder outlives spikes of load, and that the node ends as it began.
-module(ft_soak).

-export([main/2]).

-define(TRACERS, 3).
%% A round that reads a file of huge terms back can take over a minute on a shared machine.
-define(ROUND_MS, 240000).

main(Seconds, Seed) ->
    io:format("OTP ~b, seed ~b, ~b seconds~n", [ft:otp(), Seed, Seconds]),
    {ok, _} = application:ensure_all_started(ferrotrace),
    persistent_term:put(ft_huge, [Term || {_, Term} <- ft_terms:huge()]),
    ets:new(ft_soak, [named_table, public]),
    spawn(fun watch_server/0),
    try
        rename(),
        lists:foreach(fun use_slots/1, ["two", "one"]),
        soak(max(5, Seconds div 20), Seed + 1),
        Leaks = load_leaks(),
        Before = measure(),
        ets:delete_all_objects(ft_soak),
        soak(Seconds, Seed),
        io:format("~p~n", [lists:sort(ets:tab2list(ft_soak))]),
        true = ets:lookup_element(ft_soak, sampled_stacks, 2) > 0,
        Loads = ets:match(ft_soak, {{loaded, '$1'}, '$2'}),
        Leaked = lists:sum([Count * map_get(Module, Leaks) || [Module, Count] <- Loads]),
        io:format("The VM leaks ~0p bytes of malloc's at each load: ~b in all~n", [Leaks, Leaked]),
        spikes(max(1, Seconds div 60), Seed),
        After = compare("the soak", Before, Leaked + (1 bsl 20)),
        Cycles = min(10000, 20 * Seconds),
        [{ok, _} = ferrotrace:stop(element(2, ferrotrace:start("ft_subject:id", #{ring => 1 bsl 16})))
            || _ <- lists:seq(1, Cycles)],
        compare(integer_to_list(Cycles) ++ " starts and stops", After, 16 bsl 10),
        halt(0)
    catch
        Class:Reason:Stack -> io:format("FAILED ~p:~0P~n~0P~n", [Class, Reason, 90, Stack, 30]), halt(1)
    end.

%% A purge kills the server too, if it is inside the library. Nothing else may end it.
watch_server() ->
    Server = ft:until(fun() -> case whereis(ferrotrace_server) of undefined -> false; Pid -> Pid end end),
    Monitor = monitor(process, Server),
    receive
        {'DOWN', Monitor, _, _, killed} -> count([{server_purged, 1}]), watch_server();
        {'DOWN', Monitor, _, _, Reason} -> io:format("FAILED the server: ~0P~n", [Reason, 60]), halt(1)
    end.

%% OTP 25's JIT never frees what it tells debuggers about a module's functions. If the tracer leaves much
%% more for each function than a plain module does, that is the library's own leak.
load_leaks() ->
    Leak = fun(Module) ->
        Before = ft_malloc:in_use(),
        [begin code:purge(Module), {module, _} = code:load_file(Module) end || _ <- lists:seq(1, 100)],
        max(0, ft_malloc:in_use() - Before) div 100
    end,
    {Plain, Tracer} = {Leak(ft_subject), Leak(ferrotrace_tracer)},
    Functions = fun(Module) -> length(Module:module_info(functions)) end,
    true = Tracer =< 1.3 * Plain * Functions(ferrotrace_tracer) / Functions(ft_subject) + 500,
    #{ft_subject => Plain, ferrotrace_tracer => Tracer}.

%% One flight recorder lives through spikes of four seconds, and is whole within fifteen after each.
spikes(Count, Seed) ->
    rand:seed(exsss, Seed),
    Trace = ft_spike:recorder(),
    [begin
        Kind = ft_trial:pick(ft_spike:kinds()),
        Spike = ft_spike:start(Kind),
        timer:sleep(4000),
        ft_spike:stop(Spike),
        {Microseconds, _} = timer:tc(ft_spike, await_whole, [Trace]),
        io:format("Whole again ~b ms after a spike of ~s~n", [Microseconds div 1000, Kind]),
        true = Microseconds =< 15000000,
        ft_spike:check_whole(Trace),
        timer:sleep(10000)
    end || _ <- lists:seq(1, Count)],
    {ok, #{reason := stopped}} = ferrotrace:stop(Trace).

soak(Seconds, Seed) ->
    Until = erlang:monotonic_time(second) + Seconds,
    Jobs = ft_load:all() ++ [fun upheaval/0, fun keep_sampling/0, fun use_sockets_and_files/0
        | lists:duplicate(?TRACERS, fun trace_once/0)],
    Main = self(),
    Repeat = fun Repeat(Job) ->
        Timer = erlang:send_after(?ROUND_MS, Main, {hang, self()}),
        Job(),
        erlang:cancel_timer(Timer),
        erlang:monotonic_time(second) < Until andalso Repeat(Job)
    end,
    Monitors = [spawn_monitor(fun() -> rand:seed(exsss, {Seed, N, 0}), Repeat(Job) end)
        || {N, Job} <- lists:enumerate(Jobs)],
    [receive {'DOWN', _, _, _, Reason} -> normal = Reason; {hang, Pid} -> hang(Pid) end || _ <- Monitors],
    ft:until(fun() -> ferrotrace:list() =:= [] end),
    await_clean().

%% Some settings go a moment after their trace is no longer listed. The tracer of one that has followed requests
%% stays until the dirty NIFs have stopped sending, and one whose registry was purged clears up by itself.
await_clean() ->
    case ft_record:settings() of
        [] ->
            ok;
        Left ->
            io:format("Still to be cleared: ~0P~n", [Left, 30]),
            ft:until(fun() -> ft_record:settings() =:= [] end)
    end.

%% Each copy of the library keeps the lanes and the meter of a trace's slot, from its first use on.
use_slots(Copy) ->
    code:purge(ferrotrace_tracer),
    code:replace_path(ferrotrace, filename:absname(Copy ++ "/ferrotrace/ebin")),
    {module, _} = code:load_file(ferrotrace_tracer),
    code:purge(ferrotrace_tracer),
    Started = [ferrotrace:start([], #{ring => 1 bsl 14}) || _ <- lists:seq(1, 12)],
    lists:foreach(fun({ok, Trace}) -> {ok, _} = ferrotrace:stop(Trace) end, Started).

%% The sampler runs at its highest rate throughout. A purge of the library can kill this, or end the trace.
keep_sampling() ->
    Sample = fun() ->
        {ok, Trace} = ferrotrace:open(#{sample_cpu => 1000, owner => self(), ring => 1 bsl 20}),
        timer:sleep(2000),
        Tally = fun({ferrotrace, cpu, #{stack := [_ | _]}, _}, Count) -> Count + 1; (_, Count) -> Count end,
        {ok, Stacks, _} = ferrotrace:fold(Tally, 0, Trace),
        count([{sampled_stacks, Stacks}])
    end,
    ft:await(spawn(fun() -> catch_all(Sample) end)).

catch_all(Fun) ->
    try Fun() catch error:_ -> timer:sleep(50) end.

%% No signal may make one of these calls fail.
use_sockets_and_files() ->
    Bytes = rand:bytes(100000),
    {ok, Listener} = gen_tcp:listen(0, [binary, {ip, loopback}, {active, false}, {packet, 4}]),
    {ok, Client} = gen_tcp:connect({127, 0, 0, 1}, element(2, inet:port(Listener)), [binary, {packet, 4}]),
    {ok, Server} = gen_tcp:accept(Listener),
    [begin
        ok = gen_tcp:send(Client, Bytes),
        {ok, Bytes} = gen_tcp:recv(Server, 0),
        ok = file:write_file("io.tmp", Bytes, [raw]),
        {ok, Bytes} = file:read_file("io.tmp")
    end || _ <- lists:seq(1, 20)],
    [ok = gen_tcp:close(Socket) || Socket <- [Client, Server, Listener]],
    count([{socket_and_file_rounds, 20}]),
    timer:sleep(20).

hang(Stuck) ->
    [erlang:display({Pid, process_info(Pid, [registered_name, status, current_stacktrace])}) || Pid <- processes()],
    error({hang, Stuck}).

%% Odd while the library is being replaced.
epoch() ->
    ets:update_counter(ft_soak, library_changes, 0, {library_changes, 0}).

%% In a process of its own, as a purge kills one that is inside the library.
trace_once() ->
    {Before, Seed} = {epoch(), rand:uniform(1 bsl 50)},
    Folder = integer_to_list(Seed),
    ok = file:make_dir(Folder),
    {_, Monitor} = spawn_monitor(fun() -> rand:seed(exsss, Seed), exit({outcome, ft_trial:run(Folder)}) end),
    Outcome = receive {'DOWN', Monitor, _, _, Reason} -> Reason end,
    IsCalm = Before rem 2 =:= 0 andalso epoch() =:= Before,
    case Outcome of
        {outcome, Counts} -> count(Counts);
        _ when IsCalm -> error(Outcome);
        _ -> count([{cut_short_by_a_library_change, 1}]), read_all(Folder)
    end,
    ft:until(fun() -> file:del_dir_r(Folder) =:= ok end).

count(Counts) ->
    [ets:update_counter(ft_soak, Key, Count, {Key, 0}) || {Key, Count} <- Counts].

%% Whatever became of a trace, its files read, up to an end that may still be to come.
read_all(Folder) ->
    Read = fun(Path) ->
        {_, Monitor} = spawn_monitor(fun() -> exit(ferrotrace:fold(fun(_, N) -> N end, 0, Path)) end),
        receive {'DOWN', Monitor, _, _, Result} -> Result end
    end,
    [] = [{Path, Problem}
        || Path <- filelib:wildcard(Folder ++ "/*.ftr"), {ok, _, #{problems := Problems}} <- [Read(Path)],
        Problem <- Problems, string:prefix(Problem, "no end") =:= nomatch].

upheaval() ->
    timer:sleep(rand:uniform(1500)),
    Loaded = fun({module, Module}) -> count([{{loaded, Module}, 1}]); ({error, _}) -> [] end,
    Reload = fun(Module) -> code:soft_purge(Module) andalso Loaded(code:load_file(Module)) end,
    Change = fun(Fun) ->
        ets:update_counter(ft_soak, library_changes, 1, {library_changes, 0}),
        code:purge(ferrotrace_tracer),
        Loaded({module, _} = Fun()),
        code:purge(ferrotrace_tracer),
        ets:update_counter(ft_soak, library_changes, 1)
    end,
    {Tracer, Copy} = {ferrotrace_tracer, filename:absname(ft_trial:pick(["one", "two"]) ++ "/ferrotrace/ebin")},
    case rand:uniform(14) of
        %% OTP 25's code server never answers a load_file that has to wait for another's on_load.
        1 -> Change(fun() -> code:delete(Tracer), code:purge(Tracer), code:ensure_loaded(Tracer) end);
        2 -> Change(fun() -> code:replace_path(ferrotrace, Copy), code:load_file(Tracer) end);
        N when N < 7 -> Reload(Tracer);
        N when N < 13 -> Reload(ft_subject);
        _ -> rename()
    end.

rename() ->
    {ok, _} = net_kernel:start('soak@127.0.0.1', #{name_domain => longnames, dist_listen => false}),
    timer:sleep(rand:uniform(200)),
    ok = net_kernel:stop().

measure() ->
    %% The last ended ring is kept, and so are the last summaries.
    [{ok, _} = ferrotrace:stop(element(2, ferrotrace:start([], #{ring => 1 bsl 14}))) || _ <- lists:seq(1, 100)],
    ft_record:assert_clean(),
    code:purge(ferrotrace_tracer),
    lists:foreach(fun garbage_collect/1, processes()),
    timer:sleep(1000),
    ft_malloc:trim(),
    {ok, Status} = file:read_file("/proc/self/status"),
    {match, [Resident]} = re:run(Status, "RssAnon:\\s*(\\d+)", [{capture, [1], list}]),
    Count = fun(Folder) -> length(element(2, file:list_dir("/proc/self/" ++ Folder))) end,
    #{threads => Count("task"), files => Count("fd"), processes => processes(), ports => length(erlang:ports()),
        vm_bytes => erlang:memory(total), malloc_bytes => ft_malloc:in_use(),
        carrier_bytes => carrier_bytes(), resident_bytes => 1024 * list_to_integer(Resident)}.

%% What the VM's allocators have taken from the OS, whether it is in use or not.
carrier_bytes() ->
    lists:sum([
        element(2, lists:keyfind(carriers_size, 1, Sizes))
     || Allocator <- erlang:system_info(alloc_util_allocators),
        [_ | _] = Instances <- [erlang:system_info({allocator_sizes, Allocator})],
        {instance, _, Parts} <- Instances,
        {Part, Sizes} <- Parts,
        lists:member(Part, [mbcs, mbcs_pool, sbcs])
    ]).

%% The VM and malloc count exactly. What is resident would show a leak of mappings or stacks too, but it also
%% holds the carriers that the VM keeps after a load: some 45 MB more on OTP 25, however long the soak.
compare(What, Before, MallocSlack) ->
    After = measure(),
    Size = fun(Value) -> if is_list(Value) -> length(Value); true -> Value end end,
    Growth = maps:map(fun(Key, Value) -> Size(Value) - Size(map_get(Key, Before)) end, After),
    [io:format("Left: ~0p~n", [process_info(Pid, current_stacktrace)])
        || Pid <- map_get(processes, After) -- map_get(processes, Before)],
    io:format("Growth over ~s: ~0p~n", [What, Growth]),
    #{threads := 0, files := 0, processes := 0, ports := 0} = Growth,
    Resident = (32 bsl 20) + max(0, map_get(carrier_bytes, Growth)),
    Slack = [{malloc_bytes, MallocSlack}, {vm_bytes, 2 bsl 20}, {resident_bytes, Resident}],
    [] = [Key || {Key, Most} <- Slack, map_get(Key, Growth) > Most],
    After.
