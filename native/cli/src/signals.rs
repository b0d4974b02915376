//! What the command does when it is told to end.

use std::io;
use std::process::Command;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// Under `nohup` that signal is ignored, and a handler would undo this. A child inherits it, and so tells.
fn ignores_hangup() -> bool {
    Command::new("/bin/sh").args(["-c", "kill -HUP $$"]).status().is_ok_and(|end| end.success())
}

/// Has `handle` called, on a thread of its own, in place of each signal that would end the command.
pub fn on_interrupt(mut handle: impl FnMut() + Send + 'static) -> io::Result<()> {
    let hangup = (!ignores_hangup()).then_some(SIGHUP);
    let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hangup))?;
    std::thread::spawn(move || signals.forever().for_each(|_| handle()));
    Ok(())
}
