//! Own time by call stack: what a flame graph, folded stacks and speedscope's file are made of.

use std::collections::HashMap;
use std::io::Write;

use anyhow::{Result, ensure};
use ferrotrace_analysis::{Leaf, Paths, Replay};
use ferrotrace_views::text::harmless;
use ferrotrace_views::{CaveatsText, Spelling};

use super::{Job, Written};
use crate::input::Events;

pub struct Stacks<'a> {
    replay: Replay<Paths>,
    events: Events,
    spelling: Spelling<'static>,
    leaves: &'a [Leaf],
}

impl Stacks<'_> {
    pub fn read(job: &Job) -> Result<Self> {
        let (mut replay, events) = job.scope.replay(&job.input, Paths::default(), |_| Ok(()))?;
        Paths::finish(&mut replay, &events.metas());
        let leaves = if job.running {
            &[Leaf::Running, Leaf::Gc][..]
        } else {
            &[Leaf::Running, Leaf::Waiting, Leaf::Gc]
        };
        let is_empty = replay.observer.each(leaves, 0.0, |_, _, _| Err(())).is_ok();
        ensure!(
            !is_empty,
            "the trace has no timed calls here; record with call_tree => true (--call-tree), or rules with '-> return'"
        );
        Ok(Stacks { replay, events, spelling: job.spelling(), leaves })
    }

    pub fn notes(&self) -> Vec<String> {
        self.replay.caveats.all(self.spelling)
    }

    /// Waiting and GC are frames of their own, and each loss is a stack of one nanosecond.
    /// See [`Paths::each`] for `least`.
    pub fn each(
        &self,
        least: f64,
        mut visit: impl FnMut(&[&str], i64) -> Result<()>,
    ) -> Result<()> {
        let Replay { observer, functions, caveats, .. } = &self.replay;
        let mut names = HashMap::new();
        observer.each(self.leaves, least, |stack, leaf, nanoseconds| {
            for &id in stack {
                names.entry(id).or_insert_with(|| {
                    harmless(&caveats.label(&functions[id], self.spelling)).into_owned()
                });
            }
            let state = match leaf {
                Leaf::Running => None,
                Leaf::Waiting => Some("[waiting]"),
                Leaf::Gc => Some("[gc]"),
            };
            visit(&Vec::from_iter(stack.iter().map(|id| &*names[id]).chain(state)), nanoseconds)
        })?;
        caveats
            .losses(self.spelling)
            .iter()
            .try_for_each(|loss| visit(&[&format!("[{}]", harmless(loss))], 1))
    }

    /// A line for each stack. A semicolon in a name is written as its escape.
    pub fn fold(&self, least: f64, out: &mut impl Write) -> Result<()> {
        self.each(least, |stack, nanoseconds| {
            let names = Vec::from_iter(stack.iter().map(|name| name.replace(';', "\\x{3B}")));
            Ok(writeln!(out, "{} {nanoseconds}", names.join(";"))?)
        })
    }

    pub fn written(self) -> Written {
        Written { caveats: self.replay.caveats, events: self.events }
    }
}
