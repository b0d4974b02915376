//! Processes that crashed, with what they had last received, requests that raised, and errors that were logged.

use ferrotrace_text::family::{is_standard, named_function};
use ferrotrace_text::units::count;

use crate::case::Case;
use crate::commands::{on_node, quoted};
use crate::evidence::{Crash, CrashSource};
use crate::rule::{Found, Need, Rule};

pub const RULE: Rule = Rule { kind: "crash", looks_for: "crashes", needs: &[Need::Failures], look };

const ROOM: usize = 160;

fn look(case: Case) -> Vec<Found> {
    let crashes =
        case.crashes.most_direct().zip(0..).map(|(crash, earlier)| describe(case, crash, earlier));
    crashes.chain(failed_requests(case)).collect()
}

/// A web server catches what a request raises, so no process exits for it.
fn failed_requests(case: Case) -> Option<Found> {
    let (title, entry, failed) = case.evidence.followed.failed.as_ref()?;
    let (subject, all) =
        (case.traces.names().mfa(entry), count(case.evidence.followed.count, "followed request"));
    let next = on_node(case, None, "follow", &format!("{} --exceptions -n 1", quoted(&subject)));
    Some(Found {
        weight: 0.93,
        text: format!("{failed} of {all} failed. The first: {title}"),
        subject,
        next,
    })
}

/// Later crashes often follow from the first, so they weigh less.
fn describe(case: Case, crash: &Crash, earlier: u32) -> Found {
    let records = case.traces.record_definitions();
    let (formatter, label) = (
        case.traces.formatter(ROOM).with_records(&records),
        case.traces.label(&crash.process, crash.trace),
    );
    let own =
        crash.stack.iter().find(|function| !is_standard(&function.module)).or(crash.stack.first());
    let place = own.map(|function| case.traces.names().mfa(&named_function(function)));
    let reason = &crash.reason;
    let mut text = match (&crash.source, &place) {
        (CrashSource::Log { level }, _) => {
            format!("{label} logged {}", formatter.log(level, reason))
        }
        (_, Some(place)) => format!("{label} crashed in {place} with {}", formatter.term(reason)),
        (_, None) => format!("{label} exited with {}", formatter.term(reason)),
    };
    if let Some(message) = &crash.last_message {
        text += &format!(". It had last received {}", formatter.term(message));
    }
    let noun = if matches!(crash.source, CrashSource::Log { .. }) {
        "more error"
    } else {
        "more such exit"
    };
    if crash.count > 1 {
        text += &format!(". The trace has {}", count(crash.count - 1, noun));
    }
    // A node that has other faults logs errors about them, such as timeouts.
    let weight =
        if crash.source == CrashSource::Exit { 0.95 } else { 0.6 } - 0.001 * f64::from(earlier);
    let next = next_command(case, crash, place.as_deref());
    Found { weight, subject: label.name_or_pid(), text, next }
}

/// Watches the function that raised, or else waits for the next such crash with more recorded.
fn next_command(case: Case, crash: &Crash, place: Option<&str>) -> String {
    let condition =
        if crash.source == CrashSource::Exit { "abnormal_exit" } else { "'{log,error}'" };
    let (command, flags) = match place {
        Some(place) => ("record", format!("{} --print --exceptions --max-time 1m", quoted(place))),
        None => (
            "start",
            format!("--name crashes --events procs,receive,log --snapshot-on {condition}"),
        ),
    };
    on_node(case, Some(crash.trace), command, &flags)
}
