//! The definitions of Erlang records, by which a tuple is written with its fields' names.

use std::collections::BTreeMap;

/// Past this many, no more are learnt.
const MAX_RECORDS: usize = 8000;
const MAX_FIELDS: usize = 500;
const MAX_NAME: usize = 255;
/// So many modules have a record of their own by one of these names that it tells nothing.
const COMMON_NAMES: [&str; 10] =
    ["state", "st", "s", "data", "context", "ctx", "config", "options", "opts", "acc"];

/// A record's module, its name, and the names of its fields.
pub type Definition = (String, String, Vec<String>);

#[derive(Debug, Clone, PartialEq)]
struct Fields {
    module: String,
    fields: Vec<String>,
}

/// The records of the modules that have been looked in, by name.
#[derive(Debug, Default, Clone)]
pub struct RecordDefinitions {
    by_name: BTreeMap<String, Vec<Fields>>,
    count: usize,
}

impl RecordDefinitions {
    /// Adds one of a module's records.
    pub fn define(&mut self, (module, name, fields): Definition) {
        let is_real = fields.len() <= MAX_FIELDS
            && fields.iter().chain([&module, &name]).all(|name| name.len() <= MAX_NAME);
        if is_real && self.count < MAX_RECORDS {
            let (same_name, new) =
                (self.by_name.entry(name).or_default(), Fields { module, fields });
            if !same_name.contains(&new) {
                same_name.push(new);
                self.count += 1;
            }
        }
    }

    /// How many it has.
    pub fn count(&self) -> usize {
        self.count
    }

    /// All of them.
    pub fn definitions(&self) -> Vec<Definition> {
        let of_name = |(name, all): (&String, &Vec<Fields>)| {
            Vec::from_iter(
                all.iter().map(|one| (one.module.clone(), name.clone(), one.fields.clone())),
            )
        };
        self.by_name.iter().flat_map(of_name).collect()
    }

    /// The fields of the record with this name and so many fields, as `module` knows it. A module
    /// that does not define it may pass on another's, provided that all others agree on it and
    /// its name is no common one.
    pub fn fields(&self, module: &str, name: &str, count: usize) -> Option<&[String]> {
        let fitting = self.by_name.get(name)?.iter().filter(|known| known.fields.len() == count);
        if let Some(local) = fitting.clone().find(|known| known.module == module) {
            return Some(&local.fields);
        }
        let first = &fitting.clone().next().filter(|_| !COMMON_NAMES.contains(&name))?.fields;
        fitting.clone().all(|known| known.fields == *first).then_some(first)
    }
}
