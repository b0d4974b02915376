# Starts a small service with four faults, and finds them.
defmodule Demo.Payments do
  # The first fault: every checkout waits for this one server, which waits for the bank.
  use GenServer
  def init(_), do: {:ok, nil}
  def handle_call({:charge, amount}, _from, state), do: {:reply, {ask_the_bank(), amount}, state}
  defp ask_the_bank, do: {Process.sleep(20)}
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
  def checkout(amount), do: {:paid, GenServer.call(Demo.Payments, {:charge, amount})}

  # The second: each visit starts a process for its cart, and nothing ends that.
  def visit(_), do: spawn(__MODULE__, :cart, [[]])
  def cart(items), do: receive(do: (item -> cart([item | items])))

  # The third: it asks for each user by itself.
  def orders(_page), do: length(for id <- 1..20, do: GenServer.call(Demo.Users, {:get, id}))

  # The fourth: it compiles a regular expression for every word.
  def search(text), do: text |> String.split() |> Enum.map(&slug/1) |> length()
  def slug(word), do: {Regex.replace(Regex.compile!("[^a-z0-9]+", "u"), word, "-")}

  def serve(request, number) do
    request.(number)
    Process.sleep(2)
    serve(request, number + 1)
  end
end

for server <- [Demo.Payments, Demo.Users], do: GenServer.start_link(server, nil, name: server)
text = String.duplicate("Green Tea! ", 1000)
for _ <- 1..12, do: spawn_link(Demo.Shop, :serve, [&Demo.Shop.checkout/1, 1])

for {name, request} <- [
      visitor: &Demo.Shop.visit/1,
      browser: &Demo.Shop.orders/1,
      crawler: fn _ -> Demo.Shop.search(text) end
    ] do
  Process.register(spawn_link(Demo.Shop, :serve, [request, 1]), name)
end

IO.puts("""
This service has four faults. Every checkout waits for Demo.Payments. Demo.Shop.visit/1 leaks a
process. Demo.Shop.orders/1 asks for each user by itself. And Demo.Shop.slug/1 compiles a regular
expression for every word.\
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
