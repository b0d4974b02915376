//! Reads the names of record fields and of arguments from the debug info in a module's `.beam` file.
//!
//! `beam_lib` would do it too, but makes an atom of every name in the module, and the VM never frees
//! those. Any file is safe to read. One that is missing, stripped or malformed has no names.

#![forbid(unsafe_code)]

mod node;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use flate2::read::{GzDecoder, ZlibDecoder};

use self::node::Node;

/// A module with more debug info than this is passed over.
const MAX_BYTES: u64 = 64 << 20;
/// With so many files in it, the cache is emptied.
const MAX_CACHED: usize = 20_000;
/// A variable can stand this deep in a pattern such as `<<_/binary>> = Password`.
const MAX_ALIASES: usize = 3;

/// The definition of a record.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Record {
    pub name: String,
    pub fields: Vec<String>,
}

/// The name that one clause of a function has for one of its arguments.
#[allow(missing_docs)]
pub struct Argument<'a> {
    pub function: &'a str,
    pub arity: u8,
    /// It counts from zero.
    pub index: usize,
    /// Without the number of `Password1`.
    pub name: &'a str,
}

/// A file's size and its time of change.
type Version = (u64, Option<SystemTime>);

/// Many modules include the same header, so each definition is kept once.
struct Cache {
    files: BTreeMap<PathBuf, (Version, Vec<Arc<Record>>)>,
    records: BTreeSet<Arc<Record>>,
}

static CACHE: Mutex<Cache> = Mutex::new(Cache { files: BTreeMap::new(), records: BTreeSet::new() });

/// The records that an Erlang module defines. The file is read again only if it has changed.
pub fn records(path: &Path) -> Vec<Arc<Record>> {
    let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let Ok(metadata) = path.metadata() else { return Vec::new() };
    let version = (metadata.len(), metadata.modified().ok());
    if let Some((_, known)) = cache().files.get(path).filter(|(known, _)| *known == version) {
        return known.clone();
    }
    let info = debug_info(path).unwrap_or_default();
    let defined = Vec::from_iter(erlang_forms(Node(&info)).filter_map(record).map(Arc::new));
    let Cache { files, records } = &mut *cache();
    if files.len() >= MAX_CACHED {
        (*files, *records) = Default::default();
    }
    let shared = Vec::from_iter(defined.into_iter().map(|record| {
        records.insert(record.clone());
        records.get(&record).cloned().unwrap_or(record)
    }));
    files.insert(path.into(), (version, shared.clone()));
    shared
}

/// Shows `visit` each argument that is a variable, in every clause of an Erlang or Elixir module.
pub fn arguments(path: &Path, mut visit: impl FnMut(Argument)) {
    let info = debug_info(path).unwrap_or_default();
    let erlang = erlang_forms(Node(&info)).filter(|form| form.is_tagged("function"));
    for [_, _, name, arity, clauses] in erlang.filter_map(Node::first) {
        let patterns = clauses.parts().filter_map(Node::first).map(|[_, _, patterns]| patterns);
        visit_clauses([name, arity], patterns, erlang_variables, &mut visit);
    }
    for [function, _, _, clauses] in elixir_definitions(Node(&info)).filter_map(Node::first) {
        let patterns = clauses.parts().filter_map(Node::first).map(|[_, patterns]| patterns);
        if let Some(function) = function.first() {
            visit_clauses(function, patterns, elixir_variables, &mut visit);
        }
    }
}

fn visit_clauses<'a>(
    [name, arity]: [Node; 2],
    clauses: impl Iterator<Item = Node<'a>>,
    variables: fn(Node, usize) -> Vec<String>,
    visit: &mut impl FnMut(Argument),
) {
    let Some((function, arity)) = name.atom().zip(arity.arity()) else { return };
    for (index, pattern) in clauses.flat_map(|all| all.parts().take(arity.into()).enumerate()) {
        for variable in variables(pattern, MAX_ALIASES) {
            let name = variable.trim_end_matches(|one: char| one.is_ascii_digit());
            visit(Argument { function: &function, arity, index, name });
        }
    }
}

/// The names that a pattern gives to the whole of its value.
fn erlang_variables(pattern: Node, depth: usize) -> Vec<String> {
    let operands = pattern.parts().skip(2);
    if pattern.is_tagged("var") {
        operands.filter_map(Node::atom).collect()
    } else if pattern.is_tagged("match") && depth > 0 {
        operands.flat_map(|side| erlang_variables(side, depth - 1)).collect()
    } else {
        Vec::new()
    }
}

/// A variable is `{name, meta, context}`, whose context is an atom where a call has its arguments.
fn elixir_variables(pattern: Node, depth: usize) -> Vec<String> {
    match pattern.first() {
        Some([name, _, sides]) if name.is("=") && depth > 0 => {
            sides.parts().flat_map(|side| elixir_variables(side, depth - 1)).collect()
        }
        Some([name, _, context]) if context.atom().is_some() => name.atom().into_iter().collect(),
        _ => Vec::new(),
    }
}

/// The data of `{debug_info_v1, Backend, Data}`.
fn of_backend<'a>(info: Node<'a>, wanted: &str) -> Option<Node<'a>> {
    let [_, backend, data] = info.first()?;
    (info.is_tagged("debug_info_v1") && backend.is(wanted)).then_some(data)
}

fn erlang_forms(info: Node) -> impl Iterator<Item = Node> {
    let forms = of_backend(info, "erl_abstract_code").and_then(|data| data.parts().next());
    forms.into_iter().flat_map(Node::parts)
}

fn elixir_definitions(info: Node) -> impl Iterator<Item = Node> {
    let module = of_backend(info, "elixir_erl").and_then(|data| data.parts().nth(1));
    module.and_then(|module| module.get("definitions")).into_iter().flat_map(Node::parts)
}

/// From `{attribute, _, record, {Name, Fields}}`.
fn record(form: Node) -> Option<Record> {
    let [_, _, kind, definition] =
        Some(form).filter(|form| form.is_tagged("attribute"))?.first()?;
    let [name, fields] = Some(definition).filter(|_| kind.is("record"))?.first()?;
    let field = |field: Node| {
        let is_typed = field.is_tagged("typed_record_field");
        let untyped = if is_typed { field.parts().nth(1)? } else { field };
        untyped.parts().nth(2)?.parts().nth(2)?.atom()
    };
    Some(Record { name: name.atom()?, fields: fields.parts().filter_map(field).collect() })
}

/// The term in the file's `Dbgi` chunk, without its version byte.
fn debug_info(path: &Path) -> Option<Vec<u8>> {
    // Reading a pipe would wait for ever.
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_BYTES)?;
    let mut file = fs::read(path).ok()?;
    if file.starts_with(&[0x1f, 0x8b]) {
        file = unpacked(GzDecoder::new(&file[..]))?;
    }
    match chunk(&file, b"Dbgi")? {
        [131, 80, _, _, _, _, packed @ ..] => unpacked(ZlibDecoder::new(packed)),
        [131, term @ ..] => Some(term.into()),
        _ => None,
    }
}

fn unpacked(decoder: impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    decoder.take(MAX_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// A `.beam` file is `FOR1`, a size and `BEAM`, and then chunks: a name, a size, and bytes padded to four.
fn chunk<'a>(file: &'a [u8], wanted: &[u8; 4]) -> Option<&'a [u8]> {
    let mut rest = file.strip_prefix(b"FOR1")?.get(4..)?.strip_prefix(b"BEAM")?;
    loop {
        let (name, after) = rest.split_first_chunk()?;
        let (size, after) = after.split_first_chunk()?;
        let size = u32::from_be_bytes(*size) as usize;
        if name == wanted {
            return after.get(..size);
        }
        rest = after.get(size.next_multiple_of(4)..)?;
    }
}
