//! Writes a decoded term to a block again.

use crate::layout::code::Code;
use crate::term::Term;
use crate::term::external;
use crate::write::block_writer::{BlockWriter, Word};

type WordOf<'a> = dyn FnMut(&Term) -> Option<Word> + 'a;

impl BlockWriter {
    /// A term that was decoded before. This allocates, so callbacks do not call it.
    pub fn term(&mut self, term: &Term) {
        self.term_with(term, &mut |_| None);
    }

    /// The same with a symbol for each part that `word_of` has a word for.
    pub(crate) fn term_with(&mut self, term: &Term, word_of: &mut WordOf) {
        if let Some(word) = word_of(term) {
            self.word(word);
            return;
        }
        match term {
            Term::Integer(value) => self.integer(*value),
            Term::Float(value) => self.float(*value),
            Term::Atom(name) => self.atom(name),
            Term::Binary(bytes) => self.binary(bytes, bytes.len()),
            Term::List(items) if items.is_empty() => self.put(Code::NIL),
            Term::Tuple(_) | Term::Map(_) => self.open(term, None, word_of),
            Term::List(_) => {
                self.open(term, None, word_of);
                self.end();
            }
            Term::Improper(items) => {
                self.list();
                for (index, item) in items.iter().enumerate() {
                    if index + 1 == items.len() {
                        self.put(Code::TAIL);
                    }
                    self.term_with(item, word_of);
                }
            }
            Term::Cut(cut) => match (&cut.prefix, cut.size.map(|size| size as usize)) {
                (Term::Binary(start), Some(size)) => self.binary(start, size),
                (Term::Binary(name), None) => self.cut(cut.kind, name),
                (start, size) => {
                    self.open(start, size, word_of);
                    self.put(Code::REST);
                }
            },
            Term::Big(..) | Term::Bits(..) | Term::Id(_) | Term::Export(_) => {
                let mut bytes = Vec::new();
                external::write(term, &mut bytes);
                self.external(&bytes);
            }
        }
    }

    /// A container's start and its elements. One that was cut has a greater size than those.
    fn open(&mut self, container: &Term, size: Option<usize>, word_of: &mut WordOf) {
        match container {
            Term::Map(pairs) => {
                self.map(size.unwrap_or(pairs.len()));
                pairs
                    .iter()
                    .flat_map(|(key, value)| [key, value])
                    .for_each(|part| self.term_with(part, word_of));
            }
            Term::Tuple(items) => {
                self.tuple(size.unwrap_or(items.len()));
                items.iter().for_each(|item| self.term_with(item, word_of));
            }
            list => {
                self.list();
                list.items().iter().for_each(|item| self.term_with(item, word_of));
            }
        }
    }
}
