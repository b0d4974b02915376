//! Each format is one file, with a [`Format`] that is listed here.

mod callgrind;
mod dbg;
mod folded;
mod ftr;
mod mermaid;
mod perfetto;
mod pprof;
mod speedscope;

use crate::job::Format;

/// In the order of `--help`.
pub const FORMATS: &[Format] = &[
    perfetto::FORMAT,
    speedscope::FORMAT,
    folded::FORMAT,
    pprof::FORMAT,
    callgrind::FORMAT,
    mermaid::FORMAT,
    dbg::FORMAT,
    ftr::FORMAT,
];
