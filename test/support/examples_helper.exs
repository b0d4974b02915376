# Runs blocks of Erlang or Elixir one after another, and fails if any expression gives an error.
[shop, language | blocks] = System.argv()
{:ok, :shop, code} = :compile.file(String.to_charlist(shop), [:binary])
:code.load_binary(:shop, ~c"shop.erl", code)
:shop.start()

check = fn
  {:error, _} = error -> raise Ferrotrace.format_error(error)
  _ -> Ferrotrace.stop_all()
end

for block <- blocks, part <- String.split(block, ~r/(?<=\)\.)\n/, trim: true) do
  if language == "erlang" do
    {:ok, tokens, _} = :erl_scan.string(String.to_charlist(part))
    {:ok, expressions} = :erl_parse.parse_exprs(tokens)
    {:value, value, _} = :erl_eval.exprs(expressions, [])
    check.(value)
  else
    for statement <- String.split(part, ~r/\n(?=Ferrotrace\.calls)/),
        do: check.(elem(Code.eval_string(statement), 0))
  end
end
