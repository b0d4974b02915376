defmodule Ferrotrace.Call do
  # The way into the Erlang API and back out of it.
  @moduledoc false

  # Of an option that is given twice, the later one counts.
  @spec in_elixir(term()) :: term()
  def in_elixir(options) when is_map(options), do: in_elixir(Map.to_list(options))

  def in_elixir(options) when is_list(options),
    do: [{:syntax, :elixir} | Enum.map(options, &device/1)]

  def in_elixir(options), do: options

  defp device({:print, :stdio}), do: {:print, true}
  defp device({:print, :stderr}), do: {:print, :standard_error}
  defp device(option), do: option

  @spec ok!(term()) :: term()
  def ok!({:error, reason}), do: raise(Ferrotrace.Error, reason: reason)
  def ok!({:ok, value}), do: value
  def ok!({:ok, value, about}), do: {value, about}
  def ok!(value), do: value
end
