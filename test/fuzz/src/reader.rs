//! Any bytes, through the reader and every view. Checksums are not looked at in this build.

#![no_main]

use std::path::PathBuf;

use ferrotrace_analysis::calls::{By, Only};
use ferrotrace_analysis::driver::{Driver, Progress, Query, Settings};
use ferrotrace_analysis::stacks::{CallStacks, CallsAndSamples, StackSource, Unit};
use ferrotrace_findings::Case;
use ferrotrace_format::{SecretNames, Source};
use ferrotrace_views::events::{
    Entry, Layout, Listing, ListingOptions, Painter, event_json, request_json,
};
use ferrotrace_views::stacks::Stacks;
use ferrotrace_views::tables::{Selection, StatsOrder};
use ferrotrace_views::views::diff::Comparison;
use ferrotrace_views::views::{dump, info, memory, overview, stats, top};
use ferrotrace_views::{View, json, page};

/// The input is read by way of a file, as a ring file is read in another order than it is written.
struct Input {
    path: PathBuf,
    settings: Settings,
}

impl Input {
    fn start(&self, query: &mut impl Query) -> Option<Driver> {
        Driver::new(
            Source::open(std::slice::from_ref(&self.path), false).ok()?,
            self.settings.clone(),
            query,
        )
        .ok()
    }

    fn read<Q: Query>(&self, mut query: Q) -> Option<(Q, Driver)> {
        let mut driver = self.start(&mut query)?;
        while driver.batch(&mut query).ok()? == Progress::More {}
        Some((query, driver))
    }

    fn show<V: View>(&self, view: V) -> Option<(V::Query, Driver)> {
        let (query, driver) = self.read(view.query())?;
        view.lines(&query, &driver.reading());
        json::to_value(view.json(&query, &driver.reading()));
        Some((query, driver))
    }

    fn print(&self, options: ListingOptions) -> Option<()> {
        let mut listing = Listing::new(options);
        let mut driver = self.start(&mut listing)?;
        while driver.batch(&mut listing).ok()? == Progress::More || listing.has_ready() {
            let (entries, reading) = (listing.next_batch().0, driver.reading());
            let formatter = listing.options.formatter(&reading, 80);
            for entry in &entries {
                Layout::local(Painter::PLAIN).entry(formatter, entry);
                match entry {
                    Entry::Event(event) => {
                        drop(json::to_value(event_json(event, formatter, &reading)))
                    }
                    Entry::Request(named) => drop(json::to_value(request_json(named, formatter))),
                    Entry::Tree(_) => {}
                }
            }
        }
        Some(())
    }

    /// `choice` picks among the options of the views.
    fn use_every_view(&self, choice: usize) -> Option<()> {
        let (by, limit) = (By::ALL[choice % By::ALL.len()], 10);
        let top = || top::Top {
            by,
            selection: Selection::default(),
            limit,
            source: StackSource::Any,
            is_of_fun: true,
        };
        self.show(info::Info)?;
        self.show(top())?;
        self.show(top::Top { source: StackSource::Waits, ..top() })?;
        self.show(dump::Dump { limit })?;
        self.show(memory::Memory { limit, interval: None })?;
        self.show(stats::Stats { order: StatsOrder::P99, limit, has_histograms: true })?;
        let (evidence, driver) = self.show(overview::Overview(top()))?;
        let case = Case { evidence: &evidence, traces: &driver.reading() };
        page::report(case);
        if let Ok(comparison) = Comparison::new([case, case], None) {
            page::diff(&comparison, case.traces);
        }
        let (query, driver) = self.read(CallsAndSamples::new(
            CallStacks::new(Unit::Wall, 0.01, Vec::new()),
            StackSource::Any,
        ))?;
        if let Ok(stacks) = Stacks::new(&query, &driver.reading()) {
            stacks.fold(&mut std::io::sink(), |_, _| {}).ok()?;
        }
        let only = [None, Some(Only::Exceptions), Some(Only::SlowerThan(1000))][choice % 3];
        self.print(ListingOptions { only, indents: true, ..ListingOptions::default() })?;
        self.print(ListingOptions {
            only,
            draws_trees: true,
            draws_requests: true,
            ..ListingOptions::default()
        })
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = std::env::temp_dir().join(format!("ferrotrace-fuzz-{}", std::process::id()));
    std::fs::write(&path, bytes).unwrap();
    // Some of the inputs go through the scrubber first, as under `report` and `export`.
    let secrets = SecretNames::new(Vec::new(), bytes.len().is_multiple_of(5));
    let input = Input { path, settings: Settings { secrets, ..Settings::default() } };
    input.use_every_view(bytes.len());
    std::fs::remove_file(input.path).unwrap();
});
