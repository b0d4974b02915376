//! The list of commands by their job, each with its help, its flags, and the function that runs it.

use std::io::Write;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};
use ferrotrace_views::views;

use crate::files::{diff, export, memory, print, processes, report, top};
use crate::input::Input;
use crate::remote::{Nodes, cookie, detached, dump, follow, profile, record, spans};
use crate::stats;

const EXAMPLES: &str = "Examples:
  ferrotrace profile
  ferrotrace profile --node shop@host -o shop.html
  ferrotrace top
  ferrotrace follow 'shop:request/1' --slower-than 100ms
  ferrotrace record 'shop -> return' --max-time 10s -o run.ftr
  ferrotrace print run.ftr --tree --slower-than 20ms";

const NOTES: &str = "\
The exit code is 0 for done, 1 for failed, also on one node of several, 2 for bad usage, and 3 for a finding under
--check. A damaged file gives what is readable, with a warning. Where files overlap, an event comes once. An output
file is replaced once the new one is whole, but a trace only with --overwrite. NO_COLOR is honoured.

Words with two meanings:
  profile  This command samples a node, as profile(Ms) does in a shell. There, profile(Fun) times every call of a fun
  follow   This command and --follow-entry follow requests. print --follow waits for more of a file, as tail -f does
  only     --only chooses functions. The shell's option only is what --slower-than and --exceptions are here
  -n       The most rows to show. For follow it is the number of requests to wait for";

macro_rules! commands {
    ($($job:literal { $($(#[$help:meta])* $name:ident($flags:ty) => $run:expr,)* })*) => {
        /// Says what is wrong with an Erlang node, traces it, and explains the recordings
        #[derive(Parser)]
        #[command(name = "ferrotrace", version, before_help = EXAMPLES, after_help = NOTES)]
        pub enum Command { $($($(#[$help])* $name(Box<$flags>),)*)* }

        /// Each heading of the help, with its commands.
        const JOBS: &[(&str, &[&str])] = &[$(($job, &[$(stringify!($name)),*])),*];

        impl Command {
            pub fn run(&self, out: &mut dyn Write) -> Result<()> {
                match self { $($(Command::$name(flags) => $run(flags, out),)*)* }
            }
        }
    };
}

impl Command {
    /// The one on the command line. After a request for help, or bad usage, this ends the program.
    pub fn given() -> Result<Self> {
        let parser = Command::command();
        let help = format!(
            "{{before-help}}{{about}}\n\n{{usage-heading}} {{usage}}\n\n{}Options:\n{{options}}{{after-help}}",
            by_job(&parser)
        );
        let matches = parser.help_template(help).get_matches();
        matches.subcommand().map_or(Ok(()), |(_, flags)| cookie::hide(flags))?;
        Ok(Command::from_arg_matches(&matches)?)
    }
}

/// Lists the commands under their headings, which clap cannot.
fn by_job(parser: &clap::Command) -> String {
    let line = |name: &&str| {
        let command = parser.find_subcommand(name.to_lowercase())?;
        Some(format!("  {:13}{}\n", command.get_name(), command.get_about()?))
    };
    let lines = |names: &[&str]| String::from_iter(names.iter().filter_map(line));
    JOBS.iter().map(|(job, names)| format!("{job}:\n{}\n", lines(names))).collect()
}

commands! {
    "Find what is wrong with a running node" {
        /// What is wrong: what the node waits for, what leaks, and where the CPU goes. Start here
        #[command(before_help = "Examples:
  ferrotrace profile
  ferrotrace profile --node shop@host --max-time 30s -o shop.html
  ferrotrace profile --os-pid 4711 --outside
  ferrotrace profile -- mix test")]
        Profile(profile::Arguments) => profile::run,
        /// A live view of a node, or with files where the time went, as a table
        #[command(before_help = "Examples:
  ferrotrace top
  ferrotrace top --node shop@host
  ferrotrace top run.ftr
  ferrotrace top run.ftr --by process
  ferrotrace top run.ftr --by line
  ferrotrace top run.ftr --waiting --sort total
  ferrotrace top run.ftr --callers 'lists:keyfind/3'")]
        Top(top::Arguments) => top::run,
        /// Every process of running nodes, grouped by its stack, with whom it waits for
        #[command(before_help = "Examples:
  ferrotrace dump
  ferrotrace dump --node shop@host -n 10
  ferrotrace dump night.ftr --until 03:14:00")]
        Dump(dump::Arguments) => dump::run,
        /// Routes, queries and jobs: their counts, errors and percentiles, on running nodes or from files
        #[command(before_help = "Examples:
  ferrotrace spans
  ferrotrace spans --node shop@host --max-time 1m
  ferrotrace spans night.ftr --since 03:00:00 --json")]
        Spans(spans::Arguments) => spans::run,
        /// Follows requests across processes and nodes, and draws each as a tree
        #[command(before_help = "Examples:
  ferrotrace follow --node shop@host 'ShopWeb.Endpoint.call/2' --slower-than 100ms -n 1
  ferrotrace follow --node shop@host 'ShopWeb.Endpoint.call(%{request_path: \"/cart\"}, _)'
  ferrotrace follow --node web@one --node db@two 'shop:request/1' --spec 'app(shop)' -o traces/")]
        Follow(follow::Arguments) => follow::run,
        /// How functions behave: counts and percentiles by argument, live or from files
        #[command(before_help = "Examples:
  ferrotrace stats --node shop@host 'ets:lookup(Table, _) -> show(Table), duration'
  ferrotrace stats --node a@one --node b@two 'shop:request/1 -> duration' --histogram
  ferrotrace stats hours.ftr --since 10:00:00 --sort p99")]
        Stats(stats::Arguments) => stats::run,
    }
    "Record a running node" {
        /// Traces running nodes, and writes their files here
        #[command(before_help = "Examples:
  ferrotrace record --node shop@host 'shop:request/1 -> return' --print --max-events 10
  ferrotrace record --node a@one.example --node b@two.example 'app(shop)' --call-tree -o traces/
  ferrotrace record --node shop@host --sample-memory 1s --max-time 1m -o memory.ftr")]
        Record(record::Arguments) => record::run,
        /// Leaves a recorder running on nodes, which saves its ring when something happens
        #[command(before_help = "Examples:
  ferrotrace start --node shop@host --name crashes --snapshot-on abnormal_exit 'app(shop)'
  ferrotrace start --node shop@host --name cpu --sample-cpu --snapshot-on '{mailbox,10000}'")]
        Start(detached::Start) => detached::start,
        /// The traces that are running on nodes
        #[command(before_help = "Examples:
  ferrotrace status --node shop@host
  RELEASE_COOKIE=$(cat releases/COOKIE) ferrotrace status --node shop --json")]
        Status(Nodes) => detached::status,
        /// Changes what a running trace records
        #[command(before_help = "Examples:
  ferrotrace update --node shop@host crashes 'shop -> return'
  ferrotrace update --node shop@host crashes --procs '{supervisor,shop_sup}' --budget 2")]
        Update(detached::Update) => detached::update,
        /// Brings back the ring of a trace that is running on nodes
        #[command(before_help = "Examples:
  ferrotrace snapshot --node shop@host -o now.ftr
  ferrotrace snapshot --node a@one --node b@two orders -o traces/")]
        Snapshot(detached::Snapshot) => detached::snapshot,
        /// Ends a trace, and brings back its ring and snapshots
        #[command(before_help = "Examples:
  ferrotrace stop --node shop@host
  ferrotrace stop --node shop@host crashes -o traces/")]
        Stop(detached::Stop) => detached::stop,
        /// Takes the copy that a command has loaded off nodes, where it otherwise stays with nothing running
        #[command(before_help = "Examples:
  ferrotrace unload --node shop@host
  ferrotrace unload --node a@one --node b@two --json")]
        Unload(Nodes) => detached::unload,
    }
    "Read a recording" {
        /// What is wrong, with the evidence and the command to run next; and a page to share
        #[command(before_help = "Examples:
  ferrotrace report run.ftr
  ferrotrace report traces/*.ftr -o incident.html")]
        Report(report::Arguments) => report::run,
        /// What has become slower or quicker between two traces
        #[command(before_help = "Examples:
  ferrotrace diff before.ftr after.ftr
  ferrotrace diff before.ftr after.ftr --per 'shop:request/1' -o change.html")]
        Diff(diff::Arguments) => diff::run,
        /// The events, in time order or as call trees
        #[command(before_help = "Examples:
  ferrotrace print run.ftr --only 'shop:*' --slower-than 20ms
  ferrotrace print run.ftr --tree --slower-than 20ms
  ferrotrace print crash-*.ftr --around-trigger
  ferrotrace print --follow run-0.ftr")]
        Print(print::Arguments) => print::run,
        /// Where the time went, as a flame graph in SVG
        #[command(before_help = "Examples:
  ferrotrace flame run.ftr -o run.svg
  ferrotrace flame run.ftr -o pricer.svg --pid pricer --running")]
        Flame(export::JobFlags) => export::flame,
        /// What grew: memory by kind, allocator, ETS table and process
        #[command(before_help = "Examples:
  ferrotrace memory run.ftr
  ferrotrace memory run.ftr --interval 5s -o memory.svg")]
        Memory(memory::Arguments) => memory::run,
        /// The leading processes by mailbox, memory and reductions
        #[command(before_help = "Examples:
  ferrotrace processes run.ftr
  ferrotrace processes run.ftr --sort mailbox --since 30s")]
        Processes(processes::Arguments) => processes::run,
        /// What a trace holds: its origin, time span, counts, gaps, and how it ended
        #[command(before_help = "Examples:
  ferrotrace info run.ftr
  ferrotrace info --json --strict run-*.ftr")]
        Info(Input) => Input::show_default::<views::info::Info>,
        /// A file for another viewer
        #[command(before_help = "Examples:
  ferrotrace export run.ftr --to perfetto -o run.pftrace
  ferrotrace export run.ftr --to mermaid -o - --since 1.5s --until 1.6s
  ferrotrace export run.ftr --to ftr -o share.ftr --redact email --pid pricer")]
        Export(export::Arguments) => export::run,
    }
    "Other" {
        /// A script that completes this command's words in a shell
        #[command(before_help = "Examples:
  ferrotrace completions bash > ~/.local/share/bash-completion/completions/ferrotrace
  ferrotrace completions fish > ~/.config/fish/completions/ferrotrace.fish")]
        Completions(Completions) => completions,
    }
}

#[derive(clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

fn completions(Completions { shell }: &Completions, out: &mut dyn Write) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(*shell, &mut Command::command(), "ferrotrace", &mut script);
    Ok(out.write_all(&script)?)
}
