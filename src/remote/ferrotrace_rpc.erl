%% Calls a function on a node, at high priority and with no code there but what every node has loaded.
%%
%% `erpc` runs at normal priority, which on a busy node waits for the whole run queue at each time slice.
%% And the node may have to load it, through a code server that is stuck.
-module(ferrotrace_rpc).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([call/3, call/4, call_patiently/4, all/2]).

-define(TICK_MS, 200).

%% The function has to be an external one that does not raise, as the node would log that.
-spec call(node(), function(), [term()]) -> term().
call(Node, Function, Arguments) ->
    {ok, Result} = call(Node, Function, Arguments, infinity),
    Result.

-spec call(node(), function(), [term()], timeout()) -> {ok, term()} | timeout.
call(Node, Function, Arguments, Timeout) ->
    await(request(Node, Function, Arguments), none, Timeout, fun(Pid) -> exit(Pid, kill), timeout end).

%% For a call that can take longer than the node may stay silent. It ticks for as long as the node answers.
-spec call_patiently(node(), function(), [term()], ferrotrace_remote:tick()) -> term().
call_patiently(Node, Function, Arguments, Tick) ->
    Request = request(Node, Function, Arguments),
    Ping = fun Ping(Pid) ->
        Node = call(Node, fun erlang:node/0, []),
        Tick(),
        await(Request, Pid, ?TICK_MS, Ping)
    end,
    {ok, Result} = await(Request, none, ?TICK_MS, Ping),
    Result.

%% Several calls in one round trip.
-spec all(node(), [{function(), [term()]}]) -> [term()].
all(Node, Calls) ->
    {Functions, Arguments} = lists:unzip(Calls),
    call(Node, fun lists:zipwith/3, [fun erlang:apply/2, Functions, Arguments]).

%% The result comes back as the process's exit reason. The fold's first step makes the call, and gives a list
%% of its one result. The second applies `exit/1` to that list.
-spec request(node(), function(), [term()]) -> reference().
request(Node, Function, Arguments) ->
    Apply = fun erlang:apply/2,
    Fold = [Apply, [Apply, [Function], [Arguments]], [fun lists:zipwith/3, fun erlang:exit/1]],
    spawn_request(Node, lists, foldl, Fold, [monitor, {priority, high}]).

%% The time counts from when the process has started. Throws if it cannot, or the connection is lost.
-spec await(reference(), pid() | none, timeout(), WhenLate :: fun((pid()) -> Late)) -> {ok, term()} | Late.
await(Request, Pid, Timeout, WhenLate) ->
    receive
        {spawn_reply, Request, ok, Started} -> await(Request, Started, Timeout, WhenLate);
        {spawn_reply, Request, error, system_limit} -> throw({no_room, process_limit, 0, 1});
        {spawn_reply, Request, error, _} -> throw(noconnection);
        {'DOWN', Request, _, _, noconnection} -> throw(noconnection);
        {'DOWN', Request, _, _, Result} -> {ok, Result}
    after if Pid =:= none -> infinity; true -> Timeout end ->
        WhenLate(Pid)
    end.
