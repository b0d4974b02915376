//! `ferrotrace record`: traces running nodes for as long as it runs, and writes their files here.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use ferrotrace_format::Term;
use ferrotrace_text::Syntax;

use super::nodes::Nodes;
use super::options::{self, Options, Purpose};
use super::printing::{Printer, Printing};
use super::session::{self, Listener, Loading, Request};
use crate::flags::choice;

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
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    printing: Printing,
}

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let Arguments { spec, nodes, output, overwrite, loading, options, printing } = arguments;
    let purpose = if output.is_some() { Purpose::Fetch } else { Purpose::Print };
    let is_streamed = purpose == Purpose::Fetch && options.ring.is_none();
    let syntax = if printing.print {
        options.syntax.unwrap_or(choice::syntax_of(spec))
    } else {
        Syntax::Erlang
    };
    let mut pairs = options.pairs(purpose);
    pairs.extend(printing.pairs());
    pairs.push(options::stream(is_streamed, printing.print.then_some("print")));
    if printing.is_choosy() {
        pairs.retain(|(key, _)| *key != "max_events");
    }
    if syntax == Syntax::Elixir {
        pairs.push(("syntax", Some(Term::atom("elixir"))));
    }
    let (targets, output) =
        (nodes.targets()?, output.as_deref().map(|output| (output, *overwrite)));
    let request = Request::record(spec, options::present(pairs), loading, output);
    let mut printer =
        Printer::new(printing, syntax, !options.follow_entry.is_empty(), targets.names.len());
    printer.left = options.max_events.filter(|_| printing.is_choosy()).map(|most| most as usize);
    let listener = printing.print.then_some(&mut printer as &mut dyn Listener);
    let results = session::run(&targets, request, listener, out)?;
    let printed = if printing.print { printer.conclude(&results, out) } else { Ok(()) };
    results.conclude(out)?;
    Ok(printed?)
}
