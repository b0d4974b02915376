//! One HTML file that opens offline and loads nothing.
//!
//! All text is put in here, escaped. The script, in `assets`, draws the timeline and the flame graph from the
//! numbers and names that `data` writes, and links the findings to them.

mod data;
mod html;
mod sections;

use ferrotrace_analysis::driver::Traces;
use ferrotrace_findings::Case;
use ferrotrace_text::units::duration;

use self::html::{Section, document, preformatted};
use crate::events::{Layout, Painter};
use crate::tables::{change_lines, changes_heading, span_change_lines};
use crate::views::diff::Comparison;

const FLAME: &str = include_str!("../../assets/flame.html");
const DIFF_ROWS: usize = 40;

/// The page of one recording.
pub fn report(case: Case) -> String {
    let (stacks, title) = if case.prefers_samples() {
        (&case.samples, "CPU time")
    } else {
        (case.timed(), "Time in calls")
    };
    let has_flame = [stacks, &case.waiting].iter().any(|stacks| !stacks.by_slice().is_empty());
    let (flame, layout) = (FLAME.replace("{work}", title), Layout::local(Painter::PLAIN));
    let all = [
        Some(sections::findings(case)),
        sections::timeline(case, has_flame),
        has_flame.then(|| Section { id: "stacks", title: "Stacks".into(), html: flame }),
        sections::spans(case),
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
pub fn diff(Comparison { diff, spans, title, notes }: &Comparison, traces: &Traces) -> String {
    let spans = sections::of_lines("spans", "Spans", span_change_lines(spans, DIFF_ROWS));
    let table = Section {
        id: "changes",
        title: "Changes".into(),
        html: preformatted(&change_lines(diff, DIFF_ROWS).join("\n")),
    };
    let legend = "<p class=\"hint\">Widths are the times after. Red has grown and blue has shrunk, beyond the noise. Grey has not.</p>";
    let flame = (!diff.stacks.by_slice().is_empty()).then(|| Section {
        id: "stacks",
        title: "Stacks".into(),
        html: format!("{legend}{FLAME}"),
    });
    let summary = [&[changes_heading(diff)], &notes[..]].concat();
    document(
        title,
        &summary,
        spans.into_iter().chain([table]).chain(flame).collect(),
        &data::of_diff(diff, traces),
    )
}
