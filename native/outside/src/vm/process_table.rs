//! The VM's table of processes, and the numbers in a pid.

use ferrotrace_stacks::{Memory, WORD};

use super::Variables;
use super::release::Release;

/// The word of `<0.0.0>`.
pub const FIRST_PID: usize = 3;
const SIZES: std::ops::RangeInclusive<usize> = 1 << 10..=1 << 27;
const TAG_BITS: u32 = 4;
/// So many entries are read at a time.
const CHUNK: usize = 16 << 10;

pub struct ProcessTable {
    entries: usize,
    pub size: usize,
    /// From OTP 26 on a pid holds its place in the table, in which neighbours are spread over cache lines.
    spreading: Option<Spreading>,
}

/// A number's lowest bits choose a cache line, and the next ones an entry in that.
#[derive(Clone, Copy)]
struct Spreading {
    line_mask: u64,
    entry_mask: u64,
    line_shift: u32,
    entry_shift: u32,
}

impl ProcessTable {
    /// Its description has the entries, another array, the size, the size less one, and then the spreading.
    fn described_by(words: &[usize], release: &Release, memory: &impl Memory) -> Option<Self> {
        let &[entries, _, sizes, mask, line_mask, entry_mask, shifts] = words else { return None };
        let (size, mask) =
            (sizes as u32 as usize, if release.has_wide_pids() { mask } else { sizes >> 32 });
        let is_table = SIZES.contains(&size)
            && size.is_power_of_two()
            && mask == size - 1
            && memory.word(entries).and_then(|first| memory.word(first)) == Some(FIRST_PID);
        let spreading = Spreading {
            line_mask: line_mask as u64,
            entry_mask: entry_mask as u64,
            line_shift: shifts as u32 % u64::BITS,
            entry_shift: (shifts >> 32) as u32 % u64::BITS,
        };
        is_table.then_some(ProcessTable {
            entries,
            size,
            spreading: release.has_wide_pids().then_some(spreading),
        })
    }

    pub fn find(variables: &Variables, release: &Release, memory: &impl Memory) -> Option<Self> {
        let mut all = variables.iter().flat_map(|(_, words)| words.windows(7));
        all.find_map(|words| Self::described_by(words, release, memory))
    }

    /// The addresses of the processes' structures, with `init` first. `None` if the VM has gone.
    pub fn addresses(&self, memory: &impl Memory) -> Option<Vec<usize>> {
        let (mut all, mut buffer) = (Vec::new(), vec![0; CHUNK.min(self.size)]);
        for start in (0..self.size).step_by(CHUNK) {
            let wanted = buffer.len();
            let entries = memory.read_words(self.entries.wrapping_add(WORD * start), &mut buffer);
            all.extend(
                Some(entries)
                    .filter(|entries| entries.len() == wanted)?
                    .iter()
                    .filter(|&&entry| entry != 0),
            );
        }
        Some(all)
    }

    /// The address of the structure that has this pid's place, which may be a later process's.
    pub fn address_of(&self, pid: u64, memory: &impl Memory) -> Option<usize> {
        let place = if self.spreading.is_some() { pid >> TAG_BITS } else { pid >> 32 };
        memory
            .word(self.entries.wrapping_add(WORD * (place as usize % self.size)))
            .filter(|&address| address != 0)
    }

    /// The `N` and `S` of `<0.N.S>`.
    pub fn number_and_serial(&self, pid: u64) -> [u32; 2] {
        let (data, number_bits) = match self.spreading {
            None => (u64::from(pid as u32 >> TAG_BITS), 15),
            Some(Spreading { line_mask, entry_mask, line_shift, entry_shift }) => {
                let spread = pid >> TAG_BITS;
                let low = spread >> line_shift & line_mask | (spread & entry_mask) << entry_shift;
                (spread & !(self.size as u64 - 1) | low, 28)
            }
        };
        [(data & ((1 << number_bits) - 1)) as u32, (data >> number_bits) as u32]
    }
}
