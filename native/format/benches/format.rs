//! Encoding, decoding and merging, in minimal events a second on one core.
#![allow(missing_docs)]

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ferrotrace_format::synthetic::Builder;
use ferrotrace_format::{Reader, Step};

const BLOCK: i64 = 12_000;
const BLOCKS: i64 = 64;

/// The threads' events alternate one by one, which is the worst case for merging.
fn file(threads: i64) -> Vec<u8> {
    let mut builder = Builder::new(0);
    for round in 0..BLOCKS / threads {
        let time = |event: i64, thread: i64| ((round * BLOCK + event) * threads + thread) * 331;
        for thread in 0..threads {
            builder.calls(thread as u32, (0..BLOCK).map(|event| time(event, thread)));
        }
        builder.watermark(time(BLOCK, 0) - 1);
    }
    builder.end("stopped")
}

fn read(bytes: &[u8]) {
    let (mut reader, mut chunks, mut count) = (Reader::default(), bytes.chunks(128 << 10), 0);
    loop {
        match reader.advance().unwrap() {
            Step::Event => {
                let event = reader.event().unwrap();
                black_box((event.time, event.kind, event.tracee, event.function()));
                count += 1;
            }
            Step::NeedInput => match chunks.next() {
                Some(chunk) => reader.feed(chunk),
                None => reader.finish(),
            },
            _ => return assert_eq!(count, BLOCK * BLOCKS),
        }
    }
}

fn benchmarks(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("format");
    group.throughput(Throughput::Elements((BLOCK * BLOCKS) as u64)).sample_size(20);
    group.bench_function("encode", |bencher| bencher.iter(|| file(1)));
    for (name, threads) in [("decode", 1), ("merge 2 threads", 2), ("merge 16 threads", 16)] {
        let bytes = file(threads);
        group.bench_function(name, |bencher| bencher.iter(|| read(&bytes)));
    }
}

criterion_group!(benches, benchmarks);
criterion_main!(benches);
