%% The values that each option takes.
-module(ferrotrace_values).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).
-include("../ferrotrace_bits.hrl").

-export([expected/1, is_valid/2, normal/2, is_count/1, is_time/1]).

-define(KiB, 1024).
-define(MiB, (1024 * ?KiB)).
-define(GiB, (1024 * ?MiB)).
%% Counts and times stay within what the recorder and the VM's timers take.
-define(MAX_COUNT, (1 bsl 60)).
-define(MAX_MS, (1 bsl 40)).

%% What the option takes, in words. Terms are between backquotes, in Erlang's spelling.
-spec expected(atom()) -> string().
expected(Key) ->
    element(1, rule(Key)).

-spec is_valid(atom(), term()) -> boolean().
is_valid(Key, Value) ->
    (element(2, rule(Key)))(Value).

-spec rule(atom()) -> {string(), fun((term()) -> boolean())}.
rule(Key) when Key =:= file; Key =:= ring_file ->
    {"a path, as a string or binary", fun ferrotrace_path:is_path/1};
rule(Key) when
    Key =:= overwrite; Key =:= tree; Key =:= children; Key =:= call_tree; Key =:= suspended; Key =:= samples;
    Key =:= waiting; Key =:= strings; Key =:= running; Key =:= spans
->
    {"true or false", fun is_boolean/1};
rule(rotate) ->
    {"`{Bytes, Files}`, with at least 4096 bytes and 1 to 100000 files", fun
        ({Bytes, Files}) -> in(Bytes, 4 * ?KiB, ?MAX_COUNT) andalso in(Files, 1, 100000);
        (_) -> false
    end};
rule(ring) ->
    {"a number of bytes from 16 KiB to 2 GiB", fun(Bytes) -> in(Bytes, 16 * ?KiB, 2 * ?GiB) end};
rule(buffer) ->
    {"a number of bytes from 64 KiB to 4 GiB", fun(Bytes) -> in(Bytes, 64 * ?KiB, 4 * ?GiB) end};
rule(max_term_bytes) ->
    {"a number of bytes up to 1 MiB", fun(Bytes) -> in(Bytes, 0, ?MiB) end};
rule(max_bytes) ->
    {"a number of bytes from 4096, or `infinity`", fun(Bytes) -> up_to_infinity(Bytes, 4 * ?KiB, ?MAX_COUNT) end};
rule(Key) when
    Key =:= max_events; Key =:= max_rate; Key =:= width; Key =:= limit; Key =:= follow_rate; Key =:= max_requests;
    Key =:= last
->
    {"a positive integer, or `infinity`", fun(Count) -> up_to_infinity(Count, 1, ?MAX_COUNT) end};
rule(max_time) ->
    {"a positive number of milliseconds, or `infinity`", fun(Ms) -> up_to_infinity(Ms, 1, ?MAX_MS) end};
rule(sample_cpu) ->
    {"true, false, or from 1 to 1000 samples a second", fun(Rate) -> is_boolean(Rate) orelse in(Rate, 1, 1000) end};
rule(sample_processes) ->
    {"a number of milliseconds from 10, or `once`", fun(Ms) -> Ms =:= once orelse in(Ms, 10, ?MAX_MS) end};
rule(Key) when Key =:= sample_memory; Key =:= interval ->
    {"a number of milliseconds from 10", fun(Ms) -> in(Ms, 10, ?MAX_MS) end};
rule(by) ->
    Rows = [function, line, module, process],
    {"`function`, `line`, `module` or `process`", fun(By) -> lists:member(By, Rows) end};
rule(sort) ->
    Columns = [own, running, waiting, total, calls, max, mailbox, memory, reductions],
    {"`own`, `running`, `waiting`, `total`, `calls` or `max`; for processes, `mailbox`, `memory` or `reductions`",
        fun(Column) -> lists:member(Column, Columns) end};
rule(Key) when Key =:= budget; Key =:= sample_budget ->
    {"a percentage above 0 and up to 100, or `infinity`", fun(Percent) ->
        Percent =:= infinity orelse (is_number(Percent) andalso Percent > 0 andalso Percent =< 100)
    end};
rule(print) ->
    {"true, false, or a live I/O device", fun(Device) ->
        is_pid(Device) orelse lists:member(Device, [true, false, standard_io])
            orelse (is_atom(Device) andalso is_pid(whereis(Device)))
    end};
rule(syntax) ->
    {"`erlang` or `elixir`", fun(Syntax) -> Syntax =:= erlang orelse Syntax =:= elixir end};
rule(fields) ->
    {"the names of structs or records, each with a list of its fields, such as `[{user, [id, name]}]`", fun
        (Map) when is_map(Map) -> all(fun is_choice_of_fields/1, maps:to_list(Map));
        (Pairs) -> all(fun is_choice_of_fields/1, Pairs)
    end};
rule(inspect) ->
    {"a keyword list for Elixir's inspect/2", fun(Pairs) -> all(fun is_keyword/1, Pairs) end};
rule(Key) when Key =:= match; Key =:= exclude ->
    {"a regular expression, or a list of them", fun(Patterns) -> all(fun is_binary/1, patterns(Patterns)) end};
rule(only) ->
    {"`{slower_than, Ms}` or `exceptions`", fun
        ({slower_than, Ms}) -> is_number(Ms) andalso Ms >= 0 andalso Ms =< ?MAX_MS;
        (Only) -> Only =:= exceptions
    end};
rule(subscriber) ->
    {"a pid", fun is_pid/1};
rule(owner) ->
    {"a pid, or `none`", fun(Owner) -> is_pid(Owner) orelse Owner =:= none end};
rule(name) ->
    {"an atom", fun is_atom/1};
rule(detail) ->
    {"`full`, `minimal`, `stats`, `count` or `null`", fun(Detail) ->
        lists:member(Detail, [full, minimal, stats, count, null])
    end};
rule(redact) ->
    {"a list of up to 64 small keys, such as `[password, token]`, or `common`, or `{common, Keys}`",
        fun ferrotrace_secrets:is_valid/1};
rule(events) ->
    {"a list of `send`, `'receive'`, `procs`, `running`, `gc`, `ports`, `telemetry` and `log`", fun(Events) ->
        all(fun(Event) -> lists:member(Event, [telemetry, log | ferrotrace_class:all()]) end, Events)
    end};
rule(telemetry_keys) ->
    {"a list of up to 20 keys of metadata, each an atom or a list of atoms such as `[conn, host]`", fun(Keys) ->
        IsKey = fun(Key) -> is_atom(Key) orelse (Key =/= [] andalso all(fun is_atom/1, Key)) end,
        all(IsKey, Keys) andalso length(Keys) =< 20
    end};
rule(procs) ->
    {"`all`, `new`, `existing`, or a list of these and of this node's pids and ports, names, `{global, Name}`, "
        "`{via, Module, Name}` and `{supervisor, Supervisor}`", fun(Procs) ->
        is_process(Procs) orelse all(fun is_process/1, Procs)
    end};
rule(triggers) ->
    {"a list of up to 24 triggers", fun
        (Triggers) when length(Triggers) =< ?MAX_TRIGGERS -> true;
        (_) -> false
    end};
rule(Key) when Key =:= within; Key =:= follow; Key =:= callers ->
    {"a spec of functions", fun(_) -> true end}.

-spec is_count(term()) -> boolean().
is_count(Count) ->
    in(Count, 1, ?MAX_COUNT).

-spec is_time(term()) -> boolean().
is_time(Ms) ->
    in(Ms, 1, ?MAX_MS).

-spec in(term(), integer(), integer()) -> boolean().
in(Value, Least, Most) ->
    is_integer(Value) andalso Value >= Least andalso Value =< Most.

-spec up_to_infinity(term(), integer(), integer()) -> boolean().
up_to_infinity(Value, Least, Most) ->
    Value =:= infinity orelse in(Value, Least, Most).

-spec all(fun((term()) -> boolean()), term()) -> boolean().
all(IsValid, Values) when length(Values) >= 0 -> lists:all(IsValid, Values);
all(_, _) -> false.

-spec is_keyword(term()) -> boolean().
is_keyword({Key, _}) -> is_atom(Key);
is_keyword(_) -> false.

-spec is_choice_of_fields(term()) -> boolean().
is_choice_of_fields({Name, Fields}) -> all(fun is_atom/1, [Name | Fields]);
is_choice_of_fields(_) -> false.

%% Text, an Elixir `Regex`, or a list of these, as binaries. What is none of these stays as it is.
-spec patterns(term()) -> [term()].
patterns(#{'__struct__' := 'Elixir.Regex', source := Source, opts := Flags}) ->
    IgnoresCase = if is_list(Flags) -> lists:member(caseless, Flags); true -> string:find(Flags, "i") =/= nomatch end,
    [iolist_to_binary([["(?i)" || IgnoresCase], Source])];
patterns(Text) when is_binary(Text); is_integer(hd(Text)) ->
    [try unicode:characters_to_binary(Text) catch error:badarg -> Text end];
patterns(Patterns) when length(Patterns) >= 0 ->
    lists:flatmap(fun patterns/1, Patterns);
patterns(Other) ->
    [Other].

-spec is_process(term()) -> boolean().
is_process(Id) when is_pid(Id); is_port(Id) -> node(Id) =:= node();
is_process({global, _}) -> true;
is_process({via, Module, _}) -> is_atom(Module);
is_process({supervisor, Supervisor}) -> is_process(Supervisor);
is_process(Name) -> is_atom(Name).

%% The one form of a valid value that the rest of the code knows.
-spec normal(atom(), term()) -> term().
normal(print, Device) when Device =:= true; Device =:= standard_io -> group_leader();
normal(procs, Which) when Which =:= all; Which =:= new; Which =:= existing; is_list(Which) -> Which;
normal(procs, One) -> [One];
normal(fields, Map) when is_map(Map) -> maps:to_list(Map);
normal(Key, Patterns) when Key =:= match; Key =:= exclude -> patterns(Patterns);
normal(_, Value) -> Value.
