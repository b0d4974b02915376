//! Draws a finished call with what happened inside it.

use ferrotrace_analysis::{Node, Placement, What};
use ferrotrace_format::Kind;

use crate::layout::Layout;
use crate::line::Wording;
use crate::paint::Colour;
use crate::text::{duration, harmless, width};

/// Notes start in one column, unless a row is wider than this.
const NOTES_COLUMN: usize = 60;
const MAX_INDENT: usize = 40;

struct Row {
    duration: String,
    branches: String,
    text: String,
    colour: Colour,
    notes: Vec<String>,
}

impl Layout<'_> {
    /// A row for the root and for everything below it. Each ends in a newline.
    pub fn tree(self, wording: Wording, root: &Node) -> String {
        let mut rows = Vec::new();
        add_rows(wording, root, None, (String::new(), ""), &mut rows);
        rows[0].notes.push(format!("at {}", self.clock(root.has_clock.then_some(root.start))));
        let extent = |row: &Row| width(&row.branches) + width(&harmless(&row.text));
        let column = rows
            .iter()
            .map(extent)
            .filter(|&extent| extent <= NOTES_COLUMN)
            .max()
            .unwrap_or(0)
            .max(32);
        let mut out = String::new();
        for row in &rows {
            self.painter.paint(Colour::Yellow, &format!("{:>7} ", row.duration), &mut out);
            self.painter.paint(Colour::Faint, &row.branches, &mut out);
            self.painter.paint(row.colour, &row.text, &mut out);
            if !row.notes.is_empty() {
                out += &" ".repeat(2 + column.saturating_sub(extent(row)));
                self.painter.paint(Colour::Cyan, &row.notes.join("  "), &mut out);
            }
            out.push('\n');
        }
        out + if rows.len() > 1 { "\n" } else { "" }
    }
}

/// `trunk` is what the ancestors draw to the left, and `branch` this row's own part.
fn add_rows(
    wording: Wording,
    node: &Node,
    parent: Option<&Node>,
    (trunk, branch): (String, &str),
    rows: &mut Vec<Row>,
) {
    let (text, below, colour) = describe(wording, node);
    let duration = node.duration.filter(|&took| took > 0).map(duration).unwrap_or_default();
    rows.push(Row {
        duration,
        branches: format!("{trunk}{branch}"),
        text,
        colour,
        notes: notes(wording, node, parent),
    });
    let more = match branch {
        _ if width(&trunk) >= 2 * MAX_INDENT => "",
        "├ " => "│ ",
        "└ " => "  ",
        _ => "",
    };
    let trunk = trunk + more;
    rows.extend(below.into_iter().map(|text| Row {
        duration: String::new(),
        branches: format!("{trunk}    "),
        text,
        colour: Colour::Faint,
        notes: Vec::new(),
    }));
    for (index, child) in node.children.iter().enumerate() {
        let branch = if index + 1 == node.children.len() { "└ " } else { "├ " };
        add_rows(wording, child, Some(node), (trunk.clone(), branch), rows);
    }
}

fn describe(wording: Wording, node: &Node) -> (String, Vec<String>, Colour) {
    match &node.what {
        What::Skipped(count) => (format!("… {count} more"), Vec::new(), Colour::Faint),
        What::Request { server, name, request, .. } => {
            let server = name.as_ref().map_or_else(
                || wording.term(server),
                |name| wording.writer.registered(name).into(),
            );
            (format!("call {server} {}", wording.term(request)), Vec::new(), Colour::Bold)
        }
        What::Event { kind, parts, result } => {
            let (text, below) = wording.event(*kind, parts, &Placement::default());
            match result {
                Some((Kind::ExceptionFrom, raised)) => {
                    (format!("{text} {}", wording.raised(raised)), below, Colour::Red)
                }
                Some((_, value)) => {
                    (format!("{text} -> {}", wording.term(value)), below, Colour::Plain)
                }
                None if node.is_record() => (text, below, Colour::Magenta),
                None => (text, below, Colour::Plain),
            }
        }
    }
}

fn notes(wording: Wording, node: &Node, parent: Option<&Node>) -> Vec<String> {
    let process = node
        .process
        .as_ref()
        .filter(|_| parent.is_none_or(|parent| parent.process != node.process));
    let mut notes = Vec::from_iter(process.map(|id| {
        node.name.iter().fold(wording.writer.process(id), |pid, name| {
            format!("{pid} {}", wording.writer.registered(name))
        })
    }));
    let whole = node.duration.unwrap_or(0);
    // Waiting for a reply has a row of its own.
    let asks = node.children.iter().any(|child| matches!(child.what, What::Request { .. }));
    for (name, part) in [("waiting", if asks { 0 } else { node.own.waiting }), ("gc", node.own.gc)]
    {
        if part > whole / 5 {
            notes.push(if part > whole / 10 * 9 {
                name.into()
            } else {
                format!("{name} {}", duration(part))
            });
        }
    }
    notes.extend(node.origin.iter().map(|(sender, took)| {
        format!("sent by {} {} before", wording.writer.process(sender), duration(*took))
    }));
    if let What::Request { queued, .. } = node.what {
        notes.extend(queued.map(|queued| format!("queued {}", duration(queued))));
        notes.extend((!node.finished).then(|| "no reply by then".into()));
    } else if !node.finished {
        notes.push("unfinished".into());
    }
    notes
}
