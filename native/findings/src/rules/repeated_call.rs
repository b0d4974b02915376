//! A request spends its time on the same query or call, again and again.

use ferrotrace_text::units::{count, duration};

use crate::case::Case;
use crate::commands::{on_node, quoted};
use crate::rule::{Found, Need, Rule, percent, ratio};

pub const RULE: Rule =
    Rule { kind: "repeated_call", looks_for: "repeated queries", needs: &[Need::Requests], look };

const LEAST_SHARE: f64 = 0.33;
/// In one request, on average.
const LEAST_NANOSECONDS: i64 = 1_000_000;

fn look(case: Case) -> Vec<Found> {
    let mut found = Vec::new();
    for (step, time) in &case.evidence.followed.repeated {
        let (share, mean) = (ratio(time.part, time.whole), time.part / time.requests as i64);
        if share >= LEAST_SHARE && mean >= LEAST_NANOSECONDS {
            let (title, times, requests) =
                (&time.title, time.most_steps, count(time.requests, "request"));
            let text = format!(
                "{title} does the same {times} times: {step}. That is {} of the time of {requests}, {} in each",
                percent(share),
                duration(mean)
            );
            let flags =
                format!("{} --spec program -n 1", quoted(&case.traces.names().mfa(&time.entry)));
            let next = on_node(case, None, "follow", &flags);
            found.push(Found { weight: 0.6 + 0.2 * share, subject: step.clone(), text, next });
        }
    }
    found
}
