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

%% An item is mostly a pid, or has one.
-type question(Item, Answer) :: fun((Item) -> Answer | undefined).

%% The question gives `undefined` for a process that is gone or of no interest, which is then in neither list.
-spec each(question(Item, Answer), [Item]) -> {[{Item, Answer}], Unanswered :: [Item]}.
each(Question, Items) ->
    each(Question, Items, ?BETWEEN_PAUSES).

%% A quick question can be asked of more processes between two pauses.
-spec each(question(Item, Answer), [Item], pos_integer()) -> {[{Item, Answer}], Unanswered :: [Item]}.
each(Question, Items, BetweenPauses) ->
    each(Question, Items, BetweenPauses, [], []).

-spec each(question(Item, Answer), [Item], pos_integer(), [[{Item, Answer}]], [Item]) ->
    {[{Item, Answer}], [Item]}.
each(_, Items, _, Answers, Unanswered) when Items =:= []; length(Unanswered) >= ?MAX_UNANSWERED ->
    {lists:append(Answers), Unanswered};
each(Question, Items, BetweenPauses, Answers, Unanswered) ->
    Some = lists:sublist(Items, BetweenPauses),
    case in_helper(Question, Some) of
        {ok, More} ->
            Rest = lists:nthtail(length(Some), Items),
            receive after case Rest of [] -> 0; _ -> 1 end -> ok end,
            each(Question, Rest, BetweenPauses, [More | Answers], Unanswered);
        {stuck_at, Position} ->
            {Before, [Stuck | After]} = lists:split(Position - 1, Items),
            each(Question, Before ++ After, BetweenPauses, Answers, [Stuck | Unanswered])
    end.

%% On a node with no room for the helper, there are no answers.
-spec in_helper(question(Item, Answer), [Item]) -> {ok, [{Item, Answer}]} | {stuck_at, pos_integer()}.
in_helper(Question, Items) ->
    Position = counters:new(1, []),
    Ask = fun(Item) ->
        counters:add(Position, 1, 1),
        case Question(Item) of
            undefined -> false;
            Answer -> {true, {Item, Answer}}
        end
    end,
    Alias = alias([reply]),
    try ferrotrace_own:spawn(fun() -> Alias ! {Alias, lists:filtermap(Ask, Items)} end, [link, {priority, high}]) of
        Helper -> await(Helper, Alias, Position, 0)
    catch
        error:system_limit -> unalias(Alias), {ok, []}
    end.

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
