//! Finds the distribution cookie, and keeps it out of process lists.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, anyhow, ensure};

use super::local_vm::LocalVm;

const FLAG: &str = "cookie";
const OWN_VARIABLE: &str = "FERROTRACE_COOKIE";

#[derive(clap::Args, Clone)]
pub struct Cookie {
    /// The nodes' cookie [default: $FERROTRACE_COOKIE, that of the VM here, $RELEASE_COOKIE, or Erlang's own cookie file]
    #[arg(id = FLAG, long, value_name = "COOKIE", help_heading = super::nodes::REACHING, allow_hyphen_values = true)]
    _taken_by_hide: Option<OsString>,
    /// A file that holds the cookie
    #[arg(long, help_heading = super::nodes::REACHING, value_name = "FILE", conflicts_with = FLAG)]
    pub cookie_file: Option<PathBuf>,
}

/// If a command has been given the flag, this starts the program again in place, with the cookie in its environment
/// instead. So nothing may have been done before.
pub fn hide(command: &clap::ArgMatches) -> Result<()> {
    let Ok(Some(cookie)) = command.try_get_one::<OsString>(FLAG) else { return Ok(()) };
    let (mut given, mut kept) = (env::args_os().skip(1), Vec::new());
    while let Some(argument) = given.next() {
        if argument == "--cookie" {
            given.next();
        } else if !argument.as_encoded_bytes().starts_with(b"--cookie=") {
            kept.push(argument);
        }
    }
    Err(Command::new(env::current_exe()?).args(kept).env(OWN_VARIABLE, cookie).exec().into())
}

/// Where a VM with this environment finds its cookie.
fn usual_file(variable: impl Fn(&str) -> Option<OsString>) -> Option<Vec<u8>> {
    let home = PathBuf::from(variable("HOME")?);
    let config = variable("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
    [home.clone(), config.join("erlang"), home.join("Library/Application Support/erlang")]
        .iter()
        .find_map(|folder| fs::read(folder.join(".erlang.cookie")).ok())
}

fn variable(name: &str) -> Option<Vec<u8>> {
    env::var_os(name).filter(|value| !value.is_empty()).map(OsString::into_encoded_bytes)
}

fn of_vm(vm: &LocalVm) -> Option<Vec<u8>> {
    let environment = vm.environment();
    let variable = |wanted: &str| {
        environment.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.clone())
    };
    vm.given_cookie().or_else(|| usual_file(variable))
}

impl Cookie {
    /// Whether there is one without asking a VM. A file that is given can be a pipe, so that is not read here.
    pub fn is_known(&self) -> bool {
        self.cookie_file.is_some() || self.read(None).is_ok_and(|found| found.is_some())
    }

    /// `None` if there is none to be found.
    pub fn read(&self, vm: Option<&LocalVm>) -> Result<Option<Box<[u8]>>> {
        let found = match &self.cookie_file {
            Some(path) => {
                Some(fs::read(path).map_err(|error| anyhow!("{}: {error}", path.display()))?)
            }
            None => variable(OWN_VARIABLE)
                .or_else(|| of_vm(vm?))
                .or_else(|| variable("RELEASE_COOKIE"))
                .or_else(|| usual_file(|name| env::var_os(name))),
        };
        let Some(cookie) = found else { return Ok(None) };
        let cookie = cookie.trim_ascii();
        ensure!(
            (1..=255).contains(&cookie.len()),
            "a cookie has 1 to 255 characters, and this has {}",
            cookie.len()
        );
        Ok(Some(cookie.into()))
    }
}
