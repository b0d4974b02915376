%% Asks many processes about themselves, and passes over those that do not answer.
%%
%% A process that is in a long NIF or BIF answers `process_info` only when that ends. So a helper asks,
%% and is killed if it stays at one process for too long.
-module(ferrotrace_ask).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([each/2, each/3]).

-define(PATIENCE_MS, 100).
%% The helper has high priority, which an overloaded node needs. After this many processes it pauses,
%% so that others get their turn.
-define(BETWEEN_PAUSES, 1000).
%% After this many that do not answer, the rest are not asked.
-define(MAX_UNANSWERED, 8).

-type question(Answer) :: fun((pid()) -> Answer | undefined).

%% The question gives `undefined` for a process that is gone, which is then in neither list.
-spec each(question(Answer), [pid()]) -> {[{pid(), Answer}], Unanswered :: [pid()]}.
each(Question, Pids) ->
    each(Question, Pids, ?BETWEEN_PAUSES).

%% A quick question can be asked of more processes between two pauses.
-spec each(question(Answer), [pid()], pos_integer()) -> {[{pid(), Answer}], Unanswered :: [pid()]}.
each(Question, Pids, BetweenPauses) ->
    each(Question, Pids, BetweenPauses, [], []).

-spec each(question(Answer), [pid()], pos_integer(), [[{pid(), Answer}]], [pid()]) -> {[{pid(), Answer}], [pid()]}.
each(_, Pids, _, Answers, Unanswered) when Pids =:= []; length(Unanswered) >= ?MAX_UNANSWERED ->
    {lists:append(Answers), Unanswered};
each(Question, Pids, BetweenPauses, Answers, Unanswered) ->
    Some = lists:sublist(Pids, BetweenPauses),
    case in_helper(Question, Some) of
        {ok, More} ->
            Rest = lists:nthtail(length(Some), Pids),
            receive after case Rest of [] -> 0; _ -> 1 end -> ok end,
            each(Question, Rest, BetweenPauses, [More | Answers], Unanswered);
        {stuck_at, Position} ->
            {Before, [Stuck | After]} = lists:split(Position - 1, Pids),
            each(Question, Before ++ After, BetweenPauses, Answers, [Stuck | Unanswered])
    end.

-spec in_helper(question(Answer), [pid()]) -> {ok, [{pid(), Answer}]} | {stuck_at, pos_integer()}.
in_helper(Question, Pids) ->
    Position = counters:new(1, []),
    Ask = fun(Pid) ->
        counters:add(Position, 1, 1),
        case Question(Pid) of
            undefined -> false;
            Answer -> {true, {Pid, Answer}}
        end
    end,
    Alias = alias([reply]),
    Helper = ferrotrace_own:spawn(fun() -> Alias ! {Alias, lists:filtermap(Ask, Pids)} end, [link, {priority, high}]),
    await(Helper, Alias, Position, 0).

-spec await(pid(), reference(), counters:counters_ref(), non_neg_integer()) -> {ok, list()} | {stuck_at, pos_integer()}.
await(Helper, Alias, Position, Earlier) ->
    receive
        {Alias, Answers} -> {ok, Answers}
    after ?PATIENCE_MS ->
        case counters:get(Position, 1) of
            Earlier when Earlier > 0 ->
                unlink(Helper),
                exit(Helper, kill),
                unalias(Alias),
                receive {Alias, Answers} -> {ok, Answers} after 0 -> {stuck_at, Earlier} end;
            Now ->
                await(Helper, Alias, Position, Now)
        end
    end.
