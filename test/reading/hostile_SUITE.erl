%% Files that lie. Each command has to be through with them at once, in 256 MB of address space.
-module(hostile_SUITE).
-compile([export_all, nowarn_export_all]).
-include_lib("stdlib/include/assert.hrl").

-needs({linux, all}).

all() -> ft:cases(?MODULE).

frame(Kind, Payload) ->
    frame(Kind, 0, iolist_size(Payload), Payload).

frame(Kind, Codec, Size, Stored) ->
    Number = case get(number) of undefined -> 0; Last -> Last + 1 end,
    put(number, Number),
    Head = <<16#89, "FTR", 1, Kind, Codec, 0, 7:64, Number:64/little, (iolist_size(Stored)):32/little, Size:32/little,
        (erlang:crc32(Stored)):32/little>>,
    [Head, <<(erlang:crc32(Head)):32/little>>, Stored].

%% LZ4 for `Front`, and then its last byte so many times more.
swollen(Front, Count) ->
    Length = fun(N) -> [binary:copy(<<255>>, N div 255), N rem 255] end,
    Literals = iolist_size(Front),
    frame(2, 1, Literals + Count + 5,
        [16#FF, Length(Literals - 15), Front, <<1:16/little>>, Length(Count - 19), 16#50, <<0:40>>]).

varint(N) when N < 128 -> [N];
varint(N) -> [128 + N rem 128 | varint(N div 128)].

%% A block whose symbols are a pid, a function and these.
front(Symbols) ->
    All = [[0, 15, 88, 119, 0, <<1:32, 0:32, 0:32>>], [1, 7, 119, 1, $m, 119, 1, $f, 1] | Symbols],
    [<<0:32, 0:64, 0:64, 0:64>>, varint(length(All)), All].

%% A send whose message is these bytes.
send(Term) ->
    frame(2, [front([]), 16#84, 1, 0, varint(1 + iolist_size(Term)), 0, Term]).

lies() ->
    Big = 15000000,
    Reference = [90, <<65535:16>>, 119, 0, <<0:32>>, binary:copy(<<0:32>>, 65535)],
    [
        {frame_size, fun() -> frame(2, 1, 16#FFFFFFFF, <<0>>) end},
        {header_count, fun() -> frame(1, <<253, (1 bsl 60):64/little>>) end},
        {names_count, fun() -> frame(5, <<252, 16#FFFFFFF:32/little, 0, 0>>) end},
        {symbol_count, fun() -> frame(2, [<<0:224>>, varint(1 bsl 40)]) end},
        {reference_size, fun() -> frame(2, front([[0, varint(iolist_size(Reference)), Reference]])) end},
        {tuple_size, fun() -> send([16#E2, varint(1 bsl 60), 1]) end},
        {map_size, fun() -> send([16#E8, varint(1 bsl 40), 1, 1]) end},
        {binary_size, fun() -> send([16#EA, varint(1 bsl 40)]) end},
        {integer_size, fun() -> send([16#EC, 6, 111, <<16#7FFFFFFF:32>>, 0]) end},
        {nesting, fun() -> send(binary:copy(<<16#C1>>, 1000000)) end},
        {swelling_term, fun() -> swollen([front([]), 16#84, 1, 0, varint(Big + 8), 0, 16#E3, 1], Big) end},
        {swelling_nest, fun() -> swollen([front([]), 16#84, 1, 0, varint(Big + 7), 0, 16#E3], Big) end},
        {waiting_blocks, fun() ->
            [swollen([front([]), 16#84, 1, 0, varint(Big + 8), 0, 16#EA, 255], Big) || _ <- lists:seq(1, 40)]
        end}
    ].

%% A lie about a frame or a block fails every command. A lie in a term fails those that read the term.
t_lies_are_refused(Config) ->
    Reading = ["print", "print --json", "export --to dbg -o /dev/null", "export --to mermaid -o /dev/null"],
    Counting = ["print --tree", "export --to perfetto -o /dev/null", "info", "top", "report"],
    Structural = [frame_size, header_count, names_count, symbol_count, reference_size],
    [begin
        Path = ft:path(lists:concat([Name, ".ftr"]), Config),
        ok = file:write_file(Path, [frame(1, <<0>>), Lie(), frame(7, <<0>>)]),
        [begin
            Output = os:cmd(lists:concat(["ulimit -v 262144; ulimit -t 5; $FERROTRACE_CLI ", Command, " --strict ",
                Path, " 2>&1 >/dev/null; echo status $?"])),
            Expected =
                case lists:member(Name, Structural) orelse lists:member(Command, Reading) of
                    true -> "(?s)skipped.*status 1\n$";
                    false -> "status 0\n$"
                end,
            ?assertMatch({match, _}, re:run(Output, Expected), {Name, Command, Output})
        end || Command <- Reading ++ Counting],
        ?assertMatch({ok, 0, #{complete := false}}, ferrotrace:fold(fun(_, N) -> N + 1 end, 0, Path), Name)
    end || {Name, Lie} <- lies()].
