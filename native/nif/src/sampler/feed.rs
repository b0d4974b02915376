//! One trace's CPU samples, as `cpu` records at the trace's own rate.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrotrace_format::records::{CpuState, Line};
use ferrotrace_format::{BlockWriter, Fields, FunctionKey, Kind, RecordKind};
use ferrotrace_recorder::{Feed, FeedBlocks};
use ferrotrace_stacks::{CodeMap, Sample, SampledStack};
use rustc_hash::FxHashMap;

use super::refusal::Refusal;
use super::session::{Spender, Subscription, Usage};
use super::signal;
use super::vm_layout::VmLayout;
use super::vm_reading::{self, VmReading};
use crate::term::Term;
use crate::vm::atoms;

/// A named sample waits for the next reading, which tells whether its names can be trusted, for at
/// most this long. Every scheduler may be stuck.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct CpuFeed {
    subscription: Subscription,
    /// In nanoseconds, as are the other numbers.
    period: i64,
    waiting: VecDeque<Usage>,
    /// The CPU time that is in no record yet, which is less than half a period either way.
    owed: FxHashMap<Spender, i64>,
    handler_time: u64,
}

impl CpuFeed {
    pub fn start(layout: VmLayout, code: Arc<CodeMap>, hertz: u32) -> Result<Self, Refusal> {
        let period = Duration::from_secs(1) / hertz.max(1);
        Ok(CpuFeed {
            subscription: Subscription::new(layout, code, period)?,
            period: period.as_nanos() as i64,
            waiting: VecDeque::new(),
            owed: FxHashMap::default(),
            handler_time: signal::handler_time(),
        })
    }

    /// A record stands for a whole number of periods. That thins out a faster sampler's samples,
    /// evens out the weights, and compresses well.
    fn weigh(&mut self, usage: &Usage) -> i64 {
        let owed = self.owed.entry(usage.spender.clone()).or_default();
        *owed += usage.nanoseconds as i64;
        let weight = (*owed + self.period / 2) / self.period * self.period;
        *owed -= weight;
        weight
    }
}

impl Feed for CpuFeed {
    fn pull(&mut self, is_urgent: bool, blocks: &mut FeedBlocks) -> i64 {
        let began = Instant::now();
        self.waiting.extend(self.subscription.take(is_urgent));
        let Some(reading) = vm_reading::latest() else { return i64::MAX };
        let is_due = |usage: &&Usage| {
            is_urgent || usage.named_at <= reading.at || usage.named_at.elapsed() > PATIENCE
        };
        let due = self.waiting.iter().take_while(is_due).count();
        for usage in Vec::from_iter(self.waiting.drain(..due)) {
            let weight = self.weigh(&usage);
            if weight > 0 {
                let write = |block: &mut _, time| write(block, time, &usage, weight, &reading);
                blocks.write(reading.vm_time(usage.at), write);
            }
        }
        reading.vm_time(self.waiting.front().map_or(began, |usage| usage.at))
    }

    fn take_cost(&mut self) -> u64 {
        let now = signal::handler_time();
        now - std::mem::replace(&mut self.handler_time, now)
    }
}

/// The parts that seldom change stand together, which makes them compress to a few bytes.
fn write(block: &mut BlockWriter, time: i64, usage: &Usage, weight: i64, reading: &VmReading) {
    let nothing = Sample {
        pid: 0,
        state: CpuState::Native,
        stack: SampledStack::default(),
        native: None,
        initial_call: None,
    };
    let Sample { pid, state, stack, native, initial_call } =
        usage.sample.as_deref().unwrap_or(&nothing);
    // After a purge, code that was first seen since the sample may have taken the place of the sampled.
    let is_doubtful = reading.purged_at.min(stack.known_since) > Some(usage.at);
    let unknown = SampledStack { cut_at: Some(0), ..SampledStack::default() };
    let SampledStack { functions: stack, lines, cut_at, .. } =
        if is_doubtful { &unknown } else { stack };
    let has_lines = lines.iter().any(Option::is_some);
    let initial_call = initial_call.filter(|&call| reading.knows(call) && is_telling(call));
    let write_text = |block: &mut BlockWriter, key, text: &str| {
        block.atom(key);
        block.binary(text.as_bytes(), text.len());
    };
    let optional = [
        has_lines,
        cut_at.is_some(),
        native.is_some(),
        initial_call.is_some(),
        usage.sample.is_none(),
    ];

    block.begin(Kind::Record, *pid, time, Fields::default());
    block.atom(RecordKind::Cpu.name());
    block.map(4 + optional.into_iter().filter(|&is_present| is_present).count());
    block.atom("ns");
    block.integer(weight);
    block.atom("state");
    block.atom(state.name());
    native.as_ref().inspect(|name| write_text(block, "native", name));
    match &usage.spender {
        Spender::Scheduler(_) => {}
        Spender::Threads(kind) => write_text(block, "thread", kind),
        Spender::Lost => {
            block.atom("lost");
            block.atom("true");
        }
    }
    block.atom("stack");
    block.list();
    stack.iter().for_each(|&function| write_function(block, function, reading));
    block.end();
    if has_lines {
        block.atom("lines");
        block.list();
        lines.iter().for_each(|line| write_line(block, line));
        block.end();
    }
    if let &Some(frames) = cut_at {
        block.atom("cut_at");
        block.integer(frames as i64);
    }
    if let Some(function) = initial_call {
        block.atom("initial_call");
        write_function(block, function, reading);
    }
    block.atom("pid");
    if *pid == 0 {
        block.atom("undefined")
    } else {
        block.word(*pid)
    }
    block.finish();
}

/// Processes that were spawned with a fun, or through `proc_lib`, all begin alike.
fn is_telling(initial_call: FunctionKey) -> bool {
    let is_in = |module| Term::from(module).atom() == Some(initial_call.module);
    !is_in(atoms::erlang()) && !is_in(atoms::proc_lib()) && !is_in(atoms::erts_internal())
}

fn write_function(block: &mut BlockWriter, function: FunctionKey, reading: &VmReading) {
    if reading.knows(function) {
        let symbol = block.function(function);
        block.symbol(symbol);
    } else {
        block.tuple(3);
        block.atom("_");
        block.atom("_");
        block.integer(0);
    }
}

fn write_line(block: &mut BlockWriter, line: &Option<Line>) {
    let Some((file, number)) = line else { return block.atom("undefined") };
    block.tuple(2);
    block.binary(file.as_bytes(), file.len());
    block.integer(*number);
}
