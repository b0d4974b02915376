%% A short meta trace of a few functions, apart from any recorder.
%%
%% For each call the collector gets `{Pid, Message}`, with the message of the match spec. The arguments, which can
%% be huge or secret, are not copied.
-module(ferrotrace_spot).
-include("../ferrotrace_doc.hrl").
?MODULEDOC(false).

-export([while_traced/3]).

%% Before OTP 27, a function that another tool traces is left to that.
-spec while_traced([{mfa(), ferrotrace_match_spec:t()}], Collector :: pid(), fun(() -> Result)) -> Result.
while_traced(Patterns, Collector, Fun) ->
    State = {caller, Collector},
    case ferrotrace_vm:has_sessions() of
        true ->
            Open = fun() ->
                Session = ferrotrace_session:open(State),
                [ferrotrace_session:set_functions(Session, Function, meta, Spec) || {Function, Spec} <- Patterns],
                Session
            end,
            ferrotrace_own:while_set(Open, fun ferrotrace_session:close/1, Fun);
        false ->
            ferrotrace_own:while_set(fun() -> set(Patterns, State) end, fun(Set) -> clear(Set, State) end, Fun)
    end.

-spec set([{mfa(), ferrotrace_match_spec:t()}], State :: term()) -> [mfa()].
set(Patterns, State) ->
    [
        Function
     || {Function, Spec} <- Patterns,
        erlang:trace_info(Function, all) =:= {all, false},
        erlang:trace_pattern(Function, Spec, [{meta, ferrotrace_tracer, State}]) > 0
    ].

%% The VM drops a tracer whose collector has ended, and keeps the pattern.
-spec clear([mfa()], State :: term()) -> [non_neg_integer()].
clear(Functions, State) ->
    Ours = [{meta, []}, {meta, {ferrotrace_tracer, State}}, {meta, ferrotrace_tracer, State}],
    [
        erlang:trace_pattern(Function, false, [meta])
     || Function <- Functions, lists:member(erlang:trace_info(Function, meta), Ours)
    ].
