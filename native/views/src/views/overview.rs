//! What `profile` prints of a node: the load, the findings, the spans, where processes wait, the leading processes, and the table of functions.

use std::cmp::Reverse;

use ferrotrace_analysis::driver::Reading;
use ferrotrace_findings::{Case, Evidence, Findings};
use serde::Serialize;

use super::top::Top;
use crate::tables::{
    CpuTable, Grouping, Measure, ProcessTable, Selection, SpanRow, WaitRow, finding_lines,
    leading_span_rows, service_text, span_lines, span_notes, span_rows, wait_lines, wait_notes,
    wait_rows,
};
use crate::view::View;
use crate::{json, notes};

/// By default the table of functions has so many rows, so that all of it fits on a screen.
pub const ROWS: usize = 10;
const SPANS: usize = 6;
const BY_CPU: usize = 4;
/// The rows of waiting processes, where there is no finding, and beside findings. There only crowds have one.
const BY_WAITING: usize = 5;
const BY_CROWD: usize = 3;
const BY_MAILBOX: usize = 2;
const BY_MEMORY: usize = 3;
/// A shorter mailbox is not worth a line.
const LONG_MAILBOX: i64 = 10;

/// Its options are those of the table of functions.
pub struct Overview(pub Top);

#[derive(Serialize)]
struct OverviewJson<Functions, Kinds, Processes> {
    #[serde(flatten)]
    functions: Functions,
    cpu_by_process: Kinds,
    waits: Vec<WaitRow>,
    spans: Vec<SpanRow>,
    #[serde(flatten)]
    processes: Processes,
    #[serde(flatten)]
    findings: Findings,
}

impl Overview {
    /// The samples by function, and by the kind of process.
    fn cpu_tables<'a>(&self, evidence: &'a Evidence, reading: &'a Reading) -> [CpuTable<'a>; 2] {
        [
            CpuTable::new(
                &evidence.samples,
                Grouping::By(self.0.rows_by()),
                &self.0.selection,
                reading,
            ),
            CpuTable::new(&evidence.samples, Grouping::Kind, &Selection::default(), reading),
        ]
    }
}

/// The processes with the longest mailboxes, and then the biggest of the others.
fn notable_lines(processes: &ProcessTable) -> Vec<String> {
    let leading = |measure, least| {
        let mut places = Vec::from_iter(0..processes.rows.len());
        places.retain(|&place| processes.rows[place].measure(measure) >= least);
        places.sort_by_key(|&place| Reverse(processes.rows[place].measure(measure)));
        places.into_iter()
    };
    let mut shown = Vec::from_iter(leading(Measure::Mailbox, LONG_MAILBOX).take(BY_MAILBOX));
    let biggest = leading(Measure::Memory, 0).filter(|place| !shown.contains(place));
    shown.extend(Vec::from_iter(biggest.take(BY_MEMORY)));
    if shown.is_empty() {
        Vec::new()
    } else {
        processes.table(shown.into_iter().map(|place| &processes.rows[place]))
    }
}

/// The load of each node, and the requests of all of them.
pub fn heading_lines(processes: &ProcessTable, evidence: &Evidence) -> Vec<String> {
    let mut lines = processes.load_lines();
    match (&mut lines[..], service_text(&evidence.spans)) {
        ([only], Some(service)) => *only += &format!(", {service}"),
        (_, service) => lines.extend(service),
    }
    lines
}

impl View for Overview {
    type Query = Evidence;

    fn query(&self) -> Evidence {
        Evidence::default()
    }

    fn lines(&self, evidence: &Evidence, reading: &Reading) -> Vec<String> {
        let ([functions, kinds], processes) = (
            self.cpu_tables(evidence, reading),
            ProcessTable::new(&evidence.processes, None, reading),
        );
        let case = Case { evidence, traces: reading };
        let (findings, mut waits) = (Findings::of(case), wait_rows(case));
        waits.retain(|row| findings.all.is_empty() || row.is_crowd());
        let waits = wait_lines(&waits, if findings.all.is_empty() { BY_WAITING } else { BY_CROWD });
        let mut sections = vec![
            [heading_lines(&processes, evidence), finding_lines(&findings, reading)].concat(),
            span_lines(&leading_span_rows(&evidence.spans, SPANS, reading.names())),
            waits,
            if kinds.rows.is_empty() { Vec::new() } else { kinds.table(BY_CPU) },
            notable_lines(&processes),
            functions.lines(self.0.limit),
        ];
        sections.retain(|section| !section.is_empty());
        [
            sections.join(&String::new()),
            notes::lines(
                [processes.notes(), wait_notes(case), span_notes(&evidence.spans)].concat(),
            ),
        ]
        .concat()
    }

    fn json<'a>(&'a self, evidence: &'a Evidence, reading: &'a Reading<'a>) -> impl Serialize {
        let ([functions, kinds], processes) = (
            self.cpu_tables(evidence, reading),
            ProcessTable::new(&evidence.processes, None, reading),
        );
        let case = Case { evidence, traces: reading };
        let overview = OverviewJson {
            functions: functions.json(self.0.limit),
            cpu_by_process: kinds.json_rows(self.0.limit),
            processes: processes.json(self.0.limit),
            waits: wait_rows(case).into_iter().take(self.0.limit).collect(),
            spans: span_rows(&evidence.spans, self.0.limit, reading.names()),
            findings: Findings::of(case),
        };
        json::with_notes(
            overview,
            [functions.notes(), processes.notes(), wait_notes(case), span_notes(&evidence.spans)]
                .concat(),
            reading,
        )
    }
}
