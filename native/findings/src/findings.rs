//! Runs the rules, and ranks what they find.

use serde::Serialize;

use crate::case::Case;
use crate::rule::{Doubt, Found, Rule};
use crate::rules::{RULES, slow_leak};

/// One rule has at most so many findings, so that it cannot bury the others.
const MOST_OF_A_KIND: usize = 3;

/// One thing that is wrong.
#[derive(Serialize)]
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

/// What a trace could not have shown.
#[derive(Serialize)]
pub struct Unseen {
    /// The faults.
    pub what: String,
    /// The flag of `ferrotrace record` that would show them.
    pub option: &'static str,
}

/// What all rules have made of a trace.
#[derive(Serialize)]
pub struct Findings {
    /// The weightiest first.
    #[serde(rename = "findings")]
    pub all: Vec<Finding>,
    /// What a longer trace could confirm.
    pub doubts: Vec<Doubt>,
    /// One for each flag.
    pub unseen: Vec<Unseen>,
}

impl Findings {
    /// Runs every rule for which the case has the evidence.
    pub fn of(case: Case) -> Self {
        let (mut weighed, mut unseen) = (Vec::new(), Vec::new());
        for rule in RULES {
            if rule.needs.iter().any(|need| need.is_met(case)) {
                let mut found = (rule.look)(case);
                found.sort_by(|a, b| {
                    b.weight.total_cmp(&a.weight).then_with(|| a.subject.cmp(&b.subject))
                });
                weighed.extend(found.into_iter().take(MOST_OF_A_KIND).map(|one| (rule.kind, one)));
            } else {
                add_unseen(&mut unseen, rule);
            }
        }
        unseen.extend(unmeasured(case));
        weighed.sort_by(|(_, a), (_, b)| b.weight.total_cmp(&a.weight));
        let finding =
            |(kind, Found { subject, text, next, .. })| Finding { kind, subject, text, next };
        Findings {
            all: weighed.into_iter().map(finding).collect(),
            doubts: slow_leak::doubts(case),
            unseen,
        }
    }
}

fn add_unseen(all: &mut Vec<Unseen>, rule: &Rule) {
    let option = rule.needs[0].flags();
    match all.iter_mut().find(|unseen| unseen.option == option) {
        Some(unseen) => unseen.what += &format!(" or {}", rule.looks_for),
        None => all.push(Unseen { what: rule.looks_for.into(), option }),
    }
}

/// On a very big node the processes take turns, and a short trace does not get round to all of them.
fn unmeasured(case: Case) -> Option<Unseen> {
    let load = case.evidence.processes.by_trace.values().find(|load| load.is_partial())?;
    let (measured, total) = (load.measurements.min(load.total.last), load.total.last);
    let what = if measured < total {
        format!("a fault in {} of the {total} processes, which were not measured", total - measured)
    } else {
        format!("growth in some of the {total} processes, which were measured only once")
    };
    Some(Unseen { what, option: "--sample-processes 1s --max-time 1m" })
}
