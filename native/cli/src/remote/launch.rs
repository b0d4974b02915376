//! `ferrotrace profile -- COMMAND…`: runs a command, and records the VM that it starts from outside.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};
use std::{fmt, fs, io, thread};

use anyhow::{Result, anyhow, bail};
use ferrotrace_outside::Refusal;
use rustix::process::{Pid, Signal, getpid, getsid, kill_process, test_kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::flag::register_conditional_default;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::local_vm::LocalVm;
use super::outside::{self, Plan};
use super::session;
use crate::flags::check::HasFindings;
use crate::signals;
use crate::terminal::warn;

/// How often the command's processes are searched for a VM, and how often one that is starting is tried.
const POLLING: Duration = Duration::from_millis(20);
/// While one is recorded, a search for others is less urgent.
const SEARCHING: Duration = Duration::from_secs(1);
/// A VM whose layout cannot be confirmed after so long is not just starting.
const STARTING: Duration = Duration::from_secs(30);
/// Nearly every VM has started after so long.
const STARTED: Duration = Duration::from_secs(2);
/// The `si_code` of a signal that Linux itself has sent, as it does for the terminal.
const FROM_THE_KERNEL: i32 = 0x80;

/// The exit code of a command that has not succeeded, which becomes ours.
#[derive(Debug)]
pub struct CommandFailed(pub u8);

impl fmt::Display for CommandFailed {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "the command has ended with {}", self.0)
    }
}

impl std::error::Error for CommandFailed {}

/// A command that has ended.
pub struct Launched {
    /// The trace of its VM, or why there is none.
    trace: Result<PathBuf>,
    status: ExitStatus,
}

impl Launched {
    /// Has the trace shown. A failure of the command comes before any other, with the code that a shell gives.
    pub fn conclude(self, show: impl FnOnce(PathBuf) -> Result<()>) -> Result<()> {
        let (status, shown) = (self.status, self.trace.and_then(show));
        match status.code().or(status.signal().map(|signal| 128 + signal)) {
            None | Some(0) => shown,
            Some(code) => {
                if let Some(error) = shown.err().filter(|error| !error.is::<HasFindings>()) {
                    warn(&error.to_string());
                }
                Err(CommandFailed(code as u8).into())
            }
        }
    }
}

/// Waits until the VM has started, and records it. Gives how long it has lived.
fn record(vm: &LocalVm, plan: Plan, path: &Path, has_ended: &AtomicBool) -> Result<Duration> {
    let (found, mut last) = (Instant::now(), None);
    let attached = loop {
        match outside::attach(vm) {
            Err(refusal @ Refusal::Unconfirmed(_))
                if found.elapsed() < STARTING && !has_ended.load(Relaxed) =>
            {
                last = Some(refusal);
                thread::sleep(POLLING.max(found.elapsed() / 5))
            }
            Err(Refusal::Gone | Refusal::Unconfirmed(_)) if found.elapsed() < STARTING => {
                let why =
                    last.filter(|_| found.elapsed() > STARTED).map(|last| format!(": {last}"));
                bail!("the command's VM ended before it could be read{}", why.unwrap_or_default());
            }
            attached => break attached.map_err(|refusal| outside::refused(vm, &refusal))?,
        }
    };
    outside::record((vm, attached), plan, (path, false), || has_ended.load(Relaxed))?;
    let is_alive =
        || Pid::from_raw(vm.pid as i32).is_some_and(|pid| test_kill_process(pid).is_ok());
    while is_alive() && !has_ended.load(Relaxed) {
        thread::sleep(POLLING);
    }
    Ok(found.elapsed())
}

/// What the terminal sends reaches the command too, as that is in this process group, but for a hangup, which goes to
/// the leader of the session alone. Other signals are passed on.
fn pass_signals_on(signals: &mut SignalsInfo<WithRawSiginfo>, child: &Child) {
    for sent in signals.pending() {
        let is_own_hangup = sent.si_signo == SIGHUP && getsid(None) == Ok(getpid());
        if sent.si_code == FROM_THE_KERNEL && !is_own_hangup {
            continue;
        }
        let _ = Signal::from_named_raw(sent.si_signo)
            .map(|signal| kill_process(Pid::from_child(child), signal));
    }
}

/// A wrapper may start other VMs first, as `gleam run` does to compile. The trace is of the one that has run longest.
/// It goes to `output`, which is checked before the command starts.
pub fn run(words: &[OsString], plan: Plan, (output, overwrite): (&Path, bool)) -> Result<Launched> {
    let path = session::place(output, "nonode@nohost", true, overwrite)?;
    let folder = tempfile::Builder::new()
        .prefix(".ferrotrace-")
        .tempdir_in(std::path::absolute(&path)?.with_file_name(""))?;
    let passed_on = signals::heeded([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2]);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(&passed_on)?;
    signals::suspend_between_samples()?;
    let mut child = Command::new(&words[0]).args(&words[1..]).spawn().map_err(|error| {
        warn(&format!("cannot run {}: {}", words[0].display(), error.kind()));
        CommandFailed(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
    })?;
    let has_ended = &AtomicBool::new(false);
    let (status, traces) = thread::scope(|scope| {
        let (mut recordings, mut searched) = (HashMap::new(), Instant::now());
        let status = loop {
            pass_signals_on(&mut signals, &child);
            if let Some(status) = child.try_wait().transpose() {
                break status;
            }
            let is_recording =
                recordings.values().any(|recording: &ScopedJoinHandle<_>| !recording.is_finished());
            let is_due = searched.elapsed() >= if is_recording { SEARCHING } else { POLLING };
            searched = if is_due { Instant::now() } else { searched };
            for vm in if is_due { LocalVm::under(child.id()) } else { Vec::new() } {
                let path = folder.path().join(vm.pid.to_string());
                let pid = vm.pid;
                let work = move || record(&vm, plan, &path, has_ended).map(|time| (time, path));
                recordings.entry(pid).or_insert_with(|| scope.spawn(work));
            }
            thread::sleep(POLLING);
        };
        has_ended.store(true, Relaxed);
        (
            status,
            Vec::from_iter(recordings.into_values().filter_map(|recording| recording.join().ok())),
        )
    });
    let count = traces.len();
    let longest = traces.into_iter().max_by_key(|trace| trace.as_ref().ok().cloned());
    let none = || {
        Err(anyhow!(
            "the command started no Erlang VM, or left it running in the background; profile that with --os-pid"
        ))
    };
    let trace = longest.unwrap_or_else(none).and_then(|(_, recorded)| {
        if count > 1 {
            warn(&format!("the command started {count} VMs; this is the one that ran longest"));
        }
        if !overwrite && path.exists() {
            let kept = folder.keep().join(recorded.file_name().unwrap_or_default());
            bail!("{} was made meanwhile, so the trace is in {}", path.display(), kept.display());
        }
        fs::rename(recorded, &path)?;
        Ok(path)
    });
    // From here on they are meant for this command again.
    for signal in passed_on {
        register_conditional_default(signal, Arc::new(AtomicBool::new(true)))?;
    }
    Ok(Launched { trace, status: status? })
}
