%% A small service with several processes, for following requests through.
-module(ft_service).

-behaviour(gen_server).

-export([start/0, start/1, request/2, line/1, load/2, take/1, entry_forms/0, forms/1, load_telemetry/0]).
-export([init/1, handle_call/3, handle_cast/2, handle_info/2]).

start() ->
    [start(Name) || Name <- [pricer, audit]].

start(Name) ->
    {ok, Pid} = gen_server:start({local, Name}, ?MODULE, [], []),
    Pid.

%% Every message of a request has its id.
request(Id, Steps) ->
    lists:foreach(fun(Step) -> step(Id, Step) end, Steps),
    {done, Id}.

step(Id, {call, Server}) -> {priced, Id} = gen_server:call(Server, {price, Id});
step(Id, {call, Server, Steps}) -> {priced, Id} = gen_server:call(Server, {run, Id, Steps});
step(Id, {cast, Server}) -> gen_server:cast(Server, {log, Id});
step(Id, {cast, Server, Steps}) -> gen_server:cast(Server, {run, Id, Steps});
step(Id, {send, To}) -> To ! {note, Id};
step(_, {lines, Count}) -> [line(Number) || Number <- lists:seq(1, Count)];
step(_, {sleep, Ms}) -> receive after Ms -> ok end;
step(_, {take, Message}) -> take(Message);
step(Id, {workers, Count, Steps}) ->
    Parent = self(),
    Work = fun() -> lists:foreach(fun(Step) -> step(Id, Step) end, Steps), Parent ! {worked, Id, self()} end,
    Workers = [spawn_monitor(Work) || _ <- lists:seq(1, Count)],
    [begin take({worked, Id, Pid}), receive {'DOWN', Monitor, _, _, _} -> ok end end || {Pid, Monitor} <- Workers];
step(_, Fun) -> Fun().

line(Number) ->
    Number * 2.

take(Message) ->
    receive Message -> ok end.

%% A connection that makes so many requests a second, whose ids are `{self(), N}`.
load(Rate, Steps) ->
    spawn(fun() -> load(Rate, Steps, erlang:monotonic_time(millisecond), 0) end).

load(Rate, Steps, Start, Made) ->
    case Made * 1000 < Rate * (erlang:monotonic_time(millisecond) - Start) of
        true -> ?MODULE:request({self(), Made}, Steps), load(Rate, Steps, Start, Made + 1);
        false -> receive after 1 -> load(Rate, Steps, Start, Made) end
    end.

%% A module that one node has alone.
entry_forms() ->
    forms(["-module(entry).", "-export([call/1]).", "call(Steps) -> {ft_service:request(chosen, Steps)}."]).

%% Only the function's name and arguments matter to a trace.
load_telemetry() ->
    {ok, _, Code} = compile:forms(forms(["-module(telemetry).", "-export([execute/3]).", "execute(_, _, _) -> ok."])),
    code:purge(telemetry),
    {module, _} = code:load_binary(telemetry, "", Code).

forms(Texts) ->
    [element(2, erl_parse:parse_form(element(2, erl_scan:string(Text)))) || Text <- Texts].

init([]) ->
    {ok, none}.

handle_call({price, Id}, _, State) ->
    {reply, {priced, Id}, State};
handle_call({run, Id, Steps}, _, State) ->
    lists:foreach(fun(Step) -> step(Id, Step) end, Steps),
    {reply, {priced, Id}, State}.

handle_cast({log, _}, State) ->
    {noreply, State};
handle_cast({run, Id, Steps}, State) ->
    lists:foreach(fun(Step) -> step(Id, Step) end, Steps),
    {noreply, State}.

handle_info(_, State) ->
    {noreply, State}.
