//! Writes a decoded term to a block again.

use crate::block_writer::BlockWriter;
use crate::external;
use crate::term::Term;

impl BlockWriter {
    /// A term that was decoded before. This allocates, so callbacks do not call it.
    pub fn term(&mut self, term: &Term) {
        match term {
            Term::Integer(value) => self.integer(*value),
            Term::Float(value) => self.float(*value),
            Term::Atom(name) => self.atom(name),
            Term::Binary(bytes) => self.binary(bytes, bytes.len()),
            Term::List(items) if items.is_empty() => self.nil(),
            Term::Tuple(_) | Term::Map(_) => self.open(term, None),
            Term::List(_) => {
                self.open(term, None);
                self.end();
            }
            Term::Improper(items) => {
                self.list();
                for (index, item) in items.iter().enumerate() {
                    if index + 1 == items.len() {
                        self.tail();
                    }
                    self.term(item);
                }
            }
            Term::Cut(cut) => match (&cut.prefix, cut.size.map(|size| size as usize)) {
                (Term::Binary(start), Some(size)) => self.binary(start, size),
                (Term::Binary(name), None) => self.cut(cut.kind, name),
                (start, size) => {
                    self.open(start, size);
                    self.rest();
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
    fn open(&mut self, container: &Term, size: Option<usize>) {
        match container {
            Term::Map(pairs) => {
                self.map(size.unwrap_or(pairs.len()));
                pairs.iter().flat_map(|(key, value)| [key, value]).for_each(|part| self.term(part));
            }
            Term::Tuple(items) => {
                self.tuple(size.unwrap_or(items.len()));
                items.iter().for_each(|item| self.term(item));
            }
            list => {
                self.list();
                list.items().iter().for_each(|item| self.term(item));
            }
        }
    }
}
