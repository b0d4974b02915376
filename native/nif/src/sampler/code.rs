//! Where the code of this OS process is: the libraries with their tables, and what the JIT made.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use elf::abi::{EI_NIDENT, PF_W, PT_GNU_EH_FRAME, PT_LOAD};
use elf::endian::NativeEndian;
use elf::file::{FileHeader, parse_ident};
use elf::segment::{ProgramHeader, SegmentTable};

use super::memory;
use super::symbols::Symbols;
use super::unwind::Table;

/// A library whose read-only data is bigger gets no table for unwinding.
const MAX_SEGMENT_BYTES: u64 = 32 << 20;

/// One line of `/proc/self/maps`.
#[derive(Clone, PartialEq)]
struct Mapping {
    range: Range<usize>,
    is_executable: bool,
    offset: usize,
    inode: String,
    path: PathBuf,
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let number = |text| usize::from_str_radix(text, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        Some(Mapping {
            range: number(start)?..number(end)?,
            is_executable: fields.next()?.contains('x'),
            offset: number(fields.next()?)?,
            inode: fields.nth(1)?.into(),
            path: fields.next().unwrap_or_default().trim().into(),
        })
    }
}

/// A shared library, or the VM's executable.
pub struct Library {
    /// The mapping of its first page.
    head: Mapping,
    /// What loading has added to the addresses in its file.
    bias: usize,
    /// Its variables.
    pub data: Vec<Range<usize>>,
    pub table: Table,
    /// They are read when the first sample lands in the library.
    symbols: OnceLock<Symbols>,
}

impl Library {
    fn read(head: &Mapping) -> Option<Self> {
        let base = head.range.start;
        let page = memory::bytes(base, 4096)?;
        let identity = parse_ident::<NativeEndian>(&page).ok()?;
        let header = FileHeader::parse_tail(identity, &page[EI_NIDENT..]).ok()?;
        let table = page.get(header.e_phoff as usize..)?;
        let table = SegmentTable::new(header.endianness, header.class, table);
        let segments = Vec::from_iter(table.iter().take(header.e_phnum.into()));
        let loaded = || segments.iter().filter(|segment| segment.p_type == PT_LOAD);
        let bias = base.wrapping_sub(loaded().next()?.p_vaddr as usize & !4095);
        let place = |segment: &ProgramHeader| {
            let start = bias.wrapping_add(segment.p_vaddr as usize);
            start..start.saturating_add(segment.p_filesz as usize)
        };
        let unwind_table = || {
            let index = place(segments.iter().find(|one| one.p_type == PT_GNU_EH_FRAME)?).start;
            let holder = loaded().find(|segment| place(segment).contains(&index));
            let holder = place(holder.filter(|segment| segment.p_filesz <= MAX_SEGMENT_BYTES)?);
            Table::new(base, &memory::bytes(holder.start, holder.len())?, holder.start, index)
        };
        Some(Library {
            head: head.clone(),
            bias,
            data: loaded().filter(|segment| segment.p_flags & PF_W != 0).map(place).collect(),
            table: unwind_table().unwrap_or_default(),
            symbols: OnceLock::new(),
        })
    }

    /// A file that was replaced since it was loaded has " (deleted)" in its path, and so no names.
    pub fn function(&self, address: usize) -> Option<&str> {
        let read = || Symbols::read(&self.head.path).unwrap_or_default();
        self.symbols.get_or_init(read).name(address.wrapping_sub(self.bias))
    }

    pub fn file_name(&self) -> &Path {
        self.head.path.file_name().map_or(Path::new("unknown"), Path::new)
    }
}

/// A stretch of executable memory. The JIT's is in no library.
pub struct Region {
    pub range: Range<usize>,
    pub library: Option<Arc<Library>>,
}

/// By address.
pub struct CodeMap(Vec<Region>);

impl CodeMap {
    /// The libraries that `earlier` has are not read again. `None` if memory cannot be read.
    pub fn read(earlier: Option<&CodeMap>) -> Option<Self> {
        let text = std::fs::read("/proc/self/maps").ok()?;
        let (mut regions, mut head) = (Vec::new(), None);
        for mapping in String::from_utf8_lossy(&text).lines().filter_map(Mapping::parse) {
            if mapping.offset == 0 && head.as_ref().is_none_or(|head| !continues(head, &mapping)) {
                head = Some(mapping.clone());
            }
            if mapping.is_executable && mapping.path != Path::new("[vsyscall]") {
                let library =
                    head.as_ref().filter(|head| head.path == mapping.path).and_then(|head| {
                        let known = earlier.and_then(|earlier| earlier.library_at(head));
                        known.or_else(|| Library::read(head).map(Arc::new))
                    });
                regions.push(Region { range: mapping.range, library });
            }
        }
        regions.iter().any(|region| region.library.is_some()).then_some(CodeMap(regions))
    }

    fn library_at(&self, head: &Mapping) -> Option<Arc<Library>> {
        let mut libraries = self.0.iter().filter_map(|region| region.library.as_ref());
        libraries.find(|library| library.head == *head).cloned()
    }

    /// A signal handler may call this and the next two.
    pub fn region(&self, address: usize) -> Option<&Region> {
        let after = self.0.partition_point(|region| region.range.start <= address);
        self.0.get(after.checked_sub(1)?).filter(|region| region.range.contains(&address))
    }

    pub fn library(&self, address: usize) -> Option<&Library> {
        self.region(address)?.library.as_deref()
    }

    pub fn is_jit(&self, address: usize) -> bool {
        self.region(address).is_some_and(|region| region.library.is_none())
    }
}

/// Some linkers map a small file's first page again, for each of its segments.
fn continues(head: &Mapping, next: &Mapping) -> bool {
    head.inode != "0" && head.inode == next.inode && head.range.end == next.range.start
}
