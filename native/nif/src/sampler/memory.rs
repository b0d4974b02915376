//! Reads any address of this OS process. The kernel does the copying, so a bad address gives an
//! error and no fault. Nothing here allocates or locks, except `bytes`.

use std::ffi::c_void;

pub const WORD: usize = size_of::<usize>();
const PAGE: usize = 4096;

/// Gives how many bytes it filled, which is fewer than asked where the memory ends.
pub fn read_some(address: usize, into: &mut [u8]) -> usize {
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: address as *mut c_void, iov_len: into.len() };
    // SAFETY: the kernel writes only to `into`, and checks the other address itself.
    let count = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
    count.try_into().unwrap_or(0)
}

/// Gives the words that it could read, from the first on.
pub fn read_words(address: usize, into: &mut [usize]) -> &[usize] {
    // SAFETY: the bytes are those of `into`, which is borrowed, and any bytes make a `usize`.
    let bytes =
        unsafe { std::slice::from_raw_parts_mut(into.as_mut_ptr().cast(), size_of_val(into)) };
    let count = read_some(address, bytes) / WORD;
    into.get(..count).unwrap_or_default()
}

pub fn words<const N: usize>(address: usize) -> Option<[usize; N]> {
    let mut words = [0; N];
    (read_words(address, &mut words).len() == N).then_some(words)
}

pub fn word(address: usize) -> Option<usize> {
    words(address).map(|[word]| word)
}

pub fn bytes(address: usize, count: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; count];
    (read_some(address, &mut bytes) == count).then_some(bytes)
}

/// Reads words that lie near each other, with one system call for each page.
pub struct Window {
    start: usize,
    page: [usize; PAGE / WORD],
}

impl Window {
    pub fn new() -> Self {
        // No page starts at this address.
        Window { start: 1, page: [0; PAGE / WORD] }
    }

    /// The aligned word that holds this address.
    pub fn word(&mut self, address: usize) -> Option<usize> {
        let start = address & !(PAGE - 1);
        if self.start != start {
            self.start = 1;
            if read_words(start, &mut self.page).len() < PAGE / WORD {
                return None;
            }
            self.start = start;
        }
        self.page.get(address % PAGE / WORD).copied()
    }
}
