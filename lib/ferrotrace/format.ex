defmodule Ferrotrace.Format do
  @moduledoc false
  # Writes terms for the printer as `inspect` does, with what was cut shown as such.
  import Inspect.Algebra

  @patience_ms 500

  @spec function(module(), atom()) :: String.t()
  def function(module, name), do: "#{inspect(module)}.#{Macro.inspect_atom(:remote_call, name)}"

  @spec term(term(), integer()) :: String.t()
  def term(term, width) do
    room = max(width, 24)
    options = [width: :infinity, limit: div(room, 4), printable_limit: room, inspect_fun: &doc/2]
    inspect(term, options)
  end

  defp doc({:"$ferrotrace_cut", type, prefix, size}, options),
    do: cut(type, prefix, size, options)

  # An implementation can raise on fields that were cut, or never return. Then the struct's name is
  # all that is shown, so that what the implementation would have hidden stays so.
  defp doc(%module{} = struct, options) do
    pid = :ferrotrace_own.spawn(fn -> receive do: (:go -> exit(attempt(struct, options))) end, [])
    monitor = Process.monitor(pid)
    send(pid, :go)

    outcome =
      receive do
        {:DOWN, ^monitor, _, _, outcome} -> outcome
      after
        @patience_ms ->
          Process.demonitor(monitor, [:flush])
          Process.exit(pid, :kill)
      end

    case outcome do
      {:ok, doc} -> doc
      _ -> "%#{inspect(module)}{…}"
    end
  end

  defp doc(term, options), do: Inspect.inspect(term, options)

  defp attempt(struct, options) do
    {:ok, Inspect.inspect(struct, options)}
  catch
    _, _ -> :failed
  end

  defp cut(:binary, prefix, size, options) when is_binary(prefix) and is_integer(size) do
    text =
      prefix |> String.slice(0, max(options.printable_limit - 20, 8)) |> String.chunk(:printable)

    start =
      case text do
        [first | rest] when length(rest) <= 1 and byte_size(first) > 3 ->
          readable(first, prefix, options)

        _ ->
          bytes(prefix, options)
      end

    "<<#{Enum.join(start ++ ["…#{size} bytes"], ", ")}>>"
  end

  defp cut(:list, prefix, _, options) when length(prefix) >= 0,
    do: items("[", prefix, "…]", options)

  defp cut(:tuple, prefix, size, options) when is_tuple(prefix) and is_integer(size) do
    items("{", Tuple.to_list(prefix), "…#{size} elements}", options)
  end

  defp cut(:map, %{__struct__: module}, _, _) when is_atom(module), do: "%#{inspect(module)}{…}"

  defp cut(:map, prefix, size, options) when is_map(prefix) and is_integer(size) do
    pair = fn {key, value} -> concat([to_doc(key, options), " => ", to_doc(value, options)]) end
    join("%{", prefix |> Enum.take(options.limit) |> Enum.map(pair), "…#{size} keys}")
  end

  defp cut(:term, _, _, _), do: "…"
  defp cut(:record, name, _, _) when is_binary(name) and name != "", do: name <> "{…}"
  defp cut(_, name, _, _) when is_binary(name) and name != "", do: name
  defp cut(type, _, _, _) when is_atom(type), do: "<#{type}>"
  defp cut(_, _, _, _), do: "…"

  defp readable(text, prefix, options) do
    if String.printable?(text), do: [inspect(text)], else: bytes(prefix, options)
  end

  defp bytes(prefix, options),
    do: prefix |> :binary.bin_to_list() |> Enum.take(div(options.limit, 2))

  defp items(open, items, close, options) do
    join(open, items |> Enum.take(options.limit) |> Enum.map(&to_doc(&1, options)), close)
  end

  defp join(open, docs, close), do: concat([open | Enum.intersperse(docs ++ [close], ", ")])
end
