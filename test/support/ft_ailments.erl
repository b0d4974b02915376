%% Small services, one for each kind of finding. Each is sick or healthy as it is told.
-module(ft_ailments).

-export([kinds/0, record/3, steps/2]).
-export([request/2, lookup/1, slugify/1, handle/1, serve/1, stuck/0, init/1, handle_call/3, handle_cast/2]).

kinds() ->
    [cpu, gc, saturation, mailbox, memory, slow_call, repeated_call, queueing, crash].

%% Runs a service under a trace that could show its fault. It leaves processes behind, so call it in a peer.
record(Kind, Health, Path) ->
    Samples = #{sample_cpu => 199, sample_processes => 100, sample_memory => 100},
    {Spec, Options} = trace(Kind),
    Work = service(Kind, Health),
    {ok, Trace} = ferrotrace:start(Spec, maps:merge(Samples#{file => Path, budget => infinity}, Options)),
    Work(),
    {ok, _} = ferrotrace:stop(Trace).

trace(slow_call) -> {"ft_ailments:request -> duration, ft_ailments:lookup -> duration", #{}};
trace(Kind) when Kind =:= repeated_call; Kind =:= queueing -> {[], #{follow => "ft_ailments:request"}};
trace(crash) ->
    {[], #{events => [procs, 'receive'], procs => new, triggers => [#{on => abnormal_exit, do => stack}]}};
trace(_) -> {[], #{}}.

service(cpu, Health) ->
    Size = either(Health, 10000, 1),
    fun() -> steps(30, fun(_) -> ft:await(spawn(?MODULE, slugify, [Size])) end) end;
service(gc, Health) ->
    Size = either(Health, 200000, 10),
    named(hoarder, fun() ->
        put(kept, [{N} || N <- lists:seq(1, Size)]),
        steps(30, fun(_) -> [garbage_collect() || _ <- lists:seq(1, 15)] end)
    end);
%% No one function is hot.
service(saturation, Health) ->
    Loops = [fun spin_a/1, fun spin_b/1, fun spin_c/1, fun spin_d/1, fun spin_e/1, fun spin_f/1],
    Many = either(Health, 2 * erlang:system_info(schedulers_online), 0),
    [spawn(fun() -> Loop(1 bsl 50) end) || Loop <- Loops, _ <- lists:seq(1, Many)],
    %% The trace begins once the VM has spread them over all its schedulers.
    Queues = fun() -> lists:sublist(statistics(run_queue_lengths), erlang:system_info(schedulers_online)) end,
    ft:until(fun() -> Many =:= 0 orelse lists:min(Queues()) > 1 end),
    fun() -> receive after 1000 -> ok end end;
service(mailbox, Health) ->
    register(audit, either(Health, spawn(?MODULE, stuck, []), spawn(?MODULE, serve, [fun(_) -> ok end]))),
    fun() -> steps(100, fun(N) -> [audit ! {log, N} || _ <- lists:seq(1, 20)] end) end;
service(memory, Health) ->
    ets:new(sessions, [named_table, public]),
    fun() -> steps(100, fun(N) -> ets:insert(sessions, {either(Health, N, 1), <<N:400000/unit:8>>}) end) end;
service(slow_call, Health) ->
    Slow = either(Health, 300, 0),
    fun() -> steps(60, fun(N) -> ?MODULE:request(N, fun() -> ?MODULE:lookup(Slow * (N div 60)) end) end) end;
service(repeated_call, Health) ->
    Server = server(users),
    Ask = fun() -> [gen_server:call(Server, {get, 1}) || _ <- lists:seq(1, either(Health, 25, 2))] end,
    fun() -> steps(5, fun(N) -> ?MODULE:request(N, Ask) end) end;
service(queueing, Health) ->
    Server = server(pricer),
    Ask = fun() -> ?MODULE:request(1, fun() -> gen_server:call(Server, {price, 20}) end) end,
    Together = either(Health, 8, 1),
    AskTogether = fun(_) -> lists:map(fun ft:await/1, [spawn(Ask) || _ <- lists:seq(1, Together)]) end,
    fun() -> steps(8 div Together, AskTogether) end;
service(crash, Health) ->
    Order = #{<<"</script>&\"">> => 1, amount => either(Health, none, 1), password => <<"hunter2">>},
    fun() ->
        Till = spawn(fun() -> receive Message -> ?MODULE:handle(Message) end end),
        register(till, Till),
        steps(30, fun(_) -> ok end),
        Till ! {pay, Order},
        ft:await(Till)
    end.

either(sick, Sick, _) -> Sick;
either(healthy, _, Healthy) -> Healthy.

%% With a pause after each, so that samples are taken meanwhile.
steps(Count, Step) ->
    lists:foreach(fun(N) -> Step(N), receive after 8 -> ok end end, lists:seq(1, Count)).

named(Name, Work) ->
    fun() -> ft:await(spawn(fun() -> register(Name, self()), Work() end)) end.

server(Name) ->
    element(2, gen_server:start({local, Name}, ?MODULE, [], [])).

request(_Id, Work) -> {Work()}.
lookup(Ms) -> receive after Ms -> ok end.
slugify(Size) -> {[re:compile("[^a-z0-9]+(ab|cd)*", [unicode]) || _ <- lists:seq(1, Size)]}.
handle({pay, #{amount := Amount}}) -> Amount + 1.
serve(Take) -> receive Message -> Take(Message), serve(Take) end.
stuck() -> receive never -> ok end.

init([]) -> {ok, none}.
handle_call({_, Ms}, _, State) -> {reply, lookup(Ms), State}.
handle_cast(_, State) -> {noreply, State}.

spin_a(N) when N > 0 -> spin_a(N - 1).
spin_b(N) when N > 0 -> spin_b(N - 1).
spin_c(N) when N > 0 -> spin_c(N - 1).
spin_d(N) when N > 0 -> spin_d(N - 1).
spin_e(N) when N > 0 -> spin_e(N - 1).
spin_f(N) when N > 0 -> spin_f(N - 1).
