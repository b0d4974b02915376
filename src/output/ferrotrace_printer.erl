%% Prints events to an I/O device, live or from a source.
-module(ferrotrace_printer).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([new/1, request/1, print_all/2, put_lines/3, notice/2]).
-export([progress/2, begin_live/2, print_batch/3, end_live/2]).

-export_type([t/0]).

%% How many totals a trace that only counts prints at its end.
-define(TOTALS, 20).

-record(printer, {
    device :: io:device(),
    style :: ferrotrace_lines:style(),
    hangs = #{} :: ferrotrace_lines:hangs(),
    %% The limit of `calls`, where it counts printed lines.
    limit = none :: ferrotrace:limit() | none,
    %% The lines so far. Under a rate, those of the window that began at `window`.
    count = 0 :: non_neg_integer(),
    window = 0 :: integer()
}).

-opaque t() :: #printer{}.
-type outcome() :: {ok, t()} | {limit, max_events | max_rate}.

-spec new(ferrotrace_options:t()) -> t().
new(Options) ->
    new(stored, Options).

-spec new(live | stored, ferrotrace_options:t()) -> t().
new(Source, #{print := Device} = Options) ->
    #printer{device = Device, style = ferrotrace_lines:style(Source, Options)}.

%% What the printer's reader has to be opened with.
-spec request(t()) -> ferrotrace_reader:request().
request(#printer{style = Style}) ->
    {lines, Style, Style}.

-spec print_all(ferrotrace_reader:t(), t()) -> ok | ferrotrace:error().
print_all(Reader, #printer{device = Device, style = #{only := Only} = Style} = Printer) ->
    Print = fun(Questions, {Count, Before}) ->
        {Lines, Hangs} = ferrotrace_lines:lines(Reader, Questions, Style, Before),
        put_text(Device, [Text || {Text, _} <- Lines]),
        {Count + length(Lines), Hangs}
    end,
    case ferrotrace_reader:fold(Print, {0, #{}}, Reader) of
        {ok, {0, _}, #{problems := Problems}} when Only =/= all ->
            put_lines([], ["no such call to show; 'only' needs rules with '-> return'" | Problems], Printer);
        {ok, _, #{problems := Problems}} ->
            put_lines([], Problems, Printer);
        {error, _} = Error ->
            Error
    end.

%% Lines of text, and then the problems that reading met.
-spec put_lines([binary()], [unicode:chardata()], t()) -> ok.
put_lines(Lines, Problems, Printer) ->
    put_remarks([{plain, Line} || Line <- Lines] ++ [{notice, Problem} || Problem <- Problems], Printer).

-spec notice(unicode:chardata(), t()) -> ok.
notice(Text, Printer) ->
    put_remarks([{notice, Text}], Printer).

-spec put_remarks([tuple()], t()) -> ok.
put_remarks(Remarks, #printer{device = Device, style = Style}) ->
    put_text(Device, [ferrotrace_lines:remark(Remark, Style) || Remark <- Remarks]).

-spec put_text(io:device(), [binary()]) -> ok.
put_text(_, []) -> ok;
put_text(Device, Lines) -> io:put_chars(Device, iolist_to_binary(Lines)).

%% Returns at once, as the device may be slow, or gone.
-spec progress(ferrotrace_progress:t(), ferrotrace_options:t()) -> ok.
progress(Progress, Options) ->
    Print = fun() -> try notice(ferrotrace_progress:text(Progress), new(Options)) catch error:_ -> ok end end,
    _ = ferrotrace_own:spawn(Print, []),
    ok.

%% `Matched` is as in `ferrotrace_opening`.
-spec begin_live(ferrotrace_plan:t(), Matched :: map()) -> t().
begin_live(#{options := Options, limit := Limit} = Plan, Matched) ->
    #printer{style = Style} = Printer = new(live, Options),
    ferrotrace_lines:warm_up(Style),
    put_remarks([{notice, Text} || Text <- ferrotrace_opening:notices(Plan, Matched)], Printer),
    case Limit of
        {printer, Lines} -> Printer#printer{limit = Lines};
        _ -> Printer
    end.

%% Prints a live trace's latest batch, as far as the limit allows.
-spec print_batch(ferrotrace_reader:t(), Questions :: [term()], t()) -> outcome().
print_batch(Reader, Questions, #printer{device = Device, style = Style, hangs = Before} = Printer) ->
    {Lines, Hangs} = ferrotrace_lines:lines(Reader, Questions, Style, Before),
    {Allowed, Outcome} = apply_limit(Lines, [], Printer#printer{hangs = Hangs}),
    put_text(Device, lists:reverse(Allowed)),
    Outcome.

-spec apply_limit([{binary(), integer() | nil}], [binary()], t()) -> {Reversed :: [binary()], outcome()}.
apply_limit([], Allowed, Printer) ->
    {Allowed, {ok, Printer}};
apply_limit([{Text, Time} | Lines], Allowed, Printer) ->
    case count_line(Time, Printer) of
        #printer{limit = Count, count = Count} -> {[Text | Allowed], {limit, max_events}};
        #printer{limit = {Most, _}, count = Count} when Count > Most -> {Allowed, {limit, max_rate}};
        Counted -> apply_limit(Lines, [Text | Allowed], Counted)
    end.

-spec count_line(integer() | nil, t()) -> t().
count_line(nil, Printer) ->
    Printer;
count_line(Time, #printer{limit = {_, Ms}, count = Count, window = Window} = Printer) when
    Count =:= 0; Time - Window > Ms * 1000000
->
    Printer#printer{count = 1, window = Time};
count_line(_, #printer{count = Count} = Printer) ->
    Printer#printer{count = Count + 1}.

-spec end_live(ferrotrace:summary(), t()) -> ok.
end_live(#{reason := Reason, dropped := Dropped, muted := Muted, muted_events := Events, counts := Counts}, Printer) ->
    Hottest = lists:sublist(lists:reverse(lists:keysort(2, maps:to_list(Counts))), ?TOTALS),
    Ended = io_lib:format("ended (~0p), ~b dropped, ~b muted", [Reason, Dropped, length(Muted ++ Events)]),
    put_remarks([{total, What, Count} || {What, Count} <- Hottest] ++ [{notice, Ended}], Printer).
