//! One HTML file that opens offline and loads nothing.
//!
//! All text is put in here, escaped. The script, `assets/page.js`, draws only the timeline and the flame
//! graph, from the numbers and names that `data` writes.

mod data;
mod sections;

use std::fmt::{self, Display};

use ferrotrace_views::text::{duration, harmless};
use ferrotrace_views::{Layout, Spelling};

use crate::Facts;
use crate::diff::Diff;
use crate::findings::Findings;

const STYLE: &str = include_str!("../../assets/page.css");
const SCRIPT: &str = include_str!("../../assets/page.js");
const FLAME: &str = include_str!("../../assets/flame.html");
const DIFF_ROWS: usize = 40;

/// Text that stays text in an element or an attribute. Only its newlines are kept of the control characters.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let lines = Vec::from_iter(self.0.split('\n').map(harmless)).join("\n");
        let escaped = lines
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
            .replace('"', "&quot;");
        out.write_str(&escaped)
    }
}

/// A part of the page, under its own heading.
struct Section {
    id: &'static str,
    title: String,
    html: String,
}

fn document(title: &str, summary: &[String], sections: Vec<Section>, data: &str) -> String {
    let title = Text(title);
    let summary = String::from_iter(summary.iter().map(|line| format!("<p>{}</p>", Text(line))));
    let link =
        |Section { id, title, .. }: &Section| format!("<a href=\"#{id}\">{}</a>", Text(title));
    let links = Vec::from_iter(sections.iter().map(link)).join(" ");
    let section = |Section { id, title, html }| {
        format!("<section id=\"{id}\">\n<h2>{}</h2>\n{html}\n</section>\n", Text(&title))
    };
    let body = String::from_iter(sections.into_iter().map(section));
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
{STYLE}</style>
</head>
<body>
<header><h1>{title}</h1>{summary}<nav aria-label="Sections">{links}</nav></header>
<main>
{body}</main>
<footer>Made by Ferrotrace {version}</footer>
{data}
<script>
{SCRIPT}</script>
</body>
</html>
"#,
        version = env!("CARGO_PKG_VERSION")
    )
}

/// The page of one recording. `layout` gives the time zone.
pub fn report(facts: Facts, findings: &Findings, layout: Layout) -> String {
    let survey = facts.survey;
    let (flame, title) = match facts.prefers_samples() {
        true => (&survey.sampled, "CPU time"),
        false => (&survey.timed, "Time in calls"),
    };
    let has_flame = !flame.weights.is_empty();
    let all = [
        Some(sections::findings(facts, findings)),
        sections::timeline(facts, has_flame),
        has_flame.then(|| Section { id: "stacks", title: title.into(), html: FLAME.into() }),
        sections::requests(facts, layout),
        sections::processes(facts),
        sections::memory(facts),
        sections::statistics(facts),
        sections::triggers(facts, layout),
    ];
    let start = layout.clock(Some(survey.slices.start));
    let title = format!(
        "{}: {} from {}",
        facts.nodes().join(", "),
        duration(facts.nanoseconds()),
        &start[..8]
    );
    document(
        &title,
        &sections::summary(facts),
        all.into_iter().flatten().collect(),
        &data::of_report(facts, flame),
    )
}

/// The page of a comparison, with its differential flame graph. `names` are those of the two traces.
pub fn diff(diff: &Diff, names: [&str; 2], notes: &[String], spelling: Spelling) -> String {
    let table = Section {
        id: "changes",
        title: "Changes".into(),
        html: sections::preformatted(&diff.table(DIFF_ROWS).join("\n")),
    };
    let legend =
        "<p class=\"hint\">Widths are the times after. Red has grown, and blue has shrunk.</p>";
    let flame = (!diff.flame.weights.is_empty()).then(|| Section {
        id: "stacks",
        title: "Stacks".into(),
        html: format!("{legend}{FLAME}"),
    });
    let (title, summary) =
        (format!("From {} to {}", names[0], names[1]), [&[diff.heading()], notes].concat());
    document(
        &title,
        &summary,
        [table].into_iter().chain(flame).collect(),
        &data::of_diff(diff, spelling),
    )
}
