%% What a process has in common with the others that do the same job.
-module(ferrotrace_kind).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([of_process/2, as_recorded/1]).

-export_type([t/0]).

%% The functions with which OTP and Elixir start any process.
-define(STARTERS, [erlang, erpc, proc_lib, gen, gen_server, gen_statem, 'Elixir.Task.Supervised']).
%% So much of a label is looked at.
-define(LABEL_DEPTH, 3).
-define(LABEL_FIELDS, 8).
-define(LABEL_BYTES, 80).

%% A registered name, a label without what varies, or a function.
-type t() :: atom() | {label, term()} | mfa().

%% A name with a digit in it is taken for one of many. `Stack` is asked for only where nothing else tells.
-spec of_process(pid(), Stack :: fun(() -> ferrotrace_stack:t())) -> t() | undefined.
of_process(Pid, Stack) ->
    Known = ferrotrace_names:ask(Pid),
    case lists:any(fun is_digit/1, atom_to_list(maps:get(name, Known, '0'))) of
        false -> map_get(name, Known);
        true -> of_unnamed(Known, Stack)
    end.

-spec of_unnamed(map(), fun(() -> ferrotrace_stack:t())) -> t() | undefined.
of_unnamed(#{label := Label}, _) ->
    {label, shape(Label, ?LABEL_DEPTH)};
of_unnamed(#{initial_call := Call}, Stack) ->
    case is_starter(Call) andalso lists:dropwhile(fun is_starter/1, lists:reverse(Stack())) of
        [Outermost | _] -> {element(1, Outermost), element(2, Outermost), element(3, Outermost)};
        _ -> Call
    end;
of_unnamed(#{}, _) ->
    undefined.

-spec is_starter(ferrotrace_stack:frame()) -> boolean().
is_starter(Frame) ->
    lists:member(element(1, Frame), ?STARTERS).

-spec is_digit(char()) -> boolean().
is_digit(Char) ->
    Char >= $0 andalso Char =< $9.

%% Atoms and the tuples around them are kept. So are the words of a label that is text, if they have no digit.
-spec shape(term(), Depth :: non_neg_integer()) -> term().
shape(Atom, _) when is_atom(Atom) ->
    Atom;
shape(Text, ?LABEL_DEPTH) when is_binary(Text), byte_size(Text) =< ?LABEL_BYTES ->
    Constant = fun(Word) -> case lists:any(fun is_digit/1, binary_to_list(Word)) of true -> "_"; false -> Word end end,
    iolist_to_binary(lists:join(" ", lists:map(Constant, binary:split(Text, <<" ">>, [global]))));
shape(Tuple, Depth) when Depth > 0, tuple_size(Tuple) =< ?LABEL_FIELDS ->
    Fields = [shape(Field, Depth - 1) || Field <- tuple_to_list(Tuple)],
    case lists:usort(Fields) of ['_'] -> '_'; _ -> list_to_tuple(Fields) end;
shape(_, _) ->
    '_'.

%% A label becomes text.
-spec as_recorded(t() | undefined) -> atom() | binary() | mfa().
as_recorded({label, Shape}) -> ferrotrace_names:label(Shape);
as_recorded(Kind) -> Kind.
