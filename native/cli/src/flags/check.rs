//! `--check`, with which a script can tell a sick node from a healthy one.

use std::fmt;

use anyhow::{Result, ensure};
use ferrotrace_findings::{Case, Findings};

#[derive(clap::Args)]
pub struct Check {
    /// Exit with 3 if there is a finding
    #[arg(long)]
    check: bool,
}

/// The command has done its work, and has said what is wrong.
#[derive(Debug)]
pub struct HasFindings;

impl fmt::Display for HasFindings {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("there is a finding")
    }
}

impl Check {
    pub fn judge(&self, case: Case) -> Result<()> {
        ensure!(!self.check || Findings::of(case).all.is_empty(), HasFindings);
        Ok(())
    }
}
