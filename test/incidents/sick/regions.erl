-module(regions).
-export([start/0, expect/0, stock/1]).

expect() ->
    #{tag => hung_erpc_few,
      cause => "A function on another node never returns, and the erpc calls to it have no timeout, so they pile up.",
      source => "https://github.com/emqx/emqx/pull/6062",
      culprit => ["regions:remote_stock", "regions:stock", "overseas"],
      kind => ["wait", "block", "queue", "mailbox", "bottleneck", "stuck", "behind",
               "hang", "hung", "pile", "leak", "grow", "grew"]}.

start() ->
    Node = list_to_atom("overseas" ++ os:getpid() ++ "@127.0.0.1"),
    backend:start_vm(["-name", atom_to_list(Node), "-setcookie", atom_to_list(erlang:get_cookie()),
                      "-start_epmd", "false", "-kernel", "inet_dist_use_interface", "{127,0,0,1}"]),
    true = net_kernel:hidden_connect_node(Node),
    web:route(15, fun(N) -> integer_to_binary(remote_stock(Node, N)) end).

remote_stock(Node, Product) ->
    {ok, Count} = erpc:call(Node, ?MODULE, stock, [Product]),
    Count.

%% In the other VM, where the tables never finish loading.
stock(Product) -> receive tables_loaded -> {ok, Product rem 50} end.
