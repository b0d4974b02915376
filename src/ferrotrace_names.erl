%% Tells the recorder the names and initial calls of the processes in a trace.
%%
%% Asking a process can take as long as that process likes, so a helper does it.
-module(ferrotrace_names).
-include("ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([start/2, learn/2, learn_now/1]).

-define(AT_A_TIME, 200).
-define(PATIENCE_MS, 200).

%% Registered names, and all about the processes that `procs` lists, are known in advance. So even
%% a first event has its name, and so does a process that dies at once.
-spec start(ferrotrace_recorder:t(), ferrotrace_options:t()) -> ok.
start(Recorder, Options) ->
    _ = [
        ferrotrace_recorder:describe(Recorder, Id, [{<<"name">>, atom_to_binary(Name)}])
     || Name <- lists:sublist(registered(), 5000), Id <- [whereis(Name)], Id =/= undefined
    ],
    Listed = [
        Pid
     || ferrotrace_recorder:is_durable(Recorder), #{procs := [_ | _] = Entries} <- [Options],
        Entry <- lists:sublist(Entries, ?AT_A_TIME),
        Pid <- [if is_atom(Entry) -> whereis(Entry); true -> Entry end], is_pid(Pid)
    ],
    Listed =:= [] orelse briefly(fun() -> describe(Recorder, Listed) end),
    ok.

%% Starts a helper if there is anything to learn and the last one is done.
-spec learn(ferrotrace_recorder:t(), pid() | undefined) -> pid() | undefined.
learn(Recorder, Last) ->
    case is_pid(Last) andalso is_process_alive(Last) orelse ferrotrace_recorder:strangers(Recorder, ?AT_A_TIME) of
        [_ | _] = Strangers -> ferrotrace_own:spawn(fun() -> describe(Recorder, Strangers) end, []);
        _ -> Last
    end.

%% Learns what it can in a short time about every process so far.
-spec learn_now(ferrotrace_recorder:t()) -> ok.
learn_now(Recorder) ->
    briefly(fun() ->
        _ = ferrotrace_recorder:flush(Recorder, ?PATIENCE_MS),
        describe(Recorder, ferrotrace_recorder:strangers(Recorder, 10 * ?AT_A_TIME))
    end).

-spec briefly(fun(() -> term())) -> ok.
briefly(Fun) ->
    Monitor = monitor(process, ferrotrace_own:spawn(Fun, [{priority, high}])),
    receive
        {'DOWN', Monitor, _, _, _} -> ok
    after ?PATIENCE_MS ->
        demonitor(Monitor, [flush]),
        ok
    end.

-spec describe(ferrotrace_recorder:t(), [pid()]) -> ok.
describe(Recorder, Pids) ->
    _ = [
        ferrotrace_recorder:describe(Recorder, Pid, [
            {<<"initial_call">>, initial_call(Pid, Call)} | [{<<"name">>, atom_to_binary(Name)} || is_atom(Name)]
        ])
     || Pid <- Pids, [{_, Name}, {_, Call}] <- [process_info(Pid, [registered_name, initial_call])]
    ],
    ok.

-spec initial_call(pid(), mfa()) -> binary().
initial_call(Pid, Call) ->
    {M, F, A} = case Call of {proc_lib, _, _} -> proc_lib:translate_initial_call(Pid); _ -> Call end,
    unicode:characters_to_binary(io_lib:format("~tw:~tw/~w", [M, F, A])).
