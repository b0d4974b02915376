//! Guesses whose code a module is. A trace has no list of applications, so this goes by names.

use ferrotrace_format::Function;

/// OTP's modules that turn up in most stacks, by their name up to its first underscore.
const OTP: &str = "application array atomics base64 binary calendar code counters crypto dets dict digraph \
    erl erlang erpc erts ets file filelib filename gb gen global inet io json lists logger maps math net \
    orddict ordsets os persistent prim proc proplists queue rand re rpc sets socket ssl string supervisor \
    sys timer tls unicode uri zlib";
/// The same for Elixir, by the first part of the name.
const ELIXIR: &str = "Access Agent Atom Base Collectable Date DateTime Enum Enumerable File Float GenServer \
    IO Inspect Integer JSON Kernel Keyword List Logger Map MapSet NaiveDateTime Process Range Regex Registry \
    Stream String System Task URI";

/// What the module has in common with others of its application: `rabbit`, `MyApp`, `OTP`.
pub fn family(module: &str) -> &str {
    let (name, separator, library) = match module.strip_prefix("Elixir.") {
        Some(alias) => (alias, '.', (ELIXIR, "Elixir")),
        None => (module, '_', (OTP, "OTP")),
    };
    let first = name.split(separator).next().unwrap_or(name);
    if library.0.split(' ').any(|known| known == first) { library.1 } else { first }
}

/// Whether it seems to be part of OTP or of Elixir, and so not the code that somebody is looking for.
pub fn is_standard(module: &str) -> bool {
    matches!(family(module), "OTP" | "Elixir")
}

/// The function in whose source a fun or a comprehension stands: `f/1` for `-f/1-fun-0-/2`.
pub fn named_function(function: &Function) -> Function {
    let outer = || {
        let (name, rest) = function.name.strip_prefix('-')?.split_once('/')?;
        let arity = rest.split('-').next()?.parse().ok()?;
        Some(Function { module: function.module.clone(), name: name.into(), arity })
    };
    outer().unwrap_or_else(|| function.clone())
}
