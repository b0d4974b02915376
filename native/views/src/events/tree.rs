//! The rows of a finished call, with what happened inside it.

use ferrotrace_analysis::calls::Placement;
use ferrotrace_analysis::trees::{Alike, NodeKind, TreeNode};
use ferrotrace_format::{Kind, Term};
use ferrotrace_text::EventFormatter;
use ferrotrace_text::units::duration;

use super::branch::Branch;
use super::describe::describe;
use super::paint::Colour;

pub fn branch(formatter: EventFormatter, node: &TreeNode, parent: Option<&TreeNode>) -> Branch {
    let (text, below, colour) = describe_node(formatter, node);
    Branch {
        duration: node.duration,
        is_marked: false,
        text,
        colour,
        below,
        notes: notes(formatter, node, parent),
        children: node.children.iter().map(|child| branch(formatter, child, Some(node))).collect(),
    }
}

fn describe_node(formatter: EventFormatter, node: &TreeNode) -> (String, Vec<String>, Colour) {
    match &node.what {
        NodeKind::Skipped(count) => (format!("… {count} more"), Vec::new(), Colour::Faint),
        NodeKind::Repeated(count, alike) => {
            let sort = match alike {
                Alike::Calls(function) => formatter.names().mfa(function),
                Alike::Requests { server, name } => request_to(formatter, server, name.as_deref()),
                Alike::Events(kind) => kind.name().into(),
            };
            (format!("{count} × {sort}"), Vec::new(), Colour::Plain)
        }
        NodeKind::Request { server, name, request, .. } => {
            let call = request_to(formatter, server, name.as_deref());
            (format!("{call} {}", formatter.term(request)), Vec::new(), Colour::Bold)
        }
        NodeKind::Event { kind, parts, result } => {
            let (text, below) = describe(formatter, *kind, parts, &Placement::default());
            let formatter = formatter.within(&parts.message);
            match result {
                Some((Kind::ExceptionFrom, raised)) => {
                    (format!("{text} {}", formatter.raised(raised)), below, Colour::Red)
                }
                Some((_, value)) => {
                    (format!("{text} -> {}", formatter.term(value)), below, Colour::Plain)
                }
                None if node.is_record() => (text, below, Colour::Magenta),
                None => (text, below, Colour::Plain),
            }
        }
    }
}

fn request_to(formatter: EventFormatter, server: &Term, name: Option<&str>) -> String {
    let registered = |name| formatter.names().registered(name).into();
    format!("call {}", name.map_or_else(|| formatter.term(server), registered))
}

fn notes(formatter: EventFormatter, node: &TreeNode, parent: Option<&TreeNode>) -> Vec<String> {
    let process = node
        .process
        .as_ref()
        .filter(|_| parent.is_none_or(|parent| parent.process != node.process));
    let mut notes = Vec::from_iter(process.map(|id| {
        node.name.iter().fold(formatter.names().process(id), |pid, name| {
            format!("{pid} {}", formatter.names().registered(name))
        })
    }));
    let whole = node.duration.unwrap_or(0);
    // Waiting for a reply has a row of its own.
    let is_request = |child: &TreeNode| {
        matches!(
            child.what,
            NodeKind::Request { .. } | NodeKind::Repeated(_, Alike::Requests { .. })
        )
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
        format!("sent by {} {} before", formatter.names().process(sender), duration(*took))
    }));
    if let NodeKind::Request { queued, .. } = node.what {
        notes.extend(queued.map(|queued| format!("queued {}", duration(queued))));
        notes.extend(node.is_queueing_unknown.then(|| "queueing unknown".into()));
        let ending = if node.may_lack_events { "no reply recorded" } else { "no reply by then" };
        notes.extend((!node.finished).then(|| ending.into()));
    } else if !node.finished {
        notes.push("unfinished".into());
    }
    notes
}
