//! The table of `top`, as the rows of `ferrotrace:analyze/1`.

use ferrotrace_analysis::calls::{By, Profile, ProfileRow, RowKey};
use ferrotrace_analysis::driver::Reading;
use ferrotrace_analysis::stacks::{CallsAndSamples, StackSource};
use ferrotrace_format::{Function, Term};
use ferrotrace_views::tables::{CallTable, CpuKey, CpuRow, CpuTable, Selection};
use ferrotrace_views::views::top::{Top, TopTable};

pub const VIEW: Top = Top {
    by: By::Function,
    selection: Selection { order: None, callees: None },
    limit: usize::MAX,
    source: StackSource::Any,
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

type Row = Vec<(&'static str, Term)>;

fn of_calls(table: &CallTable, row: &ProfileRow) -> Row {
    let function = if let RowKey::Function(function) = &row.key { Some(&**function) } else { None };
    let figure = |value: Option<i64>| value.map_or_else(|| Term::atom("undefined"), Term::Integer);
    let figures = row.figures().map(|(name, value)| (name, figure(value)));
    let muted = ("muted", Term::atom(&table.is_muted(row).to_string()));
    figures.into_iter().chain([muted, mfa(function)]).collect()
}

fn of_samples(table: &CpuTable, row: &CpuRow) -> Row {
    let function = if let CpuKey::Frame(frame) = row.key { frame.function() } else { None };
    let figures = row.figures().map(|(name, value)| (name, Term::Integer(value)));
    figures.into_iter().chain([("name", text(&table.label(row))), mfa(function)]).collect()
}

/// A map of what is missing, a list of the rows' keys, and then a list of each row's values. Maps would
/// have the VM look every key up again for each row.
pub fn of(query: &CallsAndSamples<Profile>, reading: &Reading) -> Vec<Term> {
    let notes = |notes: Vec<String>| ("notes", Term::List(texts(&notes)));
    let (missing, rows): (Term, Vec<Row>) = match VIEW.table(query, reading) {
        TopTable::Calls(table) => (
            Term::map([
                notes(table.notes()),
                ("unattributed_ns", Term::Integer(table.unattributed())),
            ]),
            table.rows.iter().map(|row| of_calls(&table, row)).collect(),
        ),
        TopTable::Samples(table) => (
            Term::map([notes(table.notes())]),
            table.rows.iter().map(|row| of_samples(&table, row)).collect(),
        ),
    };
    let keys = Term::List(rows.iter().take(1).flatten().map(|(key, _)| Term::atom(key)).collect());
    let values = |row: Row| Term::List(row.into_iter().map(|(_, value)| value).collect());
    [missing, keys].into_iter().chain(rows.into_iter().map(values)).collect()
}
