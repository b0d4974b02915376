//! A followed request as rows of a tree, and as JSON.

use ferrotrace_analysis::requests::{
    Action, Hop, NamedRequest, Outline, RequestFormatter, RequestStep, Timing,
};
use ferrotrace_format::Kind;
use ferrotrace_text::EventFormatter;
use ferrotrace_text::time::timestamp;
use serde::Serialize;

use super::branch::Branch;
use super::paint::Colour;

pub(super) fn root(named: &NamedRequest, formatter: EventFormatter) -> Branch {
    branch(named.formatter(formatter), &named.request.outline(), Timing::Within)
}

fn branch<'a>(steps: RequestFormatter<'a>, row: &Outline<'a>, above: Timing) -> Branch {
    let has_failed =
        |step: &&RequestStep| matches!(step.outcome, Some((Kind::ExceptionFrom | Kind::Exit, _)));
    let colour = match row.steps[0].action {
        _ if row.steps.iter().any(has_failed) => Colour::Red,
        Action::Log { .. } => Colour::Red,
        _ if row.is_critical => Colour::Bold,
        _ if row.timing == Timing::After => Colour::Faint,
        _ => Colour::Plain,
    };
    Branch {
        duration: row.duration,
        is_marked: row.is_critical,
        text: steps.row(row),
        colour,
        below: steps.stack(row),
        notes: steps.notes(row, above),
        children: steps.children(row).map(|child| branch(steps, child, row.timing)).collect(),
    }
}

#[derive(Serialize)]
struct RequestJson<'a> {
    entry: String,
    shown: Vec<String>,
    time: Option<String>,
    duration_ns: Option<i64>,
    cut: Option<&'a str>,
    processes: Vec<String>,
    hops: Vec<HopJson>,
    tree: RowJson,
}

#[derive(Serialize)]
struct HopJson {
    kind: &'static str,
    from: String,
    to: String,
    message: String,
    offset_ns: i64,
    queued_ns: Option<i64>,
}

#[derive(Serialize)]
struct RowJson {
    text: String,
    count: usize,
    duration_ns: Option<i64>,
    queued_ns: Option<i64>,
    critical: bool,
    outlasts_reply: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    stack: Vec<String>,
    children: Vec<RowJson>,
}

/// It has the keys of `ferrotrace:requests/1`, and the rows of its tree. Terms are text in the chosen syntax.
pub fn request_json<'a>(
    named: &'a NamedRequest,
    formatter: EventFormatter,
) -> impl Serialize + use<'a> {
    let (request, entry, names) = (&named.request, named.request.entry(), formatter.names());
    let hop = |hop: &Hop| HopJson {
        kind: hop.kind.name(),
        from: names.process(&hop.from),
        to: hop.to.as_id().map_or_else(|| formatter.term(&hop.to), |to| names.process(to)),
        message: formatter.term(&hop.message),
        offset_ns: hop.sent - entry.start,
        queued_ns: hop.queued,
    };
    RequestJson {
        entry: names.mfa(&request.function),
        shown: request.shown().iter().map(|value| formatter.term(value)).collect(),
        time: request.has_clock.then(|| timestamp(entry.start).to_string()),
        duration_ns: entry.duration(),
        cut: request.cut.as_deref(),
        processes: request.processes.iter().map(|process| names.process(process)).collect(),
        hops: request.messages().map(hop).collect(),
        tree: row_json(named.formatter(formatter), &request.outline()),
    }
}

fn row_json<'a>(steps: RequestFormatter<'a>, row: &Outline<'a>) -> RowJson {
    RowJson {
        text: steps.row(row),
        count: row.steps.len(),
        duration_ns: row.duration,
        queued_ns: steps.queued(row),
        critical: row.is_critical,
        outlasts_reply: row.timing != Timing::Within,
        stack: steps.stack(row),
        children: steps.children(row).map(|child| row_json(steps, child)).collect(),
    }
}
