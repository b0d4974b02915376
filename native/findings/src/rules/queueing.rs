//! Requests wait in the mailbox of one server.

use ferrotrace_text::units::{count, duration};

use crate::case::Case;
use crate::commands::{on_node, quoted};
use crate::found::Found;
use crate::rule::{Need, Rule, percent, ratio};

pub const RULE: Rule = Rule {
    kind: "queueing",
    looks_for: "queueing behind a server",
    needs: &[Need::Requests],
    look,
};

const LEAST_SHARE: f64 = 0.33;
const LEAST_REQUESTS: u64 = 3;
/// In one request, on average, with the longest wait left out: the OS alone can cause that one.
const LEAST_NANOSECONDS: i64 = 5_000_000;

fn look(case: Case) -> Vec<Found> {
    let mut found = Vec::new();
    for (server, wait) in &case.evidence.followed.queued {
        let (share, usual) =
            (ratio(wait.part, wait.whole), (wait.part - wait.longest) / wait.requests as i64);
        if share >= LEAST_SHARE && wait.requests >= LEAST_REQUESTS && usual >= LEAST_NANOSECONDS {
            let text = format!(
                "{} spent {} of their time in the mailbox of {server}, up to {} in {}",
                count(wait.requests, "request"),
                percent(share),
                duration(wait.longest),
                wait.title
            );
            let flags = format!("--procs {} receive --print --max-events 10", quoted(server));
            let next = on_node(case, None, "record", &flags);
            found.push(Found::new(0.62 + 0.2 * share, server.clone(), text, next));
        }
    }
    found
}
