%% Reads a VM from outside while it purges code, spawns and collects as fast as it can. Neither side may crash, and the
%% trace may name no function that never existed.
-module(ft_outside_soak).

-export([main/2, run/2, storm/0]).

%% Each version of each passing module has a function that no other has.
-define(MODULES, 4).
-define(VERSIONS, 25).

main(Seconds, _Seed) ->
    Result = run(Seconds, "outside-soak.ftr"),
    io:format("~p~n", [Result]),
    halt(min(1, length(map_get(false_names, Result)))).

run(Seconds, Path) ->
    ft_outside:with_vm(fun storm/0, fun(Peer, Pid) ->
        Flags = ["--sample-cpu", "1000", "--max-time", integer_to_list(Seconds) ++ "s", "--overwrite", "-o", Path],
        {Port, _} = ft_outside:start(ft_outside:arguments("profile", Pid) ++ Flags, []),
        receive {Port, {exit_status, Status}} -> 0 = Status end,
        {ok, {Samples, Functions}, _} = ferrotrace:fold(fun add/2, {0, #{}}, Path),
        true = lists:any(fun({Module, _, _}) -> Module =:= module(1) end, maps:keys(Functions)),
        False = ft_peer:call(Peer, fun() -> [Function || Function <- maps:keys(Functions), not exists(Function)] end),
        #{samples => Samples, functions => map_size(Functions), false_names => False}
    end).

add({ferrotrace, Kind, Data, _}, {Samples, Functions}) ->
    Entries = [Data | maps:get(top, Data, []) ++ maps:get(kinds, Data, [])],
    Named = [Frame || Entry <- Entries, Key <- [stack, initial_call, kind], Value <- [maps:get(Key, Entry, [])],
        Frame <- if is_list(Value) -> Value; true -> [Value] end, is_tuple(Frame)],
    New = maps:from_keys([{element(1, Frame), element(2, Frame), element(3, Frame)} || Frame <- Named], []),
    {Samples + length([Kind || Kind =:= cpu]), maps:merge(Functions, New)}.

%% The VM has these names for BIFs that have made way before their end, and a supervisor has this initial call.
exists({erlang, Name, 2}) when Name =:= bif_return_trap; Name =:= ptab_list_continue ->
    true;
exists({supervisor, Module, 1}) ->
    erlang:function_exported(Module, init, 1) orelse lists:member({Module, 1}, supervisor:module_info(functions));
exists({Module, Name, Arity}) ->
    Passing = [{module(M), name(M, V), 1} || M <- lists:seq(1, ?MODULES), V <- lists:seq(1, ?VERSIONS)],
    erlang:is_builtin(Module, Name, Arity) orelse lists:member({Module, Name, Arity}, Passing) orelse
        erlang:module_loaded(Module) andalso lists:member({Name, Arity}, erlang:get_module_info(Module, functions)).

module(Number) -> list_to_atom(lists:concat([passing_, Number])).
name(Number, Version) -> list_to_atom(lists:concat([spin_, Number, '_', Version])).

%% The versions differ in length, so that each puts other bytes where the last one was.
compiled(Number, Version) ->
    Name = atom_to_list(name(Number, Version)),
    Source = lists:flatten([Name, "(N) -> ", Name, "(N", lists:duplicate(Version, " * 7 rem 1001"), ")."]),
    {ok, Form} = erl_parse:parse_form(element(2, erl_scan:string(Source))),
    Head = [{attribute, 1, module, module(Number)}, {attribute, 1, export, [{name(Number, Version), 1}]}],
    {ok, _, Code} = compile:forms(Head ++ [Form]),
    {module(Number), name(Number, Version), Code}.

replace({Module, Name, Code}) ->
    {module, _} = code:load_binary(Module, "", Code),
    spawn(Module, Name, [1]),
    timer:sleep(2),
    code:delete(Module),
    code:purge(Module).

short_lived() ->
    put('$process_label', {job, make_ref()}),
    put('$initial_call', {?MODULE, short_lived, 0}),
    try register(passing_name, self()) catch error:badarg -> false end,
    ft_work:deep(rand:uniform(300), fun() -> garbage_collect(), receive after rand:uniform(3) -> ok end end).

collect() ->
    put(kept, lists:seq(1, rand:uniform(50000))),
    ft_work:deep(rand:uniform(3000), fun erlang:garbage_collect/0).

storm() ->
    Versions = [compiled(M, V) || V <- lists:seq(1, ?VERSIONS), M <- lists:seq(1, ?MODULES)],
    Server = element(2, gen_server:start(ft_ailments, [], [])),
    Loops = [
        fun() -> lists:foreach(fun replace/1, Versions) end,
        fun() -> lists:foreach(fun ft:await/1, [spawn(fun short_lived/0) || _ <- lists:seq(1, 500)]) end,
        fun() -> ft:await(spawn(fun() -> gen_server:call(Server, {get, 0}), exit(gone) end)) end,
        fun collect/0
    ],
    lists:foreach(fun(Loop) -> spawn(ft_work, loop, [Loop]) end, Loops).
