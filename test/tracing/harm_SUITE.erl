%% Ways in which a trace could harm its node, or be harmed by it, other than through its cost.
-module(harm_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({linux, [t_a_snapshot_on_a_full_disk_leaves_no_file]}).

all() -> ft:cases(?MODULE).

handle_event(Signal, Pid) -> Pid ! Signal, {ok, Pid}.
init(Pid) -> {ok, Pid}.

t_the_signal_is_harmless_after_its_trace(_) ->
    ft_peer:run(fun() ->
        {ok, Trace} = ferrotrace:start([], #{triggers => [#{on => sigusr2, do => stop}]}),
        ferrotrace:stop(Trace),
        ok = gen_event:add_handler(erl_signal_server, ?MODULE, self()),
        os:cmd("kill -USR2 " ++ os:getpid()),
        receive sigusr2 -> ok end
    end).

%% Starts a trace that stays in its start until it is stopped, as its process cannot be found.
start_slowly(Options) ->
    Self = self(),
    spawn(fun() -> Self ! {started, ferrotrace:start("ft_subject:id", Options#{procs => [{via, ?MODULE, slow}]})} end),
    ft:until(fun() -> case ferrotrace:list() of [Trace] -> Trace; [] -> false end end).

whereis_name(slow) ->
    timer:sleep(infinity).

t_a_slow_start_is_listed_and_can_be_stopped(_) ->
    ft_peer:run(fun() ->
        Stopped = start_slowly(#{}),
        ?assertMatch(#{reason := running, starting := loading}, ferrotrace:info(Stopped)),
        ok = ferrotrace:stop_all(),
        ?assertEqual({ok, Stopped}, receive {started, First} -> First end),
        ?assertNot(is_map_key(starting, ferrotrace:info(Stopped))),
        Lines = ft_record:output(fun(Device) ->
            Timed = start_slowly(#{max_time => 1500, print => Device}),
            ?assertMatch(#{reason := max_time}, ft_record:ended(Timed))
        end),
        ?assert(lists:member("ferrotrace: starting: loading code and finding what to trace", Lines), Lines),
        ft_record:assert_clean()
    end).

t_a_crowd_gets_its_flags_one_at_a_time_and_loses_them(_) ->
    ft_peer:run(["-kernel", "logger_level", "none"], fun() ->
        Crowd = [spawn_link(fun() -> receive go -> self() ! sent end end) || _ <- lists:seq(1, 20000)],
        {ok, Trace} = ferrotrace:start("send(sent)", #{budget => infinity}),
        ft:go(lists:sublist(Crowd, 9000)),
        %% Another tool comes, and takes one process where the VM has one tracer for each.
        erlang:trace(lists:last(Crowd), false, [all]),
        erlang:trace(lists:last(Crowd), true, [procs, {tracer, spawn(ft_subject, wait, [])}]),
        ?assertMatch({ok, #{events := 9000}}, ferrotrace:stop(Trace)),
        ?assertEqual([{lists:last(Crowd), [procs]}], ft_record:settings())
    end).

t_a_stalled_file_holds_up_no_snapshot(Config) ->
    [Pipe, Path] = [ft:path(Name, Config) || Name <- ["pipe", "snapshot.ftr"]],
    "" = os:cmd("mkfifo " ++ Pipe),
    ft_peer:run(fun() ->
        {ok, _NeverRead} = file:open(Pipe, [read, write, raw]),
        Options = #{file => Pipe, overwrite => true, ring => 32 bsl 20, budget => infinity},
        {ok, Trace} = ferrotrace:start("ft_subject:id", Options),
        [ft_subject:id(rand:bytes(1000)) || _ <- lists:seq(1, 5000)],
        ?assertMatch({ok, #{events := 5000, dropped := 0}}, ferrotrace:snapshot(Trace, Path)),
        ?assertMatch({ok, #{events := 5000, reason := {write_error, etimedout}}}, ferrotrace:stop(Trace))
    end).

t_a_file_that_stalls_for_a_while_says_what_it_missed(Config) ->
    [Pipe, Copy] = [ft:path(Name, Config) || Name <- ["pipe", "copy.ftr"]],
    "" = os:cmd("mkfifo " ++ Pipe),
    ft_peer:run(fun() ->
        {ok, Unread} = file:open(Pipe, [read, write, raw]),
        {ok, Trace} = ferrotrace:start("ft_subject:id", #{file => Pipe, overwrite => true, ring => 1 bsl 20,
            budget => infinity}),
        [ft_subject:id(rand:bytes(1000)) || _ <- lists:seq(1, 5000)],
        ft:until(fun() -> map_get(ring_seconds, ferrotrace:info(Trace)) > 0 andalso
            element(1, ferrotrace:fold(fun(_, Acc) -> Acc end, none, Trace)) =:= ok end),
        Reader = open_port({spawn, "cat " ++ Pipe ++ " > " ++ Copy}, [exit_status]),
        ft:until(fun() -> filelib:file_size(Copy) > 0 end),
        ?assertMatch({ok, #{events := 5000, reason := stopped}}, ferrotrace:stop(Trace)),
        file:close(Unread),
        receive {Reader, {exit_status, 0}} -> ok end,
        {ok, _, #{events := Events, dropped := Dropped, complete := true}} =
            ferrotrace:fold(fun(_, N) -> N end, 0, Copy),
        ?assertEqual({5000, true}, {Events + Dropped, Dropped > 0})
    end).

t_a_trigger_on_spawns_does_not_feed_itself(_) ->
    ft_peer:run(fun() ->
        Self = self(),
        Trigger = #{on => {event, spawned}, do => fun(#{pid := Pid}) -> Self ! {hit, Pid} end, times => infinity},
        {ok, Trace} = ferrotrace:start([], #{triggers => [Trigger], events => [procs]}),
        Spawned = [begin Pid = spawn(fun() -> ok end), receive {hit, Pid} -> Pid end end || _ <- lists:seq(1, 20)],
        ferrotrace:stop(Trace),
        ?assertEqual(Spawned, [Pid || #{pid := Pid} <- ft_record:records(trigger, Trace)]),
        ?assertEqual(Spawned, [Pid || {trace_ts, Pid, spawned, _, _, _} <- ft_record:events(Trace)])
    end).

t_a_snapshot_on_a_full_disk_leaves_no_file(Config) ->
    Path = ft:path("snapshot.ftr", Config),
    Limited = {"/bin/sh", ["-c", "trap '' XFSZ; exec \"$0\" \"$@\"", os:find_executable("erl")]},
    ft_peer:run(#{exec => Limited}, fun() ->
        {ok, Trace} = ferrotrace:start("ft_subject:id"),
        [ft_subject:id(rand:bytes(1000)) || _ <- lists:seq(1, 100)],
        "" = os:cmd("prlimit --fsize=1000 --pid " ++ os:getpid()),
        ?assertEqual({error, {file, Path, efbig}}, ferrotrace:snapshot(Trace, Path)),
        ?assertNot(filelib:is_file(Path))
    end).

times(Path) ->
    {_, Json} = ft_record:cli(["print", "--json", "--event", "call", Path]),
    {match, Times} = re:run(Json, "\"time\":(null|\"[^\"]+)", [global, {capture, [1], list}]),
    lists:append(Times).

%% As logrotate's copytruncate does.
t_a_file_that_is_emptied_begins_again(Config) ->
    Path = ft:path("run.ftr", Config),
    {ok, Trace} = ferrotrace:start("ft_subject:id", #{file => Path}),
    ft_subject:id(rand:bytes(3000)),
    ft:until(fun() -> filelib:file_size(Path) > 3000 andalso ft_record:events(Path) =/= [] end),
    "" = os:cmd("truncate -s 0 " ++ Path),
    ft_subject:id(later),
    ferrotrace:stop(Trace),
    ?assertEqual([later], ft_record:arguments(Path)),
    [[$" | Time]] = times(Path),
    ?assert(abs(calendar:rfc3339_to_system_time(Time) - os:system_time(second)) < 300).

%% What the same did to the files of earlier releases: zeros in place of the header and the clock.
t_a_file_without_its_clock_shows_no_time(Config) ->
    Path = ft:path("run.ftr", Config),
    {ok, Trace} = ferrotrace:start("ft_subject:id", #{file => Path}),
    Opening = ft:until(fun() -> filelib:file_size(Path) > 0 andalso filelib:file_size(Path) end),
    ft_subject:id(1),
    ferrotrace:stop(Trace),
    {ok, <<_:Opening/binary, Rest/binary>>} = file:read_file(Path),
    ok = file:write_file(Path, [<<0:(8 * Opening)>>, Rest]),
    ?assertEqual(["null"], times(Path)),
    [?assertNotEqual(nomatch, string:find(element(2, ft_record:cli([Command, Path])), Words))
        || {Command, Words} <- [{"print", "??:??:??.?????? <"}, {"info", "from an unknown time"}]].
