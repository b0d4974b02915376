//! The parts of a report's page that are text. Tables and trees are those that the terminal gets.

use ferrotrace_analysis::Placement;
use ferrotrace_views::text::count;
use ferrotrace_views::{Layout, Line, StatsOrder, StatsTable, Top, memory};

use super::{Section, Text};
use crate::Facts;
use crate::findings::{Doubt, Finding, Findings};
use crate::firings::Kept;
use crate::survey::STEP_ROOM;

const ROWS: usize = 15;
const LINE_ROOM: usize = 160;
/// A tree is cut after so many rows.
const MAX_TREE_ROWS: usize = 300;

/// It can be scrolled sideways, also by keyboard.
pub fn preformatted(text: &str) -> String {
    format!("<pre tabindex=\"0\">{}</pre>\n", Text(text.trim_end()))
}

fn of_lines(id: &'static str, title: &str, lines: Vec<String>) -> Option<Section> {
    (!lines.is_empty()).then(|| Section {
        id,
        title: title.into(),
        html: preformatted(&lines.join("\n")),
    })
}

/// What was recorded, and the load meanwhile.
pub fn summary(facts: Facts) -> Vec<String> {
    let header = |key| facts.metas.first()?.header.get(key).filter(|value| *value != "[]");
    let parts = [("otp", "OTP"), ("spec", "tracing"), ("follow", "following")];
    let parts =
        parts.into_iter().filter_map(|(key, words)| Some(format!("{words} {}", header(key)?)));
    facts.processes().load_lines().into_iter().chain([Vec::from_iter(parts).join(", ")]).collect()
}

pub fn findings(facts: Facts, findings: &Findings) -> Section {
    let item = |Finding { kind, text, next, .. }: &Finding| {
        let kind = kind.replace('_', " ");
        format!(
            "<li><span class=\"kind\">{kind}</span><p>{}</p><p class=\"next\">Next: <code>{}</code></p></li>\n",
            Text(text),
            Text(next)
        )
    };
    let mut html = match &findings.all[..] {
        [] => "<p class=\"healthy\">Nothing stands out.</p>\n".into(),
        all => {
            format!("<ol class=\"findings\">\n{}</ol>\n", String::from_iter(all.iter().map(item)))
        }
    };
    for Doubt { text, next } in &findings.doubts {
        html += &format!(
            "<p>Worth a longer look: {}</p><p class=\"next\">Next: <code>{}</code></p>\n",
            Text(text),
            Text(next)
        );
    }
    let notes = facts.notes().into_iter().map(|note| format!("<li>Note: {}.</li>", Text(&note)));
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

pub fn timeline(facts: Facts, has_flame: bool) -> Option<Section> {
    let timeline = &facts.survey.timeline;
    let has_readings = !timeline.mailbox.is_empty() || !timeline.memory.is_empty();
    let stretch = if has_flame { include_str!("../../assets/stretch.html") } else { "" };
    (has_flame || has_readings).then(|| Section {
        id: "timeline",
        title: "Timeline".into(),
        html: format!("<div id=\"charts\"></div>\n{stretch}"),
    })
}

pub fn requests(facts: Facts, layout: Layout) -> Option<Section> {
    let (followed, records) = (&facts.survey.followed, facts.records());
    let tree = |named| {
        let text = layout.request(facts.wording(STEP_ROOM).with_records(&records), named);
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

pub fn processes(facts: Facts) -> Option<Section> {
    let table = facts.processes();
    of_lines("processes", "Processes", table.table(table.rows.iter().take(ROWS)))
        .filter(|_| !table.rows.is_empty())
}

pub fn memory(facts: Facts) -> Option<Section> {
    let reports = facts.survey.memories.reports(facts.metas, facts.survey.syntax, ROWS / 3);
    of_lines("memory", "Memory", memory::as_text(&reports, &[])).filter(|_| !reports.is_empty())
}

/// Those of `detail => stats`, and those of the recorded calls.
pub fn statistics(facts: Facts) -> Option<Section> {
    let table =
        StatsTable::new(&facts.survey.statistics, StatsOrder::Calls, facts.wording(STEP_ROOM));
    let mut lines = table.lines(2 * ROWS);
    let profile = &facts.replay().observer;
    if !profile.rows.is_empty() {
        let top = Top {
            replay: facts.replay(),
            metas: facts.metas,
            syntax: facts.survey.syntax,
            order: None,
            callee: &|_| true,
        };
        lines.extend(top.lines(2 * ROWS));
    }
    of_lines("statistics", "Statistics", lines)
}

pub fn triggers(facts: Facts, layout: Layout) -> Option<Section> {
    let (firings, records, placement) =
        (&facts.survey.firings, facts.records(), &Placement::default());
    let line = |Kept { trace, wall_time, kind, tracee, parts }: &Kept| {
        let (wall_time, kind, tracee) = (*wall_time, *kind, tracee.as_deref());
        let name = tracee.and_then(|id| facts.meta(*trace)?.process(id, "name"));
        layout.line(
            facts.wording(LINE_ROOM).with_records(&records),
            &Line { wall_time, kind, tracee, name, parts, placement },
        )
    };
    let around = |events: &Vec<Kept>| preformatted(&String::from_iter(events.iter().map(line)));
    let hint = format!(
        "<p class=\"hint\">The trace has {}. These are the events around the first.</p>\n",
        count(firings.count, "firing")
    );
    let html = hint + &String::from_iter(firings.first.iter().map(around));
    (firings.count > 0).then(|| Section { id: "triggers", title: "Triggers".into(), html })
}
