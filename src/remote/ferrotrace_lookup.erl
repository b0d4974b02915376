%% Finds the processes that the flag `--procs` stands for, which takes whatever a view has printed.
-module(ferrotrace_lookup).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([with_processes/2]).

%% Runs the fun with options whose `procs` are as `ferrotrace:start/2` takes them. Processes of a kind can be
%% short-lived, so those that have ended meanwhile are left out. Throws if an entry stands for nobody.
-spec with_processes(Options :: term(), fun((term()) -> Result)) -> Result.
with_processes(#{procs := Entries} = Options, Fun) when length(Entries) >= 0 ->
    Found = lists:flatmap(fun find/1, Entries),
    attempt(Options#{procs := Found}, Found -- Entries, Fun);
with_processes(Options, Fun) ->
    Fun(Options).

-spec attempt(map(), Spare :: [term()], fun((map()) -> Result)) -> Result.
attempt(#{procs := Procs} = Options, Spare, Fun) ->
    case Fun(Options) of
        {error, {no_process, Gone}} = Error when is_pid(Gone), length(Procs) > 1 ->
            Ended = [Pid || Pid <- Spare, is_pid(Pid), not is_process_alive(Pid)],
            case lists:member(Gone, Ended) of
                true -> attempt(Options#{procs := Procs -- Ended}, Spare -- Ended, Fun);
                false -> Error
            end;
        Result ->
            Result
    end.

-spec find(term()) -> [term()].
find(Text) when is_binary(Text) ->
    case {re:run(Text, "^(?:#PID)?<[^>]*[.](\\d+[.]\\d+)>", [{capture, all_but_first, list}]), as_entry(Text)} of
        {{match, [Numbers]}, _} ->
            [try list_to_pid("<0." ++ Numbers ++ ">") catch error:_ -> throw({no_process, Text}) end];
        {nomatch, {ok, Entry}} ->
            [Entry];
        {nomatch, error} ->
            of_kind(re:replace(Text, <<"^\\d+ *[×x] +"/utf8>>, "", [unicode, {return, binary}]), Text)
    end;
find(Name) when is_atom(Name) ->
    case lists:member(Name, [all, new, existing]) orelse whereis(Name) =/= undefined of
        true -> [Name];
        false -> of_kind(atom_to_binary(Name), Name)
    end;
find(Other) ->
    [Other].

%% Such as `{supervisor, S}`. Any other tuple is a label.
-spec as_entry(binary()) -> {ok, tuple()} | error.
as_entry(Text) ->
    case ferrotrace_typed:term(Text) of
        {ok, Entry} when is_tuple(Entry) ->
            case ferrotrace_values:is_valid(procs, Entry) of
                true -> {ok, Entry};
                false -> error
            end;
        _ ->
            error
    end.

-spec of_kind(binary(), Given :: term()) -> [pid(), ...].
of_kind(Kind, Given) ->
    Wanted = bare(Kind),
    IsOfKind = fun(Pid) -> lists:member(Wanted, kinds(ferrotrace_names:identity(Pid))) end,
    case lists:filter(IsOfKind, processes()) of
        [] -> throw({no_process, Given});
        Pids -> Pids
    end.

-spec kinds(ferrotrace_names:identity()) -> [binary()].
kinds(Identity) ->
    Text = fun
        ({M, F, A}) -> [atom_to_binary(M), $., atom_to_binary(F), $/, integer_to_binary(A)];
        (Name) when is_atom(Name) -> atom_to_binary(Name);
        (Label) -> Label
    end,
    [bare(iolist_to_binary(Text(Value))) || Value <- maps:values(Identity)].

%% Without what differs between Erlang's spelling and Elixir's.
-spec bare(binary()) -> binary().
bare(Text) ->
    binary:replace(Text, [<<"Elixir.">>, <<".">>, <<":">>, <<"'">>, <<"\"">>, <<" ">>], <<>>, [global]).
