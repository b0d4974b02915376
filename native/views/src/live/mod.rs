//! What the live view shows of a window of a trace. It is all text and numbers, which the command draws.

mod details;
mod flame;
mod processes;
mod resources;
mod table;
mod work;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use ferrotrace_analysis::driver::{Item, Query, QueryError, Reading, Traces};
use ferrotrace_findings::evidence::Readings;
use ferrotrace_findings::{Case, Evidence, Findings};
use ferrotrace_format::{Id, Record, Term};
use ferrotrace_text::units::{bytes, duration, each_second, grouped};

pub use self::details::Answer;
pub use self::flame::FlameFrame;
pub use self::table::{Figure, Row, Table};
use crate::notes;
use crate::tables::{ProcessTable, finding_lines};
use crate::views::overview::heading_lines;

/// The query for a [`Board`].
#[derive(Default)]
pub struct Watching {
    /// What the rules and the tables are made of.
    pub evidence: Evidence,
    /// What processes have answered, when they were asked for their details.
    answers: Vec<(i64, Term)>,
}

impl Query for Watching {
    fn take(&mut self, item: &Item) -> Result<(), QueryError> {
        if let Some(Record::Details(answer)) = item.record {
            self.answers.push((item.event.time, answer.clone()));
        }
        self.evidence.take(item)
    }

    fn finish(&mut self, traces: &Traces) -> io::Result<()> {
        self.evidence.finish(traces)
    }
}

/// One measure of the node's load, as it was last read.
#[allow(missing_docs)]
pub struct Gauge {
    pub name: &'static str,
    pub figure: Figure,
    /// A history of it reaches at least so high.
    pub scale: f64,
}

/// All screens, for one moment.
#[allow(missing_docs)]
pub struct Board {
    pub node: String,
    /// For how long the window has records, and about how much time it takes to hold enough looks at the processes.
    pub covered: String,
    pub needed_nanoseconds: i64,
    pub is_from_outside: bool,
    /// The load in words, and as gauges.
    pub heading: Vec<String>,
    pub gauges: Vec<Gauge>,
    /// The first sentence of each finding, and all of them as `profile` prints them, with the notes.
    pub findings: Vec<String>,
    pub report: Vec<String>,
    pub kinds: Table,
    pub processes: Table,
    pub functions: Table,
    pub flame: FlameFrame,
    pub waits: Table,
    pub spans: Table,
    pub tables: Table,
    pub sockets: Table,
    pub applications: Table,
    pub limits: Table,
    /// For each process that was asked: the lines of each part of its answers.
    pub details: HashMap<Arc<Id>, Vec<Answer>>,
}

/// The rules want three looks, and one more may be on its way.
const LOOKS: i64 = 4;

fn gauges(case: Case) -> Vec<Gauge> {
    let last = |readings: &Readings| readings.last_key_value().map(|(_, &value)| value);
    let processes = case.processes.by_trace.values().next().map(|load| load.total.last);
    let timeline = &case.timeline;
    type Words = fn(i64) -> String;
    let all: [(_, _, Words, _); 5] = [
        ("schedulers", last(&timeline.busy), |percent| format!("{percent}%"), 100.0),
        ("run queue", last(&timeline.run_queue), grouped, 10.0),
        ("processes", processes, grouped, 0.0),
        ("memory", last(&timeline.memory), bytes, 0.0),
        ("top mailbox", last(&timeline.mailbox), grouped, 10.0),
    ];
    let gauge = |(name, value, text, scale): (_, Option<i64>, Words, _)| {
        Some(Gauge { name, figure: Figure::new(value?, text), scale })
    };
    let rate = case.spans.requests().map(|requests| case.spans.rate(requests.calls));
    let requests = rate.map(|value| Gauge {
        name: "requests/s",
        figure: Figure { value, text: each_second(value) },
        scale: 1.0,
    });
    all.into_iter().filter_map(gauge).chain(requests).collect()
}

impl Board {
    /// Of a window that has been read.
    pub fn new(Watching { evidence, answers }: &Watching, reading: &Reading) -> Self {
        let case = Case { evidence, traces: reading };
        let (findings, load) = (Findings::of(case), evidence.processes.by_trace.values().next());
        let between_looks =
            load.map_or(0, |load| load.times.growth() / (load.times.samples as i64 - 1).max(1));
        let notes = notes::lines(notes::of_evidence(evidence, reading));
        Board {
            node: reading.nodes().join(", "),
            covered: duration(evidence.nanoseconds()),
            needed_nanoseconds: match load {
                Some(load) if load.times.samples > 1 => between_looks.saturating_mul(LOOKS),
                _ => evidence.nanoseconds().saturating_mul(2),
            },
            is_from_outside: reading.metas.iter().all(|meta| meta.is_from_outside()),
            heading: heading_lines(
                &ProcessTable::new(&evidence.processes, None, reading),
                evidence,
            ),
            gauges: gauges(case),
            findings: findings
                .all
                .iter()
                .filter_map(|finding| finding.lines.first().cloned())
                .collect(),
            report: [finding_lines(&findings, reading), notes].concat(),
            kinds: processes::kinds(case),
            processes: processes::leaders(case),
            functions: work::functions(case),
            flame: FlameFrame::of(&evidence.samples, reading),
            waits: work::waits(case),
            spans: work::spans(case),
            tables: resources::tables(case),
            sockets: resources::sockets(case),
            applications: work::applications(case),
            limits: resources::limits(case),
            details: details::by_process(answers, reading),
        }
    }
}
