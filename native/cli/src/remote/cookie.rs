//! Finds the distribution cookie, and keeps it out of process lists.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, anyhow, ensure};

pub const VARIABLES: [&str; 2] = ["FERROTRACE_COOKIE", "RELEASE_COOKIE"];

#[derive(clap::Args)]
pub struct Cookie {
    /// The nodes' cookie [default: $FERROTRACE_COOKIE, $RELEASE_COOKIE, or Erlang's own cookie file]
    #[arg(long, allow_hyphen_values = true)]
    cookie: Option<OsString>,
    /// A file that holds the cookie
    #[arg(long, value_name = "FILE", conflicts_with = "cookie")]
    cookie_file: Option<PathBuf>,
}

/// Starts this program again in place, with the cookie in its environment instead.
fn hide(cookie: &OsString) -> Result<Vec<u8>> {
    let (mut given, mut kept) = (env::args_os().skip(1), Vec::new());
    while let Some(argument) = given.next() {
        if argument == "--cookie" {
            given.next();
        } else if !argument.as_encoded_bytes().starts_with(b"--cookie=") {
            kept.push(argument);
        }
    }
    Err(Command::new(env::current_exe()?).args(kept).env(VARIABLES[0], cookie).exec().into())
}

fn usual_file() -> Option<Vec<u8>> {
    let home = env::home_dir()?;
    let config = env::var_os("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
    [home.clone(), config.join("erlang"), home.join("Library/Application Support/erlang")]
        .iter()
        .find_map(|folder| fs::read(folder.join(".erlang.cookie")).ok())
}

impl Cookie {
    pub fn read(&self) -> Result<Box<[u8]>> {
        let variable = || VARIABLES.iter().filter_map(env::var_os).find(|value| !value.is_empty());
        let cookie = match (&self.cookie, &self.cookie_file) {
            (Some(cookie), _) => hide(cookie)?,
            (_, Some(path)) => fs::read(path).map_err(|error| anyhow!("{}: {error}", path.display()))?,
            _ => variable().map(OsString::into_encoded_bytes).or_else(usual_file).ok_or(anyhow!(
                "there is no cookie; give --cookie-file, set FERROTRACE_COOKIE, or put it in ~/.erlang.cookie"
            ))?,
        };
        let cookie = cookie.trim_ascii();
        ensure!(
            (1..=255).contains(&cookie.len()),
            "a cookie has 1 to 255 characters, and this has {}",
            cookie.len()
        );
        Ok(cookie.into())
    }
}
