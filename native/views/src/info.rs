//! What a trace holds: its origin, time span, counts and gaps.

use std::collections::BTreeMap;
use std::path::Path;

use ferrotrace_format::{Kind, Meta};
use serde_json::{Value, json};

use crate::item::Item;
use crate::json::object;
use crate::text::{duration, harmless};
use crate::time::timestamp;

/// The most gaps, kinds of record and totals that are listed.
const LISTED: usize = 100;
const LISTED_AS_TEXT: usize = 10;

/// The traces that were read.
pub struct Traces<'a> {
    /// Each one's latest file, and what is known of it.
    pub all: Vec<(&'a Path, &'a Meta)>,
    /// Whether they were whole.
    pub is_complete: bool,
}

struct ByKind([u64; Kind::ALL.len()]);

impl Default for ByKind {
    fn default() -> Self {
        ByKind([0; Kind::ALL.len()])
    }
}

/// Counts of the events so far.
#[derive(Default)]
pub struct Census {
    by_kind: ByKind,
    records: BTreeMap<String, u64>,
    dropped: u64,
    /// Offset, count and cause.
    gaps: Vec<(i64, u64, String)>,
    /// The wall times of the first and the last event.
    span: Option<(i64, i64)>,
    /// Whether some event is from a file that has lost its clock.
    lacks_clock: bool,
}

impl Census {
    /// Takes the next event.
    pub fn take(&mut self, item: &Item) {
        let (event, time) = (&item.event, item.wall_time());
        self.span.get_or_insert((time, time)).1 = time;
        self.lacks_clock |= item.known_wall_time().is_none();
        if event.kind != Kind::Record {
            self.by_kind.0[event.kind as usize] += 1;
            return;
        }
        // By the name, which may be one that only a later release knows.
        if self.records.len() < LISTED
            && let Some(label) = event.parts().ok().and_then(|parts| parts.label)
            && let Some(kind) = label.as_atom()
        {
            *self.records.entry(harmless(kind).into()).or_default() += 1;
        }
        if let Some((count, cause)) = event.gap() {
            self.dropped = self.dropped.saturating_add(count);
            if self.gaps.len() < LISTED {
                self.gaps.push((time.saturating_sub(item.start), count, harmless(&cause).into()));
            }
        }
    }

    fn counts(&self) -> Vec<(&'static str, u64)> {
        let mut counts = Vec::from_iter(
            Kind::ALL
                .map(Kind::name)
                .into_iter()
                .zip(self.by_kind.0)
                .filter(|(_, count)| *count > 0),
        );
        counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        counts
    }
}

/// The greatest first.
fn totals(meta: &Meta) -> Vec<(String, u64)> {
    let named = meta.totals.iter().map(|(module, name, arity, count)| {
        let name =
            module.as_ref().map_or(name.clone(), |module| format!("{module}:{name}/{arity}"));
        (harmless(&name).into_owned(), *count)
    });
    let mut totals = Vec::from_iter(named);
    totals.sort_by_key(|(name, count)| (std::cmp::Reverse(*count), name.clone()));
    totals
}

fn overwritten(meta: &Meta) -> u64 {
    meta.end.as_ref().and_then(|end| end.get("overwritten")?.parse().ok()).unwrap_or(0)
}

/// The facts as one object.
pub fn as_json(census: &Census, traces: &Traces) -> Value {
    let files = traces.all.iter().map(|(path, meta)| {
        json!({
            "file": harmless(&path.to_string_lossy()),
            "header": object(meta.header.iter().map(|(key, text)| (harmless(key), harmless(text)))),
            "reason": meta.reason().map(harmless),
            "overwritten": overwritten(meta),
            "totals": object(totals(meta)),
        })
    });
    let gaps = census
        .gaps
        .iter()
        .map(|(offset, count, cause)| json!({"offset_ns": offset, "count": count, "cause": cause}));
    json!({
        "events": census.by_kind.0.iter().sum::<u64>(),
        "dropped": census.dropped,
        "complete": traces.is_complete,
        "first": census.span.filter(|_| !census.lacks_clock).map(|(first, _)| timestamp(first).to_string()),
        "last": census.span.filter(|_| !census.lacks_clock).map(|(_, last)| timestamp(last).to_string()),
        "duration_ns": census.span.map_or(0, |(first, last)| last.saturating_sub(first)),
        "counts": object(census.counts()),
        "records": object(census.records.clone()),
        "gaps": Value::from_iter(gaps),
        "traces": Value::from_iter(files),
    })
}

/// The facts as lines.
pub fn as_text(census: &Census, traces: &Traces) -> Vec<String> {
    let mut rows = Vec::new();
    let count_row = |name: &str, count: u64| ("", format!("{count:>10}  {name}"));
    for (path, meta) in &traces.all {
        let text = |key: &str| meta.header.get(key).map_or("?", String::as_str);
        rows.push(("file", path.display().to_string()));
        rows.push((
            "node",
            format!("{} on {}, OS pid {}", text("node"), text("host"), text("os_pid")),
        ));
        rows.push((
            "versions",
            format!(
                "OTP {}, ERTS {}, Ferrotrace {}",
                text("otp"),
                text("erts"),
                text("ferrotrace")
            ),
        ));
        rows.extend(
            ["spec", "options"]
                .into_iter()
                .filter_map(|key| Some((key, meta.header.get(key)?.clone()))),
        );
        rows.push(("ended", meta.reason().unwrap_or("not yet, or the file is cut off").into()));
        if overwritten(meta) > 0 {
            rows.push(("overwritten", format!("{} earlier events", overwritten(meta))));
        }
        rows.extend((!meta.totals.is_empty()).then(|| ("totals", String::new())));
        rows.extend(totals(meta).iter().take(LISTED).map(|(name, count)| count_row(name, *count)));
        rows.push(("", String::new()));
    }
    if let Some((first, last)) = census.span {
        let start = match census.lacks_clock {
            true => "an unknown time".into(),
            false => format!("{:.6}", timestamp(first)),
        };
        rows.push(("span", format!("{} from {start}", duration(last.saturating_sub(first)))));
    }
    rows.push(("events", census.by_kind.0.iter().sum::<u64>().to_string()));
    rows.extend(census.counts().into_iter().map(|(name, count)| count_row(name, count)));
    rows.extend(
        (!census.records.is_empty())
            .then(|| ("records", census.records.values().sum::<u64>().to_string())),
    );
    rows.extend(census.records.iter().map(|(name, count)| count_row(name, *count)));
    rows.push(("dropped", census.dropped.to_string()));
    let gaps = census.gaps.iter().take(LISTED_AS_TEXT);
    rows.extend(gaps.map(|(offset, count, cause)| {
        count_row(&format!("at {} ({cause})", duration(*offset)), *count)
    }));
    if census.gaps.len() > LISTED_AS_TEXT {
        rows.push(("", "and more; 'print --event gap' lists them all".into()));
    }
    rows.push(("complete", if traces.is_complete { "yes" } else { "no" }.into()));
    let line = |(label, text)| harmless(format!("{label:<12}{text}").trim_end()).into_owned();
    rows.into_iter().map(line).collect()
}
