//! Where the VM has its code: the libraries with their tables, and what the JIT made.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use elf::abi::{EI_NIDENT, PF_W, PT_GNU_EH_FRAME, PT_LOAD};
use elf::endian::NativeEndian;
use elf::file::{FileHeader, parse_ident};
use elf::segment::{ProgramHeader, SegmentTable};
use procfs_core::FromBufRead;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps};

use crate::memory::{Memory, WORD};
use crate::symbols::Symbols;
use crate::unwind::UnwindTable;

/// A segment that is bigger is not read.
const MAX_SEGMENT_BYTES: u64 = 32 << 20;

/// A part of a library's memory.
#[derive(Clone, Copy)]
pub enum Part {
    /// Its code and what else it never writes.
    Constants,
    /// All that it can write.
    Variables,
    /// Those variables that have their first values in its file.
    Initialized,
}

/// A shared library, or the VM's executable.
pub struct Library {
    /// The mapping of its first page.
    head: MemoryMap,
    /// What loading has added to the addresses in its file.
    bias: usize,
    /// The folder that its process sees as `/`.
    root: PathBuf,
    segments: Vec<ProgramHeader>,
    pub(crate) table: UnwindTable,
    /// They are read when the first sample lands in the library.
    symbols: OnceLock<Symbols>,
}

impl Library {
    fn read(head: &MemoryMap, root: &Path, memory: &impl Memory) -> Option<Self> {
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
            root: root.into(),
            segments: loaded().copied().collect(),
            table: unwind_table().unwrap_or_default(),
            symbols: OnceLock::new(),
        })
    }

    /// The native function at this address. A file that was replaced since it was loaded has
    /// " (deleted)" in its path, and so no names.
    pub fn function(&self, address: usize) -> Option<&str> {
        let read = || {
            self.file().and_then(|path| Symbols::read(&path, &self.segments)).unwrap_or_default()
        };
        self.symbols.get_or_init(read).name(address.wrapping_sub(self.bias))
    }

    /// Linux gives the path from the process's own root if that is in another mount namespace, and else from ours.
    fn file(&self) -> Option<PathBuf> {
        let (ours, theirs) = (self.path()?, self.root.join(self.path()?.strip_prefix("/").ok()?));
        match theirs.metadata() {
            Ok(file) => (file.is_file() && file.len() > 0).then_some(theirs),
            Err(_) => (ours.metadata().ok()?.ino() == self.head.inode).then(|| ours.into()),
        }
    }

    /// Where one of its parts lies.
    pub fn ranges(&self, part: Part) -> impl Iterator<Item = Range<usize>> {
        let range = move |segment: &ProgramHeader| {
            let bytes = match (part, segment.p_flags & PF_W != 0) {
                (Part::Constants, false) | (Part::Initialized, true) => segment.p_filesz,
                (Part::Variables, true) => segment.p_memsz,
                _ => return None,
            };
            let start = self.bias.wrapping_add(segment.p_vaddr as usize);
            (bytes <= MAX_SEGMENT_BYTES).then(|| start..start.saturating_add(bytes as usize))
        };
        self.segments.iter().filter_map(range)
    }

    /// The words of one of its parts, in stretches, each with its address.
    pub fn words(&self, part: Part, memory: &impl Memory) -> Vec<(usize, Vec<usize>)> {
        let read = |range: Range<usize>| {
            let (start, mut words) = (range.start / WORD * WORD, vec![0; range.len() / WORD]);
            let count = memory.read_words(start, &mut words).len();
            words.truncate(count);
            (start, words)
        };
        self.ranges(part).map(read).collect()
    }

    /// Without its folder.
    pub fn file_name(&self) -> &Path {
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
    /// `maps` is the text of the process's `/proc/PID/maps`, and `root` the folder that it sees as `/`. The libraries
    /// that `earlier` has are not read again.
    pub fn read(maps: &str, root: &Path, memory: &impl Memory, earlier: Option<&CodeMap>) -> Self {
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
                        known.or_else(|| Library::read(head, root, memory).map(Arc::new))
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

    /// Each with an address in its code, in the order of those.
    pub fn libraries(&self) -> impl Iterator<Item = (usize, &Library)> {
        self.0.iter().filter_map(|region| Some((region.range.start, region.library.as_deref()?)))
    }

    /// Whether the address is in the JIT's code.
    pub fn is_jit(&self, address: usize) -> bool {
        self.region(address).is_some_and(|region| region.library.is_none())
    }
}

/// Some linkers map a small file's first page again, for each of its segments.
fn continues(head: &MemoryMap, next: &MemoryMap) -> bool {
    head.inode != 0 && head.inode == next.inode && head.address.1 == next.address.0
}
