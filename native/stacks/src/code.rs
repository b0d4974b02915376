//! Where the VM has its code: the libraries with their tables, and what the JIT made.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use elf::abi::{EI_NIDENT, PF_W, PT_GNU_EH_FRAME, PT_LOAD};
use elf::endian::NativeEndian;
use elf::file::{FileHeader, parse_ident};
use elf::segment::{ProgramHeader, SegmentTable};
use procfs_core::FromBufRead;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps};

use crate::memory::Memory;
use crate::symbols::Symbols;
use crate::x86_64::unwind::UnwindTable;

/// A library whose read-only data is bigger gets no table for unwinding.
const MAX_SEGMENT_BYTES: u64 = 32 << 20;

/// A shared library, or the VM's executable.
pub struct Library {
    /// The mapping of its first page.
    head: MemoryMap,
    /// What loading has added to the addresses in its file.
    bias: usize,
    /// Its variables.
    pub(crate) data: Vec<Range<usize>>,
    pub(crate) table: UnwindTable,
    /// They are read when the first sample lands in the library.
    symbols: OnceLock<Symbols>,
}

impl Library {
    fn read(head: &MemoryMap, memory: &impl Memory) -> Option<Self> {
        let base = head.address.0 as usize;
        let page = memory.bytes(base, 4096)?;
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
            UnwindTable::new(base, &memory.bytes(holder.start, holder.len())?, holder.start, index)
        };
        Some(Library {
            head: head.clone(),
            bias,
            data: loaded().filter(|segment| segment.p_flags & PF_W != 0).map(place).collect(),
            table: unwind_table().unwrap_or_default(),
            symbols: OnceLock::new(),
        })
    }

    /// The native function at this address. A file that was replaced since it was loaded has
    /// " (deleted)" in its path, and so no names.
    pub fn function(&self, address: usize) -> Option<&str> {
        let read = || self.path().and_then(Symbols::read).unwrap_or_default();
        self.symbols.get_or_init(read).name(address.wrapping_sub(self.bias))
    }

    pub(crate) fn file_name(&self) -> &Path {
        match self.path().and_then(Path::file_name) {
            Some(name) => Path::new(name),
            None if self.head.pathname == MMapPath::Vdso => Path::new("[vdso]"),
            None => Path::new("unknown"),
        }
    }

    fn path(&self) -> Option<&Path> {
        if let MMapPath::Path(path) = &self.head.pathname { Some(path) } else { None }
    }
}

/// A stretch of executable memory. The JIT's is in no library.
pub struct Region {
    pub range: Range<usize>,
    pub library: Option<Arc<Library>>,
}

/// The executable memory of an OS process, by address.
pub struct CodeMap(Vec<Region>);

impl CodeMap {
    /// `maps` is the text of the process's `/proc/PID/maps`. The libraries that `earlier` has are not
    /// read again.
    pub fn read(maps: &str, memory: &impl Memory, earlier: Option<&CodeMap>) -> Self {
        // Line by line, so that one which cannot be parsed costs only its own mapping.
        let lines = maps.lines().flat_map(|line| MemoryMaps::from_buf_read(line.as_bytes()));
        let (mut regions, mut head) = (Vec::new(), None);
        for mapping in lines.flatten() {
            if mapping.offset == 0 && head.as_ref().is_none_or(|head| !continues(head, &mapping)) {
                head = Some(mapping.clone());
            }
            if mapping.perms.contains(MMPermissions::EXECUTE)
                && mapping.pathname != MMapPath::Vsyscall
            {
                let library = head
                    .as_ref()
                    .filter(|head| head.pathname == mapping.pathname)
                    .and_then(|head| {
                        let known = earlier.and_then(|earlier| earlier.library_at(head));
                        known.or_else(|| Library::read(head, memory).map(Arc::new))
                    });
                let range = mapping.address.0 as usize..mapping.address.1 as usize;
                regions.push(Region { range, library });
            }
        }
        CodeMap(regions)
    }

    fn library_at(&self, head: &MemoryMap) -> Option<Arc<Library>> {
        let mut libraries = self.0.iter().filter_map(|region| region.library.as_ref());
        libraries.find(|library| library.head == *head).cloned()
    }

    /// A signal handler may call this and the next two.
    pub(crate) fn region(&self, address: usize) -> Option<&Region> {
        let after = self.0.partition_point(|region| region.range.start <= address);
        self.0.get(after.checked_sub(1)?).filter(|region| region.range.contains(&address))
    }

    /// The library whose code is at this address.
    pub fn library(&self, address: usize) -> Option<&Library> {
        self.region(address)?.library.as_deref()
    }

    pub(crate) fn is_jit(&self, address: usize) -> bool {
        self.region(address).is_some_and(|region| region.library.is_none())
    }
}

/// Some linkers map a small file's first page again, for each of its segments.
fn continues(head: &MemoryMap, next: &MemoryMap) -> bool {
    head.inode != 0 && head.inode == next.inode && head.address.1 == next.address.0
}
