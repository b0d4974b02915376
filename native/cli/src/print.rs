//! `ferrotrace print`.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use ferrotrace_analysis::{Calls, Lookahead, Only, Placement, Replay, Trees};
use ferrotrace_format::{Kind, Parts, RecordKind, Records};
use ferrotrace_views::filter::Filter;
use ferrotrace_views::{
    Item, Layout, Line, Painter, Preferences, Syntax, WHOLE, Wording, json, time,
};
use jiff::tz::TimeZone;

use crate::choice;
use crate::filter::FilterFlags;
use crate::input::{Events, Input, Next, warn};
use crate::requests::{self, Found};
use crate::scope::ScopeFlags;
use crate::terms::TermFlags;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// Draw each call with the calls inside it, and a server's work under its caller; or each followed request
    #[arg(long)]
    tree: bool,
    /// Wait for more, also across a rotation, until the trace ends
    #[arg(short, long)]
    follow: bool,
    /// How to write terms [default: erlang; on a terminal, the trace's language]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
    /// Shorten a line's terms to about this many characters; 0 for never [default: 200; in trees 72; with --json 0]
    #[arg(long, value_name = "N")]
    width: Option<usize>,
    #[command(flatten)]
    terms: TermFlags,
    #[command(flatten)]
    scope: ScopeFlags,
    #[command(flatten)]
    filter: FilterFlags,
    /// Only calls that took longer than this (20ms), with their arguments
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    slower_than: Option<i64>,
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
    let printer = Printer {
        arguments,
        filter: arguments.filter.filter(&arguments.scope),
        layout: layout(colour),
        syntax: input.syntax(arguments.syntax)?,
        preferences: arguments.terms.preferences(),
    };
    if !printer.draws_trees() {
        print_lines(&printer, out)
    } else if input.has_trace(|meta| meta.follows)? {
        print_requests(&printer, out)
    } else {
        print_trees(&printer, out)
    }
}

/// What a `--width` means.
pub fn room(width: usize) -> usize {
    if width == 0 { WHOLE } else { width.min(WHOLE) }
}

/// For this terminal and its time zone.
pub fn layout(colour: bool) -> Layout<'static> {
    fn utc_offset(wall: i64) -> i64 {
        static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
        ZONE.to_offset(time::timestamp(wall)).seconds().into()
    }
    Layout { painter: Painter { colour, unicode: true }, utc_offset: &utc_offset }
}

/// A request is shown whole if the filters admit any of it.
fn print_requests(printer: &Printer, out: &mut impl Write) -> Result<()> {
    let arguments = printer.arguments;
    let events = arguments.input.open_with_records(false, !io::stdout().is_terminal())?;
    let (only, mut start, mut any) = (arguments.slower_than.map(Only::SlowerThan), 0, false);
    let events = requests::read(events, printer.syntax, |found| {
        let text = match found {
            Found::Request(named, home, records) => {
                let wording = printer.wording(home, records);
                let whole = || layout(false).request(Wording { room: WHOLE, ..wording }, &named);
                if !named.request.passes(only)
                    || !printer.filter.admits_request(&named, start, whole)
                {
                    return Ok(());
                }
                any = true;
                printer.layout.request(wording, &named)
            }
            Found::Event(item) => {
                start = item.start;
                let is_notice = item.event.record().is_some_and(|(kind, _)| kind.is_context());
                if !is_notice || !printer.filter.scope.admits(item) {
                    return Ok(());
                }
                printer.render(item, &item.event.parts()?, &Placement::default())
            }
        };
        Ok(out.write_all(text.as_bytes())?)
    })?;
    if !any {
        warn("no such request to show; 'ferrotrace info' says how many were followed");
    }
    arguments.input.conclude(events)
}

fn print_lines(printer: &Printer, out: &mut impl Write) -> Result<()> {
    let (arguments, input) = (printer.arguments, &printer.arguments.input);
    let mut skip = 0;
    if let Some(last) = arguments.last {
        let mut events = input.open_with_records(false, true)?;
        ensure!(
            input.files.iter().all(|path| path.is_file()),
            "--last reads its files twice, which a pipe does not allow"
        );
        events.quiet = true;
        select(printer, &mut events, |chosen| {
            skip += u64::from(chosen.is_some());
            Ok(())
        })?;
        skip = skip.saturating_sub(last);
    }

    // What goes into a pipe tends to come out on the terminal, in the middle of the bar.
    let mut events =
        input.open_with_records(arguments.follow, Path::new("/dev/stdout").is_file())?;
    let mut around = arguments.around_trigger.map(Around::new);
    let (mut timed, mut any) = (false, false);
    select(printer, &mut events, |chosen| {
        let Some((item, placement)) = chosen else { return Ok(out.flush()?) };
        timed |= placement.duration.is_some();
        any = true;
        if skip > 0 {
            skip -= 1;
            return Ok(());
        }
        let parts = item.event.parts()?;
        let text = printer.render(item, &parts, placement);
        let is_trigger =
            item.event.kind == Kind::Record && parts.record_kind() == Some(RecordKind::Trigger);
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

struct Printer<'a> {
    arguments: &'a Arguments,
    filter: Filter,
    layout: Layout<'a>,
    syntax: Syntax,
    preferences: Preferences,
}

impl Printer<'_> {
    /// With a flag that is about single events, `--tree` only indents them.
    fn draws_trees(&self) -> bool {
        let Arguments { input, tree, follow, around_trigger, last, .. } = self.arguments;
        let counts = around_trigger.is_some() || last.is_some();
        *tree && !(input.json || *follow || self.filter.is_by_event() || counts)
    }

    /// JSON has records as the tuples that they are.
    fn wording<'a>(&'a self, node: &'a str, records: &'a Records) -> Wording<'a> {
        let Arguments { input, width, tree, .. } = self.arguments;
        let usual = if self.draws_trees() { 72 } else { 200 };
        let width = width.unwrap_or(if input.json { 0 } else { usual });
        let wording =
            Wording::new(self.syntax, node, room(width), *tree).with_preferences(&self.preferences);
        if input.json { wording } else { wording.with_records(records) }
    }

    fn admits(&self, item: &Item, placement: &Placement) -> bool {
        self.filter.admits(item, || {
            let wording =
                Wording { room: WHOLE, ..self.wording(item.meta.node(), &item.meta.records) };
            let worded =
                item.event.parts().map(|parts| wording.event(item.event.kind, &parts, placement));
            worded.map(|(text, _)| text).unwrap_or_default()
        })
    }

    fn render(&self, item: &Item, parts: &Parts, placement: &Placement) -> String {
        if self.arguments.input.json {
            let object = json::event(
                item,
                parts,
                placement,
                self.wording(item.meta.node(), &item.meta.records),
            );
            return object.to_string() + "\n";
        }
        let (kind, tracee) = (item.event.kind, item.event.tracee.map(|id| &**id));
        let name = tracee.and_then(|id| item.meta.process(id, "name"));
        let line = Line { wall_time: item.known_wall_time(), kind, tracee, name, parts, placement };
        self.layout.line(self.wording(item.home, &item.meta.records), &line)
    }
}

fn print_trees(printer: &Printer, out: &mut impl Write) -> Result<()> {
    let arguments = printer.arguments;
    let mut events = arguments.input.open_with_records(false, !io::stdout().is_terminal())?;
    let lookahead = Lookahead::of(&arguments.input.files)?;
    let mut replay = Replay::new(Trees::new(arguments.slower_than), lookahead);
    let (mut any, records) = (false, events.records());
    let mut draw = |trees: &mut Trees, home: &str| {
        trees.ready.drain(..).try_for_each(|root| {
            any |= !root.is_record();
            out.write_all(printer.layout.tree(printer.wording(home, &records), &root).as_bytes())
        })
    };
    while let Next::Item(item) = events.next()? {
        if let Some(until) = printer.filter.scope.passed(&item) {
            replay.reach(until);
            break;
        }
        replay.observer.choose(printer.admits(&item, &Placement::default()));
        replay.take(&item.event, item.meta);
        draw(&mut replay.observer, item.home)?;
    }
    replay.finish(events.metas());
    draw(&mut replay.observer, events.home())?;
    if !any && arguments.slower_than.is_some() {
        warn("no call was that slow; durations come from call_tree, or rules with '-> return'");
    } else if !any {
        warn("no event to show; 'ferrotrace info' says what the trace holds");
    }
    arguments.input.conclude(events)
}

/// Shows `take` each event that the filters admit, and `None` whenever a followed file pauses.
fn select(
    printer: &Printer,
    events: &mut Events,
    mut take: impl FnMut(Option<(&Item, &Placement)>) -> Result<()>,
) -> Result<()> {
    let arguments = printer.arguments;
    let lookahead = Lookahead::of(&arguments.input.files)?;
    let mut calls = Calls::new(arguments.slower_than.map(Only::SlowerThan), lookahead);
    loop {
        let item = match events.next()? {
            Next::Item(item) if !printer.filter.scope.is_past(&item) => item,
            Next::Pause => {
                take(None)?;
                continue;
            }
            Next::Item(_) | Next::End => return Ok(()),
        };
        let Some(placement) = calls.place(&item.event, item.meta) else { continue };
        let is_hidden = arguments.tree && item.event.kind == Kind::ReturnTo;
        if !is_hidden && printer.admits(&item, &placement) {
            let taken = take(Some((&item, &placement)));
            events.skip_malformed(taken)?;
        }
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
