//! An event as JSON. Terms are text in the chosen syntax.

use ferrotrace_analysis::calls::PlacedEvent;
use ferrotrace_analysis::driver::Traces;
use ferrotrace_format::{Kind, Record, Term};
use ferrotrace_text::EventFormatter;
use ferrotrace_text::time::timestamp;
use serde::Serialize;

use super::describe::describe;
use crate::json::FunctionJson;

#[derive(Serialize)]
struct EventJson<'a> {
    time: Option<String>,
    offset_ns: i64,
    monotonic_ns: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    initial_call: Option<&'a str>,
    event: &'a str,
    #[serde(flatten)]
    function: Option<FunctionJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shown: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    match_result: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dropped: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    depth: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    duration_ns: Option<i64>,
    text: String,
}

/// An absent part has no key.
pub fn event_json<'a>(
    event: &'a PlacedEvent,
    formatter: EventFormatter,
    traces: &Traces<'a>,
) -> impl Serialize + use<'a> {
    let PlacedEvent { kind, parts, placement, function, .. } = event;
    let (meta, tracee) = (traces.meta(event.trace), event.tracee.as_deref());
    let term = |term: &Term| formatter.term(term);
    let terms = |list: &Term| list.items().iter().map(term).collect();
    let tag = parts.label.as_ref().and_then(Term::as_atom).filter(|_| *kind != Kind::SeqTrace);
    let arguments = placement.call.as_ref().unwrap_or(&parts.message).fields().last();
    let shown = parts.shown().or_else(|| placement.call.as_ref()?.fields().get(3)?.get("shown"));
    EventJson {
        time: event.wall_time.map(|time| timestamp(time).to_string()),
        offset_ns: event.wall_time.unwrap_or(event.time).saturating_sub(traces.start),
        monotonic_ns: event.time,
        node: meta.map(|meta| meta.node()).filter(|node| !node.is_empty()),
        pid: tracee.map(|id| formatter.names().process(id)),
        name: event.name.as_deref(),
        initial_call: meta.zip(tracee).and_then(|(meta, id)| meta.process(id, "initial_call")),
        event: tag.unwrap_or(kind.name()),
        function: function.as_deref().map(FunctionJson::from),
        args: arguments
            .filter(|last| function.is_some() && matches!(last, Term::List(_)))
            .map(terms),
        shown: shown.map(terms),
        label: parts.label.as_ref().filter(|_| tag.is_none()).map(term),
        message: function.is_none().then(|| term(&parts.message)),
        extra: parts.extra.as_ref().map(term),
        match_result: parts.match_result.as_ref().map(term),
        dropped: if let (Kind::Record, Some(Record::Gap(gap))) = (kind, parts.record()) {
            Some(gap.count)
        } else {
            None
        },
        depth: formatter.tree.then_some(placement.depth),
        duration_ns: placement.duration,
        text: describe(formatter, *kind, parts, placement).0,
    }
}
