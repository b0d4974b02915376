//! `ferrotrace info`.

use std::io::Write;

use anyhow::Result;
use ferrotrace_views::info::{self, Census, Traces};

use crate::input::{Input, Next};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
}

pub fn run(Arguments { input }: &Arguments, out: &mut impl Write) -> Result<()> {
    let (mut events, mut census) = (input.open(false, true)?, Census::default());
    while let Next::Item(item) = events.next()? {
        census.take(&item);
    }
    let traces = Traces { all: events.files.traces().collect(), is_complete: events.is_complete() };
    input.show(|| info::as_json(&census, &traces), || info::as_text(&census, &traces), out)?;
    input.conclude(events)
}
