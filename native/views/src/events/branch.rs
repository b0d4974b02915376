//! Draws rows as a tree, with durations on the left and notes in a column on the right.

use ferrotrace_text::units::duration;
use ferrotrace_text::{escape_controls, width};

use super::paint::{Colour, Painter};

/// Notes start in one column, unless a row is wider than this.
const NOTES_COLUMN: usize = 60;
const MAX_INDENT: usize = 40;

/// A row, and those below it.
pub struct Branch {
    pub duration: Option<i64>,
    /// Whether a star follows the duration.
    pub is_marked: bool,
    pub text: String,
    pub colour: Colour,
    /// Lines that belong to the row, such as those of a stack.
    pub below: Vec<String>,
    pub notes: Vec<String>,
    pub children: Vec<Branch>,
}

struct Line<'a> {
    /// What is drawn to the left of the text.
    lines: String,
    text: &'a str,
    /// `None` for a line that belongs to the row above it.
    branch: Option<&'a Branch>,
}

impl Line<'_> {
    fn extent(&self) -> usize {
        width(&self.lines) + width(&escape_controls(self.text))
    }
}

impl Painter {
    /// Each row ends in a newline, and a tree of several in an empty line.
    pub(super) fn draw(self, root: &Branch) -> String {
        let mut lines = Vec::new();
        add_lines(root, "", "", &mut lines);
        let extents = lines.iter().map(Line::extent).filter(|&extent| extent <= NOTES_COLUMN);
        let column = extents.fold(32, usize::max);
        let mut out = String::new();
        for line in &lines {
            let took = line.branch.and_then(|branch| branch.duration).filter(|&took| took > 0);
            let mark = if line.branch.is_some_and(|branch| branch.is_marked) { '*' } else { ' ' };
            let took = took.map(duration).unwrap_or_default();
            self.paint(Colour::Yellow, &format!("{took:>7}{mark}"), &mut out);
            self.paint(Colour::Faint, &line.lines, &mut out);
            let colour = line.branch.map_or(Colour::Faint, |branch| branch.colour);
            self.paint(colour, line.text, &mut out);
            if let Some(Branch { notes, .. }) =
                line.branch.filter(|branch| !branch.notes.is_empty())
            {
                out += &" ".repeat(2 + column.saturating_sub(line.extent()));
                self.paint(Colour::Cyan, &notes.join("  "), &mut out);
            }
            out.push('\n');
        }
        out + if lines.len() > 1 { "\n" } else { "" }
    }
}

/// `trunk` is what the ancestors draw to the left, and `fork` this row's own part.
fn add_lines<'a>(branch: &'a Branch, trunk: &str, fork: &str, lines: &mut Vec<Line<'a>>) {
    lines.push(Line { lines: format!("{trunk}{fork}"), text: &branch.text, branch: Some(branch) });
    let more = match fork {
        _ if width(trunk) >= 2 * MAX_INDENT => "",
        "├ " => "│ ",
        "└ " => "  ",
        _ => "",
    };
    let trunk = format!("{trunk}{more}");
    lines.extend(branch.below.iter().map(|text| Line {
        lines: format!("{trunk}    "),
        text,
        branch: None,
    }));
    for (index, child) in branch.children.iter().enumerate() {
        add_lines(
            child,
            &trunk,
            if index + 1 == branch.children.len() { "└ " } else { "├ " },
            lines,
        );
    }
}
