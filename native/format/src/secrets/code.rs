//! What the program's code says of secrets: which fields of its records, and which arguments of its
//! functions, have a secret name.

use rustc_hash::{FxHashMap, FxHashSet};

use super::names::SecretNames;
use crate::term::Function;

/// Past so many definitions of either kind, no more are learnt.
const MAX_DEFINITIONS: usize = 50_000;

/// When a value is hidden.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Secrecy {
    Never,
    /// Its place is only likely to be secret, so it is hidden if it is a binary or a string.
    IfText,
    Always,
}

/// The fields of each record with one name. They differ in their number.
pub type Layouts = Vec<Vec<Secrecy>>;

/// What a scrubber would like to be told of the code, for the events that it has seen.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct CodeWanted {
    /// Modules whose calls have had arguments.
    pub modules: Vec<String>,
    /// Whether there was a tuple that can be a record.
    pub records: bool,
}

#[derive(Default)]
pub struct SecretPlaces {
    records: FxHashMap<Box<[u8]>, Layouts>,
    /// Only the functions that have a secret argument.
    functions: FxHashMap<Function, Vec<Secrecy>>,
    modules_seen: FxHashSet<Box<str>>,
    pub wanted: CodeWanted,
}

impl SecretPlaces {
    /// Several modules can each have a record of this name and size. Where they disagree, a tuple may
    /// be either. False if no secret field is new.
    pub fn define_record(&mut self, name: &str, fields: &[String], names: &SecretNames) -> bool {
        if self.records.len() >= MAX_DEFINITIONS {
            return false;
        }
        let secrecy = |field: &String| match names.has(field.as_bytes()) {
            true => Secrecy::Always,
            false => Secrecy::Never,
        };
        let layout = Vec::from_iter(fields.iter().map(secrecy));
        let has_secret = layout.contains(&Secrecy::Always);
        let layouts = self.records.entry(name.as_bytes().into()).or_default();
        match layouts.iter_mut().find(|known| known.len() == layout.len()) {
            Some(known) if *known == layout => return false,
            Some(known) => {
                let differing = known.iter_mut().zip(layout).filter(|(old, new)| **old != *new);
                differing.for_each(|(old, _)| *old = Secrecy::IfText);
            }
            None => layouts.push(layout),
        }
        has_secret
    }

    /// A parser's `Token` is no secret, so an argument is hidden only if it is text.
    pub fn define_argument(&mut self, function: Function, index: usize) {
        if self.functions.len() < MAX_DEFINITIONS && index < function.arity.into() {
            let arity = function.arity.into();
            self.functions.entry(function).or_insert(vec![Secrecy::Never; arity])[index] =
                Secrecy::IfText;
        }
    }

    /// Empty unless a record of this name has a secret field.
    pub fn records(&self, name: &[u8]) -> &[Vec<Secrecy>] {
        let has_secret =
            |layouts: &&Layouts| layouts.iter().flatten().any(|&one| one != Secrecy::Never);
        self.records.get(name).filter(has_secret).map_or(&[], Vec::as_slice)
    }

    pub fn arguments(&self, function: &Function) -> &[Secrecy] {
        self.functions.get(function).map_or(&[], Vec::as_slice)
    }

    pub fn want_module(&mut self, module: &str) {
        if self.modules_seen.len() < MAX_DEFINITIONS && !self.modules_seen.contains(module) {
            self.modules_seen.insert(module.into());
            self.wanted.modules.push(module.into());
        }
    }

    /// Has every module asked for again, as the code has changed.
    pub fn forget_modules(&mut self) {
        self.modules_seen.clear();
    }
}
