//! The Erlang runtime that the controller runs in: the `erl` on PATH, or that of a VM on this machine.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use ferrotrace_format::{Term, external};

use super::erl_flags;
use super::local_vm::LocalVm;

/// A small VM that listens nowhere, reads no cookie file and ignores Ctrl-C.
const FLAGS: [&str; 15] = [
    "+S",
    "2",
    "+SDio",
    "2",
    "+Q",
    "1024",
    "+sbwt",
    "none",
    "+Bi",
    "-noinput",
    "-nocookie",
    "-start_epmd",
    "false",
    "-dist_listen",
    "false",
];

pub fn has_erl_on_path() -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .any(|folder| folder.join("erl").is_file())
}

/// The command that starts a bare VM. It can leave a file in the folder.
pub fn command(vm: Option<&LocalVm>, folder: &Path) -> Result<Command> {
    let (mut command, mut names) = match vm {
        Some(vm) => {
            (of_vm(vm, folder)?, Vec::from_iter(vm.environment().into_iter().map(|(name, _)| name)))
        }
        None => (of_path(), Vec::new()),
    };
    names.extend(env::vars_os().map(|(name, _)| name));
    for name in names.iter().filter_map(|name| name.to_str()) {
        // Of these flags, the controller is given those that it needs.
        if erl_flags::VARIABLES.contains(&name)
            || name.starts_with("ERL_OTP")
            || name.ends_with("COOKIE")
        {
            command.env_remove(name);
        }
    }
    // A crash dump would have the cookie.
    command.args(FLAGS).env("ERL_CRASH_DUMP_BYTES", "0");
    Ok(command)
}

fn of_path() -> Command {
    let mut erl = Command::new("erl");
    erl.args(["-boot", "no_dot_erlang"]);
    erl
}

/// A release need not have a script `erl` that works, so this does what that would.
fn of_vm(vm: &LocalVm, folder: &Path) -> Result<Command> {
    let path = |flag| vm.working_folder().join(vm.flags.value(flag).unwrap_or_default());
    let (root, programs) = (path("-root"), path("-bindir"));
    let mut erlexec = Command::new(programs.join("erlexec"));
    erlexec.envs(vm.environment()).current_dir(vm.working_folder());
    erlexec
        .env("ROOTDIR", &root)
        .env("BINDIR", &programs)
        .env("EMU", "beam")
        .env("PROGNAME", "erl");
    let (theirs, ours) = (vm.boot_file(), folder.join("controller"));
    let script = vm.boot_script().and_then(|script| without_applications(&script)).with_context(|| {
        format!(
            "cannot read {}, from which the VM was started; run the command where the VM's files are, or give --node",
            theirs.display()
        )
    })?;
    fs::write(ours.with_extension("boot"), script)?;
    erlexec.arg("-boot").arg(ours);
    for variables in vm.flags.uses("-boot_var") {
        erlexec.arg("-boot_var").args(variables);
    }
    Ok(erlexec)
}

/// A boot script that starts only `kernel` and `stdlib`, and has the code path of the one that is given. So it
/// finds the node's `ssl`, and any module of the node's own for distribution.
fn without_applications(script: &Term) -> Option<Vec<u8>> {
    let [tag, name, steps] = script.fields() else { return None };
    let is_kept = |step: &&Term| match step.fields() {
        [tag, call] if tag.as_atom() == Some("apply") => {
            matches!(application(call), Some("kernel" | "stdlib"))
        }
        _ => true,
    };
    let steps = Term::List(steps.items().iter().filter(is_kept).cloned().collect());
    let mut bytes = vec![external::VERSION];
    external::write(&Term::Tuple(vec![tag.clone(), name.clone(), steps]), &mut bytes);
    Some(bytes)
}

/// The one that a call in a boot script loads or starts.
fn application(call: &Term) -> Option<&str> {
    let [module, _, arguments] = call.fields() else { return None };
    let first = arguments.items().first().filter(|_| module.as_atom() == Some("application"))?;
    first.fields().get(1).unwrap_or(first).as_atom()
}
