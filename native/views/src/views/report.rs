//! `report`: what is wrong, with the evidence and the command to run next.

use ferrotrace_analysis::driver::Reading;
use ferrotrace_findings::{Case, Evidence, Findings};
use serde::Serialize;

use crate::tables::{ProcessTable, finding_lines};
use crate::view::View;
use crate::{json, notes};

/// Its options.
#[derive(Default)]
pub struct Report {
    /// The path of the [`crate::page`] that is written beside it.
    pub page: Option<String>,
}

#[derive(Serialize)]
struct ReportJson<'a> {
    file: Option<&'a str>,
    #[serde(flatten)]
    findings: Findings,
}

impl View for Report {
    type Query = Evidence;

    fn query(&self) -> Evidence {
        Evidence::default()
    }

    fn why_empty(&self, evidence: &Evidence) -> Option<&'static str> {
        evidence.is_empty().then_some(
            "the trace has no event and no sample here, so there is nothing to report on",
        )
    }

    fn lines(&self, evidence: &Evidence, reading: &Reading) -> Vec<String> {
        let load = ProcessTable::new(&evidence.processes, None, reading).load_lines();
        let findings = finding_lines(&Findings::of(Case { evidence, traces: reading }), reading);
        [load, findings, notes::lines(notes::of_evidence(evidence, reading))].concat()
    }

    fn json<'a>(&'a self, evidence: &'a Evidence, reading: &'a Reading<'a>) -> impl Serialize {
        let report = ReportJson {
            file: self.page.as_deref(),
            findings: Findings::of(Case { evidence, traces: reading }),
        };
        let notes = notes::of_calls(&evidence.profile.caveats, reading);
        json::with_notes(
            report,
            notes.into_iter().chain(notes::estimates(&evidence.samples)).collect(),
            reading,
        )
    }
}
