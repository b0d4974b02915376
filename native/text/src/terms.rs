//! Writes terms in Erlang's or Elixir's syntax, on one line and within a width.

use ferrotrace_format::{Cut, CutKind, RecordDefinitions, Term};
use num_bigint::{BigInt, Sign};

use crate::escape::is_control;
use crate::fields::{self, Preferences};
use crate::names::{NameFormatter, Syntax, elixir_alias};
use crate::table::width;

/// Writing an integer in decimal takes quadratic time. No recorder keeps one as big as this.
const MAX_DIGITS: usize = 8192;
/// The least room for the chosen fields of a struct.
const CHOSEN_ROOM: usize = 80;

/// Who writes an Elixir struct.
#[derive(Clone, Copy)]
pub enum Structs<'a> {
    /// The writer, field by field.
    ByFields,
    /// Elixir's `Inspect`, which may hide fields.
    Inspected {
        /// Gives what it has made of a term.
        inspect: &'a dyn Fn(&Term) -> Inspection,
        /// Whether it writes all other terms too.
        is_for_all: bool,
    },
}

/// What Elixir's `Inspect` has made of a term.
#[derive(Clone)]
pub enum Inspection {
    /// This text.
    Text(String),
    /// The struct is too long for its room, and hides no field, so the writer may choose among them.
    ByFields,
    /// It has failed, so only a struct's name may be shown.
    Hidden,
}

/// Writes terms.
#[derive(Clone, Copy)]
pub struct TermFormatter<'a> {
    /// How to write atoms and pids.
    pub names: NameFormatter<'a>,
    /// The records that are known, and the module from whose point of view they are looked up.
    pub records: Option<(&'a RecordDefinitions, &'a str)>,
    /// How to write structs.
    pub structs: Structs<'a>,
    /// What the user has asked for.
    pub preferences: Option<&'a Preferences>,
}

impl<'a> std::ops::Deref for TermFormatter<'a> {
    type Target = NameFormatter<'a>;

    fn deref(&self) -> &NameFormatter<'a> {
        &self.names
    }
}

fn struct_name(term: &Term) -> Option<&str> {
    term.get("__struct__")?.as_atom()
}

fn is_printable(character: char) -> bool {
    !is_control(character) || "\n\r\t\x1b".contains(character)
}

impl<'a> TermFormatter<'a> {
    /// A writer that knows nothing but the terms themselves.
    pub fn new(names: NameFormatter<'a>) -> Self {
        TermFormatter { names, records: None, structs: Structs::ByFields, preferences: None }
    }

    /// Short terms are shown whole, and the others share the room that is left.
    pub fn fit_all(self, terms: &[Term], room: usize) -> Vec<String> {
        let mut written: Vec<_> = terms.iter().map(|term| self.fit(term, room)).collect();
        let mut widths: Vec<_> = written.iter().map(|text| width(text)).collect();
        widths.sort_unstable();
        let (mut left, mut sharers) = (room, widths.len().max(1));
        for shortest in widths {
            if sharers > 1 && shortest * sharers <= left {
                (left, sharers) = (left - shortest, sharers - 1);
            }
        }
        for (text, term) in written
            .iter_mut()
            .zip(terms)
            .filter(|(text, _)| sharers > 1 && width(text) > left / sharers)
        {
            *text = self.fit(term, left / sharers);
        }
        written
    }

    /// A copy for `Inspect`, in which each cut term that has no parts is a `term` cut that holds
    /// its text. Cut lists, tuples and maps stay, as they may hold more structs.
    pub fn with_cuts_as_text(self, term: &Term, room: usize) -> Term {
        let inner = |term| self.with_cuts_as_text(term, room);
        match term {
            Term::Tuple(items) => Term::Tuple(items.iter().map(inner).collect()),
            Term::List(items) => Term::List(items.iter().map(inner).collect()),
            Term::Improper(items) => Term::Improper(items.iter().map(inner).collect()),
            Term::Map(pairs) => {
                Term::Map(pairs.iter().map(|(key, value)| (inner(key), inner(value))).collect())
            }
            Term::Cut(cut) => Term::Cut(Box::new(match cut.prefix {
                Term::Binary(_) => {
                    let text = Term::Binary(self.cut(cut, room).into_bytes().into());
                    Cut { kind: CutKind::Term, prefix: text, size: None }
                }
                _ => Cut { prefix: inner(&cut.prefix), ..**cut },
            })),
            other => other.clone(),
        }
    }

    /// A long atom or number can take more than its room, but not by much.
    pub fn fit(self, term: &Term, room: usize) -> String {
        let inspection = match self.structs {
            Structs::Inspected { inspect, is_for_all: true } if struct_name(term).is_none() => {
                inspect(term)
            }
            _ => Inspection::ByFields,
        };
        let mut text =
            if let Inspection::Text(text) = inspection { text } else { self.term(term, room) };
        if let Some((end, _)) = text.char_indices().nth(room + 40) {
            text.replace_range(end.., "…");
        }
        text
    }

    fn term(self, term: &Term, room: usize) -> String {
        if let Some(text) = struct_name(term).and_then(|name| self.special_struct(name, term, room))
        {
            return text;
        }
        match term {
            Term::Integer(value) => value.to_string(),
            Term::Big(_, digits) if digits.len() > MAX_DIGITS.min(room) => "<integer>".into(),
            Term::Big(negative, digits) => {
                BigInt::from_bytes_le(if *negative { Sign::Minus } else { Sign::Plus }, digits)
                    .to_string()
            }
            Term::Float(value) => match format!("{value:?}") {
                text if text.contains('.') => text,
                text => text.replace('e', ".0e"),
            },
            Term::Atom(name) => self.atom(name),
            Term::Binary(bytes) => self.binary(bytes, bytes.len() as u64, room),
            Term::Bits(bytes, bits) => self.bits(bytes, *bits, room),
            Term::Tuple(items) => self
                .record(items, room)
                .unwrap_or_else(|| format!("{{{}}}", self.items(items, room, None))),
            Term::List(items) => self.list(items, room, None),
            Term::Improper(items) => {
                let (items, tail) = items.split_at(items.len() - 1);
                format!(
                    "[{}{}{}]",
                    self.items(items, room, None),
                    self.either("|", " | "),
                    self.term(&tail[0], room / 2)
                )
            }
            Term::Map(pairs) => self.map(pairs, room, None),
            Term::Id(id) => self.id(id),
            Term::Export(function) => format!("{}{}", self.either("fun ", "&"), self.mfa(function)),
            Term::Cut(cut) => self.cut(cut, room),
        }
    }

    /// A struct of which some fields are chosen, or that `Inspect` writes.
    fn special_struct(self, name: &str, term: &Term, room: usize) -> Option<String> {
        let usual = || fields::usual_fields(name).filter(|_| !fields::fits(term, room));
        if let Some(chosen) = self.chosen_fields(name).or_else(usual) {
            let pair = |key| Some((Term::atom(key), term.get(key)?.clone()));
            let pairs = Vec::from_iter(["__struct__"].into_iter().chain(chosen).filter_map(pair));
            // These few are worth a little more than their room.
            return Some(self.pairs(pairs.iter().collect(), room.max(CHOSEN_ROOM), Some("")));
        }
        let Structs::Inspected { inspect, .. } = self.structs else { return None };
        // An implementation of `Inspect` cannot be given a struct that lacks fields.
        match if let Term::Map(_) = term { inspect(term) } else { Inspection::Hidden } {
            Inspection::Text(text) => Some(text),
            Inspection::ByFields => None,
            Inspection::Hidden => Some(format!("%{}{{…}}", self.atom(name))),
        }
    }

    fn chosen_fields(self, name: &str) -> Option<Vec<&'a str>> {
        self.preferences?.fields_of(name)
    }

    /// `#name{field = value}`, if the tuple is a record that is known.
    fn record(self, items: &[Term], room: usize) -> Option<String> {
        let ((records, module), (name, values)) = (self.records?, items.split_first()?);
        let name = name.as_atom()?;
        let all = records.fields(module, name, values.len())?.iter().zip(values);
        let find = |wanted| all.clone().find(|(field, _)| *field == wanted);
        let (fields, more) = match self.chosen_fields(name) {
            Some(chosen) => (Vec::from_iter(chosen.into_iter().filter_map(find)), Some("")),
            None => (all.collect(), None),
        };
        let written = self.join(&fields, room.saturating_sub(8), more, |(field, value), left| {
            format!("{} = {}", self.name(field), self.term(value, left.saturating_sub(8)))
        });
        Some(format!("#{}{{{written}}}", self.name(name)))
    }

    /// `more` says what follows an ellipsis, for items that are known to go on.
    fn join<T>(
        self,
        items: &[T],
        room: usize,
        more: Option<&str>,
        write: impl Fn(&T, usize) -> String,
    ) -> String {
        let (mut parts, mut left) = (Vec::new(), room.saturating_sub(2));
        for item in items {
            if left == 0 {
                break;
            }
            let text = write(item, left);
            left = left.saturating_sub(width(&text) + self.either(1, 2));
            parts.push(text);
        }
        if parts.len() < items.len() || more.is_some() {
            parts.push(format!("…{}", more.unwrap_or_default()));
        }
        parts.join(self.either(",", ", "))
    }

    fn items(self, items: &[Term], room: usize, more: Option<&str>) -> String {
        self.join(items, room, more, |item, left| self.term(item, left))
    }

    /// `key: value`, where Elixir would write that.
    fn keyword(self, key: &Term) -> Option<String> {
        let name = key
            .as_atom()
            .filter(|name| self.syntax == Syntax::Elixir && elixir_alias(name).is_none())?;
        Some(format!("{}: ", self.name(name)))
    }

    fn list(self, items: &[Term], room: usize, more: Option<&str>) -> String {
        let character = |item: &Term| match item {
            Term::Integer(code) => {
                char::from_u32((*code).try_into().ok()?).filter(|&one| is_printable(one))
            }
            _ => None,
        };
        // Any list of integers is some Unicode text. One with an ASCII letter in it probably is meant so.
        let is_text = |text: &String| {
            let wide = self.syntax != Syntax::Elixir
                && (text.chars().all(|one| one <= 'ÿ')
                    || text.contains(|one: char| one.is_ascii_alphabetic()));
            let is_wanted = !self.preferences.is_some_and(|asked| asked.has_no_strings);
            is_wanted && !text.is_empty() && (text.is_ascii() || wide)
        };
        if let Some(text) = items.iter().map(character).collect::<Option<String>>().filter(is_text)
        {
            let kept = room.saturating_sub(2).max(8);
            let ellipsis = if items.len() > kept || more.is_some() { "…" } else { "" };
            return format!(
                "{}{}{ellipsis}",
                self.either("", "~c"),
                self.quote(text.chars().take(kept), '"')
            );
        }
        let pairs = items.iter().map(|item| match item {
            Term::Tuple(pair) if pair.len() == 2 => Some((self.keyword(&pair[0])?, &pair[1])),
            _ => None,
        });
        match pairs.collect::<Option<Vec<_>>>() {
            Some(pairs) => format!(
                "[{}]",
                self.join(&pairs, room, more, |(key, value), left| key.clone()
                    + &self.term(value, left))
            ),
            None => format!("[{}]", self.items(items, room, more)),
        }
    }

    fn map(self, pairs: &[(Term, Term)], room: usize, more: Option<&str>) -> String {
        let mut fields = Vec::from_iter(pairs);
        // The VM's own order of atom keys differs from run to run.
        fields.sort_by_key(|(key, _)| {
            (!matches!(key, Term::Integer(_)), key.as_atom().is_none(), key.as_atom())
        });
        if more.is_some() || !fields::pairs_fit(pairs, room) {
            fields::sort_by_importance(&mut fields);
        }
        self.pairs(fields, room, more)
    }

    /// A map with its pairs in this order.
    fn pairs(self, mut fields: Vec<&(Term, Term)>, room: usize, more: Option<&str>) -> String {
        let name = fields.iter().find_map(|(key, value)| {
            value
                .as_atom()
                .filter(|_| self.syntax == Syntax::Elixir && key.as_atom() == Some("__struct__"))
        });
        fields.retain(|(key, _)| name.is_none() || key.as_atom() != Some("__struct__"));
        let keywords = fields.iter().all(|(key, _)| self.keyword(key).is_some());
        let written = self.join(&fields, room, more, |(key, value), left| {
            let key = self
                .keyword(key)
                .filter(|_| keywords)
                .unwrap_or_else(|| self.term(key, left / 2) + " => ");
            let value = self.term(value, left.saturating_sub(width(&key)));
            key + &value
        });
        format!(
            "{}{}{{{written}}}",
            self.either("#", "%"),
            name.map(|name| self.atom(name)).unwrap_or_default()
        )
    }

    fn binary(self, prefix: &[u8], size: u64, room: usize) -> String {
        let comma = self.either(",", ", ");
        let rest = |shown: usize| {
            if (shown as u64) < size { format!("{comma}…{size} bytes") } else { String::new() }
        };
        let text = match str::from_utf8(prefix) {
            Err(error) if error.error_len().is_none() && (prefix.len() as u64) < size => {
                str::from_utf8(&prefix[..error.valid_up_to()]).ok()
            }
            text => text.ok(),
        };
        let shortened = room.saturating_sub(18).max(12);
        match text.filter(|text| !text.is_empty() && text.chars().all(is_printable)) {
            Some(text) => {
                let kept: String = text
                    .chars()
                    .take(if width(text) + 6 <= room { room } else { shortened })
                    .collect();
                let (written, rest) = (self.quote(kept.chars(), '"'), rest(kept.len()));
                match self.syntax {
                    Syntax::Elixir if rest.is_empty() => written,
                    Syntax::Elixir => format!("{written} <> …{size} bytes"),
                    Syntax::Erlang | Syntax::Gleam if !kept.is_ascii() => {
                        format!("<<{written}/utf8{rest}>>")
                    }
                    _ => format!("<<{written}{rest}>>"),
                }
            }
            None if size == 0 => self.either("<<>>", "\"\"").into(),
            None if prefix.is_empty() => format!("<<…{size} bytes>>"),
            None => {
                let bytes: Vec<_> = prefix.iter().take(shortened / 3).map(u8::to_string).collect();
                format!("<<{}{}>>", bytes.join(comma), rest(bytes.len()))
            }
        }
    }

    fn bits(self, bytes: &[u8], bits: u8, room: usize) -> String {
        let mut parts: Vec<_> = bytes.iter().map(u8::to_string).collect();
        if let (Some(part), Some(last)) = (parts.last_mut(), bytes.last()) {
            let value = last >> (8 - bits);
            *part = self.either(format!("{value}:{bits}"), format!("{value}::size({bits})"));
        }
        format!("<<{}>>", self.join(&parts, room, None, |part, _| part.clone()))
    }

    fn cut(self, Cut { kind, prefix, size }: &Cut, room: usize) -> String {
        let size = size.unwrap_or(0);
        let inner = room.saturating_sub(18);
        match (kind, prefix) {
            (CutKind::Binary, Term::Binary(bytes)) => self.binary(bytes, size, room),
            (_, Term::List(items)) => self.list(items, room.saturating_sub(2), Some("")),
            (_, Term::Tuple(items)) => {
                format!("{{{}}}", self.items(items, inner, Some(&format!("{size} elements"))))
            }
            (_, Term::Map(pairs)) => self.map(pairs, inner, Some(&format!("{size} keys"))),
            (CutKind::Term, _) => "…".into(),
            (CutKind::Record, Term::Binary(name)) if !name.is_empty() => {
                String::from_utf8_lossy(name).into_owned() + "{…}"
            }
            (_, Term::Binary(name)) if !name.is_empty() => String::from_utf8_lossy(name).into(),
            _ => format!("<{}>", kind.name()),
        }
    }
}
