%% The parts of a plan that are about following requests, and about `telemetry`, whose events describe them.
%%
%% docs/architecture.md says how a request is followed.
-module(ferrotrace_follow).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).
-include("../ferrotrace_bits.hrl").

-export([entry_watchers/1, telemetry_watchers/1, telemetry_keys/1]).
-export([chance/0, take_actions/0, pass_actions/0, send_filter/0, label/0]).

%% The bits of `send` and `'receive'` in a token.
-define(TOKEN_FLAGS, 3).
%% The values of an event's metadata that tell most: those of Plug and Phoenix, of Ecto, of Oban and of LiveView,
%% and the stack of a span that has raised.
-define(TELLING_KEYS, [
    [conn, method], [conn, request_path], [conn, status], [route], [query], [source], [job, worker],
    [socket, view], [event], [stacktrace]
]).

%% Throws what is wrong with the option `follow`. With no rule, the trace only joins other nodes' requests.
-spec entry_watchers(ferrotrace_options:t()) -> [ferrotrace_match_spec:watcher()].
entry_watchers(#{follow := []}) ->
    [];
entry_watchers(#{follow := Spec, redact := Redact}) ->
    IsSecret = ferrotrace_secrets:test(Redact),
    Rules = [
        ferrotrace_rule:redact(ferrotrace_rule:timed(Rule), IsSecret) || Rule <- ferrotrace_spec:function_rules(Spec)
    ],
    [#{rules => Rules, bits => ?ENTRY bor ?FRAME, stack => false}];
entry_watchers(#{}) ->
    [].

-spec telemetry_watchers(ferrotrace_options:t()) -> [ferrotrace_match_spec:watcher()].
telemetry_watchers(Options) ->
    Rules = ferrotrace_spec:function_rules({telemetry, execute, 3}),
    [#{rules => Rules, bits => ?TELEMETRY, stack => false} || lists:member(telemetry, maps:get(events, Options, []))].

%% Each is a path through nested maps, after the key that its value is recorded under. That is its last, unless
%% an earlier one is secret. The user's come first.
-spec telemetry_keys(ferrotrace_options:t()) -> [{atom(), [atom()]}].
telemetry_keys(#{redact := Redact} = Options) ->
    IsSecret = ferrotrace_secrets:test(Redact),
    Keyed = fun(Path) ->
        case lists:search(IsSecret, Path) of
            {value, Secret} -> {Secret, Path};
            false -> {lists:last(Path), Path}
        end
    end,
    lists:map(Keyed, [lists:flatten([Key]) || Key <- maps:get(telemetry_keys, Options, [])] ++ ?TELLING_KEYS).

%%% Pieces of match specs

%% The guard under which a request may begin. The trace control word says how many more may.
-spec chance() -> tuple().
chance() ->
    {'>', {get_tcw}, 0}.

%% For a call that begins a request. The `send` flag makes `send_filter/0` run in this process.
-spec take_actions() -> [tuple()].
take_actions() ->
    [{set_tcw, {'-', {get_tcw}, 1}}, set_token(), {trace, [], [send]}].

%% For any other call of an entry function. A process that served a followed request would pass its
%% token on for ever, and get it back with every reply.
-spec pass_actions() -> [tuple()].
pass_actions() ->
    Clear = {set_seq_token, sequential_trace_token, []},
    [{'andalso', {is_seq_trace}, has_our_token(), Clear}, {trace, [send], []}].

%% A process loses its token when it takes a message that has none. This gives an entry process its own
%% back before each send, and gives no event.
-spec send_filter() -> [tuple()].
send_filter() ->
    [{'_', [], [set_token(), {message, false}]}].

%% For a process that has a token. A program that only passes a label on does not ask for events.
-spec has_our_token() -> tuple().
has_our_token() ->
    {'andalso', {is_pid, label()}, {'=:=', {element, 1, {get_seq_token}}, ?TOKEN_FLAGS}}.

%% A token of the program's own stays as it is. The label is a pid because a term that a match spec builds
%% would not outlive the match.
-spec set_token() -> tuple().
set_token() ->
    Set = [{set_seq_token, label, {self}}, {set_seq_token, send, true}, {set_seq_token, 'receive', true}],
    {'andalso', {'orelse', {'not', {is_seq_trace}}, has_our_token()}, {is_list, Set}}.

%% In a process that has no token, this is the atom `EXIT`.
-spec label() -> tuple().
label() ->
    {element, 2, {get_seq_token}}.
