defmodule Ferrotrace.Format do
  @moduledoc false
  # Writes a struct for the printer, as `inspect` does. The library writes every other term, unless the
  # user has given options for `inspect`.
  #
  # An implementation of `Inspect` is the application's code, and gets fields that may be cut. It can
  # raise, loop, or call itself without end. So it runs in one process, whose time and memory are
  # bounded. If it fails, only the struct's name is shown, so that what it would hide stays hidden.
  import Inspect.Algebra

  @patience_ms 500
  @max_heap_words 2_000_000
  # How deep structs may nest.
  @max_depth 50

  @spec inspect_term(term(), pos_integer(), keyword()) ::
          {:text, String.t()} | :by_fields | :unknown | :hung
  def inspect_term(term, width, options) do
    limits = [{:max_heap_size, %{size: @max_heap_words, kill: true, error_logger: false}}]
    work = fn -> receive do: (:go -> exit(answer(term, width, options))) end
    pid = :ferrotrace_own.spawn(work, limits)
    monitor = Process.monitor(pid)
    send(pid, :go)

    receive do
      {:DOWN, ^monitor, _, _, {__MODULE__, answer}} -> answer
      {:DOWN, ^monitor, _, _, _} -> :unknown
    after
      @patience_ms ->
        Process.demonitor(monitor, [:flush])
        Process.exit(pid, :kill)
        :hung
    end
  end

  # The library can choose the telling fields of a long struct, if its `Inspect` hides none.
  defp answer(term, width, given) do
    room = max(width, 24)
    usual = [limit: div(room, 4), printable_limit: room]

    options =
      usual |> Keyword.merge(given) |> Keyword.merge(width: :infinity, inspect_fun: &doc/2)

    text = term |> inspect(options) |> String.slice(0, 2 * room + 40) |> valid()

    if given == [] and String.length(text) > room and Inspect.impl_for(term) == Inspect.Any,
      do: {__MODULE__, :by_fields},
      else: {__MODULE__, {:text, text}}
  catch
    _, _ -> :failed
  end

  defp valid(text),
    do: text |> String.chunk(:valid) |> Enum.filter(&String.valid?/1) |> Enum.join()

  defp doc({:"$ferrotrace_cut", type, prefix, size}, options),
    do: cut(type, prefix, size, options)

  defp doc(%module{} = struct, options) do
    depth = Process.get(:depth, 0)
    if depth > @max_depth, do: exit(:too_deep)
    Process.put(:depth, depth + 1)

    try do
      Inspect.inspect(struct, options)
    rescue
      _ -> name_only(module)
    after
      Process.put(:depth, depth)
    end
  end

  defp doc(term, options), do: Inspect.inspect(term, options)

  defp name_only(module), do: "%#{inspect(module)}{…}"

  # The library has worded the cuts that have no parts.
  defp cut(:term, text, _, _), do: text
  defp cut(:list, prefix, _, options), do: items("[", prefix, "…]", options)

  defp cut(:tuple, prefix, size, options),
    do: items("{", Tuple.to_list(prefix), "…#{size} elements}", options)

  defp cut(:map, %module{}, _, _), do: name_only(module)

  defp cut(:map, prefix, size, options) do
    pair = fn {key, value} -> concat([to_doc(key, options), " => ", to_doc(value, options)]) end
    join("%{", prefix |> take(options.limit) |> Enum.map(pair), "…#{size} keys}")
  end

  defp items(open, items, close, options) do
    join(open, items |> take(options.limit) |> Enum.map(&to_doc(&1, options)), close)
  end

  defp take(items, :infinity), do: items
  defp take(items, limit), do: Enum.take(items, limit)

  defp join(open, docs, close), do: concat([open | Enum.intersperse(docs ++ [close], ", ")])
end
