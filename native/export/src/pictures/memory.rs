//! Memory over time, as SVG: for each trace a chart of the kinds, and one of the tables.

use anyhow::{Result, ensure};
use ferrotrace_analysis::samples::{MemoryRanking, TimeSeries};
use ferrotrace_text::escape_controls;
use ferrotrace_text::units::{bytes, growth};
use plotters::coord::Shift;
use plotters::prelude::*;

const CHART: (u32, u32) = (1200, 340);
/// The legend has this much at the right of a chart to itself.
const LEGEND_WIDTH: u32 = 300;
const LEGEND_CHARACTERS: usize = 22;
const NOTE_HEIGHT: u32 = 20;
const FONT: &str = "sans-serif";
const COLOURS: [RGBColor; 6] = [
    RGBColor(40, 40, 40),
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
];

type Lines<'a> = Vec<(&'a str, &'a TimeSeries)>;

/// The notes stand above the charts.
pub fn memory_plot(rankings: &[MemoryRanking], notes: &[String]) -> Result<String> {
    let mut charts = Vec::<(String, Lines)>::new();
    for ranking in rankings {
        let kinds = ["total", "binary", "processes", "ets", "code", "atom"].into_iter();
        let tables = ranking.tables.iter().map(|table| (&*table.name, &table.memory.bytes));
        charts.push((
            format!("{}: memory by kind", ranking.node),
            kinds.filter_map(|kind| Some((kind, ranking.kind(kind)?))).collect(),
        ));
        charts.push((
            format!("{}: ETS tables, with their binaries", ranking.node),
            tables.take(COLOURS.len()).collect(),
        ));
    }
    charts.retain(|(_, lines)| !lines.is_empty());
    ensure!(!charts.is_empty(), "there is nothing to plot; record with sample_memory => 1000");
    let (mut svg, top) = (String::new(), NOTE_HEIGHT * notes.len() as u32);
    let size = (CHART.0, top + CHART.1 * charts.len() as u32);
    let whole = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    whole.fill(&WHITE)?;
    for (line, note) in (0..).zip(notes) {
        whole.draw_text(
            &escape_controls(note),
            &(FONT, 16).into_font().color(&RED),
            (12, 4 + line * NOTE_HEIGHT as i32),
        )?;
    }
    for (area, (title, lines)) in
        whole.split_vertically(top).1.split_evenly((charts.len(), 1)).iter().zip(&charts)
    {
        chart(area, title, lines)?;
    }
    whole.present()?;
    drop(whole);
    Ok(svg)
}

fn chart(area: &DrawingArea<SVGBackend, Shift>, title: &str, lines: &Lines) -> Result<()> {
    let all = || lines.iter().flat_map(|(_, series)| &series.points);
    let seconds = |offset: i64| offset as f64 / 1e9;
    let offsets = || all().map(|(offset, _)| *offset);
    let (from, to) = (seconds(offsets().min().unwrap_or(0)), seconds(offsets().max().unwrap_or(0)));
    let most = all().map(|(_, gauge)| gauge.max).max().unwrap_or(0).max(1024);
    // In whole units, so that the axis has round numbers.
    let unit = 1024f64.powi(most.ilog(1024) as i32);
    let (plot, legend) = area.split_horizontally(CHART.0 - LEGEND_WIDTH);
    let mut chart = ChartBuilder::on(&plot)
        .caption(escape_controls(title), (FONT, 20))
        .margin(14)
        .x_label_area_size(40)
        .y_label_area_size(80)
        .build_cartesian_2d(from..to + (to / 1000.0).max(0.001), 0.0..1.05 * most as f64 / unit)?;
    let axis = |units: &f64| bytes((units * unit) as i64);
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style((FONT, 15))
        .x_desc("seconds")
        .y_label_formatter(&axis)
        .draw()?;
    for (((name, series), colour), y) in lines.iter().zip(COLOURS).zip((50..).step_by(24)) {
        let points =
            series.points.iter().map(|(offset, gauge)| (seconds(*offset), gauge.max as f64 / unit));
        chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?;
        legend.draw(&PathElement::new([(0, y), (20, y)], colour.stroke_width(2)))?;
        let name = String::from_iter(escape_controls(name).chars().take(LEGEND_CHARACTERS));
        let text = format!("{name} ({})", growth(series.whole.growth()));
        legend.draw_text(&text, &(FONT, 15).into(), (28, y - 7))?;
    }
    Ok(())
}
