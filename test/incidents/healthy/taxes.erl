-module(taxes).
-export([start/0, expect/0, rate/1, init/1, handle_call/3, handle_cast/2]).

expect() ->
    #{tag => well_shared_server,
      cause => "No fault: every request goes through one quick server and makes a quick erpc call to another node.",
      healthy => true,
      tolerate => []}.

start() ->
    Node = list_to_atom("revenue" ++ os:getpid() ++ "@127.0.0.1"),
    backend:start_vm(["-name", atom_to_list(Node), "-setcookie", atom_to_list(erlang:get_cookie()),
                      "-start_epmd", "false", "-kernel", "inet_dist_use_interface", "{127,0,0,1}"]),
    true = net_kernel:hidden_connect_node(Node),
    {ok, _} = gen_server:start({local, invoice_numbers}, ?MODULE, [], []),
    web:clients(60, 100, fun(N) -> invoice(Node, N) end).

invoice(Node, Country) -> {gen_server:call(invoice_numbers, next), erpc:call(Node, ?MODULE, rate, [Country], 2000)}.

%% In the other VM.
rate(Country) -> receive after 3 -> 15 + Country rem 10 end.

init([]) -> {ok, 1}.

handle_call(next, _, Number) -> {reply, Number, Number + 1}.

handle_cast(_, Number) -> {noreply, Number}.
