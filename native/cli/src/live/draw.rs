//! Draws the live view. All text passes through [`text`], so that none of it can move the cursor.

use std::collections::VecDeque;
use std::env;

use ferrotrace_text::{escape_controls, width};
use ferrotrace_views::live::{Board, Gauge};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Cell, Paragraph, Row, Table, TableState};

use super::flame;
use super::keys::HELP;
use super::state::{SCREENS, Sheet, State};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The columns of a gauge's name and figure, and the fewest of all of it.
const GAUGE_TEXT: usize = 21;
const GAUGE_WIDTH: u16 = 40;

fn has_colour() -> bool {
    env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// The terminal's own palette, which suits its background.
fn tinted(colour: Color) -> Style {
    if has_colour() { Style::new().fg(colour) } else { Style::new() }
}

fn text(text: &str, style: Style) -> Span<'static> {
    Span::styled(escape_controls(text).into_owned(), style)
}

/// Later lines are indented further than the first.
fn wrapped(line: &str, columns: u16, style: Style) -> Vec<Line<'static>> {
    let (line, indent) =
        (escape_controls(line), " ".repeat(3 + line.len() - line.trim_start_matches(' ').len()));
    let options = textwrap::Options::new(columns.max(10).into()).subsequent_indent(&indent);
    textwrap::wrap(&line, options).iter().map(|part| text(part, style).into()).collect()
}

pub fn draw(frame: &mut Frame, state: &mut State) {
    let one = Constraint::Length(1);
    let [title, tabs, body, footer] =
        Layout::vertical([one, one, Constraint::Fill(1), one]).areas(frame.area());
    frame.render_widget(title_line(state), title);
    frame.render_widget(tab_line(state.screen, tabs.width), tabs);
    frame.render_widget(footer_line(state), footer);
    state.page = usize::from(body.height).saturating_sub(2).max(1);
    let Some(board) = state.board() else { return };
    match &state.sheet {
        Some(sheet) => {
            let lines = sheet_lines(sheet, board, body.width);
            state.scrolled = state.scrolled.min(lines.len().saturating_sub(body.height.into()));
            frame.render_widget(Paragraph::new(lines[state.scrolled..].to_vec()), body);
        }
        None if SCREENS[state.screen].1.is_none() => {
            let marking = (&*state.choices[state.screen].filter, has_colour());
            flame::draw(
                &board.flame.along(&state.path),
                state.zoomed,
                marking,
                body,
                frame.buffer_mut(),
            )
        }
        None => {
            let above = if state.screen == 0 { summary(state, board, body) } else { Vec::new() };
            let [top, rest] =
                Layout::vertical([Constraint::Length(above.len() as u16), Constraint::Fill(1)])
                    .areas(body);
            frame.render_widget(Paragraph::new(above), top);
            draw_table(frame, state, rest);
        }
    }
}

fn title_line(state: &State) -> Line<'static> {
    let Some(board) = state.board() else { return "Waiting for the first records…".into() };
    let from = if board.is_from_outside { ", from outside" } else { "" };
    let mut spans = vec![
        text(&board.node, Style::new().bold()),
        text(&format!("  last {}{from}  ", board.covered), Style::new()),
    ];
    spans.extend(state.is_paused.then(|| text(" PAUSED ", Style::new().reversed())));
    let lost =
        |why| text(&format!("waiting for the node to come back: {why}"), tinted(Color::Red).bold());
    spans.extend(state.trouble.as_ref().map(lost));
    spans.into()
}

fn tab_line(chosen: usize, columns: u16) -> Line<'static> {
    let gap = if columns >= 100 { "   " } else { " " };
    let tab = |(place, (name, _)): (usize, &(&str, _))| {
        let style = if place == chosen { Style::new().reversed().bold() } else { Style::new() };
        let key = if place == chosen { style } else { tinted(Color::Cyan) };
        [
            text(&format!("{} ", (place + 1) % SCREENS.len()), key),
            text(name, style),
            text(gap, Style::new()),
        ]
    };
    SCREENS.iter().enumerate().flat_map(tab).collect()
}

fn footer_line(state: &State) -> Line<'static> {
    let filter = &state.choices[state.screen].filter;
    let keys = match &state.sheet {
        _ if state.is_typing => return text(&format!("/{filter}▏"), Style::new().bold()).into(),
        Some(Sheet::Opened(row, _)) if row.process.is_some() => {
            "s state  m messages  Enter again  Esc back  q quit".into()
        }
        Some(_) => "↑↓ scroll  Esc back  q quit".into(),
        None if !filter.is_empty() => format!("/{filter}  Esc clears"),
        None if SCREENS[state.screen].1.is_none() => {
            "←↑↓→ move  Enter zoom  Esc out  / mark  p pause  w write  ? help  q quit".into()
        }
        None => "Enter open  ←→ sort  / filter  f findings  p pause  w write  ? help  q quit"
            .to_string(),
    };
    state
        .message
        .as_ref()
        .map_or_else(|| text(&keys, tinted(Color::Cyan)), |said| text(said, Style::new().bold()))
        .into()
}

/// `history` has the latest first. The bars begin at zero.
fn gauge_spans(
    Gauge { name, figure, scale }: &Gauge,
    history: Option<&VecDeque<f64>>,
    columns: usize,
) -> [Span<'static>; 3] {
    let room = columns.saturating_sub(GAUGE_TEXT + 3);
    let values =
        Vec::from_iter(history.into_iter().flat_map(|history| history.iter().take(room).rev()));
    let top = values.iter().fold(scale.max(1.0), |top, &&value| top.max(value));
    let bars = String::from_iter(
        values.iter().map(|&value| BARS[((value / top * 7.0).round() as usize).min(7)]),
    );
    [
        text(&format!("{name:<11}"), Style::new()),
        text(&format!("{:>10} ", figure.text), Style::new().bold()),
        text(&format!("{bars:<room$}  "), tinted(Color::Green)),
    ]
}

/// The gauges, and as much of the findings as leaves the table most of the screen.
fn summary(state: &State, board: &Board, area: Rect) -> Vec<Line<'static>> {
    let across = (area.width / GAUGE_WIDTH).clamp(1, 3);
    let spans = |gauge: &Gauge| {
        gauge_spans(gauge, state.histories.get(gauge.name), (area.width / across).into())
    };
    let mut lines = Vec::from_iter(
        board.gauges.chunks(across.into()).map(|some| Line::from_iter(some.iter().flat_map(spans))),
    );
    let finding = |(sentence, number)| {
        wrapped(&format!("{number}. {sentence}"), area.width, tinted(Color::Red).bold())
    };
    let mut findings = Vec::from_iter(board.findings.iter().zip(1..).flat_map(finding));
    let room = usize::from(area.height / 3).max(2);
    if findings.len() > room {
        findings.truncate(room - 1);
        findings.push(text("   Press f for all of the findings.", Style::new()).into());
    }
    findings.extend(
        board.findings.is_empty().then(|| text("Nothing stands out.", tinted(Color::Green)).into()),
    );
    lines.extend([Line::default()].into_iter().chain(findings).chain([Line::default()]));
    lines
}

fn draw_table(frame: &mut Frame, state: &State, area: Rect) {
    let (Some(table), (rows, chosen)) = (state.table(), state.rows()) else { return };
    if rows.is_empty() {
        let why =
            if table.rows.is_empty() { table.when_empty } else { "No row has the filter's text." };
        return frame.render_widget(Paragraph::new(wrapped(why, area.width, Style::new())), area);
    }
    let (sorted, figures) = (state.choices[state.screen].column, table.headings.len() - 1);
    let cell = |column: usize, span: Span<'static>| {
        Cell::from(if column < figures { Line::from(span).right_aligned() } else { span.into() })
    };
    let heading = |(column, name): (usize, &&str)| {
        cell(
            column,
            text(
                &format!("{}{name}", if column == sorted { "▼" } else { "" }),
                Style::new().bold(),
            ),
        )
    };
    let row = |row: &&ferrotrace_views::live::Row| {
        let texts = row.figures.iter().map(|figure| figure.text.clone()).chain([row.text()]);
        Row::from_iter(
            texts.enumerate().map(|(column, words)| cell(column, text(&words, Style::new()))),
        )
    };
    let widest = |column: usize| {
        let widths = rows.iter().map(|row| width(&row.figures[column].text));
        Constraint::Length(widths.fold(width(table.headings[column]) + 1, usize::max) as u16)
    };
    let widget =
        Table::new(rows.iter().map(row), (0..figures).map(widest).chain([Constraint::Fill(1)]))
            .header(
                Row::from_iter(table.headings.iter().enumerate().map(heading))
                    .style(Style::new().underlined()),
            )
            .column_spacing(2)
            .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(widget, area, &mut TableState::new().with_selected(chosen));
}

fn sheet_lines(sheet: &Sheet, board: &Board, columns: u16) -> Vec<Line<'static>> {
    let section = |title: &str, lines: &[String]| {
        let body = lines.iter().flat_map(|line| wrapped(line, columns, Style::new()));
        Vec::from_iter(
            [Line::default()]
                .into_iter()
                .chain(wrapped(title, columns, Style::new().bold()))
                .chain(body),
        )
    };
    match sheet {
        Sheet::Help => section("Keys", &HELP.map(String::from)),
        Sheet::Findings => section(&board.heading.join(". "), &board.report),
        Sheet::Opened(row, answers) => {
            let answers = answers.iter().flat_map(|(title, lines)| section(title, lines));
            section(&row.text(), &row.details).into_iter().chain(answers).collect()
        }
    }
}
