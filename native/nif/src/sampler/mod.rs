//! The CPU sampler, for the JIT on Linux, on x86-64 and aarch64. docs/architecture.md has the method.
//!
//! Each part uses only those listed before it:
//!
//! 1. `own_memory` reads this OS process's memory without ever faulting, and `threads` lists its threads.
//!    `timer` has the kernel's timers, and `seccomp` checks that those system calls do not kill. `cpu` has the
//!    instructions and registers that differ between CPUs.
//! 2. `vm_layout` has `ferrotrace-stacks` take one raw sample, `pacing` says when, and `signal` has both
//!    run on each busy scheduler. Only these three, and what they call, run in the signal handler.
//! 3. `vm_reading` is what Erlang tells of the VM. `session` is the node's one sampler, which names the
//!    samples on a trace's drain thread, and `feed` is one trace's share of it.
//!
//! This file has the NIFs. `ferrotrace_sampler` calls the first three in turn.

mod cpu;
mod feed;
mod own_memory;
mod pacing;
mod refusal;
mod seccomp;
mod session;
mod signal;
mod threads;
mod timer;
mod vm_layout;
mod vm_reading;

use std::sync::{Arc, OnceLock};

use ferrotrace_format::FunctionKey;
use ferrotrace_stacks::{CodeMap, Places, RawSample, SampleNamer};
use rustler::{Atom, Encoder, Env, Term};

use self::feed::CpuFeed;
use self::own_memory::{OwnMemory, address_in_vm};
use self::refusal::Refusal;
use self::vm_layout::{NifCall, VmLayout};
use crate::term;
use crate::vm::atoms;
use crate::vm::host::Handle;
use crate::vm::resource::Resource;

/// What is known before the sampler starts.
struct Prepared {
    code: Arc<CodeMap>,
    /// It is set once a sample of a known stack has come out right.
    layout: OnceLock<VmLayout>,
}

fn answer(env: Env, result: Result<(), Refusal>) -> Term {
    result.map_or_else(|why| env.error_tuple(why), |()| atoms::ok().encode(env))
}

fn key((module, name, arity): (Atom, Atom, u8)) -> FunctionKey {
    let word = |atom: Atom| term::Term::from(atom).atom().unwrap_or(0);
    FunctionKey { module: word(module), name: word(name), arity }
}

/// Reads the tables of all loaded libraries, which takes some tens of milliseconds.
#[rustler::nif(schedule = "DirtyIo")]
fn cpu_prepare() -> Result<Resource<Prepared>, Refusal> {
    seccomp::check()?;
    let code = own_memory::code_map(None).ok_or(Refusal::MemoryUnreadable)?;
    // `cpu_check` looks up names in the VM and in this library, and may not read files itself.
    for address in [address_in_vm(), (key as *const ()).addr()] {
        _ = code.library(address).map(|library| library.function(address));
    }
    Ok(Resource(Arc::new(Prepared { code: Arc::new(code), layout: OnceLock::new() })))
}

/// Learns the VM's layout from the calling process, and then samples that process as the signal
/// handler would. `stack` is what has to come out, beginning with this NIF.
#[rustler::nif]
fn cpu_check(
    env: Env,
    prepared: Resource<Prepared>,
    stack: Vec<(Atom, Atom, u8)>,
    initial_call: (Atom, Atom, u8),
) -> bool {
    let stack = Vec::from_iter(stack.into_iter().map(key));
    let check = || {
        let known = NifCall {
            env: env.as_c_arg().addr(),
            pid: term::Term::from(env.pid().encode(env)).tracee()?,
            current: *stack.first()?,
            initial: key(initial_call),
        };
        let (mut layout, mut raw) = (VmLayout::learn(&known)?, Box::<RawSample>::default());
        layout.capture_here(&prepared.code, &mut raw);
        (layout.process.nif_return, layout.process.root) = (raw.entry, *raw.erlang.last()?);
        layout.capture_here(&prepared.code, &mut raw);
        let (places, code) = (&mut Places::new(address_in_vm()), &prepared.code);
        let mut namer = SampleNamer { memory: &OwnMemory, places, layout: &layout.process, code };
        let sample = namer.name(&raw, false);
        (sample.pid == known.pid
            && sample.stack.functions == stack
            && sample.stack.cut_at.is_none())
        .then(|| _ = prepared.layout.set(layout))
    };
    check().is_some()
}

/// The recorder gets samples from now until it ends. Call `cpu_tick` first.
#[rustler::nif(schedule = "DirtyIo")]
fn cpu_start(env: Env, handle: Handle, prepared: Resource<Prepared>, hertz: u32) -> Term {
    let start = || {
        let layout = *prepared.layout.get().ok_or(Refusal::UnknownVm)?;
        let feed = CpuFeed::start(layout, prepared.code.clone(), hertz)?;
        handle.recorder().attach(Box::new(feed));
        Ok(())
    };
    answer(env, start())
}

/// Tells the sampler what only a scheduler can know: the VM's time, how many atoms there are, and a
/// number that rises whenever code is purged.
#[rustler::nif]
fn cpu_tick(env: Env, atom_count: u64, purges: u64) -> Term {
    term::monotonic_time().inspect(|&time| vm_reading::take(time, atom_count, purges));
    answer(env, signal::keep_running().then_some(()).ok_or(Refusal::SignalTaken))
}

/// The nanoseconds that the signal handler has taken since the library was loaded.
#[rustler::nif]
fn cpu_handler_time() -> u64 {
    signal::handler_time()
}
