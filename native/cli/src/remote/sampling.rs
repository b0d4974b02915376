//! How `profile` and `dump` get their traces: through a connection, or from outside where there can be none.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};
use ferrotrace_analysis::driver::Route;

use super::local_vm::LocalVm;
use super::message::Outcome;
use super::nodes::{Nodes, Targets};
use super::outside::{self, Plan};
use super::results::Results;
use super::session::{self, Request};
use crate::signals;
use crate::terminal::warn;

#[derive(clap::Args, Clone)]
pub struct Reach {
    #[command(flatten)]
    pub nodes: Nodes,
    /// Run nothing in the VM, and read it from outside. That happens by itself where a VM on this machine has no name or does not answer
    #[arg(long, conflicts_with_all = ["address", "load"])]
    outside: bool,
}

/// How a node is reached.
pub enum Way {
    /// With the reason, as the end of a sentence.
    Outside(LocalVm, &'static str),
    /// With the VM that can be read from outside, should it be too sick.
    Connected(Box<Targets>, Option<LocalVm>),
}

impl Reach {
    pub fn way(&self) -> Result<Way> {
        match (self.nodes.local_vm()?, self.outside) {
            (None, true) => {
                bail!("--outside is for one VM on this machine; choose it with --os-pid")
            }
            (Some(vm), true) => Ok(Way::Outside(vm, "")),
            (Some(vm), _) if !vm.is_own() && self.nodes.has_os_pid() => {
                Ok(Way::Outside(vm, ", as it is another user's or in a container"))
            }
            (vm, _) => match (self.nodes.targets(), vm) {
                (Err(_), Some(vm)) if vm.is_own() && vm.given_name().is_none() => {
                    Ok(Way::Outside(vm, ", as it has no name"))
                }
                (targets, vm) => Ok(Way::Connected(targets?.into(), vm)),
            },
        }
    }

    /// The request is for a connection, and the plan says the same for reading from outside.
    pub fn record(&self, request: Request, plan: Plan, out: &mut dyn Write) -> Result<Results> {
        let output = request.output.context("a trace needs a file")?;
        let (targets, vm) = match self.way()? {
            Way::Outside(vm, why) => return self.record_outside(&vm, why, plan, output),
            Way::Connected(targets, vm) => (targets, vm),
        };
        let results = session::run(&targets, request, None, out)?;
        let is_too_sick = |outcome: &Outcome| {
            matches!(outcome, Outcome::Failed { is_too_sick: true, file: None, .. })
        };
        match vm.filter(|_| results.nodes.values().any(is_too_sick) && !signals::is_stopping()) {
            Some(vm) => self.record_outside(&vm, " instead", plan, output),
            None => Ok(results),
        }
    }

    fn record_outside(
        &self,
        vm: &LocalVm,
        why: &str,
        plan: Plan,
        (output, overwrite): (&Path, bool),
    ) -> Result<Results> {
        let path = session::place(output, &outside::name_of(vm), true, overwrite)?;
        signals::suspend_between_samples()?;
        let attached = outside::attach(vm).map_err(|refusal| outside::refused(vm, &refusal))?;
        signals::stop_on_interrupt(|| ())?;
        warn(&format!(
            "reading the VM with the process id {} from outside{why}; Ctrl-C stops",
            vm.pid
        ));
        outside::record((vm, attached), plan, (&path, overwrite), signals::is_stopping)?;
        let mut results = Results::new(Route::default(), self.nodes.json);
        results.files.push(path);
        Ok(results)
    }
}
