//! Many threads against one recorder, with no VM.

mod support;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use ferrotrace_format::{Fields, Kind, Problem, Record, RecordKind, Source, Step};
use ferrotrace_recorder::*;
use support::{REGISTRY, Trace, config};

/// A tracee's calls go round these many functions, so that a hole shows.
const CYCLE: u64 = 251;

#[derive(Default)]
struct Contents {
    events: u64,
    dropped: u64,
    holes: u64,
    mutes: u64,
    problems: Vec<Problem>,
}

fn read(paths: &[PathBuf]) -> Contents {
    let (mut files, mut contents) = (Source::open(paths, false).unwrap(), Contents::default());
    let (mut last_time, mut last_calls) = (i64::MIN, HashMap::new());
    loop {
        match files.advance().unwrap() {
            Step::Event => {}
            Step::Problem(problem) => {
                contents.problems.push(problem);
                continue;
            }
            Step::End | Step::NeedInput => return contents,
        }
        let (event, _) = files.event().unwrap();
        assert!(event.time >= std::mem::replace(&mut last_time, event.time), "out of order");
        contents.dropped +=
            if let Some(Record::Gap(gap)) = event.record() { gap.count as u64 } else { 0 };
        contents.mutes += u64::from(matches!(event.record(), Some(Record::Muted(_))));
        if let Some(function) = event.function() {
            let number = function.name[1..].parse::<u64>().unwrap() - 1000;
            let last = last_calls.insert(event.tracee.unwrap().words[0], number);
            contents.holes += u64::from(last.is_some_and(|last| (last + 1) % CYCLE != number));
            contents.events += 1;
        }
    }
}

fn to_file(path: &Path) -> Option<FileConfig> {
    Some(FileConfig { path: path.into(), overwrite: false, max_bytes: u64::MAX, rotation: None })
}

fn race(trace: &Trace, threads: u64, calls: u64) {
    thread::scope(|scope| {
        for tracee in 1..=threads {
            scope.spawn(move || (0..calls).for_each(|call| trace.call(tracee, call % CYCLE)));
        }
    });
}

#[test]
fn every_event_is_in_the_file_or_in_one_of_its_gaps() {
    for (buffer, must_drop) in [(32 << 20, false), (64 << 10, true)] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("t");
        let trace = Trace::open(Config { buffer, file: to_file(&path), ..config() });
        race(&trace, 12, 20_000);
        let stats = trace.stop();
        let contents = read(&[path]);
        assert_eq!((contents.events, contents.dropped), (stats.kept, stats.refused));
        assert_eq!((contents.events + contents.dropped, contents.problems), (240_000, vec![]));
        assert_eq!((contents.dropped > 0, contents.holes > 0), (must_drop, must_drop));
    }
}

#[test]
fn a_flush_after_the_end_waits_until_the_file_is_whole() {
    let folder = tempfile::tempdir().unwrap();
    for round in 0..200 {
        let path = folder.path().join(round.to_string());
        let trace = Trace::open(Config { buffer: 1 << 20, file: to_file(&path), ..config() });
        trace.call(1, 0);
        trace.recorder.end(Reason::Crashed);
        assert!(trace.recorder.flush(Duration::from_secs(30)));
        let stats = trace.recorder.stats();
        assert_eq!(read(&[path]).problems, []);
        assert_eq!(stats.bytes, trace.stop().bytes);
    }
}

#[test]
fn max_events_is_exact() {
    let trace = Trace::open(Config { max_events: Some(12_345), ring: Some(1 << 20), ..config() });
    race(&trace, 8, 10_000);
    let stats = trace.stop();
    assert_eq!((stats.kept, stats.refused, stats.reason), (12_345, 0, Some(Reason::MaxEvents)));
}

#[test]
fn a_rate_lets_its_count_through_in_each_window() {
    let trace = Trace::open(Config {
        max_rate: Some(Rate { count: 10, window: 30_000 }),
        ring: Some(1 << 20),
        ..config()
    });
    race(&trace, 1, 1000);
    let stats = trace.stop();
    assert_eq!((stats.accepted, stats.refused), (100, 900));
}

#[test]
fn an_ended_recorders_id_never_reaches_the_next_in_its_slot() {
    let first = Trace::open(Config { ring: Some(1 << 20), ..config() });
    first.stop();
    let over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !over.load(Relaxed) {
                first.call(1, 0);
            }
        });
        let next = || {
            Trace::open(Config { buffer: 1 << 20, ring: Some(1 << 20), ..config() }).stop().accepted
        };
        let strays: u64 = (0..100).map(|_| next()).sum();
        over.store(true, Relaxed);
        assert_eq!(strays, 0);
    });
    assert!(REGISTRY.status(first.recorder.id()).is_none());
}

#[test]
fn a_ring_and_its_file_are_unbroken_after_many_rounds() {
    let folder = tempfile::tempdir().unwrap();
    let [mirror, copy, snapshot] =
        ["mirror", "copy", "snapshot"].map(|name| folder.path().join(name));
    let trace =
        Trace::open(Config { ring: Some(256 << 10), ring_file: Some(mirror.clone()), ..config() });
    for round in 0..8 {
        race(&trace, 4, 20 * CYCLE);
        assert!(trace.recorder.flush(Duration::from_secs(30)));
        let Saved { events, bytes, .. } =
            trace.recorder.snapshot(None).unwrap().save(&snapshot, true).unwrap();
        let contents = read(std::slice::from_ref(&snapshot));
        assert_eq!(
            (contents.events, contents.holes, contents.problems),
            (events, 0, vec![]),
            "round {round}"
        );
        assert!(events > 1000 && bytes <= 256 << 10);

        std::fs::copy(&mirror, &copy).unwrap();
        let contents = read(std::slice::from_ref(&copy));
        assert!(contents.events > 1000 && contents.holes == 0);
        assert!(matches!(contents.problems[..], [Problem::CutOff { .. }]));
    }
    assert!(trace.stop().overwritten > 0);
    assert_eq!(read(&[mirror]).problems, []);
}

#[test]
fn the_record_of_a_mute_survives_a_full_buffer_and_the_rounds_of_a_ring() {
    let folder = tempfile::tempdir().unwrap();
    let snapshot = folder.path().join("snapshot");
    let trace = Trace::open(Config { buffer: 256 << 10, ring: Some(1 << 20), ..config() });
    let mutes = || {
        assert!(trace.recorder.flush(Duration::from_secs(30)));
        trace.recorder.snapshot(None).unwrap().save(&snapshot, true).unwrap();
        read(std::slice::from_ref(&snapshot)).mutes
    };
    let stalled = trace.recorder.host.naming.lock().unwrap();
    race(&trace, 1, 500 * CYCLE);
    REGISTRY.enter(trace.recorder.id(), |lane| {
        let time = lane.now(0);
        assert!(lane.admit(Kind::Call, time).is_none(), "the buffer is to be full");
        lane.write_record(Importance::Essential, time, |block, _| {
            block.begin(Kind::Record, 0, time, Fields::default());
            block.atom(RecordKind::Muted.name());
            block.map(0);
            block.finish();
        });
    });
    drop(stalled);
    assert_eq!(mutes(), 1);
    let before = trace.recorder.stats().kept;
    while trace.recorder.stats().overwritten <= 2 * before {
        race(&trace, 1, 20 * CYCLE);
    }
    assert_eq!(mutes(), 1);
}

#[test]
fn a_buffer_that_cannot_hold_two_blocks_is_refused() {
    let small = Config { buffer: 64 << 10, max_term_bytes: 1 << 20, ..config() };
    assert!(
        matches!(Trace::try_open(small), Err(OpenError::BufferTooSmall(enough)) if enough > 2 << 20)
    );
}

#[test]
fn a_panic_in_the_middle_of_an_event_costs_that_event() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.ftr");
    let file =
        FileConfig { path: path.clone(), overwrite: false, max_bytes: 1 << 30, rotation: None };
    let trace = Trace::open(Config { file: Some(file), ..config() });
    trace.call(1, 0);
    REGISTRY.enter(trace.recorder.id(), |lane| {
        let time = lane.now(2);
        let Some(Admission::Write(block, _)) = lane.admit(Kind::Send, time) else { unreachable!() };
        let is_written = block.attempt(|block| {
            block.begin(Kind::Send, 2, time, Fields::default());
            block.tuple(3);
            panic!("as a bug in the term walker would");
        });
        assert!(!is_written);
        lane.take_back(Kind::Send, time);
    });
    trace.call(2, 0);
    let (stats, contents) = (trace.stop(), read(&[path]));
    assert_eq!((stats.kept, stats.refused), (2, 1));
    assert_eq!((contents.events, contents.dropped, contents.problems.len()), (2, 1, 0));
}
