//! Following requests: which events are inside one, and the records that begin and end it.
//!
//! The entry function's match spec gives its process a `seq_trace` token with its own pid as the
//! label, and the VM carries that along. `ferrotrace_match_spec` builds the match specs.
//!
//! The entry function has a tracer state of its own, which is the recorder's id negated. That is
//! how `enabled` knows it, and can keep a nested call from running the match spec again.

use ferrotrace_format::{Fields, Kind, RecordKind, Word};
use ferrotrace_recorder::{
    Bound, Entrance, Importance, Lane, Requests, Review, Status, Traffic, bits,
};
use rustler::NifMap;

use crate::callbacks::parsed_event::ParsedEvent;
use crate::term::{Env, Term};
use crate::vm::atoms;
use crate::vm::host::{self, Handle, Known, REGISTRY, Vm};

/// Clears the bits that would have a call recorded, if it is outside every request. For a message, this
/// says whether it is inside one.
pub fn keep_to_requests<'a>(
    env: Env<'a>,
    lane: &mut Lane<Vm>,
    parsed: &mut ParsedEvent<'a>,
    status: Status,
) -> bool {
    let unrecorded = !(bits::RECORD | bits::TIMED | bits::TELEMETRY);
    match parsed.kind {
        Kind::SeqTrace => match message(env, parsed.event.message) {
            Some((process, traffic)) => {
                parsed.tracee = process;
                if traffic.is_outgoing() && !env.is_pid(parsed.event.tracee) {
                    note_other_label(lane, process);
                }
                is_inside(env, lane, process, Some(parsed.event.tracee), traffic)
            }
            None => false,
        },
        Kind::Call if parsed.bits & bits::BEGINS_REQUEST != 0 => {
            if !begin(lane, parsed.tracee, status) {
                parsed.bits &= unrecorded;
            } else if parsed.label.and_then(Term::tracee) != Some(parsed.tracee) {
                note_other_label(lane, parsed.tracee);
            }
            true
        }
        Kind::Call if parsed.bits & !unrecorded != 0 => {
            if !is_inside(env, lane, parsed.tracee, parsed.label, Traffic::None) {
                parsed.bits &= unrecorded;
            }
            true
        }
        _ => true,
    }
}

fn begin(lane: &mut Lane<Vm>, process: Word, status: Status) -> bool {
    let time = lane.now(process);
    let has_room = lane.host().requests.as_ref().is_some_and(|all| all.begin(process, time));
    if !has_room {
        lane.count_untracked();
    } else if !status.is_suspended() {
        note(lane, RecordKind::Request, process, None);
    }
    has_room
}

fn note_other_label(lane: &mut Lane<Vm>, process: Word) {
    if lane.host().requests.as_ref().is_some_and(|all| all.note_other_label(process)) {
        note(lane, RecordKind::RequestCut, process, Some(Bound::Label));
    }
}

/// An entry call has returned or raised.
pub fn finish(lane: &mut Lane<Vm>, process: Word, kind: Kind) {
    let time = lane.now(process);
    if let Some(requests) = &lane.host().requests {
        requests.finish(process, time, kind == Kind::ExceptionFrom);
    }
}

/// The local process that sends or receives, from `{send | 'receive', Serial, From, To, Message}`.
fn message<'a>(env: Env<'a>, info: Term<'a>) -> Option<(Word, Traffic)> {
    let &[tag, _, from, to, message] = env.tuple(info)? else { return None };
    let is_exit = matches!(env.tuple(message), Some(&[tag, _, _]) if tag.is(atoms::exit_signal()));
    let is_remote = |end: Term<'a>| env.tuple(end).is_some() || is_remote_pid(env, end);
    if tag.is(atoms::send()) {
        let traffic = if is_exit || is_remote(to) { Traffic::Dispatched } else { Traffic::Sent };
        Some((from.tracee()?, traffic))
    } else {
        let traffic = if is_exit || is_remote(from) { Traffic::Arrived } else { Traffic::Received };
        Some((to.tracee()?, traffic))
    }
}

fn is_remote_pid<'a>(env: Env<'a>, term: Term<'a>) -> bool {
    !term.is_immediate() && env.is_pid(term)
}

/// Counts an event against the bounds of its request, and says whether it is to be recorded.
/// Every event is, where the trace follows nothing.
pub fn is_inside<'a>(
    env: Env<'a>,
    lane: &mut Lane<Vm>,
    process: Word,
    label: Option<Term<'a>>,
    traffic: Traffic,
) -> bool {
    let Some(requests) = &lane.host().requests else { return true };
    let is_foreign = label.is_some_and(|label| is_remote_pid(env, label));
    let entrance = if is_foreign && !requests.is_running(process) {
        requests.admit_foreign()
    } else {
        requests.admit(process, label.and_then(Term::tracee), traffic)
    };
    if let Entrance::Cut(entry, bound) = entrance {
        note(lane, RecordKind::RequestCut, entry, Some(bound));
    }
    entrance == Entrance::Admitted
}

/// Writes a record about the request of this entry process. These are too many to count as rare.
fn note(lane: &mut Lane<Vm>, kind: RecordKind, process: Word, cause: Option<Bound>) {
    let time = lane.now(process);
    lane.write_record(Importance::Routine, time, |block, _| {
        block.begin(Kind::Record, process, time, Fields::default());
        block.atom(kind.name());
        block.map(1 + usize::from(cause.is_some()));
        block.atom("pid");
        if process == 0 {
            block.atom("undefined")
        } else {
            block.word(process)
        }
        if let Some(cause) = cause {
            block.atom("cause");
            block.atom(cause.name());
        }
        block.finish();
    });
}

/// See [`Review`].
#[derive(NifMap, Default)]
#[rustler(encode)]
struct Reviewed {
    begun: u64,
    wanted: u64,
    is_waiting: bool,
    released: Vec<Known>,
}

#[rustler::nif]
fn recorder_review_requests(handle: Handle) -> Reviewed {
    let review = |lane: &mut Lane<Vm>| {
        let now = lane.now(0);
        let review = |requests: &Requests| requests.review(now, host::is_alive);
        let Review { begun, wanted, is_waiting, ended, released } =
            lane.host().requests.as_ref().map(review)?;
        for (process, bound) in ended {
            if bound.is_some() {
                note(lane, RecordKind::RequestCut, process, bound);
            }
            note(lane, RecordKind::RequestEnd, process, None);
        }
        Some(Reviewed {
            begun,
            wanted,
            is_waiting,
            released: released.into_iter().map(Known).collect(),
        })
    };
    REGISTRY.enter(handle.recorder().id(), review).flatten().unwrap_or_default()
}

#[rustler::nif]
fn recorder_request_processes(handle: Handle) -> Vec<Known> {
    let processes = |lane: &mut Lane<Vm>| {
        let now = lane.now(0);
        Some(lane.host().requests.as_ref()?.processes(now).into_iter().map(Known).collect())
    };
    REGISTRY.enter(handle.recorder().id(), processes).flatten().unwrap_or_default()
}

#[rustler::nif(schedule = "DirtyCpu")]
fn recorder_choose_entries(handle: Handle, processes: Vec<rustler::Term>) -> rustler::Atom {
    if let Some(requests) = &handle.recorder().host.requests {
        requests.choose_entries(
            processes.into_iter().filter_map(|one| Term::from(one).tracee()).collect(),
        );
    }
    atoms::ok()
}
