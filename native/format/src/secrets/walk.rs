//! Goes through the terms of a block's events, and notes the edits that hide their secrets.

use super::code::{Secrecy, SecretPlaces};
use super::edits::Edits;
use super::names::{self, MAX_NAME};
use super::repeats::{Earlier, Repeats};
use super::run::{Encoding, Learning, REDACTED, Run};
use super::symbols::{Symbols, Verdict, judge_atom};
use super::token::{self, Token};
use super::values::SecretValues;
use crate::kinds::Kind;
use crate::layout::bytes::{Input, Malformed, Result, ensure};
use crate::layout::wire::{MAX_DEPTH, field, tag};
use crate::read::symbol::Symbol;
use crate::read::term_decoder::TermDecoder;
use crate::records::RecordKind;
use crate::term::{CutKind, Term};

/// A little more than a reader decodes.
const MAX_NESTING: usize = MAX_DEPTH + 4;

/// What a key, a field's name or an argument's name says of a value.
#[derive(Clone, Copy)]
struct Place {
    secrecy: Secrecy,
    /// The place is a session's, which can have a harmless word.
    is_session: bool,
}

impl Place {
    const OPEN: Place = Place::new(Secrecy::Never);

    const fn new(secrecy: Secrecy) -> Self {
        Place { secrecy, is_session: false }
    }

    fn under(key: &[u8]) -> Self {
        Place { secrecy: Secrecy::Always, is_session: names::is_session(key) }
    }
}

pub struct Walk<'a> {
    pub symbols: Symbols,
    pub edits: Edits,
    values: &'a mut SecretValues,
    code: &'a mut SecretPlaces,
    /// The block up to the end of the current event, and what is left of that.
    block: &'a [u8],
    input: Input<'a>,
    run: Run,
    repeats: Repeats,
    /// Anything but `Nothing` inside a term that is hidden, which is read only to learn from it.
    learning: Learning,
    /// False in Ferrotrace's own records, whose keys are not the program's.
    judges_keys: bool,
    /// What the last text, if that is a format, says of the list that follows it.
    secret_arguments: u64,
}

impl<'a> Walk<'a> {
    pub fn new(symbols: Symbols, values: &'a mut SecretValues, code: &'a mut SecretPlaces) -> Self {
        Walk {
            symbols,
            edits: Edits::default(),
            values,
            code,
            block: &[],
            input: Input(&[]),
            run: Run::default(),
            repeats: Repeats::new(),
            learning: Learning::Nothing,
            judges_keys: true,
            secret_arguments: 0,
        }
    }

    /// Takes a long event, whose body is `block` from `start` on.
    pub fn event(&mut self, kind: Kind, block: &'a [u8], start: usize) -> Result<()> {
        (self.block, self.input) = (block, Input(&block[start..]));
        (self.learning, self.judges_keys) = (Learning::Nothing, true);
        self.run.clear();
        let fields = self.input.byte()?;
        if fields & field::CALLER != 0 {
            self.input.symbol()?;
        }
        if kind == Kind::Record {
            return self.record();
        }
        if kind.has_label() {
            self.term(0)?;
        }
        // The result of `get_token/0` is one.
        let has_secret_name = kind == Kind::ReturnFrom && self.next_verdict().is_key;
        self.term(0)?;
        match fields & field::EXTRA != 0 {
            true if kind == Kind::Telemetry => self.own_map(|walk, _| walk.term(1))?,
            true if has_secret_name => self.value(Place::new(Secrecy::IfText), 0)?,
            true => self.term(0)?,
            false => {}
        }
        for part in [field::MATCH_RESULT, field::SCHEDULER] {
            if fields & part != 0 {
                self.term(0)?;
            }
        }
        Ok(())
    }

    fn record(&mut self) -> Result<()> {
        let kind = self.next_atom().and_then(|name| str::from_utf8(name).ok());
        let kind = kind.and_then(RecordKind::from_name);
        self.own_atom()?;
        match kind {
            Some(RecordKind::Mark) | None => self.term(0),
            Some(RecordKind::Trigger | RecordKind::Stats | RecordKind::Details) => {
                self.own_map(|walk, _| walk.term(1))
            }
            Some(RecordKind::Updated) => self.own_map(|walk, is_changes| match is_changes {
                true => walk.changes(),
                false => walk.term(1),
            }),
            Some(_) => {
                self.judges_keys = false;
                self.term(0)
            }
        }
    }

    fn own_atom(&mut self) -> Result<()> {
        let before = self.input;
        match token::next(&mut self.input)? {
            Token::Symbol(index) => self.verdict(index).map(|verdict| verdict.is_kept = true),
            Token::Atom(_) => Ok(()),
            _ => {
                self.input = before;
                self.term(1)
            }
        }
    }

    /// A map whose keys are Ferrotrace's. `value` takes each value, and hears if its key is `changes`.
    fn own_map(&mut self, value: fn(&mut Self, bool) -> Result<()>) -> Result<()> {
        let Token::Map(size) = token::peek(self.input)? else { return self.term(0) };
        token::next(&mut self.input)?;
        for _ in 0..size {
            if self.input.skip(tag::REST) {
                break;
            }
            let is_changes = self.next_atom() == Some(b"changes");
            self.own_atom()?;
            value(self, is_changes)?;
        }
        Ok(())
    }

    /// An update whose spec has a secret in a pattern goes whole, as a guard can have the value too.
    fn changes(&mut self) -> Result<()> {
        let (start, edits) = (self.at(), self.edits.count());
        self.term(1)?;
        if self.edits.count() > edits {
            self.edits.truncate(edits);
            self.repeats.clear();
            self.redact_from(start);
        }
        Ok(())
    }

    #[inline(always)]
    fn at(&self) -> usize {
        self.block.len() - self.input.0.len()
    }

    #[inline(always)]
    fn verdict(&mut self, index: usize) -> Result<&mut Verdict> {
        self.symbols.verdicts.get_mut(index).ok_or(Malformed)
    }

    /// The name of the next term, if that is an atom.
    fn next_atom(&self) -> Option<&[u8]> {
        match token::peek(self.input).ok()? {
            Token::Atom(name) => Some(name),
            Token::Symbol(index) => match self.symbols.all.get(index)? {
                Symbol::Atom(name) => Some(name.as_bytes()),
                _ => None,
            },
            _ => None,
        }
    }

    /// What the next term means for those around it, if it is an atom or a function.
    #[inline]
    fn next_verdict(&self) -> Verdict {
        match token::peek(self.input) {
            Ok(Token::Symbol(index)) => {
                self.symbols.verdicts.get(index).copied().unwrap_or_default()
            }
            Ok(Token::Atom(name)) => judge_atom(name, self.values, self.code),
            _ => Verdict::default(),
        }
    }

    fn redact_from(&mut self, start: usize) {
        if self.learning == Learning::Nothing {
            self.edits.replace(start..self.at(), |out| out.extend(REDACTED));
        }
    }

    /// A whole term.
    #[inline]
    fn term(&mut self, depth: usize) -> Result<()> {
        self.secret_arguments = 0;
        self.element(depth)?;
        self.finish_run();
        Ok(())
    }

    #[inline(always)]
    fn finish_run(&mut self) {
        if !self.run.is_empty() {
            self.secret_arguments = self.run.finish(self.learning, self.values, &mut self.edits);
        }
    }

    /// A term whose text may go on in the next, as in a list.
    fn element(&mut self, depth: usize) -> Result<()> {
        let start = self.at();
        let token = token::next(&mut self.input)?;
        match token {
            Token::Binary(bytes, size) => {
                self.run.push(start..self.at(), bytes, Encoding::Binary(size));
                return Ok(());
            }
            Token::List => return self.list(0, depth + 1),
            Token::Nil => return Ok(()),
            _ => self.finish_run(),
        }
        let is_cookie = match token {
            Token::Tuple(_) | Token::Map(_) | Token::Call(_) => {
                return self.container(token, start, depth + 1);
            }
            Token::Symbol(index) => {
                let is_shown = self.learning == Learning::Nothing;
                let verdict = self.verdict(index)?;
                verdict.is_kept |= is_shown && !verdict.is_cookie;
                verdict.is_cookie
            }
            Token::Atom(name) => self.values.is_cookie(name),
            Token::End | Token::Tail | Token::Rest => return Err(Malformed),
            _ => false,
        };
        if is_cookie {
            self.redact_from(start);
        }
        Ok(())
    }

    /// The rest of a list. `secret` has a bit for each of its elements that a format puts under a secret key.
    fn list(&mut self, mut secret: u64, depth: usize) -> Result<()> {
        ensure(depth <= MAX_NESTING)?;
        loop {
            let (start, mut after) = (self.at(), self.input);
            match token::next(&mut after)? {
                Token::End | Token::Rest => {
                    self.input = after;
                    return Ok(());
                }
                Token::Tail => {
                    self.input = after;
                    return self.element(depth);
                }
                _ if secret != 0 => {
                    let secrecy = if secret & 1 == 1 { Secrecy::Always } else { Secrecy::Never };
                    self.value(Place::new(secrecy), depth)?;
                    secret >>= 1;
                }
                Token::Integer(0..0x80) if after.0.len() + 1 == self.input.0.len() => {
                    let text = token::ascii(&mut self.input);
                    self.run.push(start..self.at(), text, Encoding::Characters);
                }
                Token::Integer(code @ (0x80..0xd800 | 0xe000..=0x10_ffff)) => {
                    self.input = after;
                    let (character, buffer) = (char::from_u32(code as u32), &mut [0; 4]);
                    let text = character.ok_or(Malformed)?.encode_utf8(buffer).as_bytes();
                    self.run.push(start..self.at(), text, Encoding::Characters);
                }
                _ => self.element(depth)?,
            }
        }
    }

    /// A tuple, a map or a call, whose first token is read.
    fn container(&mut self, token: Token, start: usize, depth: usize) -> Result<()> {
        ensure(depth <= MAX_NESTING)?;
        let is_usual = self.learning == Learning::Nothing && self.judges_keys;
        if is_usual && let Some(earlier) = self.repeats.find(self.block, start) {
            self.edits.repeat(earlier.edits, start - earlier.place.start);
            self.input = Input(&self.block[start + earlier.place.len()..]);
            return Ok(());
        }
        let first_edit = self.edits.count();
        match token {
            Token::Map(size) => self.map(size, depth)?,
            Token::Tuple(size) => self.tuple(size, depth)?,
            Token::Call(function) => self.call(function, depth)?,
            _ => return Err(Malformed),
        }
        if is_usual {
            let (place, edits) = (start..self.at(), first_edit..self.edits.count());
            self.repeats.remember(self.block, Earlier { place, edits });
        }
        self.secret_arguments = 0;
        Ok(())
    }

    fn map(&mut self, size: u64, depth: usize) -> Result<()> {
        for _ in 0..size {
            if self.input.skip(tag::REST) {
                break;
            }
            let place = self.key(depth)?;
            self.value(place, depth)?;
        }
        Ok(())
    }

    /// A pair is a key and its value, and so are the first two elements of a map's iterator.
    fn tuple(&mut self, size: u64, depth: usize) -> Result<()> {
        if size == 0 || self.input.skip(tag::REST) {
            return Ok(());
        }
        let mut fields = Vec::new();
        if self.judges_keys && size > 1 && self.next_atom().is_some() {
            self.code.wanted.records = true;
            if self.next_verdict().has_secret_places {
                let layouts = self.code.records(self.next_atom().unwrap_or_default());
                let layout = layouts.iter().find(|layout| layout.len() as u64 == size - 1);
                fields = layout.cloned().unwrap_or_default();
            }
        }
        let after_key = self.key(depth)?;
        let is_keyed = after_key.secrecy != Secrecy::Never
            && (size == 2 || size == 3 && self.is_in_iterator());
        for index in 0..size - 1 {
            if self.input.skip(tag::REST) {
                break;
            }
            let place = match fields.get(index as usize) {
                _ if is_keyed && index == 0 => after_key,
                Some(&secrecy) => Place::new(secrecy),
                None => Place::OPEN,
            };
            self.value(place, depth)?;
        }
        Ok(())
    }

    /// Whether the term after the next is what follows a key and its value in the iterator of a map.
    #[cold]
    fn is_in_iterator(&self) -> bool {
        let mut decoder = TermDecoder::new(self.input, &self.symbols.all);
        if decoder.term().is_err() || decoder.input.skip(tag::REST) {
            return true;
        }
        match decoder.term() {
            Ok(Term::Atom(name)) => &*name == "none",
            Ok(Term::Tuple(items)) => items.len() == 3,
            Ok(Term::Improper(items)) => matches!(items[..], [_, Term::Map(_) | Term::Cut(_)]),
            // What was cut could have been any of these.
            Ok(Term::Cut(cut)) => matches!(cut.kind, CutKind::Tuple | CutKind::List),
            _ => false,
        }
    }

    /// An argument is secret by its name, or for following a secret key, as in `maps:put/3`.
    fn call(&mut self, index: usize, depth: usize) -> Result<()> {
        let Verdict { was_called, has_secret_places, .. } = *self.verdict(index)?;
        self.verdict(index)?.was_called = true;
        let function = Symbol::function(&self.symbols.all, index).ok_or(Malformed)?;
        if !was_called && function.arity > 0 {
            self.code.want_module(&function.module);
        }
        let named =
            if has_secret_places { self.code.arguments(function).to_vec() } else { Vec::new() };
        let mut after_key = Place::OPEN;
        for index in 0..usize::from(function.arity) {
            let place = match named.get(index) {
                Some(Secrecy::IfText) => Place::new(Secrecy::IfText),
                _ => after_key,
            };
            after_key = match self.judge_key() {
                key @ Place { secrecy: Secrecy::Always, .. } => {
                    Place { secrecy: Secrecy::IfText, ..key }
                }
                _ => Place::OPEN,
            };
            self.value(place, depth)?;
        }
        Ok(())
    }

    /// Takes a term, and says what it means as a key.
    #[inline]
    fn key(&mut self, depth: usize) -> Result<Place> {
        let place = self.judge_key();
        self.term(depth).map(|()| place)
    }

    /// A key that is cut can have been any, so it hides text.
    fn judge_key(&self) -> Place {
        let mut after = self.input;
        let by_name = |name: &[u8]| match self.values.names.has(name) {
            true => Place::under(name),
            false => Place::OPEN,
        };
        let place = match token::next(&mut after) {
            _ if !self.judges_keys => return Place::OPEN,
            Ok(Token::Symbol(_)) if self.next_verdict().is_key => {
                self.next_atom().map_or(Place::OPEN, by_name)
            }
            Ok(Token::Atom(name) | Token::Binary(name, None)) if name.len() <= MAX_NAME => {
                by_name(name)
            }
            Ok(Token::Binary(_, Some(size))) if size <= MAX_NAME as u64 => {
                Place::new(Secrecy::IfText)
            }
            Ok(Token::Cut(kind)) if kind == CutKind::Term as u8 => Place::new(Secrecy::IfText),
            Ok(Token::List) => match (token::ascii(&mut after), token::peek(after)) {
                (name, _) if name.len() > MAX_NAME => Place::OPEN,
                (name, Ok(Token::End)) => by_name(name),
                (_, Ok(Token::Rest)) => Place::new(Secrecy::IfText),
                _ => Place::OPEN,
            },
            _ => Place::OPEN,
        };
        if self.values.names.terms.is_empty() || !self.is_listed_term() {
            place
        } else {
            Place::new(Secrecy::Always)
        }
    }

    #[cold]
    fn is_listed_term(&self) -> bool {
        let key = TermDecoder::new(self.input, &self.symbols.all).term();
        key.is_ok_and(|key| self.values.names.terms.contains(&key))
    }

    /// Takes a term, and hides it if its place is secret.
    #[inline]
    fn value(&mut self, place: Place, depth: usize) -> Result<()> {
        match place.secrecy {
            Secrecy::Always => self.hide(place, depth),
            Secrecy::IfText if token::is_text(self.input) => self.hide(place, depth),
            _ if self.secret_arguments != 0 && self.input.skip(tag::LIST) => {
                let secret = std::mem::take(&mut self.secret_arguments);
                self.list(secret, depth + 1).map(|()| self.finish_run())
            }
            _ => self.term(depth),
        }
    }

    #[inline(never)]
    fn hide(&mut self, place: Place, depth: usize) -> Result<()> {
        let (start, outside) = (self.at(), self.learning);
        let is_itself_secret = token::is_text(self.input) && !place.is_session;
        self.learning = if is_itself_secret { Learning::All } else { Learning::Tokens };
        let taken = self.term(depth);
        self.learning = outside;
        if taken.is_ok() && self.block[start..self.at()] != REDACTED {
            self.redact_from(start);
        }
        taken
    }
}
