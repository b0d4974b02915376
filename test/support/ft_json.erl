%% Reads the command's JSON, which OTP cannot before 27, and checks its shape.
-module(ft_json).

-export([decode/1, of_command/1, assert_shape/2]).

%% All the values in a text. Keys are atoms, and strings are binaries.
decode(Text) ->
    {ok, Tokens, _} = erl_scan:string(unicode:characters_to_list(Text)),
    values(Tokens).

%% The one value that a command writes.
of_command(Arguments) ->
    {0, Text} = ft_record:cli(Arguments ++ ["--json"]),
    [Value] = decode(Text),
    Value.

values([]) -> [];
values(Tokens) -> {Value, Rest} = value(Tokens), [Value | values(Rest)].

value([{'{', _} | Rest]) -> members(Rest, #{});
value([{'[', _} | Rest]) -> items(Rest, []);
value([{'-', _}, {_, _, Number} | Rest]) -> {-Number, Rest};
value([{string, _, Text} | Rest]) -> {unicode:characters_to_binary(Text), Rest};
value([{_, _, Plain} | Rest]) -> {Plain, Rest}.

members([{'}', _} | Rest], Map) -> {Map, Rest};
members([{',', _} | Rest], Map) -> members(Rest, Map);
members([{string, _, Key}, {':', _} | Tokens], Map) ->
    {Value, Rest} = value(Tokens),
    members(Rest, Map#{list_to_atom(Key) => Value}).

items([{']', _} | Rest], Items) -> {lists:reverse(Items), Rest};
items([{',', _} | Rest], Items) -> items(Rest, Items);
items(Tokens, Items) -> {Value, Rest} = value(Tokens), items(Rest, [Value | Items]).

%% A shape is `integer`, `number`, `string`, `boolean`, `null`, `{either, Shapes}`, a map with just the object's keys,
%% `{values, Shape}` for an object whose keys are data, or `[Shape]`. Those two must have something to check,
%% unlike `{any_number_of, Shape}`. A fun gives a shape that has itself inside.
assert_shape(Shape, Value) ->
    case misfits(Shape, Value, []) of
        [] -> ok;
        Misfits -> error({misfits, lists:sublist(lists:usort(Misfits), 10)})
    end.

misfits(integer, Value, _) when is_integer(Value) -> [];
misfits(number, Value, _) when is_number(Value) -> [];
misfits(string, Value, _) when is_binary(Value) -> [];
misfits(boolean, Value, _) when is_boolean(Value) -> [];
misfits(null, null, _) -> [];
misfits(Shape, Value, Path) when is_function(Shape) -> misfits(Shape(), Value, Path);
misfits({either, Shapes}, Value, Path) ->
    hd(lists:sort(fun(A, B) -> length(A) =< length(B) end, [misfits(Shape, Value, Path) || Shape <- Shapes]));
misfits({values, Shape}, #{} = Object, Path) -> misfits([Shape], maps:values(Object), Path);
misfits([Shape], [_ | _] = Items, Path) -> misfits({any_number_of, Shape}, Items, Path);
misfits({any_number_of, Shape}, Items, Path) when is_list(Items) ->
    lists:append([misfits(Shape, Item, Path) || Item <- Items]);
misfits(#{} = Shape, #{} = Object, Path) ->
    Keys = lists:usort(maps:keys(Shape) ++ maps:keys(Object)),
    Member = fun(Key) -> misfits(maps:get(Key, Shape, unpinned), maps:get(Key, Object, absent), Path ++ [Key]) end,
    lists:flatmap(Member, Keys);
misfits(Shape, Value, Path) -> [{Path, Shape, Value}].
