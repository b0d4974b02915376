//! Events and tables as JSON. Terms are text in the chosen syntax.

use ferrotrace_analysis::{Caveats, Gauge, Key, Placement, Row, StatsRow};
use ferrotrace_format::{Kind, Parts, Term, bucket};
use serde_json::{Map, Value, json};

use crate::caveats::CaveatsText;
use crate::item::Item;
use crate::label::Label;
use crate::line::Wording;
use crate::spelling::Spelling;
use crate::stats::StatsTable;
use crate::table::Top;
use crate::text::harmless;
use crate::time::timestamp;

/// An object with these keys, in this order.
pub fn object<K: Into<String>, V: Into<Value>>(pairs: impl IntoIterator<Item = (K, V)>) -> Value {
    Value::Object(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
}

/// The readings of one quantity.
pub fn gauge(gauge: &Gauge) -> Value {
    json!({"first": gauge.first, "last": gauge.last, "min": gauge.min, "max": gauge.max, "growth": gauge.growth()})
}

/// A view's object, with what is missing from it.
pub fn with_caveats(
    mut view: Value,
    caveats: &Caveats,
    is_complete: bool,
    spelling: Spelling,
) -> Value {
    let texts = |all: Vec<String>| all.iter().map(|text| harmless(text)).collect();
    view["dropped"] = caveats.dropped.into();
    view["complete"] = is_complete.into();
    view["muted"] = texts(caveats.muted(spelling));
    view["notes"] = texts(caveats.all(spelling));
    view
}

/// An absent part has no key.
pub fn event(item: &Item, parts: &Parts, placement: &Placement, wording: Wording) -> Value {
    let Item { event, meta, start, .. } = item;
    let (text, _) = wording.event(event.kind, parts, placement);
    let text_of = |text: &str| Value::from(harmless(text));
    let term = |term: &Term| text_of(&wording.term(term));
    let label =
        parts.label.as_ref().and_then(Term::as_atom).filter(|_| event.kind != Kind::SeqTrace);
    let function = event.function();
    let arguments = match placement.call.as_ref().unwrap_or(&parts.message) {
        Term::Tuple(call) if function.is_some() => match call.last() {
            Some(Term::List(arguments)) => Some(arguments.iter().map(term).collect()),
            _ => None,
        },
        _ => None,
    };
    let shown = parts.shown().or_else(|| placement.call.as_ref()?.fields().get(3)?.get("shown"));
    let fields = [
        ("time", Some(item.known_wall_time().map(|time| timestamp(time).to_string()).into())),
        ("offset_ns", Some(item.wall_time().saturating_sub(*start).into())),
        ("monotonic_ns", Some(event.time.into())),
        ("node", meta.header.get("node").map(|node| text_of(node))),
        ("pid", event.tracee.map(|tracee| text_of(&wording.writer.process(tracee)))),
        ("name", event.tracee.and_then(|tracee| meta.process(tracee, "name")).map(text_of)),
        (
            "initial_call",
            event.tracee.and_then(|tracee| meta.process(tracee, "initial_call")).map(text_of),
        ),
        ("event", Some(text_of(label.unwrap_or(event.kind.name())))),
        ("module", function.map(|function| text_of(&function.module))),
        ("function", function.map(|function| text_of(&function.name))),
        ("arity", function.map(|function| function.arity.into())),
        ("args", arguments),
        ("shown", shown.map(|values| values.items().iter().map(term).collect())),
        ("label", parts.label.as_ref().filter(|_| label.is_none()).map(term)),
        ("message", function.is_none().then(|| term(&parts.message))),
        ("extra", parts.extra.as_ref().map(term)),
        ("match_result", parts.match_result.as_ref().map(term)),
        ("dropped", event.gap().map(|(count, _)| count.into())),
        ("depth", wording.tree.then(|| placement.depth.into())),
        ("duration_ns", placement.duration.map(Value::from)),
        ("text", Some(text_of(&text))),
    ];
    Map::from_iter(fields.into_iter().filter_map(|(key, value)| Some((key.into(), value?)))).into()
}

/// A row of a table of calls.
pub fn row(top: &Top, row: &Row) -> Value {
    let mut object = json!({"name": harmless(&top.label(row)), "muted": top.is_muted(row)});
    for (key, value) in row.figures() {
        object[key] = value.into();
    }
    match &row.key {
        Key::Function(function) | Key::Edge { callee: function, .. } => {
            object["module"] = harmless(&function.module).into();
            object["function"] = harmless(&function.name).into();
            object["arity"] = function.arity.into();
        }
        Key::Module(module) => object["module"] = harmless(module).into(),
        Key::Process(trace, id) => {
            object["pid"] = harmless(&Label::new(id, *trace, top.metas, top.syntax).pid).into()
        }
        Key::Others => {}
    }
    if let Key::Edge { caller, .. } = &row.key {
        object["caller"] =
            caller.as_ref().map(|caller| harmless(&top.spelling().mfa(caller)).into_owned()).into();
    }
    object
}

/// The first `limit` rows of statistics, and the time that they cover.
pub fn stats(table: &StatsTable, limit: usize) -> Value {
    let row = |row: &&StatsRow| {
        let StatsRow { function, key, tally, .. } = row;
        let text = |term: &Term| Value::from(harmless(&table.wording.term(term)));
        let mut value = json!({
            "name": harmless(&table.label(row)),
            "module": harmless(&function.module),
            "function": harmless(&function.name),
            "arity": function.arity,
            "key": if let Term::List(values) = key { values.iter().map(text).collect() } else { json!("other") },
            "calls": tally.calls,
            "rate": table.statistics.rate(row),
            "counted_ns": table.statistics.counted_in_part(function).unwrap_or(table.nanoseconds),
            "sum": if let Term::Float(sum) = tally.sum() { json!(sum) } else { json!(tally.sum.0) },
        });
        if tally.is_timed {
            value["exceptions"] = tally.exceptions.into();
            tally.times().into_iter().for_each(|(name, time)| value[name] = time.into());
            let pair = |(&number, &count): (&usize, &u64)| json!({"from_ns": bucket::start(number), "calls": count});
            value["histogram"] = tally.durations.iter().map(pair).collect();
        }
        value
    };
    json!({"duration_ns": table.nanoseconds, "rows": Value::from_iter(table.rows.iter().take(limit).map(row))})
}
