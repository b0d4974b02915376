//! `ferrotrace record`: traces running nodes for as long as it runs, and brings the files back.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use ferrotrace_analysis::calls::Only;
use ferrotrace_format::Term;
use ferrotrace_text::Syntax;

use super::nodes::{Nodes, Request};
use super::options::{self, Options, Purpose};
use crate::flags::terms::TermFlags;
use crate::flags::{choice, time};

#[derive(clap::Args)]
pub struct Arguments {
    /// What to trace, as for ferrotrace:start/2: 'shop:request/1 -> return'
    #[arg(required_unless_present_any = options::SUBJECTS)]
    spec: Vec<String>,
    #[command(flatten)]
    nodes: Nodes,
    /// The file, or a folder/. Several nodes' files get their names, in place of %n or at the end
    #[arg(short, long, value_name = "FILE", required_unless_present = "print")]
    output: Option<PathBuf>,
    /// Replace files that exist
    #[arg(long)]
    overwrite: bool,
    /// Copy Ferrotrace to nodes that lack it, where it stays until 'ferrotrace unload'
    #[arg(long)]
    load: bool,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    printing: Printing,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Printing")]
struct Printing {
    /// Print events as they happen
    #[arg(long, conflicts_with = "json")]
    print: bool,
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
    width: Option<u32>,
    #[command(flatten)]
    terms: TermFlags,
}

impl Printing {
    fn pairs(&self) -> impl Iterator<Item = (&'static str, Option<Term>)> {
        let flag = |on: bool| on.then(|| Term::atom("true"));
        let only =
            self.slower_than.map(Only::SlowerThan).or(self.exceptions.then_some(Only::Exceptions));
        let width = |width| {
            if width == 0 { Term::atom("infinity") } else { Term::Integer(i64::from(width)) }
        };
        let own = [
            ("print", flag(self.print)),
            ("tree", flag(self.tree)),
            ("only", only.map(options::only)),
            ("width", self.width.map(width)),
        ];
        own.into_iter().chain(self.terms.pairs())
    }
}

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let Arguments { spec, nodes, output, overwrite, load, options, printing } = arguments;
    let mut pairs = options.pairs(if output.is_some() { Purpose::Fetch } else { Purpose::Print });
    pairs.extend(printing.pairs());
    if printing.print && choice::syntax_for(options.syntax, spec) == Some(Syntax::Elixir) {
        pairs.push(("syntax", Some(Term::atom("elixir"))));
    }
    let request = Request::record(spec, options::present(pairs), *load);
    let output = output.as_ref().map(|output| (output, *overwrite));
    nodes.run(request, output, &mut (), out)?.conclude(out)
}
