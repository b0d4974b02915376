//! The events that a program reports about itself: those of `telemetry` and of `logger`.

use ferrotrace_format::{Fields, Kind, Word};
use ferrotrace_recorder::{Admission, Lane, Status, WatchedEvent};

use crate::term::{Env, Term};
use crate::vm::host::Vm;
use crate::walker::Walker;

/// The most values of an event's metadata that are recorded.
const MAX_VALUES: usize = 32;

/// Takes an event through the gates and the limits. `write` writes its message and its extra term.
fn record<'a>(
    env: Env<'a>,
    lane: &mut Lane<Vm>,
    (kind, tracee): (Kind, Word),
    status: Status,
    write: impl Fn(&mut Walker<'a, '_>),
) {
    let time = lane.now(tracee);
    let is_open = if lane.is_watched() {
        lane.watch(&WatchedEvent { kind, tracee, time, call: None, approved: 0 }).keep
    } else {
        !status.is_suspended()
    };
    if let Some(Admission::Write(block, vm)) = is_open.then(|| lane.admit(kind, time)).flatten() {
        let is_written = block.attempt(|block| {
            block.begin(kind, tracee, time, Fields { extra: true, ..Fields::default() });
            Walker::run(env, block, vm, &write);
            block.finish();
        });
        if !is_written {
            lane.take_back(kind, time);
        }
    }
}

pub fn log<'a>(
    env: Env<'a>,
    lane: &mut Lane<Vm>,
    (tracee, status): (Word, Status),
    (level, message): (Term<'a>, Term<'a>),
) {
    record(env, lane, (Kind::Log, tracee), status, |walker| {
        walker.outline(level);
        walker.data(message);
    });
}

/// `arguments` are those of `telemetry:execute/3`. The metadata is often huge, so only what
/// [`Vm::telemetry_keys`] lead to is kept.
pub fn telemetry<'a>(
    env: Env<'a>,
    lane: &mut Lane<Vm>,
    (tracee, status): (Word, Status),
    arguments: Term<'a>,
) -> Option<()> {
    let (name, rest) = env.cell(arguments)?;
    let (measurements, rest) = env.cell(rest)?;
    let (metadata, _) = env.cell(rest)?;
    let (mut keys, mut values, mut count) = ([name; MAX_VALUES], [name; MAX_VALUES], 0);
    let found = lane.host().telemetry_keys.iter().filter_map(|(key, path)| {
        let value = path.iter().try_fold(metadata, |map, &step| env.map_get(map, step))?;
        Some((Term::from(*key), value))
    });
    for (key, value) in found {
        if count < MAX_VALUES && !keys[..count].contains(&key) {
            (keys[count], values[count]) = (key, value);
            count += 1;
        }
    }
    record(env, lane, (Kind::Telemetry, tracee), status, |walker| {
        walker.part(name);
        walker.block.map(2);
        walker.block.atom("measurements");
        walker.data(measurements);
        walker.block.atom("metadata");
        walker.data_map(&keys[..count], &values[..count]);
    });
    Some(())
}
