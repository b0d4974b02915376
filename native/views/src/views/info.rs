//! `info`: a trace's origin, time span, counts and gaps.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ferrotrace_analysis::driver::{Item, Query, QueryError, Reading};
use ferrotrace_format::{Keyed, Kind, Meta, Record};
use ferrotrace_text::time::timestamp;
use ferrotrace_text::units::duration;
use serde::Serialize;

use crate::json::Object;
use crate::view::View;

/// The most gaps, kinds of record and totals that are listed.
const LISTED: usize = 100;
const LISTED_AS_TEXT: usize = 10;

/// It has no options.
#[derive(Default)]
pub struct Info;

/// Counts of the events so far.
pub struct Census {
    by_kind: [u64; Kind::ALL.len()],
    records: BTreeMap<String, u64>,
    gaps: Vec<GapJson>,
    /// The wall times of the first and the last event.
    span: Option<(i64, i64)>,
    /// Whether some event is from a file that has lost its clock.
    lacks_clock: bool,
}

#[derive(Serialize)]
struct InfoJson<'a> {
    events: u64,
    dropped: u64,
    complete: bool,
    first: Option<String>,
    last: Option<String>,
    duration_ns: i64,
    counts: Object<&'static str, u64>,
    records: &'a BTreeMap<String, u64>,
    gaps: &'a [GapJson],
    traces: Vec<TraceJson<'a>>,
}

#[derive(Serialize)]
struct GapJson {
    offset_ns: i64,
    count: u64,
    cause: String,
}

#[derive(Serialize)]
struct TraceJson<'a> {
    file: String,
    header: &'a Keyed,
    reason: Option<&'a str>,
    overwritten: u64,
    totals: Object<String, u64>,
}

impl Query for Census {
    #[inline]
    fn take(&mut self, item: &Item) -> Result<(), QueryError> {
        let (event, time) = (&item.event, item.wall_time());
        self.span.get_or_insert((time, time)).1 = time;
        self.lacks_clock |= item.known_wall_time().is_none();
        if event.kind != Kind::Record {
            self.by_kind[event.kind as usize] += 1;
            return Ok(());
        }
        if let Some(Record::Gap(gap)) = item.record.filter(|_| self.gaps.len() < LISTED) {
            self.gaps.push(GapJson {
                offset_ns: item.offset(),
                count: gap.count as u64,
                cause: gap.cause.to_string(),
            });
        }
        // By the name, which may be one that only a later release knows.
        let label = event.parts()?.label.filter(|_| self.records.len() < LISTED);
        if let Some(kind) = label.as_ref().and_then(|label| label.as_atom()) {
            *self.records.entry(kind.into()).or_default() += 1;
        }
        Ok(())
    }
}

impl Census {
    /// The greatest first.
    fn counts(&self) -> Vec<(&'static str, u64)> {
        let all = Kind::ALL.map(Kind::name).into_iter().zip(self.by_kind);
        let mut counts = Vec::from_iter(all.filter(|&(_, count)| count > 0));
        counts.sort_by_key(|&(_, count)| Reverse(count));
        counts
    }
}

/// The greatest first.
fn totals(meta: &Meta) -> Vec<(String, u64)> {
    let mut totals = Vec::from_iter(meta.totals.iter().map(|(module, name, arity, count)| {
        (module.as_ref().map_or(name.clone(), |module| format!("{module}:{name}/{arity}")), *count)
    }));
    totals.sort_by_key(|(name, count)| (Reverse(*count), name.clone()));
    totals
}

fn overwritten(meta: &Meta) -> u64 {
    meta.end.as_ref().and_then(|end| end.get("overwritten")?.parse().ok()).unwrap_or(0)
}

impl View for Info {
    type Query = Census;

    fn query(&self) -> Census {
        Census {
            by_kind: [0; _],
            records: BTreeMap::new(),
            gaps: Vec::new(),
            span: None,
            lacks_clock: false,
        }
    }

    fn lines(&self, census: &Census, reading: &Reading) -> Vec<String> {
        let mut rows = Vec::new();
        let count_row = |name: &str, count: u64| ("", format!("{count:>10}  {name}"));
        for (path, meta) in reading.files.iter().zip(&reading.metas) {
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
            rows.extend(
                totals(meta).iter().take(LISTED).map(|(name, count)| count_row(name, *count)),
            );
            rows.push(("", String::new()));
        }
        if let Some((first, last)) = census.span {
            let start = match census.lacks_clock {
                true => "an unknown time".into(),
                false => format!("{:.6}", timestamp(first)),
            };
            rows.push(("span", format!("{} from {start}", duration(last.saturating_sub(first)))));
        }
        rows.push(("events", reading.events.to_string()));
        rows.extend(census.counts().into_iter().map(|(name, count)| count_row(name, count)));
        rows.extend(
            (!census.records.is_empty())
                .then(|| ("records", census.records.values().sum::<u64>().to_string())),
        );
        rows.extend(census.records.iter().map(|(name, count)| count_row(name, *count)));
        rows.push(("dropped", reading.losses.dropped.to_string()));
        let gaps = census.gaps.iter().take(LISTED_AS_TEXT);
        rows.extend(gaps.map(|GapJson { offset_ns, count, cause }| {
            count_row(&format!("at {} ({cause})", duration(*offset_ns)), *count)
        }));
        if census.gaps.len() > LISTED_AS_TEXT {
            rows.push(("", "and more; 'print --event gap' lists them all".into()));
        }
        rows.push(("complete", if reading.is_complete { "yes" } else { "no" }.into()));
        rows.into_iter()
            .map(|(label, text)| format!("{label:<12}{text}").trim_end().into())
            .collect()
    }

    fn json<'a>(&'a self, census: &'a Census, reading: &'a Reading<'a>) -> impl Serialize {
        let traces = reading.files.iter().zip(&reading.metas).map(|(path, meta)| TraceJson {
            file: path.to_string_lossy().into(),
            header: &meta.header,
            reason: meta.reason(),
            overwritten: overwritten(meta),
            totals: Object(totals(meta)),
        });
        let known_span = census.span.filter(|_| !census.lacks_clock);
        InfoJson {
            events: reading.events,
            dropped: reading.losses.dropped,
            complete: reading.is_complete,
            first: known_span.map(|(first, _)| timestamp(first).to_string()),
            last: known_span.map(|(_, last)| timestamp(last).to_string()),
            duration_ns: census.span.map_or(0, |(first, last)| last.saturating_sub(first)),
            counts: Object(census.counts()),
            records: &census.records,
            gaps: &census.gaps,
            traces: traces.collect(),
        }
    }
}
