//! Says what is wrong. Each kind of finding is one file, with a [`Rule`] that is listed in `RULES`.
//!
//! A rule speaks only where a healthy node would not look the same. docs/report.md has their thresholds.

mod commands;
mod cpu;
mod crash;
mod gc;
mod mailbox;
mod memory;
mod queueing;
mod repeated_call;
mod saturation;
mod slow_call;
mod slow_leak;

use ferrotrace_views::text::harmless;

use crate::Facts;

const RULES: [Rule; 9] = [
    cpu::RULE,
    gc::RULE,
    saturation::RULE,
    mailbox::RULE,
    memory::RULE,
    slow_call::RULE,
    repeated_call::RULE,
    queueing::RULE,
    crash::RULE,
];
/// One rule has at most so many findings, so that it cannot bury the others.
const MOST_OF_A_KIND: usize = 3;
/// On a node that is mostly idle a few samples stand for much time, and prove nothing.
const LEAST_SAMPLES: i64 = 15;

/// One thing that is wrong.
pub struct Finding {
    /// That of its rule.
    pub kind: &'static str,
    /// The function, process or table that it is about.
    pub subject: String,
    /// The evidence, in figures.
    pub text: String,
    /// A command that would tell more.
    pub next: String,
}

/// What may be wrong, but would take a longer trace to be a finding.
pub struct Doubt {
    /// The evidence, in figures.
    pub text: String,
    /// A command that would settle it.
    pub next: String,
}

/// A finding as a rule gives it.
struct Found {
    /// From zero to one. A cause outweighs the symptoms that it is known to have.
    weight: f64,
    subject: String,
    text: String,
    next: String,
}

/// How to look for one kind of finding.
struct Rule {
    kind: &'static str,
    /// What it looks for, and the flag of `ferrotrace record` that it needs for that.
    looks_for: &'static str,
    needs: &'static str,
    /// `None` if the trace has nothing for it to look at.
    look: fn(Facts) -> Option<Vec<Found>>,
}

/// What a trace could not have shown.
pub struct Unseen {
    /// The faults.
    pub what: String,
    /// The flag of `ferrotrace record` that would show them.
    pub option: &'static str,
}

/// What all rules have made of a trace.
#[derive(Default)]
pub struct Findings {
    /// The weightiest first.
    pub all: Vec<Finding>,
    /// What a longer trace could confirm.
    pub doubts: Vec<Doubt>,
    /// One for each flag.
    pub unseen: Vec<Unseen>,
    is_node_unnamed: bool,
}

impl Findings {
    /// Runs every rule.
    pub fn of(facts: Facts) -> Self {
        let (mut weighed, mut findings) = (Vec::new(), Findings::default());
        findings.is_node_unnamed = facts.nodes() == ["nonode@nohost"];
        for rule in RULES {
            match (rule.look)(facts) {
                Some(mut found) => {
                    found.sort_by(|a, b| {
                        b.weight.total_cmp(&a.weight).then_with(|| a.subject.cmp(&b.subject))
                    });
                    weighed
                        .extend(found.into_iter().take(MOST_OF_A_KIND).map(|one| (rule.kind, one)));
                }
                None => findings.add_unseen(&rule),
            }
        }
        findings.unseen.extend(unmeasured(facts));
        weighed.sort_by(|(_, a), (_, b)| b.weight.total_cmp(&a.weight));
        for (kind, Found { subject, text, next, .. }) in weighed {
            let [subject, text, next] =
                [subject, text, next].map(|text| harmless(&text).into_owned());
            findings.all.push(Finding { kind, subject, text, next });
        }
        for Doubt { text, next } in slow_leak::doubts(facts) {
            let [text, next] = [text, next].map(|text| harmless(&text).into_owned());
            findings.doubts.push(Doubt { text, next });
        }
        findings
    }

    fn add_unseen(&mut self, rule: &Rule) {
        match self.unseen.iter_mut().find(|unseen| unseen.option == rule.needs) {
            Some(unseen) => unseen.what += &format!(" or {}", rule.looks_for),
            None => self.unseen.push(Unseen { what: rule.looks_for.into(), option: rule.needs }),
        }
    }

    /// The lines, between the nodes' load and what is missing from the traces.
    pub fn report(&self, facts: Facts) -> Vec<String> {
        let notes = facts.notes().iter().map(|note| format!("note: {}", harmless(note))).collect();
        [facts.processes().load_lines(), self.lines(), notes].concat()
    }

    /// Each finding with its number and its command, or else that there is none and what was not seen.
    /// The doubts follow.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (finding, number) in self.all.iter().zip(1..) {
            lines.push(format!("{number}. {}", finding.text));
            lines.push(format!("   next: {}", finding.next));
        }
        if self.all.is_empty() {
            let more =
                if self.unseen.is_empty() { "" } else { " This trace could not have shown:" };
            lines.push(format!("Nothing stands out.{more}"));
            lines.extend(
                self.unseen.iter().map(|one| format!("  {}; record with {}", one.what, one.option)),
            );
        }
        for doubt in &self.doubts {
            lines.push(format!("Worth a longer look: {}", doubt.text));
            lines.push(format!("   next: {}", doubt.next));
        }
        if self.is_node_unnamed && !(self.all.is_empty() && self.doubts.is_empty()) {
            lines.push(
                "note: those commands cannot reach a node that has no name. Start it with -sname, \
                or iex with --sname"
                    .into(),
            );
        }
        lines
    }
}

/// On a very big node the processes take turns, and a short trace does not get round to all of them.
fn unmeasured(facts: Facts) -> Option<Unseen> {
    let load = facts.replay().leaders.0.values().find(|load| load.is_partial())?;
    let (measured, total) = (load.measurements.min(load.total.last), load.total.last);
    let what = if measured < total {
        format!("a fault in {} of the {total} processes, which were not measured", total - measured)
    } else {
        format!("growth in some of the {total} processes, which were measured only once")
    };
    Some(Unseen { what, option: "--sample-processes 1s --max-time 1m" })
}

/// `41%`.
fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn ratio(part: i64, whole: i64) -> f64 {
    part as f64 / whole.max(1) as f64
}
