//! The names of the closures that a thread has lately recorded. The VM takes 0.2 µs to give one.
//!
//! A closure is known by the address of its code's entry, which another can get after a purge. So a
//! name is used only within the block that it was learnt in, which stays open for a tenth of a second.

use std::cell::RefCell;

const PLACES: usize = 16;
const MAX_BYTES: usize = 110;

#[derive(Clone, Copy)]
struct Entry {
    /// The closure's code, and the time at which the block began.
    key: (u64, i64),
    length: u8,
    name: [u8; MAX_BYTES],
}

thread_local! {
    static NAMES: RefCell<[Entry; PLACES]> = const { RefCell::new([Entry { key: (0, 0), length: 0, name: [0; MAX_BYTES] }; PLACES]) };
}

fn place((code, _): (u64, i64)) -> usize {
    (code.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % PLACES
}

/// Shows `read` the name, if it is known.
#[inline]
pub fn recall(key: (u64, i64), read: impl FnOnce(&[u8])) -> bool {
    NAMES.with_borrow(|names| {
        let entry = Some(&names[place(key)]).filter(|entry| entry.key == key);
        entry.map(|entry| read(&entry.name[..entry.length.into()])).is_some()
    })
}

pub fn remember(key: (u64, i64), name: &[u8]) {
    NAMES.with_borrow_mut(|names| {
        let entry = &mut names[place(key)];
        if let Some(room) = entry.name.get_mut(..name.len()) {
            room.copy_from_slice(name);
            (entry.key, entry.length) = (key, name.len() as u8);
        }
    });
}
