# A small service with three faults, for the recipes in docs/recipes.md to find.
defmodule Shop do
  def request(id), do: {:ok, price(id)}

  # Slow one time in 500.
  defp price(id) when rem(id, 500) == 0, do: Process.sleep(60)
  defp price(id), do: id * 3

  def start_worker, do: spawn(fn -> work(1) end)

  # A bad setting lies unnoticed until the next report.
  defp work(divisor) do
    receive do
      {:divisor, new} -> work(new)
      {:order, _id} -> work(divisor)
      :report -> if divisor == 0, do: exit(:no_divisor), else: work(divisor)
    end
  end

  def cache(key, bytes), do: Process.put(key, :binary.copy(<<0>>, bytes))
end
