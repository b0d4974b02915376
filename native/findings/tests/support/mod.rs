//! Writes a trace without a VM, and runs the rules on it. Processes and functions are numbers.

#![allow(dead_code, reason = "each file of tests uses a part")]

use ferrotrace_analysis::driver::{Driver, Settings};
use ferrotrace_findings::{Case, Evidence, Findings};
use ferrotrace_format::synthetic::{self, Builder};
use ferrotrace_format::{Fields, Kind, Term};

pub const MILLISECOND: i64 = 1_000_000;

/// Its events have to be added in the order of their times, which are in milliseconds.
pub struct Trace(Builder);

/// `{Module, Name, 1}`.
pub fn mfa(module: &str, name: &str) -> Term {
    Term::Tuple(vec![Term::atom(module), Term::atom(name), Term::Integer(1)])
}

impl Trace {
    /// With these keys in its header, beside those that every trace has.
    pub fn new(header: &[(&str, &str)]) -> Self {
        let mut builder = Builder::new(0);
        builder
            .header(&[&[("node", "nonode@nohost"), ("spec", ""), ("start", "0")], header].concat());
        Trace(builder)
    }

    pub fn record<'a>(
        &mut self,
        time: i64,
        kind: &str,
        data: impl IntoIterator<Item = (&'a str, Term)>,
    ) {
        self.0.record(time * MILLISECOND, kind, &Term::map(data));
    }

    /// `terms` are the event's label if its kind has one, and its message.
    pub fn event(&mut self, time: i64, kind: Kind, process: u32, terms: &[Term]) {
        self.0.block(0, |block| {
            block.begin(kind, process.into(), time * MILLISECOND, Fields::default());
            terms.iter().for_each(|term| block.term(term));
            block.finish();
        });
    }

    /// A call or its result, of `a1000:aN/1`, where N is 1,000 more than `function`.
    pub fn call_event(&mut self, time: i64, kind: Kind, process: u32, function: u64) {
        self.0.block(0, |block| {
            let (symbol, returns) =
                (block.function(synthetic::function(function)), kind == Kind::Call);
            block.begin(
                kind,
                process.into(),
                time * MILLISECOND,
                Fields { returns, extra: !returns, ..Fields::default() },
            );
            block.symbol(symbol);
            if !returns {
                block.atom("ok");
            }
            block.finish();
        });
    }

    /// An error that a process logs.
    pub fn log(&mut self, time: i64, process: u32, message: Term) {
        self.0.block(0, |block| {
            block.begin(
                Kind::Log,
                process.into(),
                time * MILLISECOND,
                Fields { extra: true, ..Fields::default() },
            );
            block.atom("error");
            block.term(&message);
            block.finish();
        });
    }

    pub fn call(&mut self, (from, until): (i64, i64), process: u32, function: u64) {
        self.call_event(from, Kind::Call, process, function);
        self.call_event(until, Kind::ReturnFrom, process, function);
    }

    pub fn findings(mut self) -> Findings {
        let mut evidence = Evidence::default();
        let driver = Driver::run(
            synthetic::source(self.0.end("stopped")),
            Settings::default(),
            &mut evidence,
        )
        .unwrap();
        assert!(driver.problems().is_empty());
        Findings::of(Case { evidence: &evidence, traces: &driver.reading() })
    }

    /// Each finding as `kind: subject`, the weightiest first.
    pub fn found(self) -> Vec<String> {
        self.findings()
            .all
            .iter()
            .map(|finding| format!("{}: {}", finding.kind, finding.subject))
            .collect()
    }
}
