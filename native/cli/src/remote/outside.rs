//! Records a VM on this machine from outside, with nothing running in it.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use ferrotrace_outside::{Attached, NewHeader, Options, Refusal};

use super::local_vm::LocalVm;
use super::nodes::host;
use super::session;

/// What is recorded.
#[derive(Clone, Copy)]
pub struct Plan {
    pub hertz: u32,
    /// The time between two looks at the processes. With none there is one, at the end.
    pub interval: Option<Duration>,
    pub max_time: Option<Duration>,
}

/// As far as its flags tell.
pub fn name_of(vm: &LocalVm) -> String {
    vm.name(&host()).or(vm.given_name().map(String::from)).unwrap_or("nonode@nohost".into())
}

pub fn attach(vm: &LocalVm) -> Result<Attached, Refusal> {
    Attached::new(vm.pid, &name_of(vm))
}

pub fn refused(vm: &LocalVm, refusal: &Refusal) -> anyhow::Error {
    anyhow!("cannot read the VM with the process id {} from outside: {refusal}", vm.pid)
}

/// A header says whose code each module is, and a VM that has just started goes on loading code.
fn replace_header(path: &Path, NewHeader { frame, replaces }: NewHeader) -> io::Result<()> {
    let (mut old, folder) = (File::open(path)?, std::path::absolute(path)?.with_file_name(""));
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    old.seek(SeekFrom::Start(replaces))?;
    new.write_all(&frame)?;
    io::copy(&mut old, &mut new)?;
    new.persist(path)?;
    Ok(())
}

impl Plan {
    pub fn options(self, vm: &LocalVm) -> Options {
        let Plan { hertz, interval, max_time } = self;
        Options { hertz, interval, max_time, boot_script: vm.boot_script(), host: host() }
    }
}

/// Writes the trace to a place that has been checked.
pub fn record(
    (vm, attached): (&LocalVm, Attached),
    plan: Plan,
    (path, overwrite): (&Path, bool),
    is_to_stop: impl Fn() -> bool,
) -> Result<()> {
    let options = plan.options(vm);
    let write = || {
        let header = attached.record(&options, session::create(path, overwrite)?, is_to_stop)?;
        header.map_or(Ok(()), |header| replace_header(path, header))
    };
    write().map_err(|error| anyhow!("cannot write {}: {error}", path.display()))
}
