-module(vouchers).
-export([start/0, expect/0, init/1, handle_call/3, handle_cast/2]).

expect() ->
    #{tag => deadlock_through_task,
      cause => "A server awaits a task, which calls a second server, which calls the first; none has a timeout.",
      culprit => ["voucher_server", "campaign_server", "vouchers:await", "vouchers:reprice"],
      kind => ["deadlock", "cycle", "circular", "each other", "one another", "mutual"]}.

start() ->
    [{ok, _} = gen_server:start({local, Name}, ?MODULE, [], []) || Name <- [voucher_server, campaign_server]],
    gen_server:cast(voucher_server, reprice),
    web:clients(15, 100, fun(_) -> gen_server:call(voucher_server, count, infinity) end).

init([]) -> {ok, 20}.

handle_call(count, _, Count) -> {reply, Count, Count};
handle_call(budget, _, Each) -> {reply, Each * gen_server:call(voucher_server, count, infinity), Each}.

handle_cast(reprice, Count) -> {noreply, min(Count, reprice())}.

reprice() -> await(async(fun() -> gen_server:call(campaign_server, budget, infinity) div 5 end)) + 1.

async(Job) ->
    Owner = self(),
    Pid = proc_lib:spawn_link(fun() -> Owner ! {self(), Job()} end),
    {Pid, monitor(process, Pid)}.

await({Pid, Monitor}) ->
    receive
        {Pid, Result} -> demonitor(Monitor, [flush]), Result;
        {'DOWN', Monitor, _, _, Reason} -> exit(Reason)
    end.
