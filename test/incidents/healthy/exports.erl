-module(exports).
-export([start/0, expect/0, worker/0, dispatch/0]).

expect() ->
    #{tag => well_waiting_workers,
      cause => "No fault: 200 workers ask a plain dispatcher for a job, monitor it, and wait until there is one.",
      healthy => true,
      tolerate => []}.

start() ->
    register(export_desk, proc_lib:spawn(?MODULE, dispatch, [])),
    [proc_lib:spawn(?MODULE, worker, []) || _ <- lists:seq(1, 200)],
    web:route(15, fun(N) -> export_desk ! {job, self(), N}, receive {exported, N} -> ok end end).

%% Idle workers are kept in a queue, and a job is taken only when there is one.
dispatch() -> dispatch(queue:new()).

dispatch(Idle) ->
    Any = not queue:is_empty(Idle),
    receive
        {ready, Worker} ->
            dispatch(queue:in(Worker, Idle));
        {job, _, _} = Job when Any ->
            {{value, {Pid, Monitor}}, Rest} = queue:out(Idle),
            Pid ! {Monitor, Job},
            dispatch(Rest)
    end.

worker() ->
    {job, From, N} = next_job(),
    {ok, _} = pool:query(db_pool, 5),
    From ! {exported, N},
    worker().

next_job() ->
    Monitor = monitor(process, export_desk),
    export_desk ! {ready, {self(), Monitor}},
    receive
        {Monitor, Job} -> demonitor(Monitor, [flush]), Job;
        {'DOWN', Monitor, _, _, Reason} -> exit(Reason)
    end.
