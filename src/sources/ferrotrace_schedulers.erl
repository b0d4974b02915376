%% Measures how long the schedulers work, which leaves their busy-waiting out.
%%
%% The VM counts that for as long as a process has asked it to. Reading the counts waits for every
%% scheduler, also for one that is stuck. So a helper, which ends with the caller, does both.
-module(ferrotrace_schedulers).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([start/0, take/1]).

-export_type([t/0, use/0]).

-define(PATIENCE_MS, 100).

%% For each kind of scheduler, the time that all of that kind worked, and that passed for them, in a
%% unit of the VM's.
-type use() :: #{normal | dirty_cpu | dirty_io => {Active :: non_neg_integer(), Total :: non_neg_integer()}}.
-opaque t() :: {Helper :: pid(), IsAsked :: boolean()}.

-spec start() -> t().
start() ->
    Caller = self(),
    Run = fun() ->
        monitor(process, Caller),
        _ = erlang:system_flag(scheduler_wall_time, true),
        serve(Caller, read())
    end,
    {ferrotrace_own:spawn(Run, [{priority, high}]), false}.

%% Their use since the last answer. It is empty if the answer is late, and that then comes next time.
-spec take(t()) -> {use(), t()}.
take({Helper, false}) ->
    Helper ! take,
    take({Helper, true});
take({Helper, true}) ->
    receive
        {Helper, Use} -> {Use, {Helper, false}}
    after ?PATIENCE_MS ->
        {#{}, {Helper, true}}
    end.

-spec serve(pid(), use()) -> ok.
serve(Caller, Earlier) ->
    receive
        take ->
            Now = read(),
            Since = fun(_, {Active, Total}, {OldActive, OldTotal}) ->
                {max(0, Active - OldActive), max(0, Total - OldTotal)}
            end,
            Caller ! {self(), maps:intersect_with(Since, Now, Earlier)},
            serve(Caller, Now);
        {'DOWN', _, _, _, _} ->
            ok
    end.

%% Schedulers that are offline do not count.
-spec read() -> use().
read() ->
    [Normal, Online, Dirty, DirtyOnline] = lists:map(fun erlang:system_info/1, [
        schedulers, schedulers_online, dirty_cpu_schedulers, dirty_cpu_schedulers_online
    ]),
    Counts = case erlang:statistics(scheduler_wall_time_all) of undefined -> []; All -> All end,
    Sum = fun(First, Last) ->
        {Active, Total} = lists:unzip([{Active, Total} || {Id, Active, Total} <- Counts, Id >= First, Id =< Last]),
        {lists:sum(Active), lists:sum(Total)}
    end,
    #{
        normal => Sum(1, Online),
        dirty_cpu => Sum(Normal + 1, Normal + DirtyOnline),
        dirty_io => Sum(Normal + Dirty + 1, length(Counts))
    }.
