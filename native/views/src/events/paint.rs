//! Makes text safe for a terminal, and colours it.

use std::fmt::Write;

use ferrotrace_text::escape_controls;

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
    /// For a file, which takes any character and no colour.
    pub const PLAIN: Painter = Painter { colour: false, unicode: true };

    /// The text as a line, which ends in a newline.
    pub fn line(self, colour: Colour, text: &str) -> String {
        let mut out = String::new();
        self.paint(colour, text, &mut out);
        out + "\n"
    }

    /// Appends the text. Nothing that was traced can steer the terminal after this.
    pub fn paint(self, colour: Colour, text: &str, out: &mut String) {
        let is_coloured = self.colour && colour != Colour::Plain;
        if is_coloured {
            let _ = write!(out, "\x1b[{}m", colour as u8);
        }
        if self.unicode {
            out.push_str(&escape_controls(text));
        } else {
            escape_controls(text).chars().for_each(|character| push_latin1(character, out));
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
