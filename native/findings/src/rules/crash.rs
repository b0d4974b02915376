//! Processes that crashed, with what they had last received, requests that raised, and errors that were logged.

use ferrotrace_text::EventFormatter;
use ferrotrace_text::family::named_function;
use ferrotrace_text::units::count;

use crate::case::Case;
use crate::commands::{on_node, quoted};
use crate::evidence::{Crash, CrashSource, Reason};
use crate::found::{Found, Symptom, Topic};
use crate::rule::{Need, Rule};

pub const RULE: Rule = Rule { kind: "crash", looks_for: "crashes", needs: &[Need::Failures], look };

const ROOM: usize = 160;
const WHOLE_ROOM: usize = 4000;
const BRIEF_ROOM: usize = 60;
/// So many that are alike are an incident of their own.
const MANY: u64 = 10;

fn look(case: Case) -> Vec<Found> {
    let crashes = case
        .evidence
        .crashes
        .all
        .iter()
        .zip(0..)
        .map(|(crash, earlier)| describe(case, crash, earlier));
    crashes.chain(failed_requests(case)).collect()
}

/// A web server catches what a request raises, so no process exits for it.
fn failed_requests(case: Case) -> Option<Found> {
    let (title, entry, failed) = case.evidence.followed.failed.as_ref()?;
    let (subject, all) =
        (case.traces.names().mfa(entry), count(case.evidence.followed.count, "followed request"));
    let next = on_node(case, None, "follow", &format!("{} --exceptions -n 1", quoted(&subject)));
    Some(Found::new(0.93, subject, format!("{failed} of {all} failed. The first: {title}"), next))
}

/// Later crashes often follow from the first, so they weigh less.
fn describe(case: Case, crash: &Crash, earlier: u32) -> Found {
    let records = case.traces.record_definitions();
    let (formatter, label) = (
        case.traces.formatter(ROOM).with_records(&records),
        case.traces
            .label(&crash.process, crash.trace)
            .or_kind(crash.kind.as_ref(), case.traces.names()),
    );
    let place = crash.place.as_ref().map(|place| case.traces.names().place(place));
    let reason_in = |formatter: EventFormatter| match (&crash.reason, &crash.source) {
        (Reason::Term(logged), CrashSource::Log { level }) => formatter.log(level, logged),
        (Reason::Term(reason), _) => {
            formatter.exception(reason).unwrap_or_else(|| formatter.term(reason))
        }
        (Reason::Text(text), _) => formatter.one_line(text),
    };
    let reason = reason_in(formatter);
    let brief = format!(
        "{}{} with {}",
        count(crash.count, "failure"),
        place.as_ref().map(|place| format!(" in {place}")).unwrap_or_default(),
        reason_in(case.traces.formatter(BRIEF_ROOM))
    );
    let mut text = match (&crash.source, &place) {
        (CrashSource::Log { .. }, _) => format!("{label} logged {reason}"),
        (_, Some(place)) => format!("{label} crashed in {place} with {reason}"),
        (_, None) => format!("{label} exited with {reason}"),
    };
    if let Some(message) = &crash.last_message {
        text += &format!(". It had last received {}", formatter.term(message));
    }
    let (noun, weight) = match crash.source {
        CrashSource::Exit => ("more such exit", 0.95),
        CrashSource::Report => ("more such failure", if crash.count >= MANY { 0.83 } else { 0.6 }),
        CrashSource::Log { .. } => {
            ("more such error", if crash.count >= MANY { 0.58 } else { 0.55 })
        }
    };
    if crash.count > 1 {
        text += &format!(". The trace has {}", count(crash.count - 1, noun));
    }
    let topics = [(crash.is_timeout(), Topic::Timeouts), (crash.is_refusal(), Topic::Refusals)];
    let topics =
        Vec::from_iter(topics.into_iter().filter_map(|(is_so, topic)| is_so.then_some(topic)));
    // A node that has other faults fails for them, as with timeouts.
    let weight =
        if topics.is_empty() { weight } else { f64::min(weight, 0.6) } - 0.001 * f64::from(earlier);
    let function = crash.place.as_ref().map(|place| case.function_name(&place.function));
    let next = next_command(case, crash, function.as_deref());
    let failure = crash.place.clone().map(Topic::Failure);
    let whole = case.traces.formatter(WHOLE_ROOM).with_records(&records);
    let uncut = [reason_in(whole)]
        .into_iter()
        .chain(crash.last_message.iter().map(|last| whole.term(last)));
    let uncut = uncut.filter(|whole| !brief.contains(whole)).collect();
    let found = Found { uncut, ..Found::new(weight, label.name_or_pid(), text, next) }
        .told_as(Symptom::Brief(brief));
    found
        .about(topics)
        .about(failure.clone())
        .explaining(failure)
        .explaining(crash.place.iter().map(|place| Topic::Failing(named_function(&place.function))))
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
