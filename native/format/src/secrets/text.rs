//! Finds the values that stand under secret keys in text: a query string or a form, JSON, XML, HTTP
//! headers, a URL, a PEM file, or a term that Erlang or Elixir has printed.
//!
//! It goes once over the text. At each separator it looks back for a secret key, and only then ahead for
//! the end of the value. Text can be cut anywhere, so a value that is not closed runs to the end.

use std::ops::Range;

use memchr::memmem;

use super::names::{self, MAX_NAME, SecretNames};

/// What stands in text in place of a secret.
pub const MARKER: &[u8] = b"<redacted>";
/// Between a key and its separator there can be this many quotes, brackets and spaces.
const MAX_GAP: usize = 24;
/// How far after `://` a URL's password can end.
const MAX_AUTHORITY: usize = 512;

/// A secret in a text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Found {
    /// Its key, or the word that announces it.
    pub key: Range<usize>,
    pub value: Range<usize>,
    pub form: Form,
}

/// How a value is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// Nothing but the next delimiter says where it ends.
    Bare,
    /// It is what stands between quotes or tags.
    Quoted,
    /// A list, a tuple or a map, with its brackets.
    Nested,
    /// A control sequence of `io:format`. The secret is the argument that goes there.
    Placeholder,
}

/// Adds the secrets of the text to `found`, in order.
pub fn find(text: &[u8], names: &SecretNames, found: &mut Vec<Found>) {
    const IS_SEPARATOR: [bool; 256] = {
        let mut table = [false; 256];
        let (separators, mut index) = (b"=:,> %$", 0);
        while index < separators.len() {
            table[separators[index] as usize] = true;
            index += 1;
        }
        table
    };
    let mut at = 0;
    while let Some(skipped) = text[at..].iter().position(|&byte| IS_SEPARATOR[usize::from(byte)]) {
        let separator = at + skipped;
        at = separator + 1;
        if let Some(secret) = at_separator(text, separator, names) {
            at = at.max(secret.value.end);
            if !is_harmless(&text[secret.value.clone()]) {
                found.push(secret);
            }
        }
    }
}

/// Nothing, an SQL parameter, or what was redacted before.
fn is_harmless(value: &[u8]) -> bool {
    match value {
        b"" | b"?" | b"nil" | b"null" | b"undefined" | MARKER => true,
        [b'$', digits @ ..] => digits.len() <= 3 && digits.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}

#[inline]
fn at_separator(text: &[u8], at: usize, names: &SecretNames) -> Option<Found> {
    match text[at..] {
        [b' ', ..] if names.has_common() => after_word(text, at),
        [b':', b'/', b'/', ..] if names.has_common() => url_password(text, at),
        [b'$', ..] if names.has_common() => password_hash(text, at),
        [b'%', b'3', b'D' | b'd', ..] => encoded_parameter(text, at, names),
        [b',', ..] => pair(text, at, names),
        [b'>', ..] => xml_element(text, at, names),
        [b'=', ..] => assignment(text, at, names).or_else(|| multipart_field(text, at, names)),
        [b':', ..] => assignment(text, at, names),
        _ => None,
    }
}

fn is_letter(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-' || !byte.is_ascii()
}

/// The first place from `start` on whose byte `is_end`, or the end of the text.
fn until(text: &[u8], start: usize, is_end: impl Fn(u8) -> bool) -> usize {
    let rest = text.get(start..).unwrap_or_default();
    rest.iter().position(|&byte| is_end(byte)).map_or(text.len(), |length| start + length)
}

fn until_text(text: &[u8], start: usize, end: &[u8]) -> usize {
    memmem::find(&text[start..], end).map_or(text.len(), |length| start + length)
}

/// The name before a separator, if it is secret.
fn secret_key(text: &[u8], separator: usize, names: &SecretNames) -> Option<Range<usize>> {
    let mut end = separator;
    while separator - end < MAX_GAP {
        end -= match text[..end] {
            [.., b' ' | b'"' | b'\'' | b'\\' | b'>' | b']'] => 1,
            [.., b'%', b'5', b'D' | b'd'] => 3,
            _ => break,
        };
    }
    let letters = text[..end].iter().rev().take(MAX_NAME).take_while(|&&byte| is_letter(byte));
    let mut start = end - letters.count();
    // The digits of `%5B`, and the `n` of a printed `\n`, are no part of the name.
    match (&text[..start], &text[start..end]) {
        ([.., b'%'], [high, low, ..]) if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
            start += 2;
        }
        ([.., b'\\'], [b'n', ..]) => start += 1,
        _ => {}
    }
    (start < end && names.has(&text[start..end])).then_some(start..end)
}

/// `key=value`, `key: value`, `"key":value`, `key => value`, and Erlang's and SQL's comparisons.
fn assignment(text: &[u8], at: usize, names: &SecretNames) -> Option<Found> {
    let key = secret_key(text, at, names)?;
    let is_spaced = at > key.end;
    let operator: &[u8] = match text[at..] {
        [b':', b':', ..] => return None,
        [b'=', b':', b'=', ..] => b"=:=",
        [b':', b'=', ..] => b":=",
        [b'=', b'>', ..] => b"=>",
        [b'=', b'=', ..] => b"==",
        [b'=', ..] => b"=",
        _ => b":",
    };
    let after = at + operator.len();
    let is_parameter = operator == b"=" && !is_spaced;
    let start = if is_parameter { after } else { until(text, after, |byte| byte != b' ') };
    if operator == b":" && !is_spaced && start == after && is_function_name(&text[start..]) {
        return None;
    }
    let bare_end = || match operator {
        _ if is_parameter => parameter_end(text, start),
        b":" if starts_line(text, key.start) => until(text, start, |byte| b"\r\n".contains(&byte)),
        b":" if names::is_header(&text[key.clone()]) => {
            until(text, start, |byte| b"\r\n\\\"".contains(&byte))
        }
        _ => word_end(text, start),
    };
    let (mut value, form) = value(text, start, bare_end);
    if is_parameter && form == Form::Nested {
        value.end = parameter_end(text, value.end);
    }
    Some(Found { key, value, form })
}

fn starts_line(text: &[u8], at: usize) -> bool {
    matches!(text[..at], [] | [.., b'\n'])
}

/// What follows the colon of `user_session:init/1` or `api_token:new(`.
fn is_function_name(text: &[u8]) -> bool {
    let name = text.iter().take(MAX_NAME).take_while(|&&byte| is_letter(byte)).count();
    name > 0 && matches!(text[name..], [b'/', b'0'..=b'9', ..] | [b'(', ..])
}

/// A comma ends a parameter only before a space, as it can be part of a password.
fn parameter_end(text: &[u8], start: usize) -> usize {
    let end = until(text, start, |byte| byte.is_ascii_whitespace() || b"&;\"\\\0".contains(&byte));
    if end > start && text[end - 1..].starts_with(b", ") { end - 1 } else { end }
}

/// One word, or two where the first is the scheme of an `Authorization` header.
fn word_end(text: &[u8], start: usize) -> usize {
    let is_end = |byte: u8| byte.is_ascii_whitespace() || b",;&)]}\"\\\0".contains(&byte);
    let end = until(text, start, is_end);
    let is_scheme = [&b"bearer"[..], b"basic", b"token"]
        .iter()
        .any(|scheme| text[start..end].eq_ignore_ascii_case(scheme));
    if is_scheme && text.get(end) == Some(&b' ') { until(text, end + 1, is_end) } else { end }
}

/// The value that begins at `start`. `bare_end` gives its end if it has no quotes or brackets.
fn value(text: &[u8], start: usize, bare_end: impl Fn() -> usize) -> (Range<usize>, Form) {
    let rest = &text[start..];
    if rest.starts_with(MARKER) {
        return (start..start + MARKER.len(), Form::Quoted);
    }
    let sigil = if rest.starts_with(b"<<") || rest.starts_with(b"~c") { 2 } else { 0 };
    let (inside, end) = match rest[sigil..] {
        [quote @ (b'"' | b'\''), ..] => {
            (start + sigil + 1, closing_quote(text, start + sigil + 1, quote))
        }
        [b'\\', b'"', ..] => (start + sigil + 2, closing_escaped_quote(text, start + sigil + 2)),
        _ if is_nested(rest) => return (start..closing_bracket(text, start), Form::Nested),
        _ => match control_sequence(rest) {
            Some(length) => return (start..start + length, Form::Placeholder),
            None => return (start..bare_end(), Form::Bare),
        },
    };
    let is_placeholder = control_sequence(&text[inside..end]) == Some(end - inside);
    (inside..end, if is_placeholder { Form::Placeholder } else { Form::Quoted })
}

/// The length of the `~s`, `~tp` or `~0p` that the text begins with, where no word goes on after it.
fn control_sequence(text: &[u8]) -> Option<usize> {
    let modifiers = text.strip_prefix(b"~")?.iter().take(6);
    let end = 2 + modifiers.take_while(|byte| b"0123456789.tlk".contains(byte)).count();
    let is_control = b"spwPW".contains(text.get(end - 1)?);
    (is_control && !text.get(end).is_some_and(|&next| is_letter(next))).then_some(end)
}

/// Whether the text begins with a bracket, or with a map, a record or a struct.
fn is_nested(text: &[u8]) -> bool {
    match text {
        [b'{' | b'[' | b'(', ..] | [b'<', b'<', ..] => true,
        [b'#' | b'%', rest @ ..] => {
            let is_name = |byte: &&u8| is_letter(**byte) || **byte == b'.';
            rest.iter().take(MAX_NAME).find(|byte| !is_name(byte)) == Some(&b'{')
        }
        _ => false,
    }
}

fn closing_quote(text: &[u8], mut at: usize, quote: u8) -> usize {
    while let Some(&byte) = text.get(at).filter(|&&byte| byte != quote) {
        at += if byte == b'\\' { 2 } else { 1 };
    }
    at.min(text.len())
}

/// For a string inside a printed string, where a quote is `\"`, and an escaped one `\\\"`.
fn closing_escaped_quote(text: &[u8], mut at: usize) -> usize {
    loop {
        at += match text[at..] {
            [] | [b'\\', b'"', ..] => return at,
            [b'\\', b'\\', b'\\', _, ..] => 4,
            [b'\\', _, ..] => 2,
            _ => 1,
        };
    }
}

/// The place after the bracket that closes the first one from `at` on.
fn closing_bracket(text: &[u8], mut at: usize) -> usize {
    let mut depth = 0usize;
    while at < text.len() {
        let (length, is_closing) = match text[at..] {
            [b'"', ..] => (closing_quote(text, at + 1, b'"') + 1 - at, None),
            [b'\\', b'"', ..] => (closing_escaped_quote(text, at + 2) + 2 - at, None),
            [b'<', b'<', ..] => (2, Some(false)),
            [b'>', b'>', ..] => (2, Some(true)),
            [b'{' | b'[' | b'(', ..] => (1, Some(false)),
            [b'}' | b']' | b')', ..] => (1, Some(true)),
            _ => (1, None),
        };
        at += length;
        match is_closing {
            Some(true) if depth <= 1 => break,
            Some(true) => depth -= 1,
            Some(false) => depth += 1,
            None => {}
        }
    }
    at.min(text.len())
}

/// `{key,Value}`, `{:key, value}` and `{<<"key">>,Value}`.
fn pair(text: &[u8], comma: usize, names: &SecretNames) -> Option<Found> {
    let key = secret_key(text, comma, names)?;
    let mut before = text[..key.start].iter().rev().take(MAX_GAP);
    if before.find(|byte| !b":\"'\\<~c".contains(byte)) != Some(&b'{') {
        return None;
    }
    let start = until(text, comma + 1, |byte| !byte.is_ascii_whitespace());
    let (value, form) = value(text, start, || word_end(text, start));
    Some(Found { key, value, form })
}

/// `<key>value</key>`.
fn xml_element(text: &[u8], bracket: usize, names: &SecretNames) -> Option<Found> {
    let key = secret_key(text, bracket, names).filter(|key| key.end == bracket)?;
    let mut before = text[..key.start].iter().rev().take(MAX_GAP);
    if before.find(|&&byte| !is_letter(byte) && byte != b':') != Some(&b'<') {
        return None;
    }
    Some(Found { key, value: bracket + 1..until_text(text, bracket, b"</"), form: Form::Quoted })
}

/// `key%3Dvalue%26`, in a URL that is itself a parameter.
fn encoded_parameter(text: &[u8], at: usize, names: &SecretNames) -> Option<Found> {
    let (key, start) = (secret_key(text, at, names)?, at + 3);
    let mut end = start;
    while end < text.len() && !text[end..].starts_with(b"%26") && !b"& \"\r\n".contains(&text[end])
    {
        end += 1;
    }
    Some(Found { key, value: start..end, form: Form::Bare })
}

/// `name="key"`, an empty line, and the value, in `multipart/form-data`.
fn multipart_field(text: &[u8], at: usize, names: &SecretNames) -> Option<Found> {
    if !text[..at].ends_with(b" name") || text.get(at + 1) != Some(&b'"') {
        return None;
    }
    let key = at + 2..until(&text[..text.len().min(at + MAX_NAME)], at + 2, |byte| byte == b'"');
    if !text[key.end..].starts_with(b"\"\r\n\r\n") || !names.has(&text[key.clone()]) {
        return None;
    }
    let start = key.end + 5;
    Some(Found { key, value: start..until_text(text, start, b"\r\n--"), form: Form::Quoted })
}

/// `scheme://user:password@host`.
fn url_password(text: &[u8], colon: usize) -> Option<Found> {
    let (start, near) = (colon + 3, &text[..text.len().min(colon + MAX_AUTHORITY)]);
    let end = until(near, start, |byte| byte.is_ascii_whitespace() || b"/\"".contains(&byte));
    let user_end = until(&text[..end], start, |byte| byte == b':');
    let password_end = user_end + text[user_end..end].iter().rposition(|&byte| byte == b'@')?;
    Some(Found { key: colon..start, value: user_end + 1..password_end, form: Form::Quoted })
}

/// `$2b$12$…` and the like, as a database's row has it.
fn password_hash(text: &[u8], dollar: usize) -> Option<Found> {
    const SCHEMES: [&[u8]; 6] = [b"$2a$", b"$2b$", b"$2y$", b"$argon2", b"$pbkdf2", b"$scrypt"];
    SCHEMES.iter().find(|scheme| text[dollar..].starts_with(scheme))?;
    let start = until(text, dollar + 1, |byte| !is_letter(byte)) + 1;
    let is_end = |byte: u8| !byte.is_ascii_alphanumeric() && !b"$./+=,".contains(&byte);
    let value = start..until(text, start, is_end);
    (text.get(start - 1) == Some(&b'$')).then_some(Found {
        key: dollar..start,
        value,
        form: Form::Quoted,
    })
}

/// What `Bearer` announces, and the private key of a PEM file.
#[inline]
fn after_word(text: &[u8], space: usize) -> Option<Found> {
    const PEM_END: &[u8] = b" KEY-----";
    match text[..space] {
        [.., b'B' | b'b', b'e', b'a', b'r', b'e', b'r'] => {
            let value = space + 1..word_end(text, space + 1);
            // "Bearer token is missing" has none.
            let is_token = value.len() >= 16 || text[value.clone()].iter().any(u8::is_ascii_digit);
            is_token.then_some(Found { key: space - 6..space, value, form: Form::Bare })
        }
        [.., b'P', b'R', b'I', b'V', b'A', b'T', b'E'] if text[space..].starts_with(PEM_END) => {
            memmem::find(&text[space.saturating_sub(MAX_GAP)..space], b"BEGIN")?;
            let start = space + PEM_END.len();
            let value = start..until_text(text, start, b"-----END");
            Some(Found { key: space - 7..space, value, form: Form::Quoted })
        }
        _ => None,
    }
}

/// Which argument the control sequence at this place of a format takes, counting from zero.
pub fn argument_number(format: &[u8], at: usize) -> usize {
    let (mut bytes, mut number) = (format[..at].iter(), 0);
    while bytes.any(|&byte| byte == b'~') {
        number += match bytes.find(|byte| !b"0123456789.-tlk".contains(byte)) {
            None | Some(b'~' | b'n') => 0,
            Some(b'P' | b'W' | b'X' | b'x') => 2,
            Some(_) => 1,
        };
    }
    number
}
