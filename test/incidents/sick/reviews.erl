-module(reviews).
-export([start/0, expect/0]).

expect() ->
    #{tag => regex_backtracking,
      cause => "A pattern backtracks over the long line that one review in twenty has, and that eats the CPU.",
      source => "https://github.com/RobertDober/earmark_parser/pull/125",
      culprit => ["reviews:trim_line", "re:run"],
      kind => ["cpu", "hot", "busy", "regex", "regular expression", "backtrack"]}.

start() ->
    {ok, Pattern} = re:compile("^(.*?)\\s*(\\{.*\\})?\\s*$"),
    web:clients(6, 10, fun(N) -> iolist_size(["<p>", trim_line(text(N), Pattern), "</p>"]) end).

text(N) when N rem 20 =:= 0 -> <<"Pasted", (binary:copy(<<" ">>, 350))/binary, "from a sheet">>;
text(_) -> <<"Came on time and works well.  ">>.

trim_line(Line, Pattern) ->
    case re:run(Line, Pattern, [{capture, [1], binary}]) of
        {match, [Trimmed]} -> Trimmed;
        nomatch -> Line
    end.
