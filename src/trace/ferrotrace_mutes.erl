%% What a trace holds back, and when to try each again.
%%
%% A mute lasts two seconds. If it is needed again at once, it lasts twice as long, and so on up to half a
%% minute. So a spike is soon forgotten, and a lasting load does not make the patterns flap. Times here are
%% monotonic milliseconds.
-module(ferrotrace_mutes).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/0, add/3, remember/2, overdue/2, unchanged_for/2, lift/3, keep_only/2, active/1, ever/1]).
-export([as_data/1, record/4, log/2]).

-export_type([t/0]).

-define(SHORTEST_MS, 2000).
-define(LONGEST_MS, 30000).
%% Only a few are lifted at first, in case the load is still there. Each round that goes well doubles it.
-define(FIRST_BATCH, 4).
-define(ROUND_MS, 200).
%% So many functions fit in a record, whatever `max_term_bytes` is.
-define(FUNCTIONS_IN_A_RECORD, 50).
-define(NAMES_IN_THE_LOG, 5).

-type mute() :: ferrotrace_target:mute() | log.
-type cause() :: budget | return_frames.

-record(mutes, {
    active = #{} :: #{mute() => {Due :: integer(), Length :: pos_integer()}},
    lifted = #{} :: #{mute() => {At :: integer(), Length :: pos_integer()}},
    %% In the order in which they were first muted.
    ever = [] :: [mute()],
    batch = ?FIRST_BATCH :: pos_integer(),
    %% When something was last muted or lifted.
    changed_at :: integer() | undefined
}).

-opaque t() :: #mutes{}.

-spec new() -> t().
new() ->
    #mutes{}.

-spec add([mute()], Now :: integer(), t()) -> t().
add(New, Now, #mutes{active = Active, lifted = Lifted, ever = Ever} = Mutes) ->
    %% With many mutes each lasts longer, so that they are not tried more often for being many.
    Longest = max(?LONGEST_MS, ?SHORTEST_MS * (map_size(Active) + length(New))),
    Start = fun(Mute) ->
        Length =
            case Lifted of
                #{Mute := {At, Last}} -> max(?SHORTEST_MS, min(Longest, 2 * Last - (Now - At)));
                #{} -> ?SHORTEST_MS
            end,
        {Mute, {Now + Length, Length}}
    end,
    Mutes#mutes{
        active = maps:merge(Active, maps:from_list(lists:map(Start, New))),
        lifted = maps:without(New, Lifted),
        ever = lists:uniq(Ever ++ New),
        batch = ?FIRST_BATCH,
        changed_at = Now
    }.

%% For what was held back for a moment only, and needs no back-off.
-spec remember(mute(), t()) -> t().
remember(Mute, #mutes{ever = Ever} = Mutes) ->
    Mutes#mutes{ever = lists:uniq(Ever ++ [Mute])}.

%% Each mute with how long ago its time was up, which is negative if that is still to come. The longest
%% overdue come first. There are none between two rounds.
-spec overdue(Now :: integer(), t()) -> [{mute(), Overdue :: integer()}].
overdue(Now, #mutes{changed_at = At}) when At =:= undefined; Now < At + ?ROUND_MS ->
    [];
overdue(Now, #mutes{active = Active}) ->
    lists:reverse(lists:keysort(2, [{Mute, Now - Due} || {Mute, {Due, _}} <- maps:to_list(Active)])).

-spec unchanged_for(Now :: integer(), t()) -> non_neg_integer().
unchanged_for(_, #mutes{changed_at = undefined}) -> 0;
unchanged_for(Now, #mutes{changed_at = At}) -> Now - At.

%% Lifts the first few of these, and says which.
-spec lift([mute()], Now :: integer(), t()) -> {[mute()], t()}.
lift(Due, Now, #mutes{active = Active, lifted = Lifted, batch = Batch} = Mutes) ->
    Some = lists:sublist(Due, Batch),
    Ended = maps:map(fun(_, {_, Length}) -> {Now, Length} end, maps:with(Some, Active)),
    {Some, Mutes#mutes{
        active = maps:without(Some, Active),
        lifted = maps:merge(Lifted, Ended),
        batch = max(Batch, 2 * length(Some)),
        changed_at = Now
    }}.

%% Ends all other mutes, and forgets their back-off.
-spec keep_only([mute()], t()) -> t().
keep_only(Kept, #mutes{active = Active} = Mutes) ->
    Mutes#mutes{active = maps:with(Kept, Active), lifted = #{}}.

-spec active(t()) -> [mute()].
active(#mutes{active = Active, ever = Ever}) ->
    [Mute || Mute <- Ever, is_map_key(Mute, Active)].

-spec ever(t()) -> [mute()].
ever(#mutes{ever = Ever}) ->
    Ever.

%% As records and summaries list them.
-spec as_data([mute()]) -> #{functions := [{module(), atom(), arity() | '_'}], events := [atom()]}.
as_data(Mutes) ->
    {Classes, Others} = lists:partition(fun is_atom/1, Mutes),
    Function = fun
        ({results, MFA}) -> MFA;
        (MFA) -> MFA
    end,
    #{functions => lists:uniq(lists:map(Function, Others)), events => Classes}.

%% Tells the recorder of mutes that begin or end now, and writes their records.
-spec record(muted | unmuted, cause(), [mute()], ferrotrace_recorder:t()) -> ok.
record(_, _, [], _) ->
    ok;
record(Kind, Cause, Mutes, Recorder) ->
    {Some, Rest} = lists:split(min(?FUNCTIONS_IN_A_RECORD, length(Mutes)), Mutes),
    ferrotrace_recorder:note(Recorder, Kind, undefined, (as_data(Some))#{cause => Cause}),
    ferrotrace_recorder:mute(Recorder, Some, Kind =:= muted),
    record(Kind, Cause, Rest, Recorder).

%% The readers word this too, but the command's probe has none of them.
-spec log(cause(), [mute(), ...]) -> ok.
log(Cause, Mutes) ->
    #{functions := Functions, events := Classes} = as_data(Mutes),
    Names = [function_name(Function) || Function <- Functions] ++ [[atom_to_list(Class), " events"] || Class <- Classes],
    {Named, Others} = lists:split(min(?NAMES_IN_THE_LOG, length(Names)), Names),
    List = [lists:join(", ", Named) | [io_lib:format(" and ~b more", [length(Others)]) || Others =/= []]],
    case Cause of
        budget -> ferrotrace_own:warn("muted ~ts to stay within the budget.", [List]);
        return_frames -> ferrotrace_own:warn("no longer traces the results of ~ts, as too many were pending.", [List])
    end.

-spec function_name({module(), atom(), arity() | '_'}) -> io_lib:chars().
function_name({Module, '_', '_'}) -> io_lib:format("~tw", [Module]);
function_name({Module, Name, Arity}) -> io_lib:format("~tw:~tw/~w", [Module, Name, Arity]).
