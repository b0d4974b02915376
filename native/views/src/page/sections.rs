//! The parts of a report's page that are text. Tables and trees are those that the terminal gets.

use ferrotrace_analysis::calls::PlacedEvent;
use ferrotrace_findings::evidence::STEP_ROOM;
use ferrotrace_findings::{Case, Doubt, Finding, Findings};
use ferrotrace_text::units::count;

use super::html::{Section, Text, preformatted, tabular};
use crate::events::Layout;
use crate::notes;
use crate::tables::{
    self, CallTable, Link, ProcessTable, Selection, StatsOrder, StatsTable, WaitRow,
};
use crate::views::overview::heading_lines;

const ROWS: usize = 15;
const CHAINS: usize = 3;
const LINE_ROOM: usize = 160;
/// A tree is cut after so many rows.
const MAX_TREE_ROWS: usize = 300;

pub fn of_lines(id: &'static str, title: &str, lines: Vec<String>) -> Option<Section> {
    (!lines.is_empty()).then(|| Section {
        id,
        title: title.into(),
        html: preformatted(&lines.join("\n")),
    })
}

fn of_table(id: &'static str, title: &str, lines: Vec<String>) -> Option<Section> {
    (!lines.is_empty()).then(|| Section { id, title: title.into(), html: tabular(&lines) })
}

/// What was recorded, and the load meanwhile.
pub fn summary(case: Case) -> Vec<String> {
    let header = |key| case.traces.metas.first()?.header.get(key).filter(|value| *value != "[]");
    let parts = [("otp", "OTP"), ("spec", "tracing"), ("follow", "following")];
    let parts =
        parts.into_iter().filter_map(|(key, words)| Some(format!("{words} {}", header(key)?)));
    heading_lines(&ProcessTable::new(&case.processes, None, case.traces), case.evidence)
        .into_iter()
        .chain([Vec::from_iter(parts).join(", ")])
        .collect()
}

fn command(next: &str) -> String {
    format!(
        "<p class=\"next\">Next: <code>{}</code> <button class=\"copy\" type=\"button\">Copy</button></p>",
        Text(next)
    )
}

pub fn findings(case: Case) -> Section {
    let findings = Findings::of(case);
    let item = |Finding { kind, subject, text, uncut, evidence, next, .. }: &Finding| {
        let symptom = |symptom| format!("<p class=\"next\">That explains: {}</p>", Text(symptom));
        let whole = String::from_iter(
            uncut.iter().map(|term| format!("<p><code>{}</code></p>", Text(term))),
        );
        let whole = (!whole.is_empty())
            .then(|| format!("<details><summary>In full</summary>{whole}</details>"));
        format!(
            "<li data-subject=\"{}\"><span class=\"kind\">{}</span><p>{}</p>{}{}{}</li>\n",
            Text(subject),
            kind.replace('_', " "),
            Text(text),
            String::from_iter(evidence.iter().map(|text| symptom(text))),
            whole.unwrap_or_default(),
            command(next)
        )
    };
    let mut html = match &findings.all[..] {
        [] => "<p class=\"healthy\">Nothing stands out.</p>\n".into(),
        all => {
            format!("<ol class=\"findings\">\n{}</ol>\n", String::from_iter(all.iter().map(item)))
        }
    };
    for Doubt { text, next } in &findings.doubts {
        html += &format!("<p>Worth a longer look: {}</p>{}", Text(text), command(next));
    }
    let notes = notes::of_evidence(case.evidence, case.traces)
        .into_iter()
        .map(|note| format!("<li>Note: {}.</li>", Text(&note)));
    let unseen = findings.unseen.iter().map(|one| {
        format!(
            "<li>This trace could not have shown {}. Record with <code>{}</code>.</li>",
            Text(&one.what),
            Text(one.option)
        )
    });
    html += &format!("<ul class=\"hint\">{}</ul>", String::from_iter(notes.chain(unseen)));
    Section { id: "findings", title: "Findings".into(), html }
}

pub fn timeline(case: Case, has_flame: bool) -> Option<Section> {
    let timeline = &case.timeline;
    let has_readings = !timeline.mailbox.is_empty() || !timeline.memory.is_empty();
    let stretch = if has_flame { include_str!("../../assets/stretch.html") } else { "" };
    (has_flame || has_readings).then(|| Section {
        id: "timeline",
        title: "Timeline".into(),
        html: format!("<div id=\"charts\"></div>\n{stretch}"),
    })
}

pub fn requests(case: Case, layout: Layout) -> Option<Section> {
    let (followed, records) = (&case.followed, case.traces.record_definitions());
    let tree = |named| {
        let text = layout.request(case.traces.formatter(STEP_ROOM).with_records(&records), named);
        let more = text.lines().nth(MAX_TREE_ROWS).map(|_| "…");
        preformatted(&Vec::from_iter(text.lines().take(MAX_TREE_ROWS).chain(more)).join("\n"))
    };
    let hint = format!(
        "<p class=\"hint\">Of {} that were followed, and at most two of a sort. A star marks what a request waited for.</p>\n",
        count(followed.count, "request")
    );
    let html = hint + &String::from_iter(followed.slowest.iter().map(|(_, named)| tree(named)));
    (!followed.slowest.is_empty()).then(|| Section {
        id: "requests",
        title: "Slowest requests".into(),
        html,
    })
}

pub fn spans(case: Case) -> Option<Section> {
    of_table(
        "spans",
        "Spans",
        tables::span_lines(&tables::span_rows(&case.spans, 2 * ROWS, case.traces.names())),
    )
}

/// The chains of the biggest crowds are drawn above the table.
pub fn waits(case: Case) -> Option<Section> {
    let rows = tables::wait_rows(case);
    let link = |Link { who, doing }: &Link| {
        format!("<li><strong>{}</strong> {}</li>", Text(who), Text(doing))
    };
    let chain = |row: &WaitRow| {
        format!("<ol class=\"chain\">{}</ol>\n", String::from_iter(row.chain.iter().map(link)))
    };
    let chains =
        String::from_iter(rows.iter().filter(|row| row.chain.len() > 1).take(CHAINS).map(chain));
    let table = of_table("waits", "Waiting", tables::wait_lines(&rows, ROWS))?;
    Some(Section { html: chains + &table.html, ..table })
}

pub fn processes(case: Case) -> Option<Section> {
    let table = ProcessTable::new(&case.processes, None, case.traces);
    of_table("processes", "Processes", table.table(table.rows.iter().take(ROWS)))
        .filter(|_| !table.rows.is_empty())
}

pub fn memory(case: Case) -> Option<Section> {
    of_lines("memory", "Memory", tables::memory::lines(&case.memory.ranked(case.traces, ROWS / 3)))
}

/// Those of `detail => stats`, and those of the recorded calls.
pub fn statistics(case: Case) -> Option<Section> {
    let table =
        StatsTable::new(&case.statistics, StatsOrder::Calls, case.traces.formatter(STEP_ROOM));
    let mut lines = table.lines(2 * ROWS);
    if !case.profile.observer.rows.is_empty() {
        lines.extend(
            CallTable::new(&case.profile, &Selection::default(), case.traces).lines(2 * ROWS),
        );
    }
    of_lines("statistics", "Statistics", lines)
}

pub fn triggers(case: Case, layout: Layout) -> Option<Section> {
    let (firings, records) = (&case.firings, case.traces.record_definitions());
    let line = |event: &PlacedEvent| {
        layout.line(case.traces.formatter(LINE_ROOM).with_records(&records), event)
    };
    let around =
        |events: &Vec<PlacedEvent>| preformatted(&String::from_iter(events.iter().map(line)));
    let hint = format!(
        "<p class=\"hint\">The trace has {}. These are the events around the first.</p>\n",
        count(firings.count, "firing")
    );
    let html = hint + &String::from_iter(firings.first.iter().map(around));
    (firings.count > 0).then(|| Section { id: "triggers", title: "Triggers".into(), html })
}
