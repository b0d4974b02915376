-module(credit).
-export([start/0, expect/0, score/1]).

expect() ->
    #{tag => hung_erpc,
      cause => "A function on another node never returns, and the erpc calls to it have no timeout, so they pile up.",
      source => "https://github.com/rabbitmq/rabbitmq-server/issues/248",
      culprit => ["credit:check_limit", "credit:score", "bureau"],
      kind => ["wait", "block", "queue", "mailbox", "bottleneck", "stuck", "behind", "hang", "hung", "pile"]}.

%% Needs a node with a name, as `run' starts it.
start() ->
    Node = list_to_atom("bureau" ++ os:getpid() ++ "@127.0.0.1"),
    backend:start_vm(["-name", atom_to_list(Node), "-setcookie", atom_to_list(erlang:get_cookie()),
                      "-start_epmd", "false", "-kernel", "inet_dist_use_interface", "{127,0,0,1}"]),
    true = net_kernel:hidden_connect_node(Node),
    Handler = fun(Customer) -> {ok, _} = check_limit(Node, Customer) end,
    [proc_lib:spawn(web, request, [own, Handler, N]) || N <- lists:seq(1, 200)],
    web:route(30, Handler).

check_limit(Node, Customer) -> {ok, 100 * erpc:call(Node, ?MODULE, score, [Customer])}.

%% In the other VM, where the model never arrives.
score(Customer) ->
    receive {model, Weight} -> Weight * Customer end.
