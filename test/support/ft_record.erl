%% Recording and reading back.
-module(ft_record).

-export([calls/2, calls/3, workers/3, events/1, records/2, arguments/1, gaps/1, ended/1]).
-export([assert_clean/0, drain_time/0, settings/0, output/1, lines/1, cli/1, cli/2, cli_output/2, text/1]).

-include_lib("stdlib/include/assert.hrl").

%% Records the calls to ft_subject:id/1 that the funs make, each in a process, with `open`.
calls(Options, Funs) ->
    calls(Options, Funs, fun(_) -> ok end).

calls(Options, Funs, Meanwhile) ->
    {ok, Trace} = ferrotrace:open(Options),
    Workers = workers(Trace, [call], Funs),
    ft:go(Workers),
    Meanwhile(Trace),
    {ok, Summary} = ferrotrace:stop(Trace),
    erlang:trace_pattern({ft_subject, id, 1}, false, [local]),
    {Trace, Summary}.

workers(Trace, Flags, Funs) ->
    {module, _} = code:ensure_loaded(ft_subject),
    erlang:trace_pattern({ft_subject, id, 1}, true, [local]),
    {Module, State} = ferrotrace:tracer(Trace),
    Workers = [spawn(fun() -> receive go -> Fun() end end) || Fun <- Funs],
    [erlang:trace(Worker, true, [{tracer, Module, State} | Flags]) || Worker <- Workers],
    Workers.

all(Source) ->
    {ok, Reversed, _} = ferrotrace:fold(fun(Event, Acc) -> [Event | Acc] end, [], Source),
    lists:reverse(Reversed).

events(Source) ->
    [Event || Event <- all(Source), element(1, Event) =/= ferrotrace].

records(Kind, Source) ->
    [Data || {ferrotrace, Found, Data, _} <- all(Source), Found =:= Kind].

%% The argument of each call to ft_subject:id/1.
arguments(Source) ->
    [Argument || Event <- events(Source),
        {call, {ft_subject, id, [Argument]}} <- [{element(3, Event), element(4, Event)}]].

gaps(Source) ->
    lists:sum([Count || #{count := Count} <- records(gap, Source)]).

%% The summary of a trace that ends by itself.
ended(Trace) ->
    ft:until(fun() -> not lists:member(Trace, ferrotrace:list()) end),
    ferrotrace:info(Trace).

%% Every flag and pattern of the legacy tracer, the sessions, and what following requests sets.
settings() ->
    Functions = [{M, F, A} || M <- erlang:loaded(), {F, A} <- erlang:get_module_info(M, functions)],
    Everyone = [new_processes, new_ports | processes() ++ erlang:ports()],
    [{MFA, Item} || MFA <- lists:sort(Functions), Key <- [traced, meta, call_count],
            Item <- [erlang:trace_info(MFA, Key)], not lists:member(Item, [{Key, false}, {Key, undefined}])] ++
        [{Who, Flags} || Who <- Everyone, {flags, [_ | _] = Flags} <- [erlang:trace_info(Who, flags)]] ++
        [{Event, Item} || Event <- [send, 'receive'], Item <- [erlang:trace_info(Event, match_spec)],
            Item =/= {match_spec, true}] ++
        [{seq_trace, Tracer} || Tracer <- [seq_trace:get_system_tracer()], Tracer =/= false] ++
        [{trace_control_word, Word} || Word <- [erlang:system_info(trace_control_word)], Word =/= 0] ++
        [Session || ft:otp() >= 27, {Name, _} = Session <- trace:session_info(all), Name =/= legacy].

assert_clean() ->
    ?assertEqual([], settings()).

%% The nanoseconds of CPU that the threads of the running traces have taken.
drain_time() ->
    lists:sum([
        element(1, string:to_integer(Times))
     || Task <- filelib:wildcard("/proc/self/task/*"),
        file:read_file(Task ++ "/comm") =:= {ok, <<"ferrotrace\n">>},
        {ok, Times} <- [file:read_file(Task ++ "/schedstat")]
    ]).

%% What Fun prints to the device that it is given, line by line and without the times.
output(Fun) ->
    Device = spawn_link(fun() -> device([]) end),
    Fun(Device),
    Device ! {text, self()},
    receive {Device, Text} -> lines(Text) end.

device(Text) ->
    receive
        {io_request, From, Ref, Request} ->
            {Reply, More} =
                case Request of
                    {put_chars, unicode, Chars} -> {ok, Chars};
                    getopts -> {[{encoding, unicode}], []};
                    _ -> {{error, enotsup}, []}
                end,
            From ! {io_reply, Ref, Reply},
            device([Text, More]);
        {text, From} ->
            From ! {self(), unicode:characters_to_binary(Text)}
    end.

lines(Text) ->
    Steady = "(?m)^\\d\\d:\\d\\d:\\d\\d\\.\\d{6} (<\\d+\\.\\d+\\.\\d+> )?|(?<=  )[\\d.]+(ns|us|ms|s)$",
    string:lexemes(re:replace(Text, Steady, "", [global, unicode, {return, list}]), "\n").

%% The exit status and the output of the ferrotrace command.
cli(Arguments) ->
    cli(Arguments, []).

cli(Arguments, Env) ->
    Options = [{args, Arguments}, {env, Env}, exit_status, binary, stderr_to_stdout],
    cli_output(open_port({spawn_executable, os:getenv("FERROTRACE_CLI")}, Options), <<>>).

%% The lines of a command that has to succeed.
text(Arguments) ->
    {0, Text} = cli(Arguments),
    string:lexemes(unicode:characters_to_list(Text), "\n").

cli_output(Port, Text) ->
    receive
        {Port, {data, More}} -> cli_output(Port, <<Text/binary, More/binary>>);
        {Port, {exit_status, Status}} -> {Status, Text}
    after 60000 * ft:slowness() -> error({cli_hangs, Text})
    end.
