//! Puts an event on a line: its time, its process, its indentation, its text and its duration.

use ferrotrace_analysis::Placement;
use ferrotrace_format::{Id, Kind, Parts, RecordKind};

use crate::line::Wording;
use crate::paint::{Colour, Painter};
use crate::text::{duration, time_of_day};

/// Deeper calls are not indented further, and say their depth.
const MAX_INDENT: usize = 30;

/// All that a line shows.
#[allow(missing_docs)]
pub struct Line<'a> {
    /// `None` in a file that has lost its clock.
    pub wall_time: Option<i64>,
    pub kind: Kind,
    pub tracee: Option<&'a Id>,
    /// The tracee's registered name.
    pub name: Option<&'a str>,
    pub parts: &'a Parts,
    pub placement: &'a Placement,
}

/// How lines and trees look where they are printed.
#[derive(Clone, Copy)]
pub struct Layout<'a> {
    /// What the device can show.
    pub painter: Painter,
    /// For a wall time, the seconds by which local time is ahead of UTC then.
    pub utc_offset: &'a dyn Fn(i64) -> i64,
}

impl Layout<'_> {
    /// The local time of day.
    pub fn clock(self, wall: Option<i64>) -> String {
        wall.map_or("??:??:??.??????".into(), |wall| time_of_day(wall, (self.utc_offset)(wall)))
    }

    /// A line of Ferrotrace's own, with no time.
    pub fn notice(self, text: &str) -> String {
        self.whole_line(Colour::Magenta, &format!("ferrotrace: {text}"))
    }

    /// Any text as a line.
    pub fn whole_line(self, colour: Colour, text: &str) -> String {
        let mut out = String::new();
        self.painter.paint(colour, text, &mut out);
        out + "\n"
    }

    /// The event's line, and those of its stack if it has one. Each ends in a newline.
    pub fn line(self, wording: Wording, line: &Line) -> String {
        let (text, below) = wording.event(line.kind, line.parts, line.placement);
        let (painter, mut out) = (self.painter, String::new());
        painter.paint(Colour::Faint, &self.clock(line.wall_time), &mut out);
        out.push(' ');
        if let Some(tracee) = line.tracee.filter(|_| line.kind != Kind::Record) {
            let name = line.name.map(|name| format!(" {name} ")).unwrap_or_default();
            painter.paint(Colour::Cyan, &(wording.writer.process(tracee) + &name), &mut out);
            let depth = if wording.tree { line.placement.depth } else { 0 };
            out += &" ".repeat(1 + 2 * depth.min(MAX_INDENT));
            if depth > MAX_INDENT {
                out += &format!("({depth}) ");
            }
        }
        let colour = match line.kind {
            Kind::Record => Colour::Magenta,
            Kind::ExceptionFrom => Colour::Red,
            _ => Colour::Plain,
        };
        painter.paint(colour, &text, &mut out);
        if let Some(took) = line.placement.duration {
            out += "  ";
            painter.paint(Colour::Yellow, &duration(took), &mut out);
        }
        let is_table =
            line.kind == Kind::Record && line.parts.record_kind() == Some(RecordKind::Stats);
        for text in below {
            out += if is_table { "\n" } else { "\n                    " };
            painter.paint(if is_table { Colour::Plain } else { Colour::Faint }, &text, &mut out);
        }
        out + "\n"
    }
}
