//! Hot code: one function of the program's own has much of the CPU time, in itself or in one library that it
//! calls. Or one kind of process has that much in nothing but the platform's code.

use std::collections::BTreeMap;

use ferrotrace_analysis::calls::{ProfileRow, RowKey};
use ferrotrace_analysis::stacks::{StackEntry, StackFrame};
use ferrotrace_format::Function;
use ferrotrace_format::records::CodePlace;
use ferrotrace_text::family::{Origin, family, named_function};
use ferrotrace_text::units::duration;

use super::heat::Heat;
use crate::case::Case;
use crate::commands::{on_node, quoted};
use crate::found::{Found, Symptom, Topic};
use crate::rule::{LEAST_SAMPLES, Need, Rule, percent, ratio};

pub const RULE: Rule = Rule {
    kind: "cpu",
    looks_for: "hot code",
    needs: &[Need::CpuStacks, Need::RunningCalls],
    look,
};

/// Of all CPU time, and of one scheduler's time.
const LEAST_SHARE: f64 = 0.25;
const LEAST_LOAD: f64 = 0.25;
/// A function is named with the line that has this part of its time.
const LEAST_OF_A_LINE: f64 = 0.5;
const LEAST_NANOSECONDS: i64 = 100_000_000;

/// Whom a sample counts for.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Owner<'a> {
    /// With the library that it was in. A web server's entry function has all others under it, and is not hot
    /// for that.
    Function(Function, Option<&'a str>),
    Kind(&'a str),
}

fn look(case: Case) -> Vec<Found> {
    if Need::CpuStacks.is_met(case) { in_samples(case) } else { in_calls(case) }
}

/// Collections count towards the load, or a function with some of both would fall between the two rules.
fn is_hot(case: Case, nanoseconds: i64, collecting: i64, whole: i64) -> bool {
    nanoseconds >= LEAST_NANOSECONDS
        && ratio(nanoseconds, whole) >= LEAST_SHARE
        && case.load(nanoseconds.saturating_add(collecting)) >= LEAST_LOAD
}

fn found(case: Case, function: &Function, share: f64, text: String) -> Found {
    let subject = case.traces.names().mfa(function);
    let next = on_node(case, None, "stats", &quoted(&format!("{subject} -> duration")));
    let symptom = Symptom::Text(vec![text.clone()]);
    Found::new(0.65 + 0.25 * share, subject, text, next)
        .about([Topic::Place(function.clone())])
        .told_as(symptom)
}

fn owner<'a>(case: Case, entry: &StackEntry<'a>, kinds: &'a [String]) -> Option<Owner<'a>> {
    let (functions, origins) =
        (entry.stack.iter().rev().filter_map(|frame| frame.function()), case.traces.origins);
    let Some(own) = origins.nearest(functions.clone()) else {
        return functions
            .clone()
            .next()
            .and(entry.process)
            .map(|process| Owner::Kind(&kinds[process]));
    };
    let library = functions.into_iter().find(|function| !origins.is_platform(function));
    let library = library.filter(|function| origins.of(&function.module) == Origin::Library);
    Some(Owner::Function(named_function(own), library.map(|function| family(&function.module))))
}

/// The collections that a function causes have a rule of their own, so they do not make it hot.
fn in_samples(case: Case) -> Vec<Found> {
    let (kinds, mut whole) = (case.samples.kinds(case.traces), 0);
    let mut heats = BTreeMap::<Owner, (Heat, i64)>::new();
    for entry in case.working_samples() {
        whole = entry.weight.nanoseconds.saturating_add(whole);
        let Some(owner) = owner(case, &entry, &kinds) else { continue };
        let (heat, collecting) = heats.entry(owner).or_default();
        if entry.stack.contains(&&StackFrame::Gc) {
            *collecting = collecting.saturating_add(entry.weight.nanoseconds);
        } else {
            heat.add(&entry);
        }
    }
    let mut found = Vec::<Found>::new();
    for (owner, (heat, collecting)) in &heats {
        if heat.weight.samples >= LEAST_SAMPLES
            && is_hot(case, heat.weight.nanoseconds, *collecting, whole)
        {
            let one = match owner {
                Owner::Function(function, _) => under_function(case, function, heat, &kinds),
                Owner::Kind(kind) => in_platform(case, kind, heat, *collecting),
            };
            let one =
                one.explaining(heat.kind(&kinds).map(|(kind, _)| Topic::Collections(kind.clone())));
            let is_new = found.iter().all(|other| other.subject != one.subject);
            found.extend(
                is_new.then(|| one.and(heat.priority(case)).explaining(heat.consequences(case))),
            );
        }
    }
    found
}

/// `41% of CPU (2.1s)`, as `top` counts it.
fn amount(case: Case, nanoseconds: i64) -> String {
    format!(
        "{} of CPU ({})",
        percent(ratio(nanoseconds, case.samples.total.nanoseconds)),
        duration(nanoseconds)
    )
}

fn under_function(case: Case, function: &Function, heat: &Heat, kinds: &[String]) -> Found {
    let is_it = |frame: &StackFrame| {
        frame.function().is_some_and(|other| named_function(other) == *function)
    };
    let under = case.working_samples().filter(|entry| entry.stack.iter().any(|frame| is_it(frame)));
    let total = under.map(|entry| entry.weight.nanoseconds).fold(0, i64::saturating_add);
    let inner = heat
        .innermost(total)
        .or_else(|| heat.callee(is_it, total))
        .filter(|(frame, _)| !is_it(frame));
    let inner =
        inner.map(|(frame, share)| format!("{share} of it in {}", frame.name(case.traces.names())));
    let line =
        case.lines.hottest(function).filter(|&(_, time)| ratio(time, total) >= LEAST_OF_A_LINE);
    let place = CodePlace { function: function.clone(), line: line.map(|(line, _)| line.clone()) };
    let heading = format!("{} is under {}", amount(case, total), case.traces.names().place(&place));
    let text =
        Vec::from_iter([Some(heading), inner, heat.place(kinds)].into_iter().flatten()).join(", ");
    found(case, function, ratio(heat.weight.nanoseconds, case.samples.total.nanoseconds), text)
}

fn in_platform(case: Case, kind: &str, heat: &Heat, collecting: i64) -> Found {
    let (total, inner) = (
        heat.weight.nanoseconds.saturating_add(collecting),
        heat.innermost(heat.weight.nanoseconds),
    );
    let is_collector = inner.as_ref().is_some_and(|(frame, _)| {
        frame.function().is_some_and(|one| one.module.starts_with("erts_"))
    });
    let inner = inner
        .map(|(frame, share)| format!(", {share} of it in {}", frame.name(case.traces.names())));
    let text = format!(
        "{} is in {kind}, which runs none of the program's own code{}",
        amount(case, total),
        inner.unwrap_or_default()
    );
    let next = on_node(case, None, "profile", "-o profile.svg");
    let weight = 0.65 + 0.25 * ratio(total, case.samples.total.nanoseconds);
    Found::new(weight, kind.into(), text, next).about(is_collector.then_some(Topic::Literals))
}

fn in_calls(case: Case) -> Vec<Found> {
    let rows = &case.evidence.profile.observer.rows;
    let whole = rows.iter().map(|row| row.own.running()).fold(0, i64::saturating_add);
    let describe = |row: &ProfileRow| {
        let RowKey::Function(function) = &row.key else { return None };
        let (share, name) = (ratio(row.own.running(), whole), case.traces.names().mfa(function));
        let (amount, time) = (percent(share), duration(row.own.running()));
        let text = format!(
            "{amount} of the traced running time ({time}) is in {name}, over {} calls",
            row.calls
        );
        Some(found(case, function, share, text))
    };
    rows.iter()
        .filter(|row| is_hot(case, row.own.running(), row.own.gc, whole))
        .filter_map(describe)
        .collect()
}
