//! Each kind of finding is one file, with a [`Rule`] that is listed here.
//!
//! A rule speaks only where a healthy node would not look the same. docs/profiles.md has their thresholds.

mod backpressure;
mod binaries;
mod bottleneck;
mod cpu;
mod crash;
mod deadlock;
mod failing_span;
mod gc;
mod heap;
mod heat;
mod leak;
mod limit;
mod mailbox;
mod memory;
mod pool;
mod queueing;
mod repeated_call;
mod saturation;
mod slow_call;
pub mod slow_leak;
mod slow_span;
mod stall;
mod waiting;

use crate::rule::Rule;

pub const RULES: &[Rule] = &[
    cpu::RULE,
    gc::RULE,
    saturation::RULE,
    stall::RULE,
    deadlock::RULE,
    bottleneck::RULE,
    pool::RULE,
    backpressure::RULE,
    waiting::RULE,
    mailbox::RULE,
    leak::RULE,
    limit::RULE,
    memory::RULE,
    slow_call::RULE,
    slow_span::RULE,
    repeated_call::RULE,
    queueing::RULE,
    crash::RULE,
    failing_span::RULE,
];
