//! `record --print`: prints the nodes' events as they arrive.

use std::cmp::Reverse;
use std::io::{self, Write};

use anyhow::Result;
use ferrotrace_analysis::calls::Only;
use ferrotrace_analysis::driver::{Driver, Progress, Settings};
use ferrotrace_format::{Source, Term};
use ferrotrace_text::{EventFormatter, Syntax};
use ferrotrace_views::events::{Listing, ListingOptions, total_text};

use super::message::{Figures, Outcome};
use super::options;
use super::results::Results;
use super::session::Listener;
use crate::flags::terms::{self, TermFlags};
use crate::flags::time;
use crate::terminal::{self, write_lines};

/// How many totals a trace that only counts prints at its end.
const TOTALS: usize = 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Printing")]
pub struct Printing {
    /// Print events as they happen
    #[arg(long, conflicts_with = "json")]
    pub print: bool,
    /// Indent calls by their depth; with --slower-than or --exceptions, draw each such call as a tree
    #[arg(long, requires = "print")]
    tree: bool,
    /// Print only calls that took longer than this, such as 20ms
    #[arg(long, requires = "print", value_name = "DURATION", value_parser = time::parse_duration)]
    slower_than: Option<i64>,
    /// Print only calls that raised
    #[arg(long, requires = "print", conflicts_with = "slower_than")]
    exceptions: bool,
    /// Shorten a line's terms to about this many characters; 0 for never [default: 200]
    #[arg(long, requires = "print", value_name = "N")]
    width: Option<usize>,
    #[command(flatten)]
    terms: TermFlags,
}

impl Printing {
    fn only(&self) -> Option<Only> {
        options::only_of_flags(self.slower_than, self.exceptions)
    }

    /// Whether most events are not printed.
    pub fn is_choosy(&self) -> bool {
        self.only().is_some()
    }

    /// The options by which a node records what these flags need.
    pub fn pairs(&self) -> [(&'static str, Option<Term>); 3] {
        [
            ("print", Some(Term::atom("false"))),
            ("tree", self.tree.then(|| Term::atom("true"))),
            ("only", self.only().map(options::only)),
        ]
    }
}

pub struct Printer<'a> {
    flags: &'a Printing,
    syntax: Syntax,
    /// Followed requests are always drawn as trees.
    is_tree: bool,
    /// Whether each line begins with its node.
    names_nodes: bool,
    /// How many more lines or trees are printed, if it is the printer that counts them.
    pub left: Option<usize>,
    traces: Vec<(String, Driver, Listing)>,
}

impl<'a> Printer<'a> {
    pub fn new(flags: &'a Printing, syntax: Syntax, is_following: bool, nodes: usize) -> Self {
        Printer {
            flags,
            syntax,
            is_tree: flags.tree || is_following,
            names_nodes: nodes > 1,
            left: None,
            traces: Vec::new(),
        }
    }

    fn prefix(&self, node: &str) -> String {
        if self.names_nodes { format!("{node} ") } else { String::new() }
    }

    /// Says how each trace has ended.
    pub fn conclude(&self, results: &Results, out: &mut dyn Write) -> io::Result<()> {
        let formatter = EventFormatter::new(self.syntax, "", terms::room(0), false);
        for (node, outcome) in &results.nodes {
            let Outcome::Recorded {
                figures: Figures { reason, dropped, muted, .. }, counts, ..
            } = outcome
            else {
                continue;
            };
            let mut hottest = Vec::from_iter(counts);
            hottest.sort_by_key(|(_, count)| Reverse(*count));
            let totals = hottest
                .iter()
                .take(TOTALS)
                .map(|(counted, count)| total_text(formatter, counted, *count as u64));
            let lines = totals
                .chain([format!("ferrotrace: ended ({reason}), {dropped} dropped, {muted} muted")]);
            write_lines(&Vec::from_iter(lines.map(|line| self.prefix(node) + &line)), out)?;
        }
        Ok(())
    }
}

impl Listener for Printer<'_> {
    fn begin(
        &mut self,
        node: &str,
        trace: Source,
        opening: &[String],
        out: &mut dyn Write,
    ) -> Result<()> {
        let (mut listing, prefix) = (
            Listing::new(ListingOptions {
                indents: self.is_tree,
                draws_trees: self.is_tree && self.flags.only().is_some(),
                draws_requests: self.is_tree,
                only: self.flags.only(),
                preferences: self.flags.terms.preferences(),
                ..ListingOptions::default()
            }),
            self.prefix(node),
        );
        write_lines(
            &Vec::from_iter(opening.iter().map(|text| format!("{prefix}ferrotrace: {text}"))),
            out,
        )?;
        let settings = Settings { syntax: Some(self.syntax), ..Settings::default() };
        self.traces.push((prefix, Driver::new(trace, settings, &mut listing)?, listing));
        Ok(())
    }

    fn read(&mut self, out: &mut dyn Write) -> Result<Progress> {
        let room = terms::room(self.flags.width.unwrap_or(if self.is_tree { 72 } else { 200 }));
        let (layout, mut has_more) = (terminal::layout(), false);
        for (prefix, driver, listing) in &mut self.traces {
            has_more |= driver.batch(listing)? == Progress::More;
            let (entries, reading) = (listing.next_batch().0, driver.reading());
            for entry in &entries {
                match &mut self.left {
                    Some(0) => break,
                    Some(left) => *left -= usize::from(entry.time().is_some()),
                    None => {}
                }
                let formatter = listing
                    .options
                    .formatter(&reading, room)
                    .with_records(&reading.metas[0].records);
                layout
                    .entry(formatter, entry)
                    .lines()
                    .try_for_each(|line| writeln!(out, "{prefix}{line}"))?;
            }
            has_more |= listing.has_ready();
        }
        out.flush()?;
        Ok(if has_more { Progress::More } else { Progress::Waiting })
    }

    fn has_enough(&self) -> bool {
        self.left == Some(0)
    }

    fn close(&mut self) {
        self.traces.clear();
    }
}
