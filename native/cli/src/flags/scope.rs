//! The flags that choose processes and a stretch of time.

use std::convert::Infallible;

use ferrotrace_analysis::driver::{Moment, Scope, bare_process};

use super::time::parse_moment;

#[derive(clap::Args)]
pub struct ScopeFlags {
    /// Only these processes or ports: <0.89.0>, 0.89.0, or a registered name
    #[arg(long, value_delimiter = ',', value_parser = process)]
    pid: Vec<String>,
    #[command(flatten)]
    times: TimeFlags,
}

#[derive(clap::Args)]
pub struct TimeFlags {
    /// From this offset from the start (1.5s), time of day (10:49:35) or RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    since: Option<Moment>,
    /// Up to this offset or time
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    until: Option<Moment>,
}

fn process(text: &str) -> Result<String, Infallible> {
    Ok(bare_process(text))
}

impl TimeFlags {
    /// With all processes.
    pub fn scope(&self) -> Scope {
        Scope { processes: Vec::new(), since: self.since, until: self.until }
    }
}

impl ScopeFlags {
    pub fn scope(&self) -> Scope {
        Scope { processes: self.pid.clone(), ..self.times.scope() }
    }
}
