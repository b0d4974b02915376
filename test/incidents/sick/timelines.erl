-module(timelines).
-export([start/0, expect/0, follow/1]).

expect() ->
    #{tag => stack_growth,
      cause => "A receive loop calls itself inside a try, so its stack keeps a frame and a page for every message.",
      source => "https://github.com/ninenines/cowboy/issues/31",
      culprit => ["timeline_follower", "timelines:follow"],
      kind => ["stack", "recurs", "grow", "grew", "leak", "memory"]}.

start() ->
    register(timeline_follower, proc_lib:spawn(?MODULE, follow, [0])),
    [publish(N) || N <- lists:seq(1, 10000)],
    web:route(200, fun(N) -> [publish(N + K) || K <- lists:seq(1, 5)] end).

publish(N) -> timeline_follower ! {page, [{post, N + K} || K <- lists:seq(1, 20)]}.

follow(Seen) ->
    receive
        {page, Posts} ->
            try
                follow(Seen + length(Posts))
            catch
                error:Reason -> exit({bad_page, Posts, Reason})
            end
    end.
