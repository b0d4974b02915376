//! Keeps traced text from steering a terminal, or from ending a line or a string.

use std::borrow::Cow;
use std::fmt::Write;

/// Control characters, those that break or reorder a line, and those that XML does not have.
pub fn is_control(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Writes each control character as `\x{1B}` or the like. Every line of output passes through here.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control) {
        return text.into();
    }
    let mut safe = String::new();
    for character in text.chars() {
        if is_control(character) {
            let _ = write!(safe, "\\x{{{:X}}}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    safe.into()
}

/// The text between quotes, with the escapes that Erlang and Elixir share.
pub fn quoted(text: impl IntoIterator<Item = char>, quote: char, out: &mut String) {
    out.push(quote);
    for character in text {
        match "\n\r\t\x1b".find(character).map(|index| b"nrte"[index]) {
            Some(letter) => out.extend(['\\', letter.into()]),
            None if character == quote || character == '\\' => out.extend(['\\', character]),
            None => out.push(character),
        }
    }
    out.push(quote);
}
