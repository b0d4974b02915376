//! How `profile` and `dump` get their traces: through a connection, or from outside where there can be none.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};
use ferrotrace_analysis::driver::Route;

use super::local_vm::LocalVm;
use super::message::Outcome;
use super::nodes::Nodes;
use super::outside::{self, Plan};
use super::results::Results;
use super::session::{self, Request};
use crate::signals;
use crate::terminal::warn;

#[derive(clap::Args)]
pub struct Reach {
    #[command(flatten)]
    pub nodes: Nodes,
    /// Run nothing in the VM, and read it from outside. That happens by itself where a VM on this machine has no name or does not answer
    #[arg(long, conflicts_with_all = ["address", "load"])]
    outside: bool,
}

impl Reach {
    /// The request is for a connection, and the plan says the same for reading from outside.
    pub fn record(&self, request: Request, plan: Plan, out: &mut dyn Write) -> Result<Results> {
        let (vm, output) =
            (self.nodes.local_vm()?, request.output.context("a trace needs a file")?);
        let from_outside = |vm: &LocalVm, why: &str| self.record_outside(vm, why, plan, output);
        let connected = match (&vm, self.outside) {
            (None, true) => {
                bail!("--outside is for one VM on this machine; choose it with --os-pid")
            }
            (Some(vm), true) => return from_outside(vm, ""),
            (Some(vm), _) if !vm.is_own() && self.nodes.has_os_pid() => {
                return from_outside(vm, ", as it is another user's or in a container");
            }
            _ => self.nodes.targets(),
        };
        let targets = match (connected, &vm) {
            (Err(_), Some(vm)) if vm.is_own() && vm.given_name().is_none() => {
                return from_outside(vm, ", as it has no name");
            }
            (targets, _) => targets?,
        };
        let results = session::run(&targets, request, None, out)?;
        let is_too_sick = |outcome: &Outcome| {
            matches!(outcome, Outcome::Failed { is_too_sick: true, file: None, .. })
        };
        match vm.filter(|_| results.nodes.values().any(is_too_sick) && !signals::is_stopping()) {
            Some(vm) => from_outside(&vm, " instead"),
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
