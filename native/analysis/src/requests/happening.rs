//! The events that requests are made of, decoded and free of their blocks.

use std::sync::Arc;

use ferrotrace_format::{Event, Function, Id, Kind, Meta, Parts, RecordKind, Term};

use crate::cpu::Frame;

/// Times are kept within this, so that no difference overflows.
const MAX_TIME: i64 = i64::MAX / 4;

/// A send and its receipt have the same: the sender, and the serial number of its token.
pub type Serial = (Arc<Id>, i64);

pub struct Message {
    pub serial: Serial,
    pub label: Term,
    /// A pid, or a name, alias or port.
    pub to: Term,
    pub content: Term,
}

pub enum What {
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
    Sample(Frame),
}

pub struct Happening {
    /// Wall time.
    pub time: i64,
    /// The [`Meta::identity`] of its trace.
    pub trace: u64,
    pub process: Option<Arc<Id>>,
    pub what: What,
    /// Roughly the memory that it takes, also once it is part of a request.
    pub weight: usize,
}

impl Happening {
    /// `None` for an event that has no part in a request.
    pub fn of(event: &Event, meta: &Meta) -> Option<Self> {
        let mut process = event.tracee.cloned();
        let Parts { label, message, extra, .. } = &event.parts().ok()?;
        let what = match event.kind {
            Kind::Call => What::Call(event.function()?.clone(), event.parts().ok()?.into_call()),
            Kind::ReturnFrom | Kind::ExceptionFrom => {
                What::Result(event.function()?.clone(), event.kind, extra.clone()?)
            }
            Kind::SeqTrace => passage(label.clone()?, message)?,
            Kind::Telemetry => {
                let part = |key| extra.as_ref()?.get(key).cloned();
                let (measurements, metadata) = (part("measurements")?, part("metadata")?);
                What::Telemetry { name: message.clone(), measurements, metadata }
            }
            Kind::Log => What::Log { level: message.clone(), message: extra.clone()? },
            Kind::Record => {
                process = message.get("pid").and_then(Term::as_id).cloned();
                record(RecordKind::from_name(label.as_ref()?.as_atom()?)?, message, meta)?
            }
            _ => return None,
        };
        let time = event.time.saturating_add(meta.first_offset).clamp(-MAX_TIME, MAX_TIME);
        Some(Happening {
            time,
            trace: meta.identity,
            process,
            what,
            weight: 600 + 24 * event.size(),
        })
    }
}

/// From `{send | 'receive', {Previous, Serial}, From, To, Message}`.
fn passage(label: Term, info: &Term) -> Option<What> {
    let [tag, serials, from, to, content] = info.fields() else { return None };
    let serial = (from.as_id()?.clone(), serials.fields().get(1)?.as_integer()?);
    let message = Message { serial, label, to: to.clone(), content: content.clone() };
    match tag.as_atom()? {
        "send" => Some(What::Send(message)),
        "receive" => Some(What::Receive(message)),
        _ => None,
    }
}

fn record(kind: RecordKind, data: &Term, meta: &Meta) -> Option<What> {
    let list = |key| data.get(key).map_or(&[][..], Term::items);
    let functions = list("functions").len() as i64;
    Some(match kind {
        RecordKind::Request => What::Begin { has_clock: meta.offset.is_some() },
        RecordKind::RequestCut => What::Cut(data.get("cause")?.as_atom()?.into()),
        RecordKind::RequestEnd => What::End,
        RecordKind::Gap => What::Loss("gap".into()),
        RecordKind::Muted if list("events").contains(&Term::atom("seq_trace")) => {
            What::Loss("budget".into())
        }
        RecordKind::Muted if functions > 0 => What::Muting(functions),
        RecordKind::Unmuted if functions > 0 => What::Muting(-functions),
        RecordKind::Cpu => What::Sample(Frame::stack_of(data).into_iter().rfind(Frame::can_own)?),
        _ => return None,
    })
}
