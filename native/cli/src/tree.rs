//! `ferrotrace print --tree`: draws finished calls with what happened inside them.

use std::io::{self, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use ferrotrace_analysis::text::{duration, harmless, width};
use ferrotrace_analysis::{Node, Placement, Replay, Survey, Trees, What};
use ferrotrace_format::Kind;

use crate::input::{Next, warn};
use crate::line::Wording;
use crate::print::Layout;

/// Notes start in one column, unless a row is wider than this.
const NOTES_COLUMN: usize = 60;
const MAX_INDENT: usize = 40;

pub fn run(layout: &Layout, out: &mut impl Write) -> Result<()> {
    let arguments = layout.arguments;
    let mut events = arguments.input.open(false, !io::stdout().is_terminal())?;
    let survey = Survey::of(&arguments.input.files)?;
    let mut replay = Replay::new(Trees::new(arguments.slower_than), survey);
    let mut any = false;
    let mut draw = |trees: &mut Trees, home: &str| {
        trees.ready.drain(..).try_for_each(|root| {
            any |= !root.is_record();
            out.write_all(text(layout, arguments.wording(home), &root).as_bytes())
        })
    };
    while let Next::Item(item) = events.next()? {
        if let Some(until) = arguments.filter.scope.passed(&item) {
            replay.reach(until);
            break;
        }
        replay.observer.choose(arguments.admits(&item, &Placement::default()));
        replay.take(&item.event, item.meta);
        draw(&mut replay.observer, item.home)?;
    }
    replay.finish(events.metas());
    draw(&mut replay.observer, events.home())?;
    if !any && arguments.slower_than.is_some() {
        warn("no call was that slow; durations come from call_tree, or rules with '-> return'");
    } else if !any {
        warn("no event to show; 'ferrotrace info' says what the trace holds");
    }
    arguments.input.conclude(events)
}

struct Row {
    duration: String,
    branches: String,
    text: String,
    style: Style,
    notes: Vec<String>,
}

fn text(layout: &Layout, wording: Wording, root: &Node) -> String {
    let mut rows = Vec::new();
    add_rows(wording, root, None, (String::new(), ""), &mut rows);
    rows[0].notes.push(format!("at {}", layout.clock(root.start)));
    let extent = |row: &Row| width(&row.branches) + width(&harmless(&row.text));
    let column =
        rows.iter().map(extent).filter(|&extent| extent <= NOTES_COLUMN).max().unwrap_or(0).max(32);
    let mut out = String::new();
    for row in &rows {
        layout.paint(AnsiColor::Yellow.on_default(), &format!("{:>7} ", row.duration), &mut out);
        layout.paint(Style::new().dimmed(), &row.branches, &mut out);
        layout.paint(row.style, &row.text, &mut out);
        if !row.notes.is_empty() {
            out += &" ".repeat(2 + column.saturating_sub(extent(row)));
            layout.paint(AnsiColor::Cyan.on_default(), &row.notes.join("  "), &mut out);
        }
        out.push('\n');
    }
    out + if rows.len() > 1 { "\n" } else { "" }
}

/// `trunk` is what the ancestors draw to the left, and `branch` this row's own part.
fn add_rows(
    wording: Wording,
    node: &Node,
    parent: Option<&Node>,
    (trunk, branch): (String, &str),
    rows: &mut Vec<Row>,
) {
    let (text, below, style) = describe(wording, node);
    let duration = node.duration.filter(|&took| took > 0).map(duration).unwrap_or_default();
    rows.push(Row {
        duration,
        branches: format!("{trunk}{branch}"),
        text,
        style,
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
        style: Style::new().dimmed(),
        notes: Vec::new(),
    }));
    for (index, child) in node.children.iter().enumerate() {
        let branch = if index + 1 == node.children.len() { "└ " } else { "├ " };
        add_rows(wording, child, Some(node), (trunk.clone(), branch), rows);
    }
}

fn describe(wording: Wording, node: &Node) -> (String, Vec<String>, Style) {
    match &node.what {
        What::Skipped(count) => (format!("… {count} more"), Vec::new(), Style::new().dimmed()),
        What::Request { server, name, request, .. } => {
            let server = name.as_ref().map_or_else(
                || wording.term(server),
                |name| wording.writer.registered(name).into(),
            );
            (format!("call {server} {}", wording.term(request)), Vec::new(), Style::new().bold())
        }
        What::Event { kind, parts, result } => {
            let (text, below) = wording.event(*kind, parts, &Placement::default());
            match result {
                Some((Kind::ExceptionFrom, raised)) => (
                    format!("{text} {}", wording.raised(raised)),
                    below,
                    AnsiColor::Red.on_default(),
                ),
                Some((_, value)) => {
                    (format!("{text} -> {}", wording.term(value)), below, Style::new())
                }
                None if node.is_record() => (text, below, AnsiColor::Magenta.on_default()),
                None => (text, below, Style::new()),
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
