%% Finds the processes and ports that a trace's own output passes through. Tracing them would make
%% more output, without end.
-module(ferrotrace_io_path).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([of_options/1]).

%% How many group leaders a line is followed through.
-define(MAX_LEADERS, 8).

-spec of_options(ferrotrace_options:t()) -> [pid() | port()].
of_options(Options) ->
    lists:uniq(of_stream(Options) ++ of_subscriber(Options) ++ of_printer(Options)).

-spec of_stream(ferrotrace_options:t()) -> [pid() | port()].
of_stream(#{stream := {Controller, _}}) -> connection(node(Controller));
of_stream(#{}) -> [].

-spec of_subscriber(ferrotrace_options:t()) -> [pid() | port()].
of_subscriber(#{subscriber := Pid}) -> [Pid | connection(node(Pid))];
of_subscriber(#{}) -> [].

-spec of_printer(ferrotrace_options:t()) -> [pid() | port()].
of_printer(#{print := Device}) -> io_chain(Device, ?MAX_LEADERS) ++ console();
of_printer(#{}) -> [].

-spec io_chain(atom() | pid(), non_neg_integer()) -> [pid() | port()].
io_chain(Name, Left) when is_atom(Name) ->
    case whereis(Name) of
        Pid when is_pid(Pid) -> io_chain(Pid, Left);
        _ -> []
    end;
io_chain(Pid, Left) when node(Pid) =:= node(), Left > 0 ->
    case process_info(Pid, [group_leader, links]) of
        [{_, Leader}, {_, Links}] ->
            Further =
                case lists:member(Leader, [Pid, whereis(init)]) of
                    true -> [];
                    false -> io_chain(Leader, Left - 1)
                end,
            [Pid | lists:filter(fun is_port/1, Links)] ++ Further;
        undefined ->
            []
    end;
io_chain(Pid, _) ->
    connection(node(Pid)).

-spec console() -> [pid() | port()].
console() ->
    lists:append([io_chain(Name, 1) || Name <- [user, user_drv, user_drv_writer, standard_error]]).

-spec connection(node()) -> [pid() | port()].
connection(Node) ->
    [Controller || {Connected, Controller} <- erlang:system_info(dist_ctrl), Connected =:= Node].
