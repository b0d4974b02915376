%% Small things that every suite needs.
-module(ft).

-export([otp/0, has/1, until/1, slowness/0, await/1, delivered/0, flush/0, idle/1, go/1, cases/1, path/2, compile/4]).

otp() ->
    list_to_integer(erlang:system_info(otp_release)).

%% `linux` stands for /proc, /dev/full, prlimit and the like, and `stacks` for the CPU sampler.
has(linux) -> os:type() =:= {unix, linux};
has(glibc) -> lists:suffix("-linux-gnu", erlang:system_info(system_architecture));
has(stacks) -> has(linux) andalso lists:member(cpu(), ["x86_64", "aarch64"]);
%% Only x86-64 lets a thread step through its own instructions.
has(stepping) -> has(linux) andalso cpu() =:= "x86_64";
%% Changing users and making namespaces.
has(root) -> has(linux) andalso os:cmd("unshare --mount --pid --fork setpriv --reuid 65534 echo yes") =:= "yes\n";
%% Before OTP 27, `seq_trace:reset_trace/0` aborts the VM if a process is just then asked for its mailbox's length.
has(safe_reset) -> otp() >= 27;
has(no_stacks) -> not has(stacks).

cpu() ->
    hd(string:split(erlang:system_info(system_architecture), "-")).

%% For states that send no message. Gives the first value that is not false.
until(Fun) ->
    until(Fun, erlang:monotonic_time(second) + 20 * slowness()).

%% An emulator takes so many times as long.
slowness() ->
    list_to_integer(os:getenv("FERROTRACE_SLOWNESS", "1")).

until(Fun, Deadline) ->
    case Fun() of
        false ->
            erlang:monotonic_time(second) < Deadline orelse error({never_true, Fun}),
            receive after 1 -> until(Fun, Deadline) end;
        Value ->
            Value
    end.

await(Pid) ->
    Monitor = monitor(process, Pid),
    receive {'DOWN', Monitor, _, _, _} -> ok after 60000 -> error({still_alive, Pid}) end.

delivered() ->
    Ref = erlang:trace_delivered(all),
    receive {trace_delivered, all, Ref} -> ok end.

flush() ->
    receive Message -> [Message | flush()] after 0 -> [] end.

%% A process that runs Fun once it is told to go.
idle(Fun) ->
    Pid = spawn(fun() -> receive go -> Fun() end end),
    until(fun() -> process_info(Pid, status) =:= {status, waiting} end),
    Pid.

go(Pids) when is_list(Pids) ->
    [Pid ! go || Pid <- Pids],
    lists:foreach(fun await/1, Pids);
go(Pid) ->
    go([Pid]).

%% The functions whose names start with t_.
cases(Suite) ->
    [F || {F, 1} <- Suite:module_info(exports), lists:prefix("t_", atom_to_list(F))].

path(Name, Config) ->
    Folder = filename:join(
        proplists:get_value(priv_dir, Config), lists:concat([os:getpid(), "-", erlang:unique_integer([positive])])
    ),
    ok = file:make_dir(Folder),
    filename:join(Folder, Name).

%% Writes a module that exports all of its functions into the folder.
compile(Folder, Name, Source, Options) ->
    File = filename:join(Folder, atom_to_list(Name) ++ ".erl"),
    ok = file:write_file(File, ["-module(", atom_to_list(Name), "). ", Source]),
    {ok, Name} = compile:file(File, [export_all, {outdir, Folder} | Options]).
