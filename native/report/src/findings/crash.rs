//! Processes that crashed, with what they had last received, requests that raised, and errors that were logged.

use ferrotrace_format::{Kind, Meta};
use ferrotrace_views::Label;
use ferrotrace_views::family::{is_standard, named_function};
use ferrotrace_views::text::count;

use super::commands::{on_node, quoted};
use super::{Found, Rule};
use crate::Facts;
use crate::crashes::{Crash, Source};

pub const RULE: Rule =
    Rule { kind: "crash", looks_for: "crashes", needs: "--events procs,receive,log", look };

const ROOM: usize = 160;

fn look(facts: Facts) -> Option<Vec<Found>> {
    let told = facts.survey.crashes.most_direct();
    let crashes = told.zip(0..).map(|(crash, earlier)| describe(facts, crash, earlier));
    let found = Vec::from_iter(crashes.chain(failed_requests(facts)));
    let has_reasons =
        facts.replay().has_seen(Kind::Exit) && !facts.metas.iter().all(|meta| is_minimal(meta));
    let could_see = has_reasons || facts.metas.iter().any(|meta| records_log(meta));
    (could_see || !found.is_empty()).then_some(found)
}

fn is_minimal(meta: &Meta) -> bool {
    meta.header.get("options").is_some_and(|options| options.contains("detail => minimal"))
}

/// A healthy node logs nothing, so only the header can tell.
fn records_log(meta: &Meta) -> bool {
    let events = || meta.header.get("options")?.split("events => [").nth(1)?.split(']').next();
    events().is_some_and(|events| events.contains("log"))
}

/// A web server catches what a request raises, so no process exits for it.
fn failed_requests(facts: Facts) -> Option<Found> {
    let (title, entry, failed) = facts.survey.followed.failed.as_ref()?;
    let (subject, all) =
        (facts.spelling().mfa(entry), count(facts.survey.followed.count, "followed request"));
    let next = on_node(facts, None, "follow", &format!("{} --exceptions -n 1", quoted(&subject)));
    Some(Found {
        weight: 0.93,
        text: format!("{failed} of {all} failed. The first: {title}"),
        subject,
        next,
    })
}

/// Later crashes often follow from the first, so they weigh less.
fn describe(facts: Facts, crash: &Crash, earlier: u32) -> Found {
    let records = facts.records();
    let (wording, label) = (
        facts.wording(ROOM).with_records(&records),
        Label::new(&crash.process, crash.trace, facts.metas, facts.survey.syntax),
    );
    let own =
        crash.stack.iter().find(|function| !is_standard(&function.module)).or(crash.stack.first());
    let place = own.map(|function| facts.spelling().mfa(&named_function(function)));
    let reason = &crash.reason;
    let mut text = match (&crash.source, &place) {
        (Source::Log { level }, _) => format!("{label} logged {}", wording.log(level, reason)),
        (_, Some(place)) => format!("{label} crashed in {place} with {}", wording.term(reason)),
        (_, None) => format!("{label} exited with {}", wording.term(reason)),
    };
    if let Some(message) = &crash.last_message {
        text += &format!(". It had last received {}", wording.term(message));
    }
    let noun =
        if matches!(crash.source, Source::Log { .. }) { "more error" } else { "more such exit" };
    if crash.count > 1 {
        text += &format!(". The trace has {}", count(crash.count - 1, noun));
    }
    // A node that has other faults logs errors about them, such as timeouts.
    let weight = if crash.source == Source::Exit { 0.95 } else { 0.6 } - 0.001 * f64::from(earlier);
    let next = next_command(facts, crash, place.as_deref());
    Found { weight, subject: label.name.unwrap_or(label.pid), text, next }
}

/// Watches the function that raised, or else waits for the next such crash with more recorded.
fn next_command(facts: Facts, crash: &Crash, place: Option<&str>) -> String {
    let condition = if crash.source == Source::Exit { "abnormal_exit" } else { "'{log,error}'" };
    let (command, flags) = match place {
        Some(place) => ("record", format!("{} --print --exceptions --max-time 1m", quoted(place))),
        None => (
            "start",
            format!("--name crashes --events procs,receive,log --snapshot-on {condition}"),
        ),
    };
    on_node(facts, Some(crash.trace), command, &flags)
}
