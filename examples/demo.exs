# Traces OTP's compiler while it compiles one of Ferrotrace's own modules.
source = Path.expand("../src/plan/ferrotrace_path.erl", __DIR__) |> String.to_charlist()
compile = fn -> {:ok, _, _} = :compile.file(source, [:binary]) end
compile.()

show = fn code ->
  IO.puts("\n> #{code}")
  {{:ok, trace}, _} = Code.eval_string(code)
  compile.()
  Ferrotrace.stop!(trace)
end

show.(
  ~S|Ferrotrace.calls(":sets.add_element(name, _) when is_atom(name) -> return", 4, width: 70)|
)

show.(~S|Ferrotrace.calls(":beam_ssa_*.module/2", 5, only: {:slower_than, 0.5}, width: 40)|)
show.(~S|Ferrotrace.calls(":beam_dict.*", 8, tree: true, detail: :minimal, budget: :infinity)|)

IO.puts(~s|\n> Ferrotrace.run(compile, "app(compiler)", file: path, detail: :minimal)|)
path = Path.join(Mix.Project.build_path(), "demo.ftr")

{_, summary} =
  Ferrotrace.run!(compile, "app(compiler)", file: path, overwrite: true, detail: :minimal)

IO.puts(
  "#{summary.events} calls in #{summary.bytes} bytes, #{summary.dropped} dropped. The most called:"
)

for({:trace_ts, _pid, :call, function, _time} <- Ferrotrace.stream(path), do: function)
|> Enum.frequencies()
|> Enum.sort_by(fn {_, calls} -> -calls end)
|> Enum.take(5)
|> Enum.each(fn {{m, f, a}, calls} -> IO.puts("#{calls}\t#{Exception.format_mfa(m, f, a)}") end)

IO.puts("\nRead it all with: mix ferrotrace print #{Path.relative_to_cwd(path)}")
