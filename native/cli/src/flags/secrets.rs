//! The flags that say which values are redacted.

use ferrotrace_format::{SecretNames, Term};

#[derive(clap::Args, Default)]
pub struct Redaction {
    /// Leave out the values under these keys too, beside the usual secrets
    #[arg(long, help_heading = "Secrets", value_name = "KEY", value_delimiter = ',')]
    redact: Vec<String>,
    /// Leave out the usual secrets, such as passwords and the node's cookie. This is the default
    #[arg(long, help_heading = "Secrets")]
    redact_common: bool,
    /// Keep the usual secrets
    #[arg(long, help_heading = "Secrets", conflicts_with = "redact_common")]
    no_redact: bool,
}

impl Redaction {
    fn keys(&self) -> impl Iterator<Item = &str> {
        self.redact.iter().map(|key| key.trim().trim_start_matches(':'))
    }

    /// The option `redact`.
    pub fn term(&self) -> Term {
        let keys = Term::List(self.keys().map(|key| Term::Binary(key.as_bytes().into())).collect());
        if self.no_redact { keys } else { Term::Tuple(vec![Term::atom("common"), keys]) }
    }

    /// The same, for a file that is read.
    pub fn names(&self) -> SecretNames {
        SecretNames::new(self.keys().map(String::from).collect(), !self.no_redact)
    }
}
