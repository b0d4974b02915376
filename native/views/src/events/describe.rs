//! Says in words what an event is.

use ferrotrace_analysis::calls::Placement;
use ferrotrace_format::{Kind, Parts, Term};
use ferrotrace_text::EventFormatter;

use super::records::describe_record;

/// An event without its time and its process, and the lines that go below it.
pub fn describe(
    formatter: EventFormatter,
    kind: Kind,
    parts: &Parts,
    placement: &Placement,
) -> (String, Vec<String>) {
    match kind {
        Kind::Call | Kind::ReturnFrom | Kind::ExceptionFrom => {
            any_event(formatter.within(&parts.message), kind, parts, placement)
        }
        _ => any_event(formatter, kind, parts, placement),
    }
}

fn any_event(
    formatter: EventFormatter,
    kind: Kind,
    parts: &Parts,
    placement: &Placement,
) -> (String, Vec<String>) {
    let Parts { label, message, extra, match_result, scheduler } = parts;
    let function = || formatter.function(placement.call.as_ref().unwrap_or(message));
    let tag = label
        .as_ref()
        .and_then(Term::as_atom)
        .filter(|_| kind != Kind::SeqTrace)
        .unwrap_or(kind.name());
    let all = |terms: &[&Option<Term>]| Vec::from_iter(terms.iter().copied().flatten().cloned());
    let text = match (kind, extra) {
        (Kind::Call, _) if parts.shown().is_some() => {
            let beside = |key| match_result.as_ref()?.get(key).cloned();
            let more = beside("stack").or_else(|| beside("message")).or_else(|| beside("caller"));
            return call(
                formatter,
                formatter.function(&parts.clone().into_call()),
                more.as_slice(),
            );
        }
        (Kind::Call, _) => return call(formatter, function(), &all(&[match_result, scheduler])),
        (Kind::Record, _) => return describe_record(formatter, tag, parts),
        (Kind::ReturnFrom, Some(value)) => format!("{} -> {}", function(), formatter.term(value)),
        (Kind::ExceptionFrom, Some(raised)) => {
            format!("{} {}", function(), formatter.raised(raised))
        }
        (Kind::Send, Some(to)) => {
            format!("send {} {}", formatter.term(to), formatter.term(message))
        }
        (Kind::SendToNonExistingProcess, Some(to)) => {
            format!("send {} (dead) {}", formatter.term(to), formatter.term(message))
        }
        (Kind::Log, Some(text)) => format!("log {}", formatter.log(message, text)),
        (Kind::Telemetry, Some(data)) => {
            let (measurements, metadata) = (data.get("measurements"), data.get("metadata"));
            let event = formatter.telemetry(message, metadata.unwrap_or(data));
            format!("telemetry {event}  {}", formatter.term(measurements.unwrap_or(data)))
        }
        (Kind::Spawn | Kind::Spawned, Some(call)) => {
            format!("{tag} {} {}", formatter.term(message), formatter.function(call))
        }
        (Kind::ReturnTo | Kind::In | Kind::Out, _) => format!("{tag} {}", function()),
        _ if tag.starts_with("gc_") => {
            let size = |key| message.property(key).map_or("0".into(), |size| formatter.term(size));
            format!("{tag} heap {}, old heap {} words", size("heap_size"), size("old_heap_size"))
        }
        _ => {
            let label = label.clone().filter(|_| kind == Kind::SeqTrace);
            let terms = all(&[&label, &Some(message.clone()), extra, match_result, scheduler]);
            format!("{tag} {}", formatter.terms.fit_all(&terms, formatter.room).join(" "))
        }
    };
    (text, Vec::new())
}

fn call(formatter: EventFormatter, function: String, more: &[Term]) -> (String, Vec<String>) {
    let is_caller = |term: &Term| match term {
        Term::Tuple(items) => matches!(items[..], [_, _, Term::Integer(_)]),
        other => other.as_atom() == Some("undefined"),
    };
    match more {
        [] => (function, Vec::new()),
        [stack @ Term::List(frames), ..] if matches!(frames.first(), Some(Term::Tuple(frame)) if frame.len() == 4) => {
            (function, formatter.stack(stack))
        }
        [caller] if is_caller(caller) && formatter.tree => (function, Vec::new()),
        [caller] if is_caller(caller) => {
            (format!("{function}  from {}", formatter.function(caller)), Vec::new())
        }
        _ => (
            format!("{function}  {}", formatter.terms.fit_all(more, formatter.room).join(" ")),
            Vec::new(),
        ),
    }
}
