%% A small service with two faults: the pricer is slow for some items, and the audit log keeps a
%% slice of every upload, which keeps the whole upload alive.
-module(shop).
-behaviour(gen_server).

-export([start/0, stop/0, serve/1, request/1]).
-export([init/1, handle_call/3, handle_cast/2]).

-spec start() -> ok.
start() ->
    [{ok, _} = gen_server:start({local, Name}, ?MODULE, Name, []) || Name <- [pricer, audit]],
    ok.

-spec stop() -> ok.
stop() ->
    lists:foreach(fun gen_server:stop/1, [pricer, audit]).

%% One request after another, each in a process of its own.
-spec serve([pos_integer()]) -> ok.
serve(Items) ->
    _ = [receive {'DOWN', Ref, _, _, _} -> ok end || Item <- Items, {_, Ref} <- [spawn_monitor(shop, request, [Item])]],
    ok.

-spec request(pos_integer()) -> binary().
request(Item) ->
    Upload = parse(Item),
    Price = gen_server:call(pricer, {price, Item}),
    gen_server:cast(audit, {log, Item, binary:part(Upload, 0, 100)}),
    integer_to_binary(Price).

-spec parse(pos_integer()) -> binary().
parse(Item) ->
    binary:copy(<<Item:512>>, 1024).

-spec price(pos_integer()) -> pos_integer().
price(Item) when Item rem 395 =:= 0 -> timer:sleep(20), Item * 3;
price(Item) -> Item * 3.

-spec init(pricer | audit) -> {ok, term()}.
init(pricer) -> {ok, none};
init(audit) -> {ok, ets:new(audit_log, [named_table])}.

-spec handle_call({price, pos_integer()}, gen_server:from(), State) -> {reply, pos_integer(), State}.
handle_call({price, Item}, _From, State) ->
    {reply, price(Item), State}.

-spec handle_cast({log, pos_integer(), binary()}, ets:table()) -> {noreply, ets:table()}.
handle_cast({log, Item, Head}, Table) ->
    ets:insert(Table, {Item, Head}),
    {noreply, Table}.
