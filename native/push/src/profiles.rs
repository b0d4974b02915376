//! Turns a window of a trace into the query and the body of one request.

use std::collections::{BTreeMap, HashSet};
use std::time::{Instant, SystemTime};

use ferrotrace_analysis::driver::{Driver, Settings};
use ferrotrace_analysis::stacks::{CallStacks, CallsAndSamples, StackSource, Unit};
use ferrotrace_format::{Meta, Source, Window};
use ferrotrace_views::pprof::{self, without_numbers};
use ferrotrace_views::stacks::Stacks;

/// Each value of a label is a series on the server. So only so many kinds of process ever get one of their own.
const MAX_KINDS: usize = 50;
const MAX_VALUE_CHARS: usize = 200;

/// One request.
#[derive(Clone)]
pub struct Upload {
    /// The path below the server's root, with its query.
    pub target: String,
    /// A pprof profile.
    pub body: Vec<u8>,
}

/// The profiles of one service, one after another.
pub struct Profiles {
    service: String,
    labels: BTreeMap<String, String>,
    kinds: HashSet<String>,
    /// The wall time at which the last one ended.
    since: i64,
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as i64)
}

/// Pyroscope has no way to escape the signs that part its labels.
fn label_value(text: &str) -> String {
    let plain = |one: char| if one.is_control() || "{},=".contains(one) { '_' } else { one };
    text.trim().chars().take(MAX_VALUE_CHARS).map(plain).collect()
}

impl Profiles {
    /// The first begins now. The error says which name Pyroscope would refuse.
    pub fn new(
        service: &str,
        labels: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self, String> {
        let is_name = |name: &str, signs: &str| {
            !name.is_empty()
                && name.chars().all(|one| one.is_ascii_alphanumeric() || signs.contains(one))
        };
        let (service, labels) = (service.trim().to_string(), BTreeMap::from_iter(labels));
        if !is_name(&service, "_.-/") {
            return Err(format!(
                "a service's name has only letters from A to Z, digits and _ . - /, unlike {service:?}"
            ));
        }
        match labels.keys().find(|name| !is_name(name, "_.") || name.starts_with("__")) {
            Some(name) => Err(format!(
                "a label's name has only letters from A to Z, digits, _ and ., unlike {name:?}"
            )),
            None => Ok(Profiles { service, labels, kinds: HashSet::new(), since: now() }),
        }
    }

    /// The service with its labels. The user's go before those that the trace gives.
    fn name(&self, meta: &Meta) -> String {
        let known = [("node", "node"), ("version", "release")]
            .map(|(label, key)| Some((label, meta.header.get(key)?)));
        let mut labels = BTreeMap::from_iter(known.into_iter().flatten());
        labels.extend(self.labels.iter().map(|(label, value)| (&**label, value)));
        let pairs = labels.iter().filter(|(_, value)| !value.trim().is_empty());
        let pairs =
            Vec::from_iter(pairs.map(|(label, value)| format!("{label}={}", label_value(value))));
        format!("{}{{{}}}", self.service, pairs.join(","))
    }

    /// Empties the window. `None` if it had no CPU sample.
    pub fn take(&mut self, window: &mut Window) -> Option<Upload> {
        let (trace, until) = (window.trace(), now());
        window.drop_until(Instant::now());
        let since = std::mem::replace(&mut self.since, until).min(until);
        let mut query =
            CallsAndSamples::new(CallStacks::new(Unit::Wall, 1.0, Vec::new()), StackSource::Cpu);
        query.samples.keeps_lines = true;
        let driver = Driver::run(Source::of_bytes(trace?), Settings::default(), &mut query).ok()?;
        let (reading, mut body) = (driver.reading(), Vec::new());
        let kind = |kind: String| {
            let kind = without_numbers(kind);
            self.kinds.extend((self.kinds.len() < MAX_KINDS).then(|| kind.clone()));
            if self.kinds.contains(&kind) { kind } else { "(other)".into() }
        };
        pprof::write(&Stacks::new(&query, &reading).ok()?, since..until, kind, &mut body).ok()?;
        let (meta, from) = (reading.metas.first()?, since / 1_000_000_000);
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("name", &self.name(meta))
            .append_pair("from", &from.to_string())
            .append_pair("until", &(until / 1_000_000_000).max(from + 1).to_string())
            .append_pair("format", "pprof")
            .append_pair(
                "sampleRate",
                meta.option("sample_cpu").filter(|rate| *rate != "true").unwrap_or("99"),
            )
            .append_pair("spyName", "ferrotrace")
            .finish();
        Some(Upload { target: format!("/ingest?{query}"), body })
    }
}
