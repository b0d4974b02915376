%% Tells the recorder the definitions of the Erlang records that a trace's terms may have, so that its files
%% can name their fields.
%%
%% A module often passes on records that another defines. So after the modules that have had events come those
%% that they call, and then the program's other loaded ones. They are read in slices, out of the trace's budget.
-module(ferrotrace_definitions).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-behaviour(ferrotrace_source).

-export([interval/1, init/1, sample/2]).

-define(INTERVAL_MS, 500).
-define(SLICES_MS, #{first => 200, periodic => 20, snapshot => 300, last => 150}).
%% A periodic slice waits until the account has this much credit, so that it never causes a mute.
-define(LEAST_CREDIT, 0.5).

%% How far a module is from the trace's events. The nearest are read first.
-define(TRACED, 0).
-define(CALLED, 1).
-define(RELATED, 2).

-type distance() :: ?TRACED..?RELATED.

-record(definitions, {
    recorder :: ferrotrace_recorder:t(),
    account :: ferrotrace_account:t(),
    to_read = [] :: ordsets:ordset({distance(), module()}),
    has_program = false :: boolean(),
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
-spec init(ferrotrace_source:context()) -> #definitions{}.
init(#{recorder := Recorder, account := Account, plan := Plan}) ->
    Definitions = add(?TRACED, printed_at_once(Plan), #definitions{recorder = Recorder, account = Account}),
    Classes = maps:with([send, 'receive'], ferrotrace_plan:recorded_classes(Plan)),
    case Classes =/= #{} orelse ferrotrace_plan:is_following(Plan) of
        true -> add_program(Definitions);
        false -> Definitions
    end.

%% A controller prints an event as soon as it has it, so the modules that the rules name are read beforehand.
-spec printed_at_once(ferrotrace_plan:t()) -> [module()].
printed_at_once(#{options := #{stream := {_, Destinations}}, rules := Rules}) ->
    Names = [Name || lists:member(print, Destinations), #{modules := {name, Name}} <- Rules],
    [Module || Module <- erlang:loaded(), lists:member(atom_to_binary(Module), Names)];
printed_at_once(_) ->
    [].

-spec sample(ferrotrace_source:occasion(), #definitions{}) -> #definitions{}.
sample(first, #definitions{to_read = [{?TRACED, _} | _]} = Definitions) ->
    read_slice(first, Definitions);
sample(first, Definitions) ->
    Definitions;
sample(periodic, #definitions{account = Account} = Definitions) ->
    case ferrotrace_account:lowest_credit(Account) >= ?LEAST_CREDIT of
        true -> read_slice(periodic, Definitions);
        false -> Definitions
    end;
sample(Occasion, #definitions{recorder = Recorder} = Definitions) ->
    _ = ferrotrace_recorder:flush(Recorder, map_get(Occasion, ?SLICES_MS)),
    read_slice(Occasion, Definitions).

-spec read_slice(ferrotrace_source:occasion(), #definitions{}) -> #definitions{}.
read_slice(Occasion, #definitions{recorder = Recorder, account = Account} = Definitions) ->
    Deadline = erlang:monotonic_time(millisecond) + map_get(Occasion, ?SLICES_MS),
    Wanted = add(?TRACED, ferrotrace_recorder:take_new_modules(Recorder), Definitions),
    element(2, ferrotrace_account:timed(Account, fun() -> read_until(Deadline, Wanted) end)).

%% Elixir's modules have structs, which name their own fields.
-spec add(distance(), [module()], #definitions{}) -> #definitions{}.
add(Distance, Modules, #definitions{to_read = ToRead} = Definitions) ->
    New = [{Distance, Module} || Module <- Modules, not lists:prefix("Elixir.", atom_to_list(Module))],
    Definitions#definitions{to_read = ordsets:union(ToRead, ordsets:from_list(New))}.

-spec add_program(#definitions{}) -> #definitions{}.
add_program(#definitions{has_program = true} = Definitions) ->
    Definitions;
add_program(Definitions) ->
    Lists = [Modules || Name <- ferrotrace_select:program(), {ok, Modules} <- [application:get_key(Name, modules)]],
    add(?RELATED, lists:append(Lists), Definitions#definitions{has_program = true}).

-spec read_until(integer(), #definitions{}) -> #definitions{}.
read_until(_, #definitions{to_read = []} = Definitions) ->
    Definitions;
read_until(Deadline, #definitions{to_read = [{Distance, Module} | Later]} = Definitions) ->
    Read = read(Distance, Module, Definitions#definitions{to_read = Later}),
    case erlang:monotonic_time(millisecond) < Deadline of
        true -> read_until(Deadline, Read);
        false -> Read
    end.

-spec read(distance(), module(), #definitions{}) -> #definitions{}.
read(Distance, Module, #definitions{recorder = Recorder, defined = Defined} = Definitions) ->
    IsNew = fun(Record) -> Distance =:= ?TRACED orelse not is_map_key(Record, Defined) end,
    IsInUse = Distance < ?RELATED orelse erlang:module_loaded(Module),
    InFile = [Record || IsInUse, Record <- ferrotrace_records:in_file(Module), IsNew(Record)],
    New = case InFile =/= [] andalso ferrotrace_records:is_file_loaded(Module) of true -> InFile; false -> [] end,
    lists:foreach(fun(Record) -> ferrotrace_recorder:define(Recorder, Module, Record) end, New),
    Known = Definitions#definitions{defined = maps:merge(Defined, maps:from_keys(New, []))},
    case Distance =:= ?TRACED andalso is_of_program(Module) of
        true ->
            Called = lists:filter(fun is_of_program/1, ferrotrace_records:called_modules(Module)),
            add_program(add(?CALLED, Called, Known));
        false ->
            Known
    end.

-spec is_of_program(module()) -> boolean().
is_of_program(Module) ->
    case application:get_application(Module) of
        {ok, Application} -> lists:member(Application, ferrotrace_select:program());
        undefined -> true
    end.
