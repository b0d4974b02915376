//! A followed request as JSON. Terms are text in the chosen syntax.

use std::sync::Arc;

use ferrotrace_analysis::requests::{Hop, Outline, Timing};
use ferrotrace_format::{Id, Term};
use serde_json::{Value, json};

use crate::line::Wording;
use crate::requests::{Named, RequestWording};
use crate::text::harmless;
use crate::time::timestamp;

/// It has the keys of `ferrotrace:requests/1`, and the rows of its tree.
pub fn request(named: &Named, wording: Wording) -> Value {
    let request = &named.request;
    let entry = request.entry();
    let term = |term: &Term| Value::from(harmless(&wording.term(term)));
    let process = |id: &Arc<Id>| Value::from(harmless(&wording.writer.process(id)));
    let hop = |hop: &Hop| {
        json!({
            "kind": hop.kind.name(),
            "from": process(&hop.from),
            "to": hop.to.as_id().map_or_else(|| term(&hop.to), process),
            "message": term(&hop.message),
            "offset_ns": hop.sent - entry.start,
            "queued_ns": hop.queued,
        })
    };
    json!({
        "entry": harmless(&wording.writer.mfa(&request.function)),
        "shown": Value::from_iter(request.shown().iter().map(term)),
        "time": request.has_clock.then(|| timestamp(entry.start).to_string()),
        "duration_ns": entry.duration(),
        "cut": request.cut.as_deref().map(harmless),
        "processes": Value::from_iter(request.processes.iter().map(process)),
        "hops": Value::from_iter(request.messages().map(hop)),
        "tree": row(named.wording(wording), &request.outline()),
    })
}

fn row<'a>(wording: RequestWording<'a>, outline: &Outline<'a>) -> Value {
    json!({
        "text": harmless(&wording.row(outline)),
        "count": outline.steps.len(),
        "duration_ns": outline.duration,
        "queued_ns": wording.queued(outline),
        "critical": outline.is_critical,
        "outlasts_reply": outline.timing != Timing::Within,
        "children": Value::from_iter(wording.children(outline).map(|child| row(wording, child))),
    })
}
