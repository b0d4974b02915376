%% Turns a reader's batch into lines. The library writes them, after asking what only the node knows.
%% native/nif/src/reading/printing.rs has the other half.
-module(ferrotrace_lines).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([style/2, lines/4, remark/2, warm_up/1]).

-export_type([style/0, hangs/0]).

-type style() :: #{
    elixir := boolean(),
    %% Whether the node has Elixir's `Inspect`, and whether that writes all terms or only structs.
    has_inspect := boolean(),
    inspects_all := boolean(),
    inspect := [{atom(), term()}],
    tree := boolean(),
    %% Whether a tree is drawn once it is whole. If not, its events are indented as they come.
    draws_trees := boolean(),
    width := pos_integer(),
    colour := boolean(),
    unicode := boolean(),
    fields := [{Name :: binary(), [binary()]}],
    strings := boolean(),
    matching := [binary()],
    exclude := [binary()],
    only := ferrotrace_options:shown(),
    %% Of a stored source, only so many lines or trees at the end are printed.
    last := pos_integer() | nil
}.
-type question() :: {inspect, term()} | {records, Module :: binary()} | {name, pid() | port()} | undefined.
-type answer() :: {text, binary()} | by_fields | {records, [{Name :: binary(), Fields :: [binary()]}]} | unknown.
%% How often each struct's `Inspect` has had to be killed.
-type hangs() :: #{module() => pos_integer()}.
-type remark() :: {notice | plain, unicode:chardata()} | {total, mfa() | atom(), pos_integer()}.

-define(FORMAT, 'Elixir.Ferrotrace.Format').
-define(MAX_WIDTH, (1 bsl 24)).
%% After so many, a struct's `Inspect` is not called again.
-define(MAX_HANGS, 3).

%% From the options of printing, and from what the device says that it can show.
-spec style(live | stored, ferrotrace_options:t()) -> style().
style(Source, #{print := Device} = Options) ->
    Settings = case io:getopts(Device) of List when is_list(List) -> List; _ -> [] end,
    IsTerminal = element(1, io:columns(Device)) =:= ok,
    IsElixir = maps:get(syntax, Options, erlang) =:= elixir,
    HasInspect = IsElixir andalso code:ensure_loaded(?FORMAT) =:= {module, ?FORMAT},
    HasStrings = maps:get(strings, Options, true),
    Texts = fun({Name, Fields}) -> {atom_to_binary(Name), lists:map(fun atom_to_binary/1, Fields)} end,
    #{
        elixir => IsElixir,
        has_inspect => HasInspect,
        inspects_all => HasInspect andalso is_map_key(inspect, Options),
        inspect => maps:get(inspect, Options, []) ++ [{charlists, as_lists} || not HasStrings],
        tree => maps:get(tree, Options, false),
        draws_trees => maps:get(tree, Options, false) andalso (Source =:= stored orelse is_map_key(only, Options)),
        width => min(maps:get(width, Options, infinity), ?MAX_WIDTH),
        colour => IsTerminal andalso os:getenv("NO_COLOR", "") =:= "" andalso os:getenv("TERM") =/= "dumb",
        unicode => proplists:get_value(encoding, Settings, latin1) =/= latin1,
        fields => lists:map(Texts, maps:get(fields, Options, [])),
        strings => HasStrings,
        matching => maps:get(match, Options, []),
        exclude => maps:get(exclude, Options, []),
        only => ferrotrace_options:shown(Options),
        last => case Options of #{last := Last} when Last < 1 bsl 60 -> Last; #{} -> nil end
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
        ({inspect, Term}, SoFar) -> answer_inspect(Term, Style, SoFar);
        (Question, SoFar) -> {answer(Question, Names), SoFar}
    end,
    {Answers, AllHangs} = lists:mapfoldl(Answer, Hangs, Questions),
    {ferrotrace_reader:lines(Reader, Answers), AllHangs}.

-spec answer(question(), #{term() => atom()}) -> answer().
answer({name, Id}, Names) when is_map_key(Id, Names) -> {text, atom_to_binary(map_get(Id, Names))};
answer({records, Module}, _) -> {records, ferrotrace_records:of_module(Module)};
answer(_, _) -> unknown.

%% The hangs of terms that are no struct, but may have one inside, count together.
-spec answer_inspect(term(), style(), hangs()) -> {answer(), hangs()}.
answer_inspect(Term, Style, Hangs) ->
    Module = case Term of #{'__struct__' := Name} -> Name; _ -> ?MODULE end,
    Count = maps:get(Module, Hangs, 0),
    case Count < ?MAX_HANGS andalso inspect(Term, Style) of
        false -> {unknown, Hangs};
        hung -> {unknown, Hangs#{Module => Count + 1}};
        Answer -> {Answer, Hangs}
    end.

%% Through `apply`, as a rebar3 build has no Elixir modules.
-spec inspect(term(), style()) -> answer() | hung.
inspect(Term, #{width := Width, inspect := Options}) ->
    erlang:apply(binary_to_atom(<<"Elixir.Ferrotrace.Format">>), inspect_term, [Term, Width, Options]).

%% A line that is not an event's, with its newline.
-spec remark(remark(), style()) -> binary().
remark({Kind, Text}, Style) -> ferrotrace_reader:remark({Kind, unicode:characters_to_binary(Text)}, Style);
remark(Total, Style) -> ferrotrace_reader:remark(Total, Style).

%% Loading the code that answers questions sends messages, which would be a trace's first events.
-spec warm_up(style()) -> term().
warm_up(#{has_inspect := true} = Style) ->
    Fields = {[a, 1.0], "a", <<"a">>, <<0>>, [{a, self()}], make_ref(), fun lists:seq/2, erlang:ports()},
    inspect(#{'__struct__' => ?MODULE, fields => Fields}, Style);
warm_up(#{has_inspect := false}) ->
    code:ensure_modules_loaded([beam_lib]).
