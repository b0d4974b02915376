//! The table of `top`, as the rows of `ferrotrace:analyze/1`.

use ferrotrace_analysis::calls::{By, Profile, ProfileRow, RowKey};
use ferrotrace_analysis::driver::Reading;
use ferrotrace_analysis::stacks::CallsAndSamples;
use ferrotrace_format::{Function, Term};
use ferrotrace_views::tables::{CallTable, CpuKey, CpuRow, CpuTable, Selection};
use ferrotrace_views::views::top::{Top, TopTable};

pub const VIEW: Top = Top {
    by: By::Function,
    selection: Selection { order: None, callees: None },
    limit: usize::MAX,
    wants_samples: false,
    is_of_fun: false,
};

pub fn text(text: &str) -> Term {
    Term::Binary(text.as_bytes().into())
}

pub fn texts(all: &[String]) -> Vec<Term> {
    all.iter().map(|line| text(line)).collect()
}

/// A row that is for no function has `{'_', '_', 0}`.
fn mfa(function: Option<&Function>) -> (&'static str, Term) {
    (
        "mfa",
        function.unwrap_or(&Function { module: "_".into(), name: "_".into(), arity: 0 }).to_term(),
    )
}

fn of_calls(table: &CallTable, row: &ProfileRow) -> Term {
    let function = if let RowKey::Function(function) = &row.key { Some(&**function) } else { None };
    let figures = row
        .figures()
        .map(|(name, value)| (name, value.map_or(Term::atom("undefined"), Term::Integer)));
    Term::map(
        figures
            .into_iter()
            .chain([("muted", Term::atom(&table.is_muted(row).to_string())), mfa(function)]),
    )
}

fn of_samples(table: &CpuTable, row: &CpuRow) -> Term {
    let function = if let CpuKey::Frame(frame) = row.key { frame.function() } else { None };
    let figures = row.figures().map(|(name, value)| (name, Term::Integer(value)));
    Term::map(figures.into_iter().chain([("name", text(&table.label(row))), mfa(function)]))
}

/// A map of what is missing, and then the rows.
pub fn of(query: &CallsAndSamples<Profile>, reading: &Reading) -> Vec<Term> {
    let notes = |notes: Vec<String>| ("notes", Term::List(texts(&notes)));
    match VIEW.table(query, reading) {
        TopTable::Calls(table) => {
            let missing = Term::map([
                notes(table.notes()),
                ("unattributed_ns", Term::Integer(table.unattributed())),
            ]);
            [missing]
                .into_iter()
                .chain(table.rows.iter().map(|row| of_calls(&table, row)))
                .collect()
        }
        TopTable::Samples(table) => {
            let missing = Term::map([notes(table.notes())]);
            [missing]
                .into_iter()
                .chain(table.rows.iter().map(|row| of_samples(&table, row)))
                .collect()
        }
    }
}
