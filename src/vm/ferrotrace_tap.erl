%% Keeps a meta trace on `telemetry:execute/3` for as long as any trace counts spans.
%%
%% The library counts once for all traces, so one process has the pattern, and ends with the last of its users.
%% Before OTP 27 a function has only one meta pattern. A trace that records telemetry's events then takes its place,
%% and counts for it.
-module(ferrotrace_tap).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([use/0, leave/0]).

-define(EXECUTE, {telemetry, execute, 3}).
%% Without sessions, it looks this often whether its place has become free.
-define(POLL_MS, 100).

-record(tap, {
    %% A session, `legacy` where there are none, or `none` until telemetry is loaded.
    vm = none :: term(),
    %% For each user: whether spans have gone uncounted since it last asked.
    users = #{} :: #{pid() => boolean()}
}).

%% Sets the pattern if it is not set, as after a reload. Says whether another tracer has been in the way.
-spec use() -> IsBlocked :: boolean().
use() ->
    ask(use).

-spec leave() -> boolean().
leave() ->
    ask(leave).

%% A new process that finds the name taken ends, and so does one that has just lost its last user.
-spec ask(use | leave) -> boolean().
ask(Request) ->
    Tap = case whereis(?MODULE) of undefined -> ferrotrace_own:spawn(fun start/0, [{priority, high}]); Pid -> Pid end,
    Monitor = monitor(process, Tap),
    Tap ! {Request, self(), Monitor},
    receive
        {Monitor, IsBlocked} -> demonitor(Monitor, [flush]), IsBlocked;
        {'DOWN', Monitor, _, _, _} -> Request =:= use andalso ask(use)
    end.

-spec start() -> ok.
start() ->
    try register(?MODULE, self()) of true -> loop(#tap{}) catch error:badarg -> ok end.

-spec loop(#tap{}) -> ok.
loop(#tap{vm = Vm, users = Users} = Tap) ->
    receive
        {use, User, Tag} ->
            _ = is_map_key(User, Users) orelse monitor(process, User),
            #tap{users = Told} = Set = set(Tap#tap{users = maps:merge(#{User => false}, Users)}),
            User ! {Tag, map_get(User, Told)},
            loop(Set#tap{users = Told#{User := false}});
        {leave, User, Tag} ->
            %% The last user waits for the end of this process.
            _ = maps:keys(Users) =:= [User] orelse (User ! {Tag, false}),
            without(User, Tap);
        {'DOWN', _, process, User, _} ->
            without(User, Tap)
    after if Vm =:= legacy -> ?POLL_MS; map_size(Users) =:= 0 -> ?POLL_MS; true -> infinity end ->
        if map_size(Users) =:= 0 -> ok; true -> loop(set(Tap)) end
    end.

-spec without(pid(), #tap{}) -> ok.
without(User, #tap{users = Users} = Tap) ->
    case maps:remove(User, Users) of
        Others when map_size(Others) =:= 0 -> clear(Tap);
        Others -> loop(Tap#tap{users = Others})
    end.

-spec set(#tap{}) -> #tap{}.
set(#tap{vm = none} = Tap) ->
    case {erlang:function_exported(telemetry, execute, 3), ferrotrace_vm:has_sessions()} of
        {false, _} -> Tap;
        {true, true} -> set(Tap#tap{vm = ferrotrace_session:open({spans, self()})});
        {true, false} -> set(Tap#tap{vm = legacy})
    end;
set(#tap{vm = legacy, users = Users} = Tap) ->
    case holder() of
        nobody -> _ = erlang:trace_pattern(?EXECUTE, true, [{meta, ferrotrace_tracer, {spans, self()}}]), Tap;
        other -> Tap#tap{users = maps:map(fun(_, _) -> true end, Users)};
        _ -> Tap
    end;
set(#tap{vm = Session} = Tap) ->
    _ = ferrotrace_session:is_set(Session, ?EXECUTE, meta) orelse
        ferrotrace_session:set_functions(Session, ?EXECUTE, meta, []),
    Tap.

%% A meta pattern would end a global one. The match spec of a trace that counts takes all the arguments.
-spec holder() -> nobody | self | trace | other.
holder() ->
    Info = [erlang:trace_info(?EXECUTE, Item) || Item <- [traced, meta]],
    case {proplists:get_value(traced, Info), proplists:get_value(meta, Info)} of
        {global, _} -> other;
        {_, {ferrotrace_tracer, State}} -> holder(State);
        {_, None} when None =:= false; None =:= []; None =:= undefined -> nobody;
        _ -> other
    end.

-spec holder(State :: term()) -> nobody | self | trace | other.
holder({spans, Tap}) ->
    if Tap =:= self() -> self; true -> nobody end;
holder(_) ->
    case erlang:trace_info(?EXECUTE, meta_match_spec) of
        {_, [_ | _] = MatchSpec} -> case ferrotrace_match_spec:reports_all(MatchSpec) of true -> trace; _ -> other end;
        _ -> other
    end.

-spec clear(#tap{}) -> ok.
clear(#tap{vm = legacy}) ->
    _ = holder() =:= self andalso erlang:trace_pattern(?EXECUTE, false, [meta]),
    ok;
clear(#tap{vm = Session}) ->
    ferrotrace_session:close(Session).
