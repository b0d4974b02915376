//! Writes an event as a line, with its time, its process and its duration, and a call or a request as a tree.

use ferrotrace_analysis::calls::PlacedEvent;
use ferrotrace_analysis::requests::NamedRequest;
use ferrotrace_format::{Kind, RecordKind};
use ferrotrace_text::EventFormatter;
use ferrotrace_text::time::{TimeZone, local_zone, time_of_day};
use ferrotrace_text::units::duration;

use super::branch::Branch;
use super::describe::describe;
use super::entry::Entry;
use super::paint::{Colour, Painter};
use super::{request, tree};

/// Deeper calls are not indented further, and say their depth.
const MAX_INDENT: usize = 30;

/// How lines and trees look where they are printed.
#[derive(Clone, Copy)]
pub struct Layout<'a> {
    /// What the device can show.
    pub painter: Painter,
    /// That of the times.
    pub zone: &'a TimeZone,
}

impl Layout<'_> {
    /// With this machine's time zone.
    pub fn local(painter: Painter) -> Self {
        Layout { painter, zone: local_zone() }
    }

    /// The time of day.
    pub fn clock(self, wall: Option<i64>) -> String {
        wall.map_or("??:??:??.??????".into(), |wall| time_of_day(wall, self.zone))
    }

    /// Each of its lines ends in a newline.
    pub fn entry(self, formatter: EventFormatter, entry: &Entry) -> String {
        match entry {
            Entry::Event(event) => self.line(formatter, event),
            Entry::Request(named) => self.request(formatter, named),
            Entry::Tree(root) => self
                .dated(tree::branch(formatter, root, None), root.has_clock.then_some(root.start)),
        }
    }

    /// A row for the entry call, and for the steps below it.
    pub fn request(self, formatter: EventFormatter, named: &NamedRequest) -> String {
        let start = named.request.has_clock.then_some(named.request.entry().start);
        self.dated(request::root(named, formatter), start)
    }

    fn dated(self, mut root: Branch, start: Option<i64>) -> String {
        root.notes.push(format!("at {}", self.clock(start)));
        self.painter.draw(&root)
    }

    /// The event's line, and those of its stack if it has one.
    pub fn line(self, formatter: EventFormatter, event: &PlacedEvent) -> String {
        let (text, below) = describe(formatter, event.kind, &event.parts, &event.placement);
        let (painter, mut out) = (self.painter, String::new());
        painter.paint(Colour::Faint, &self.clock(event.wall_time), &mut out);
        out.push(' ');
        if let Some(tracee) = event.tracee.as_ref().filter(|_| event.kind != Kind::Record) {
            let name = event.name.as_ref().map(|name| format!(" {name} ")).unwrap_or_default();
            painter.paint(Colour::Cyan, &(formatter.names().process(tracee) + &name), &mut out);
            let depth = if formatter.tree { event.placement.depth } else { 0 };
            out += &" ".repeat(1 + 2 * depth.min(MAX_INDENT));
            if depth > MAX_INDENT {
                out += &format!("({depth}) ");
            }
        }
        let colour = match event.kind {
            Kind::Record => Colour::Magenta,
            Kind::ExceptionFrom => Colour::Red,
            _ => Colour::Plain,
        };
        painter.paint(colour, &text, &mut out);
        if let Some(took) = event.placement.duration {
            out += "  ";
            painter.paint(Colour::Yellow, &duration(took), &mut out);
        }
        let is_table =
            event.kind == Kind::Record && event.parts.record_kind() == Some(RecordKind::Stats);
        for text in below {
            out += if is_table { "\n" } else { "\n                    " };
            painter.paint(if is_table { Colour::Plain } else { Colour::Faint }, &text, &mut out);
        }
        out + "\n"
    }
}
