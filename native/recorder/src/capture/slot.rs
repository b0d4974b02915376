//! A place for one recorder after another, which callbacks can enter without waiting.
//!
//! A callback may hold an id from long ago, and may come at any point of this cycle:
//!
//! ```text
//! claim → fill → publish → retract → empty → release
//! ```
//!
//! It works only while it holds a lane that carries its id, and `empty` takes every lane. So none
//! is left inside after that, and none ever works in another recorder's lane.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use crate::status::StatusWord;
use crate::sync::{AtomicBool, AtomicUsize, TryLock, pause};

/// On a cache line of its own.
#[repr(align(128))]
pub struct LaneCell<L> {
    lane: TryLock<Option<(u64, L)>>,
}

/// Its size is a power of two, which makes it quicker to find.
#[repr(align(64))]
pub struct Slot<L> {
    pub status: StatusWord,
    /// From `claim` to `release`.
    pub taken: AtomicBool,
    pub lanes: OnceLock<Box<[LaneCell<L>]>>,
    /// How many of the lanes threads start out from.
    pub writers: AtomicUsize,
}

impl<L> Slot<L> {
    /// False if it is taken. `lanes` is more than there are threads, and the same at every call.
    pub fn claim(&self, lanes: usize) -> bool {
        let cell = |_| LaneCell { lane: TryLock::new(None) };
        let is_free = !self.taken.swap(true, AcqRel);
        if is_free {
            self.lanes.get_or_init(|| (0..lanes).map(cell).collect());
        }
        is_free
    }

    pub fn fill(&self, id: u64, writers: usize, mut lane: impl FnMut(usize) -> L) {
        self.writers.store(writers, Relaxed);
        self.hold_each(|index, place| *place = Some((id, lane(index))));
    }

    /// Visits the lanes of recorder `id`, if the slot still has them.
    pub fn each(&self, id: u64, mut visit: impl FnMut(&mut L)) {
        self.hold_each(|_, place| match place {
            Some((owner, lane)) if *owner == id => visit(lane),
            _ => {}
        });
    }

    pub fn empty(&self, mut take: impl FnMut(L)) {
        self.hold_each(|_, place| place.take().into_iter().for_each(|(_, lane)| take(lane)));
    }

    pub fn release(&self) {
        self.taken.store(false, Release);
    }

    /// This side may wait, for as long as one callback takes.
    fn hold_each(&self, mut visit: impl FnMut(usize, &mut Option<(u64, L)>)) {
        for (index, cell) in self.lanes().iter().enumerate() {
            for attempts in 0.. {
                match cell.lane.try_lock() {
                    Some(mut place) => {
                        visit(index, &mut place);
                        break;
                    }
                    None => pause(attempts),
                }
            }
        }
    }

    #[inline]
    pub fn lanes(&self) -> &[LaneCell<L>] {
        self.lanes.get().map_or(&[], |lanes| lanes)
    }

    /// There are more lanes than threads and a thread holds one at most, so one is free.
    #[inline(always)]
    pub fn enter<T>(&self, id: u64, thread: usize, work: impl FnOnce(&mut L) -> T) -> Option<T> {
        let writers = self.writers.load(Relaxed);
        let own = if thread < writers { thread } else { thread % writers.max(1) };
        let (lanes, mut index, mut attempts) = (self.lanes(), own, 0);
        // With only one place that locks, the compiler knows how to unlock, and needs no jump table.
        let mut place = loop {
            if let Some(place) = lanes.get(index)?.lane.try_lock() {
                break place;
            }
            attempts += 1;
            index = other_lane(own, attempts, lanes.len());
        };
        let (_, lane) = place.as_mut().filter(|(owner, _)| *owner == id)?;
        Some(work(lane))
    }
}

/// The lanes below a thread's own come first, as they are writers. Then all come round in turn.
#[cold]
fn other_lane(own: usize, attempts: usize, lanes: usize) -> usize {
    own.checked_sub(attempts).unwrap_or_else(|| (attempts - own - 1) % lanes)
}
