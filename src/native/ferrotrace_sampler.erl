%% The NIFs of the CPU sampler, which native/nif/src/sampler has.
-module(ferrotrace_sampler).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([start/2, tick/0, purges/0, probe/1]).

-export_type([refusal/0]).

-type refusal() :: platform | memory_unreadable | unknown_vm | signal_taken | no_timers.

%% The recorder gets `cpu` records from now until it ends. Call `tick/0` at least once a second meanwhile.
-spec start(ferrotrace_recorder:t(), Hertz :: pos_integer()) -> ok | {error, refusal()}.
start(Recorder, Hertz) ->
    case ferrotrace_tracer:cpu_prepare() of
        {ok, Prepared} ->
            check(Prepared),
            _ = tick(),
            try
                ferrotrace_tracer:cpu_start(ferrotrace_recorder:handle(Recorder), Prepared, Hertz)
            catch
                %% The library was replaced meanwhile, and the trace has ended.
                error:badarg -> ok
            end;
        {error, _} = Error ->
            Error
    end.

%% An error means that no more samples will come.
-spec tick() -> ok | {error, refusal()}.
tick() ->
    ferrotrace_tracer:cpu_tick(erlang:system_info(atom_count), purges()).

%% A number that rises whenever code is purged, as this process of the VM's runs only for that.
-spec purges() -> non_neg_integer().
purges() ->
    {reductions, Reductions} = process_info(whereis(erts_code_purger), reductions),
    Reductions.

%% Has the sampler try itself on a process whose stack is known. It starts only if that has worked.
-spec check(ferrotrace_tracer:handle()) -> ok.
check(Prepared) ->
    {Pid, Monitor} = spawn_opt(?MODULE, probe, [self()], [monitor, {priority, high}]),
    ferrotrace_own:hide(Pid),
    Pid ! {check, Prepared},
    receive {'DOWN', Monitor, _, _, _} -> ok end.

%% Neither this nor `inner/1` ends in a tail call, so both are on the stack.
-spec probe(Parent :: pid()) -> [term()].
probe(Parent) ->
    Monitor = monitor(process, Parent),
    receive
        {check, Prepared} -> [inner(Prepared)];
        {'DOWN', Monitor, _, _, _} -> []
    end.

-spec inner(ferrotrace_tracer:handle()) -> [boolean()].
inner(Prepared) ->
    Stack = [{ferrotrace_tracer, cpu_check, 3}, {?MODULE, inner, 1}, {?MODULE, probe, 1}],
    try [ferrotrace_tracer:cpu_check(Prepared, Stack, {?MODULE, probe, 1})] catch error:badarg -> [] end.
