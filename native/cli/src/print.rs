//! `ferrotrace print`.

use std::collections::VecDeque;
use std::fmt::Write as _;
use std::io::Write;
use std::path::{Path, PathBuf};

use anstyle::{AnsiColor, Style};
use anyhow::{Result, ensure};
use ferrotrace_analysis::text::{duration, harmless};
use ferrotrace_analysis::{Calls, Only, Placement, Survey, Syntax};
use ferrotrace_format::{Kind, Malformed, Parts, Term};
use jiff::tz::TimeZone;

use crate::filter::Filter;
use crate::input::{Events, Input, Item, Next, warn};
use crate::line::Wording;
use crate::{json, syntax, time, tree};

const MAX_INDENT: usize = 30;
/// The room for terms that stands for no limit.
const WHOLE: usize = 16 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub input: Input,
    /// Draw each call with the calls inside it, and a server's work under its caller
    #[arg(long)]
    tree: bool,
    /// Wait for more, also across a rotation, until the trace ends
    #[arg(short, long)]
    follow: bool,
    /// How to write terms
    #[arg(long, default_value = "erlang", value_parser = syntax::parser())]
    syntax: Syntax,
    /// Shorten a line's terms to about this many characters; 0 for never [default: 200; in trees 72; with --json 0]
    #[arg(long, value_name = "N")]
    width: Option<usize>,
    #[command(flatten)]
    pub filter: Filter,
    /// Only calls that took longer than this (20ms), with their arguments
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    pub slower_than: Option<i64>,
    /// Only the N events before and after each trigger [default: 20]
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "20",
        value_parser = clap::value_parser!(u32).range(..=100_000))]
    around_trigger: Option<u32>,
    /// Only the last N events
    #[arg(long, value_name = "N", conflicts_with = "around_trigger")]
    last: Option<u64>,
}

pub fn run(arguments: &Arguments, colour: bool, out: &mut impl Write) -> Result<()> {
    let input = &arguments.input;
    let is_count = |path: &PathBuf| path.to_string_lossy().parse::<u32>().is_ok() && !path.exists();
    ensure!(
        arguments.around_trigger.is_none() || !input.files.iter().any(is_count),
        "write the count with an equals sign, as in --around-trigger=5"
    );
    let layout = Layout { arguments, colour, zone: TimeZone::system() };
    if arguments.draws_trees() {
        return tree::run(&layout, out);
    }
    let mut skip = 0;
    if let Some(last) = arguments.last {
        let mut events = input.open(false, true)?;
        ensure!(
            input.files.iter().all(|path| path.is_file()),
            "--last reads its files twice, which a pipe does not allow"
        );
        events.quiet = true;
        select(arguments, &mut events, |chosen| {
            skip += u64::from(chosen.is_some());
            Ok(())
        })?;
        skip = skip.saturating_sub(last);
    }

    // What goes into a pipe tends to come out on the terminal, in the middle of the bar.
    let mut events = input.open(arguments.follow, Path::new("/dev/stdout").is_file())?;
    let mut around = arguments.around_trigger.map(Around::new);
    let (mut timed, mut any) = (false, false);
    select(arguments, &mut events, |chosen| {
        let Some((item, placement)) = chosen else { return Ok(out.flush()?) };
        timed |= placement.duration.is_some();
        any = true;
        if skip > 0 {
            skip -= 1;
            return Ok(());
        }
        let parts = item.event.parts()?;
        let text = layout.render(item, &parts, placement);
        let is_trigger = item.event.kind == Kind::Record
            && parts.label.as_ref().and_then(Term::as_atom) == Some("trigger");
        match &mut around {
            Some(around) => around.take(text, is_trigger, out),
            None => Ok(out.write_all(text.as_bytes())?),
        }
    })?;
    if around.is_some_and(|around| !around.triggered) {
        warn("no trigger fired in this trace");
    } else if arguments.slower_than.is_some() && !timed {
        warn(
            "no slow result to show; results come from rules with '-> return', and for call_tree add --tree",
        );
    } else if !any {
        warn("no event to show; 'ferrotrace info' says what the trace holds");
    }
    input.conclude(events)
}

impl Arguments {
    /// With a flag that is about single events, `--tree` only indents them.
    fn draws_trees(&self) -> bool {
        let counts = self.around_trigger.is_some() || self.last.is_some();
        self.tree && !(self.input.json || self.follow || self.filter.is_by_event() || counts)
    }

    pub fn wording<'a>(&self, node: &'a str) -> Wording<'a> {
        let usual = if self.draws_trees() { 72 } else { 200 };
        let width = self.width.unwrap_or(if self.input.json { 0 } else { usual });
        let room = if width == 0 { WHOLE } else { width.min(WHOLE) };
        Wording::new(self.syntax, node, room, self.tree)
    }

    pub fn admits(&self, item: &Item, placement: &Placement) -> bool {
        let whole_text = || {
            let wording = Wording { room: WHOLE, ..self.wording(item.meta.node()) };
            let worded =
                item.event.parts().map(|parts| wording.event(item.event.kind, &parts, placement));
            worded.map(|(text, _)| text).unwrap_or_default()
        };
        self.filter.admits(item) && self.filter.admits_text(whole_text)
    }
}

/// Shows `take` each event that the filters admit, and `None` whenever a followed file pauses.
fn select(
    arguments: &Arguments,
    events: &mut Events,
    mut take: impl FnMut(Option<(&Item, &Placement)>) -> Result<()>,
) -> Result<()> {
    let survey = Survey::of(&arguments.input.files)?;
    let mut calls = Calls::new(arguments.slower_than.map(Only::SlowerThan), survey);
    loop {
        let item = match events.next()? {
            Next::Item(item) if !arguments.filter.scope.is_past(&item) => item,
            Next::Pause => {
                take(None)?;
                continue;
            }
            Next::Item(_) | Next::End => return Ok(()),
        };
        let Some(placement) = calls.place(&item.event, item.meta) else { continue };
        let is_hidden = arguments.tree && item.event.kind == Kind::ReturnTo;
        if !is_hidden && arguments.admits(&item, &placement) {
            match take(Some((&item, &placement))) {
                Err(error) if error.is::<Malformed>() => {
                    events.report(&"skipped an event that does not follow the format")
                }
                taken => taken?,
            }
        }
    }
}

pub struct Layout<'a> {
    pub arguments: &'a Arguments,
    colour: bool,
    zone: TimeZone,
}

impl Layout<'_> {
    pub fn clock(&self, wall: i64) -> String {
        format!("{:.6}", self.zone.to_datetime(time::timestamp(wall)).time())
    }

    pub fn paint(&self, style: Style, text: &str, out: &mut String) {
        let style = if self.colour { style } else { Style::new() };
        let _ = write!(out, "{style}{}{style:#}", harmless(text));
    }

    fn render(&self, item: &Item, parts: &Parts, placement: &Placement) -> String {
        let (event, wording) = (
            &item.event,
            self.arguments.wording(if self.arguments.input.json {
                item.meta.node()
            } else {
                item.home
            }),
        );
        let (text, below) = wording.event(event.kind, parts, placement);
        if self.arguments.input.json {
            return json::event(item, parts, placement, wording, &text).to_string() + "\n";
        }
        let (mut out, faint) = (String::new(), Style::new().dimmed());
        self.paint(faint, &self.clock(item.wall_time()), &mut out);
        out.push(' ');
        if let Some(tracee) = event.tracee.filter(|_| event.kind != Kind::Record) {
            let name = item.meta.process(tracee, "name").map(|name| format!(" {name} "));
            let id = wording.writer.process(tracee);
            self.paint(AnsiColor::Cyan.on_default(), &(id + &name.unwrap_or_default()), &mut out);
            let depth = if wording.tree { placement.depth } else { 0 };
            out += &" ".repeat(1 + 2 * depth.min(MAX_INDENT));
            if depth > MAX_INDENT {
                out += &format!("({depth}) ");
            }
        }
        let style = match event.kind {
            Kind::Record => AnsiColor::Magenta.on_default(),
            Kind::ExceptionFrom => AnsiColor::Red.on_default(),
            _ => Style::new(),
        };
        self.paint(style, &text, &mut out);
        if let Some(took) = placement.duration {
            out += "  ";
            self.paint(AnsiColor::Yellow.on_default(), &duration(took), &mut out);
        }
        for line in below {
            out += "\n                    ";
            self.paint(faint, &line, &mut out);
        }
        out + "\n"
    }
}

/// Holds lines back, and lets those near a trigger through.
struct Around {
    count: usize,
    before: VecDeque<String>,
    after: usize,
    triggered: bool,
}

impl Around {
    fn new(count: u32) -> Self {
        Around { count: count as usize, before: VecDeque::new(), after: 0, triggered: false }
    }

    fn take(&mut self, text: String, is_trigger: bool, out: &mut impl Write) -> Result<()> {
        self.before.push_back(text);
        if is_trigger || self.after > 0 {
            self.after = if is_trigger { self.count } else { self.after - 1 };
            self.triggered = true;
            self.before.drain(..).try_for_each(|text| out.write_all(text.as_bytes()))?;
        } else if self.before.len() > self.count {
            self.before.pop_front();
        }
        Ok(())
    }
}
