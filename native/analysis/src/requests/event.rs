//! The events that requests are made of, decoded and free of their blocks.

use std::sync::Arc;

use ferrotrace_format::{Function, Id, Kind, Parts, Record, Term};

use super::standing::Standing;
use crate::driver::Item;
use crate::stacks::StackFrame;

/// A send and its receipt have the same: the sender, and the serial number of its token.
pub type Serial = (Arc<Id>, i64);

pub struct Message {
    pub serial: Serial,
    pub label: Term,
    /// A pid, or a name, alias or port.
    pub to: Term,
    pub content: Term,
}

pub enum Payload {
    /// The process's next call is the entry call of a request.
    Begin {
        has_clock: bool,
    },
    /// The process's request is followed no further. With no process, any request may lack events.
    Cut(Arc<str>),
    /// The recorder has given the process's requests up.
    End,
    /// Events of any process may be missing.
    Loss(Arc<str>),
    /// Some functions are muted, or traced again.
    Muting(i64),
    Call(Arc<Function>, Term),
    Result(Arc<Function>, Kind, Term),
    Send(Message),
    Receive(Message),
    Telemetry {
        name: Term,
        measurements: Term,
        metadata: Term,
    },
    Log {
        level: Term,
        message: Term,
    },
    Sample(StackFrame),
    Look(Standing),
}

pub struct RequestEvent {
    /// Wall time.
    pub time: i64,
    /// The identity of its trace.
    pub trace: u64,
    pub process: Option<Arc<Id>>,
    pub what: Payload,
    /// Roughly the memory that it takes, also once it is part of a request.
    pub weight: usize,
}

impl RequestEvent {
    /// `None` for an event that has no part in a request.
    pub fn of(item @ Item { event, meta, .. }: &Item) -> Option<Self> {
        let (process, what) = match item.record {
            Some(Record::RequestWait(wait)) => {
                (wait.pid.clone(), Payload::Look(Standing::of(wait, item.traces)))
            }
            Some(record) => of_record(record, meta.offset.is_some())?,
            None => (
                event.tracee.cloned(),
                of_parts(event.kind, event.function(), event.parts().ok()?)?,
            ),
        };
        let (time, weight) = (item.steady_time(), 600 + 24 * event.size());
        Some(RequestEvent { time, trace: meta.identity, process, what, weight })
    }
}

fn of_parts(kind: Kind, function: Option<&Arc<Function>>, parts: Parts) -> Option<Payload> {
    Some(match kind {
        Kind::Call => Payload::Call(function?.clone(), parts.into_call()),
        Kind::ReturnFrom | Kind::ExceptionFrom => {
            Payload::Result(function?.clone(), kind, parts.extra?)
        }
        Kind::SeqTrace => of_seq_trace(parts.label?, &parts.message)?,
        Kind::Telemetry => {
            let part = |key| parts.extra.as_ref()?.get(key).cloned();
            let (measurements, metadata) = (part("measurements")?, part("metadata")?);
            Payload::Telemetry { name: parts.message, measurements, metadata }
        }
        Kind::Log => Payload::Log { level: parts.message, message: parts.extra? },
        _ => return None,
    })
}

/// From `{send | 'receive', {Previous, Serial}, From, To, Message}`.
fn of_seq_trace(label: Term, info: &Term) -> Option<Payload> {
    let [tag, serials, from, to, content] = info.fields() else { return None };
    let serial = (from.as_id()?.clone(), serials.fields().get(1)?.as_integer()?);
    let message = Message { serial, label, to: to.clone(), content: content.clone() };
    match tag.as_atom()? {
        "send" => Some(Payload::Send(message)),
        "receive" => Some(Payload::Receive(message)),
        _ => None,
    }
}

/// With the process that the record is about.
fn of_record(record: &Record, has_clock: bool) -> Option<(Option<Arc<Id>>, Payload)> {
    Some(match record {
        Record::Request(notice) => (notice.pid.clone(), Payload::Begin { has_clock }),
        Record::RequestCut(notice) => (notice.pid.clone(), Payload::Cut(notice.cause.clone())),
        Record::RequestEnd(notice) => (notice.pid.clone(), Payload::End),
        Record::Gap(_) => (None, Payload::Loss("gap".into())),
        Record::Muted(mute) if mute.has_events("seq_trace") => {
            (None, Payload::Loss("budget".into()))
        }
        Record::Muted(mute) if !mute.functions.is_empty() => {
            (None, Payload::Muting(mute.functions.len() as i64))
        }
        Record::Unmuted(mute) if !mute.functions.is_empty() => {
            (None, Payload::Muting(-(mute.functions.len() as i64)))
        }
        Record::Cpu(sample) => {
            let owner = StackFrame::stack_of(sample).into_iter().rfind(StackFrame::can_own)?;
            (sample.pid.clone(), Payload::Sample(owner))
        }
        _ => return None,
    })
}
