//! A recorder's settings, as `ferrotrace_recorder` sends them: checked, defaulted, `nil` for absent.

use ferrotrace_format::Kind;
use ferrotrace_recorder::{
    Condition, Config, Detail, FileConfig, Gate, Rate, Requests, Rotation, Selection, StreamConfig,
    Trigger, Wanted,
};
use rustler::{Atom, Error, LocalPid, NifMap, NifResult, NifTaggedEnum, NifUnitEnum, Term};

use crate::callbacks::tags::kind_of;
use crate::control::secrets::SecretKeys;
use crate::term::{self, Constants};
use crate::vm::atoms;
use crate::vm::exit_reasons::Clauses;
use crate::vm::host::{Test, TriggerTerms, Vm};
use crate::vm::posix::NativePath;
use crate::walker::SAMPLE_BYTES;

#[derive(NifMap)]
#[rustler(decode)]
pub struct Settings<'a> {
    pub threads: usize,
    header: Vec<(String, String)>,
    clock: (i64, i64),
    node: (Atom, u32),
    detail: DetailName,
    buffer: usize,
    max_term_bytes: usize,
    redact: SecretKeys,
    /// In CPUs.
    budget: Option<f64>,
    suspended: bool,
    max_events: Option<u64>,
    max_rate: Option<(u64, u64)>,
    end_rate: Option<(u64, u64)>,
    file: Option<FileSettings>,
    ring: Option<usize>,
    ring_file: Option<NativePath>,
    live_queues: Vec<usize>,
    stream: Option<(usize, u64)>,
    managed: bool,
    sampled: bool,
    /// In milliseconds.
    pulse: u64,
    hidden: Option<Vec<Term<'a>>>,
    within: bool,
    /// For a trace that follows requests: those that count towards `max_requests`.
    follows: Option<Shown>,
    telemetry_keys: Vec<(Atom, Vec<Atom>)>,
    triggers: Vec<TriggerSettings<'a>>,
    selection: SelectionSettings,
}

#[derive(NifMap)]
#[rustler(decode)]
pub struct SelectionSettings {
    metered: bool,
    frames: bool,
    /// Tags of events.
    unrecorded: Vec<Atom>,
}

impl From<SelectionSettings> for Selection {
    fn from(SelectionSettings { metered, frames, unrecorded }: SelectionSettings) -> Self {
        let kind = |tag: Atom| if tag == atoms::log() { Kind::Log } else { kind_of(tag.into()) };
        let unrecorded = unrecorded.into_iter().map(kind).collect();
        Selection { metered, frames, unrecorded }
    }
}

/// The option `only`.
#[derive(NifTaggedEnum, Clone, Copy)]
#[rustler(decode)]
pub enum Shown {
    All,
    SlowerThan(i64),
    Exceptions,
}

impl From<Shown> for Wanted {
    fn from(shown: Shown) -> Self {
        match shown {
            Shown::All => Wanted::All,
            Shown::SlowerThan(limit) => Wanted::SlowerThan(limit),
            Shown::Exceptions => Wanted::Exceptions,
        }
    }
}

#[derive(NifUnitEnum)]
#[rustler(decode)]
enum DetailName {
    Full,
    Minimal,
    Count,
    Stats,
    Null,
}

#[derive(NifMap)]
#[rustler(decode)]
struct FileSettings {
    path: NativePath,
    overwrite: bool,
    max_bytes: u64,
    rotation: Option<(String, String, usize)>,
}

#[derive(NifMap)]
#[rustler(decode)]
struct TriggerSettings<'a> {
    name: Atom,
    on: On<'a>,
    gates: Vec<GateName>,
    notifies: bool,
    stack: bool,
    skip: u64,
    times: Option<u64>,
    cooldown: i64,
}

#[derive(NifTaggedEnum)]
#[rustler(decode)]
enum On<'a> {
    Call,
    Return,
    AnyException,
    Exception(Atom),
    Slow(i64),
    AbnormalExit,
    Exit(Clauses),
    Threshold,
    Log(u8),
    LongGc(i64),
    Event(Atom),
    Mark(Term<'a>),
    Signal,
}

#[derive(NifUnitEnum)]
#[rustler(decode)]
enum GateName {
    Suspend,
    Resume,
    Toggle,
    SuspendThis,
    ResumeThis,
}

fn word(atom: Atom) -> NifResult<u64> {
    term::Term::from(atom).atom().ok_or(Error::BadArg)
}

impl TriggerSettings<'_> {
    fn split(self) -> NifResult<(Trigger, TriggerTerms)> {
        let TriggerSettings { name, on, gates, notifies, stack, skip, times, cooldown } = self;
        let (on, test) = match on {
            On::Call => (Condition::Call, Test::Nothing),
            On::Return => (Condition::Return, Test::Nothing),
            On::AnyException => (Condition::Exception, Test::Class(None)),
            On::Exception(class) => (Condition::Exception, Test::Class(Some(word(class)?))),
            On::Slow(limit) => (Condition::Slow(limit), Test::Nothing),
            On::AbnormalExit => (Condition::Exit, Test::AbnormalExit),
            On::Exit(clauses) => (Condition::Exit, Test::Exit(clauses)),
            On::Threshold => (Condition::Told, Test::Nothing),
            On::Log(severity) => (Condition::Told, Test::Log(severity)),
            On::LongGc(limit) => (Condition::LongGc(limit), Test::Nothing),
            On::Event(tag) => (Condition::Event(kind_of(tag.into())), Test::Nothing),
            On::Mark(term) => (Condition::Told, Test::Mark(Constants::new([term.into()]))),
            On::Signal => (Condition::Told, Test::Signal),
        };
        let gates = gates.into_iter().map(|gate| match gate {
            GateName::Suspend => Gate::Suspend,
            GateName::Resume => Gate::Resume,
            GateName::Toggle => Gate::Toggle,
            GateName::SuspendThis => Gate::SuspendThis,
            GateName::ResumeThis => Gate::ResumeThis,
        });
        let trigger = Trigger { on, gates: gates.collect(), notifies, skip, times, cooldown };
        Ok((trigger, TriggerTerms { on: word(name)?, test, stack }))
    }
}

impl Settings<'_> {
    /// The recorder's half and the VM's.
    pub fn split(self, process: LocalPid) -> NifResult<(Config, Vm)> {
        let (triggers, trigger_terms) =
            self.triggers.into_iter().map(TriggerSettings::split).collect::<NifResult<_>>()?;
        let rate = |(count, window)| Rate { count, window };
        let hidden = |all: Vec<Term>| {
            all.into_iter().filter_map(|one| term::Term::from(one).tracee()).collect()
        };
        let config = Config {
            header: self.header.into_iter().collect(),
            clock: self.clock.into(),
            detail: match self.detail {
                DetailName::Full => Detail::Full,
                DetailName::Minimal => Detail::Minimal,
                DetailName::Count | DetailName::Stats => Detail::Count,
                DetailName::Null => Detail::Null,
            },
            buffer: self.buffer,
            max_term_bytes: self.max_term_bytes.max(if self.sampled { SAMPLE_BYTES } else { 0 }),
            secrets: self.redact.0,
            budget: self.budget,
            sweep_interval: Some(std::time::Duration::from_millis(self.pulse)),
            held: self.managed,
            suspended: self.suspended,
            max_events: self.max_events,
            max_rate: self.max_rate.map(rate),
            end_rate: self.end_rate.map(rate),
            file: self.file.map(|FileSettings { path, overwrite, max_bytes, rotation }| {
                FileConfig {
                    path: path.0,
                    overwrite,
                    max_bytes,
                    rotation: rotation.map(|(before, after, keep)| Rotation {
                        before,
                        after,
                        keep,
                    }),
                }
            }),
            ring: self.ring,
            ring_file: self.ring_file.map(|path| path.0),
            live_queues: self.live_queues,
            stream: self
                .stream
                .map(|(queue_bytes, max_bytes)| StreamConfig { queue_bytes, max_bytes }),
            hidden: self.hidden.map(hidden),
            within: self.within,
            statistics: matches!(self.detail, DetailName::Stats),
            triggers,
            selection: self.selection.into(),
        };
        let vm = Vm {
            process,
            node: self.node.into(),
            managed: self.managed,
            sampled: self.sampled,
            minimal: config.detail == Detail::Minimal,
            max_term_bytes: self.max_term_bytes.into(),
            is_log_muted: false.into(),
            log_time: 0.into(),
            triggers: trigger_terms,
            requests: self.follows.map(|shown| Requests::new(shown.into())),
            telemetry_keys: self.telemetry_keys,
        };
        Ok((config, vm))
    }
}
