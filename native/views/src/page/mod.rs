//! One HTML file that opens offline and loads nothing.
//!
//! All text is put in here, escaped. The script, `assets/page.js`, draws only the timeline and the flame
//! graph, from the numbers and names that `data` writes.

mod data;
mod html;
mod sections;

use ferrotrace_analysis::driver::Traces;
use ferrotrace_findings::Case;
use ferrotrace_findings::diff::Diff;
use ferrotrace_text::units::duration;

use self::html::{Section, document, preformatted};
use crate::events::{Layout, Painter};
use crate::tables::{change_lines, changes_heading};

const FLAME: &str = include_str!("../../assets/flame.html");
const DIFF_ROWS: usize = 40;

/// The page of one recording.
pub fn report(case: Case) -> String {
    let (stacks, title) = if case.prefers_samples() {
        (&case.samples, "CPU time")
    } else {
        (case.timed(), "Time in calls")
    };
    let (has_flame, layout) = (!stacks.by_slice().is_empty(), Layout::local(Painter::PLAIN));
    let all = [
        Some(sections::findings(case)),
        sections::timeline(case, has_flame),
        has_flame.then(|| Section { id: "stacks", title: title.into(), html: FLAME.into() }),
        sections::requests(case, layout),
        sections::waits(case),
        sections::processes(case),
        sections::memory(case),
        sections::statistics(case),
        sections::triggers(case, layout),
    ];
    let start = layout.clock(Some(case.slices.start));
    let title = format!(
        "{}: {} from {}",
        case.traces.nodes().join(", "),
        duration(case.nanoseconds()),
        &start[..8]
    );
    document(
        &title,
        &sections::summary(case),
        all.into_iter().flatten().collect(),
        &data::of_report(case, stacks),
    )
}

/// The page of a comparison, with its differential flame graph.
pub fn diff(diff: &Diff, title: &str, notes: &[String], traces: &Traces) -> String {
    let table = Section {
        id: "changes",
        title: "Changes".into(),
        html: preformatted(&change_lines(diff, DIFF_ROWS).join("\n")),
    };
    let legend =
        "<p class=\"hint\">Widths are the times after. Red has grown, and blue has shrunk.</p>";
    let flame = (!diff.stacks.by_slice().is_empty()).then(|| Section {
        id: "stacks",
        title: "Stacks".into(),
        html: format!("{legend}{FLAME}"),
    });
    let summary = [&[changes_heading(diff)], notes].concat();
    document(
        title,
        &summary,
        [table].into_iter().chain(flame).collect(),
        &data::of_diff(diff, traces),
    )
}
