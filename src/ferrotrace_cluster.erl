-module(ferrotrace_cluster).
-include("ferrotrace_doc.hrl").
?MODULEDOC(
    "Traces several nodes at once, and brings their files back.\n\n"
    "    {ok, C} = ferrotrace_cluster:start(nodes(), \"shop:request/1\", #{}),\n"
    "    {ok, Results} = ferrotrace_cluster:stop(C, \"traces\").\n\n"
    "Each node records locally under its own limits, and ends its trace if it loses the owner."
).

-export([start/2, start/3, update/2, snapshot/2, stop/2]).

-export_type([cluster/0, results/0]).

-define(TIMEOUT_MS, 10000).

-opaque cluster() :: {?MODULE, Timeout :: pos_integer(), #{node() => pid()}}.
-type results() :: #{node() => {ok, ferrotrace:summary()} | ferrotrace:error()}.

?DOC("As `start/3` with no options.").
-spec start([node()], ferrotrace:spec()) -> {ok, cluster()} | ferrotrace:error().
start(Nodes, Spec) ->
    start(Nodes, Spec, #{}).

?DOC(
    "Starts the trace on every node, or on none.\n\n"
    "Beside the options of `ferrotrace:start/2`, `load` copies Ferrotrace to nodes that lack it, and\n"
    "`timeout` says how long a node may stay silent. A failure is `{error, {nodes, #{Node => Reason}}}`."
).
-spec start([node()], ferrotrace:spec(), ferrotrace:options()) -> {ok, cluster()} | ferrotrace:error().
start(Nodes, Spec, Options) ->
    try check(Nodes, Options) of
        #{load := Load, timeout := Timeout} = Checked ->
            Payload = if Load -> fun ferrotrace_payload:own/0; true -> none end,
            ForNode = fun(_) -> maps:without([load, timeout], Checked) end,
            case ferrotrace_remote:start(lists:usort(Nodes), Spec, ForNode, Payload, fun(_, _) -> ok end, Timeout) of
                {ok, Agents} -> {ok, {?MODULE, Timeout, maps:map(fun(_, {Agent, _}) -> Agent end, Agents)}};
                {error, Failures} -> nodes_error(Failures)
            end
    catch
        throw:Reason -> {error, Reason}
    end.

-spec check(term(), term()) -> #{atom() => term()}.
check(Nodes, Options) ->
    IsNode = fun(Node) -> is_atom(Node) andalso length(string:lexemes(atom_to_list(Node), "@")) =:= 2 end,
    AreNodes = case Nodes of [_ | _] when length(Nodes) > 0 -> lists:all(IsNode, Nodes); _ -> false end,
    Defaults = #{load => false, timeout => ?TIMEOUT_MS, owner => group_leader()},
    #{load := Load, timeout := Timeout} = Checked = maps:merge(Defaults, ferrotrace_options:as_map(Options)),
    if
        not AreNodes -> throw({bad_nodes, Nodes});
        %% An agent takes these, but only from the command.
        is_map_key(snapshot_on, Checked) -> throw({unknown_option, snapshot_on});
        is_map_key(stream, Checked) -> throw({unknown_option, stream});
        not is_boolean(Load) -> throw({bad_option, load, Load});
        not is_integer(Timeout); Timeout =< 0; Timeout >= 1 bsl 32 -> throw({bad_option, timeout, Timeout});
        true -> Checked
    end.

?DOC(
    "Changes the trace on every node, as `ferrotrace:update/2` does.\n\n"
    "All nodes check the changes first, and if one refuses them, none changes. A failure is\n"
    "`{error, {nodes, #{Node => Reason}}}`."
).
-spec update(cluster(), Changes :: ferrotrace:options()) -> ok | ferrotrace:error().
update({?MODULE, Timeout, Agents}, Changes) ->
    case ferrotrace_remote:update(Agents, Changes, Timeout) of
        ok -> ok;
        {error, Failures} -> nodes_error(Failures)
    end.

-spec nodes_error(ferrotrace_remote:failures()) -> ferrotrace:error().
nodes_error(Failures) ->
    {error, {nodes, maps:map(fun(_, {Reason, _}) -> Reason end, Failures)}}.

?DOC("Fetches each node's ring into the folder, while recording goes on.").
-spec snapshot(cluster(), ferrotrace:path()) -> {ok, results()} | ferrotrace:error().
snapshot(Cluster, Folder) ->
    fetch(Cluster, snapshot, Folder).

?DOC("Ends the traces, and fetches each node's files, or else its ring, into the folder.").
-spec stop(cluster(), ferrotrace:path()) -> {ok, results()} | ferrotrace:error().
stop(Cluster, Folder) ->
    fetch(Cluster, stop, Folder).

-spec fetch(cluster(), snapshot | stop, ferrotrace:path()) -> {ok, results()} | ferrotrace:error().
fetch({?MODULE, Timeout, Agents}, How, Folder) ->
    case ferrotrace_path:is_path(Folder) andalso filelib:ensure_path(Folder) of
        ok ->
            Fetch = fun(Node, Tick) ->
                Place = fun(_) -> ferrotrace_path:like(Folder, ferrotrace_path:unused(Folder, atom_to_list(Node))) end,
                ferrotrace_remote:fetch(map_get(Node, Agents), How, Place, Tick)
            end,
            Plain = fun(_, {error, Reason, _}) -> {error, Reason}; (_, Done) -> Done end,
            {ok, maps:map(Plain, ferrotrace_remote:each(maps:keys(Agents), Timeout, Fetch))};
        false ->
            {error, {bad_path, Folder}};
        {error, Posix} ->
            {error, {file, Folder, Posix}}
    end.
