%% Tells the recorder the names and initial calls of the processes in a trace.
%%
%% Asking a process can take as long as that process likes, so a helper does it.
-module(ferrotrace_names).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(ferrotrace_source).

-export([interval/1, init/2, sample/2]).

-define(INTERVAL_MS, 100).
-define(AT_A_TIME, 200).
-define(PATIENCE_MS, 200).
-define(MAX_REGISTERED, 5000).

-record(names, {
    recorder :: ferrotrace_recorder:t(),
    %% The `procs` option.
    procs :: term(),
    %% The latest periodic helper.
    helper :: pid() | undefined
}).

%% A live reader looks names up by itself.
-spec interval(ferrotrace_options:t()) -> pos_integer() | off.
interval(Options) ->
    case ferrotrace_options:is_durable(Options) of
        true -> ?INTERVAL_MS;
        false -> off
    end.

-spec init(ferrotrace_recorder:t(), ferrotrace_options:t()) -> #names{}.
init(Recorder, Options) ->
    #names{recorder = Recorder, procs = maps:get(procs, Options, all)}.

%% Registered names, and all about the processes that `procs` lists, are learnt in advance. So even
%% a first event has its name, and so does a process that dies at once.
-spec sample(ferrotrace_source:occasion(), #names{}) -> #names{}.
sample(first, #names{recorder = Recorder, procs = Procs} = Names) ->
    lists:foreach(fun(Name) -> describe_name(Recorder, Name) end, lists:sublist(registered(), ?MAX_REGISTERED)),
    briefly(fun() -> describe(Recorder, listed(Procs)) end),
    Names;
sample(periodic, #names{recorder = Recorder, helper = Helper} = Names) ->
    case is_pid(Helper) andalso is_process_alive(Helper) of
        true -> Names;
        false -> start_helper(ferrotrace_recorder:take_undescribed(Recorder, ?AT_A_TIME), Names)
    end;
sample(_, #names{recorder = Recorder} = Names) ->
    briefly(fun() ->
        _ = ferrotrace_recorder:flush(Recorder, ?PATIENCE_MS),
        describe(Recorder, ferrotrace_recorder:take_undescribed(Recorder, 10 * ?AT_A_TIME))
    end),
    Names.

-spec start_helper([pid()], #names{}) -> #names{}.
start_helper([], Names) ->
    Names;
start_helper(Pids, #names{recorder = Recorder} = Names) ->
    Names#names{helper = ferrotrace_own:spawn(fun() -> describe(Recorder, Pids) end, [])}.

-spec listed(term()) -> [pid()].
listed(Entries) when is_list(Entries) ->
    Find = fun(Name) when is_atom(Name) -> whereis(Name); (Other) -> Other end,
    lists:filter(fun is_pid/1, lists:map(Find, lists:sublist(Entries, ?AT_A_TIME)));
listed(_) ->
    [].

-spec describe_name(ferrotrace_recorder:t(), atom()) -> ok.
describe_name(Recorder, Name) ->
    case whereis(Name) of
        undefined -> ok;
        Id -> ferrotrace_recorder:describe(Recorder, Id, [{<<"name">>, atom_to_binary(Name)}])
    end.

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
    lists:foreach(fun(Pid) -> ask(Recorder, Pid) end, Pids).

-spec ask(ferrotrace_recorder:t(), pid()) -> ok.
ask(Recorder, Pid) ->
    case process_info(Pid, [registered_name, initial_call]) of
        [{_, Name}, {_, Call}] ->
            Named = [{<<"name">>, atom_to_binary(Name)} || is_atom(Name)],
            ferrotrace_recorder:describe(Recorder, Pid, [{<<"initial_call">>, initial_call(Pid, Call)} | Named]);
        undefined ->
            ok
    end.

-spec initial_call(pid(), mfa()) -> binary().
initial_call(Pid, Call) ->
    {M, F, A} = case Call of {proc_lib, _, _} -> proc_lib:translate_initial_call(Pid); _ -> Call end,
    unicode:characters_to_binary(io_lib:format("~tw:~tw/~w", [M, F, A])).
