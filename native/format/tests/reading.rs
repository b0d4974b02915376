//! What the reader makes of whole, damaged and lying files.

use ferrotrace_format::synthetic::{Builder, send};
use ferrotrace_format::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Debug, Default, PartialEq)]
struct Outcome {
    events: Vec<Term>,
    times: Vec<i64>,
    problems: Vec<Problem>,
}

fn read_by(bytes: &[u8], chunk: usize) -> Result<Outcome, ReadError> {
    let (mut reader, mut chunks) = (Reader::default(), bytes.chunks(chunk));
    let mut outcome = Outcome::default();
    loop {
        match reader.advance()? {
            Step::Event => {
                let event = reader.event().unwrap();
                outcome.times.push(event.time);
                match event.to_term() {
                    Ok(term) => outcome.events.push(term),
                    Err(Malformed) => outcome.problems.push(Problem::Malformed),
                }
            }
            Step::NeedInput => match chunks.next() {
                Some(chunk) => reader.feed(chunk),
                None => reader.finish(),
            },
            Step::Problem(problem) => outcome.problems.push(problem),
            Step::End => return Ok(outcome),
        }
    }
}

fn read(bytes: &[u8]) -> Outcome {
    read_by(bytes, 4096).unwrap()
}

/// Four blocks of ten events, from two threads.
fn sample() -> Vec<u8> {
    let (even, odd) =
        (|from: i64| (from..from + 20).step_by(2), |from: i64| (from + 1..from + 20).step_by(2));
    let mut builder = Builder::new(0);
    builder.calls(0, even(0)).calls(1, odd(0)).watermark(19);
    builder.calls(1, odd(20)).calls(0, even(20)).end("stopped")
}

/// Changes the head of the frame at `at`, and makes its checksum right again.
fn forge(bytes: &mut [u8], at: usize, change: impl FnOnce(&mut [u8])) {
    let head = &mut bytes[at..at + HEAD_BYTES];
    change(head);
    let checksum = crc32fast::hash(&head[..36]);
    head[36..].copy_from_slice(&checksum.to_le_bytes());
}

/// A file with one block that has no symbols and these bytes of events.
fn raw_block(events: &[u8]) -> Vec<u8> {
    Builder::new(0)
        .frame(&Frame::new(FrameKind::Block, &[&[0; 29], events].concat()))
        .end("stopped")
}

#[test]
fn threads_merge_by_time_whatever_the_chunks() {
    for chunk in [1, 7, 1 << 20] {
        let outcome = read_by(&sample(), chunk).unwrap();
        assert_eq!(outcome.times, Vec::from_iter(0..40));
        assert_eq!(outcome.problems, []);
    }
}

#[test]
fn events_wait_for_a_watermark() {
    let (mut builder, mut reader) = (Builder::new(0), Reader::default());
    reader.feed(&std::mem::take(&mut builder.calls(0, [5, 9]).bytes));
    assert_eq!(reader.advance(), Ok(Step::NeedInput));
    reader.feed(&builder.watermark(5).bytes);
    assert_eq!([reader.advance(), reader.advance()], [Ok(Step::Event), Ok(Step::NeedInput)]);
}

#[test]
fn a_file_cut_anywhere_gives_only_true_events() {
    let (bytes, whole) = (sample(), read(&sample()));
    for length in 0..bytes.len() {
        let outcome = read(&bytes[..length]);
        assert!(matches!(outcome.problems[..], [Problem::CutOff { .. }]), "{length}");
        assert!(outcome.events.iter().all(|event| whole.events.contains(event)));
    }
    assert_eq!(read(&bytes[..bytes.len() - 1]).events, whole.events);
}

#[test]
fn a_flipped_byte_costs_one_block() {
    let (bytes, whole) = (sample(), read(&sample()));
    for (at, mask) in (0..bytes.len()).flat_map(|at| [(at, 0x01), (at, 0xff)]) {
        let mut damaged = bytes.clone();
        damaged[at] ^= mask;
        let outcome = read(&damaged);
        assert!(!outcome.problems.is_empty() && outcome.events.len() >= 30, "{at}");
        assert!(outcome.events.iter().all(|event| whole.events.contains(event)));
    }
}

#[test]
fn frames_inside_a_traced_binary_are_not_mistaken_for_the_files_own() {
    let mut builder = Builder::new(0);
    let own = builder.calls(0, [1]).bytes.clone();
    let (inner, at) = ([own, sample()].concat(), builder.bytes.len());
    // With its head damaged, a frame is just bytes to search, as these are.
    builder.frame(&Frame::new(FrameKind::Block, &[]));
    builder.bytes.extend(inner);
    builder.bytes[at] ^= 1;
    assert_eq!(read(&builder.calls(0, [100]).end("stopped")).times, [1, 100]);
}

#[test]
fn endings_are_told_apart() {
    let offset = sample().len() as u64;
    let trailing = read_by(&[sample(), vec![0; 100]].concat(), 9).unwrap();
    assert_eq!((trailing.events.len(), trailing.problems), (40, vec![Problem::Garbage { offset }]));
    for other in [&b"hi"[..], &[b'x'; 100], &vec![0; 8 << 20]] {
        assert_eq!(read_by(other, 4096), Err(ReadError::NotATrace));
    }
    let mut newer = sample();
    forge(&mut newer, 0, |head| head[4] = VERSION + 1);
    assert_eq!(read_by(&newer, 4096), Err(ReadError::NewerVersion(VERSION + 1)));
}

#[test]
fn unknown_frames_and_events_are_skipped() {
    let mut builder = Builder::new(0);
    let at = builder.bytes.len();
    forge(&mut builder.calls(0, [1]).bytes, at, |head| head[5] = 200);
    let outcome = read(&builder.calls(0, [2]).end("stopped"));
    assert_eq!((outcome.times, outcome.problems), (vec![2], vec![]));

    let outcome = read(&raw_block(&[0x3f, 5, 3, 9, 9, 9, Kind::Exit as u8, 2, 2, 0, 42]));
    assert_eq!((outcome.times, outcome.problems), (vec![7], vec![]));
}

#[test]
fn lies_about_sizes_and_nesting_are_refused() {
    for lie in [24..28, 28..32] {
        let mut builder = Builder::new(0);
        let at = builder.bytes.len();
        forge(&mut builder.calls(0, 0..100).bytes, at, |head| head[lie].fill(0xff));
        let outcome = read(&builder.calls(0, [200]).end("stopped"));
        assert!(matches!(outcome.problems[..], [Problem::Damaged { .. }]));
        assert_eq!(outcome.times, [200]);
    }
    let bombs: [fn(&mut BlockWriter); 4] = [
        |block| (0..100_000).for_each(|_| block.tuple(1)),
        |block| block.tuple(usize::MAX),
        |block| block.map(usize::MAX),
        |block| {
            block.list();
            (0..4_000_000).for_each(|_| block.put(ferrotrace_format::Code::NIL));
            block.end();
        },
    ];
    for bomb in bombs {
        let bytes = Builder::new(0).block(0, |block| send(block, 1, bomb)).end("stopped");
        assert_eq!(read(&bytes).problems, [Problem::Malformed]);
    }
    let huge_map = Frame::new(FrameKind::Names, &[253, 0, 0, 0, 0, 0, 1, 0, 0]);
    let outcome = read(&Builder::new(0).frame(&huge_map).end("stopped"));
    assert!(matches!(outcome.problems[..], [Problem::Damaged { .. }]));
}

#[test]
fn a_window_keeps_rare_events_below_its_floor_and_nothing_above_its_ceiling() {
    let mut builder = Builder::new(0);
    builder.frame(&Frame::of_times(FrameKind::Window, &[10, 12]));
    builder.calls(RARE_STREAM, [2, 10, 12]).calls(0, [9, 10, 11, 12, 13]);
    assert_eq!(read(&builder.end("stopped")).times, [2, 10, 11, 12]);
}

#[test]
fn rotations_chain_and_traces_merge_by_wall_time() {
    let folder = tempfile::tempdir().unwrap();
    let save = |name: &str, bytes: Vec<u8>| {
        std::fs::write(folder.path().join(name), bytes).unwrap();
        folder.path().join(name)
    };
    let mut rotation = Builder::new(0);
    let first = save("9", rotation.calls(0, [10, 40]).end("continued"));
    let second = save("10", rotation.calls(1, [20]).end("continued"));
    let third = save("11", rotation.calls(1, [50]).end("stopped"));
    let other = save("other", Builder::new(25).calls(0, [5]).end("stopped"));
    let steps = |paths: &[&std::path::PathBuf]| {
        let mut files =
            Source::open(&Vec::from_iter(paths.iter().copied().cloned()), false).unwrap();
        Vec::from_iter(std::iter::from_fn(|| match files.advance().unwrap() {
            Step::Event => Some(Ok(files.event().unwrap().0.time)),
            Step::Problem(problem) => Some(Err(problem)),
            Step::End | Step::NeedInput => None,
        }))
    };
    assert_eq!(steps(&[&third, &other, &second, &first, &first]), [10, 20, 5, 40, 50].map(Ok));
    assert_eq!(steps(&[&second]), [Ok(20)]);
    assert!(steps(&[&first, &third]).contains(&Err(Problem::MissingFrames { count: 2 })));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_block_with_a_good_checksum_reads_to_its_end(
        body in prop::collection::vec(prop_oneof![0..4u8, 0xc0..0xc4u8, 0xe0..0xf0u8, any::<u8>()], 0..100),
    ) {
        let event = [&[Kind::Send as u8, 1, body.len() as u8][..], &body].concat();
        let outcome = read(&raw_block(&event));
        prop_assert_eq!(outcome.events.len() + outcome.problems.len(), 1);
        outcome.events.iter().for_each(|event| external::write(event, &mut Vec::new()));
        prop_assert!(read(&raw_block(&body)).times.is_sorted());
    }

    #[test]
    fn integers_and_binaries_come_back(number: i64, size in 0..20_000usize) {
        let binary = vec![7; size];
        let bytes = Builder::new(0).block(0, |block| send(block, 3, |block| {
            block.tuple(2);
            block.integer(number);
            block.binary(&binary, size);
        })).end("stopped");
        let message = Term::Tuple(vec![Term::Integer(number), Term::Binary(binary.into())]);
        let event = [Term::atom("trace_ts"), synthetic::pid(1), Term::atom("send"), message, Term::Integer(3)];
        prop_assert_eq!(read(&bytes).events, [Term::Tuple(event.into())]);
    }
}
