%% Owns a trace that `ferrotrace start` has left on a node, and the folder of its snapshots, until
%% `ferrotrace stop` has fetched them. It also keeps a loaded copy of Ferrotrace running.
-module(ferrotrace_keeper).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(gen_server).

-export([start/1, with_snapshots/2, keep/2, detach/1, all/0, find/1, about/1, finish/1, discard/1]).
-export([init/1, handle_call/3, handle_cast/2, handle_info/2, terminate/2]).

-define(PREFIX, "ferrotrace_keeper_of_").
-define(RING, "ring.ftr").
-define(COOLDOWN_MS, 60000).
-define(SNAPSHOTS_KEPT, 10).

-record(keeper, {
    folder :: string(),
    %% On the agent that starts the trace. If that ends first, the trace was not wanted after all.
    monitor :: reference(),
    trace :: ferrotrace:trace() | undefined,
    %% Once the trace has ended, and its ring is in the folder.
    summary :: ferrotrace:summary() | undefined,
    waiting = [] :: [gen_server:from()]
}).

%% Throws the reason why it cannot.
-spec start(Name :: atom()) -> pid().
start(Name) ->
    Registered = {local, list_to_atom(?PREFIX ++ atom_to_list(Name))},
    case gen_server:start(Registered, ?MODULE, self(), [{spawn_opt, [{priority, high}]}]) of
        {ok, Keeper} -> Keeper;
        {error, {already_started, _}} -> throw({name_taken, Name});
        {error, {shutdown, Reason}} -> throw(Reason)
    end.

%% Turns the option `snapshot_on` into triggers, which come after those that are given. A snapshot that the log
%% causes has to show what was logged.
-spec with_snapshots(map(), pid()) -> map().
with_snapshots(#{snapshot_on := Conditions} = Options, Keeper) ->
    Folder = gen_server:call(Keeper, folder),
    Trigger = fun({Number, On}) ->
        Path = iolist_to_binary([ferrotrace_path:literal(Folder), "/%t-", integer_to_list(Number), ".ftr"]),
        Actions = [{snapshot, Path}, fun(_) -> prune(Folder) end],
        #{on => On, do => [stack || tells_by_stack(On)] ++ Actions, times => infinity, cooldown => ?COOLDOWN_MS}
    end,
    Given = maps:get(triggers, Options, []),
    Triggers = Given ++ lists:map(Trigger, lists:nthtail(length(Given), lists:enumerate(Given ++ Conditions))),
    Events = lists:uniq(maps:get(events, Options, []) ++ [log || {log, _} <- Conditions]),
    maps:remove(snapshot_on, Options#{triggers => Triggers, events => Events, owner => Keeper}).

-spec tells_by_stack(term()) -> boolean().
tells_by_stack({slow, _, _}) -> true;
tells_by_stack({mailbox, _}) -> true;
tells_by_stack(_) -> false.

-spec prune(string()) -> ok.
prune(Folder) ->
    Snapshots = snapshots(Folder),
    Oldest = lists:sublist(Snapshots, max(0, length(Snapshots) - ?SNAPSHOTS_KEPT)),
    lists:foreach(fun ferrotrace_disk:delete/1, Oldest).

%% The oldest first, as their names begin with the time.
-spec snapshots(string()) -> [string()].
snapshots(Folder) ->
    [filename:join(Folder, Name) || Name <- ferrotrace_disk:list(Folder), is_snapshot(Name)].

-spec is_snapshot(string()) -> boolean().
is_snapshot(Name) ->
    lists:suffix(".ftr", Name) andalso Name =/= ?RING.

-spec keep(pid(), ferrotrace:trace()) -> ok.
keep(Keeper, Trace) ->
    gen_server:call(Keeper, {keep, Trace}).

%% From now on it outlives the caller.
-spec detach(pid()) -> ok.
detach(Keeper) ->
    gen_server:call(Keeper, detach).

-spec all() -> [pid()].
all() ->
    [Pid || Name <- registered(), lists:prefix(?PREFIX, atom_to_list(Name)), Pid <- [whereis(Name)], is_pid(Pid)].

-spec find(ferrotrace:trace()) -> pid() | undefined.
find(Trace) ->
    hd([Keeper || Keeper <- all(), {Kept, _} <- about(Keeper), Kept =:= Trace] ++ [undefined]).

%% Its trace, with a summary that also has `folder` and the number of `snapshots`. Nothing while it starts.
-spec about(pid()) -> [{ferrotrace:trace(), ferrotrace:summary()}].
about(Keeper) ->
    try gen_server:call(Keeper, about, infinity) catch exit:_ -> [] end.

%% Ends the trace. The summary's files are the snapshots, and last the ring.
-spec finish(pid()) -> ferrotrace:summary().
finish(Keeper) ->
    gen_server:call(Keeper, finish, infinity).

%% Deletes the folder.
-spec discard(pid()) -> ok.
discard(Keeper) ->
    try gen_server:stop(Keeper) catch exit:_ -> ok end.

-spec init(Agent :: pid()) -> {ok, #keeper{}} | {stop, {shutdown, term()}}.
init(Agent) ->
    ferrotrace_own:enter(),
    %% Not that of the controller, which will be gone.
    group_leader(whereis(init), self()),
    ok = ferrotrace_loader:hold(),
    Folder = ferrotrace_disk:temporary(""),
    case ferrotrace_disk:make_private_folder(Folder) of
        ok -> {ok, #keeper{folder = Folder, monitor = monitor(process, Agent)}};
        {error, Posix} -> {stop, {shutdown, {file, Folder, Posix}}}
    end.

-spec handle_call(term(), gen_server:from(), #keeper{}) -> {reply, term(), #keeper{}} | {noreply, #keeper{}}.
handle_call(folder, _, #keeper{folder = Folder} = Keeper) ->
    {reply, Folder, Keeper};
handle_call({keep, Trace}, _, Keeper) ->
    Self = self(),
    _ = ferrotrace_own:spawn(fun() -> Self ! {ended, ferrotrace_registry:await_end(Trace)} end, [{priority, high}]),
    {reply, ok, Keeper#keeper{trace = Trace}};
handle_call(detach, _, #keeper{monitor = Monitor} = Keeper) ->
    demonitor(Monitor, [flush]),
    {reply, ok, Keeper};
handle_call(about, _, #keeper{trace = undefined} = Keeper) ->
    {reply, [], Keeper};
handle_call(about, _, #keeper{trace = Trace, folder = Folder} = Keeper) ->
    Own = #{folder => Folder, snapshots => length(snapshots(Folder))},
    {reply, [{Trace, maps:merge(Summary, Own)} || #{} = Summary <- [summary(Keeper)]], Keeper};
handle_call(finish, From, #keeper{trace = Trace, summary = undefined, waiting = Waiting} = Keeper) ->
    _ = ferrotrace_registry:stop(Trace),
    {noreply, Keeper#keeper{waiting = [From | Waiting]}};
handle_call(finish, _, Keeper) ->
    {reply, with_files(Keeper), Keeper}.

-spec summary(#keeper{}) -> ferrotrace:summary() | ferrotrace:error().
summary(#keeper{trace = Trace, summary = undefined}) -> ferrotrace_registry:info(Trace);
summary(#keeper{summary = Summary}) -> Summary.

-spec with_files(#keeper{}) -> ferrotrace:summary().
with_files(#keeper{folder = Folder, summary = Summary}) ->
    Summary#{files := snapshots(Folder) ++ [ring_path(Folder) || ?RING <- ferrotrace_disk:list(Folder)]}.

-spec ring_path(string()) -> string().
ring_path(Folder) ->
    filename:join(Folder, ?RING).

-spec handle_cast(term(), #keeper{}) -> {noreply, #keeper{}}.
handle_cast(_, Keeper) ->
    {noreply, Keeper}.

%% The registry keeps the ring of an ended trace only until the next one ends, so it is saved at once. With
%% the application stopped, there is nothing to fetch it with.
-spec handle_info(term(), #keeper{}) -> {noreply, #keeper{}} | {stop, normal, #keeper{}}.
handle_info({ended, _}, #keeper{trace = Trace, folder = Folder, waiting = Waiting} = Keeper) ->
    case summary(Keeper) of
        #{} = Summary ->
            save_ring(Trace, Folder),
            Ended = Keeper#keeper{summary = Summary, waiting = []},
            lists:foreach(fun(From) -> gen_server:reply(From, with_files(Ended)) end, Waiting),
            {noreply, Ended};
        {error, _} ->
            {stop, normal, Keeper}
    end;
handle_info({'DOWN', Monitor, _, _, _}, #keeper{monitor = Monitor} = Keeper) ->
    {stop, normal, Keeper};
handle_info(_, Keeper) ->
    {noreply, Keeper}.

-spec save_ring(ferrotrace:trace(), string()) -> ok.
save_ring(Trace, Folder) ->
    %% A cleaner of temporary files may have taken it.
    _ = ferrotrace_disk:make_private_folder(Folder),
    case ferrotrace_read:snapshot(Trace, ferrotrace_path:literal(ring_path(Folder))) of
        {ok, _} -> ok;
        {error, Reason} -> ferrotrace_own:warn("could not save a ring. ~ts", [ferrotrace_error:format(Reason)])
    end.

-spec terminate(term(), #keeper{}) -> ok.
terminate(_, #keeper{trace = Trace, folder = Folder}) ->
    _ = Trace =:= undefined orelse ferrotrace_registry:stop(Trace, owner_down),
    ferrotrace_disk:delete_folder(Folder).
