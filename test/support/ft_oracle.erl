%% Runs a scenario under a tracer module and gathers what a process or a port receives.
-module(ft_oracle).

-export([forwarded/4, observe/3, collector/0, collected/1]).

forwarded(Module, process, Scenario, Flags) ->
    Collector = collector(),
    observe(Scenario, Flags, {{Module, Collector}, fun() -> collected(Collector) end});
forwarded(Module, {port, Path}, Scenario, Flags) ->
    Port = (dbg:trace_port(file, Path))(),
    Gather = fun() ->
        port_close(Port),
        {ok, Bytes} = file:read_file(Path),
        [binary_to_term(Term) || <<0, Size:32, Term:Size/binary>> <= Bytes]
    end,
    observe(Scenario, Flags, {{Module, Port}, Gather}).

observe(Scenario, Flags, {Tracer, Gather}) ->
    From = erlang:monotonic_time(nanosecond),
    Names = ft_scenarios:run(Scenario, Tracer, Flags),
    To = erlang:monotonic_time(nanosecond),
    Events = Gather(),
    {Scenario, []} = {Scenario, ft_scenarios:tags(Scenario) -- lists:map(fun tag/1, Events)},
    ft_scenarios:outcome(Scenario, Names, Events, {From, To}).

tag(Event) when element(1, Event) =:= seq_trace -> seq_trace;
tag(Event) -> element(3, Event).

collector() ->
    spawn_link(fun() -> receive {collect, From} -> From ! {self(), ft:flush()} end end).

collected(Collector) ->
    ft:delivered(),
    Collector ! {collect, self()},
    receive {Collector, Events} -> Events end.
