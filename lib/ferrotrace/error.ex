defmodule Ferrotrace.Error do
  @moduledoc "Raised by the `!` functions. `:reason` is what their twins give in `{:error, reason}`."

  defexception [:reason]

  @type t :: %__MODULE__{reason: term()}

  @impl true
  def message(%{reason: reason}), do: Ferrotrace.format_error(reason)
end
