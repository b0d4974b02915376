# Tests capture the log, and the project itself does not need Elixir's logger.
{:ok, _} = Application.ensure_all_started(:logger)
ExUnit.start(exclude: if(:os.type() == {:unix, :linux}, do: [], else: [:linux]))
