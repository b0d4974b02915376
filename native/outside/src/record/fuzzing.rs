//! What the fuzzer in test/fuzz runs.

use std::time::Duration;

use ferrotrace_stacks::{Memory, RawSample, Registers, Thread, capture};

use super::census::Census;
use super::groups::{self, Kinds};
use super::leaders;
use super::waits::{Extent, Waits};
use crate::vm::{Origins, Vm};

const EXTENT: Extent = Extent { idle: 100, busy: 100, followed: 100, timing: Duration::ZERO };

/// Reads all that a trace does, with no thread to sample. Each process stands in for one that is running.
pub fn read_all(vm: &mut Vm<impl Memory>) {
    let (mut census, mut kinds) = (Census::default(), Kinds::default());
    vm.places.begin_round(true);
    for _ in 0..2 {
        census.look(vm);
        leaders::record(&mut census, Default::default(), vm);
        let groups = groups::of_look(&census);
        kinds.record(&groups, &census, vm);
        Waits { census: &mut census, vm, named: Vec::new() }.records(&groups, EXTENT);
    }
    for address in census.processes.values().take(50).map(|tracked| tracked.process.address) {
        let Some(words) = vm.fields.read(address, &*vm.memory) else { continue };
        let (pc, top) = (words[vm.fields.resumes_at], words[vm.fields.layout.stack_top]);
        let registers =
            Registers { pc, sp: top, frame: top, process: address, erlang_stack: top, link: pc };
        let (thread, mut raw) =
            (Thread { registers, process: Some(address), is_dirty: false }, RawSample::default());
        capture(thread, &*vm.memory, &vm.fields.layout, &vm.code, &mut raw);
        vm.namer().name(&raw, false);
    }
    Origins::default().add_loaded(&vm.modules, &vm.atoms, &*vm.memory);
}
