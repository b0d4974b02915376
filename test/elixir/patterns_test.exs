defmodule PatternsTest do
  # A pattern and a guard have to select just the calls that the language's own `case` accepts.
  use ExUnit.Case

  @cases 800

  @values [0, 1, -5, 100, 1.0, 100.0, :a, :é, nil, true, "", "GET /", "GET ", "café", "\a\n"] ++
            [<<1, 0>>, <<255>>, [], [1], [1, :a], ~c"ab", [a: 1], {}, {1}, {1, 1}, {:a, "GET /"}] ++
            [%{}, %{a: 1}, %{"k" => 1, a: :a}, %{__struct__: URI, port: 1}, &Kernel.+/2]

  @elixir %{
    literals:
      ~w(0 1 -5 0x64 1_00 1.0 1.0e+2 :a :"\\u00e9" nil true "" "café" "caf\\u00e9" "caf\\xC3\\xA9" "\\a\\n"
         ?d ?\\0 <<1::16-little>> <<255>> <<1::size\(8\),0>> [] ~c"ab" {} %{}),
    variables: ~w(x y),
    patterns: [
      "_",
      "{P}",
      "{P, P}",
      "[P]",
      "[P | P]",
      "[P, P]",
      "[a: P]",
      "%{a: P}",
      ~S(%{"k" => P}),
      "%URI{port: P}",
      ~S("GET " <> V),
      ~S(<<"caf", V::binary>>),
      ~S(~c"a" ++ V)
    ],
    terms: ["E + E", "-(E)", "elem(E, 0)", "hd(E)", "length(E)", "byte_size(E)", "V.a", "{E, E}"],
    tests:
      ["E == E", "E === E", "E != E", "E < E", "E >= E", "is_nil(E)", "is_binary(E)"] ++
        ["is_boolean(E)", "tuple_size(E) == 2", "is_function(E, 2)", "is_map_key(E, :a)"] ++
        ["is_struct(E, URI)", "E in [L, L]", "V not in [L]", "not V in [L, L]", "E in -5..1"] ++
        ["V + 1 in 0..2", "G and G", "G or G", "not (G)", "(G or G) and G"]
  }

  @erlang %{
    literals:
      ~w(0 1 -5 16#64 1.0 1.0e+2 a 'é' nil true <<>> <<"café"/utf8>> <<"\\7\\n">> $d <<1:16/little>>
         <<255>> [] "ab" {}) ++ ["\#{}"],
    variables: ~w(X Y),
    patterns: [
      "_",
      "{P}",
      "{P, P}",
      "[P]",
      "[P | P]",
      "[P, P]",
      "\#{a := P}",
      "\#{<<\"k\">> := P}",
      ~S(<<"\x47\x45T ", V/binary>>),
      ~S("a" ++ V)
    ],
    terms:
      ["(E + E)", "-(E)", "element(1, E)", "hd(E)", "length(E)", "byte_size(E)", "ceil(E)"] ++
        ["map_get(a, E)", "{E, E}", "[E]"],
    tests:
      ["E == E", "E =:= E", "E /= E", "E < E", "E >= E", "is_atom(E)", "is_bitstring(E)"] ++
        ["tuple_size(E) == 2", "is_function(E, 2)", "is_map_key(a, E)", "(G andalso G)"] ++
        ["(G orelse G)", "((G) and (G))", "((G) or (G))", "not (G)"]
  }

  def subject(_, _), do: :ok

  # Fills in a template, in which a capital letter by itself stands for a part.
  defp fill(template, language, depth) do
    Regex.replace(~r/\b[PEGLV]\b/, template, fn part ->
      simple = language.variables ++ Enum.take_random(language.literals, 2)

      choices =
        case {part, depth} do
          {"L", _} -> language.literals
          {"V", _} -> language.variables
          {"G", 0} -> Enum.reject(language.tests, &(&1 =~ ~r/\bG\b/))
          {"G", _} -> language.tests
          {_, 0} -> simple
          {"P", _} -> simple ++ Enum.take_random(language.patterns, 3)
          {"E", _} -> simple ++ language.variables ++ Enum.take_random(language.terms, 2)
        end

      fill(Enum.random(choices), language, max(depth - 1, 0))
    end)
  end

  # A guard can use only the variables that its patterns have.
  defp clause(%{variables: [x, y]} = language) do
    patterns = fill(Enum.random(["P, P", "#{x}, P", "#{x}, #{y}"]), language, 2)

    case Enum.filter(language.variables, &(patterns =~ ~r/\b#{&1}\b/)) do
      [] ->
        {patterns, "true"}

      bound ->
        {patterns, fill(Enum.random(["true", "G", "G"]), %{language | variables: bound}, 2)}
    end
  end

  defp compare(language, name, oracle) do
    :rand.seed(:exsss, 18)
    calls = for a <- @values, b <- Enum.take_random(@values, 4) ++ [a], do: [a, b]

    counts =
      for _ <- 1..@cases, {patterns, guard} = clause(language) do
        spec = "#{name}(#{patterns}) when #{guard}"

        case :ferrotrace_spec.parse(spec) do
          {:ok, [%{clauses: clauses}]} ->
            match_spec = for {head, guards, _} <- clauses, do: {head, guards, []}
            selects = &match?({:ok, true, _, _}, :erlang.match_spec_test(&1, match_spec, :trace))
            accepted = Enum.filter(calls, oracle.(patterns, guard))
            assert {spec, Enum.filter(calls, selects)} === {spec, accepted}
            length(accepted)

          {:error, {:bad_spec, _, why}} ->
            assert {spec, to_string(why) =~ "the VM does not take"} == {spec, true}
            0
        end
      end

    # Enough of them tell some calls from others.
    assert Enum.count(counts, &(&1 in 1..(length(calls) - 1))) > 100
  end

  test "in Elixir's spelling" do
    compare(@elixir, "PatternsTest.subject", fn patterns, guard ->
      code = "&case &1 do\n[#{patterns}] when #{guard} -> true\n_ -> false\nend"
      {{accepts, _}, _} = ExUnit.CaptureIO.with_io(:stderr, fn -> Code.eval_string(code) end)
      accepts
    end)
  end

  test "in Erlang's spelling" do
    compare(@erlang, "m:subject", fn patterns, guard ->
      code = "fun(Call) -> case Call of [#{patterns}] when #{guard} -> true; _ -> false end end."
      {:ok, tokens, _} = :erl_scan.string(to_charlist(code))
      {:ok, [form]} = :erl_parse.parse_exprs(tokens)
      elem(:erl_eval.expr(form, []), 1)
    end)
  end

  test "an atom that is no word needs no quotes" do
    for atom <- [:{}, :%{}, :<<>>, :%, :+, :<>, :.., :===] do
      {:ok, [%{clauses: [{head, _, _}]}]} = :ferrotrace_spec.parse("Map.get(#{inspect(atom)}, _)")
      assert [^atom, _] = head
    end
  end

  test "a fun that is typed in IEx selects calls and asks for results, as with recon" do
    for {code, expected} <- [
          {"fn _ -> :return_trace end", [:call, :return_from, :call, :return_from]},
          {~S(fn ["GET " <> _, n] when n > limit -> :return end), [:call, :return_from]},
          {"fn [_, ^limit] -> :ok end", [:call]}
        ] do
      {fun, _} = Code.eval_string(code, limit: 1)
      work = fn -> {subject("GET /", 2), subject("PUT /", 1)} end
      {_, events} = Ferrotrace.capture!(work, {__MODULE__, :subject, fun})
      assert Enum.map(events, &elem(&1, 2)) == expected
    end
  end
end
