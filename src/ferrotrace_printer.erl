%% Prints events to an I/O device, live or from a source.
-module(ferrotrace_printer).
-include("ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([print/2, put_lines/3, view/1, begin_live/2, live/2, end_live/2]).

-export_type([t/0]).

-record(printer, {
    device :: io:device(),
    style :: ferrotrace_line:style(),
    %% The limit of `calls`, where it counts printed lines; and the window and lines so far.
    limit = none :: ferrotrace:limit() | none,
    counted = {0, 0} :: {integer(), non_neg_integer()}
}).

-opaque t() :: #printer{}.

-spec print(ferrotrace:source(), ferrotrace_options:t()) -> ok | ferrotrace:error().
print(Source, Options) ->
    Print = fun(Items, {Printer, Any}) -> {element(2, put_items(Items, Printer)), Any orelse Items =/= []} end,
    case ferrotrace_reader:fold(Print, {new(Options), false}, Source, view(Options)) of
        {ok, {Printer, Any}, #{problems := Problems}} ->
            None = ["no such call to show; 'only' needs rules with '-> return'" || not Any, is_map_key(only, Options)],
            lists:foreach(fun(Text) -> notice(Text, Printer) end, None ++ Problems);
        {error, _} = Error ->
            Error
    end.

%% Lines of text, and then the problems that reading met.
-spec put_lines([binary()], [binary()], ferrotrace_options:t()) -> ok.
put_lines(Lines, Problems, Options) ->
    #printer{device = Device, style = Style} = Printer = new(Options#{width => infinity}),
    io:put_chars(Device, [ferrotrace_line:plain(Line, Style) || Line <- Lines]),
    lists:foreach(fun(Problem) -> notice(Problem, Printer) end, Problems).

-spec view(ferrotrace_options:t()) -> ferrotrace_reader:view().
view(#{only := {slower_than, Ms}}) -> {slower_than, round(Ms * 1000000)};
view(#{only := exceptions}) -> exceptions;
view(#{}) -> placed.

-spec new(ferrotrace_options:t()) -> t().
new(#{print := Device, width := Width} = Options) ->
    Settings = case io:getopts(Device) of List when is_list(List) -> List; _ -> [] end,
    IsTerminal = element(1, io:columns(Device)) =:= ok,
    Style = (maps:with([syntax, tree], Options))#{
        width => min(Width, 1 bsl 24),
        colour => IsTerminal andalso os:getenv("NO_COLOR", "") =:= "" andalso os:getenv("TERM") =/= "dumb",
        unicode => proplists:get_value(encoding, Settings, latin1) =/= latin1,
        records => #{}
    },
    #printer{device = Device, style = Style}.

-spec notice(unicode:chardata(), t()) -> ok.
notice(Text, #printer{device = Device, style = Style}) ->
    io:put_chars(Device, ferrotrace_line:notice(Text, Style)).

%% Says what matched and when the trace will stop.
-spec begin_live(ferrotrace_plan:t(), ferrotrace_recorder:t()) -> t().
begin_live(#{options := Options, limit := Limit} = Plan, Recorder) ->
    #{max_events := MaxEvents, max_time := MaxTime} = Options,
    #{functions := Functions, processes := Processes} = ferrotrace_recorder:current_summary(Recorder),
    Who =
        case Options of
            #{procs := new} -> "new processes";
            #{procs := _} -> count(Processes, "process", "processes");
            #{} -> "recording"
        end,
    IsEmpty = map_get(managed, Plan) andalso map_size(map_get(classes, Plan)) =:= 0,
    Matched =
        [count(Functions, "function", "functions") || map_get(rules, Plan) =/= [] orelse IsEmpty] ++
            [io_lib:format("~s events", [Class]) || Class <- lists:sort(maps:keys(map_get(classes, Plan)))] ++
            [Who],
    Ends =
        [
            case Most of
                {Count, Ms} -> ["above ", count(Count, "event", "events"), " in ", time(Ms)];
                _ -> ["at ", count(Most, "event", "events")]
            end
         || Most <- [Own || {_, Own} <- [Limit]] ++ [MaxEvents], Most =/= infinity
        ],
    Rate = case Limit of {_, Given} -> Given; none -> none end,
    Timed = [[["after " || Ends =:= [] orelse is_tuple(Rate)], time(MaxTime)] || MaxTime =/= infinity],
    Printer = new(Options),
    warm_up(Printer),
    Stops = [["; stops ", lists:join(" or ", Ends ++ Timed)] || Ends ++ Timed =/= []],
    notice([lists:join(", ", Matched) | Stops], Printer),
    Printer#printer{limit = case Limit of {printer, _} -> Rate; _ -> none end}.

%% Loading the code that writes a line sends messages, which would be the trace's first events.
-spec warm_up(t()) -> term().
warm_up(#printer{style = Style}) ->
    Terms = {[a, 1.0], "a", <<"a">>, <<0>>, #{a => 1}, [{a, self()}], make_ref(), fun lists:seq/2,
        hd(erlang:ports() ++ [a])},
    _ = code:ensure_modules_loaded([beam_lib, erpc, io_lib_pretty]),
    ferrotrace_line:write({{trace_ts, self(), call, {lists, seq, [Terms]}, 0}, 0, 0, nil, nil, 0}, Style).

-spec count(non_neg_integer(), string(), string()) -> iolist().
count(1, One, _) -> ["1 ", One];
count(Count, _, Many) -> [integer_to_list(Count), " ", Many].

-spec time(pos_integer()) -> iolist().
time(Ms) when Ms rem 1000 =:= 0 -> [integer_to_list(Ms div 1000), "s"];
time(Ms) -> [integer_to_list(Ms), "ms"].

-spec live([ferrotrace_line:item()], t()) -> {ok, t()} | {limit, max_events | max_rate}.
live(Items, Printer) ->
    Names = maps:from_list([{whereis(Name), Name} || Name <- registered()]),
    Named = fun
        ({Event, _, _, _, _, _} = Item) when element(1, Event) =:= trace_ts, is_map_key(element(2, Event), Names) ->
            setelement(5, Item, atom_to_binary(map_get(element(2, Event), Names)));
        (Item) ->
            Item
    end,
    put_items(lists:map(Named, Items), Printer).

-spec end_live(ferrotrace:summary(), t()) -> ok.
end_live(#{reason := Reason, dropped := Dropped, muted := Muted, muted_events := Events, counts := Counts}, Printer) ->
    #printer{device = Device, style = Style} = Printer,
    Hottest = lists:sublist(lists:reverse(lists:keysort(2, maps:to_list(Counts))), 20),
    io:put_chars(Device, [ferrotrace_line:total(What, Count, Style) || {What, Count} <- Hottest]),
    notice(io_lib:format("ended (~0p), ~b dropped, ~b muted", [Reason, Dropped, length(Muted ++ Events)]), Printer).

-spec put_items([ferrotrace_line:item()], t()) -> {ok, t()} | {limit, max_events | max_rate}.
put_items(Items, #printer{device = Device} = Printer) ->
    {Lines, Outcome} = lines(Items, [], Printer),
    io:put_chars(Device, unicode:characters_to_binary(lists:reverse(Lines))),
    Outcome.

-spec lines([ferrotrace_line:item()], [unicode:chardata()], t()) ->
    {[unicode:chardata()], {ok, t()} | {limit, max_events | max_rate}}.
lines([], Lines, Printer) ->
    {Lines, {ok, Printer}};
lines([{Event, _, _, _, _, _} = Item | Items], Lines, #printer{limit = Limit, counted = Counted} = Printer) ->
    Style = learn(Event, Printer#printer.style),
    Line = ferrotrace_line:write(Item, Style),
    Counts = Line =/= [] andalso element(1, Event) =/= ferrotrace,
    case {Limit, if Counts -> count_line(Limit, element(tuple_size(Event), Event), Counted); true -> Counted end} of
        {Count, {_, Count}} -> {[Line | Lines], {limit, max_events}};
        {{Most, _}, {_, Count}} when Count > Most -> {Lines, {limit, max_rate}};
        {_, Now} -> lines(Items, [Line | Lines], Printer#printer{style = Style, counted = Now})
    end.

-spec count_line(ferrotrace:limit() | none, integer(), {integer(), non_neg_integer()}) -> {integer(), pos_integer()}.
count_line({_, Ms}, Time, {Since, Count}) when Count =:= 0; Time - Since > Ms * 1000000 -> {Time, 1};
count_line(_, _, {Since, Count}) -> {Since, Count + 1}.

-spec learn(ferrotrace:event(), ferrotrace_line:style()) -> ferrotrace_line:style().
learn(Event, #{syntax := erlang, records := Records} = Style) when
    element(3, Event) =:= call orelse element(3, Event) =:= return_from orelse element(3, Event) =:= exception_from,
    is_atom(element(1, element(4, Event)))
->
    Style#{records := ferrotrace_term:learn_records(element(1, element(4, Event)), Records)};
learn(_, Style) ->
    Style.
