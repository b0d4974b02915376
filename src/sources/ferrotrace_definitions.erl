%% Tells the recorder the definitions of the Erlang records that a trace's terms may have.
%%
%% A module often passes on records that another defines. So after the modules that have had events come
%% those of the program that they call, and then the rest of their applications. Reading debug info is
%% slow, and is done a slice at a time.
-module(ferrotrace_definitions).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(ferrotrace_source).

-export([interval/1, init/2, sample/2]).

-define(INTERVAL_MS, 500).
-define(SLICES_MS, #{periodic => 25, snapshot => 300, last => 150}).
%% Debug info has atoms of its own. None is read once this part of the atom table is used.
-define(MAX_ATOM_SHARE, 0.8).

%% How far a module is from the trace's events. The nearest are read first.
-define(TRACED, 0).
-define(CALLED, 1).
-define(RELATED, 2).

-type distance() :: ?TRACED..?RELATED.

-record(definitions, {
    recorder :: ferrotrace_recorder:t(),
    to_read = [] :: ordsets:ordset({distance(), module()}),
    read = #{} :: #{module() => []},
    %% Many modules include the same header. Only a traced one needs a copy of its own.
    defined = #{} :: #{ferrotrace_records:definition() => []}
}).

-spec interval(ferrotrace_options:t()) -> pos_integer() | off.
interval(#{detail := Detail} = Options) ->
    case Detail =:= full andalso ferrotrace_options:is_durable(Options) of
        true -> ?INTERVAL_MS;
        false -> off
    end.

%% A message does not tell which module made it.
-spec init(ferrotrace_recorder:t(), ferrotrace_plan:t()) -> #definitions{}.
init(Recorder, Plan) ->
    Classes = maps:with([send, 'receive'], ferrotrace_plan:recorded_classes(Plan)),
    case Classes =/= #{} orelse ferrotrace_plan:is_following(Plan) of
        true -> add(?RELATED, modules_of(ferrotrace_select:program()), #definitions{recorder = Recorder});
        false -> #definitions{recorder = Recorder}
    end.

-spec sample(ferrotrace_source:occasion(), #definitions{}) -> #definitions{}.
sample(first, Definitions) ->
    Definitions;
sample(Occasion, #definitions{recorder = Recorder} = Definitions) ->
    Deadline = erlang:monotonic_time(millisecond) + map_get(Occasion, ?SLICES_MS),
    _ = Occasion =:= periodic orelse ferrotrace_recorder:flush(Recorder, map_get(Occasion, ?SLICES_MS)),
    read_until(Deadline, add(?TRACED, ferrotrace_recorder:take_new_modules(Recorder), Definitions)).

%% Elixir's modules have structs, which name their own fields.
-spec add(distance(), [module()], #definitions{}) -> #definitions{}.
add(Distance, Modules, #definitions{to_read = ToRead} = Definitions) ->
    New = [{Distance, Module} || Module <- Modules, not lists:prefix("Elixir.", atom_to_list(Module))],
    Definitions#definitions{to_read = ordsets:union(ToRead, ordsets:from_list(New))}.

-spec read_until(integer(), #definitions{}) -> #definitions{}.
read_until(_, #definitions{to_read = []} = Definitions) ->
    Definitions;
read_until(Deadline, #definitions{to_read = [{Distance, Module} | Later]} = Definitions) ->
    Read = read(Distance, Module, Definitions#definitions{to_read = Later}),
    case erlang:monotonic_time(millisecond) < Deadline andalso Read#definitions.to_read =/= [] of
        true ->
            read_until(Deadline, Read);
        false ->
            garbage_collect(),
            Read
    end.

-spec read(distance(), module(), #definitions{}) -> #definitions{}.
read(Distance, Module, #definitions{read = Read} = Definitions) when Distance > ?TRACED, is_map_key(Module, Read) ->
    Definitions;
read(Distance, Module, #definitions{recorder = Recorder, read = Read, defined = Defined} = Definitions) ->
    HasRoom = erlang:system_info(atom_count) < ?MAX_ATOM_SHARE * erlang:system_info(atom_limit),
    New = [
        Record
     || HasRoom, Record <- ferrotrace_records:of_module(Module),
        Distance =:= ?TRACED orelse not is_map_key(Record, Defined)
    ],
    lists:foreach(fun(Record) -> ferrotrace_recorder:define(Recorder, Module, Record) end, New),
    Known = Definitions#definitions{read = Read#{Module => []}, defined = maps:merge(Defined, maps:from_keys(New, []))},
    case Distance of
        ?TRACED -> add_neighbours(Module, Known);
        _ -> Known
    end.

-spec add_neighbours(module(), #definitions{}) -> #definitions{}.
add_neighbours(Module, Definitions) ->
    Program = ferrotrace_select:program(),
    Owners = fun(Modules) -> [Owner || One <- Modules, {ok, Owner} <- [application:get_application(One)]] end,
    IsOfProgram = fun(One) -> Owners([One]) -- Program =:= [] end,
    case IsOfProgram(Module) of
        true ->
            Called = lists:filter(IsOfProgram, ferrotrace_records:imported_modules(Module)),
            add(?RELATED, modules_of(lists:usort(Owners([Module | Called]))), add(?CALLED, Called, Definitions));
        false ->
            Definitions
    end.

-spec modules_of(Applications :: [atom()]) -> [module()].
modules_of(Applications) ->
    lists:append([Modules || Name <- Applications, {ok, Modules} <- [application:get_key(Name, modules)]]).
