-module(surveys).
-export([start/0, expect/0, start_link/0, init/1, handle_call/3, handle_cast/2]).

expect() ->
    #{tag => well_short_children,
      cause => "No fault: supervised children, each with a table, end with {shutdown, done}; bad answers are caught.",
      healthy => true,
      tolerate => []}.

start() ->
    {ok, _} = supervisor:start_link({local, survey_sup}, ?MODULE, supervisor),
    web:route(150, fun submit/1).

submit(N) ->
    {ok, Pid} = supervisor:start_child(survey_sup, []),
    [ok = gen_server:call(Pid, {answer, Text}) || Text <- [integer_to_binary(N), <<"not sure">>]],
    gen_server:call(Pid, finish).

start_link() -> gen_server:start_link(?MODULE, worker, []).

init(supervisor) ->
    Child = #{id => form, start => {?MODULE, start_link, []}, restart => transient},
    {ok, {#{strategy => simple_one_for_one}, [Child]}};
init(worker) ->
    {ok, ets:new(answers, [bag])}.

handle_call({answer, Text}, _, Table) ->
    ets:insert(Table, try {number, binary_to_integer(Text)} catch error:badarg -> {text, Text} end),
    {reply, ok, Table};
handle_call(finish, _, Table) ->
    {stop, {shutdown, done}, ets:tab2list(Table), Table}.

handle_cast(_, Table) -> {noreply, Table}.
