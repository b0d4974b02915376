//! Says whose code a module is. A trace with samples has that in its header. For any other, and for a module
//! that was loaded later, it is guessed from the name.

use std::collections::HashMap;

use ferrotrace_format::{Function, Meta};

/// OTP's modules that turn up in most stacks, by their name up to its first underscore.
const OTP: &str = "application array atomics base64 binary calendar code counters crypto dets dict digraph \
    erl erlang erpc erts ets file filelib filename gb gen global inet io json lists logger maps math mnesia net \
    orddict ordsets os persistent prim proc proplists queue rand re rpc sets socket ssl string supervisor \
    sys timer tls unicode uri zlib gleam";
/// The same for Elixir, by the first part of the name.
const ELIXIR: &str = "Access Agent Atom Base Collectable Date DateTime Enum Enumerable File Float GenServer \
    IEx IO Inspect Integer JSON Kernel Keyword List Logger Map MapSet NaiveDateTime Process Range Regex Registry \
    Stream String System Task URI";

/// Whose code a module is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The program's own.
    Own,
    /// That of a package which the program depends on.
    Library,
    /// That of OTP, or of the standard library of Elixir or Gleam.
    Platform,
}

impl Origin {
    /// Each with the key under which a header lists its modules.
    pub const KEYS: [(&str, Origin); 3] = [
        ("platform_code", Origin::Platform),
        ("library_code", Origin::Library),
        ("own_code", Origin::Own),
    ];
}

/// What the headers of some traces say of their modules: by family, and after `=` by whole name.
#[derive(Debug, Default)]
pub struct Origins(HashMap<String, Origin>);

/// What the module has in common with others of its application: `rabbit`, `Elixir.MyApp`.
pub fn family(module: &str) -> &str {
    let end = match module.strip_prefix("Elixir.") {
        Some(alias) => alias.find('.').map(|end| "Elixir.".len() + end),
        None => module.find(['_', '@']),
    };
    &module[..end.unwrap_or(module.len())]
}

fn guess(family: &str) -> Origin {
    let (name, known) = family.strip_prefix("Elixir.").map_or((family, OTP), |name| (name, ELIXIR));
    if known.split(' ').any(|one| one == name) { Origin::Platform } else { Origin::Own }
}

impl Origins {
    /// From the headers.
    pub fn new(metas: &[&Meta]) -> Self {
        let mut origins = HashMap::new();
        for (key, origin) in Origin::KEYS {
            let lists = metas.iter().filter_map(|meta| meta.header.get(key));
            origins
                .extend(lists.flat_map(|list| list.split(' ')).map(|name| (name.into(), origin)));
        }
        Origins(origins)
    }

    /// Whose code the module is.
    pub fn of(&self, module: &str) -> Origin {
        let known = self.0.get(&format!("={module}")).or_else(|| self.0.get(family(module)));
        known.copied().unwrap_or_else(|| guess(family(module)))
    }

    /// Whether the function is not the code that somebody is looking for.
    pub fn is_platform(&self, function: &Function) -> bool {
        self.of(&function.module) == Origin::Platform
    }

    /// Of a stack whose innermost function comes first: the first that is the program's own, or else the first
    /// of a library.
    pub fn nearest<'a>(
        &self,
        mut stack: impl Iterator<Item = &'a Function> + Clone,
    ) -> Option<&'a Function> {
        let own = stack.clone().find(|function| self.of(&function.module) == Origin::Own);
        own.or_else(|| stack.find(|function| !self.is_platform(function)))
    }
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

/// Whether it is a fun, which can run long after the function that it stands in has returned.
pub fn is_fun(function: &Function) -> bool {
    function.name.starts_with('-') && function.name.contains("-fun-")
}
