//! Takes secrets out of a trace. A recorder's drain does that to each block before any destination
//! gets it, and a reader does the same to the blocks of a file. docs/secrets.md has the rules.
//!
//! Each part uses only those listed before it:
//!
//! 1. `names` has the secret keys, and `code` the fields and arguments that have such a name.
//! 2. `text` finds secrets in text by their keys, and `known` by having seen them. `values` does both.
//! 3. `token`, `symbols`, `edits`, `run` and `repeats` read and change a block's bytes.
//! 4. `walk` goes through an event's terms. `cookie` looks for the node's cookie in older files.

mod code;
mod cookie;
mod edits;
mod known;
mod names;
mod repeats;
mod run;
mod symbols;
mod text;
mod token;
mod values;
mod walk;

pub use self::code::CodeWanted;
use self::code::SecretPlaces;
use self::cookie::CookieSearch;
use self::known::Keeping;
pub use self::names::SecretNames;
use self::symbols::Symbols;
use self::values::SecretValues;
use self::walk::Walk;
use crate::kinds::Kind;
use crate::layout::bytes::{Input, Result};
use crate::layout::keyed::Keyed;
use crate::layout::wire::head;
use crate::read::block::Block;
use crate::read::symbol::SymbolCache;
use crate::records::RecordKind;
use crate::term::{CutKind, Function, Term};
use crate::write::block_writer::{BlockWriter, Fields, Nameless, Shape};

/// A block's stream, sequence and two times.
const BLOCK_HEAD_BYTES: usize = 28;
/// The keys of a header that can have patterns, and so the values that those match.
const QUOTING_KEYS: [&str; 3] = ["spec", "options", "follow"];

/// Hides the secrets of one trace, and learns more of them as it goes.
pub struct Scrubber {
    values: SecretValues,
    code: SecretPlaces,
    cookies: CookieSearch,
    symbols: SymbolCache,
    scratch: Vec<u8>,
}

impl Scrubber {
    /// `None` if no key is secret.
    pub fn new(names: SecretNames) -> Option<Self> {
        if names.is_empty() {
            return None;
        }
        let (code, cookies, symbols, scratch) = Default::default();
        let mut scrubber =
            Scrubber { values: SecretValues::new(names), code, cookies, symbols, scratch };
        // This is what `erlang:set_cookie/2` sends, with a cookie that nobody could know before.
        scrubber.define_record("set_cookie", &["node".into(), "cookie".into()]);
        Some(scrubber)
    }

    /// Rises whenever something is learnt. A block that was scrubbed before that may still have it.
    pub fn revision(&self) -> u64 {
        self.values.revision
    }

    /// Under `common`, this atom is hidden wherever it stands, and so is its text.
    pub fn add_cookie(&mut self, cookie: &str) {
        self.values.add_cookie(cookie.as_bytes());
    }

    /// Under `common`, a key that the program calls secret counts too.
    pub fn declare_key(&mut self, name: String) {
        self.values.revision += u64::from(self.values.names.declare(name));
    }

    /// Learns the secrets in a block for good. The block has the node's configuration.
    pub fn learn_configuration(&mut self, mut block: Vec<u8>) {
        let wanted = self.take_wanted();
        self.values.keeping = Keeping::Always;
        self.scrub_once(&mut block);
        (self.values.keeping, self.code.wanted) = (Keeping::Recent, wanted);
    }

    /// Says what the fields of a record are called.
    pub fn define_record(&mut self, name: &str, fields: &[String]) {
        self.values.revision +=
            u64::from(self.code.define_record(name, fields, &self.values.names));
    }

    /// Says that a clause of a function has this name for its argument with this index.
    pub fn name_argument(
        &mut self,
        module: &str,
        (function, arity): (&str, u8),
        index: usize,
        name: &str,
    ) {
        if self.values.names.has(name.as_bytes()) {
            let function = Function { module: module.into(), name: function.into(), arity };
            self.code.define_argument(function, index);
            self.values.revision += 1;
        }
    }

    /// What the blocks since the last call have made worth knowing of the code.
    pub fn take_wanted(&mut self) -> CodeWanted {
        std::mem::take(&mut self.code.wanted)
    }

    /// Has each module that is called wanted once more.
    pub fn forget_modules(&mut self) {
        self.code.forget_modules();
    }

    /// Scrubs the payload of a block that is read from a file, and again if that has shown new secrets.
    pub fn scrub(&mut self, block: &mut Vec<u8>) {
        if let Ok(parsed) = Block::parse(block.clone(), &mut self.symbols) {
            self.cookies.take(parsed).iter().for_each(|cookie| self.add_cookie(cookie));
        }
        let revision = self.revision();
        self.scrub_once(block);
        if self.revision() != revision {
            self.scrub_once(block);
        }
    }

    /// Scrubs a block's payload. A secret that comes bare before it comes under its key is still there after this.
    pub fn scrub_once(&mut self, block: &mut Vec<u8>) {
        if self.rewrite(block) == Ok(true) {
            std::mem::swap(block, &mut self.scratch);
        }
    }

    /// Writes the block without its secrets to `scratch`. False if it has none.
    fn rewrite(&mut self, block: &[u8]) -> Result<bool> {
        let mut input = Input(block);
        input.take(BLOCK_HEAD_BYTES)?;
        let symbols =
            Symbols::read(&mut input, block.len(), &mut self.symbols, &self.values, &self.code)?;
        let events = block.len() - input.0.len()..block.len();
        let mut walk = Walk::new(symbols, &mut self.values, &mut self.code);
        // A reader stops at the first event whose head is malformed, so nothing after it is shown.
        let _ = walk_events(&mut walk, block, input);
        let is_clean =
            walk.edits.count() == 0 && !walk.symbols.verdicts.iter().any(|one| one.is_cookie);
        if !is_clean {
            self.scratch.clear();
            walk.symbols.erase_hidden().apply(block, 0..events.start, &mut self.scratch);
            walk.edits.apply(block, events, &mut self.scratch);
        }
        Ok(!is_clean)
    }

    /// A term that is in no block.
    pub fn scrub_term(&mut self, term: &Term) -> Term {
        let mut scrubbed = || {
            let mut writer =
                BlockWriter::new(Shape { bytes: 0, term_bytes: 0, event_symbols: 0 }).ok()?;
            writer.start(0, 0, 0);
            writer.begin(Kind::Record, 0, 0, Fields::default());
            writer.atom(RecordKind::Mark.name());
            writer.term(term);
            writer.finish();
            let mut bytes = Vec::new();
            writer.encode(&Nameless, &mut bytes);
            self.scrub(&mut bytes);
            let mut block = Block::parse(bytes, &mut self.symbols).ok()?;
            block.advance().ok()?;
            Some(block.event().parts().ok()?.message)
        };
        scrubbed().unwrap_or_else(|| Term::cut(CutKind::Redacted, Term::Binary([].into()), None))
    }

    /// Text that is in no block, such as a process's label.
    pub fn scrub_text(&mut self, text: &mut String) {
        if let Some(scrubbed) = self.values.scrub(text.as_bytes()) {
            *text = String::from_utf8_lossy(&scrubbed).into();
        }
    }

    /// A header that was written without redaction.
    pub fn scrub_header(&mut self, header: &mut Keyed) {
        for (_, text) in header.iter_mut().filter(|(key, _)| QUOTING_KEYS.contains(&key.as_str())) {
            if let Some(shorter) = self.values.names.without_patterns(text) {
                *text = shorter;
            }
            self.scrub_text(text);
        }
    }
}

fn walk_events<'a>(walk: &mut Walk<'a>, block: &'a [u8], mut input: Input<'a>) -> Result<()> {
    let at = |input: &Input| block.len() - input.0.len();
    while let Ok(first) = input.byte() {
        if first & head::NEW_TRACEE != 0 {
            input.index()?;
        }
        input.short_varint()?;
        if first & head::SHORT != 0 {
            input.symbol()?;
            continue;
        }
        let length_start = at(&input);
        let length = input.sized()?.len();
        let (start, end) = (at(&input) - length, at(&input));
        if let Some(&kind) = Kind::ALL.get(usize::from(first & head::KIND)) {
            let number = walk.edits.begin_event(length_start..start);
            // Nor does a reader show anything of an event whose terms are malformed.
            let _ = walk.event(kind, &block[..end], start);
            walk.edits.end_event(number, length);
        }
    }
    Ok(())
}
