%% Finds the name that a mistyped one was meant to be.
-module(ferrotrace_typo).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([nearest/2]).

%% The one of the known names that a typo would most likely have been, if any is near.
-spec nearest(binary(), [binary()]) -> [binary()].
nearest(Name, Known) ->
    Most = if byte_size(Name) < 5 -> 1; true -> 2 end,
    Scored = [
        {distance(binary_to_list(Name), binary_to_list(Other)), Other}
     || Other <- lists:usort(Known), abs(byte_size(Other) - byte_size(Name)) =< Most
    ],
    Letters = fun(Text) -> lists:sort(binary_to_list(Text)) end,
    [
        Other
     || {Distance, Other} <- lists:sublist(lists:sort(Scored), 1),
        Distance =< Most orelse Letters(Other) =:= Letters(Name)
    ].

%% Levenshtein's, a row at a time.
-spec distance(string(), string()) -> non_neg_integer().
distance(A, B) ->
    Row = fun(Char, [First | _] = Above) ->
        Cell = fun({Other, Diagonal, Up}, Left) ->
            Cost = lists:min([Up + 1, Left + 1, Diagonal + if Char =:= Other -> 0; true -> 1 end]),
            {Cost, Cost}
        end,
        [First + 1 | element(1, lists:mapfoldl(Cell, First + 1, lists:zip3(B, lists:droplast(Above), tl(Above))))]
    end,
    lists:last(lists:foldl(Row, lists:seq(0, length(B)), A)).
