%% One random trace, and the check of its accounts and files. It gives counts for the report.
-module(ft_trial).

-include_lib("stdlib/include/assert.hrl").

-export([run/1, pick/1]).

pick(Choices) ->
    lists:nth(rand:uniform(length(Choices)), Choices).

run(Folder) ->
    Destination = pick([
        #{file => Folder ++ "/one.ftr"},
        #{file => Folder ++ "/one.ftr", ring => 1 bsl 18},
        #{file => Folder ++ "/part-%i.ftr", rotate => {pick([1 bsl 14, 1 bsl 17]), 3}},
        #{ring => pick([1 bsl 14, 1 bsl 20])},
        #{ring => 1 bsl 16, ring_file => Folder ++ "/ring.mirror"}
    ]),
    Options = Destination#{owner => self(), detail => pick([full, full, minimal]), buffer => pick([1 bsl 18, 1 bsl 22]),
        max_term_bytes => pick([0, 300, 4096]), max_rate => pick([infinity, infinity, 5000])},
    (pick([fun managed/2, fun managed/2, fun tallied/2, fun counted/2, fun forwarded/2]))(Folder, Options).

managed(Folder, Base) ->
    Spec = pick(["ft_subject", "ft_subject -> return", "ft_subject:pair -> stack",
        "ft_subject:id(Term) -> show(Term), sum(Term), duration",
        "ft_subject:id(Term) -> show(Term)", "erlang:open_port, ft_subject:id(N) when is_integer(N)", []]),
    Snapshot = #{on => pick([abnormal_exit, {exception, "ft_subject:fail"}, {slow, "ft_subject:count", 1},
            {exit, "{_, [_ | _]}"}, {mailbox, 1}, {log, error}]),
        do => [stack, {snapshot, Folder ++ "/hit-%i.ftr"}], times => 2},
    Toggle = #{on => {call, "ft_subject:caught"}, do => toggle},
    Owner = spawn(fun() ->
        Monitor = monitor(process, map_get(owner, Base)),
        receive {'DOWN', Monitor, _, _, _} -> ok end
    end),
    Options = maps:merge(Base,
        pick([#{}, #{sample_memory => 20}, #{within => "ft_subject:outer"}, #{max_events => 500}, #{max_time => 30},
            #{follow => "ft_subject:outer, gen_server:call", follow_rate => pick([10, infinity])}])),
    Sampling = pick([#{}, #{sample_cpu => 1000}, #{sample_cpu => 1000, sample_processes => 50}]),
    Chosen = (maps:merge(Options, Sampling))#{owner => Owner,
        procs => pick([all | [Group || not is_map_key(follow, Options), Group <- [new, existing]]]),
        call_tree => pick([true, false]),
        budget => pick([5, 0.01, infinity]), redact => pick([[], common, {common, [a]}]),
        events => [Class || Class <- [send, 'receive', procs, running, gc, ports, telemetry, log],
            rand:uniform(3) =:= 1],
        triggers => pick([[], [], [Snapshot], [Toggle]])},
    case start(Spec, Chosen) of
        {ok, Trace} ->
            [meddle(Trace, Folder) || _ <- lists:seq(1, rand:uniform(5))],
            Ending = pick([stop, stop, owner, process]),
            Ending =:= owner andalso exit(Owner, kill),
            Ending =:= process andalso kill_process_of(Trace),
            {Summary, Counts} = stop(Trace),
            [{managed, 1} | Counts ++ check(Folder, Summary)];
        {error, {Why, _}} when Why =:= busy; Why =:= already_traced ->
            timer:sleep(20),
            [{refused, 1}]
    end.

start(Spec, #{follow := _} = Options) ->
    count_follows(1),
    try ferrotrace:start(Spec, Options) after count_follows(1) end;
start(Spec, Options) ->
    ferrotrace:start(Spec, Options).

%% It changes before and after each start of a trace that follows requests.
count_follows(Step) ->
    ets:update_counter(ft_soak, follow_steps, Step, {follow_steps, 0}).

%% The file's intervals add up to the summary, however the calls race with them.
tallied(Folder, Base) ->
    Options = #{detail => stats, interval => 10, file => Folder ++ "/stats.ftr", owner => map_get(owner, Base)},
    case ferrotrace:start("ft_subject:id(Term) -> show(Term), duration", Options) of
        {ok, Trace} ->
            timer:sleep(rand:uniform(200)),
            {#{stats := Rows, files := Files}, Counts} = stop(Trace),
            Calls = fun(Some) -> lists:sum([Count || #{calls := Count} <- Some]) end,
            ?assertEqual(Calls(Rows), lists:sum([Calls(Some) || #{rows := Some} <- ft_record:records(stats, Files)])),
            [{tallied, 1}, {tallied_calls, Calls(Rows)} | Counts];
        {error, {Why, _}} when Why =:= busy; Why =:= already_traced ->
            timer:sleep(20),
            [{refused, 1}]
    end.

%% On a machine this overloaded, five seconds are not always enough. A hang is caught further up.
stop(Trace) ->
    case ferrotrace:stop(Trace) of
        {ok, Summary} -> {Summary, []};
        {error, timeout} -> {element(1, stop(Trace)), [{slow_to_stop, 1}]}
    end.

kill_process_of(Trace) ->
    [exit(Pid, kill) || {Pid, Running} <- maps:to_list(element(2, sys:get_state(ferrotrace_server, infinity))),
        element(2, Running) =:= Trace].

meddle(Trace, Folder) ->
    timer:sleep(rand:uniform(60)),
    Result = (pick([
        fun ferrotrace:suspend/1, fun ferrotrace:resume/1, fun ferrotrace:resume/1, fun ferrotrace:info/1,
        fun ferrotrace:analyze/1, fun ferrotrace:requests/1,
        fun(_) -> update(Trace) end,
        fun(_) -> look(pick([report, processes, memory, top]), Trace) end,
        fun(_) -> ferrotrace:snapshot(Trace, Folder ++ "/shot-%i.ftr") end
    ]))(Trace),
    case Result of
        {error, {ended, _}} -> ok;
        {error, Reason} -> ?assert(lists:member(Reason, [no_ring, timeout, empty_trace]), Result);
        _ -> ok
    end.

look(View, Trace) ->
    {ok, Nowhere} = file:open("/dev/null", [write, {encoding, utf8}]),
    try ferrotrace:View(Trace, #{print => Nowhere}) after file:close(Nowhere) end.

update(Trace) ->
    Changes = pick([#{spec => "ft_subject:pair -> return"}, #{procs => pick([all, new, existing])},
        #{events => [pick([send, procs, running, gc])]}, #{budget => pick([5, 0.01, infinity])}]),
    case ferrotrace:update(Trace, Changes) of
        {error, {Why, _}} when Why =:= busy; Why =:= already_traced -> ok;
        {error, {conflicting_options, procs, follow}} when is_map_key(procs, Changes) -> ok;
        Result -> Result
    end.

%% Gives how many messages the traced processes sent. Before OTP 27 another trace can have some of
%% them, or can have left its flags to this tracer by just ending. And one that follows requests
%% has the VM's one filter on sends, which refuses them all.
send_some(Module, State) ->
    {Count, Sends} = {rand:uniform(20), rand:uniform(2000)},
    Work = fun() ->
        receive go -> [begin self() ! {N, <<"payload">>}, receive _ -> ok end end || N <- lists:seq(1, Sends)] end
    end,
    Filter = fun() -> {erlang:trace_info(send, match_spec), ft:otp() >= 27 orelse count_follows(0)} end,
    {Before, Follows} = Filter(),
    Workers = [spawn_link(Work) || _ <- lists:seq(1, Count)],
    Traced = [Worker || Worker <- Workers,
        try erlang:trace(Worker, true, [send, {tracer, Module, State}]) of 1 -> true catch error:badarg -> false end],
    IsOurs = lists:all(fun(Worker) -> erlang:trace_info(Worker, flags) =:= {flags, [send]} end, Traced),
    ft:go(Workers),
    IsUnfiltered = Before =:= {match_spec, true} andalso Filter() =:= {Before, Follows},
    if IsOurs, IsUnfiltered -> length(Traced) * Sends; true -> unknown end.

counted(Folder, Options) ->
    Marks = ft_load:marks(),
    {ok, Trace} = ferrotrace:open(Options),
    {Module, State} = ferrotrace:tracer(Trace),
    Sent = send_some(Module, State),
    {#{events := Events, dropped := Dropped} = Summary, Counts} = stop(Trace),
    %% A mark that finds no room counts as a dropped event.
    Spare = min(Dropped, 1 + ft_load:marks() - Marks),
    Sent =:= unknown orelse ?assertMatch(Over when Over >= 0 andalso Over =< Spare, Events + Dropped - Sent, Summary),
    [{counted, 1}] ++ [{events_known_in_advance, Sent} || Sent =/= unknown] ++ Counts ++ check(Folder, Summary).

forwarded(_, _) ->
    Sent = send_some(ferrotrace_tracer, self()),
    ft:delivered(),
    Sent =:= unknown orelse ?assertEqual(Sent, length([Event || {trace, _, send, _, _} = Event <- ft:flush()])),
    [{forwarded, 1}].

%% Every file is whole and in order, and the trace's own hold just what its summary says.
check(Folder, #{options := Options, files := Files} = Summary) ->
    #{events := Events, dropped := Dropped, overwritten := Overwritten} = Summary,
    InOrder = fun(Event, Last) -> Time = element(tuple_size(Event), Event), true = Time >= Last, Time end,
    Read = fun(Source) ->
        {{ok, _, #{complete := true} = Info}, _} = {ferrotrace:fold(InOrder, -(1 bsl 64), Source), Source},
        Info
    end,
    All = filelib:wildcard(Folder ++ "/*"),
    %% A trace whose process was killed can leave a snapshot that is still being written.
    [Read(Path) || Path <- All, map_get(reason, Summary) =/= crashed orelse string:find(Path, "hit-") =:= nomatch],
    [begin
        #{events := InFiles, dropped := InGaps} = Read(Files),
        ?assertEqual(Events, InFiles + Overwritten, Summary),
        %% Rotation can delete a file that has gaps and samples, and no event.
        IsFull = case Options of #{rotate := {_, Most}} -> length(Files) >= Most; _ -> false end,
        Overwritten > 0 orelse IsFull andalso InGaps < Dropped orelse ?assertEqual(Dropped, InGaps, Summary)
    end || is_map_key(file, Options)],
    [{files, length(All)}, {events, Events}, {dropped, Dropped}, {{ended, map_get(reason, Summary)}, 1}].
