-module(workspaces).
-export([start/0, expect/0, start_link/0, init/1, handle_call/3, handle_cast/2, terminate/2]).

expect() ->
    #{tag => slow_terminate,
      cause => "Children save their drafts in terminate/2, and their supervisor does nothing else until each ends.",
      source => "https://github.com/erlang/otp/pull/8361",
      culprit => ["workspace_sup", "workspaces:terminate", "workspaces:save_draft"],
      kind => ["wait", "block", "queue", "mailbox", "bottleneck", "stuck", "behind", "serial", "slow"]}.

start() ->
    {ok, _} = supervisor:start_link({local, workspace_sup}, ?MODULE, supervisor),
    web:clients(20, 40, fun edit/1).

edit(N) ->
    {ok, Pid} = supervisor:start_child(workspace_sup, []),
    ok = gen_server:call(Pid, {write, N}),
    ok = supervisor:terminate_child(workspace_sup, Pid).

start_link() -> gen_server:start_link(?MODULE, worker, []).

init(supervisor) ->
    Child = #{id => workspace, start => {?MODULE, start_link, []}, restart => temporary, shutdown => 5000},
    {ok, {#{strategy => simple_one_for_one}, [Child]}};
init(worker) ->
    process_flag(trap_exit, true),
    {ok, []}.

handle_call({write, Line}, _, Lines) -> {reply, ok, [Line | Lines]}.

handle_cast(_, Lines) -> {noreply, Lines}.

terminate(_, _) -> ok = save_draft().

save_draft() ->
    {ok, _} = pool:query(db_pool, 90),
    ok.
