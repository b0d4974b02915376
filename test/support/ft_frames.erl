%% Functions with the shapes of stack frame that can mislead a sampler. Each has one caller, so its stack is known.
-module(ft_frames).

-export([all/1, start/0, judge/1, leaf/1]).

%% A process that goes through all of them, again and again.
start() ->
    spawn(ft_work, with_table, [fun ?MODULE:all/1]).

%% Which of these stacks never were, and which that were are not among them.
judge(Sampled) ->
    Names = fun(Stack) -> lists:dropwhile(fun(Name) -> Name =:= leaf end, [Name || {?MODULE, Name, _} <- Stack]) end,
    Stacks = lists:usort(lists:map(Names, Sampled)),
    Path = fun Path(all) -> [all]; Path(Name) -> [Name | Path(map_get(Name, callers()))] end,
    Expected = [[] | lists:map(Path, [all | maps:keys(callers())])],
    #{wrong => Stacks -- Expected, unseen => Expected -- Stacks}.

callers() ->
    Shapes = [
        litter, compares, loops, builds, returns_early, switches, hands_over, receives, catches, looks_up, calls_a_nif
    ],
    (maps:from_keys(Shapes, all))#{litter_too => litter, litter_last => litter_too, raises => catches}.

%% Before each shape, `litter` leaves return addresses where that shape's frame will be.
all(Table) ->
    {Left, Right} = {?MODULE:leaf([Table]), ?MODULE:leaf([Table, []]) -- [[]]},
    [
        litter(), compares(Left, Right, Left, Right),
        litter(), loops(Table, 2),
        litter(), builds([1, 2], Table),
        litter(), returns_early(?MODULE:leaf(0), Table), returns_early(?MODULE:leaf(1), Table),
        litter(), switches(Left, Right, ?MODULE:leaf(3), Table),
        litter(), hands_over(fun ?MODULE:leaf/1, Left, Right),
        litter(), receives(Left, Right),
        litter(), catches(Left, Right),
        litter(), looks_up(Table, ?MODULE:leaf(#{})),
        %% Until a NIF runs, the VM still names the function at which the process last yielded.
        erlang:bump_reductions(4000), litter(), calls_a_nif()
    ].

%% Anything may call this one.
leaf(Term) -> Term.

litter() -> [litter_too()].
litter_too() -> [litter_last()].
litter_last() -> [?MODULE:leaf(1)].

%% Its frame is not cleared while it compares.
compares(A, B, C, D) ->
    Same = A =:= B,
    {Same, ?MODULE:leaf(1), ?MODULE:leaf(2), ?MODULE:leaf(3), C, D}.

loops(_, 0) -> ok;
loops(Table, Key) -> [] = ets:lookup(Table, Key), loops(Table, Key - 1).

%% Its frame shrinks between its two calls.
builds([], _) -> [];
builds([Head | Tail], Other) -> [?MODULE:leaf(Head) | builds(Tail, Other)].

returns_early(0, Other) -> Other;
returns_early(Number, Other) -> {?MODULE:leaf(Number), Other}.

%% It goes through a table of jumps before its first call.
switches(A, B, Number, Other) ->
    Same = A =:= B,
    Chosen = case Number of
        1 -> ?MODULE:leaf(a);
        2 -> ?MODULE:leaf(b);
        3 -> ?MODULE:leaf(c);
        4 -> ?MODULE:leaf(d);
        5 -> ?MODULE:leaf(e);
        6 -> ?MODULE:leaf(f);
        7 -> ?MODULE:leaf(g)
    end,
    {Same, Chosen, ?MODULE:leaf(Other), B}.

hands_over(Fun, A, B) ->
    Same = A =:= B,
    Fun({Same, ?MODULE:leaf(A), ?MODULE:leaf(B)}).

receives(A, B) ->
    Same = A =:= B,
    self() ! Same,
    receive Message when is_boolean(Message) -> {?MODULE:leaf(A), B} end.

catches(A, B) ->
    try [raises(A, B)] catch throw:Same -> {Same, ?MODULE:leaf(A), B} end.

raises(A, B) ->
    case ?MODULE:leaf(A) =:= B of true -> throw(A); false -> B end.

looks_up(Table, Map) ->
    Bigger = Map#{Table => 1 bsl 70},
    {map_get(Table, Bigger) + 1, ets:lookup(Table, key), erlang:phash2(Map), Table}.

calls_a_nif() -> [ft_work:spin(1)].
