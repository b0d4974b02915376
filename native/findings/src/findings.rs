//! Runs the rules, puts each symptom under its cause, and ranks the causes.

use ferrotrace_text::units::count;
use serde::Serialize;

use crate::case::Case;
use crate::found::{Found, Symptom};
use crate::rule::{Doubt, Rule};
use crate::rules::{RULES, slow_leak};

/// One rule has at most so many findings, so that it cannot bury the others.
const MOST_OF_A_KIND: usize = 3;
/// And a finding lists at most so many symptoms.
const MOST_SYMPTOMS: usize = 5;
/// A text of so many sentences takes no more of a symptom's.
const FULL: usize = 4;

/// One thing that is wrong.
#[derive(Serialize)]
pub struct Finding {
    /// That of its rule.
    pub kind: &'static str,
    /// The function, process or table that it is about.
    pub subject: String,
    /// What is wrong, with its figures.
    pub text: String,
    /// The same, in the parts that each get a line.
    #[serde(skip)]
    pub lines: Vec<String>,
    /// The whole of the terms that are cut in that.
    #[serde(skip)]
    pub uncut: Vec<String>,
    /// The symptoms that it explains.
    pub evidence: Vec<String>,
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

/// What a rule has found, with what that has been found to explain.
struct Cause {
    kind: &'static str,
    found: Found,
    evidence: Vec<String>,
}

impl Cause {
    fn absorb(&mut self, Cause { found, evidence, .. }: Cause) {
        let Found { weight, sentences, explains, symptom, uncut, .. } = found;
        match symptom {
            Symptom::Text(told) if self.found.sentences.len() < FULL => {
                self.found.sentences.extend(told)
            }
            Symptom::Text(_) | Symptom::Evidence => {
                self.evidence.extend(sentences.into_iter().take(1))
            }
            Symptom::Brief(sentence) => self.evidence.push(sentence),
            Symptom::Implied => {}
        }
        self.found.weight = self.found.weight.max(weight);
        self.found.explains.extend(explains);
        self.found.uncut.extend(uncut);
        self.evidence.extend(evidence);
    }

    fn into_finding(self) -> Finding {
        let Cause { kind, found: Found { subject, sentences, next, mut uncut, .. }, mut evidence } =
            self;
        evidence.truncate(MOST_SYMPTOMS);
        uncut.truncate(MOST_SYMPTOMS);
        Finding {
            kind,
            subject,
            text: sentences.join(". "),
            lines: sentences,
            uncut,
            evidence,
            next,
        }
    }
}

/// The weightiest takes its symptoms first, so of two that explain each other it is the cause.
fn gather(mut waiting: Vec<Cause>) -> Vec<Cause> {
    let by_weight = |a: &Cause, b: &Cause| {
        b.found
            .weight
            .total_cmp(&a.found.weight)
            .then_with(|| a.found.subject.cmp(&b.found.subject))
    };
    waiting.sort_by(by_weight);
    let mut causes = Vec::<Cause>::new();
    while !waiting.is_empty() {
        let mut cause = waiting.remove(0);
        let take = |cause: &Cause, list: &mut Vec<Cause>| {
            let place = list.iter().position(|other| other.found.is_explained_by(&cause.found))?;
            Some(list.remove(place))
        };
        while let Some(symptom) = take(&cause, &mut causes).or_else(|| take(&cause, &mut waiting)) {
            cause.absorb(symptom);
        }
        causes.push(cause);
    }
    causes.retain(|cause| cause.found.weight > 0.0);
    causes.sort_by(by_weight);
    causes
}

/// The last of a kind says how many more there are.
fn few_of_each_kind(causes: Vec<Cause>) -> Vec<Finding> {
    let kinds = Vec::from_iter(causes.iter().map(|cause| cause.kind));
    let mut findings = Vec::new();
    for (place, mut cause) in causes.into_iter().enumerate() {
        let alike = |kinds: &[&str]| kinds.iter().filter(|&&kind| kind == cause.kind).count();
        let (number, later) = (alike(&kinds[..=place]), alike(&kinds[place + 1..]));
        if number == MOST_OF_A_KIND && later > 0 {
            cause
                .found
                .sentences
                .push(format!("Left out: {} of this kind", count(later as u64, "lesser finding")));
        }
        findings.extend((number <= MOST_OF_A_KIND).then(|| cause.into_finding()));
    }
    findings
}

impl Findings {
    /// Runs every rule for which the case has the evidence.
    pub fn of(case: Case) -> Self {
        let (mut causes, mut unseen) = (Vec::new(), Vec::new());
        for rule in RULES {
            if rule.needs.iter().any(|need| need.is_met(case)) {
                let cause = |found| Cause { kind: rule.kind, found, evidence: Vec::new() };
                causes.extend((rule.look)(case).into_iter().map(cause));
            } else if !rule.needs[0].was_sought(case) {
                add_unseen(&mut unseen, rule);
            }
        }
        unseen.extend(unmeasured(case));
        let all = few_of_each_kind(gather(causes));
        let is_told = |subject: &str| all.iter().any(|finding| finding.subject == subject);
        Findings { doubts: slow_leak::doubts(case, is_told), all, unseen }
    }
}

fn add_unseen(all: &mut Vec<Unseen>, rule: &Rule) {
    let option = rule.needs[0].flags();
    match all.iter_mut().find(|unseen| unseen.option == option) {
        Some(unseen) if unseen.what.contains(rule.looks_for) => {}
        Some(unseen) => {
            unseen.what = format!("{} or {}", unseen.what.replace(" or ", ", "), rule.looks_for)
        }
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
