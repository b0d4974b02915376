//! The frames that are about a trace rather than part of it.

use std::collections::HashMap;
use std::sync::Arc;

use super::definitions::{Definition, RecordDefinitions};
use crate::layout::bytes::{Input, Malformed, Result};
use crate::layout::frame::FrameKind;
use crate::layout::keyed::{Keyed, Names, Totals, decode};
use crate::secrets::Scrubber;
use crate::term::{Id, Term, external};

/// The most processes whose names a reader keeps.
const MAX_NAMES: usize = 50_000;

/// What a reader has learnt about its trace so far.
#[derive(Debug, Default, Clone)]
pub struct Meta {
    /// The latest file's header. Empty if that was damaged.
    pub header: Keyed,
    /// The latest file's end, once it is read.
    pub end: Option<Keyed>,
    /// The counts of a trace that kept totals only.
    pub totals: Totals,
    /// Wall time less monotonic time, by the first clock frame. It orders traces from several VMs.
    pub first_offset: i64,
    /// The same, by the latest clock frame.
    pub offset: Option<i64>,
    /// The header's `trace`, which is the same in every file and snapshot of one trace.
    pub identity: u64,
    /// Whether the header has a `spec`: Ferrotrace set the VM up, and not its user.
    pub managed: bool,
    /// Whether the header has `call_tree`.
    pub call_tree: bool,
    /// Whether the header has `follow`.
    pub follows: bool,
    /// The definitions so far, and those that [`crate::Source::look_for_records`] has found.
    pub records: RecordDefinitions,
    names: HashMap<Arc<Id>, Keyed>,
}

impl Meta {
    pub(crate) fn absorb(
        &mut self,
        kind: FrameKind,
        payload: &[u8],
        mut scrubber: Option<&mut Scrubber>,
    ) -> Result<()> {
        match kind {
            FrameKind::Header => {
                self.header = decode(payload)?;
                scrubber.iter_mut().for_each(|scrubber| scrubber.scrub_header(&mut self.header));
                let trace = self.header.get("trace");
                self.identity =
                    trace.and_then(|hex| u64::from_str_radix(hex, 16).ok()).unwrap_or(0);
                self.managed = self.header.contains_key("spec");
                self.call_tree = self.header.contains_key("call_tree");
                self.follows = self.header.contains_key("follow");
            }
            FrameKind::End => self.end = Some(decode(payload)?),
            FrameKind::Totals => self.totals = decode(payload)?,
            FrameKind::Names => self.learn(decode(payload)?, scrubber)?,
            FrameKind::Records => {
                for definition in decode::<Vec<Definition>>(payload)? {
                    if let Some(scrubber) = &mut scrubber {
                        scrubber.define_record(&definition.1, &definition.2);
                    }
                    self.records.define(definition);
                }
            }
            FrameKind::Clock => {
                let [monotonic, wall] = Input(payload).times()?;
                let offset = wall.checked_sub(monotonic).ok_or(Malformed)?;
                if self.offset.replace(offset).is_none() {
                    self.first_offset = offset;
                }
            }
            FrameKind::Block | FrameKind::Watermark | FrameKind::Window | FrameKind::Ring => {}
        }
        Ok(())
    }

    fn learn(&mut self, names: Names, mut scrubber: Option<&mut Scrubber>) -> Result<()> {
        for (id, mut known) in names {
            let Term::Id(id) = external::parse(&id)? else { return Err(Malformed) };
            known.retain(|key, text| {
                matches!(&**key, "name" | "label" | "initial_call") && text.len() < 2100
            });
            if let Some((scrubber, label)) = scrubber.as_mut().zip(known.get_mut("label")) {
                scrubber.scrub_text(label);
            }
            if self.names.len() >= MAX_NAMES {
                // Short-lived processes make way; registered ones are few and stay.
                self.names.retain(|_, known| known.contains_key("name"));
                if self.names.len() > MAX_NAMES / 2 {
                    self.names.clear();
                }
            }
            self.names.insert(id, known);
        }
        Ok(())
    }

    /// What is known of a process: its registered `name`, its `label`, or its `initial_call`.
    pub fn process(&self, id: &Id, key: &str) -> Option<&str> {
        self.names.get(id)?.get(key).map(String::as_str)
    }

    pub(crate) fn description(&self, id: &Id) -> Option<&Keyed> {
        self.names.get(id)
    }

    pub(crate) fn described(&self) -> impl Iterator<Item = &Arc<Id>> {
        self.names.keys()
    }

    /// Whether the trace was made from Elixir, or from outside on a node that runs Elixir.
    pub fn is_elixir(&self) -> bool {
        self.header.get("language").is_some_and(|language| language == "elixir")
            || self.option("syntax") == Some("elixir")
    }

    /// Whether the VM was read from another OS process, with nothing running in it.
    pub fn is_from_outside(&self) -> bool {
        self.header.contains_key("outside")
    }

    /// Whether the node runs Gleam, and no Elixir.
    pub fn is_gleam(&self) -> bool {
        self.header.get("language").is_some_and(|language| language == "gleam")
    }

    /// The value of an option that is an atom or a flat list, as the header's `options` writes it.
    pub fn option(&self, key: &str) -> Option<&str> {
        let options = self.header.get("options")?;
        let (_, rest) = ["{", ","]
            .iter()
            .find_map(|before| options.split_once(&format!("{before}{key} => ")))?;
        let end = if rest.starts_with('[') {
            rest.find(']').map(|at| at + 1)
        } else {
            rest.find([',', '}'])
        };
        Some(&rest[..end?])
    }

    /// The bytes in a word of the traced VM.
    pub fn word_size(&self) -> i64 {
        if self.header.get("word_size").is_some_and(|size| size == "4") { 4 } else { 8 }
    }

    /// The definitions that all of these traces have so far.
    pub fn all_records(metas: &[&Meta]) -> RecordDefinitions {
        let mut records = RecordDefinitions::default();
        metas
            .iter()
            .flat_map(|meta| meta.records.definitions())
            .for_each(|one| records.define(one));
        records
    }

    /// The monotonic time at which the trace began.
    pub fn start(&self) -> Option<i64> {
        self.header.get("start")?.parse().ok()
    }

    /// The traced node.
    pub fn node(&self) -> &str {
        self.header.get("node").map_or("", String::as_str)
    }

    /// Why the latest file ends; `continued` if a rotation goes on in another.
    pub fn reason(&self) -> Option<&str> {
        self.end.as_ref()?.get("reason").map(String::as_str)
    }
}
