//! `ferrotrace print`.

use std::io::Write;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use ferrotrace_analysis::calls::Only;
use ferrotrace_analysis::driver::{Driver, Progress, Reading};
use ferrotrace_format::Source;
use ferrotrace_text::Syntax;
use ferrotrace_views::events::{Entry, Layout, Listing, ListingOptions, event_json};
use ferrotrace_views::json;
use indicatif::ProgressBar;

use crate::flags::filter::FilterFlags;
use crate::flags::scope::ScopeFlags;
use crate::flags::terms::{self, TermFlags};
use crate::flags::{choice, time};
use crate::input::{Input, warn_of_problems};
use crate::output::standard_output;
use crate::terminal::{self, warn};

/// How long a followed file is left alone when it has nothing new.
const PAUSE: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// Draw each call with the calls inside it, and a server's work under its caller; or each followed request. With a filter on single events, or --json, it only indents them
    #[arg(long)]
    tree: bool,
    /// Wait for more, as tail -f does, also across a rotation, until the trace ends
    #[arg(short, long)]
    follow: bool,
    /// How to write terms [default: the trace's language; with --json, erlang]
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
    last: Option<usize>,
}

impl Arguments {
    fn options(&self) -> ListingOptions {
        let (filter, around_trigger) =
            (self.filter.filter(), self.around_trigger.map(|count| count as usize));
        // With a flag that is about single events, `--tree` only indents them.
        let is_by_event = self.input.json
            || self.follow
            || filter.is_by_event()
            || around_trigger.or(self.last).is_some();
        ListingOptions {
            indents: self.tree,
            draws_trees: self.tree && !is_by_event,
            draws_requests: self.tree && !is_by_event,
            only: self.slower_than.map(Only::SlowerThan),
            filter,
            preferences: self.terms.preferences(),
            last: self.last,
            around_trigger,
        }
    }

    /// JSON has Erlang's records as the tuples that they are, and pids as their own node writes them.
    fn text(
        &self,
        entry: &Entry,
        options: &ListingOptions,
        layout: Layout,
        reading: &Reading,
    ) -> String {
        let usual = if self.input.json {
            0
        } else if options.draws_trees {
            72
        } else {
            200
        };
        let mut formatter = options.formatter(reading, terms::room(self.width.unwrap_or(usual)));
        let meta = reading.meta(entry.trace()).unwrap_or(reading.metas[0]);
        match entry {
            Entry::Event(event) if self.input.json => {
                formatter.terms.names.node = meta.node();
                format!("{}\n", json::to_value(event_json(event, formatter, reading)))
            }
            _ => layout.entry(formatter.with_records(&meta.records), entry),
        }
    }
}

fn why_nothing(listing: &Listing) -> Option<&'static str> {
    let options = &listing.options;
    Some(match options.only {
        _ if options.around_trigger.is_some() && !listing.has_firing => {
            "no trigger fired in this trace"
        }
        _ if listing.has_found => return None,
        _ if listing.has_requests => {
            "no such request to show; 'ferrotrace info' says how many were followed"
        }
        Some(_) if options.draws_trees => {
            "no call was that slow; durations come from call_tree, or rules with '-> return'"
        }
        Some(_) => {
            "no slow result to show; results come from rules with '-> return', and for call_tree add --tree"
        }
        None if listing.has_records && !options.draws_trees => return None,
        None => "no event to show; 'ferrotrace info' says what the trace holds",
    })
}

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let Arguments { input, follow, syntax, scope, around_trigger, .. } = arguments;
    let is_count = |path: &PathBuf| path.to_string_lossy().parse::<u32>().is_ok() && !path.exists();
    ensure!(
        around_trigger.is_none() || !input.files.iter().any(is_count),
        "write the count with an equals sign, as in --around-trigger=5"
    );
    let (mut listing, layout) = (Listing::new(arguments.options()), terminal::layout());
    let mut driver = Driver::new(
        Source::open(&input.files, *follow)?,
        input.settings(scope.scope(), *syntax),
        &mut listing,
    )?;
    // What goes into a pipe tends to come out on the terminal, in the middle of the bar.
    let bar = if standard_output()?.metadata()?.is_file() && !follow {
        input.progress_bar()?
    } else {
        ProgressBar::hidden()
    };
    let (mut progress, mut problems) = (Progress::More, 0);
    while progress != Progress::Done || listing.has_ready() {
        progress = driver.batch(&mut listing)?;
        let reading = driver.reading();
        for entry in listing.next_batch().0 {
            out.write_all(arguments.text(&entry, &listing.options, layout, &reading).as_bytes())?;
        }
        bar.set_position(driver.bytes_read());
        problems = bar.suspend(|| warn_of_problems(&driver, problems));
        if progress == Progress::Waiting {
            listing.release_last();
            out.flush()?;
            sleep(PAUSE);
        }
    }
    drop(bar);
    why_nothing(&listing).inspect(|why| warn(why));
    input.conclude(&driver)
}
