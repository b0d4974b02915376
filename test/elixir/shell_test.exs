defmodule Ferrotrace.ShellTest do
  # What someone sees who types in IEx.
  use ExUnit.Case
  import ExUnit.CaptureIO

  defmodule Order do
    defstruct [:adapter, :id, :body, :status]
  end

  def take(term), do: term

  defp printed(term, options) do
    trace = Ferrotrace.start!(&__MODULE__.take/1, procs: [self()], max_term_bytes: 100_000)
    __MODULE__.take(term)
    Ferrotrace.stop!(trace)

    [_, text] =
      Regex.run(~r/take\((.*)\)$/, capture_io(fn -> Ferrotrace.print!(trace, options) end))

    text
  end

  test "a long struct shows its telling fields first" do
    long = {Adapter, Enum.to_list(1..500)}
    conn = %{adapter: long, method: "GET", request_path: "/users/7", status: 200, private: long}

    assert printed(Map.put(conn, :__struct__, Plug.Conn), []) =~
             ~s(%Plug.Conn{method: "GET", request_path: "/users/7", status: 200)

    order = %Order{adapter: long, id: 7, body: long, status: :paid}
    assert printed(order, width: 100) =~ ~r/Order{(id: 7, status: :paid|status: :paid, id: 7), /
    assert printed(order, fields: [{Order, [:status]}]) =~ ~r/Order{status: :paid, …}$/u
  end

  test "a list of integers can be shown as one" do
    assert printed([7, 8], inspect: [charlists: :as_lists]) == "[7, 8]"
    assert printed({[7, 8]}, strings: false) == "{[7, 8]}"
    assert printed(255, inspect: [base: :hex]) == "0xFF"
  end

  test "print takes a Regex" do
    assert printed(:Found, match: ~r/found/i) == ":Found"
  end

  test "options are spelt in Elixir" do
    assert Ferrotrace.format_error(Ferrotrace.start([], only: :slow)) ==
             "The option only takes {:slower_than, ms} or :exceptions, not :slow."

    assert Ferrotrace.format_error(Ferrotrace.start([], events: 1)) =~ ":send, :receive, :procs"
    refute Ferrotrace.format_error(Ferrotrace.print("x", qqqqqq: 1)) =~ "max_events"
  end

  test "a refusal explains itself in IEx, and once" do
    session = ~S"""
    Ferrotrace.calls("Enum.smu/1", 1)
    Ferrotrace.calls!("Enum.mpa/2", 1)
    System.halt()
    """

    command = ~S(printf %s "$0" | iex -pa "$1")

    {text, 0} =
      System.cmd("sh", ["-c", command, session, Application.app_dir(:ferrotrace, "ebin")])

    assert text =~ ~r/did you mean sum\?\s+{:error, {:no_match, "Enum.smu\/1"}}/
    assert [_, _] = String.split(text, "did you mean map?")
  end

  @tag :tmp_dir
  test "mix profile.ferrotrace keeps the names of a script's modules", %{tmp_dir: folder} do
    script = Path.join(folder, "script.exs")

    File.write!(
      script,
      "defmodule Scripted do\n def work, do: Enum.sum(1..9)\nend\nScripted.work()"
    )

    run = fn -> Mix.Tasks.Profile.Ferrotrace.run(["--no-compile", "--no-start", script]) end
    assert capture_io(run) =~ ~r/ Scripted\.work\/0/
  end
end
