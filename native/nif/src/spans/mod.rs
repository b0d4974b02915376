//! Counts the spans among the calls of `telemetry:execute/3`, and hands the figures to `ferrotrace_spans`.

mod libraries;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferrotrace_format::Word;
use ferrotrace_recorder::SPANS;
use rustler::NifMap;

use crate::term::{Boxed, Env, Term};
use crate::vm::host::{Handle, Known, REGISTRY};

pub use libraries::keys;

/// An event with more atoms in its name is no span.
const MAX_ATOMS: usize = 8;

/// The arguments of one call.
#[derive(Clone, Copy)]
struct Emitted<'a, 'b> {
    env: Env<'a>,
    /// Its name without the last atom, which is `ending`.
    prefix: &'b [Word],
    ending: Term<'a>,
    measurements: Term<'a>,
    metadata: Term<'a>,
}

impl<'a> Emitted<'a, '_> {
    /// The value at the end of a path through the metadata's maps.
    fn get(self, path: &[rustler::Atom]) -> Option<Term<'a>> {
        path.iter().try_fold(self.metadata, |map, &key| self.env.map_get(map, key))
    }

    /// The NIF API would make the program's next append to a big binary copy it, so that comes last.
    fn text(self, path: &[rustler::Atom]) -> Option<&'a [u8]> {
        let term = self.get(path).filter(|&term| self.env.is_binary(term))?;
        let in_place = || self.env.off_heap_bits(term)?.aligned();
        self.env.small_binary(term).or_else(in_place).or_else(|| match self.env.boxed(term) {
            Boxed::Binary(bytes) => Some(bytes),
            _ => None,
        })
    }

    fn time(self, key: rustler::Atom) -> Option<u64> {
        self.env.map_get(self.measurements, key)?.small()?.try_into().ok()
    }
}

/// The VM says so before the first span is counted.
static HAS_ONE_META_PATTERN: AtomicBool = AtomicBool::new(false);

pub fn has_one_meta_pattern() -> bool {
    HAS_ONE_META_PATTERN.load(Relaxed)
}

/// It runs in the process that emits the event.
pub fn count<'a>(env: Env<'a>, arguments: Term<'a>) -> Option<()> {
    let (mut name, rest) = env.cell(arguments)?;
    let (measurements, rest) = env.cell(rest)?;
    let (metadata, _) = env.cell(rest)?;
    let (mut prefix, mut length) = ([0; MAX_ATOMS], 0);
    let ending = loop {
        let (atom, rest) = env.cell(name)?;
        if rest.is_nil() {
            break atom;
        }
        *prefix.get_mut(length)? = atom.atom()?;
        (name, length) = (rest, length + 1);
    };
    let prefix = &prefix[..length];
    libraries::count(Emitted { env, prefix, ending, measurements, metadata })
}

/// With `nil` for what is not known.
#[derive(NifMap)]
#[rustler(encode)]
struct Row {
    kind: &'static str,
    atoms: Vec<Known>,
    text: String,
    calls: u64,
    errors: u64,
    error: Option<Known>,
    total_ns: u64,
    max_ns: u64,
    queued_ns: Option<u64>,
    histogram: Vec<(u64, u64)>,
}

/// `unit` is the nanoseconds of the VM's native unit.
#[rustler::nif(schedule = "DirtyCpu")]
fn recorder_take_spans(handle: Handle, unit: u64, has_sessions: bool, is_last: bool) -> Vec<Row> {
    HAS_ONE_META_PATTERN.store(!has_sessions, Relaxed);
    let own = handle.recorder().id();
    let goes_on = |id| if id == own { !is_last } else { REGISTRY.status(id).is_some() };
    let nanoseconds = |time: u64| time.saturating_mul(unit);
    let rows = SPANS.take(own, goes_on).into_iter().map(|(name, tally)| Row {
        kind: name.kind.name(),
        atoms: name.atoms.into_iter().map(Known).collect(),
        text: String::from_utf8_lossy(&name.text).into(),
        calls: tally.calls,
        errors: tally.errors,
        error: tally.error.map(Known),
        total_ns: nanoseconds(tally.total),
        max_ns: nanoseconds(tally.max),
        queued_ns: tally.queued.map(nanoseconds),
        histogram: tally
            .durations
            .iter()
            .map(|(range, calls)| (nanoseconds(range.start), calls))
            .collect(),
    });
    rows.collect()
}
