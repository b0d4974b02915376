//! A mailbox that keeps growing, or stays long, with where its owner is.

use ferrotrace_analysis::samples::{Load, TopProcess};
use ferrotrace_format::Id;
use ferrotrace_text::{NameFormatter, Syntax};

use crate::case::Case;
use crate::commands::{on_node, quoted};
use crate::rule::{Found, Need, Rule};

pub const RULE: Rule =
    Rule { kind: "mailbox", looks_for: "a growing mailbox", needs: &[Need::ProcessSamples], look };

const LEAST_GROWTH: i64 = 100;
/// A mailbox that is never shorter is a backlog, also if it does not grow.
const BACKLOG: i64 = 1000;

/// A burst makes a mailbox long in one sample or two, and a fault in most.
pub fn is_backed_up(process: &TopProcess, load: &Load) -> bool {
    let (mailbox, rises) = (process.mailbox, process.mailbox_rises);
    let is_steady =
        rises >= 2 && 3 * rises >= 2 * (mailbox.samples - 1) && mailbox.last >= mailbox.max / 2;
    load.is_current(process)
        && (is_steady && mailbox.growth() >= LEAST_GROWTH
            || mailbox.samples > 1 && mailbox.min >= BACKLOG)
}

fn look(case: Case) -> Vec<Found> {
    let mut found = Vec::new();
    for (&trace, load) in &case.processes.by_trace {
        for (id, process) in
            load.processes.iter().filter(|(_, process)| is_backed_up(process, load))
        {
            let label = case.traces.label(id, trace);
            let (first, last) = (process.mailbox.first, process.mailbox.last);
            let course = if last - first >= LEAST_GROWTH { "grew" } else { "went" };
            let text = format!(
                "The mailbox of {label} {course} from {first} to {last}{}",
                whereabouts(case, process)
            );
            let registered = case.traces.meta(trace).and_then(|meta| meta.process(id, "name"));
            let subject = label.name.filter(|_| registered.is_some()).unwrap_or(label.pid);
            let next = watch_senders(case, trace, id, registered);
            found.push(Found {
                weight: 0.66 + 0.005 * (last as f64).log10().min(8.0),
                subject,
                text,
                next,
            });
        }
    }
    found
}

/// Prints a few of the messages that are sent to a process. Its own `receive` events would not do: the
/// VM gives one only when the process gets round to looking for new messages.
fn watch_senders(case: Case, trace: u64, process: &Id, registered: Option<&str>) -> String {
    let syntax = case.traces.syntax;
    let pid = NameFormatter { syntax, node: &process.node }.process(process);
    let name = registered.map(|name| case.traces.names().atom(name));
    let rules = Vec::from_iter([pid].into_iter().chain(name).map(|to| format!("send({to}, _)")));
    let flag = if syntax == Syntax::Elixir { " --syntax elixir" } else { "" };
    let flags = format!("{}{flag} --print --max-events 10", quoted(&rules.join(", ")));
    on_node(case, Some(trace), "record", &flags)
}

fn whereabouts(case: Case, process: &TopProcess) -> String {
    let Some((doing, caller)) = process.whereabouts(case.traces.names()) else {
        return String::new();
    };
    format!(". It {doing}{}", caller.map(|caller| format!(", from {caller}")).unwrap_or_default())
}
