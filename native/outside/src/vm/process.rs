//! Reads one process: its figures, what names it, and whom it monitors.

use std::sync::Arc;

use ferrotrace_format::Function;
use ferrotrace_format::records::SchedulerKind;
use ferrotrace_stacks::{Memory, WORD, atom_index, function, is_local_pid, small_integer};
use ferrotrace_text::{NameFormatter, Syntax};

use super::atoms::Atoms;
use super::fields::{Fields, QUEUE_WORDS, Words, state};
use super::terms;

/// About the bytes of a process's structure, and those of a message without its term.
const STRUCTURE_BYTES: u64 = 750;
const MESSAGE_BYTES: u64 = 40;
/// No real figure is greater, so one that is has been read in the middle of a change.
const MAX_FIGURE: usize = 1 << 44;
/// The messages among so many signals in transit are counted. Past them the length is one from below.
const MAX_SIGNALS: usize = 20_000;
/// The parallel buffers of a mailbox: their number, and the size of each.
const BUFFERS: usize = 64;
const BUFFER_WORDS: usize = 16;
/// Where in a buffer its queue may be. That depends on the size of the C library's mutex.
const BUFFER_QUEUES: [usize; 2] = [7, 8];
const LABEL_DEPTH: usize = 3;
const PRIORITIES: [&str; 4] = ["max", "high", "normal", "low"];

/// As `process_info` has it, and for which kind of scheduler.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Waiting,
    Suspended,
    Runnable(SchedulerKind),
    Running(SchedulerKind),
}

/// A process at one moment.
#[derive(Clone, Copy)]
pub struct Process {
    pub address: usize,
    pub pid: u64,
    pub status: Status,
    pub priority: &'static str,
    pub reductions: u64,
    pub mailbox: u64,
    /// Without the terms of the messages that are not on its heap yet.
    pub memory: u64,
    /// The bytes of the binaries that it refers to, and those of its stack and its heaps that are in use.
    pub binaries: u64,
    pub stack_bytes: u64,
    pub in_use: u64,
    pub parent: Option<u64>,
    pub is_registered: bool,
}

/// What names a process.
#[derive(Default, Clone, PartialEq)]
pub struct Identity {
    pub name: Option<Arc<str>>,
    /// Only its atoms and the tuples around them, so that it holds no secret.
    pub label: Option<Arc<str>>,
    pub initial_call: Option<Function>,
}

impl Status {
    fn of(bits: usize) -> Option<Self> {
        let has = |some| bits & some != 0;
        let scheduler = match () {
            _ if has(state::DIRTY_CPU) => SchedulerKind::DirtyCpu,
            _ if has(state::DIRTY_IO) => SchedulerKind::DirtyIo,
            _ => SchedulerKind::Normal,
        };
        Some(match () {
            _ if has(state::EXITING) => return None,
            _ if has(state::RUNNING) => Status::Running(SchedulerKind::Normal),
            _ if has(state::RUNNING_DIRTY) => Status::Running(scheduler),
            _ if has(state::SUSPENDED) => Status::Suspended,
            _ if has(state::ACTIVE | state::HAS_SYSTEM_WORK) => Status::Runnable(scheduler),
            _ => Status::Waiting,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Status::Waiting => "waiting",
            Status::Suspended => "suspended",
            Status::Runnable(_) => "runnable",
            Status::Running(_) => "running",
        }
    }
}

fn figure(word: usize) -> Option<u64> {
    (word <= MAX_FIGURE).then_some(word as u64)
}

/// The messages that lie before a queue's other signals. A signal has the link to the next of those as its second
/// word, and the messages before it as its fourth.
fn messages_among_signals(first_link: usize, memory: &impl Memory) -> u64 {
    let signal =
        |link: usize| memory.words::<4>(memory.word(Some(link).filter(|&link| link != 0)?)?);
    let signals = std::iter::successors(signal(first_link), |&[_, link, ..]| signal(link));
    signals
        .take(MAX_SIGNALS)
        .map_while(|[.., messages]| u32::try_from(messages).ok())
        .map(u64::from)
        .sum()
}

/// The messages in the parallel buffers at this address. From OTP 27 on, only those after each one's last other signal.
fn messages_in_buffers(address: usize, memory: &impl Memory) -> Option<u64> {
    let all = memory.words::<{ BUFFERS * BUFFER_WORDS }>(Some(address).filter(|&at| at != 0)?)?;
    let count = |place: usize| {
        let length = |buffer: &[usize]| {
            let (is_alive, queue) =
                (buffer[place - 2] as u32 == 1, &buffer[place..][..QUEUE_WORDS]);
            figure(queue[2]).filter(|_| is_alive && queue[1] != 0)
        };
        all.chunks(BUFFER_WORDS).map(length).sum()
    };
    BUFFER_QUEUES.into_iter().find_map(count)
}

fn mailbox(words: &Words, address: usize, fields: &Fields, memory: &impl Memory) -> Option<u64> {
    let mut length = figure(words[fields.mailbox])?;
    length += messages_in_buffers(words[fields.buffers], memory).unwrap_or(0);
    for queue in &fields.unsorted {
        length += figure(words[queue.length])?;
        let Some(place) = queue.others.filter(|&place| words[place] != 0) else { continue };
        let among_others = messages_among_signals(words[place], memory);
        // Signals that the process has taken meanwhile are freed, and hold anything.
        let after = fields.read(address, memory)?;
        if [0, place, fields.reductions, fields.mailbox]
            .iter()
            .all(|&same| after[same] == words[same])
        {
            length += among_others;
        }
    }
    Some(length)
}

impl Process {
    /// `None` if no living process is there, or if it was caught in the middle of a change.
    pub fn read(address: usize, fields: &Fields, memory: &impl Memory) -> Option<Self> {
        let words = fields.read(address, memory)?;
        let between = |from: usize, to: usize| figure(words[to].checked_sub(words[from])?);
        let in_bytes = |place: usize| Some(figure(words[place])? * WORD as u64);
        let (heap, top, old) = (fields.layout.heap, fields.layout.stack_top, fields.old_heap);
        let mailbox = mailbox(&words, address, fields, memory)?;
        // A collection notes its new heaps word by word.
        let heaps =
            in_bytes(heap + 3)? + between(old + 2, old).unwrap_or(0) + in_bytes(fields.fragments)?;
        Some(Process {
            address,
            pid: Some(words[0] as u64).filter(|&pid| is_local_pid(pid))?,
            status: Status::of(words[fields.state])?,
            priority: PRIORITIES[words[fields.state] >> 2 & 3],
            reductions: words[fields.reductions] as u64 & i64::MAX as u64,
            mailbox,
            memory: STRUCTURE_BYTES + heaps + MESSAGE_BYTES * mailbox,
            binaries: in_bytes(fields.binaries[0])? + in_bytes(fields.binaries[1])?,
            stack_bytes: between(top, heap + 1).unwrap_or(0).min(heaps),
            in_use: (between(heap, top - 1).unwrap_or(0) + between(old + 2, old + 1).unwrap_or(0))
                .min(heaps),
            parent: Some(words[fields.parent] as u64).filter(|&pid| is_local_pid(pid)),
            is_registered: words[fields.registration] != 0,
        })
    }

    /// Its structure now, if that is still its own.
    fn words(&self, fields: &Fields, memory: &impl Memory) -> Option<Words> {
        let is_own = |words: &Words| {
            words[0] as u64 == self.pid && words[fields.state] & state::EXITING == 0
        };
        fields.read(self.address, memory).filter(is_own)
    }

    /// `None` if it has gone, or has moved its heap meanwhile.
    pub fn identity(
        &self,
        fields: &Fields,
        atoms: &Atoms,
        memory: &impl Memory,
    ) -> Option<Identity> {
        let words = self.words(fields, memory)?;
        let name = |word: usize| atoms.name(word as u64, memory);
        let registered =
            |[_, _, owner, _, atom]: [usize; 5]| name(atom).filter(|_| owner == self.address);
        let spawned_with = words[fields.layout.initial..].first_chunk().copied().and_then(function);
        let mut identity = Identity {
            name: self
                .is_registered
                .then(|| memory.words(words[fields.registration]))
                .flatten()
                .and_then(registered),
            label: None,
            initial_call: atoms.function(spawned_with?, memory),
        };
        for (key, value) in terms::dictionary(words[fields.dictionary], memory) {
            match name(key).as_deref() {
                Some("$initial_call") => {
                    identity.initial_call =
                        named_call(value, atoms, memory).or(identity.initial_call)
                }
                Some("$process_label") => identity.label = label(value, atoms, memory),
                _ => {}
            }
        }
        let (after, places) =
            (self.words(fields, memory)?, [fields.layout.heap, fields.old_heap, fields.dictionary]);
        let is_collecting = (words[fields.state] | after[fields.state]) & state::COLLECTING != 0;
        (!is_collecting && places.iter().all(|&place| after[place] == words[place]))
            .then_some(identity)
    }

    /// The local processes that it monitors, from among so many entries of its tree. Those that monitor it are in
    /// that too. After the other process, an entry has its distance from the start of the monitor.
    pub fn monitors(&self, most: usize, fields: &Fields, memory: &impl Memory) -> Vec<u64> {
        let Some(before) = self.words(fields, memory) else { return Vec::new() };
        let (mut unread, mut targets) = (vec![before[fields.monitors]], Vec::new());
        for _ in 0..most {
            let Some(entry) = unread.pop().and_then(|entry| memory.words::<6>(entry)) else {
                break;
            };
            let [right, left, other, distance] =
                [1, 2, fields.monitored, fields.monitored + 1].map(|place| entry[place]);
            unread.extend([right, left].into_iter().filter(|&child| child != 0));
            targets.extend(
                Some(other as u64).filter(|&pid| is_local_pid(pid) && distance as u16 == 0),
            );
        }
        let after = self.words(fields, memory);
        if after.is_some_and(|after| fields.has_stood_still(&before, &after)) {
            targets
        } else {
            Vec::new()
        }
    }
}

/// For `{Module, Name, Arity}`.
fn named_call(word: usize, atoms: &Atoms, memory: &impl Memory) -> Option<Function> {
    let [module, name, arity] = terms::tuple(word, memory)?.try_into().ok()?;
    atoms.function(function([module, name, small_integer(arity)?])?, memory)
}

/// A label that is an atom gets no quotes.
fn label(word: usize, atoms: &Atoms, memory: &impl Memory) -> Option<Arc<str>> {
    atoms
        .name(word as u64, memory)
        .or_else(|| Some(shape(word, LABEL_DEPTH, atoms, memory)?.into()))
}

/// As Erlang writes it, with `'_'` for what varies. `None` if that is all of it.
fn shape(word: usize, depth: usize, atoms: &Atoms, memory: &impl Memory) -> Option<String> {
    if atom_index(word as u64).is_some() {
        return Some(
            NameFormatter { syntax: Syntax::Erlang, node: "" }
                .atom(&atoms.name(word as u64, memory)?),
        );
    }
    let depth = depth.checked_sub(1)?;
    let fields = Vec::from_iter(
        terms::tuple(word, memory)?.into_iter().map(|field| shape(field, depth, atoms, memory)),
    );
    let texts = Vec::from_iter(fields.iter().map(|field| field.as_deref().unwrap_or("'_'")));
    fields.iter().any(Option::is_some).then(|| format!("{{{}}}", texts.join(",")))
}
