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

%% The process exits with `{shutdown, Result}`, which no trace takes for a crash. That is composed of OTP's own
%% functions, by a fold in which each is applied to the list that the one before has given: `zipwith` makes the
%% call and gives `[[shutdown], [Result]]`, `zip` gives `[{shutdown, Result}]`, and `exit` ends the process.
-spec request(node(), function(), [term()]) -> reference().
request(Node, Function, Arguments) ->
    {Apply, ZipWith} = {fun erlang:apply/2, fun lists:zipwith/3},
    First = [Apply, [fun lists:duplicate/2, ZipWith], [[1, shutdown], [Apply, [Function], [Arguments]]]],
    Fold = [Apply, First, [ZipWith, fun lists:zip/2, fun erlang:exit/1]],
    spawn_request(Node, lists, foldl, Fold, [monitor, {priority, high}]).

%% The time counts from when the process has started. Throws if it cannot, or the connection is lost.
-spec await(reference(), pid() | none, timeout(), WhenLate :: fun((pid()) -> Late)) -> {ok, term()} | Late.
await(Request, Pid, Timeout, WhenLate) ->
    receive
        {spawn_reply, Request, ok, Started} -> await(Request, Started, Timeout, WhenLate);
        {spawn_reply, Request, error, system_limit} -> throw({no_room, process_limit, 0, 1});
        {spawn_reply, Request, error, _} -> throw(noconnection);
        {'DOWN', Request, _, _, noconnection} -> throw(noconnection);
        {'DOWN', Request, _, _, {shutdown, Result}} -> {ok, Result};
        {'DOWN', Request, _, _, {undef, _}} -> throw({other_version, unknown});
        {'DOWN', Request, _, _, Reason} -> throw({crashed, Reason})
    after if Pid =:= none -> infinity; true -> Timeout end ->
        WhenLate(Pid)
    end.
