//! The file and line of an address in the JIT's code, from the table that the VM has for its stack traces.
//!
//! The compiler notes a line only for calls and for what can raise. Other code counts for the line before it.

use std::sync::Arc;

use ferrotrace_format::records::Line;
use rustc_hash::FxHashMap;

use crate::memory::{Memory, WORD};
use crate::modules::{ModuleTable, last_up_to};
use crate::tags::{NIL, list_address, small_integer};

/// A location has its line in these lowest bits, and the number of its file above them. Zero is no location.
const LINE_BITS: u32 = 24;
const MAX_PATH_CHARACTERS: usize = 1024;
const MAX_LINES: usize = 1 << 20;

/// Where one function's part of its module's table lies.
#[derive(Clone, Copy)]
struct FunctionLines {
    /// The addresses at which its lines begin, and how many there are.
    starts: usize,
    count: usize,
    /// The location of the first, and the bytes that each has.
    locations: usize,
    location_bytes: usize,
    /// The paths of the module's files, as Erlang strings.
    paths: usize,
}

/// What has been read so far.
pub struct Lines {
    modules: ModuleTable,
    /// By the address of the function's header.
    functions: FxHashMap<usize, Option<FunctionLines>>,
    /// By the address of the word that has the path.
    files: FxHashMap<usize, Option<Arc<str>>>,
}

impl FunctionLines {
    /// The table has the paths, the size of a location, the locations, and for each function its first line's start.
    fn read(header: usize, modules: &ModuleTable, memory: &impl Memory) -> Option<Self> {
        let (module, number) = modules.holder(header, memory)?;
        let [paths, size, locations, first] = memory.words(module.line_table)?;
        let [starts, next] = memory.words(module.line_table.wrapping_add(WORD * (3 + number)))?;
        let location_bytes = Some(size as u32 as usize).filter(|bytes| matches!(bytes, 2 | 4))?;
        Some(FunctionLines {
            starts,
            count: Some(next.checked_sub(starts)? / WORD).filter(|&count| count <= MAX_LINES)?,
            locations: locations.checked_add(starts.checked_sub(first)? / WORD * location_bytes)?,
            location_bytes,
            paths,
        })
    }
}

fn file_name(mut list: usize, memory: &impl Memory) -> Option<Arc<str>> {
    let mut name = String::new();
    for _ in 0..MAX_PATH_CHARACTERS {
        if list == NIL {
            return (!name.is_empty()).then(|| name.into());
        }
        let [head, tail] = memory.words(list_address(list)?)?;
        match char::from_u32(small_integer(head)?.try_into().ok()?)? {
            '/' => name.clear(),
            character => name.push(character),
        }
        list = tail;
    }
    None
}

impl Lines {
    pub fn new(modules: ModuleTable) -> Self {
        Lines { modules, functions: FxHashMap::default(), files: FxHashMap::default() }
    }

    /// Call this when code may have been purged.
    pub fn forget(&mut self) {
        self.functions.clear();
        self.files.clear();
    }

    /// For an address in the function that has its header there.
    pub fn at(&mut self, address: usize, header: usize, memory: &impl Memory) -> Option<Line> {
        let read = || FunctionLines::read(header, &self.modules, memory);
        let lines = (*self.functions.entry(header).or_insert_with(read))?;
        let start = |index: usize| memory.word(lines.starts.wrapping_add(WORD * index));
        let (index, mut bytes) = (last_up_to(address, lines.count, start)?, [0; 4]);
        let place = lines.locations.wrapping_add(lines.location_bytes * index);
        memory.read(place, &mut bytes[..lines.location_bytes]);
        let location = Some(u32::from_le_bytes(bytes)).filter(|&location| location != 0)?;
        let path = lines.paths.wrapping_add(WORD * (location >> LINE_BITS) as usize);
        let file = self.files.entry(path).or_insert_with(|| file_name(memory.word(path)?, memory));
        Some((file.clone()?, (location & ((1 << LINE_BITS) - 1)).into()))
    }
}
