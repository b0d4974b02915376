//! The `ferrotrace` command: its flags, the terminal, and talking to nodes. It has no analysis of its own.

#![forbid(unsafe_code)]

mod commands;
mod files;
mod flags;
mod input;
mod live;
mod output;
mod remote;
mod signals;
mod stats;
mod terminal;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use crate::commands::Command;
use crate::flags::check::HasFindings;
use crate::remote::{CommandFailed, SeveralVms};

/// The exit code of a command that has to be given other flags.
const USAGE: u8 = 2;
/// That of `--check`, where there is a finding.
const FOUND: u8 = 3;

fn main() -> ExitCode {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let result = Command::given().and_then(|command| command.run(&mut out));
    let flushed = out.flush();
    if let Some(&CommandFailed(code)) = result.as_ref().err().and_then(|error| error.downcast_ref())
    {
        return ExitCode::from(code);
    }
    match result.and_then(|()| Ok(flushed?)) {
        Err(error) if error.is::<HasFindings>() => ExitCode::from(FOUND),
        Err(error) if !terminal::is_broken_pipe(&error) => {
            terminal::warn(&error.to_string());
            let Some(SeveralVms(choices)) = error.downcast_ref() else { return ExitCode::FAILURE };
            let _ = terminal::write_lines(choices, &mut io::stderr());
            ExitCode::from(USAGE)
        }
        _ => ExitCode::SUCCESS,
    }
}
