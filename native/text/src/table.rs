//! Puts text in columns.

use unicode_width::UnicodeWidthStr;

use crate::escape::escape_controls;

/// The columns of a terminal that the text takes.
pub fn width(text: &str) -> usize {
    text.width()
}

/// Lines in which each cell but the last stands at the right of its column.
pub fn columns(rows: &[Vec<String>]) -> Vec<String> {
    let widest =
        |at: usize| rows.iter().filter_map(|row| row.get(at)).map(|cell| width(cell)).max();
    let widths = Vec::from_iter((0..).map_while(widest));
    let line = |row: &Vec<String>| {
        let Some((last, cells)) = row.split_last() else { return String::new() };
        let pad = |(cell, room): (&String, &usize)| " ".repeat(room - width(cell)) + cell + "  ";
        let padded = String::from_iter(cells.iter().zip(&widths).map(pad));
        escape_controls((padded + last).trim_end()).into_owned()
    };
    rows.iter().map(line).collect()
}

/// Whether a column is shown, its heading, and its cell in a row.
pub type Column<'a, Row> = (bool, &'a str, &'a dyn Fn(&Row) -> String);

/// The cells of a heading and of the rows, for [`columns`].
pub fn cells<'a, Row: 'a>(
    all: &[Column<Row>],
    rows: impl IntoIterator<Item = &'a Row>,
) -> Vec<Vec<String>> {
    let shown = || all.iter().filter(|(is_shown, ..)| *is_shown);
    let mut cells = vec![shown().map(|(_, heading, _)| heading.to_string()).collect()];
    cells.extend(rows.into_iter().map(|row| shown().map(|(.., cell)| cell(row)).collect()));
    cells
}
