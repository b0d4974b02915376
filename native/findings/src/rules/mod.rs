//! Each kind of finding is one file, with a [`Rule`] that is listed here.
//!
//! A rule speaks only where a healthy node would not look the same. docs/report.md has their thresholds.

mod cpu;
mod crash;
mod gc;
mod mailbox;
mod memory;
mod queueing;
mod repeated_call;
mod saturation;
mod slow_call;
pub mod slow_leak;

use crate::rule::Rule;

pub const RULES: &[Rule] = &[
    cpu::RULE,
    gc::RULE,
    saturation::RULE,
    mailbox::RULE,
    memory::RULE,
    slow_call::RULE,
    repeated_call::RULE,
    queueing::RULE,
    crash::RULE,
];
