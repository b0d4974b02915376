//! The recorder's own `pool` and `slot`, under loom: every order in which threads can take their
//! steps, with up to three preemptions, and every value that a weakly ordered load can see.

#![allow(dead_code)]

#[path = "../src/capture/pool.rs"]
mod pool;
#[path = "../src/capture/slot.rs"]
mod slot;
#[path = "../src/status.rs"]
mod status;

mod sync {
    pub use loom::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

    pub struct TryLock<T>(loom::sync::Mutex<T>);

    impl<T> TryLock<T> {
        pub fn new(value: T) -> Self {
            TryLock(loom::sync::Mutex::new(value))
        }

        pub fn try_lock(&self) -> Option<loom::sync::MutexGuard<'_, T>> {
            self.0.try_lock().ok()
        }
    }

    pub fn pause(_: u32) {
        loom::thread::yield_now();
    }
}

use std::sync::Arc;

use ferrotrace_format::Shape;
use loom::thread::{JoinHandle, spawn};
use pool::{Block, Pool};
use slot::Slot;

fn check(model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(model);
}

fn pool(blocks: usize) -> Arc<Pool> {
    Arc::new(Pool::new(Shape { bytes: 512, term_bytes: 0, event_symbols: 0 }, blocks).unwrap())
}

fn slot<L>() -> Arc<Slot<L>> {
    let (status, taken, lanes, writers) = Default::default();
    Arc::new(Slot { status, taken, lanes, writers })
}

/// The events in the sealed blocks.
fn drain(pool: &Pool) -> u64 {
    let recycle = |block: Box<Block>| (block.events, pool.recycle(block)).0;
    pool.sealed().map(recycle).sum()
}

fn total(threads: impl IntoIterator<Item = JoinHandle<u64>>) -> u64 {
    threads.into_iter().map(|thread| thread.join().unwrap()).sum()
}

#[test]
fn a_block_has_one_owner_and_is_never_lost() {
    check(|| {
        let pool = pool(1);
        let writers = [1, 10].map(|events| {
            let pool = pool.clone();
            spawn(move || {
                let Some(mut block) = pool.start(0, 0) else { return 0 };
                block.events += events;
                pool.seal(block);
                events
            })
        });
        let early = drain(&pool);
        assert_eq!(total(writers), early + drain(&pool));
        assert!(pool.start(0, 0).is_some());
    });
}

#[test]
fn every_event_that_a_lane_took_reaches_the_drain() {
    check(|| {
        let (pool, slot) = (pool(2), slot::<Option<Box<Block>>>());
        assert!(slot.claim(4));
        slot.fill(1, 1, |_| None);
        let callbacks = [0, 1].map(|thread| {
            let (pool, slot) = (pool.clone(), slot.clone());
            let append = move |open: &mut Option<Box<Block>>| {
                *open = open.take().or_else(|| pool.start(0, 0));
                open.as_mut().map_or(0, |block| (block.events += 1, 1).1)
            };
            spawn(move || slot.enter(1, thread, append).unwrap_or(0))
        });
        slot.empty(|open| open.into_iter().for_each(|block| pool.seal(block)));
        let drained = drain(&pool);
        assert_eq!(drained, total(callbacks));
    });
}

#[test]
fn a_late_callback_never_reaches_the_slots_next_recorder() {
    check(|| {
        // A lane is its recorder's id, and its events.
        let slot = slot::<(u64, u64)>();
        let open = |slot: &Slot<_>, id| {
            let claimed = slot.claim(3);
            if claimed {
                slot.fill(id, 1, |_| (id, 0));
                slot.status.publish(id, 0);
            }
            claimed
        };
        assert!(open(&slot, 1));
        let (late, next) = (slot.clone(), slot.clone());
        let late = spawn(move || {
            let append = |(id, events): &mut (u64, u64)| (assert_eq!(*id, 1), *events += 1, 1).2;
            let taken = late.status.get(1).and_then(|_| late.enter(1, 0, append));
            late.status.retract(1);
            taken.unwrap_or(0)
        });
        let next = spawn(move || open(&next, 2));
        let mut drained = 0;
        slot.status.retract(1);
        slot.empty(|(id, events)| drained += (assert_eq!(id, 1), events).1);
        slot.release();
        assert_eq!(drained, late.join().unwrap());
        assert_eq!(next.join().unwrap().then_some(2), slot.status.running());
    });
}
