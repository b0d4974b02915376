//! A request spends its time on the same query or call, again and again.

use ferrotrace_text::units::{count, duration};
use ferrotrace_text::{NameFormatter, Syntax};

use crate::case::Case;
use crate::commands::{on_node, quoted};
use crate::evidence::Share;
use crate::found::Found;
use crate::rule::{Need, Rule, percent, ratio};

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
            let flags = format!("{} --spec program -n 1", quoted(&entry_spec(case, time)));
            let next = on_node(case, None, "follow", &flags);
            found.push(Found::new(0.6 + 0.2 * share, step.clone(), text, next));
        }
    }
    found
}

/// A plug's `call/2` is narrowed to the path of the request.
fn entry_spec(case: Case, Share { entry, path, .. }: &Share) -> String {
    let is_plug = entry.module.starts_with("Elixir.") && (&*entry.name, entry.arity) == ("call", 2);
    let Some(path) = path.as_ref().filter(|_| is_plug) else {
        return case.traces.names().mfa(entry);
    };
    let names = NameFormatter { syntax: Syntax::Elixir, ..case.traces.names() };
    let (function, path) =
        (names.function(&entry.module, &entry.name), names.quote(path.chars(), '"'));
    format!("{function}(%{{request_path: {path}}}, _)")
}
