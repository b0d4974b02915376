//! The findings as a numbered list.

use ferrotrace_analysis::driver::Reading;
use ferrotrace_findings::Findings;

/// Each finding with its number and its command, or else that there is none and what was not seen.
/// The doubts follow.
pub fn finding_lines(
    Findings { all, doubts, unseen }: &Findings,
    reading: &Reading,
) -> Vec<String> {
    let mut lines = Vec::new();
    for (finding, number) in all.iter().zip(1..) {
        let leads = [format!("{number}. ")].into_iter().chain(std::iter::repeat("   ".into()));
        let stop = if finding.lines.len() > 1 { "." } else { "" };
        lines.extend(leads.zip(&finding.lines).map(|(lead, line)| format!("{lead}{line}{stop}")));
        lines.extend(finding.evidence.iter().map(|symptom| format!("   That explains: {symptom}")));
        lines.push(format!("   next: {}", finding.next));
    }
    if all.is_empty() {
        let more = if unseen.is_empty() { "" } else { " This trace could not have shown:" };
        lines.push(format!("Nothing stands out.{more}"));
        lines
            .extend(unseen.iter().map(|one| format!("  {}; record with {}", one.what, one.option)));
    }
    for doubt in doubts {
        lines.push(format!("Worth a longer look: {}", doubt.text));
        lines.push(format!("   next: {}", doubt.next));
    }
    let is_from_outside = reading.metas.iter().all(|meta| meta.is_from_outside());
    if reading.nodes() == ["nonode@nohost"]
        && !is_from_outside
        && !(all.is_empty() && doubts.is_empty())
    {
        let note = "note: of those commands, only profile and dump reach a node that has no name. Start it with -sname, or iex with --sname";
        lines.push(note.into());
    }
    lines
}
