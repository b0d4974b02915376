%% Writes one event as a line. native/cli/src/line.rs writes the same from a file.
-module(ferrotrace_line).
-include("ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([write/2, notice/2, plain/2, total/3, muted/1]).

-export_type([item/0, style/0]).

-define(MAX_INDENT, 30).

%% An event with its depth; for a result, its call's duration and perhaps the call; the process's
%% name; and the wall time less the monotonic time.
-type item() :: {ferrotrace:event(), non_neg_integer(), integer() | nil, tuple() | nil, binary() | nil, integer()}.
-type style() :: #{
    syntax := erlang | elixir,
    tree := boolean(),
    width := pos_integer(),
    colour := boolean(),
    unicode := boolean(),
    records := ferrotrace_term:records(),
    atom() => term()
}.

%% Nothing for an event that the view leaves out.
-spec write(item(), style()) -> unicode:chardata().
write({{trace_ts, _, return_to, _, _}, _, _, _, _, _}, #{tree := true}) ->
    [];
write({Event, Depth, Duration, Call, Name, Offset}, #{tree := Tree} = Style) ->
    [Kind, Who | Rest] = lists:droplast(tuple_to_list(Event)),
    Time = paint(faint, clock(element(tuple_size(Event), Event) + Offset), Style),
    Deeper = [["(", integer_to_list(Depth), ") "] || Depth > ?MAX_INDENT],
    Indent = [[lists:duplicate(min(Depth, ?MAX_INDENT), "  "), Deeper] || Tree],
    case {Kind, Rest} of
        {trace_ts, [Tag, Message | More]} ->
            Process = [term(Who, 60, Style#{syntax := erlang}), [[" ", Name, " "] || Name =/= nil]],
            {Text, Below} = event(Tag, if Call =:= nil -> Message; true -> Call end, More, Style),
            Took = [["  ", paint(yellow, duration(Duration), Style)] || Duration =/= nil],
            Colour = if Tag =:= exception_from -> red; true -> none end,
            Line = [Time, " ", paint(cyan, Process, Style), " ", Indent, paint(Colour, Text, Style), Took],
            [Line, "\n" | below(Below, Style)];
        {ferrotrace, [Data]} ->
            {Text, Below} = record(Who, Data, Style),
            [Time, " ", notice(Text, Style) | below(Below, Style)];
        {seq_trace, [Info | _]} ->
            [Time, " ", paint(none, ["seq_trace ", terms([Who, Info], " ", Style)], Style), "\n"]
    end.

%% A line of Ferrotrace's own.
-spec notice(unicode:chardata(), style()) -> unicode:chardata().
notice(Text, Style) ->
    [paint(magenta, ["ferrotrace: ", Text], Style), "\n"].

-spec plain(unicode:chardata(), style()) -> unicode:chardata().
plain(Text, Style) ->
    [paint(none, Text, Style), "\n"].

%% One of the totals of a trace that only counts.
-spec total(mfa() | atom(), pos_integer(), style()) -> unicode:chardata().
total(What, Count, Style) ->
    Name = if is_atom(What) -> atom_to_list(What); true -> function(What, Style) end,
    [io_lib:format("~12b ", [Count]), paint(none, Name, Style), "\n"].

-spec below([unicode:chardata()], style()) -> unicode:chardata().
below(Lines, Style) ->
    [["                    ", paint(faint, Line, Style), "\n"] || Line <- Lines].

-spec event(term(), term(), [term()], style()) -> {unicode:chardata(), Below :: [unicode:chardata()]}.
event(call, Function, More, Style) ->
    case More of
        [[{_, _, _, _} | _] = Stack | _] -> {function(Function, Style), stack(Stack, Style)};
        [Caller] when Caller =:= undefined; is_integer(element(3, Caller)), tuple_size(Caller) =:= 3 ->
            {[function(Function, Style) | [["  from ", function(Caller, Style)] || not map_get(tree, Style)]], []};
        _ -> {[function(Function, Style) | [["  ", terms(More, " ", Style)] || More =/= []]], []}
    end;
event(return_from, Function, [Value | _], Style) ->
    {[function(Function, Style), " -> ", terms([Value], "", Style)], []};
event(exception_from, Function, [{Class, Reason} | _], Style) when is_atom(Class) ->
    {[function(Function, Style), " raised ", atom_to_list(Class), " ", terms([Reason], "", Style)], []};
event(Tag, Message, [To | _], Style) when Tag =:= send; Tag =:= send_to_non_existing_process ->
    {["send ", term(To, 60, Style), [" (dead)" || Tag =/= send], " ", terms([Message], "", Style)], []};
event(Tag, Other, [Function | _], Style) when Tag =:= spawn; Tag =:= spawned ->
    {[atom_to_list(Tag), " ", term(Other, 60, Style), " ", function(Function, Style)], []};
event(Tag, Function, _, Style) when Tag =:= return_to; Tag =:= in; Tag =:= out ->
    {[atom_to_list(Tag), " ", function(Function, Style)], []};
event(Tag, Message, More, Style) ->
    case {atom_to_list(Tag), Message} of
        {"gc_" ++ _ = Name, [{_, _} | _]} ->
            Sizes = [proplists:get_value(Key, Message, 0) || Key <- [heap_size, old_heap_size]],
            {io_lib:format("~s heap ~w, old heap ~w words", [Name | Sizes]), []};
        {Name, _} ->
            {[Name, " ", terms([Message | More], " ", Style)], []}
    end.

-spec record(term(), term(), style()) -> {unicode:chardata(), [unicode:chardata()]}.
record(gap, #{count := Count, cause := Cause}, _) ->
    {io_lib:format("dropped ~w event~s (~tw)", [Count, ["s" || Count =/= 1], Cause]), []};
record(muted, #{cause := _, functions := Functions, events := Events} = Data, _) when
    is_list(Functions), is_list(Events)
->
    {muted(Data), []};
record(reloaded, #{module := Module}, Style) ->
    {["now tracing the newly loaded ", term(Module, 100, Style)], []};
record(trigger, #{trigger := Number, on := On, pid := Pid}, Style) ->
    Place = [[" in ", term(Pid, 60, Style)] || Pid =/= undefined],
    {[io_lib:format("trigger ~w fired on ~tw", [Number, On]) | Place], []};
record(memory, #{total := Total}, _) ->
    {io_lib:format("memory ~w bytes", [Total]), []};
record(stack, #{pid := Pid, stack := Stack}, Style) ->
    {["stack of ", term(Pid, 60, Style)], stack(Stack, Style)};
record(Kind, Data, Style) ->
    {[io_lib:format("~tw ", [Kind]), terms([Data], "", Style)], []}.

-spec muted(#{cause := atom(), functions := [tuple()], events := [atom()]}) -> unicode:chardata().
muted(#{cause := Cause, functions := Functions, events := Events}) ->
    Name = fun
        ({Module, '_', '_'}) -> io_lib:format("~tw", [Module]);
        ({Module, Function, Arity}) -> io_lib:format("~tw:~tw/~w", [Module, Function, Arity]);
        (Class) -> io_lib:format("~tw events", [Class])
    end,
    {Shown, Others} = lists:split(min(8, length(Functions ++ Events)), Functions ++ Events),
    More = [[" and ", integer_to_list(length(Others)), " more"] || Others =/= []],
    Names = [lists:join(", ", lists:map(Name, Shown)) | More],
    case Cause of
        return_frames -> ["no longer traces the results of ", Names, ", of which one process had 10000 pending"];
        _ -> ["muted ", Names, " to stay within the budget"]
    end.

-spec stack(term(), style()) -> [unicode:chardata()].
stack([{Module, Name, Arity, Location} | Frames], Style) ->
    Place = [
        [" (", File, ":", integer_to_list(Line), ")"]
     || [{file, File}, {line, Line} | _] <- [Location], io_lib:char_list(File), is_integer(Line)
    ],
    [[function({Module, Name, Arity}, Style) | Place] | stack(Frames, Style)];
stack([], _) ->
    [];
stack(Other, Style) ->
    [function(Other, Style)].

-spec function(term(), style()) -> unicode:chardata().
function({Module, Name, Arity}, Style) when is_atom(Module), is_atom(Name), is_integer(Arity) ->
    [name(Module, Name, Style), "/", integer_to_list(Arity)];
function({Module, Name, Arguments}, Style) when is_atom(Module), is_atom(Name), length(Arguments) >= 0 ->
    [name(Module, Name, Style), "(", terms(Arguments, ", ", Style), ")"];
function(Other, Style) ->
    terms([Other], "", Style).

-spec name(module(), atom(), style()) -> unicode:chardata().
name(Module, Name, #{syntax := erlang}) -> [ferrotrace_term:atom(Module), ":", ferrotrace_term:atom(Name)];
name(Module, Name, #{syntax := elixir}) -> elixir(function, [Module, Name]).

%% Short terms are shown whole, and the others share the width that is left.
-spec terms([term()], string(), style()) -> unicode:chardata().
terms(Terms, Separator, #{width := Width} = Style) ->
    Whole = [term(Term, Width, Style) || Term <- Terms],
    Lengths = lists:map(fun string:length/1, Whole),
    Share = share(lists:sort(Lengths), Width),
    Fit = fun
        ({_, Text, Length}) when Length =< Share -> Text;
        ({Term, _, _}) -> term(Term, Share, Style)
    end,
    Fitted = lists:map(Fit, lists:zip3(Terms, Whole, Lengths)),
    shorten(lists:join(Separator, Fitted), 2 * Width).

%% The width for each of the terms that cannot be shown whole.
-spec share([non_neg_integer()], integer()) -> integer().
share([Shortest | Rest] = Lengths, Width) when Shortest * length(Lengths) =< Width, Rest =/= [] ->
    share(Rest, Width - Shortest);
share(Lengths, Width) -> Width div max(1, length(Lengths)).

-spec term(term(), integer(), style()) -> unicode:chardata().
term(Term, Width, #{syntax := erlang, records := Records}) ->
    shorten(ferrotrace_term:write(Term, Width, Records), Width + 40);
term(Term, Width, #{syntax := elixir}) -> shorten(elixir(term, [Term, Width]), Width + 40).

%% Through `apply`, as a rebar3 build has no Elixir modules.
-spec elixir(atom(), [term()]) -> binary().
elixir(Function, Arguments) ->
    erlang:apply(binary_to_atom(<<"Elixir.Ferrotrace.Format">>), Function, Arguments).

-spec shorten(unicode:chardata(), integer()) -> string().
shorten(Text, Width) ->
    case unicode:characters_to_list(Text) of
        {_, Valid, _} -> shorten([Valid, "…"], Width);
        Chars when length(Chars) =< Width -> Chars;
        Chars -> lists:sublist(Chars, Width) ++ "…"
    end.

-spec clock(integer()) -> io_lib:chars().
clock(Wall) ->
    Micro = max(0, Wall) div 1000,
    {_, {Hour, Minute, Second}} = calendar:system_time_to_local_time(Micro, microsecond),
    io_lib:format("~2..0b:~2..0b:~2..0b.~6..0b", [Hour, Minute, Second, Micro rem 1000000]).

-spec duration(integer()) -> io_lib:chars().
duration(Nanoseconds) when Nanoseconds < 1000 -> [integer_to_list(Nanoseconds), "ns"];
duration(Nanoseconds) when Nanoseconds < 1000000 -> [integer_to_list(Nanoseconds div 1000), "us"];
duration(Nanoseconds) when Nanoseconds < 1000000000 ->
    io_lib:format("~b.~bms", [Nanoseconds div 1000000, Nanoseconds div 100000 rem 10]);
duration(Nanoseconds) -> io_lib:format("~b.~2..0bs", [Nanoseconds div 1000000000, Nanoseconds div 10000000 rem 100]).

%% All text passes through here, so that nothing traced can steer the terminal.
-spec paint(atom(), unicode:chardata(), style()) -> unicode:chardata().
paint(Colour, Text, #{colour := Coloured, unicode := Unicode}) ->
    Safe = [escape(Char, Unicode) || Char <- unicode:characters_to_list(Text)],
    case #{faint => "2", red => "31", yellow => "33", magenta => "35", cyan => "36"} of
        #{Colour := Code} when Coloured -> ["\e[", Code, "m", Safe, "\e[0m"];
        #{} -> Safe
    end.

-spec escape(char(), boolean()) -> char() | io_lib:chars().
escape($…, false) ->
    "...";
escape(Char, Unicode) when
    Char < $\s;
    Char >= 16#7F, Char =< 16#9F;
    Char >= 16#2028, Char =< 16#202E;
    Char >= 16#2066, Char =< 16#2069;
    Char >= 16#FFFE, Char =< 16#FFFF;
    Char > 255, not Unicode
->
    io_lib:format("\\x{~.16B}", [Char]);
escape(Char, _) ->
    Char.
