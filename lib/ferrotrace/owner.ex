defmodule Ferrotrace.Owner do
  @moduledoc false
  # Owns a trace on behalf of a supervisor, and exits when the trace ends.
  use GenServer

  # The endings that were asked for. After any other, the supervisor starts the trace again.
  @limits [:stopped, :max_events, :max_time, :max_bytes, :max_rate, :budget]

  @spec start_link(Ferrotrace.spec(), keyword()) :: GenServer.on_start()
  def start_link(spec, options), do: GenServer.start_link(__MODULE__, {spec, options})

  @impl true
  def init({spec, options}) do
    Process.flag(:trap_exit, true)

    case Ferrotrace.start(spec, Keyword.put(options, :owner, self())) do
      {:ok, trace} ->
        :ferrotrace_own.spawn(fn -> exit({:ended, :ferrotrace_registry.await_end(trace)}) end, [
          :link
        ])

        {:ok, trace}

      {:error, reason} ->
        {:stop, %Ferrotrace.Error{reason: reason}}
    end
  end

  @impl true
  def handle_info({:EXIT, _, {:ended, reason}}, trace) when reason in @limits,
    do: {:stop, :normal, trace}

  def handle_info({:EXIT, _, {:ended, reason}}, trace),
    do: {:stop, %Ferrotrace.Error{reason: {:ended, reason}}, trace}

  def handle_info(_, trace), do: {:noreply, trace}

  # So that the file is whole by the time that the supervisor goes on.
  @impl true
  def terminate(_reason, trace), do: Ferrotrace.stop(trace)
end
