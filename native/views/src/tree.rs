//! Draws a finished call with what happened inside it.

use ferrotrace_analysis::{Alike, Node, Placement, What};
use ferrotrace_format::{Kind, Term};

use crate::branch::Branch;
use crate::layout::Layout;
use crate::line::Wording;
use crate::paint::Colour;
use crate::text::duration;

impl Layout<'_> {
    /// A row for the root and for everything below it. Each ends in a newline.
    pub fn tree(self, wording: Wording, root: &Node) -> String {
        let mut branch = branch(wording, root, None);
        branch.notes.push(format!("at {}", self.clock(root.has_clock.then_some(root.start))));
        self.draw(&branch)
    }
}

fn branch(wording: Wording, node: &Node, parent: Option<&Node>) -> Branch {
    let (text, below, colour) = describe(wording, node);
    Branch {
        duration: node.duration,
        is_marked: false,
        text,
        colour,
        below,
        notes: notes(wording, node, parent),
        children: node.children.iter().map(|child| branch(wording, child, Some(node))).collect(),
    }
}

fn describe(wording: Wording, node: &Node) -> (String, Vec<String>, Colour) {
    match &node.what {
        What::Skipped(count) => (format!("… {count} more"), Vec::new(), Colour::Faint),
        What::Repeated(count, alike) => {
            let sort = match alike {
                Alike::Calls(function) => wording.writer.mfa(function),
                Alike::Requests { server, name } => request_to(wording, server, name.as_deref()),
                Alike::Events(kind) => kind.name().into(),
            };
            (format!("{count} × {sort}"), Vec::new(), Colour::Plain)
        }
        What::Request { server, name, request, .. } => {
            let call = request_to(wording, server, name.as_deref());
            (format!("{call} {}", wording.term(request)), Vec::new(), Colour::Bold)
        }
        What::Event { kind, parts, result } => {
            let (text, below) = wording.event(*kind, parts, &Placement::default());
            let wording = wording.within(&parts.message);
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

fn request_to(wording: Wording, server: &Term, name: Option<&str>) -> String {
    let registered = |name| wording.writer.registered(name).into();
    format!("call {}", name.map_or_else(|| wording.term(server), registered))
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
    let is_request = |child: &Node| {
        matches!(child.what, What::Request { .. } | What::Repeated(_, Alike::Requests { .. }))
    };
    let parts = [
        ("waiting", if node.children.iter().any(is_request) { 0 } else { node.own.waiting }),
        ("gc", node.own.gc),
        ("unknown state", node.own.unknown),
        ("unknown", node.unattributed),
    ];
    for (name, part) in parts {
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
        notes.extend(node.is_queueing_unknown.then(|| "queueing unknown".into()));
        let ending = if node.may_lack_events { "no reply recorded" } else { "no reply by then" };
        notes.extend((!node.finished).then(|| ending.into()));
    } else if !node.finished {
        notes.push("unfinished".into());
    }
    notes
}
