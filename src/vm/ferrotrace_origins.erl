%% Says whose code each module is, for the header of a trace: the program's own, a library's, or the platform's.
%%
%% That follows from its application. The program's own are those that no other needs, and those that go with
%% one of them by name or by version, as the parts of an umbrella do. No server is asked.
-module(ferrotrace_origins).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([header/0]).

%% A header names at most so many modules one by one.
-define(MOST_EXCEPTIONS, 300).
-define(GLEAM, [gleam_stdlib, gleam_erlang, gleam_otp]).

-type origin() :: own | library | platform.

%% Modules are named by family, which is the first part of their name. One that differs from most of its family is
%% named whole, after `=`.
-spec header() -> [{own_code | library_code | platform_code, unicode:chardata()}].
header() ->
    Families = maps:groups_from_list(fun({Name, _}) -> family(Name) end, modules()),
    Usual = maps:map(fun(_, Members) -> commonest([Origin || {_, Origin} <- Members]) end, Families),
    Exceptions = [
        {Origin =/= own, {[$= | Name], Origin}}
     || {Family, Members} <- maps:to_list(Families), {Name, Origin} <- Members, Origin =/= map_get(Family, Usual)
    ],
    Entries = maps:to_list(Usual) ++ [Entry || {_, Entry} <- lists:sublist(lists:sort(Exceptions), ?MOST_EXCEPTIONS)],
    [
        {Key, lists:join(" ", lists:sort([Name || {Name, Its} <- Entries, Its =:= Origin]))}
     || {Key, Origin} <- [{own_code, own}, {library_code, library}, {platform_code, platform}]
    ].

-spec commonest([origin(), ...]) -> origin().
commonest(Origins) ->
    element(2, lists:max([{length([Same || Same <- Origins, Same =:= One]), One} || One <- lists:usort(Origins)])).

%% native/text/src/family.rs has the same rule.
-spec family(string()) -> string().
family("Elixir." ++ Alias) -> "Elixir." ++ lists:takewhile(fun(Char) -> Char =/= $. end, Alias);
family(Name) -> lists:takewhile(fun(Char) -> Char =/= $_ andalso Char =/= $@ end, Name).

-spec modules() -> [{Name :: string(), origin()}].
modules() ->
    Ours = maps:from_keys(erlang:pre_loaded() ++ ferrotrace_own:modules(), platform),
    Program = ferrotrace_select:program() -- ?GLEAM,
    Own = own_applications(Program),
    OfApplication = fun(Name) ->
        case {lists:member(Name, Own), lists:member(Name, Program)} of
            {true, _} -> own;
            {_, true} -> library;
            _ -> platform
        end
    end,
    Listed = maps:from_list([
        {Module, Origin}
     || {Name, _, _} <- application:loaded_applications(), Origin <- [OfApplication(Name)], Module <- modules(Name)
    ]),
    Known = maps:merge(Listed, Ours),
    Loose = [{Module, by_source(Module)} || Module <- erlang:loaded(), not is_map_key(Module, Known)],
    [
        {Name, Origin}
     || {Module, Origin} <- maps:to_list(Known) ++ Loose, Origin =/= unknown,
        Name <- [atom_to_list(Module)], not lists:member($\s, Name)
    ].

-spec own_applications(Program :: [atom()]) -> [atom()].
own_applications(Program) ->
    Needed = lists:append([key(Name, Key) || Name <- Program, Key <- [applications, included_applications]]),
    Tops = [Name || Name <- Program, not lists:member(Name, Needed)],
    IsFetched = fun(Name) ->
        Loaded = lists:search(fun erlang:module_loaded/1, modules(Name)),
        Loaded =/= false andalso by_source(element(2, Loaded)) =:= library
    end,
    Roots = case lists:partition(IsFetched, Tops) of {_, []} -> Tops; {_, Written} -> Written end,
    GoesWith = fun(Name, Root) ->
        family(atom_to_list(Name)) =:= family(atom_to_list(Root)) orelse
            key(Name, vsn) =:= key(Root, vsn) andalso lists:member(Name, key(Root, applications))
    end,
    [Name || Name <- Program, lists:any(fun(Root) -> GoesWith(Name, Root) end, Roots)].

%% An old application can give each with a version.
-spec modules(Application :: atom()) -> [module()].
modules(Application) ->
    [case Entry of {Module, _} -> Module; _ -> Entry end || Entry <- key(Application, modules)].

-spec key(atom(), atom()) -> list().
key(Application, Key) ->
    case application:get_key(Application, Key) of
        {ok, List} when is_list(List) -> List;
        _ -> []
    end.

%% For a module of no loaded application: by the folders in which it was compiled, such as `lib/crypto/src` or
%% `deps/jason/lib`. Mix has `deps`, rebar3 `_build` and Gleam `packages` for what they fetch. A release
%% mostly strips that from its modules.
-spec by_source(module()) -> origin() | unknown.
by_source(Module) ->
    Compilation = try erlang:get_module_info(Module, compile) catch error:badarg -> [] end,
    Folders = [Folder || {source, [_ | _] = Path} <- Compilation, Folder <- filename:split(Path)],
    Platform = lists:map(fun atom_to_list/1, ferrotrace_select:platform() ++ ?GLEAM),
    Parents = [Folder || {Parent, Folder} <- pairs(Folders), Parent =:= "lib" orelse Parent =:= "erlang"],
    case {Parents -- Platform =/= Parents, Folders -- ["deps", "_build", "packages"] =/= Folders} of
        _ when Folders =:= [] -> unknown;
        {true, _} -> platform;
        {_, true} -> library;
        _ -> own
    end.

-spec pairs([Item]) -> [{Item, Item}].
pairs([First | [Second | _] = Others]) -> [{First, Second} | pairs(Others)];
pairs(_) -> [].
