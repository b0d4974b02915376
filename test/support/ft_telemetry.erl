%% Emits the events of Phoenix, Ecto, Oban and LiveView, with the keys that their sources give them.
-module(ft_telemetry).

-export([span/3, route/4, query/3, job/3, live_event/2]).

emit(Name, Nanoseconds, Metadata) ->
    Native = fun(_, Time) -> erlang:convert_time_unit(Time, nanosecond, native) end,
    apply(telemetry, execute, [Name, maps:map(Native, Nanoseconds), Metadata]).

span(Prefix, Nanoseconds, Metadata) ->
    emit(Prefix ++ [stop], #{duration => Nanoseconds}, Metadata).

route(Pattern, Id, Outcome, Nanoseconds) ->
    Conn = #{method => <<"GET">>, request_path => iolist_to_binary(io_lib:format("/~p", [Id])), status => Outcome},
    Metadata = #{conn => Conn, route => list_to_binary(Pattern), plug => 'Elixir.ShopWeb.Page', plug_opts => show},
    case Outcome of
        {raised, Reason} ->
            Wrapped = #{'__struct__' => 'Elixir.Plug.Conn.WrapperError', reason => Reason, conn => Conn},
            emit([phoenix, router_dispatch, exception], #{duration => Nanoseconds}, Metadata#{reason => Wrapped});
        _ ->
            span([phoenix, router_dispatch], Nanoseconds, Metadata)
    end.

query(Text, Result, {Total, Queued}) ->
    Metadata = #{type => ecto_sql_query, query => Text, result => Result, params => [<<"hunter2">>]},
    emit([shop, repo, query], #{total_time => Total, queue_time => Queued}, Metadata).

job(Worker, State, Nanoseconds) ->
    Metadata = #{job => #{worker => Worker}, worker => Worker, state => State},
    case State of
        failure ->
            Reason = #{'__struct__' => 'Elixir.RuntimeError', message => <<"no">>},
            emit([oban, job, exception], #{duration => Nanoseconds, queue_time => 1}, Metadata#{reason => Reason});
        _ ->
            emit([oban, job, stop], #{duration => Nanoseconds, queue_time => 1}, Metadata)
    end.

live_event(Event, Nanoseconds) ->
    Metadata = #{socket => #{view => 'Elixir.ShopWeb.CartLive'}, event => Event},
    span([phoenix, live_view, handle_event], Nanoseconds, Metadata).
