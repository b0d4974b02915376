defmodule FerrotraceTest do
  use ExUnit.Case
  doctest Ferrotrace

  test "Cargo and the application have one version number" do
    assert File.read!("Cargo.toml") =~ ~s(\nversion = "#{Application.spec(:ferrotrace, :vsn)}"\n)
  end
end
