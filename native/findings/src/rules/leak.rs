//! Something is made again and again, and never given back: processes, sockets, files, tables, atoms, monitors,
//! timers or the frames of a stack. [`super::binaries`] has the binaries.

use ferrotrace_analysis::samples::{Activity, Levels, Rise};
use ferrotrace_format::records::{Caller, LevelSample, Making, Possession, ProcessKind, WaitRole};
use ferrotrace_text::units::{bytes, duration, grouped, rough_time};

use super::binaries;
use crate::case::Case;
use crate::commands::{on_node, quoted};
use crate::found::{Found, Symptom, Topic, places};
use crate::rule::{Need, Rule, each_second};
use crate::scene::{Scene, code, processes, telling_frames};

pub const RULE: Rule = Rule { kind: "leak", looks_for: "leaks", needs: &[Need::Waits], look };

const WEIGHT: f64 = 0.8;
/// What grows by the first has leaked, and so has what grows by the second and numbers the third.
const MUCH_GROWTH: i64 = 100;
const LEAST_GROWTH: i64 = 10;
const MANY: i64 = 500;
/// A limit that is further away is not worth a word.
const NEAR_SECONDS: f64 = 7.0 * 86_400.0;
/// Monitors have leaked if they take so many bytes for each process, and in all.
const MONITOR_BYTES: (i64, i64) = (2000, 2 << 20);
/// A stack of so many bytes that keeps growing is that of a loop.
const DEEP_STACK: i64 = 128 << 10;
/// So many of one timer are running at once.
const MANY_TIMERS: f64 = 200.0;

fn look(case: Case) -> Vec<Found> {
    let mut found = binaries::in_tables(case);
    for scene in case.scenes() {
        let Some(levels) = case.levels(scene.trace) else { continue };
        let leaks = Leaks { case, scene, levels };
        found.extend(
            [leaks.kinds(), leaks.owned(), binaries::in_processes(case, scene, levels)]
                .into_iter()
                .flatten(),
        );
        found.extend(
            [leaks.stacks(), leaks.files(), leaks.atoms(), leaks.monitors(), leaks.timers()]
                .into_iter()
                .flatten(),
        );
    }
    found
}

fn is_much(count: i64, growth: i64) -> bool {
    growth >= MUCH_GROWTH || growth >= LEAST_GROWTH && count >= MANY
}

/// `none has ended`, `only 3 have ended`.
fn few(count: i64, done: &str) -> String {
    match count {
        0 => format!("none has {done}"),
        1 => format!("only 1 has {done}"),
        _ => format!("only {} have {done}", grouped(count)),
    }
}

type Level = fn(&LevelSample) -> Option<(i64, i64)>;

struct Leaks<'a> {
    case: Case<'a>,
    scene: Scene<'a>,
    levels: &'a Levels,
}

impl Leaks<'_> {
    /// The nearest of some limits, at a rate.
    fn limit(&self, levels: &[Level], rate: f64) -> Option<String> {
        let latest = |level: &Level| self.levels.samples.iter().rev().find_map(level);
        let (used, limit) =
            levels.iter().filter_map(latest).min_by_key(|(used, limit)| limit - used)?;
        let seconds = (limit - used).max(0) as f64 / rate;
        (seconds < NEAR_SECONDS)
            .then(|| format!("The limit of {} is {} away", grouped(limit), rough_time(seconds)))
    }

    /// Those whose calls are not taken back, each with its calls in a second.
    fn callers(&self, topic: Making) -> impl Iterator<Item = (&Caller, f64)> {
        let sample = self.levels.callers.get(&topic).into_iter();
        let rated = sample.flat_map(|sample| {
            sample.callers.iter().map(|one| (one, one.calls as f64 * 1e9 / sample.ns.max(1) as f64))
        });
        rated.filter(|(caller, _)| 2 * caller.undone < caller.calls && !caller.stack.is_empty())
    }

    /// The caller whose calls come most nearly at the rate of a leak. Others may give back what they make.
    fn maker(&self, topic: Making, rate: f64) -> Option<&Caller> {
        let off = |calls: f64| (calls / rate).ln().abs();
        let enough = self.callers(topic).filter(|&(_, calls)| calls >= 0.3 * rate);
        enough.min_by(|a, b| off(a.1).total_cmp(&off(b.1))).map(|(caller, _)| caller)
    }

    fn made(&self, done: &str, caller: Option<&Caller>) -> Option<String> {
        Some(format!("They are {done} in {}", code(&caller?.stack, self.scene.traces)))
    }

    /// Watches the function that makes them, or else looks for longer.
    fn found(&self, subject: String, text: String, caller: Option<&Caller>) -> Found {
        let frames = caller
            .map(|caller| telling_frames(&caller.stack, self.scene.traces))
            .unwrap_or_default();
        let (command, flags) = match frames.first() {
            Some(place) => {
                let spec = format!("{} -> stack", self.case.function_name(&place.function));
                ("record", format!("{} --print --max-events 3", quoted(&spec)))
            }
            None => ("profile", "--max-time 1m".into()),
        };
        let next = on_node(self.case, Some(self.scene.trace), command, &flags);
        Found::new(WEIGHT, subject, text, next).explaining([Topic::Memory, Topic::OwnedMemory])
    }

    fn of_caller(&self, caller: &Caller) -> String {
        let frames = telling_frames(&caller.stack, self.scene.traces);
        frames.first().map(|place| self.case.function_name(&place.function)).unwrap_or_default()
    }

    fn kinds(&self) -> Vec<Found> {
        let mut found = Vec::new();
        for (kind, history) in self.levels.current_kinds() {
            let Some(rise) = history.rise(|reading| Some(reading.count)) else { continue };
            let Rise { first, last, growth, nanoseconds } = rise;
            let died = last.died - first.died;
            // A sample of a big node can miss the deaths, but the node's own count does not.
            if !is_much(last.count, growth)
                || 3 * died > growth
                || 2 * self.case.process_growth(self.scene.trace) < growth
            {
                continue;
            }
            let name = self.scene.traces.names().kind(kind);
            let text = format!(
                "Processes of {name} leak: there are {}, {} more each second, and {} in {}",
                grouped(last.count),
                each_second(rise.rate()),
                few(died, "ended"),
                duration(nanoseconds)
            );
            let groups = self.scene.looks.crowd(|wait| {
                wait.role == Some(WaitRole::Group) && wait.kind.as_ref() == Some(kind)
            });
            let place = groups.usual().filter(|usual| Activity::of(usual) != Activity::Running);
            let parent = last.parent.as_ref().and_then(|parent| self.scene.registered(parent));
            let one = self
                .found(name, text, None)
                .and(place.map(|usual| format!("They {}", self.scene.doing(usual, 2))))
                .and(parent.map(|parent| format!("Their parent is {parent}")))
                .and(self.limit(&[|sample| sample.processes], rise.rate()));
            let topic = Topic::Kind(kind.clone());
            // A file that is not raw has a process of OTP's, and the code that opens it tells more.
            let is_file =
                matches!(kind, ProcessKind::Function(start) if &*start.module == "file_io_server");
            let one = if is_file {
                Found { weight: WEIGHT - 0.03, ..one }.about([Topic::Level("file descriptors")])
            } else {
                one
            };
            let one = one.about([topic.clone()]).told_as(Symptom::Implied);
            found.push(one.explaining([topic, Topic::Level("processes")]));
        }
        found
    }

    fn owned(&self) -> Vec<Found> {
        let mut found = Vec::new();
        for ((what, kind), history) in self.levels.current_owners() {
            let Some(rise) = history.rise(|reading| Some(reading.count)) else { continue };
            let (last, closed) = (rise.last, rise.last.closed - rise.first.closed);
            if !is_much(last.count, rise.growth) || 3 * closed > rise.growth {
                continue;
            }
            let (noun, topic, made, ended, limits): (_, _, _, _, &[Level]) = match what {
                Possession::Tables => ("ETS tables", Making::Tables, "made", "been deleted", &[]),
                _ => (
                    what.name(),
                    Making::Ports,
                    "opened",
                    "been closed",
                    &[|one| one.ports, |one| one.descriptors],
                ),
            };
            let name = self.scene.kind(Some(kind), last.pid.as_ref(), 1 + i64::from(last.shared));
            let owner = if last.shared {
                format!("Processes of {name} leak {noun}: they own")
            } else {
                format!("{name} leaks {noun}: it owns")
            };
            let text = format!(
                "{owner} {}, {} more each second, and {} in {}",
                grouped(last.count),
                each_second(rise.rate()),
                few(closed, ended),
                duration(rise.nanoseconds)
            );
            let caller = self.maker(topic, rise.rate()).or_else(|| {
                self.maker(Making::Files, rise.rate()).filter(|_| *what == Possession::Sockets)
            });
            let one = Found { weight: WEIGHT - 0.01, ..self.found(name, text, caller) }
                .and(self.made(made, caller))
                .and(self.limit(limits, rise.rate()))
                .about(last.shared.then(|| Topic::Kind(kind.clone())));
            let levels = ["ports", "file descriptors"].map(Topic::Level);
            found.push(one.explaining(levels.into_iter().filter(|_| *what != Possession::Tables)));
        }
        found
    }

    fn stacks(&self) -> Option<Found> {
        let kinds = self.levels.current_kinds().into_values();
        let rises = kinds.filter_map(|history| history.rise(|kind| kind.stack));
        let deep = rises.filter(|rise| {
            rise.last.count == rise.first.count && rise.last.stack >= Some(DEEP_STACK)
        });
        let rise = deep.max_by_key(|rise| rise.growth)?;
        let name =
            self.scene.kind(rise.last.kind.as_ref(), rise.last.pid.as_ref(), rise.last.count);
        let text = format!(
            "The stack of {name} keeps growing, to {} and by {} each second",
            bytes(rise.last.stack?),
            bytes(rise.rate() as i64)
        );
        let groups =
            self.scene.looks.crowd(|wait| wait.kind == rise.last.kind && !wait.stack.is_empty());
        let place = groups
            .usual()
            .map(|usual| format!("It is in {}", code(&usual.stack, self.scene.traces)));
        let why = "A loop whose call of itself is no tail call, as inside a `try`, keeps all that it has had";
        Some(self.found(name, text, None).and(place).and([why.into()]))
    }

    /// A raw file has no port.
    fn files(&self) -> Option<Found> {
        let others = |sample: &LevelSample| Some(sample.descriptors?.0 - sample.ports?.0);
        let rise = self.levels.samples.rise(others)?;
        let (count, caller) = (rise.last.descriptors?.0, self.maker(Making::Files, rise.rate()));
        let text = format!(
            "File descriptors leak: the VM has {} open, {} more each second, and those belong to no port",
            grouped(count),
            each_second(rise.rate())
        );
        let subject = caller.map_or("file descriptors".into(), |caller| self.of_caller(caller));
        let found = Found { weight: WEIGHT - 0.02, ..self.found(subject, text, caller) }
            .and(self.made("opened", caller))
            .and(self.limit(&[|sample| sample.descriptors], rise.rate()));
        let topic = [Topic::Level("file descriptors")];
        is_much(count, rise.growth).then(|| found.about(topic.clone()).explaining(topic))
    }

    /// A node that loads code makes atoms too, and is not traced for them.
    fn atoms(&self) -> Option<Found> {
        let rise = self.levels.samples.rise(|sample| Some(sample.atoms?.0))?;
        let ((count, limit), caller) = (rise.last.atoms?, self.maker(Making::Atoms, rise.rate()));
        let text = format!(
            "Atoms leak: there are {}, {} more each second, and the VM never frees one",
            grouped(count),
            each_second(rise.rate())
        );
        let subject = caller.map_or("atoms".into(), |caller| self.of_caller(caller));
        let nearness = self.limit(&[|sample| sample.atoms], rise.rate())?;
        let found =
            self.found(subject, text, caller).and(self.made("made", caller)).and([nearness]);
        let is_leak = rise.growth >= LEAST_GROWTH && (caller.is_some() || 2 * count >= limit);
        is_leak.then(|| found.explaining([Topic::Level("atoms")]))
    }

    fn who(&self, caller: &Caller) -> String {
        match (&caller.pid, caller.processes) {
            (Some(pid), 1) => self.scene.name(pid),
            (_, count) => processes(count),
        }
    }

    /// OTP takes back the monitors of its own calls in ways that the trace does not see.
    fn monitors(&self) -> Option<Found> {
        let (last, origins) = (self.levels.samples.last()?, self.scene.traces.origins);
        let taken = self.levels.samples.iter().rev().find_map(|sample| sample.bookkeeping)?;
        let count = last.processes?.0;
        let mut callers = self.callers(Making::Monitors);
        let (caller, rate) =
            callers.find(|(caller, _)| !origins.is_platform(&caller.stack[0].function))?;
        self.levels.samples.rise(|sample| sample.bookkeeping)?;
        let text = format!(
            "Monitors leak in {}: it sets {} each second, and does not take them back",
            self.who(caller),
            each_second(rate)
        );
        let size = format!(
            "The node's monitors, links and timers take {}, for {}",
            bytes(taken),
            processes(count)
        );
        let found = self
            .found(self.who(caller), text, Some(caller))
            .and(self.made("set", Some(caller)))
            .and([size]);
        (taken >= MONITOR_BYTES.1.max(MONITOR_BYTES.0.saturating_mul(count))).then_some(found)
    }

    fn timers(&self) -> Option<Found> {
        let running = |(caller, rate): &(&Caller, f64)| rate * caller.delay_ms as f64 / 1000.0;
        let mut of_one = self
            .callers(Making::Timers)
            .filter(|(caller, _)| caller.processes == 1 && caller.calls >= LEAST_GROWTH);
        let (caller, rate) = of_one.find(|one| running(one) >= MANY_TIMERS)?;
        let text = format!(
            "Timers have multiplied in {}: it sets the same one {} times a second, for {}, so about {} are running",
            self.who(caller),
            each_second(rate),
            duration(caller.delay_ms.saturating_mul(1_000_000)),
            grouped(running(&(caller, rate)) as i64)
        );
        let found = Found { weight: 0.91, ..self.found(self.who(caller), text, Some(caller)) };
        let explained =
            caller.pid.clone().map(Topic::Backlog).into_iter().chain(places(&caller.stack));
        Some(found.and(self.made("set", Some(caller))).explaining(explained))
    }
}
