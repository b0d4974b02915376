defmodule Ferrotrace.Owner do
  @moduledoc false
  # Owns a trace on behalf of a supervisor.
  use GenServer

  @spec start_link(Ferrotrace.spec(), keyword()) :: GenServer.on_start()
  def start_link(spec, options), do: GenServer.start_link(__MODULE__, {spec, options})

  @impl true
  def init({spec, options}) do
    Process.flag(:trap_exit, true)

    case Ferrotrace.start(spec, Keyword.put(options, :owner, self())) do
      {:ok, trace} -> {:ok, trace}
      {:error, reason} -> {:stop, %Ferrotrace.Error{reason: reason}}
    end
  end

  # So that the file is whole by the time that the supervisor goes on.
  @impl true
  def terminate(_reason, trace), do: Ferrotrace.stop(trace)
end
