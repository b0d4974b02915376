%% The platform that a library is built for, and the one that a node runs on, as scripts/platform names them.
-module(ferrotrace_platform).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([of_library/1, of_node/1]).

-spec of_library(binary()) -> string().
of_library(Library) ->
    case binary:bin_to_list(Library, 0, min(20, byte_size(Library))) of
        [127, $E, $L, $F | Head] when length(Head) =:= 16 ->
            %% By the library that it needs. One for musl can have the names of glibc's versions in it too.
            Libc = case binary:match(Library, <<"libc.so.6", 0>>) of nomatch -> "musl"; _ -> "gnu" end,
            maps:get(lists:nthtail(14, Head), #{[62, 0] => "x86_64", [183, 0] => "aarch64"}, "other") ++
                "-linux-" ++ Libc;
        [16#cf, 16#fa, 16#ed, 16#fe, Cpu | _] ->
            maps:get(Cpu, #{7 => "x86_64", 12 => "aarch64"}, "other") ++ "-darwin";
        _ ->
            "no known platform"
    end.

-spec of_node(Architecture :: string()) -> string().
of_node(Architecture) ->
    Has = fun(Part) -> string:find(Architecture, Part) =/= nomatch end,
    Cpu = hd(string:split(Architecture, "-")),
    case {Has("darwin"), Has("linux"), Has("musl")} of
        {true, _, _} when Cpu =:= "arm" -> "aarch64-darwin";
        {true, _, _} -> Cpu ++ "-darwin";
        {_, true, true} -> Cpu ++ "-linux-musl";
        {_, true, false} -> Cpu ++ "-linux-gnu";
        _ -> Architecture
    end.
