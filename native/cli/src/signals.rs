//! What the command does when it is told to end, or to stop.

use std::io;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::thread;

use procfs_core::FromRead;
use procfs_core::process::Status;
use rustix::process::{getpgrp, getsid};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::terminal::warn;

type Handler = Box<dyn FnMut() + Send>;

static HANDLER: Mutex<Option<Handler>> = Mutex::new(None);
static IS_STOPPING: AtomicBool = AtomicBool::new(false);

/// Under `nohup` that signal is ignored, and a handler would undo this. A child inherits it, and so tells.
fn ignores_hangup() -> bool {
    Command::new("/bin/sh").args(["-c", "kill -HUP $$"]).status().is_ok_and(|end| end.success())
}

/// The signals that ask the command to end.
fn interrupts() -> impl Iterator<Item = i32> {
    [SIGINT, SIGTERM].into_iter().chain((!ignores_hangup()).then_some(SIGHUP))
}

/// Has `handle` called, on a thread of its own, in place of each signal that would end the command. It takes the
/// place of an earlier one.
pub fn on_interrupt(handle: impl FnMut() + Send + 'static) -> io::Result<()> {
    let handler = || HANDLER.lock().unwrap_or_else(PoisonError::into_inner);
    if handler().replace(Box::new(handle)).is_none() {
        let mut signals = Signals::new(interrupts())?;
        thread::spawn(move || {
            signals.forever().for_each(|_| handler().iter_mut().for_each(|handle| handle()))
        });
    }
    Ok(())
}

/// The first interrupt has `stop` called, and the second ends the command.
pub fn stop_on_interrupt(stop: impl Fn() + Send + 'static) -> io::Result<()> {
    on_interrupt(move || {
        if IS_STOPPING.swap(true, Relaxed) {
            warn("left without waiting; what had arrived stays");
            std::process::exit(1);
        }
        warn("stopping; interrupt again to leave at once");
        stop();
    })
}

/// Whether that first interrupt has come.
pub fn is_stopping() -> bool {
    IS_STOPPING.load(Relaxed)
}

/// Those of them that are not ignored, as far as Linux tells. A handler would undo that for a child too.
pub fn heeded(signals: impl IntoIterator<Item = i32>) -> Vec<i32> {
    let ignored = Status::from_file("/proc/self/status").map_or(0, |status| status.sigign);
    signals.into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0).collect()
}

/// Puts off Ctrl-Z and its like until no thread of a VM stands still for a sample.
pub fn suspend_between_samples() -> io::Result<()> {
    // No shell could resume the group that leads its session, so Linux drops these signals there.
    if getsid(None)? == getpgrp() {
        return Ok(());
    }
    let mut signals = Signals::new(heeded([SIGTSTP, SIGTTIN, SIGTTOU]))?;
    let suspend =
        |signal| _ = ferrotrace_outside::between_samples(|| emulate_default_handler(signal));
    thread::spawn(move || signals.forever().for_each(suspend));
    Ok(())
}
