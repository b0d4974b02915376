%% Builds the one match spec that a function has, for the trace's own rules and for every trigger.
%%
%% The VM stops at the first clause that matches, so there is a clause for each combination of
%% interested parties, the fullest first. Its result tells the recorder who they are.
-module(ferrotrace_match_spec).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).
-include("../ferrotrace_bits.hrl").

-export([of_rules/1, inside_requests/1, watching/2, build/2, opens_frame/1, role/1, without_frames/1, is_filter/1]).
-export([reports_all/1]).

-export_type([t/0, party/0, watcher/0]).

-define(MAX_CLAUSES, 512).

%% `[]` traces every call, and costs much less than any clause.
-type t() :: [{term(), [term()], [term()]}].
%% A trigger, `within`, the entry function of `follow`, or `telemetry`.
-type watcher() :: #{rules := [term()], bits := pos_integer(), stack := boolean()}.

%% One way for a party to be interested in a call.
-record(way, {
    head = '_' :: term(),
    guards = [] :: [term()],
    bits = 0 :: non_neg_integer(),
    %% Expressions for the recorder; `true` is none.
    message = true :: term(),
    stack = true :: term(),
    %% Lists of expressions, for `show` and `sum`.
    shown = true :: term(),
    summed = true :: term(),
    %% The expression for the label of the process's `seq_trace` token.
    label = true :: term()
}).

%% Its ways, in the order to try them.
-opaque party() :: [#way{}].

%% A call that several rules select gets the actions of all. Those that take values need their own head
%% to match, so they are a party of their own. Throws if they disagree.
-spec of_rules([ferrotrace_rule:t()]) -> [party()].
of_rules(Rules) ->
    {Choosing, Others} = lists:partition(fun ferrotrace_rule:is_choosing/1, Rules),
    {Showing, Summing} = lists:partition(fun(#{show := Show}) -> Show =/= none end, Choosing),
    case lists:usort([Text || #{show := {Text, _}} <- Showing]) of
        [_, _ | _] -> throw(different_shows);
        _ -> lists:map(fun party/1, [Others, Showing, Summing])
    end.

-spec party([ferrotrace_rule:t()]) -> party().
party(Rules) ->
    Always = [Rule || #{clauses := Clauses} = Rule <- Rules, lists:keymember([], 2, [C || {'_', _, _} = C <- Clauses])],
    Has = fun(Action, Rule) -> lists:any(fun(Other) -> map_get(Action, Other) end, [Rule | Always]) end,
    Ways = [
        {[not Has(Action, Rule) || Action <- [return, stack, duration]], #way{
            head = Head,
            guards = Guards,
            bits = ?RECORD bor return_bits(Has(return, Rule), Has(duration, Rule)),
            shown = case Rule of #{show := {_, Expressions}} -> Expressions; #{} -> true end,
            summed = case Rule of #{sum := []} -> true; #{sum := Sum} -> Sum end,
            message =
                case {Body, Has(stack, Rule)} of {[{message, Term}], _} -> Term; {_, true} -> stack(); _ -> true end
        }}
     || #{clauses := Clauses} = Rule <- Rules, {Head, Guards, Body} <- Clauses
    ],
    reachable([Way || {_, Way} <- lists:keysort(1, Ways)]).

-spec return_bits(Return :: boolean(), Duration :: boolean()) -> non_neg_integer().
return_bits(true, _) -> ?FRAME bor ?RECORD_RETURN;
return_bits(false, true) -> ?FRAME bor ?RECORD_END;
return_bits(false, false) -> 0.

%% The same party, for processes that have a token only. The recorder tells by its label whose it is.
-spec inside_requests(party()) -> party().
inside_requests(Ways) ->
    [Way#way{guards = [{is_seq_trace} | Way#way.guards], label = ferrotrace_follow:label()} || Way <- Ways].

%% `Rules` are those of the watcher's that apply to the function.
-spec watching(watcher(), [ferrotrace_rule:t()]) -> [party()].
watching(_, []) ->
    [];
watching(#{bits := Bits, stack := Stack} = Watcher, Rules) ->
    case role(Watcher) of
        entry ->
            [[#way{bits = ?ENTRY}] | [lists:map(fun beginning_request/1, Party) || Party <- of_rules(Rules)]];
        %% An entry process may have lost its token, so there is no guard on that.
        telemetry ->
            [[#way{bits = Bits, label = ferrotrace_follow:label()}]];
        trigger ->
            [reachable([
                #way{head = Head, guards = Guards, bits = Bits, stack = if Stack -> stack(); true -> true end}
             || #{clauses := Clauses} <- Rules, {Head, Guards, _} <- Clauses
            ])]
    end.

%% The label tells the recorder whether the process has got its token.
-spec beginning_request(#way{}) -> #way{}.
beginning_request(#way{guards = Guards, bits = Bits} = Way) ->
    Chance = ferrotrace_follow:chance(),
    Way#way{guards = [Chance | Guards], bits = Bits bor ?BEGINS_REQUEST, label = ferrotrace_follow:label()}.

%% `within` counts as a trigger here.
-spec role(watcher()) -> entry | telemetry | trigger.
role(#{bits := Bits}) when Bits band ?ENTRY =/= 0 -> entry;
role(#{bits := ?TELEMETRY}) -> telemetry;
role(#{}) -> trigger.

-spec stack() -> {current_stacktrace | caller}.
stack() ->
    %% Not as compiled: the code may have been loaded into a later release.
    case erlang:system_info(otp_release) of "25" -> {caller}; _ -> {current_stacktrace} end.

-spec reachable([#way{}]) -> [#way{}].
reachable([#way{head = '_', guards = []} = Way | _]) -> [Way];
reachable([Way | Ways]) -> [Way | reachable(Ways)];
reachable([]) -> [].

-spec opens_frame(watcher()) -> boolean().
opens_frame(#{bits := Bits}) ->
    Bits band ?FRAME =/= 0.

%% A watcher that needs the frame has nothing left to watch.
-spec without_frames(party()) -> party().
without_frames(Ways) ->
    [
        Way#way{bits = Bits band bnot (?FRAME bor ?RECORD_RETURN bor ?RECORD_END)}
     || #way{bits = Bits} = Way <- Ways, Bits band ?FRAME =:= 0 orelse Bits band ?RECORD =/= 0,
        Bits band ?BEGINS_REQUEST =:= 0
    ].

%% Whether the VM can run the match spec and then say nothing of the call.
-spec is_filter(t()) -> boolean().
is_filter(MatchSpec) ->
    MatchSpec =/= [] andalso not lists:keymember([], 2, [Clause || {'_', _, _} = Clause <- MatchSpec]).

%% Whether it gives the arguments of every call, as it does for telemetry's events.
-spec reports_all(t()) -> boolean().
reports_all(MatchSpec) ->
    case lists:last(MatchSpec) of
        {'_', [], Body} -> [all || {message, {{_, _, _, _, _, _, _, '$_'}}} <- Body] =/= [];
        _ -> false
    end.

%% `false` if nobody is interested. Throws if the combinations are too many.
-spec build([party()], CallTree :: boolean()) -> t() | false.
build(Parties, CallTree) ->
    Options = [Ways ++ [#way{} || not is_certain(Ways)] || [_ | _] = Ways <- Parties],
    Product = lists:foldl(fun(Ways, Count) -> Count * length(Ways) end, 1, Options),
    case Product > ?MAX_CLAUSES andalso length(Options) > 1 of
        true -> throw(too_many_patterns);
        false -> ok
    end,
    Combinations = lists:foldl(fun(Ways, Earlier) -> [both(A, B) || A <- Earlier, B <- Ways] end, [#way{}], Options),
    case [clause(Way, CallTree) || #way{bits = Bits} = Way <- Combinations, Bits =/= 0] of
        [] -> false;
        [{'_', [], []}] -> [];
        Clauses -> Clauses
    end.

-spec is_certain([#way{}]) -> boolean().
is_certain(Ways) ->
    #way{head = Head, guards = Guards} = lists:last(Ways),
    {Head, Guards} =:= {'_', []}.

-spec clause(#way{}, boolean()) -> {term(), [term()], [term()]}.
clause(#way{head = Head, guards = Guards, bits = Bits, message = Given, stack = Stack} = Way, CallTree) ->
    Caller = if CallTree, Bits band ?RECORD =/= 0 -> {caller}; true -> true end,
    Message =
        case {Bits, Given, Caller, Stack} of
            _ when Way#way.label =/= true ->
                Arguments = if Bits band ?TELEMETRY =/= 0 -> '$_'; true -> true end,
                [{message, {{Bits, Given, Caller, Stack, Way#way.shown, Way#way.summed, Way#way.label, Arguments}}}];
            _ when Way#way.shown =/= true; Way#way.summed =/= true ->
                [{message, {{Bits, Given, Caller, Stack, Way#way.shown, Way#way.summed}}}];
            {?RECORD, true, true, true} -> [];
            {?RECORD, true, _, true} -> [{message, Caller}];
            {_, true, true, true} -> [{message, Bits}];
            All -> [{message, {All}}]
        end,
    {Head, Guards, token_actions(Bits) ++ [{exception_trace} || Bits band ?FRAME =/= 0] ++ Message}.

-spec token_actions(Bits :: non_neg_integer()) -> [tuple()].
token_actions(Bits) when Bits band ?BEGINS_REQUEST =/= 0 -> ferrotrace_follow:take_actions();
token_actions(Bits) when Bits band ?ENTRY =/= 0 -> ferrotrace_follow:pass_actions();
token_actions(_) -> [].

%% Two heads cannot be matched at once, so the second becomes guards on the arguments.
-spec both(#way{}, #way{}) -> #way{}.
both(#way{head = HeadA} = A, #way{head = HeadB} = B) when HeadA =/= '_', HeadB =/= '_' ->
    both(as_guards(A), as_guards(B));
both(A, B) ->
    Either = fun(None, First, Second) -> if First =:= None -> Second; true -> First end end,
    #way{
        head = Either('_', A#way.head, B#way.head),
        guards = A#way.guards ++ B#way.guards,
        bits = A#way.bits bor B#way.bits,
        message = Either(true, A#way.message, B#way.message),
        stack = Either(true, A#way.stack, B#way.stack),
        shown = Either(true, A#way.shown, B#way.shown),
        summed = Either(true, A#way.summed, B#way.summed),
        label = Either(true, A#way.label, B#way.label)
    }.

-spec as_guards(#way{}) -> #way{}.
as_guards(#way{head = Head, guards = Guards, message = Given} = Way) ->
    {Tests, Bound} = tests(Head, '$_', {[], #{}}),
    Way#way{
        head = '_',
        guards = lists:reverse(Tests, substitute(Guards, Bound)),
        message = substitute(Given, Bound),
        shown = substitute(Way#way.shown, Bound),
        summed = substitute(Way#way.summed, Bound)
    }.

-type tests() :: {Reversed :: [term()], #{atom() => Expression :: term()}}.

%% Adds the guards under which the value of Place matches the pattern.
-spec tests(term(), term(), tests()) -> tests().
tests('_', _, Acc) ->
    Acc;
tests([Head | Tail], Place, {Tests, Bound}) ->
    IsCell = [{'=/=', Place, []}, {is_list, Place}],
    tests(Tail, {tl, Place}, tests(Head, {hd, Place}, {IsCell ++ Tests, Bound}));
tests(Tuple, Place, {Tests, Bound}) when is_tuple(Tuple) ->
    HasSize = [{'=:=', {size, Place}, tuple_size(Tuple)}, {is_tuple, Place}],
    Element = fun({Index, Pattern}, Acc) -> tests(Pattern, {element, Index, Place}, Acc) end,
    lists:foldl(Element, {HasSize ++ Tests, Bound}, lists:enumerate(tuple_to_list(Tuple)));
tests(Map, Place, {Tests, Bound}) when is_map(Map) ->
    Value = fun(Key, Pattern, {Earlier, Known}) ->
        tests(Pattern, {map_get, {const, Key}, Place}, {[{is_map_key, {const, Key}, Place} | Earlier], Known})
    end,
    maps:fold(Value, {[{is_map, Place} | Tests], Bound}, Map);
tests(Leaf, Place, {Tests, Bound}) ->
    case is_atom(Leaf) andalso re:run(atom_to_binary(Leaf), "^\\$\\d+$") =/= nomatch of
        true when is_map_key(Leaf, Bound) -> {[{'=:=', Place, map_get(Leaf, Bound)} | Tests], Bound};
        true -> {Tests, Bound#{Leaf => Place}};
        false -> {[{'=:=', Place, {const, Leaf}} | Tests], Bound}
    end.

-spec substitute(term(), #{atom() => term()}) -> term().
substitute(Variable, Bound) when is_map_key(Variable, Bound) -> map_get(Variable, Bound);
substitute('$$', Bound) -> [Place || {_, Place} <- lists:sort(maps:to_list(Bound))];
substitute({const, _} = Constant, _) -> Constant;
substitute([Head | Tail], Bound) -> [substitute(Head, Bound) | substitute(Tail, Bound)];
substitute(Tuple, Bound) when is_tuple(Tuple) -> list_to_tuple(substitute(tuple_to_list(Tuple), Bound));
substitute(Map, Bound) when is_map(Map) -> maps:map(fun(_, Value) -> substitute(Value, Bound) end, Map);
substitute(Other, _) -> Other.
