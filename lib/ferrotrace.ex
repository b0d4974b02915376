defmodule Ferrotrace do
  @moduledoc """
  A fast, safe tracer for the Erlang VM.
  """

  @typedoc "A flag for `:erlang.trace/3`."
  @type tracer_flag :: {:tracer, :ferrotrace_tracer, term()}

  @doc """
  The flag that makes `:erlang.trace/3` send its events to `receiver` through Ferrotrace.

      iex> pid = spawn(fn -> receive do: (:stop -> :ok) end)
      iex> :erlang.trace(pid, true, [:receive, Ferrotrace.tracer_flag(self())])
      iex> send(pid, :stop)
      iex> receive do: ({:trace, ^pid, :receive, message} -> message)
      :stop
  """
  @spec tracer_flag(pid() | port()) :: tracer_flag()
  def tracer_flag(receiver \\ self()) when is_pid(receiver) or is_port(receiver) do
    {:tracer, :ferrotrace_tracer, receiver}
  end
end
