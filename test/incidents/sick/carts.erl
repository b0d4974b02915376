-module(carts).
-export([start/0, expect/0, start_link/1, init/1, handle_call/3, handle_cast/2]).

expect() ->
    #{tag => supervised_leak,
      cause => "Each visit starts a gen_server under a supervisor, and only a visit that ends in a sale stops it.",
      source => "https://github.com/erlang/otp/issues/6244",
      culprit => ["cart_sup", "carts:init", "carts:start_link", "carts:open", "carts:visit"],
      kind => ["leak", "grow", "grew", "pile", "accumulat", "never", "more processes", "more children"]}.

start() ->
    {ok, Supervisor} = supervisor:start_link({local, cart_sup}, ?MODULE, supervisor),
    unlink(Supervisor),
    lists:foreach(fun open/1, lists:seq(1, 20000)),
    web:route(200, fun visit/1).

visit(Visitor) ->
    Cart = open(Visitor),
    ok = gen_server:call(Cart, {add, Visitor rem 2000}),
    Visitor rem 4 =:= 0 andalso gen_server:cast(Cart, sold).

open(Visitor) ->
    {ok, Cart} = supervisor:start_child(cart_sup, [Visitor]),
    Cart.

start_link(Visitor) -> gen_server:start_link(?MODULE, {cart, Visitor}, []).

init(supervisor) ->
    Child = #{id => cart, start => {?MODULE, start_link, []}, restart => temporary},
    {ok, {#{strategy => simple_one_for_one}, [Child]}};
init({cart, Visitor}) ->
    {ok, {Visitor, []}}.

handle_call({add, Item}, _, {Visitor, Items}) -> {reply, ok, {Visitor, [Item | Items]}}.

handle_cast(sold, Cart) -> {stop, normal, Cart}.
