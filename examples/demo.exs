# Traces OTP's compiler while it compiles a module, and prints the most called functions.
source = Path.expand("../src/ferrotrace_tracer.erl", __DIR__) |> String.to_charlist()
compile = fn -> {:ok, _, _} = :compile.file(source, [:binary, :no_spawn_compiler_process]) end
compile.()

{pid, monitor} = spawn_monitor(fn -> receive do: (:go -> compile.()) end)
:erlang.trace_pattern({:erl_lint, :_, :_}, true, [:local])
:erlang.trace(pid, true, [:call, :arity, Ferrotrace.tracer_flag(self())])
send(pid, :go)

Stream.repeatedly(fn -> receive do: (message -> message) end)
|> Stream.take_while(&(not match?({:DOWN, ^monitor, _, _, _}, &1)))
|> Enum.frequencies_by(fn {:trace, ^pid, :call, mfa} -> mfa end)
|> Enum.sort_by(fn {_, calls} -> -calls end)
|> Enum.take(10)
|> Enum.each(fn {{m, f, a}, calls} -> IO.puts("#{calls}\t#{m}:#{f}/#{a}") end)
