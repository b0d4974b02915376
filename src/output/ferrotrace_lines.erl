%% Turns a reader's batch into lines. The library words them, after asking what only the node knows.
%% native/nif/src/printing.rs has the other half.
-module(ferrotrace_lines).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([style/1, lines/4, remark/2, log_text/2, warm_up/1]).

-export_type([style/0, hangs/0]).

-type style() :: #{
    elixir := boolean(),
    tree := boolean(),
    width := pos_integer(),
    colour := boolean(),
    unicode := boolean()
}.
-type question() :: {inspect, map()} | {records, Module :: binary()} | {name, pid() | port()} | undefined.
-type answer() :: {text, binary()} | {records, [{Name :: binary(), Fields :: [binary()]}]} | unknown.
%% How often each struct's `Inspect` has had to be killed.
-type hangs() :: #{module() => pos_integer()}.
-type remark() :: {notice | plain, unicode:chardata()} | {total, mfa() | atom(), pos_integer()}.

-define(MAX_WIDTH, (1 bsl 24)).
%% After so many, a struct's `Inspect` is not called again.
-define(MAX_HANGS, 3).

%% From the options of printing, and from what the device says that it can show.
-spec style(ferrotrace_options:t()) -> style().
style(#{print := Device, syntax := Syntax} = Options) ->
    Settings = case io:getopts(Device) of List when is_list(List) -> List; _ -> [] end,
    IsTerminal = element(1, io:columns(Device)) =:= ok,
    #{
        elixir => Syntax =:= elixir,
        tree => maps:get(tree, Options, false),
        width => min(maps:get(width, Options, infinity), ?MAX_WIDTH),
        colour => IsTerminal andalso os:getenv("NO_COLOR", "") =:= "" andalso os:getenv("TERM") =/= "dumb",
        unicode => proplists:get_value(encoding, Settings, latin1) =/= latin1
    }.

%% The lines of the batch that asked these questions, each with its event's time.
-spec lines(ferrotrace_reader:t(), [question()], style(), hangs()) -> {[{binary(), integer() | nil}], hangs()}.
lines(Reader, Questions, Style, Hangs) ->
    Names =
        case lists:keymember(name, 1, Questions) of
            true -> maps:from_list([{whereis(Name), Name} || Name <- registered()]);
            false -> #{}
        end,
    Answer = fun
        ({inspect, Struct}, SoFar) -> answer_struct(Struct, Style, SoFar);
        (Question, SoFar) -> {answer(Question, Names), SoFar}
    end,
    {Answers, AllHangs} = lists:mapfoldl(Answer, Hangs, Questions),
    {ferrotrace_reader:lines(Reader, Answers), AllHangs}.

-spec answer(question(), #{term() => atom()}) -> answer().
answer({name, Id}, Names) when is_map_key(Id, Names) -> {text, atom_to_binary(map_get(Id, Names))};
answer({records, Module}, _) -> {records, records(Module)};
answer(_, _) -> unknown.

-spec answer_struct(term(), style(), hangs()) -> {answer(), hangs()}.
answer_struct(#{'__struct__' := Module}, _, Hangs) when map_get(Module, Hangs) >= ?MAX_HANGS ->
    {unknown, Hangs};
answer_struct(#{'__struct__' := Module} = Struct, #{width := Width}, Hangs) ->
    case inspect(Struct, Width) of
        hung -> {unknown, Hangs#{Module => maps:get(Module, Hangs, 0) + 1}};
        Answer -> {Answer, Hangs}
    end;
answer_struct(_, _, Hangs) ->
    {unknown, Hangs}.

%% Through `apply`, as a rebar3 build has no Elixir modules.
-spec inspect(term(), pos_integer()) -> answer() | hung.
inspect(Struct, Width) ->
    erlang:apply(binary_to_atom(<<"Elixir.Ferrotrace.Format">>), inspect_struct, [Struct, Width]).

%% The records that a module defines, if it was compiled with debug_info.
-spec records(binary()) -> [{binary(), [binary()]}].
records(Module) ->
    try
        {ok, {_, [{debug_info, {debug_info_v1, erl_abstract_code, {Forms, _}}}]}} =
            beam_lib:chunks([_ | _] = code:which(binary_to_existing_atom(Module)), [debug_info]),
        [{atom_to_binary(Name), lists:map(fun field/1, Fields)} || {attribute, _, record, {Name, Fields}} <- Forms]
    catch
        error:_ -> []
    end.

-spec field(tuple()) -> binary().
field({typed_record_field, Field, _}) -> field(Field);
field(Field) -> atom_to_binary(element(3, element(3, Field))).

%% A line that is not an event's, with its newline.
-spec remark(remark(), style()) -> binary().
remark({Kind, Text}, Style) -> ferrotrace_reader:remark({Kind, unicode:characters_to_binary(Text)}, Style);
remark(Total, Style) -> ferrotrace_reader:remark(Total, Style).

%% What one of Ferrotrace's own records says, for the log.
-spec log_text(atom(), map()) -> unicode:chardata().
log_text(Kind, Data) ->
    Style = #{elixir => false, tree => false, width => 200, colour => false, unicode => true},
    string:chomp(ferrotrace_reader:remark({record, Kind, Data}, Style)).

%% Loading the code that answers questions sends messages, which would be a trace's first events.
-spec warm_up(style()) -> term().
warm_up(#{elixir := true}) ->
    Fields = {[a, 1.0], "a", <<"a">>, <<0>>, [{a, self()}], make_ref(), fun lists:seq/2, erlang:ports()},
    inspect(#{'__struct__' => ?MODULE, fields => Fields}, 200);
warm_up(#{elixir := false}) ->
    code:ensure_modules_loaded([beam_lib]).
