//! Writes atoms, functions and pids as Erlang or Elixir does.

use ferrotrace_format::records::{CodePlace, ProcessKind};
use ferrotrace_format::{Function, Id, IdKind, named_enum};

use crate::escape::quoted;
use crate::family::{is_fun, named_function};

const RESERVED: [&str; 29] = [
    "after", "and", "andalso", "band", "begin", "bnot", "bor", "bsl", "bsr", "bxor", "case",
    "catch", "cond", "div", "else", "end", "fun", "if", "let", "maybe", "not", "of", "or",
    "orelse", "receive", "rem", "try", "when", "xor",
];

named_enum! {
    /// A language to write in. For Gleam only the names of functions differ from Erlang's.
    Syntax {
        Erlang = "erlang",
        Elixir = "elixir",
        Gleam = "gleam",
    }
}

/// How names are written.
#[derive(Clone, Copy)]
pub struct NameFormatter<'a> {
    /// The language.
    pub syntax: Syntax,
    /// The traced node, whose pids are written as it writes them.
    pub node: &'a str,
}

fn is_elixir_name(name: &str) -> bool {
    let stem = name.strip_suffix(['?', '!']).unwrap_or(name);
    stem.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && stem.chars().all(|character| character.is_alphanumeric() || character == '_')
}

/// `Enum`, for the atom `Elixir.Enum`.
pub fn elixir_alias(name: &str) -> Option<&str> {
    let is_segment = |segment: &str| {
        segment.starts_with(|first: char| first.is_ascii_uppercase())
            && segment
                .chars()
                .all(|character| character.is_ascii_alphanumeric() || character == '_')
    };
    name.strip_prefix("Elixir.").filter(|alias| alias.split('.').all(is_segment))
}

impl NameFormatter<'_> {
    /// The one for this language.
    pub fn either<T>(self, erlang: T, elixir: T) -> T {
        if self.syntax == Syntax::Elixir { elixir } else { erlang }
    }

    /// The text between quotes, escaped.
    pub fn quote(self, text: impl IntoIterator<Item = char>, quote: char) -> String {
        let mut out = String::new();
        quoted(text, quote, &mut out);
        if self.syntax == Syntax::Elixir { out.replace("#{", "\\#{") } else { out }
    }

    /// A function's or a key's name.
    pub fn name(self, name: &str) -> String {
        let is_latin = |character: char| {
            character <= 'ÿ' && (character.is_alphanumeric() || "_@".contains(character))
        };
        let is_bare = match self.syntax {
            Syntax::Erlang | Syntax::Gleam => {
                name.starts_with(char::is_lowercase)
                    && name.chars().all(is_latin)
                    && !RESERVED.contains(&name)
            }
            Syntax::Elixir => is_elixir_name(name),
        };
        if is_bare { name.into() } else { self.quote(name.chars(), self.either('\'', '"')) }
    }

    /// An atom, or in Elixir perhaps an alias.
    pub fn atom(self, name: &str) -> String {
        match (self.syntax, elixir_alias(name)) {
            (Syntax::Erlang | Syntax::Gleam, _) => self.name(name),
            (_, Some(alias)) => alias.into(),
            _ if matches!(name, "nil" | "true" | "false") => name.into(),
            _ => format!(":{}", self.name(name)),
        }
    }

    /// Without the arity.
    pub fn function(self, module: &str, name: &str) -> String {
        if self.syntax == Syntax::Gleam && module.contains('@') {
            return format!("{}.{}", module.replace('@', "/"), self.name(name));
        }
        format!("{}{}{}", self.atom(module), self.either(':', '.'), self.name(name))
    }

    /// With the arity.
    pub fn mfa(self, function: &Function) -> String {
        format!("{}/{}", self.function(&function.module, &function.name), function.arity)
    }

    /// `shop:price/1 (shop.erl:31)`, or `a fun in` that.
    pub fn place(self, CodePlace { function, line }: &CodePlace) -> String {
        let line = line.as_ref().map(|(file, line)| format!(" ({file}:{line})"));
        let lead = if is_fun(function) { self.either("a fun in ", "an fn in ") } else { "" };
        format!("{lead}{}{}", self.mfa(&named_function(function)), line.unwrap_or_default())
    }

    /// What to call the processes of a kind.
    pub fn kind(self, kind: &ProcessKind) -> String {
        match kind {
            ProcessKind::Name(name) => self.registered(name).into(),
            ProcessKind::Label(label) => self.label_shape(label),
            ProcessKind::Function(function) => self.mfa(function),
        }
    }

    /// A process as a line begins with it, which in either language is Erlang's way.
    pub fn process(self, id: &Id) -> String {
        NameFormatter { syntax: Syntax::Erlang, ..self }.id(id)
    }

    /// A process's name, which needs no quotes where it stands.
    pub fn registered(self, name: &str) -> &str {
        self.either(None, elixir_alias(name)).unwrap_or(name)
    }

    /// A pid, port or reference.
    pub fn id(self, id: &Id) -> String {
        let node =
            if *id.node == *self.node || &*id.node == "nonode@nohost" { "0" } else { &id.node };
        let dotted = |words: &mut dyn Iterator<Item = &u32>| {
            words.map(|word| format!(".{word}")).collect::<String>()
        };
        match id.kind {
            IdKind::Pid => {
                format!("{}<{node}{}>", self.either("", "#PID"), dotted(&mut id.words.iter()))
            }
            IdKind::Port => format!(
                "#Port<{node}.{}>",
                id.words.iter().fold(0, |high, &low| high << 32 | u64::from(low))
            ),
            IdKind::Reference => {
                format!(
                    "{}<{node}{}>",
                    self.either("#Ref", "#Reference"),
                    dotted(&mut id.words.iter().rev().take(5))
                )
            }
        }
    }
}
