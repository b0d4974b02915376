defmodule Ferrotrace.Cluster do
  @moduledoc """
  Traces several nodes at once, and brings their files back.

      cluster = Ferrotrace.Cluster.start!(Node.list(), "Shop.request/1 -> return")
      results = Ferrotrace.Cluster.stop!(cluster, "traces")

  Each node records locally under its own limits, and ends its trace if it loses the owner.
  """

  import Ferrotrace.Call

  @type t :: :ferrotrace_cluster.cluster()
  @typedoc "Each node's summary, whose `:files` are here, or why there is none."
  @type results :: :ferrotrace_cluster.results()

  @doc """
  Starts the trace on every node, or on none.

  Beside the options of `Ferrotrace.start/2`, `:load` copies Ferrotrace to nodes that lack it, and
  `:timeout` says how long a node may stay silent.
  """
  @spec start([node()], Ferrotrace.spec(), Ferrotrace.options()) ::
          {:ok, t()} | Ferrotrace.error()
  def start(nodes, spec, options \\ []),
    do: :ferrotrace_cluster.start(nodes, spec, in_elixir(options))

  @doc "As `start/3`, but raises."
  @spec start!([node()], Ferrotrace.spec(), Ferrotrace.options()) :: t()
  def start!(nodes, spec, options \\ []), do: ok!(start(nodes, spec, options))

  @doc "Changes the trace on every node, as `Ferrotrace.update/2` does. If one refuses, none changes."
  @spec update(t(), Ferrotrace.options()) :: :ok | Ferrotrace.error()
  defdelegate update(cluster, changes), to: :ferrotrace_cluster

  @doc "As `update/2`, but raises."
  @spec update!(t(), Ferrotrace.options()) :: :ok
  def update!(cluster, changes), do: ok!(update(cluster, changes))

  @doc "Fetches each node's ring into the folder, while recording goes on."
  @spec snapshot(t(), :ferrotrace.path()) :: {:ok, results()} | Ferrotrace.error()
  defdelegate snapshot(cluster, folder), to: :ferrotrace_cluster

  @doc "As `snapshot/2`, but raises if the folder cannot be used."
  @spec snapshot!(t(), :ferrotrace.path()) :: results()
  def snapshot!(cluster, folder), do: ok!(snapshot(cluster, folder))

  @doc "Ends the traces, and fetches each node's files, or else its ring, into the folder."
  @spec stop(t(), :ferrotrace.path()) :: {:ok, results()} | Ferrotrace.error()
  defdelegate stop(cluster, folder), to: :ferrotrace_cluster

  @doc "As `stop/2`, but raises if the folder cannot be used."
  @spec stop!(t(), :ferrotrace.path()) :: results()
  def stop!(cluster, folder), do: ok!(stop(cluster, folder))
end
