//! Reads a real VM that stands still, through a memory that spoils some of the reads. Nothing may panic or hang.

#![no_main]

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, LazyLock};

use ferrotrace_outside::Vm;
use ferrotrace_stacks::{Memory, WORD};

const PAGE: usize = 4096;
/// About so many reads are made of a VM in all.
const READS: usize = 1 << 16;
/// Finding the VM's tables takes far longer than looking at its processes, so only one input in so many spoils that.
const SEARCHING: u8 = 32;

static PID: LazyLock<String> = LazyLock::new(|| std::env::var("FERROTRACE_FUZZED_PID").unwrap());

thread_local! {
    static PAGES: RefCell<HashMap<usize, Option<Vec<u8>>>> = RefCell::default();
    /// For every read whose number has these lowest bits: which of its words is spoilt, and how.
    static FAULTS: RefCell<Vec<[u8; 8]>> = const { RefCell::new(Vec::new()) };
    static COUNT: Cell<usize> = const { Cell::new(0) };
    static SOUND: RefCell<Vm<Spoilt>> = RefCell::new(discover().unwrap());
}

struct Spoilt(File);

impl Spoilt {
    fn page(&self, number: usize) -> Option<Vec<u8>> {
        let mut page = vec![0; PAGE];
        self.0.read_exact_at(&mut page, (number * PAGE) as u64).ok().map(|()| page)
    }

    fn read_truly(&self, address: usize, into: &mut [u8]) -> usize {
        let mut done = 0;
        while let Some(at) = address.checked_add(done).filter(|_| done < into.len()) {
            let count = (PAGE - at % PAGE).min(into.len() - done);
            let copy = |pages: &mut HashMap<_, _>| {
                let page: &Option<Vec<u8>> =
                    pages.entry(at / PAGE).or_insert_with(|| self.page(at / PAGE));
                page.as_ref()
                    .map(|page| into[done..][..count].copy_from_slice(&page[at % PAGE..][..count]))
            };
            if PAGES.with_borrow_mut(copy).is_none() {
                break;
            }
            done += count;
        }
        done
    }
}

impl Memory for Spoilt {
    fn read(&self, address: usize, into: &mut [u8]) -> usize {
        let (mut count, number) = (self.read_truly(address, into), COUNT.replace(COUNT.get() + 1));
        for [low, high, rarity, place, how, a, b, c] in FAULTS.with_borrow(Vec::clone) {
            let (words, every) = (into[..count].as_chunks_mut::<WORD>().0, READS >> (rarity % 14));
            if words.is_empty()
                || number % every != usize::from(u16::from_le_bytes([low, high])) % every
            {
                continue;
            }
            let (length, value) = (words.len(), usize::from_le_bytes([a, b, c, 0, 0, 0, 0, 0]));
            let (other, word) = (
                usize::from_le_bytes(words[value % length]),
                &mut words[usize::from(place) % length],
            );
            let old = usize::from_le_bytes(*word);
            let new = match how % 8 {
                0 => value,
                1 => !value,
                2 => old ^ 1 << (a % 64),
                3 => old.wrapping_add(WORD * usize::from(a)).wrapping_sub(WORD * usize::from(b)),
                // A list or a tree that leads back to itself.
                4 => address + usize::from(a % 4),
                5 => other,
                6 => value << 40,
                _ => {
                    count = value % count;
                    old
                }
            };
            *word = new.to_le_bytes();
        }
        count
    }
}

fn discover() -> Option<Vm<Spoilt>> {
    let memory = Spoilt(File::open(format!("/proc/{}/mem", *PID)).unwrap());
    let maps = fs::read_to_string(format!("/proc/{}/maps", *PID)).unwrap();
    Vm::discover(Arc::new(memory), &maps, "/".as_ref(), "fuzzed@here").ok()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, faults)) = input.split_first() else { return };
    FAULTS.take();
    SOUND.with_borrow_mut(|sound| {
        FAULTS.set(faults.as_chunks().0.into());
        COUNT.set(0);
        match choice % SEARCHING {
            0 => discover().iter_mut().for_each(ferrotrace_outside::read_all),
            _ => ferrotrace_outside::read_all(sound),
        }
    });
    // Spoilt addresses would fill it.
    PAGES.with_borrow_mut(|pages| pages.retain(|_, page| page.is_some()));
});
