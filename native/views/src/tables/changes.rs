//! The functions whose time has changed between two traces.

use ferrotrace_findings::diff::{Diff, DiffRow};
use ferrotrace_text::columns;
use ferrotrace_text::units::duration;

/// `CPU time for each second: 1 of 40 functions changed beyond the noise`.
pub fn changes_heading(diff: &Diff) -> String {
    let what = ["CPU time", "Own time", "Time in calls"][diff.measure as usize];
    let unit = if diff.is_per_call { "call" } else { "second" };
    match diff.rows.iter().filter(|row| !row.is_noise).count() {
        0 => format!("{what} for each {unit}: no function changed beyond the noise"),
        changed => format!(
            "{what} for each {unit}: {changed} of {} functions changed beyond the noise",
            diff.rows.len()
        ),
    }
}

/// At most `limit` rows: those beyond the noise, and then the biggest changes within it.
pub fn change_lines(diff: &Diff, limit: usize) -> Vec<String> {
    let mut shown = Vec::from_iter(&diff.rows);
    let size = |row: &DiffRow| (row.after - row.before).abs();
    shown.sort_by(|a, b| a.is_noise.cmp(&b.is_noise).then(size(b).total_cmp(&size(a))));
    shown.truncate(limit);
    shown.sort_by(|a, b| {
        a.is_noise.cmp(&b.is_noise).then((b.after - b.before).total_cmp(&(a.after - a.before)))
    });
    let cells = |row: &DiffRow| {
        let sign = if row.after < row.before { '-' } else { '+' };
        let relative = if row.before > 0.0 {
            format!("{:+.0}%", 100.0 * (row.after / row.before - 1.0))
        } else {
            "new".into()
        };
        let name = format!("{}{}", row.name, if row.is_noise { "  (noise)" } else { "" });
        vec![
            duration(row.before as i64),
            duration(row.after as i64),
            format!("{sign}{}", duration(size(row) as i64)),
            relative,
            name,
        ]
    };
    let heading = ["before", "after", "change", "%", "function"].map(String::from).to_vec();
    columns(&Vec::from_iter([heading].into_iter().chain(shown.into_iter().map(cells))))
}
