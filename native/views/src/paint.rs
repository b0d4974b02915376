//! Makes text safe for a terminal, and colours it.

use std::fmt::Write;

use crate::text::harmless;

/// How a piece of text looks. The numbers are the terminal's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Colour {
    Plain = 0,
    Bold = 1,
    Faint = 2,
    Red = 31,
    Yellow = 33,
    Magenta = 35,
    Cyan = 36,
}

/// What the device that is printed to can show.
#[derive(Debug, Clone, Copy)]
pub struct Painter {
    /// Whether it takes a terminal's colours.
    pub colour: bool,
    /// Whether it takes characters beyond Latin-1.
    pub unicode: bool,
}

impl Painter {
    /// Appends the text. Nothing that was traced can steer the terminal after this.
    pub fn paint(self, colour: Colour, text: &str, out: &mut String) {
        let is_coloured = self.colour && colour != Colour::Plain;
        if is_coloured {
            let _ = write!(out, "\x1b[{}m", colour as u8);
        }
        if self.unicode {
            out.push_str(&harmless(text));
        } else {
            harmless(text).chars().for_each(|character| push_latin1(character, out));
        }
        if is_coloured {
            out.push_str("\x1b[0m");
        }
    }
}

fn push_latin1(character: char, out: &mut String) {
    match character {
        ..='ÿ' => out.push(character),
        '…' => out.push_str("..."),
        '├' | '│' => out.push('|'),
        '└' => out.push('`'),
        _ => _ = write!(out, "\\x{{{:X}}}", u32::from(character)),
    }
}
