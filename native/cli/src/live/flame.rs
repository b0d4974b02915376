//! Draws the live view's flame graph, with the root at the top.

use ferrotrace_text::escape_controls;
use ferrotrace_text::units::{duration, percent};
use ferrotrace_views::live::FlameFrame;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};

struct Canvas<'a> {
    buffer: &'a mut Buffer,
    area: Rect,
    /// The depth of the first row.
    top: usize,
    /// The columns that a nanosecond gets.
    scale: f64,
    chosen: &'a FlameFrame,
    /// In lower case.
    filter: String,
    has_colour: bool,
}

/// A name loses its module before it loses its end.
fn label(name: &str, room: usize) -> String {
    let name = escape_controls(name);
    let function = name
        .rsplit([':', '.'])
        .next()
        .filter(|_| name.chars().count() > room && !name.starts_with('['));
    format!("{:room$}", if room < 3 { "" } else { function.unwrap_or(&name) })
}

impl Canvas<'_> {
    fn style(&self, frame: &FlameFrame) -> Style {
        let is_marked = !self.filter.is_empty() && frame.name.to_lowercase().contains(&self.filter);
        let style = match (self.has_colour, is_marked, frame.is_platform) {
            (false, true, _) => Style::new().underlined(),
            (false, false, _) => Style::new(),
            (true, true, _) => Style::new().fg(Color::Black).bg(Color::Indexed(213)),
            (true, _, true) => Style::new().fg(Color::Black).bg(Color::Indexed(187)),
            (true, _, false) => Style::new().fg(Color::Black).bg(Color::Indexed(215)),
        };
        if std::ptr::eq(frame, self.chosen) { Style::new().reversed().bold() } else { style }
    }

    /// `before` is the time of all that lies to its left.
    fn draw(&mut self, frame: &FlameFrame, depth: usize, mut before: i64) {
        let [left, right] = [before, before + frame.nanoseconds]
            .map(|time| (time as f64 * self.scale).round() as u16);
        if left >= right || depth >= self.top + usize::from(self.area.height) {
            return;
        }
        if let Some(row) = depth.checked_sub(self.top) {
            let (room, style) = (usize::from(right - left), self.style(frame));
            let text = format!("▏{}", label(&frame.name, room - 1));
            self.buffer.set_stringn(
                self.area.x + left,
                self.area.y + row as u16,
                text,
                room,
                style,
            );
        }
        for child in &frame.children {
            self.draw(child, depth + 1, before);
            before += child.nanoseconds;
        }
    }
}

/// `frames` go from the root to the chosen one. The first line describes that.
pub fn draw(
    frames: &[&FlameFrame],
    zoomed: usize,
    (filter, has_colour): (&str, bool),
    area: Rect,
    buffer: &mut Buffer,
) {
    let (zoomed, chosen) = (zoomed.min(frames.len() - 1), frames[frames.len() - 1]);
    let text = match frames[0].nanoseconds {
        0 => "No CPU sample has come in this window.".into(),
        whole => format!(
            "{}% {} {}",
            percent(chosen.nanoseconds, whole),
            duration(chosen.nanoseconds),
            chosen.name
        ),
    };
    if area.height < 2 {
        return;
    }
    buffer.set_stringn(
        area.x,
        area.y,
        escape_controls(&text),
        area.width.into(),
        Style::new().bold(),
    );
    let area = Rect { y: area.y + 1, height: area.height - 1, ..area };
    let top = (frames.len() - zoomed + 2).saturating_sub(area.height.into());
    let scale = f64::from(area.width) / frames[zoomed].nanoseconds.max(1) as f64;
    let filter = filter.trim().to_lowercase();
    Canvas { buffer, area, top, scale, chosen, filter, has_colour }.draw(frames[zoomed], 0, 0);
}
