//! Callgrind's format, for KCachegrind and `callgrind_annotate`. A module stands as the file.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;

use anyhow::Result;
use ferrotrace_analysis::{By, Key, Profile, Spent};
use ferrotrace_format::Function;
use ferrotrace_views::CaveatsText;
use ferrotrace_views::text::harmless;

use super::{Job, Written};

/// Each name is numbered, so that none is mistaken for a number.
#[derive(Default)]
struct Names(HashMap<String, usize>);

impl Names {
    fn refer(&mut self, name: &str) -> String {
        let next = self.0.len() + 1;
        match *self.0.entry(name.into()).or_insert(next) {
            number if number == next => format!("({number}) {}", harmless(name)),
            number => format!("({number})"),
        }
    }
}

fn costs(spent: Spent) -> String {
    format!("{} {} {} {}", spent.wall, spent.running(), spent.waiting, spent.gc)
}

pub fn write(job: &Job, out: &mut impl Write) -> Result<Written> {
    let (mut replay, events) = job.scope.replay(&job.input, Profile::new(By::Edge), |_| Ok(()))?;
    Profile::finish(&mut replay, &events.metas());
    // Where a process begins. Without it, a root's calls would not be counted.
    let root = Function { module: "ferrotrace".into(), name: "process".into(), arity: 0 };
    let (mut functions, mut whole) =
        (BTreeMap::<&Function, (Spent, Vec<_>)>::new(), Spent::default());
    for row in
        replay.observer.rows.iter().filter(|row| row.calls > 0 || row.own.wall > 0 || row.max > 0)
    {
        let Key::Edge { caller, callee } = &row.key else { continue };
        functions.entry(callee).or_default().0 += row.own;
        functions.entry(caller.as_deref().unwrap_or(&root)).or_default().1.push((callee, row));
        whole += row.own;
    }
    writeln!(out, "# callgrind format\nversion: 1\ncreator: ferrotrace\ncmd: {}", job.title())?;
    for note in replay.caveats.all(job.spelling()) {
        writeln!(out, "desc: Note: {}", harmless(&note))?;
    }
    writeln!(
        out,
        "positions: line\nevents: Wall_ns Running_ns Waiting_ns GC_ns\nsummary: {}",
        costs(whole)
    )?;
    let (mut files, mut names) = (Names::default(), Names::default());
    let mut place = |function: &Function, [file, name]: [&str; 2]| {
        let label = if *function == root {
            "(process)".into()
        } else {
            replay.caveats.label(function, job.spelling())
        };
        format!(
            "{file}={}\n{name}={}",
            files.refer(&job.spelling().atom(&function.module)),
            names.refer(&label)
        )
    };
    for (function, (own, callees)) in functions {
        writeln!(out, "\n{}\n0 {}", place(function, ["fl", "fn"]), costs(own))?;
        for (callee, row) in callees {
            writeln!(
                out,
                "{}\ncalls={} 0\n0 {}",
                place(callee, ["cfi", "cfn"]),
                row.calls,
                costs(row.total)
            )?;
        }
    }
    Ok(Written { caveats: replay.caveats, events })
}
