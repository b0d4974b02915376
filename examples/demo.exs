# Starts a small service with three faults, and finds them.
defmodule Demo.Audit do
  # The first fault: writing takes longer than the time between two requests.
  use GenServer
  def init(_), do: {:ok, nil}
  def handle_cast({:log, line}, state), do: {write(line), state}
  defp write(_line), do: with(:ok <- Process.sleep(100), do: :noreply)
end

defmodule Demo.Users do
  use GenServer
  def init(_), do: {:ok, nil}

  def handle_call({:get, id}, _from, state) do
    Process.sleep(1)
    {:reply, "User No. #{id}", state}
  end
end

defmodule Demo.Shop do
  # The second: it asks for each user by itself.
  def orders(page) do
    names = for id <- 1..20, do: GenServer.call(Demo.Users, {:get, id})
    GenServer.cast(Demo.Audit, {:log, {:orders, page}})
    length(names)
  end

  def search(text) do
    GenServer.cast(Demo.Audit, {:log, :search})
    text |> String.split() |> Enum.map(&slug/1) |> length()
  end

  # The third: it compiles a regular expression for every word.
  def slug(word), do: {Regex.replace(Regex.compile!("[^a-z0-9]+", "u"), word, "-")}
end

for server <- [Demo.Audit, Demo.Users], do: GenServer.start_link(server, nil, name: server)
text = String.duplicate("Green Tea! ", 1000)

for {name, request} <- [browser: &Demo.Shop.orders/1, crawler: fn _ -> Demo.Shop.search(text) end] do
  spawn_link(fn ->
    Process.register(self(), name)
    1 |> Stream.iterate(&(&1 + 1)) |> Enum.each(&{request.(&1), Process.sleep(2)})
  end)
end

IO.puts("""
This service has three faults: Demo.Audit cannot keep up with its mailbox, Demo.Shop.orders/1 asks
for each user by itself, and Demo.Shop.slug/1 compiles a regular expression for every word.\
""")

show = fn code, binding ->
  IO.puts("\n> #{code}")
  code |> Code.eval_string(binding) |> elem(0)
end

# The whole demo is recorded, for the page at its end.
samples = Ferrotrace.start!([], sample_cpu: true, sample_processes: 250, sample_memory: 250)
show.("Ferrotrace.profile!(3000, limit: 4)", [])

requests = show.(~S|Ferrotrace.follow!("Demo.Shop.orders/1", 1)|, [])

Stream.repeatedly(fn -> Process.sleep(50) end)
|> Enum.find(fn _ -> requests not in Ferrotrace.list() end)

files =
  for {trace, name} <- [{requests, "requests"}, {samples, "samples"}] do
    path = Path.join(Mix.Project.build_path(), "demo-#{name}.ftr")
    File.rm(path)
    Ferrotrace.snapshot!(trace, path)
    path
  end

Ferrotrace.stop!(samples)
page = Path.relative_to_cwd(Path.expand("../_build/demo.html", __DIR__))
show.(~s|Ferrotrace.report!(files, file: "#{page}", overwrite: true)|, files: files)
IO.puts("\nOpen #{page} in a browser.")
