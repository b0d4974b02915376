//! What a callback pays to append a minimal event, the VM's clock aside.
#![allow(missing_docs)]

#[path = "../tests/support/mod.rs"]
mod support;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ferrotrace_recorder::Config;

fn benchmarks(criterion: &mut Criterion) {
    let trace = support::Trace::open(Config { ring: Some(16 << 20), ..support::config() });
    let mut group = criterion.benchmark_group("recorder");
    let mut number = 0;
    group.throughput(Throughput::Elements(1)).bench_function("append", |bencher| {
        bencher.iter(|| {
            number = (number + 7) % 256;
            trace.call(1, number);
        })
    });
    let stats = trace.stop();
    println!("{} appended, {} dropped", stats.accepted, stats.refused);
}

criterion_group!(benches, benchmarks);
criterion_main!(benches);
