//! The flags that say which values are redacted, and the warning about a file that has secrets.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use ferrotrace_format::{SecretNames, Term};

use crate::input::{Input, Next, warn};

/// So many events at the start of a file are searched for secrets.
const SEARCHED_EVENTS: usize = 500_000;
const NAMED_KEYS: usize = 5;

#[derive(clap::Args)]
pub struct Redaction {
    /// Leave out the values under these keys
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    redact: Vec<String>,
    /// And those under the usual keys of secrets, such as password. The default of follow, start and report
    #[arg(long)]
    redact_common: bool,
    /// Keep the values under those usual keys
    #[arg(long, conflicts_with = "redact_common")]
    no_redact: bool,
}

impl Redaction {
    fn keys(&self) -> impl Iterator<Item = &str> {
        self.redact.iter().map(|key| key.trim().trim_start_matches(':'))
    }

    fn has_common(&self, is_default: bool) -> bool {
        self.redact_common || is_default && !self.no_redact
    }

    /// Whether the user has said that the usual secrets are wanted.
    pub fn is_declined(&self) -> bool {
        self.no_redact
    }

    /// The option `redact`.
    pub fn term(&self, is_common_by_default: bool) -> Term {
        let keys = Term::List(self.keys().map(|key| Term::Binary(key.as_bytes().into())).collect());
        if self.has_common(is_common_by_default) {
            Term::Tuple(vec![Term::atom("common"), keys])
        } else {
            keys
        }
    }

    /// The same, for a file that is read.
    pub fn names(&self, is_common_by_default: bool) -> SecretNames {
        let keys = self.keys().map(String::from).collect();
        SecretNames::new(keys, self.has_common(is_common_by_default))
    }
}

/// Warns if a file has values under the usual keys of secrets.
pub fn warn_of_secrets(path: &Path) -> Result<()> {
    let (secrets, mut keys) = (SecretNames::new(Vec::new(), true), BTreeSet::new());
    let mut events = Input::new(vec![path.into()], false).quiet().open(false, false)?;
    for _ in 0..SEARCHED_EVENTS {
        let Next::Item(item) = events.next()? else { break };
        // The rest have no room for a key and a value.
        if item.event.size() > 3 {
            let _ = secrets.scrubbed(&item.event, &mut |key| _ = keys.insert(key));
        }
        if keys.len() >= NAMED_KEYS {
            break;
        }
    }
    if !keys.is_empty() {
        let (path, keys) = (path.display(), Vec::from_iter(keys).join(", "));
        warn(&format!(
            "{path} has values under {keys}; before you share it, run: \
             ferrotrace export --to ftr --redact-common -o scrubbed.ftr {path}"
        ));
    }
    Ok(())
}
