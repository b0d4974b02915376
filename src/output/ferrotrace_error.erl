%% Says what is wrong, and the fix.
-module(ferrotrace_error).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([format/1, format/2]).

%% Options of recon_trace and redbug.
-define(OTHER_TOOLS, #{pid => procs, io_server => print, time => max_time, msgs => max_events}).
-define(MODES, [start, print, top, stacks]).

%% Terms and options are spelt last, in the caller's language.
-type sentence() ::
    char() | binary() | {term, term()} | {option, atom(), string()} | {with_code, string()} | [sentence()].
%% `code` gets what stands between backquotes, which is Erlang.
-type spelling() :: #{
    term := fun((term()) -> unicode:chardata()), code := fun((binary()) -> binary()), arrow := string()
}.

-spec format(term()) -> string().
format(Reason) ->
    Written = fun(Term) -> io_lib:format("~0tp", [Term], [{chars_limit, 200}]) end,
    format(Reason, #{term => Written, code => fun(Code) -> Code end, arrow => " => "}).

-spec format(term(), spelling()) -> string().
format({error, Reason}, Spelling) ->
    format(Reason, Spelling);
format(Reason, Spelling) ->
    Text = try text(Reason) catch error:_ -> ["tracing failed: ", term(Reason)] end,
    [First | Rest] = unicode:characters_to_list(spell(Text, Spelling)),
    string:uppercase([First]) ++ Rest ++ [$. || lists:last(Rest) =/= $?].

-spec spell(sentence(), spelling()) -> unicode:chardata() | char().
spell({term, Term}, #{term := Written}) -> Written(Term);
spell({option, Key, Value}, #{arrow := Arrow}) -> [atom_to_binary(Key), Arrow, Value];
spell({with_code, Text}, #{code := Code}) ->
    Parts = lists:enumerate(string:split(unicode:characters_to_binary(Text), "`", all)),
    [if Number rem 2 =:= 0 -> Code(Part); true -> Part end || {Number, Part} <- Parts];
spell(Parts, Spelling) when is_list(Parts) -> [spell(Part, Spelling) || Part <- Parts];
spell(Text, _) -> Text.

-spec text(term()) -> sentence().
text({unknown_option, scope}) ->
    "there is no option scope; local calls are always traced, so leave it out";
text({unknown_option, Key}) when is_map_key(Key, ?OTHER_TOOLS) ->
    ["there is no option ", key(Key), "; here it is ", key(map_get(Key, ?OTHER_TOOLS))];
text({unknown_option, Key}) ->
    Keys = lists:usort([spec, load, timeout | lists:flatmap(fun ferrotrace_options:known/1, ?MODES)]),
    Known = lists:map(fun atom_to_binary/1, Keys),
    case [Near || is_atom(Key), Near <- ferrotrace_typo:nearest(atom_to_binary(Key), Known)] of
        [Near] ->
            case atom_to_binary(Key) of
                Near -> ["the option ", Near, " does not apply to this function; leave it out"];
                _ -> ["there is no option ", key(Key), "; did you mean ", Near, "?"]
            end;
        [] -> ["there is no option ", key(Key), "; the function's documentation lists those that it takes"]
    end;
text({bad_option, load, Value}) ->
    ["the option load takes true or false, not ", term(Value)];
text({bad_option, timeout, Value}) ->
    ["the option timeout takes a positive number of milliseconds, not ", term(Value)];
text({bad_option, Key, Value}) ->
    ["the option ", key(Key), " takes ", {with_code, ferrotrace_values:expected(Key)}, ", not ", term(Value)];
text({bad_push, Why}) ->
    ["the option ", key(push), " is not right: ", Why];
text({bad_options, Options}) ->
    [{with_code, "options are a map or a list of `{Key, Value}`, which "}, term(Options), " does not fit"];
text({bad_limit, Limit}) ->
    [{with_code, "the limit is a number of events or `{Count, Milliseconds}`, not "}, term(Limit)];
text({bad_count, Count}) ->
    ["the second argument is the number of requests to follow, not ", term(Count)];
text({bad_fun, Arity, Other}) ->
    ["the first argument is a fun of arity ", term(Arity), ", not ", term(Other), "; check the order of the arguments"];
text({not_for_open, Key}) ->
    ["the option ", key(Key), " would set something in the VM, which open does not do; use start"];
text({needs_option, Key, Other}) ->
    ["the option ", key(Key), " needs the option ", key(Other), " beside it"];
text({conflicting_options, Key, Other}) ->
    ["the option ", key(Key), " cannot be used with ", key(Other), "; leave it out"];
text({bad_regex, Pattern}) ->
    ["the pattern ", term(Pattern), " is no regular expression; ",
        "put a backslash before a bracket that is meant as text"];
text(no_stacks) ->
    ["the trace has no stacks; record with ", {option, sample_cpu, "true"}, " or ", {option, call_tree, "true"}];
text(empty_trace) ->
    "the trace is empty, so there is nothing to report; check the path, or record again";
text({keeps_nothing, Key}) ->
    ["the option ", key(Key), " writes records, which detail count and null do not keep; use minimal"];
text({needs_sequence, Path}) ->
    ["several files are to be written to ", term(Path), "; put %i in the file's name, once"];
text({buffer_too_small, Enough}) ->
    ["the buffer is too small for this max_term_bytes; lower that, or raise buffer to ", term(Enough)];
text({bad_spec, {Text, Column}, Why}) when is_integer(Column), not is_atom(Text) ->
    Rest = string:slice(Text, Column - 1, 20),
    Place = case string:is_empty(Rest) of true -> "its end"; false -> term(Rest) end,
    ["the spec ", term(Text), " goes wrong at column ", term(Column), ", at ", Place, ": ", Why];
text({bad_spec, Where, Why}) ->
    ["the spec ", term(Where), " cannot be used: ", Why];
text({no_match, Source}) ->
    {ok, [Rule]} = ferrotrace_spec:parse(Source),
    ["the rule ", term(Source), " selects nothing: ", ferrotrace_select:explain(Rule)];
text({bad_trigger, Trigger, Why}) ->
    ["the trigger ", term(Trigger), " cannot be used: ", {with_code, Why}];
text({no_process, {supervisor, Name}}) ->
    ["no supervisor that is alive on this node is ", term(Name), "; check the procs option"];
text({no_process, Entry}) ->
    ["nothing that is alive on this node is ", term(Entry), "; check the procs option"];
text({name_taken, Name}) ->
    ["a running trace is named ", term(Name), " already; stop it, or choose another name"];
text({busy, Trace}) ->
    ["before OTP 27 only one trace can set the VM up at a time, and ", term(Trace),
        " has; take a snapshot of it if it is meant to stay on, or else stop it "
        "(from a terminal, 'ferrotrace status' gives its name for 'ferrotrace stop')"];
text({already_traced, {gc, Who}}) ->
    ["garbage collection is traced already (", term(Who),
        "), and a second tracer of it would crash the VM; stop the other, or leave gc out"];
text({already_traced, {seq_trace, Tracer}}) ->
    ["following needs the node's one seq_trace tracer, which is ", term(Tracer), " already; stop that first"];
text({already_traced, {trace_control_word, Word}}) ->
    ["following needs the node's trace control word, which another tool has set to ", term(Word),
        "; stop that tool, or call erlang:system_flag(trace_control_word, 0) if it is gone"];
text({already_traced, What}) ->
    ["another tool traces ", term(What),
        ", which before OTP 27 cannot be shared; stop that tool, or narrow the spec or procs"];
text({unknown_trace, {ok, _} = Result}) ->
    ["that is a whole result, ", term(Result), {with_code, "; match it with `{ok, T}`, and pass `T`"}];
text({unknown_trace, Trace}) ->
    ["this node knows no trace ", term(Trace),
        "; list() or 'ferrotrace status' gives the running ones"];
text({ended, Reason}) ->
    ["the trace has ended (", term(Reason), "); start another"];
text(starting) ->
    "the trace is still loading the code that it is to trace; try again when it has started";
text(no_ring) ->
    ["the trace keeps no ring; start it with ", {option, ring, "Bytes"}, ", or read its file"];
text({bad_path, Path}) ->
    ["a path is a string or a binary, not ", term(Path)];
text({bad_source, Source}) ->
    ["a source is a path, a list of paths, or a trace with a ring, not ", term(Source)];
text({file, Path, eexist}) ->
    ["the file ", term(Path), " exists; choose another path, or pass ", {option, overwrite, "true"}];
text({file, Path, ebusy}) ->
    ["another trace is writing ", term(Path), "; choose another path"];
text({file, Path, Posix}) ->
    ["cannot use ", term(Path), ": ", file:format_error(Posix), "; check the path, its folder and the disk"];
text({write_error, Posix}) ->
    ["the trace ended because it could not write: ", file:format_error(Posix), "; what was written before can be read"];
text({not_a_trace, Path}) ->
    ["the file ", term(Path), " is not a Ferrotrace trace; check the path"];
text({newer_version, Path, Version}) ->
    ["the file ", term(Path), " has format version ", term(Version), "; upgrade Ferrotrace to read it"];
text(too_many_atoms) ->
    "the trace names more atoms or functions than this node has room for; "
    "read it with the ferrotrace command, or raise +t";
text(too_many_traces) ->
    "there are 64 traces running, which is the most; stop one";
text(system_limit) ->
    "the OS has no memory or thread to give; lower buffer, or stop another trace";
text(timeout) ->
    "a node, a destination or a supervisor did not answer in time; try again";
text({nif_not_loaded, Text}) ->
    string:trim(Text, trailing, ".");
text({not_started, Reason}) ->
    ["the ferrotrace application did not start: ", term(Reason)];
text({bad_nodes, Nodes}) ->
    ["the nodes are a list of names such as 'app@host', not ", term(Nodes)];
text({nodes, Reasons}) ->
    %% Only the node itself could say why a rule selects nothing.
    There = fun({no_match, Rule}) -> ["the rule ", term(Rule), " selects nothing"]; (Reason) -> text(Reason) end,
    lists:join(". ", [["On ", atom_to_list(Node), ", ", There(Reason)] || {Node, Reason} <- maps:to_list(Reasons)]);
text(not_distributed) ->
    "this node has no name, and so cannot connect to others; start it with -sname or -name";
text({name_domain, shortnames}) ->
    "that is a long name, and short names are in use here; the two kinds cannot connect, so use -name on both";
text({name_domain, longnames}) ->
    "that is a short name, and long names are in use here; the two kinds cannot connect, so use -sname on both";
text({unknown_host, Host}) ->
    ["the host ", term(Host), " is unknown; check the name after the @"];
text({no_epmd, Host}) ->
    ["no epmd answers on ", term(Host), ", so the node's port is unknown. If the node is running, give the command ",
        "--address HOST:PORT, or run it beside the node with no --node"];
text({unknown_node, Others}) ->
    ["no node of that name is running on the host", [[", which has ", lists:join(", ", Others)] || Others =/= []],
        "; check the name before the @"];
text({unreachable, Port, Posix}) ->
    ["the node's port ", term(Port), " cannot be reached (", term(Posix), "). Check ",
        "firewalls and inet_dist_use_interface; through a tunnel, give the command --address HOST:PORT"];
text({other_name, Name}) ->
    ["the node calls itself ", term(Name), "; give just that name, as long and short names do not mix"];
text(ipv6) ->
    "the node uses IPv6, and this one does not; start it with -proto_dist inet6_tcp, in ERL_FLAGS for the command";
text(bad_cookie) ->
    "the node refused the cookie; give the one that it was started with";
text(refused) ->
    "the node refused a connection without TLS; it may want TLS, or allow only some nodes. Run the command "
    "beside it with no --node, or put its settings for TLS in ERL_FLAGS";
text(refused_over_tls) ->
    "the node's port is open, and the handshake over TLS failed. Either the cookie is not the node's, "
    "or one side does not accept the other's certificate";
text(no_name) ->
    "the VM has no name that epmd knows, so nothing can connect to it. Start it with -sname or -name, "
    "or give its name in --node and its port in --address. Only profile, dump and top can do without";
text(silent) ->
    "the node has stopped answering. It is frozen or cut off, or too busy to answer within --timeout";
text(noconnection) ->
    "the connection to the node was lost; it may have died";
text({stuck, Server}) ->
    ["the node has Ferrotrace in its release, and cannot start it while its ", term(Server), " does not answer"];
text(not_installed) ->
    ["Ferrotrace is not on the node; add it to the release, or start a trace with ", {option, load, "true"},
        " or without --no-load"];
text({other_version, Version}) ->
    [
        "the node has another release of Ferrotrace (", term(Version), "), whose protocol differs; ",
        "upgrade the older of the two to the other's release"
    ];
text({cannot_load, otp, Ours, Theirs}) ->
    ["the node runs OTP ", term(Theirs), ", and the code to load was compiled by OTP ", term(Ours),
        "; connect from the node's release, or one or two before it"];
text({cannot_load, platform, Ours, Theirs}) ->
    ["the node runs on ", Theirs, ", and the library to load is for ", Ours, "; name the right one in FERROTRACE_NIF"];
text({cannot_load, library, Tried}) ->
    Failures = [[term(Folder), " (", Why, ")"] || {Folder, Why} <- Tried],
    ["the library did not load from any folder that the node can write", [": " || Tried =/= []],
        lists:join(", ", Failures), ". Give the node a TMPDIR that can be written and is not mounted noexec"];
text({cannot_load, in_use}) ->
    "a command is using a copy of Ferrotrace on the node that cannot print or have a subscriber; "
    "stop its traces first, or record to a file";
text({no_room, atom_limit, Free, Needed}) ->
    ["the node has room for only ", term(Free), " more atoms, and dies when they run out; ",
        "loading Ferrotrace takes up to ", term(Needed), ". Look for code that makes atoms from data, and raise +t"];
text({no_room, process_limit, Free, Needed}) ->
    ["the node has room for only ", term(Free), " more processes, and Ferrotrace takes up to ", term(Needed),
        ". Look for processes that never end, and raise +P"];
text({cannot_unload, in_use}) ->
    "Ferrotrace is in use on the node; 'ferrotrace status' gives the traces to stop first";
text({cannot_unload, dirty_nif}) ->
    "a dirty NIF is still sending messages of a followed request, and unloading could crash the VM; try again later";
text({choose_trace, []}) ->
    "no trace with a ring is running on the node; start one there, or record instead";
text({choose_trace, Names}) ->
    ["several traces with a ring are running on the node; name one of ", lists:join(", ", Names)];
text({name_trace, []}) ->
    "no trace is running on the node";
text({name_trace, Names}) ->
    ["several traces are on the node; name one of ", lists:join(", ", Names)].

-spec term(term()) -> sentence().
term(Text) when is_binary(Text) ->
    term(case unicode:characters_to_list(Text) of Chars when is_list(Chars) -> Chars; _ -> binary_to_list(Text) end);
term(Term) ->
    case Term =/= [] andalso io_lib:printable_unicode_list(Term) of
        true -> io_lib:write_string(lists:sublist(Term, 300));
        false -> {term, Term}
    end.

%% An option is called by its bare name in either language.
-spec key(term()) -> sentence().
key(Key) when is_atom(Key) -> io_lib:write_atom(Key);
key(Key) -> term(Key).
