//! A mailbox that keeps growing, or stays long, with where its owner is.

use ferrotrace_analysis::{Leader, Load};
use ferrotrace_format::{Id, Term};
use ferrotrace_views::{Label, Spelling, Syntax, Wording, samples};

use super::commands::{on_node, quoted};
use super::{Found, Rule};
use crate::Facts;

pub const RULE: Rule =
    Rule { kind: "mailbox", looks_for: "a growing mailbox", needs: "--sample-processes 1s", look };

const LEAST_GROWTH: i64 = 100;
/// A mailbox that is never shorter is a backlog, also if it does not grow.
const BACKLOG: i64 = 1000;

/// A burst makes a mailbox long in one sample or two, and a fault in most.
pub fn is_backed_up(leader: &Leader, load: &Load) -> bool {
    let (mailbox, rises) = (leader.mailbox, leader.mailbox_rises);
    let is_steady =
        rises >= 2 && 3 * rises >= 2 * (mailbox.samples - 1) && mailbox.last >= mailbox.max / 2;
    load.is_current(leader)
        && (is_steady && mailbox.growth() >= LEAST_GROWTH
            || mailbox.samples > 1 && mailbox.min >= BACKLOG)
}

fn look(facts: Facts) -> Option<Vec<Found>> {
    let (loads, mut found) = (&facts.replay().leaders.0, Vec::new());
    for (&trace, load) in loads {
        for (id, leader) in load.leaders.iter().filter(|(_, leader)| is_backed_up(leader, load)) {
            let label = Label::new(id, trace, facts.metas, facts.survey.syntax);
            let (first, last) = (leader.mailbox.first, leader.mailbox.last);
            let course = if last - first >= LEAST_GROWTH { "grew" } else { "went" };
            let text = format!(
                "The mailbox of {label} {course} from {first} to {last}{}",
                whereabouts(facts, leader)
            );
            let registered = facts.meta(trace).and_then(|meta| meta.process(id, "name"));
            let subject = label.name.filter(|_| registered.is_some()).unwrap_or(label.pid);
            let next = watch_senders(facts, trace, id, registered);
            found.push(Found {
                weight: 0.66 + 0.005 * (last as f64).log10().min(8.0),
                subject,
                text,
                next,
            });
        }
    }
    loads.values().any(|load| load.times.samples > 2).then_some(found)
}

/// Prints a few of the messages that are sent to a process. Its own `receive` events would not do: the
/// VM gives one only when the process gets round to looking for new messages.
fn watch_senders(facts: Facts, trace: u64, process: &Id, registered: Option<&str>) -> String {
    let syntax = facts.survey.syntax;
    let pid = Spelling { syntax, node: &process.node }.process(process);
    let name = registered
        .map(|name| Wording::new(syntax, "", 1000, false).term(&Term::atom(name)).to_string());
    let rules = Vec::from_iter([pid].into_iter().chain(name).map(|to| format!("send({to}, _)")));
    let flag = if syntax == Syntax::Elixir { " --syntax elixir" } else { "" };
    let flags = format!("{}{flag} --print --max-events 10", quoted(&rules.join(", ")));
    on_node(facts, Some(trace), "record", &flags)
}

fn whereabouts(facts: Facts, leader: &Leader) -> String {
    let Some((doing, caller)) = samples::whereabouts(leader, facts.spelling()) else {
        return String::new();
    };
    format!(". It {doing}{}", caller.map(|caller| format!(", from {caller}")).unwrap_or_default())
}
