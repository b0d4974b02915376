//! The names of a library's native functions, from its file.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use elf::ElfStream;
use elf::abi::{SHT_DYNSYM, SHT_SYMTAB, STT_FUNC};
use elf::endian::NativeEndian;
use elf::segment::ProgramHeader;

/// A bigger table of symbols or of their names is not read.
const MAX_TABLE_BYTES: u64 = 32 << 20;
const MAX_NAME_BYTES: usize = 100;

/// By address, as the file has it.
#[derive(Default)]
pub struct Symbols(Vec<(Range<usize>, Box<str>)>);

impl Symbols {
    /// A stripped library has only those that it exports. A file with other segments than those that are loaded is
    /// another library.
    pub fn read(path: &Path, loaded: &[ProgramHeader]) -> Option<Self> {
        let mut file = ElfStream::<NativeEndian, _>::open_stream(File::open(path).ok()?).ok()?;
        if !loaded.iter().all(|segment| file.segments().contains(segment)) {
            return None;
        }
        let sections = file.section_headers();
        let is_small = |index: usize| {
            sections.get(index).is_some_and(|section| section.sh_size <= MAX_TABLE_BYTES)
        };
        let has = |kind| {
            let first = sections.iter().position(|section| section.sh_type == kind);
            first.is_some_and(|index| is_small(index) && is_small(sections[index].sh_link as usize))
        };
        let (symbols, names) = match (has(SHT_SYMTAB), has(SHT_DYNSYM)) {
            (true, _) => file.symbol_table().ok()??,
            (_, true) => file.dynamic_symbol_table().ok()??,
            _ => return None,
        };
        let functions =
            symbols.iter().filter(|symbol| symbol.st_symtype() == STT_FUNC && symbol.st_size > 0);
        let mut all = Vec::from_iter(functions.filter_map(|symbol| {
            let start = symbol.st_value as usize;
            let name = plain(names.get(symbol.st_name as usize).ok()?);
            Some((start..start.checked_add(symbol.st_size as usize)?, name.into()))
        }));
        // Of a function's aliases, the shortest is the one that people know.
        all.sort_by_key(|(range, name): &(_, Box<str>)| (range.start, name.len()));
        all.dedup_by_key(|(range, _)| range.start);
        Some(Symbols(all))
    }

    pub fn name(&self, address: usize) -> Option<&str> {
        let after = self.0.partition_point(|(range, _)| range.start <= address);
        let (range, name) = &self.0[after.checked_sub(1)?];
        range.contains(&address).then_some(name)
    }
}

/// Without the suffix of a compiler's copy, as in `copy_struct.part.0`, and cut to a sane length.
fn plain(name: &str) -> &str {
    let name = if name.starts_with("_Z") { name } else { name.split('.').next().unwrap_or(name) };
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}
