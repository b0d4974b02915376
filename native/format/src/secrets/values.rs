//! Puts the two ways of finding a secret in text together: by its key, and by knowing it.

use std::borrow::Cow;
use std::ops::Range;

use percent_encoding::percent_decode;

use super::known::{Keeping, KnownValues, is_token_like};
use super::names::{self, SecretNames};
use super::text::{self, Form, Found, MARKER};

/// The secret keys, and the values that have been seen under them.
pub struct SecretValues {
    pub names: SecretNames,
    known: KnownValues,
    /// The node's cookies. They are the only atoms that are secret wherever they stand.
    cookies: Vec<Box<[u8]>>,
    /// How what is learnt from now on is kept.
    pub keeping: Keeping,
    /// It rises with all that is learnt, as text that was scrubbed before may have that.
    pub revision: u64,
    found: Vec<Found>,
}

/// What a text has to hide.
#[derive(Default)]
pub struct Hidden {
    /// In order, and apart from each other.
    pub ranges: Vec<Range<usize>>,
    /// For a format of `io:format`: a bit for each argument that goes under a secret key.
    pub arguments: u64,
}

impl SecretValues {
    pub fn new(names: SecretNames) -> Self {
        let (known, cookies, found) = Default::default();
        SecretValues { names, known, cookies, keeping: Keeping::Recent, revision: 0, found }
    }

    pub fn add_cookie(&mut self, cookie: &[u8]) {
        if self.names.has_common() && !self.is_cookie(cookie) {
            self.cookies.push(cookie.into());
            self.known.learn(cookie, Keeping::Always);
            self.revision += 1;
        }
    }

    pub fn is_cookie(&self, name: &[u8]) -> bool {
        self.cookies.iter().any(|cookie| **cookie == *name)
    }

    /// Remembers a secret. The password `password` would hide that word wherever it is a key.
    pub fn learn(&mut self, value: &[u8]) {
        let is_plain_key = value.iter().all(u8::is_ascii_lowercase) && self.names.has(value);
        if !is_plain_key && self.known.learn(value, self.keeping) {
            self.revision += 1;
        }
    }

    /// Remembers a value that is near a secret, if it looks like one itself.
    pub fn learn_if_token(&mut self, value: &[u8]) {
        if is_token_like(value) {
            self.learn(value);
        }
    }

    fn learn_found(&mut self, text: &[u8], found: &Found) {
        let value = &text[found.value.clone()];
        let is_word = found.form == Form::Bare && value.iter().all(u8::is_ascii_alphabetic);
        // In "bad token: expired" the word is hidden, and in any other sentence it stays.
        let is_prose = is_word && text[..found.value.start].ends_with(b" ");
        if found.form == Form::Nested || is_prose || names::is_session(&text[found.key.clone()]) {
            return self.learn_if_token(value);
        }
        self.learn(value);
        if value.iter().any(|byte| b"%+".contains(byte)) {
            let spaced = value.iter().map(|&byte| if byte == b'+' { b' ' } else { byte });
            self.learn(&Cow::from(percent_decode(&Vec::from_iter(spaced))));
        }
    }

    /// Finds what a text has to hide, and learns it. `parts` are the ends of the binaries and strings
    /// that it was joined from, if there are several.
    pub fn find(&mut self, text: &[u8], parts: &[usize], hidden: &mut Hidden) {
        hidden.ranges.clear();
        hidden.arguments = 0;
        let mut found = std::mem::take(&mut self.found);
        if parts.is_empty() {
            text::find(text, &self.names, &mut found);
        } else {
            self.find_in_parts(text, parts, &mut found);
        }
        for secret in found.drain(..) {
            if secret.form == Form::Placeholder {
                // A format of any length would make counting its sequences take quadratic time.
                if hidden.arguments.count_ones() < 8 && secret.value.start < 4096 {
                    let number = text::argument_number(text, secret.value.start);
                    hidden.arguments |= 1u64.checked_shl(number as u32).unwrap_or(0);
                }
            } else {
                self.learn_found(text, &secret);
                hidden.ranges.push(secret.value);
            }
        }
        self.found = found;
        self.known.find(text, &mut hidden.ranges);
        if self.is_cookie(text) {
            hidden.ranges.push(0..text.len());
        }
        merge(&mut hidden.ranges);
    }

    /// A list can be one text, as iodata is, or several, as the lines of a file are. So each part is
    /// searched by itself, and the whole for the values that go on in a later part than their key.
    fn find_in_parts(&self, text: &[u8], ends: &[usize], found: &mut Vec<Found>) {
        text::find(text, &self.names, found);
        found.retain(|secret| {
            let part_end = ends[ends.partition_point(|&end| end <= secret.key.start)];
            let is_open = matches!(text[..part_end], [.., b' ' | b'=']);
            secret.form != Form::Bare || secret.value.start >= part_end || is_open
        });
        let mut start = 0;
        for &end in ends {
            let earlier = found.len();
            text::find(&text[start..end], &self.names, found);
            for Found { key, value, .. } in &mut found[earlier..] {
                *key = key.start + start..key.end + start;
                *value = value.start + start..value.end + start;
            }
            start = end;
        }
    }

    /// The text with a marker in place of each secret. `None` if it has none.
    pub fn scrub(&mut self, text: &[u8]) -> Option<Vec<u8>> {
        let mut hidden = Hidden::default();
        self.find(text, &[], &mut hidden);
        let mut scrubbed = Vec::new();
        write_part(text, 0..text.len(), &hidden.ranges, &mut scrubbed);
        (!hidden.ranges.is_empty()).then_some(scrubbed)
    }
}

fn merge(ranges: &mut Vec<Range<usize>>) {
    if ranges.len() > 1 {
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| {
            let is_joined = later.start <= earlier.end;
            if is_joined {
                earlier.end = earlier.end.max(later.end);
            }
            is_joined
        });
    }
}

/// The hidden ranges that reach into a part of their text.
pub fn overlapping<'a>(hidden: &'a [Range<usize>], part: &Range<usize>) -> &'a [Range<usize>] {
    let later = &hidden[hidden.partition_point(|range| range.end <= part.start)..];
    &later[..later.partition_point(|range| range.start < part.end)]
}

/// Appends a part of a text without what is hidden. A marker stands where a hidden range begins.
pub fn write_part(text: &[u8], part: Range<usize>, hidden: &[Range<usize>], out: &mut Vec<u8>) {
    let mut at = part.start;
    for range in overlapping(hidden, &part) {
        if range.start >= at {
            out.extend_from_slice(&text[at..range.start]);
            out.extend_from_slice(MARKER);
        }
        at = range.end.min(part.end);
    }
    out.extend_from_slice(&text[at..part.end]);
}
