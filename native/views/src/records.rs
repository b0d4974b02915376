//! The definitions of Erlang records, by which a tuple is written with its fields' names.

use std::collections::HashMap;

/// Past this many names, no more are learnt.
const MAX_RECORDS: usize = 4000;
/// So many modules have a record of their own by one of these names that it tells nothing.
const COMMON_NAMES: [&str; 10] =
    ["state", "st", "s", "data", "context", "ctx", "config", "options", "opts", "acc"];

struct Definition {
    module: String,
    fields: Vec<String>,
}

/// The records of the modules that have been looked in, by name.
#[derive(Default)]
pub struct Records(HashMap<String, Vec<Definition>>);

impl Records {
    /// Adds one of a module's records.
    pub fn define(&mut self, module: &str, name: String, fields: Vec<String>) {
        if self.0.len() < MAX_RECORDS {
            self.0.entry(name).or_default().push(Definition { module: module.into(), fields });
        }
    }

    /// The fields of the record with this name and so many fields, as `module` knows it. A module
    /// that does not define it may pass on another's, provided that all others agree on it and
    /// its name is no common one.
    pub fn fields(&self, module: &str, name: &str, count: usize) -> Option<&[String]> {
        let fitting = self.0.get(name)?.iter().filter(|known| known.fields.len() == count);
        if let Some(local) = fitting.clone().find(|known| known.module == module) {
            return Some(&local.fields);
        }
        let first = &fitting.clone().next().filter(|_| !COMMON_NAMES.contains(&name))?.fields;
        fitting.clone().all(|known| known.fields == *first).then_some(first)
    }
}
