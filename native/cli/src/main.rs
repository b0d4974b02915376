//! The `ferrotrace` command.

#![forbid(unsafe_code)]

mod filter;
mod info;
mod input;
mod json;
mod line;
mod print;
mod syntax;
mod text;
mod time;

use std::io::{self, BufWriter, ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;

const EXAMPLES: &str = "Reads the trace files that Ferrotrace records in an Erlang VM.

Examples:
  ferrotrace info run.ftr
  ferrotrace print run.ftr --only 'shop:*' --slower-than 20ms
  ferrotrace print crash-*.ftr --around-trigger
  ferrotrace print --follow run-0.ftr";

#[derive(Parser)]
#[command(name = "ferrotrace", version, about = EXAMPLES)]
enum Command {
    /// What a trace holds: its origin, time span, counts, gaps, and how it ended
    Info(info::Arguments),
    /// The events, in time order
    Print(Box<print::Arguments>),
}

fn main() -> ExitCode {
    let command = Command::parse();
    let colour = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let result = match command {
        Command::Info(arguments) => info::run(&arguments, &mut out),
        Command::Print(arguments) => print::run(&arguments, colour, &mut out),
    };
    let flushed = out.flush();
    match result.and_then(|()| Ok(flushed?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            input::warn(&error.to_string());
            ExitCode::FAILURE
        }
    }
}
