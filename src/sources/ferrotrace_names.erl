%% Tells the recorder the names, labels and initial calls of the processes in a trace.
%%
%% Asking a process can take as long as that process likes, so a helper does it.
-module(ferrotrace_names).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(ferrotrace_source).

-export([interval/1, init/1, sample/2, learn/2, identity/1, ask/1, label/1]).

-export_type([identity/0]).

%% OTP 25 cannot be asked for one key of a dictionary, and its spec says so.
-dialyzer({nowarn_function, dictionary/1}).

-define(INTERVAL_MS, 100).
-define(AT_A_TIME, 200).
-define(PATIENCE_MS, 200).
-define(MAX_REGISTERED, 5000).
-define(MAX_LABEL_CHARS, 80).
%% A heap of this size holds a dictionary of some megabytes at most, unless its values nest each other.
-define(SMALL_WORDS, 5000).
-define(SHALLOW_WORDS, 50).

%% The label is text, as it can be any term.
-type identity() :: #{name => atom(), label => binary(), initial_call => mfa()}.

-record(names, {
    recorder :: ferrotrace_recorder:t(),
    %% The `procs` option.
    procs :: term(),
    %% The latest periodic helper.
    helper :: pid() | undefined
}).

%% A live reader looks names up by itself, unless it draws requests, whose processes may be gone by then.
-spec interval(ferrotrace_options:t()) -> pos_integer() | off.
interval(Options) ->
    case ferrotrace_options:is_durable(Options) orelse maps:with([follow, push], Options) =/= #{} of
        true -> ?INTERVAL_MS;
        false -> off
    end.

-spec init(ferrotrace_source:context()) -> #names{}.
init(#{recorder := Recorder, plan := #{options := Options}}) ->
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
    Names#names{helper = ferrotrace_own:spawn(fun() -> describe(Recorder, Pids) end, [{priority, high}])}.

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
    lists:foreach(fun(Pid) -> learn(Recorder, Pid) end, Pids).

%% Asks the process, and tells the recorder. It is empty for one that is gone.
-spec learn(ferrotrace_recorder:t(), pid()) -> identity().
learn(Recorder, Pid) ->
    case identity(Pid) of
        #{initial_call := _} = Identity ->
            AsText = [{atom_to_binary(Key), text(Key, Value)} || {Key, Value} <- maps:to_list(Identity)],
            ferrotrace_recorder:describe(Recorder, Pid, AsText),
            Identity;
        #{} ->
            #{}
    end.

-spec identity(pid()) -> identity().
identity(Pid) ->
    case ask(Pid) of
        #{label := Label} = Known -> Known#{label := label(Label)};
        Known -> Known
    end.

%% The same, with the label as the term that it is.
-spec ask(pid()) -> #{name => atom(), label => term(), initial_call => mfa()}.
ask(Pid) ->
    case process_info(Pid, [registered_name, initial_call]) of
        [{_, Name}, {_, Call}] ->
            Named = maps:from_list([{name, Name} || is_atom(Name)]),
            with_table(Pid, lists:foldl(fun from_dictionary/2, Named#{initial_call => Call}, dictionary(Pid)));
        undefined ->
            #{}
    end.

%% The server of a `dets` table is labelled with that. `dets:pid2name/1` would ask another server, and this is
%% where that one looks. Before OTP 26.2 a big one is known only as a process of `proc_lib`.
-spec with_table(pid(), map()) -> map().
with_table(Pid, #{initial_call := {Module, _, _}} = Known) when Module =:= dets; Module =:= proc_lib ->
    try Known#{label => {dets, ets:lookup_element(dets_owners, Pid, 2)}} catch error:badarg -> Known end;
with_table(_, Known) ->
    Known.

%% At least the entries in which `proc_lib` keeps the label and the true initial call.
-spec dictionary(pid()) -> [{term(), term()}].
dictionary(Pid) ->
    try process_info(Pid, [{dictionary, '$process_label'}, {dictionary, '$initial_call'}]) of
        undefined -> [];
        Entries -> [{Key, Value} || {{_, Key}, Value} <- Entries, Value =/= undefined]
    catch
        error:badarg -> whole_dictionary(Pid)
    end.

%% Before OTP 26.2 the VM gives only a copy of all of it, in which a shared value is there once for each use.
%% So that is asked only of a small process. A big server with a shallow stack still shows its module.
-spec whole_dictionary(pid()) -> [{term(), term()}].
whole_dictionary(Pid) ->
    case process_info(Pid, [message_queue_len, stack_size]) of
        [{_, Length}, {_, Stack}] ->
            case Length =< ?SMALL_WORDS andalso process_info(Pid, total_heap_size) of
                {_, Words} when Words =< ?SMALL_WORDS ->
                    lists:append([All || {dictionary, All} <- [process_info(Pid, dictionary)]]);
                _ ->
                    [{'$initial_call', {Module, init, 1}} || Stack =< ?SHALLOW_WORDS, Module <- callback_module(Pid)]
            end;
        undefined ->
            []
    end.

%% The first variable on the stack that is a server's module. The VM cuts each value's text off.
-spec callback_module(pid()) -> [module()].
callback_module(Pid) ->
    Variable = "^y\\(\\d+\\) +(?:\\{callback_cache,)?'?([\\w.@]{1,255})'?(?:,|$)",
    Options = [global, multiline, {capture, all_but_first, binary}],
    lists:sublist([
        Module
     || {backtrace, Text} <- [process_info(Pid, backtrace)], {match, Names} <- [re:run(Text, Variable, Options)],
        [Name] <- Names, Module <- try [binary_to_existing_atom(Name)] catch error:badarg -> [] end,
        erlang:function_exported(Module, init, 1), erlang:function_exported(Module, handle_call, 3)
    ], 1).

-spec from_dictionary({term(), term()}, map()) -> map().
from_dictionary({'$process_label', Label}, Identity) ->
    Identity#{label => Label};
from_dictionary({'$initial_call', {M, F, A} = Call}, Identity) when is_atom(M), is_atom(F), A >= 0, A =< 255 ->
    Identity#{initial_call := Call};
from_dictionary(_, Identity) ->
    Identity.

%% A label that is text already gets no quotes.
-spec label(term()) -> binary().
label(Label) when is_atom(Label) ->
    atom_to_binary(Label);
label(Label) ->
    IsText = is_binary(Label) andalso byte_size(Label) =< ?MAX_LABEL_CHARS,
    Chars = if IsText -> unicode:characters_to_list(Label); true -> Label end,
    Format = case Chars =/= [] andalso io_lib:printable_unicode_list(Chars) of true -> "~ts"; false -> "~0tp" end,
    unicode:characters_to_binary(io_lib:format(Format, [Label], [{chars_limit, ?MAX_LABEL_CHARS}])).

-spec text(name | label | initial_call, term()) -> binary().
text(name, Name) -> atom_to_binary(Name);
text(label, Text) -> Text;
text(initial_call, {M, F, A}) -> unicode:characters_to_binary(io_lib:format("~tw:~tw/~w", [M, F, A])).
