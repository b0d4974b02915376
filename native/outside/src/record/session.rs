//! Attaches to a VM, and writes its trace until that is to end.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use ferrotrace_format::{Frame, FrameKind, Keyed, RecordKind, Term, TraceWriter, VERSION};
use ferrotrace_stacks::{CodeMap, scheduler_named};
use ferrotrace_text::{NameFormatter, Syntax};
use rustc_hash::FxHashMap;

use super::census::Census;
use super::cpu::{CpuRecorder, Entry};
use super::groups::{self, Kinds};
use super::leaders;
use super::sampler::{Sampler, Shared, locked};
use super::terms::{map, number};
use super::waits::{Extent, Waits};
use crate::os::{self, ForeignMemory, OsThread};
use crate::refusal::Refusal;
use crate::vm::{Identity, Origins, Process, Scheduler, Vm};

/// How often samples are named, and how often they are weighed and written.
const NAMING: Duration = Duration::from_millis(50);
const WRITING: Duration = Duration::from_millis(250);
/// How often the map of code is read again, unless a sample is off it.
const REMAPPING: Duration = Duration::from_secs(1);
/// How much is recorded of the waits: in each of many looks, and in a single one.
const WAITS: Extent = Extent { idle: 8, busy: 24, followed: 24, timing: Duration::ZERO };
const ALL_WAITS: Extent = Extent { idle: 1000, busy: 1000, followed: 200, timing: Duration::ZERO };
/// Timing them may take this part of the interval.
const TIMING_PART: u32 = 5;
/// The names of so many processes are remembered as written.
const MAX_DESCRIBED: usize = 50_000;
/// What is caught in the middle of a change, or of another program's sample, is tried so many times.
const TRIES: usize = 3;
/// The registered name of the process that runs only to purge code.
const PURGER: &str = "erts_code_purger";

/// What to record.
pub struct Options {
    /// Samples a second of each busy scheduler.
    pub hertz: u32,
    /// The time between two looks at the processes. With none there is one look, which has all, at the end.
    pub interval: Option<Duration>,
    /// With none, the trace ends when it is told to or the VM does.
    pub max_time: Option<Duration>,
    /// What the VM was started from, which tells the program's own code from its libraries.
    pub boot_script: Option<Term>,
    /// The name of this machine, for the header.
    pub host: String,
}

/// A VM that may be read, and whose layout has been confirmed.
pub struct Attached {
    pid: u32,
    vm: Vm<ForeignMemory>,
    threads: Vec<(Scheduler, OsThread)>,
}

/// The header as it should be at a trace's end, since the VM has loaded code.
pub struct NewHeader {
    /// The bytes that are to take the place of the file's first frame.
    pub frame: Vec<u8>,
    /// How many bytes that one has.
    pub replaces: u64,
}

struct Session<W> {
    pid: u32,
    vm: Vm<ForeignMemory>,
    shared: Arc<Shared>,
    file: TraceWriter<W>,
    start: Instant,
    /// No record may be older than the last.
    last_time: i64,
    cpu: CpuRecorder,
    census: Census,
    kinds: Kinds,
    origins: Origins,
    mapped_at: Instant,
    /// The purger, as it was last read, and when it was last found to have run.
    purger: Option<Process>,
    purged_at: Option<Instant>,
    /// The processes that records name and that may need describing, and what the file has of each so far.
    undescribed: Vec<u64>,
    described: FxHashMap<u64, Identity>,
}

fn denial(pid: u32, error: &io::Error) -> Refusal {
    match error.kind() {
        io::ErrorKind::NotFound => Refusal::Gone,
        _ if error.raw_os_error() == Some(libc::ESRCH) => Refusal::Gone,
        _ => Refusal::Denied(os::explain_denial(pid)),
    }
}

/// The first success, or else the last failure.
fn persist<T, E>(mut attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    (1..TRIES).fold(attempt(), |result, _| result.or_else(|_| attempt()))
}

impl Attached {
    /// `node` is the VM's name, which is only known from its flags.
    pub fn new(pid: u32, node: &str) -> Result<Self, Refusal> {
        if !os::IS_SUPPORTED {
            return Err(Refusal::Platform);
        }
        let memory = Arc::new(ForeignMemory::open(pid).map_err(|error| denial(pid, &error))?);
        let vm = persist(|| {
            Vm::discover(memory.clone(), &os::maps(pid), &os::folder_of(pid).join("root"), node)
        })?;
        let mut all =
            Vec::from_iter(OsThread::ids(pid).into_iter().filter_map(|id| OsThread::open(pid, id)));
        let with_thread = |&scheduler: &Scheduler| {
            let is_its = |thread: &OsThread| {
                scheduler_named(&thread.name) == Some((scheduler.kind, scheduler.number))
            };
            Some((scheduler, all.remove(all.iter().position(is_its)?)))
        };
        let threads = Option::<Vec<_>>::from_iter(vm.schedulers.iter().map(with_thread));
        let threads = threads.ok_or(Refusal::Unconfirmed("the thread of each scheduler"))?;
        // One that runs no process is in no NIF, whose system call this could interrupt.
        if let Some((_, idle)) =
            threads.iter().find(|(scheduler, _)| scheduler.running(&*memory).is_none())
        {
            persist(|| os::with_stopped(idle, &memory, |_| ()))
                .map_err(|error| denial(pid, &error))?;
        }
        Ok(Attached { pid, vm, threads })
    }

    fn header(&self, options: &Options) -> Keyed {
        let processes =
            options.interval.map_or("once".into(), |interval| interval.as_millis().to_string());
        let pairs = [
            ("format", VERSION.to_string()),
            ("trace", format!("{:016X}", fastrand::u64(1..))),
            ("ferrotrace", env!("CARGO_PKG_VERSION").into()),
            ("node", self.vm.node.to_string()),
            ("host", options.host.clone()),
            ("os_pid", self.pid.to_string()),
            ("otp", self.vm.release.otp.to_string()),
            ("erts", self.vm.release.erts.clone()),
            ("word_size", "8".into()),
            ("start", "0".into()),
            ("spec", "[]".into()),
            (
                "options",
                format!("#{{sample_cpu => {},sample_processes => {processes}}}", options.hertz),
            ),
            ("outside", "true".into()),
        ];
        pairs.into_iter().map(|(key, value)| (key.into(), value)).collect()
    }

    /// Writes a whole trace. `is_to_stop` is asked twenty times a second.
    pub fn record(
        self,
        options: &Options,
        out: impl Write,
        is_to_stop: impl Fn() -> bool,
    ) -> io::Result<Option<NewHeader>> {
        let fixed = self.header(options);
        let header =
            |origins: &Origins| Keyed::from_iter(fixed.clone().into_iter().chain(origins.header()));
        let Attached { pid, vm, threads } = self;
        let mut origins =
            options.boot_script.as_ref().map(Origins::of_boot_script).unwrap_or_default();
        origins.add_loaded(&vm.modules, &vm.atoms, &*vm.memory);
        let first_header = header(&origins);
        let mut file = TraceWriter::new(out, &first_header)?;
        let (start, wall) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        file.write(&Frame::of_times(FrameKind::Clock, &[0, wall.as_nanos() as i64]))?;

        let (memory, fields, code) =
            (vm.memory.clone(), vm.fields.clone(), Mutex::new(vm.code.clone()));
        let shared = Arc::new(Shared {
            memory,
            fields,
            code,
            period: Duration::from_secs(1) / options.hertz.max(1),
        });
        let samplers = threads
            .into_iter()
            .map(|(scheduler, thread)| Sampler::start(scheduler, thread, shared.clone()));
        let cpu = CpuRecorder::new(samplers.collect::<io::Result<_>>()?, pid);
        let (last_time, census, kinds, purger, purged_at, undescribed, described) =
            Default::default();
        let mapped_at = start;
        let mut session = Session {
            pid,
            vm,
            shared,
            file,
            start,
            last_time,
            cpu,
            census,
            kinds,
            origins,
            mapped_at,
            purger,
            purged_at,
            undescribed,
            described,
        };
        session.run(options, is_to_stop)?;

        let last_header = header(&session.origins);
        let replaces = session.file.beginning(&first_header).len() as u64;
        Ok((last_header != first_header)
            .then(|| NewHeader { frame: session.file.beginning(&last_header), replaces }))
    }
}

impl<W: Write> Session<W> {
    fn run(&mut self, options: &Options, is_to_stop: impl Fn() -> bool) -> io::Result<()> {
        let (mut next_look, mut written_at) = (self.start, self.start);
        let reason = loop {
            thread::sleep(NAMING);
            self.name_samples();
            if self.vm.atoms.level(&*self.vm.memory).is_none() {
                break "halted";
            } else if is_to_stop() {
                break "stopped";
            } else if options.max_time.is_some_and(|most| self.start.elapsed() >= most) {
                break "max_time";
            }
            if let Some(interval) = options.interval.filter(|_| Instant::now() >= next_look) {
                let began = Instant::now();
                self.look(Extent { timing: interval / TIMING_PART, ..WAITS });
                // On a very big node, looking takes at most half of the time.
                next_look = began + interval.max(2 * began.elapsed());
            }
            if written_at.elapsed() >= WRITING {
                written_at = Instant::now();
                self.write(false)?;
            }
        };
        self.look(if options.interval.is_some() { WAITS } else { ALL_WAITS });
        self.write(true)?;
        let late = 100 * self.cpu.late_ticks / self.cpu.ticks.max(1);
        let end = Keyed::from([
            ("reason".into(), reason.into()),
            ("late_percent".into(), late.to_string()),
        ]);
        self.file.write(&Frame::of_value(FrameKind::End, &end))
    }

    fn name_samples(&mut self) {
        let (ticks, memory) = (self.cpu.collect(), self.vm.memory.clone());
        if std::mem::take(&mut self.cpu.is_map_lacking) || self.mapped_at.elapsed() >= REMAPPING {
            let (maps, root) = (os::maps(self.pid), os::folder_of(self.pid).join("root"));
            // The last samples of a VM that has ended are named by the map that it had.
            if !maps.is_empty() {
                self.vm.code = Arc::new(CodeMap::read(&maps, &root, &*memory, Some(&self.vm.code)));
                *locked(&self.shared.code) = self.vm.code.clone();
            }
            self.mapped_at = Instant::now();
        }
        let now =
            self.purger.and_then(|purger| Process::read(purger.address, &self.vm.fields, &*memory));
        let has_purged =
            now.zip(self.purger).is_some_and(|(now, before)| now.reductions != before.reductions);
        if has_purged {
            (self.purger, self.purged_at) = (now, Some(Instant::now()));
        }
        self.vm.places.begin_round(has_purged);
        self.cpu.name(ticks, self.purged_at, &mut self.vm);
        let sampled = Vec::from_iter(
            self.cpu.stacks.keys().filter(|pid| !self.described.contains_key(pid)).copied(),
        );
        self.undescribed.extend(sampled);
    }

    fn add(&mut self, kind: RecordKind, data: Term) {
        self.cpu.entries.push(Entry { at: Instant::now(), kind, pid: None, data });
    }

    fn look(&mut self, extent: Extent) {
        self.cpu.report_holds(&self.vm);
        self.census.sampled = std::mem::take(&mut self.cpu.stacks);
        if !self.census.look(&mut self.vm) {
            return;
        }
        let (processes, leaders) =
            leaders::record(&mut self.census, self.cpu.take_busy(), &mut self.vm);
        self.add(RecordKind::Processes, processes);
        let groups = groups::of_look(&self.census);
        let kinds = self.kinds.record(&groups, &self.census, &self.vm);
        self.add(RecordKind::Kinds, kinds);
        self.add(RecordKind::Levels, self.levels());
        let mut waits = Waits { census: &mut self.census, vm: &mut self.vm, named: leaders };
        let (records, named) = (waits.records(&groups, extent), waits.named);
        records.into_iter().for_each(|data| self.add(RecordKind::Waits, data));
        self.undescribed.extend(named);

        self.cpu.count_others(self.pid);
        self.origins.add_loaded(&self.vm.modules, &self.vm.atoms, &*self.vm.memory);
        self.purger = self.purger.or_else(|| self.census.registered(PURGER, &self.vm));
    }

    fn levels(&self) -> Term {
        let pair = |level: Option<(usize, usize)>| {
            Some(Term::Tuple(vec![number(level?.0)?, number(level?.1)?]))
        };
        map([
            ("processes", pair(Some((self.census.processes.len(), self.vm.table.size)))),
            ("atoms", pair(self.vm.atoms.level(&*self.vm.memory))),
            ("descriptors", pair(os::descriptors(self.pid))),
        ])
    }

    /// Writes the names of the processes that are new, or have changed theirs.
    fn describe(&mut self) -> io::Result<()> {
        if self.described.len() > MAX_DESCRIBED {
            self.described.clear();
        }
        let (vm, mut names) = (&self.vm, Vec::new());
        self.undescribed.sort_unstable();
        self.undescribed.dedup();
        for pid in self.undescribed.drain(..) {
            let Some(identity) = vm.identity(pid) else { continue };
            if self.described.insert(pid, identity.clone()).as_ref() != Some(&identity) {
                let Identity { name, label, initial_call } = identity;
                let call = initial_call.map(|call| {
                    NameFormatter { syntax: Syntax::Erlang, node: "" }.mfa(&call).into()
                });
                let known = [("name", name), ("label", label), ("initial_call", call)];
                let known = known
                    .into_iter()
                    .filter_map(|(key, text)| Some((key.into(), text?.to_string())));
                names.push((vm.id(pid), Keyed::from_iter(known)));
            }
        }
        if names.is_empty() {
            Ok(())
        } else {
            self.file.describe(names.iter().map(|(id, known)| (id, known)))
        }
    }

    fn write(&mut self, is_last: bool) -> io::Result<()> {
        self.name_samples();
        self.cpu.weigh(is_last);
        self.describe()?;
        self.cpu.entries.sort_by_key(|entry| entry.at);
        for Entry { at, kind, pid, data } in self.cpu.entries.drain(..) {
            self.last_time =
                (at.duration_since(self.start).as_nanos() as i64).max(self.last_time + 1);
            self.file.record(
                kind,
                self.last_time,
                pid.map(|pid| self.vm.id(pid)).as_ref(),
                &data,
            )?;
        }
        self.file.end_block()
    }
}
