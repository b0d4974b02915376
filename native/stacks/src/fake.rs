//! The memory of a made-up VM, with the JIT's code and one process, for the tests.

use ferrotrace_format::{FunctionKey, Word};

use crate::code::CodeMap;
use crate::layout::{KnownProcess, Layout};
use crate::memory::{Memory, WORD};
use crate::x86_64::CALL_OPCODE;

/// The memory is one stretch: the code, and then the process's structure and its heap.
const CODE: usize = 0x10_0000;
const PROCESS: usize = 0x11_0000;
const HEAP: usize = 0x11_1000;
const END: usize = 0x12_0000;
const HEADER_BYTES: usize = 5 * WORD;
/// The room that each function gets, with its header.
const FUNCTION_BYTES: usize = 128;

pub const PID: Word = 0x593;
/// The root is in the first function that is loaded.
pub const LAYOUT: Layout = Layout {
    stack_top: 11,
    heap: 20,
    current: 30,
    initial: 40,
    nif_return: 0,
    root: CODE + HEADER_BYTES,
};

fn atom(index: u64) -> Word {
    index << 6 | 0x0b
}

/// All are of one module, which is not the root's.
pub fn function(number: u64) -> FunctionKey {
    FunctionKey { module: atom(1), name: atom(100 + number), arity: 1 }
}

fn name_words(function: FunctionKey) -> [usize; 3] {
    [function.module as usize, function.name as usize, function.arity.into()]
}

pub struct FakeVm {
    bytes: Vec<u8>,
    loaded: usize,
}

impl Memory for FakeVm {
    fn read(&self, address: usize, into: &mut [u8]) -> usize {
        let rest = self.bytes.get(address.wrapping_sub(CODE)..).unwrap_or_default();
        let count = rest.len().min(into.len());
        into[..count].copy_from_slice(&rest[..count]);
        count
    }
}

impl FakeVm {
    pub fn new() -> Self {
        let mut vm = FakeVm { bytes: vec![0; END - CODE], loaded: 0 };
        vm.load(FunctionKey { module: atom(2), ..function(0) }, &[]);
        vm
    }

    fn write(&mut self, address: usize, bytes: &[u8]) {
        self.bytes[address - CODE..][..bytes.len()].copy_from_slice(bytes);
    }

    fn write_words(&mut self, address: usize, words: &[usize]) {
        self.write(address, bytemuck::cast_slice(words));
    }

    /// Gives the address of the function's first instruction.
    pub fn load(&mut self, function: FunctionKey, instructions: &[u8]) -> usize {
        let header = CODE + FUNCTION_BYTES * self.loaded;
        self.loaded += 1;
        self.write(header, &[CALL_OPCODE]);
        self.rename(header + HEADER_BYTES, function);
        self.write(header + HEADER_BYTES, instructions);
        header + HEADER_BYTES
    }

    /// Gives the function that begins at this address another name.
    pub fn rename(&mut self, address: usize, function: FunctionKey) {
        self.write_words(address - 3 * WORD, &name_words(function));
    }

    pub fn code_map(&self) -> CodeMap {
        let maps =
            format!("{CODE:x}-{PROCESS:x} r-xs 00000000 00:01 7 /memfd:vmem (deleted)\nno mapping");
        CodeMap::read(&maps, "/".as_ref(), self, None)
    }

    /// Where the stack of [`Self::process`] has its top.
    pub fn stack_top(&self, stack: &[usize]) -> usize {
        END - WORD * (stack.len() + 1)
    }

    /// Makes the process, with these words on its stack, from the top down to the root.
    pub fn process(&mut self, stack: &[usize], current: FunctionKey) -> KnownProcess {
        let (top, heap_top, initial) = (self.stack_top(stack), HEAP + 64, function(0));
        let name_of_current = HEAP - 3 * WORD;
        self.write_words(top, &[stack, &[LAYOUT.root]].concat());
        self.write_words(name_of_current, &name_words(current));
        let fields: [(usize, &[usize]); 5] = [
            (0, &[PID as usize]),
            (LAYOUT.stack_top - 1, &[heap_top, top]),
            (LAYOUT.heap, &[HEAP, END, (END - HEAP) / WORD]),
            (LAYOUT.current, &[name_of_current]),
            (LAYOUT.initial, &name_words(initial)),
        ];
        for (place, words) in fields {
            self.write_words(PROCESS + WORD * place, words);
        }
        KnownProcess { address: PROCESS, heap_top, pid: PID, current, initial }
    }
}
